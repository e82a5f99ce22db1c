"""The first stage: send one plain box, then a few, and find how the port talks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nmsref.check.calibrate import words
from nmsref.check.calibrate.echoes import Echo, echo_of
from nmsref.check.calibrate.frames import find_view, read_clip, within_the_frame
from nmsref.check.calibrate.reach import reach
from nmsref.check.calibrate.scores import find_score_grid
from nmsref.check.cases import plain
from nmsref.check.cases.builder import Builder
from nmsref.check.cases.case import Case
from nmsref.check.faults.boxes import ClipAfterNms
from nmsref.check.faults.lab import Ask, Lab
from nmsref.check.judge import Judgement, Outcome, Verdict
from nmsref.check.setup import Setup
from nmsref.check.view import Rectangle
from nmsref.ports.answer import Remark, Trouble
from nmsref.ports.levels import Offer

CONVENTIONS = "calibrate/conventions"
_FLAGGED = (
    "output_format",
    "coordinates",
    "input_size",
    "image_size",
    "resize",
    "score_step",
    "conf_thres",
    "iou_thres",
)


@dataclass
class Calibration:
    stated: Setup
    """As the user and the port have declared it."""
    setup: Setup
    """As it was found."""
    declared: Collection[str]
    """The fields that were stated, and are not just defaults."""
    reached: bool = True
    """A plain box comes back. If not, nothing else can be learnt."""
    outcomes: list[Outcome] = field(default_factory=list)
    """What failed on the way, and belongs in the result."""
    clip: Rectangle | None = None
    """What the output is clipped to, in the model's pixels."""
    unnamed: bool = False
    """Its boxes are scaled or moved in a way that no flag describes."""
    learnt: list[str] = field(default_factory=list)

    @property
    def departures(self) -> dict[str, Any]:
        """The conventions that were found to be other than stated."""
        found = {name: getattr(self.setup, name) for name in _FLAGGED}
        return {name: value for name, value in found.items() if value != getattr(self.stated, name)}

    @property
    def flags(self) -> list[str]:
        return [] if self.unnamed else words.flags(self.departures)

    def settle(self, example: Outcome) -> None:
        """A convention that was not declared may be the very bug, so the port cannot pass yet."""
        if not self.unnamed and not self.departures:
            return
        if self.unnamed:
            judgement = Judgement(Verdict.WRONG, f"{words.transform(self.setup.view)}, which no resize explains", 5)
        elif self.departures.keys() & set(self.declared):
            judgement = Judgement(Verdict.WRONG, f"it is not as declared: it fits {' '.join(self.flags)}", 5)
        else:
            why = "it has conventions that were not declared"
            judgement = Judgement(Verdict.INCONCLUSIVE, why, 5, advice=f"if they are meant, add {' '.join(self.flags)}")
        case = replace(example.case, id=CONVENTIONS, setup=replace(example.case.setup, view=self.stated.view))
        self.outcomes.append(Outcome(case, example.answer, judgement))

    def give_up(self, outcome: Outcome) -> None:
        self.reached, self.learnt = False, [words.unreached(outcome)]
        self.outcomes = [outcome]

    def read_boxes(self, echoes: Sequence[Echo], edges: Mapping[str, Echo], allow: Collection[str]) -> bool:
        """Find the view and the scores' grid -> whether the boxes make any sense."""
        found = find_view(self.setup, echoes, edges.get(plain.FAR))
        if found is None:
            return False
        setup, self.unnamed = found
        clip = read_clip(setup.view, edges.get(plain.NEAR), edges.get(plain.FAR))
        if clip:
            self.clip = tuple(setup.view.unscaled(np.array(clip)).tolist())
            if ClipAfterNms.id in allow or within_the_frame(clip, setup):
                setup = replace(setup, view=replace(setup.view, clip=clip))
        elif edges:
            setup = replace(setup, view=replace(setup.view, clip=None))
        self.setup = find_score_grid(setup, echoes)
        self.learnt = words.conventions(self.setup, echoes, clip or self.setup.view.clip)
        return True


