"""From a port's answers to the names of its faults."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nmsref.conformance import probes
from nmsref.conformance.case import Case
from nmsref.conformance.faults import CAPS, FAULTS
from nmsref.conformance.fit import Seen, fit, miss, without
from nmsref.conformance.model import predict, read
from nmsref.conformance.observe import observe
from nmsref.conformance.probes import Outcomes

MODELLED_PAIRS = 40_000_000
"""A scene is compared with the model if its candidates times its detections are fewer than this."""


@dataclass
class Diagnosis:
    switches: dict[str, Any] = field(default_factory=dict)
    """The fault model's settings that fit best."""
    confirmed: dict[str, list[str]] = field(default_factory=dict)
    """Faults that explain some case and break none, each with the ids of the cases that it explains."""
    possible: dict[str, list[str]] = field(default_factory=dict)
    variations: dict[str, list[str]] = field(default_factory=dict)
    partly: set[str] = field(default_factory=set)
    """Larger cases that the faults account for in part; the model's constants are only close to the port's."""

    def blamed_for(self, name: str) -> list[str]:
        return [fault for fault, names in self.confirmed.items() if name in names]


def diagnose(outcomes: Outcomes, precision: float) -> Diagnosis:
    diagnosis = Diagnosis()
    for fault, name in probes.direct_faults(outcomes, precision):
        if name not in diagnosis.confirmed.setdefault(fault, []):
            diagnosis.confirmed[fault].append(name)

    failed = {
        name for name, each in outcomes.items() if each.judgement.verdict == "wrong" and each.case.role != "advisory"
    }
    modelled = {
        case: answer.outputs[0]
        for name, (case, answer, judgement) in outcomes.items()
        if answer.outputs
        and judgement.verdict != "error"
        and len(case.table) == 1
        and not diagnosis.blamed_for(name)
        and not (case.options.merge or case.options.features)
        and (failed or case.role in ("probe", "advisory"))
    }
    seen: Seen = {case: observe(case, output, precision) for case, output in modelled.items() if case.role != "scene"}
    if failed:
        diagnosis.switches = fit(seen)
        for case, output in modelled.items():
            if diagnosis.switches and case.role == "scene" and _affordable(case, output):
                seen[case] = observe(case, output, precision)
        _attribute(diagnosis, {case: seen[case] for case in modelled if case in seen}, failed)
    for variation, name in probes.variations(outcomes, seen, diagnosis.switches):
        diagnosis.variations.setdefault(variation, []).append(name)
    return diagnosis


def _affordable(case: Case, output: np.ndarray) -> bool:
    candidates = case.size
    if case.level == "head" and case.options.multi_label:
        candidates = max(candidates, int((read(case).products > case.options.conf_thres).sum()))
    return candidates * len(output) < MODELLED_PAIRS


def _attribute(diagnosis: Diagnosis, seen: Seen, failed: set[str]) -> None:
    switches = diagnosis.switches
    seen = {case: picks for case, picks in seen.items() if case.role != "advisory"}
    # A boundary case may also fail for other reasons than its boundary, so it is compared row by row as well.
    seen |= {replace(case, role="scene"): picks for case, picks in seen.items() if case.role == "boundary"}
    seen = {case: picks for case, picks in seen.items() if case.id in failed or case.role in ("fit", "size")}
    if "suppressed-suppress" in switches:  # Then every row suppresses, not only the detections.
        seen = {
            case: picks for case, picks in seen.items() if case.role != "scene" or case.size**2 < MODELLED_PAIRS / 4
        }
    misses = {case: miss(case, picks, switches) for case, picks in seen.items()}
    for fault in switches:
        rest = without(switches, fault)
        explains, improves, breaks = [], [], False
        for case, picks in seen.items():
            otherwise = miss(case, picks, rest)
            breaks |= case.role == ("size" if fault in CAPS else "fit") and otherwise == 0 < misses[case]
            if case.id in failed and otherwise > misses[case]:
                improves.append(case)
                explains += [case] * (misses[case] == 0)
        # One or two cases could agree by chance, unless they were built for this fault.
        if (len(explains) > 2 or any(case.catches == fault for case in explains)) and not breaks:
            partly = [case for case in improves if misses[case] and (case.role != "fit" or case.catches == "anything")]
            diagnosis.partly |= {case.id for case in partly}
            diagnosis.confirmed.setdefault(fault, []).extend(dict.fromkeys(case.id for case in explains + partly))
        elif improves:
            diagnosis.possible[fault] = list(dict.fromkeys(case.id for case in improves))
    diagnosis.partly -= {case.id for case in seen if not misses[case] and case.role != "boundary"}

    # The model takes one image, so a batch that fails as its images do alone shares their faults.
    for name in sorted(failed & {"batch/three-images", "batch/slow-machine"}):
        if not diagnosis.blamed_for(name):
            for names in diagnosis.confirmed.values():
                names += [name] * any(each.startswith("batch/") for each in names)

    if "hidden-max-det" in diagnosis.confirmed and switches.get("ignores-option") == "max_det":
        diagnosis.confirmed["hidden-max-det"] += diagnosis.confirmed.pop("ignores-option", [])  # One mistake, not two.
    weights = ["high", "medium", "low"]
    diagnosis.confirmed = dict(
        sorted(diagnosis.confirmed.items(), key=lambda item: weights.index(FAULTS[item[0]].weight))
    )


def impact(case: Case, fault: str, form: Any) -> tuple[int, int]:
    """How many detections of a case's first image this fault alone loses, adds or alters; and how many are right."""
    right, faulty = (Counter(predict(case, switches)) for switches in ({}, {fault: form}))
    return max((right - faulty).total(), (faulty - right).total()), right.total()
