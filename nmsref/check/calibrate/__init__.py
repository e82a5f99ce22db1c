"""The first stage: send one plain box, then a few, and find how the port talks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nmsref.check.calibrate import conventions, words
from nmsref.check.calibrate.conventions import Conventions
from nmsref.check.calibrate.echoes import echo_of
from nmsref.check.calibrate.reach import reach
from nmsref.check.calibrate.views import Certainty
from nmsref.check.cases import plain
from nmsref.check.cases.builder import Builder
from nmsref.check.cases.case import Case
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
        """The words that would declare them."""
        found = {name: value for name, value in self.departures.items() if value is not None}
        return [] if self.unnamed else words.flags(found)

    def settle(self, example: Outcome) -> None:
        """A convention that was not declared may be the very bug, so the port cannot pass yet."""
        if not self.unnamed and not self.departures:
            return
        if self.unnamed:
            judgement = Judgement(Verdict.WRONG, f"{words.transform(self.setup.view)}, which no resize explains", 5)
        elif self.departures.keys() & set(self.declared):
            judgement = Judgement(
                Verdict.WRONG, f"it is not as declared; it fits {' '.join(self.flags) or 'the defaults'}", 5
            )
        else:
            why = "it has conventions that were not declared"
            judgement = Judgement(Verdict.INCONCLUSIVE, why, 5, advice=f"if they are meant, add {' '.join(self.flags)}")
        case = replace(example.case, id=CONVENTIONS, setup=replace(example.case.setup, view=self.stated.view))
        self.outcomes.append(Outcome(case, example.answer, judgement))

    def give_up(self, outcome: Outcome) -> None:
        self.reached, self.learnt = False, [words.unreached(outcome)]
        self.setup, self.unnamed, self.outcomes = outcome.case.setup, False, [outcome]

    def adopt(self, found: Conventions) -> bool:
        """-> whether the boxes make any sense."""
        self.setup, self.clip, self.learnt = found.setup, found.clip, list(found.learnt)
        self.unnamed = found.certainty is Certainty.MEASURED
        return found.certainty is not Certainty.NONE


def calibrate(offers: Sequence[Offer], declared: Mapping[str, Any], ask: Ask, allow: Collection[str]) -> Calibration:
    """Of a port that can be asked."""
    ask = partial(_ask_forgivingly, ask)
    reached = reach(offers, declared, ask)
    calibration = Calibration(reached.stated, reached.setup, reached.declared, outcomes=reached.failures)
    comes_back = echo_of(reached.outcome) is not None
    if comes_back and reached.setup.has_head:
        comes_back = calibration.adopt(conventions.by_asking(reached.setup, ask, allow))
    if not comes_back:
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
    comes_back = echo_of(first) is not None
    if comes_back and stated.has_head:
        comes_back = calibration.adopt(conventions.of_plain_boxes(stated, outcomes.values(), allow))
    if comes_back:
        calibration.settle(first)
    else:
        calibration.give_up(first)
    return calibration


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

        def likelihood(threshold: float) -> tuple[bool, int, bool]:
            return threshold == setup.iou_thres, measured.count(threshold), round(threshold * 20, 6).is_integer()

        found["iou_thres"] = max(measured, key=likelihood)
    calibration.setup = replace(setup, **found)
    if found:
        calibration.learnt.append(words.thresholds(found))