def calibrate(offers: Sequence[Offer], declared: Mapping[str, Any], ask: Ask, allow: Collection[str]) -> Calibration:
    """Of a port that can be asked."""
    ask = partial(_ask_forgivingly, ask)
    reached = reach(offers, declared, ask)
    calibration = Calibration(reached.stated, reached.setup, reached.declared, outcomes=reached.failures)
    if echo_of(reached.outcome) is None:
        calibration.give_up(reached.outcome)
        return calibration
    if reached.setup.has_head and not _find_conventions(calibration, ask, allow):
        calibration.give_up(reached.outcome)
        return calibration
    _find_batch(calibration, ask, reached.outcome)
    _find_thresholds(calibration, ask)
    calibration.learnt.insert(0, words.call(calibration.setup))
    calibration.settle(ask(plain.first(Builder(calibration.setup))))
    return calibration


def _ask_forgivingly(ask: Ask, case: Case) -> Outcome:
    outcome = ask(case)
    if case.setup.has_head and case.size == len(case.table) == 1 and outcome.answer.failed_by(Trouble.RAISED):
        twice = ask(plain.doubled(case))
        return outcome if twice.answer.failure else twice
    return outcome


def calibrate_saved(
    stated: Setup, declared: Collection[str], outcomes: Mapping[str, Outcome], allow: Collection[str]
) -> Calibration:
    """From the answers to vectors."""
    calibration = Calibration(stated, stated, declared)
    first = outcomes.get(plain.INSIDE[0])
    if first is None or first.answer.outputs is None:
        return calibration
    if echo_of(first) is None or (stated.has_head and not calibration.read_boxes(*_echoes(outcomes.values()), allow)):
        calibration.give_up(first)
    else:
        calibration.settle(first)
    return calibration


def _echoes(outcomes: Any) -> tuple[list[Echo], dict[str, Echo]]:
    """Of the plain boxes inside the picture, and of those over its edges."""
    plain_ids = (*plain.INSIDE, plain.NEAR, plain.FAR)
    found = {each.case.id: echo for each in outcomes if each.case.id in plain_ids and (echo := echo_of(each))}
    return [found.pop(name) for name in plain.INSIDE if name in found], found


def _find_conventions(calibration: Calibration, ask: Ask, allow: Collection[str]) -> bool:
    """With input in pixels or from 0 to 1, whichever gives a view that has a name."""
    first_guess = calibration.setup
    other = replace(first_guess, reads_unit=not first_guess.reads_unit)
    attempts = []
    for setup in (first_guess, other):
        cases: list[Case] = plain.add_all(Builder(setup))
        attempts.append((setup, _echoes(map(ask, cases))))
        calibration.setup = setup
        if calibration.read_boxes(*attempts[-1][1], allow) and not calibration.unnamed:
            return True
    for setup, echoes in attempts:
        calibration.setup = setup
        if calibration.read_boxes(*echoes, allow):
            return True
    calibration.setup = first_guess
    return False


def _find_batch(calibration: Calibration, ask: Ask, first: Outcome) -> None:
    """A function takes one image if it raises on two, or if its result has no room for a second."""
    setup = calibration.setup
    if not setup.takes("batch"):
        return
    two = ask(plain.batch(Builder(setup)))
    gives_one_result = two.answer.outputs is None or Remark.FOR_ONE_IMAGE in two.answer.remarks
    if two.answer.failed_by(Trouble.RAISED) or (Remark.FOR_ONE_IMAGE in first.answer.remarks and gives_one_result):
        calibration.setup = replace(setup, supports=tuple(each for each in setup.supports if each != "batch"))


def _find_thresholds(calibration: Calibration, ask: Ask) -> None:
    """Those that it cannot be told, and that no one has declared."""
    setup, lab = calibration.setup, Lab(calibration.setup, ask)
    found: dict[str, Any] = {}
    if setup.has_head and not setup.takes("conf_thres") and "conf_thres" not in calibration.declared:
        found["conf_thres"] = lab.least_class_score or lab.least_objectness or setup.conf_thres
        lab = Lab(replace(setup, **found), ask)
    if not setup.takes("iou_thres") and "iou_thres" not in calibration.declared:
        measured = lab.iou_thresholds or [setup.iou_thres]
        likeliest = min(
            measured, key=lambda each: (each != setup.iou_thres, -measured.count(each), each * 100 % 5 > 0.01)
        )
        found["iou_thres"] = likeliest
    calibration.setup = replace(setup, **found)
    if found:
        calibration.learnt.append(words.thresholds(found))
