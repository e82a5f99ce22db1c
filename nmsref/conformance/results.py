"""The result of a check as one plain document, which every report presents. docs/reports.md describes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

import nmsref
from nmsref import backends, reference
from nmsref.conformance.case import Case, Setup
from nmsref.conformance.diagnose import Diagnosis, impact
from nmsref.conformance.faults import CAPS, FAULTS
from nmsref.conformance.judge import FAILING, PASSING, VERDICTS
from nmsref.conformance.probes import Outcome
from nmsref.io.detections import json_numbers
from nmsref.io.text import printable

VERSION = 1
ROWS_SHOWN = 60
FEW_CANDIDATES = 15_000
"""The reference takes quadratic time. On more, the rows that a witness expects come from the `numba` backend."""
ODD = "on odd input, where ports may differ: "


def summarise(
    target: str,
    setup: Setup,
    outcomes: Mapping[str, Outcome],
    diagnosis: Diagnosis,
    witnesses: Mapping[str, Outcome],
    allow: Sequence[str] = (),
    notes: Sequence[str] = (),
    unread: Sequence[str] = (),
) -> dict[str, Any]:
    answers = any(each.answer.outputs for each in outcomes.values())
    entries = [_entry(outcome, diagnosis, allow, answers) for outcome in outcomes.values()]
    counts = Counter(entry["verdict"] for entry in entries)
    data = [each.case for name, each in outcomes.items() if name.startswith("data/") and not each.case.lacks]

    def findings(found: Mapping[str, list[str]]) -> list[dict[str, Any]]:
        shown = {fault: [name for name in names if name in outcomes] for fault, names in found.items()}
        return [
            _finding(fault, names, diagnosis, witnesses.get(fault), data) for fault, names in shown.items() if names
        ]

    faults = findings(diagnosis.confirmed)
    return {
        "format": "nmsref-check",
        "version": VERSION,
        "nmsref": nmsref.__version__,
        "target": printable(target),
        "verdict": max([*counts, "inconclusive" if unread else "unsupported"], key=VERDICTS.index),
        "counts": {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]},
        "faults": [each for each in faults if each["id"] not in allow],
        "allowed": [each for each in faults if each["id"] in allow],
        "possible": findings(diagnosis.possible),
        "variations": findings(diagnosis.variations),
        "unexplained": [witness(each) for name, each in witnesses.items() if name not in FAULTS],
        "setup": asdict(setup),
        "notes": [*notes, *(f"{each['id']}, {each['why']}" for each in entries if each["why"].startswith(ODD))],
        "unread": list(map(printable, unread)),
        "cases": entries,
    }


def _entry(outcome: Outcome, diagnosis: Diagnosis, allow: Sequence[str], answers: bool) -> dict[str, Any]:
    case, (verdict, why, rule, _, _) = outcome.case, outcome.judgement
    faults = diagnosis.blamed_for(case.id)
    if faults and verdict not in FAILING:  # The rows are right, but the call is not.
        verdict, why = "wrong", FAULTS[faults[0]].what
    if answers and case.role == "advisory" and verdict not in PASSING and not case.lacks and not faults:
        verdict, why = "valid", f"{ODD}{why.partition('; but ports')[0]}"
    elif faults and set(faults) <= set(allow) and case.id not in diagnosis.partly:
        verdict, why = "valid", f"allowed: {', '.join(faults)}"
    entry = {"id": case.id, "verdict": verdict, "rule": rule or case.rule, "catches": case.catches}
    return entry | {"why": why, "faults": faults}


def _finding(
    fault: str, names: list[str], diagnosis: Diagnosis, shown: Outcome | None, data: list[Case]
) -> dict[str, Any]:
    known, form = FAULTS[fault], diagnosis.switches.get(fault)
    finding = {"id": fault, "weight": known.weight, "rule": known.rule, "what": known.what, "fix": known.fix}
    finding |= {"form": _form(fault, form), "cases": names, "witness": shown and witness(shown)}
    if data and form is not None:
        changed, total = map(sum, zip(*(impact(case, fault, form) for case in data), strict=True))
        finding["data"] = {"changed": changed, "detections": total}
    return finding


def _form(fault: str, form: Any) -> str | None:
    """The setting that fits best, in words."""
    if form in (None, True):
        return None
    return (
        f"about {form}"
        if fault in CAPS
        else ", ".join(
            str(each) for each in (form if isinstance(form, tuple) else [form]) if not isinstance(each, bool)
        )
    )


@np.errstate(all="ignore")
def witness(outcome: Outcome) -> dict[str, Any]:
    """One image of a case as rows of x1, y1, x2, y2, score, class: its input, the right output and the port's."""
    case, answer, judgement = outcome
    table, options = case.images[judgement.image], case.options
    actual = answer.outputs[judgement.image] if answer.outputs and judgement.verdict != "error" else None
    if case.level == "boxes":
        rows, inputs, objectness = np.arange(len(table)), table, None
        nms: Any = reference.nms if len(table) <= FEW_CANDIDATES else backends.load("numba").nms
        classes = None if options.agnostic else table[:, 5].astype(np.int64)
        expected = table[nms(table[:, :4], table[:, 4], options.iou_thres, classes, overlap=options.overlap)]
        actual = None if actual is None else np.vstack([table, np.zeros(6)])[actual.astype(int)]
    else:
        # Rows under the threshold are shown too, unless there are many.
        lenient = (
            options._replace(conf_thres=0.0, multi_label=True, classes=None) if case.size <= ROWS_SHOWN else options
        )
        found = reference.candidates(table, lenient)
        rows, inputs = found.rows, np.column_stack([found.boxes[:, :4], found.scores, found.classes])
        objectness = table[rows, 4] if options.layout == "yolov5" else None
        backend = backends.load("reference" if len(rows) <= FEW_CANDIDATES else "numba")
        expected = backend.detect(table[None], options)[0][0]

    # Of many rows, those that the verdict names come first.
    shown = np.sort(np.argsort(~np.isin(rows, judgement.rows), kind="stable")[:ROWS_SHOWN])
    names = (
        ("iou_thres",)
        if case.level == "boxes"
        else ("conf_thres", "iou_thres", "agnostic", "multi_label", "classes", "max_det", "max_nms")
    )
    return {
        "case": case.id,
        "why": judgement.why if judgement.verdict not in PASSING else "",
        "options": {
            name: value for name in names if (value := getattr(options, name)) is not None and value is not False
        },
        "counts": {"input": len(inputs), "expected": len(expected), "actual": None if actual is None else len(actual)},
        "rows": rows[shown].tolist(),
        "objectness": None if objectness is None else json_numbers(objectness[shown]),
        "input": json_numbers(inputs[shown]),
        "expected": json_numbers(expected[:ROWS_SHOWN, :6]),
        "actual": None if actual is None else json_numbers(actual[:ROWS_SHOWN, :6]),
    }


def status(result: Mapping[str, Any], strict: bool = False) -> int:
    """0: conforms. 1: does not. 2: could not run, or could not tell."""
    counts, known = result["counts"], result.get("known_failures")
    if not counts.keys() & {*PASSING, "wrong"}:
        return 2
    if any(known.values()) if known is not None else counts.keys() & {*FAILING, *["valid"] * strict}:
        return 1
    return 2 if "inconclusive" in counts or result["unread"] else 0
