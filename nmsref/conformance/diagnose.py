"""From a port's answers to the names of its faults."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nmsref.conformance import probes
from nmsref.conformance.case import Case
from nmsref.conformance.faults import FAULTS
from nmsref.conformance.fit import Seen, fit, miss, without
from nmsref.conformance.model import predict
from nmsref.conformance.observe import observe
from nmsref.conformance.probes import Outcomes

FAILING = ("wrong", "error")
MODELLED_ROWS = 1600
"""Scenes up to this size are compared with the model, to see whether the faults found explain them."""


@dataclass
class Diagnosis:
    switches: dict[str, Any] = field(default_factory=dict)
    """The fault model's settings that fit best."""
    confirmed: dict[str, list[str]] = field(default_factory=dict)
    """Faults that explain some case and break none, each with the ids of the cases that it explains."""
    possible: dict[str, list[str]] = field(default_factory=dict)
    variations: dict[str, list[str]] = field(default_factory=dict)

    def blamed_for(self, name: str) -> list[str]:
        return [fault for fault, names in self.confirmed.items() if name in names]


def diagnose(outcomes: Outcomes, precision: float) -> Diagnosis:
    diagnosis = Diagnosis()
    for fault, name in probes.direct_faults(outcomes):
        diagnosis.confirmed.setdefault(fault, []).append(name)

    failed = {
        name for name, each in outcomes.items() if each.judgement.verdict == "wrong" and each.case.role != "advisory"
    }
    seen: Seen = {
        case: observe(case, answer.outputs[0], precision)
        for name, (case, answer, judgement) in outcomes.items()
        if answer.outputs
        and judgement.verdict != "error"
        and len(case.table) == 1
        and not diagnosis.blamed_for(name)
        and not case.options.merge
        and (case.role in ("probe", "advisory") or (failed and (case.role != "scene" or case.size <= MODELLED_ROWS)))
    }
    if failed:
        diagnosis.switches = fit(seen)
        _attribute(diagnosis, seen, failed)
    for variation, name in probes.variations(outcomes, seen, diagnosis.switches):
        diagnosis.variations.setdefault(variation, []).append(name)
    return diagnosis


def _attribute(diagnosis: Diagnosis, seen: Seen, failed: set[str]) -> None:
    switches = diagnosis.switches
    seen = {case: picks for case, picks in seen.items() if case.role != "advisory"}
    misses = {case: miss(case, picks, switches) for case, picks in seen.items()}
    for fault in switches:
        rest = without(switches, fault)
        explains, improves, breaks = [], [], False
        for case, picks in seen.items():
            if case.size > MODELLED_ROWS and case.id not in failed:
                continue
            otherwise = miss(case, picks, rest)
            breaks |= case.role in ("fit", "size") and otherwise == 0 < misses[case]
            if case.id in failed and otherwise > misses[case]:
                improves.append(case.id)
                explains += [case.id] * (misses[case] == 0)
        if explains and not breaks:
            diagnosis.confirmed.setdefault(fault, []).extend(explains)
        elif improves:
            diagnosis.possible[fault] = improves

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
