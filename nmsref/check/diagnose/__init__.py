"""The third stage: from a port's answers to the names of its faults. A false name is worse than none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nmsref.check.cases.case import Role
from nmsref.check.diagnose.confirm import Findings, Inquiry
from nmsref.check.diagnose.trials import decides
from nmsref.check.faults import FAULTS, Fault, Weight
from nmsref.check.faults.calls import KeepsState
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.model import Model, TooLarge
from nmsref.check.faults.sample import NO_GAP, TOO_LARGE, Sample, samples_of
from nmsref.check.judge import Aspect, Outcome, Verdict

Outcomes = Mapping[str, Outcome]
Cases = dict[Fault, list[str]]
"""For each fault, the ids of the cases that show it."""

FEW_ROWS, FEW_SHARE = 2, 0.02
FIRST_ROWS = 30
"""Of a case that is too large for the model, these stand for all."""


@dataclass
class Diagnosis:
    model: Model = field(default_factory=Model)
    """The confirmed faults that are modelled."""
    forms: dict[Fault, str] = field(default_factory=dict)
    confirmed: Cases = field(default_factory=dict)
    possible: Cases = field(default_factory=dict)
    variations: Cases = field(default_factory=dict)
    partly: set[str] = field(default_factory=set)
    """Larger cases that the faults account for only in part."""

    def blamed_for(self, name: str) -> list[Fault]:
        return [fault for fault, names in self.confirmed.items() if name in names]

    def explains(self, outcome: Outcome) -> bool:
        """Whether the modelled faults give this very answer."""
        samples = samples_of(outcome)
        return bool(self.model.forms and samples) and all(_is_explained(each, self.model) for each in samples)


def diagnose(outcomes: Outcomes, lab: Lab) -> Diagnosis:
    """`outcomes` are those that ran."""
    probed = {name for names in _probe(outcomes, Model()).values() for name in names}
    failed = [each for each in outcomes.values() if each.judgement.verdict is Verdict.WRONG]
    failed = [each for each in failed if each.case.role is not Role.ADVISORY and each.case.id not in probed]
    diagnosis = Diagnosis()
    if failed and any(each.case.role is Role.FIT for each in outcomes.values()):
        samples = {name: samples_of(each) for name, each in outcomes.items() if name not in probed}
        everything = [sample for each in samples.values() for sample in each]
        findings = Inquiry(everything, replace(lab, samples=everything)).run()
        diagnosis = _attribute(findings, failed, samples)

    for fault, names in _probe(outcomes, diagnosis.model).items():
        found = diagnosis.variations if fault.weight is Weight.VARIATION else diagnosis.confirmed
        found[fault] = list(dict.fromkeys([*names, *found.get(fault, ())]))
    order = sorted(FAULTS.values(), key=lambda fault: list(Weight).index(fault.weight))
    diagnosis.confirmed = {fault: diagnosis.confirmed[fault] for fault in order if diagnosis.confirmed.get(fault)}
    return diagnosis


def _probe(outcomes: Outcomes, model: Model) -> Cases:
    evidence, keeps_state = Evidence(outcomes, model), FAULTS[KeepsState.id]
    faults = [keeps_state] if KeepsState.is_unrepeatable(evidence) else list(FAULTS.values())
    found = {fault: list(fault.probe(evidence)) for fault in faults}
    return {fault: names for fault, names in found.items() if names}


def _attribute(findings: Findings, failed: list[Outcome], samples: Mapping[str, list[Sample]]) -> Diagnosis:
    """Which failures each fault accounts for."""
    model = Model((fault, findings.model.forms[fault]) for fault in findings.confirmed)
    diagnosis = Diagnosis(model, findings.confirmed)
    reordering = [fault for fault in model.faults if fault.only_reorders]
    for case, answer, judgement in failed:
        own = samples[case.id]
        if case.role is Role.BOUNDARY and answer.outputs:  # It may also fail for other reasons than its boundary.
            own = [*own, Sample(replace(case, role=Role.SCENE), 0, answer.outputs[0])]
        is_small = all(each.is_small for each in own)
        if judgement.aspect is Aspect.ORDER and len(reordering) == 1 and not is_small:
            blamed, explained = reordering, True
        else:
            blamed = _to_blame(own, model)
            explained = bool(blamed) and all(_is_explained(each, model) for each in own)
        if explained or (not is_small and all(_is_partly_explained(each, model) for each in own)):
            for fault in blamed:
                diagnosis.confirmed.setdefault(fault, []).append(case.id)
            if not explained:
                diagnosis.partly.add(case.id)
        for fault in findings.possible if is_small else ():
            if any(_helps(fault, each, findings.model) for each in own):
                diagnosis.possible.setdefault(fault, []).append(case.id)
    return diagnosis


def _to_blame(samples: list[Sample], model: Model) -> list[Fault]:
    """The faults that the answer needs; or, where any of several would do, those."""
    needed = [fault for fault in model.faults if any(_helps(fault, each, model) for each in samples)]
    if needed or len(model.faults) < 2 or not all(each.fits(model) for each in samples):
        return needed
    alone = {fault: Model([(fault, model.forms[fault])]) for fault in model.faults}
    return [fault for fault, only in alone.items() if any(_helps(fault, each, only) for each in samples)]


def _helps(fault: Fault, sample: Sample, model: Model) -> bool:
    without = model.having(fault, None)
    if sample.fits(model) and sample.fits(without):  # Rounding leaves room for either, but the judge has found none.
        first, second = (each.predict(sample.case, sample.image).rows for each in (model, without))
        return not np.array_equal(first, second)
    if sample.gap(model) != TOO_LARGE:
        return sample.gap(without).cost > sample.gap(model).cost
    part = sample.case.with_rows(sample.image, sample.case.live_rows(sample.image)[:FIRST_ROWS])
    return decides(part, 0, model, without)


def _is_partly_explained(sample: Sample, model: Model) -> bool:
    """The model's constants are only close to the port's. But it has to account for most of what is lost or added."""
    left = sample.gap(model)
    return left == TOO_LARGE or left.survivors <= max(FEW_ROWS, sample.gap(Model()).survivors / 2)


def _is_explained(sample: Sample, model: Model) -> bool:
    """Where several ties or close calls go different ways, the model may be out by a few rows."""
    gap = sample.gap(model)
    if gap == NO_GAP or sample.is_small:
        return gap == NO_GAP
    try:
        prediction = model.predict(sample.case, sample.image)
    except TooLarge:
        return False
    few = FEW_ROWS + FEW_SHARE * len(sample.rows)
    is_open = prediction.has_ties or prediction.has_close_call
    return is_open and gap.survivors <= few and not (gap.boxes or gap.scores or gap.classes)
