"""The result of a check as one plain document, which every report presents. docs/reports.md describes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import nmsref
from nmsref.check.calibrate import Calibration
from nmsref.check.cases.case import Case, Role
from nmsref.check.cases.user_data import DATA
from nmsref.check.diagnose import Cases, Diagnosis, Outcomes, profiles, witnesses
from nmsref.check.faults import Fault
from nmsref.check.faults.lab import Ask
from nmsref.check.faults.model import Model, TooLarge
from nmsref.check.judge import FAILING, PASSING, Outcome, Verdict
from nmsref.check.witness_rows import witness
from nmsref.io.text import printable

VERSION = 1

Document = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    calibration: Calibration
    outcomes: Outcomes
    """Those to report."""
    diagnosis: Diagnosis
    allow: Collection[str] = ()
    unread: Sequence[str] = ()

    def faults_of(self, name: str) -> list[Fault]:
        """Faults that are allowed, and explain a case only in part, leave it unexplained."""
        faults = self.diagnosis.blamed_for(name)
        return [] if name in self.diagnosis.partly and self.all_allowed(faults) else faults

    def all_allowed(self, faults: list[Fault]) -> bool:
        return all(fault.id in self.allow for fault in faults)

    def is_only_odd(self, outcome: Outcome) -> bool:
        """It has not passed, but on input where ports may differ."""
        case = outcome.case
        is_advisory = case.role is Role.ADVISORY and not case.lacks and not self.faults_of(case.id)
        has_run = outcome.answer.outputs is not None or outcome.answer.failure is not None
        return is_advisory and has_run and outcome.judgement.verdict not in PASSING


def summarise(target: str, findings: Findings, ask: Ask | None = None) -> Document:
    """With `ask`, witnesses are shrunk."""
    calibration, outcomes, diagnosis = findings.calibration, findings.outcomes, findings.diagnosis
    entries = {name: _entry(outcome, findings) for name, outcome in outcomes.items()}
    counts = Counter(Verdict(entry["verdict"]) for entry in entries.values())
    least = Verdict.INCONCLUSIVE if findings.unread else Verdict.UNSUPPORTED
    unexplained = [
        outcomes[name] for name, each in entries.items() if each["verdict"] in FAILING and not each["faults"]
    ]

    faults = _findings(diagnosis.confirmed, findings)
    for fault, finding in faults.items():
        shown = witnesses.of_fault(fault, outcomes, diagnosis, ask)
        finding["witness"] = shown and witness(shown)
    variations = {} if unexplained else diagnosis.variations  # A mistake that has no name can look like any of them.
    odd = [each for each in outcomes.values() if findings.is_only_odd(each) and not faults and not unexplained]
    return {
        "format": "nmsref-check",
        "version": VERSION,
        "nmsref": nmsref.__version__,
        "target": printable(target),
        "verdict": str(max([*counts, least], key=lambda verdict: verdict.rank)),
        "counts": {str(verdict): counts[verdict] for verdict in Verdict if counts[verdict]},
        "learnt": calibration.learnt,
        "flags": calibration.flags,
        "faults": [each for fault, each in faults.items() if fault.id not in findings.allow],
        "allowed": [each for fault, each in faults.items() if fault.id in findings.allow],
        "possible": list(_findings(diagnosis.possible, findings).values()),
        "variations": list(_findings(variations, findings).values()),
        "unexplained": list(map(witness, witnesses.of_unexplained(unexplained, diagnosis, ask))),
        "setup": calibration.setup.stored(),
        "notes": [*_profile_advice(findings), *(f"{each.case.id}, {entries[each.case.id]['why']}" for each in odd)],
        "unread": list(map(printable, findings.unread)),
        "cases": list(entries.values()),
    }


def _entry(outcome: Outcome, findings: Findings) -> Document:
    case, judgement = outcome.case, outcome.judgement
    verdict, why, faults = judgement.verdict, judgement.in_full, findings.faults_of(case.id)
    if faults and findings.all_allowed(faults):
        verdict, why = Verdict.VALID, f"allowed: {', '.join(fault.id for fault in faults)}"
    elif faults and verdict not in FAILING:  # The rows are right, but the call is not.
        verdict, why = Verdict.WRONG, faults[0].what
    elif findings.is_only_odd(outcome):
        verdict, why = Verdict.VALID, f"on odd input, where ports may differ: {judgement.why}"
    entry = {"id": case.id, "verdict": str(verdict), "rule": judgement.rule or case.rule, "catches": case.catches}
    return entry | {"why": str(why), "faults": [fault.id for fault in faults], "needs": list(case.needs)}


def _findings(found: Cases, findings: Findings) -> dict[Fault, Document]:
    outcomes, diagnosis = findings.outcomes, findings.diagnosis
    data = [each.case for name, each in outcomes.items() if name.startswith(DATA) and not each.case.lacks]
    documents = {}
    for fault, names in found.items():
        if shown := [name for name in names if name in outcomes]:
            document = {"id": fault.id, "weight": str(fault.weight), "rule": fault.rule, "what": fault.what}
            documents[fault] = document | {"fix": fault.fix, "form": diagnosis.forms.get(fault) or None}
            documents[fault] |= {"cases": shown, "witness": None}
            if data and fault in diagnosis.model.forms:
                documents[fault] |= _effect(data, Model([(fault, diagnosis.model.forms[fault])]))
    return documents


def _effect(data: list[Case], model: Model) -> Document:
    """How many of the user's detections one fault alone loses, adds or alters, unless they are too many to count."""
    changed = total = 0
    for case in data:
        try:
            right, faulty = (Counter(map(bytes, each.predict(case).rows)) for each in (Model(), model))
        except TooLarge:
            return {}
        changed, total = changed + max((right - faulty).total(), (faulty - right).total()), total + right.total()
    return {"data": {"changed": changed, "detections": total}}


def _profile_advice(findings: Findings) -> list[str]:
    """Faults of the call, such as a time limit, are in no profile."""
    diagnosis = findings.diagnosis
    judged = [each for each in findings.outcomes.values() if each.case.role not in (Role.PROBE, Role.ADVISORY)]
    judged = [each for each in judged if len(each.case.table) == 1]
    failed = [each for each in judged if each.judgement.verdict is Verdict.WRONG]
    names = profiles.matching(failed, [each for each in judged if each.judgement.verdict in PASSING])
    if not names:
        return []
    faults = dict.fromkeys(fault.id for each in failed for fault in diagnosis.blamed_for(each.case.id))
    because = f", which has {' and '.join(faults)} too" if faults else ""
    return [f"It equals the profile {names[0]}{because}. If that is meant, add --profile {names[0]}."]


def status(result: Mapping[str, Any], strict: bool = False) -> int:
    """0: conforms. 1: does not. 2: could not run, or could not tell."""
    verdicts, known = set(result["counts"]), result.get("known_failures")
    if not verdicts & {*PASSING, Verdict.WRONG}:
        return 2
    if known is not None:
        has_failed = any(known.values())
    else:
        has_failed = bool(verdicts & set(FAILING)) or (strict and Verdict.VALID in verdicts)
    if has_failed:
        return 1
    return 2 if Verdict.INCONCLUSIVE in verdicts or result["unread"] else 0
