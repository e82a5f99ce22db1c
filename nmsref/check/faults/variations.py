"""Departures that the rules allow. They are reported, for those who want the reference's bits."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from nmsref.check.cases.builder import BOX, Builder, Row, cell, shifted
from nmsref.check.cases.case import Role
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.fault import Fault, Form, Needs, Weight
from nmsref.check.faults.loop import tied_pairs
from nmsref.check.faults.model import Model
from nmsref.check.faults.sample import LAST_WINS
from nmsref.check.judge import PASSING, Leeway, Verdict

FEW_TIES, MANY_TIES = "ties/few", "ties/many"


def _is_as(evidence: Evidence, name: str, model: Model) -> bool:
    """Whether the answer is the model's, with nothing left open."""
    sample = evidence.sample(name)
    return sample is not None and not any(sample.gap_to(model.predict(sample.case)))


def _reordered(evidence: Evidence) -> list[str]:
    """The cases of ties that are answered in another order than the reference's."""
    samples = filter(None, map(evidence.sample, (FEW_TIES, MANY_TIES)))
    return [each.case.id for each in samples if each.fits_only_by_ties(evidence.model)]


def _last_wins(evidence: Evidence) -> bool:
    """An unstable sort may favour the last row in one case by chance, so that must hold in each."""
    return all(_is_as(evidence, name, evidence.model.having(LAST_WINS, Form())) for name in _reordered(evidence))


class Variation(Fault):
    weight = Weight.VARIATION


class TieLastWins(Variation):
    """Among equal scores the last row wins."""

    id, rule = "tie-last-wins", 8
    fix = "To match bit for bit, sort negated scores stably in place of reversing a sort."

    def cases(self, b: Builder) -> None:
        b.add(FEW_TIES, tied_pairs(b, 2), role=Role.PROBE)

    def probe(self, evidence: Evidence) -> list[str]:
        return _reordered(evidence) if _last_wins(evidence) else []


class TieUnstable(Variation):
    """Equal scores come in no fixed order."""

    id, rule = "tie-unstable", 8
    fix = "To match bit for bit, sort stably."

    def cases(self, b: Builder) -> None:
        rows = [row._replace(score=b.score(0.3 + 0.2 * (n // 2 % 3))) for n, row in enumerate(tied_pairs(b, 25))]
        b.add(MANY_TIES, [rows[n] for n in np.random.default_rng(0).permutation(len(rows))], role=Role.PROBE)

    def probe(self, evidence: Evidence) -> list[str]:
        return [] if _last_wins(evidence) else _reordered(evidence)


class ClassTie(Variation):
    """Among equal class scores, another than the lowest id wins."""

    id, rule, needs = "class-tie", 6, Needs.HEAD
    fix = "To match bit for bit, replace the best only on >."
    CASE = "ties/between-classes"

    def cases(self, b: Builder) -> None:
        b.add(self.CASE, [Row(BOX, b.score(0.5), 0, others={2: b.score(0.5)})], role=Role.PROBE)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        outputs = evidence.outputs(self.CASE)
        if evidence.verdict(self.CASE) is Verdict.VALID and outputs and outputs[0][:, 5].tolist() == [2]:
            yield self.CASE


class ThresholdPrecision(Variation):
    """An IoU within rounding of the threshold goes the other way."""

    id, rule = "threshold-precision", 10
    fix = "To match bit for bit, compare the float32 IoU with the threshold as a double."
    CASE, TWIN, PAIRS = "ties/three-fifths-at-0.6", "iou/three-fifths-at-0.599", 6

    def cases(self, b: Builder) -> None:
        boxes = [(50 * n, 8, 50 * n + width, 40) for n in range(self.PAIRS) for width in (40, 24)]
        b.add(self.CASE, b.ranked(boxes), role=Role.PROBE, iou_thres=0.6)
        b.add(self.TWIN, b.ranked(boxes), role=Role.SCENE, iou_thres=0.599)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        """It shows only if the faults leave the threshold where it is."""
        sample = evidence.sample(self.CASE)
        is_a_close_call = sample is not None and evidence.model.predict(sample.case).has_close_call
        goes_the_other_way = evidence.verdict(self.CASE) is Verdict.VALID and evidence.count(self.CASE) != self.PAIRS
        if is_a_close_call and goes_the_other_way and not evidence.failed(self.TWIN):
            yield self.CASE


class OffsetRounding(Variation):
    """A class offset rounds the corners of high classes."""

    id, rule, needs = "offset-rounding", 10, Needs.CLASSES
    fix = "To match bit for bit, compare class ids in place of shifting boxes."
    CASE = "classes/close-calls-in-class-{}"

    def cases(self, b: Builder) -> None:
        firsts = [cell(n, 9 + n / 7) for n in range(20)]
        boxes = [
            box for n, first in enumerate(firsts) for box in (first, shifted(first, b.iou * (1 + (-1) ** n / 2000)))
        ]
        for cls in (79, 0):
            b.add(self.CASE.format(cls), b.ranked(boxes, [cls] * len(boxes)), role=Role.SCENE)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        """Any small error passes in class 79. It is an offset's only if class 0 is answered otherwise, and rightly."""
        high, low = (evidence.sample(self.CASE.format(cls)) for cls in (79, 0))
        if not high or not low or np.array_equal(high.rows[:, 4], low.rows[:, 4]):
            return
        needs_leeway = evidence.outcomes[high.case.id].judgement.why in (Leeway.OFFSET_ROUNDING, Leeway.ROUNDED_OUTPUT)
        if needs_leeway and evidence.verdict(low.case.id) in PASSING:
            yield high.case.id


class FlippedNormalised(Variation):
    """Inverted corners are swapped before IoU is taken."""

    id, rule = "flipped-normalised", 10
    fix = "Nothing: libraries differ on this."
    CASE = "odd/inverted-box"

    def cases(self, b: Builder) -> None:
        b.add(self.CASE, b.ranked([BOX, (BOX[2], BOX[3], BOX[0], BOX[1])]), role=Role.ADVISORY)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        if evidence.count(self.CASE) == 1 and not _is_as(evidence, self.CASE, evidence.model):
            yield self.CASE


class NanCrash(Variation):
    """A NaN score makes the port fail."""

    id, rule = "nan-crash", 6
    fix = "Filter with score > threshold, which NaN fails."

    def cases(self, b: Builder) -> None:
        first, *others = b.ranked([cell(0), cell(1), cell(2)])
        b.add("odd/nan-score", [first, Row(cell(3), math.nan, objectness=0.9), *others], role=Role.ADVISORY)
        b.add("odd/nan-objectness", [first, Row(cell(3), math.nan), *others], role=Role.ADVISORY)

    def probe(self, evidence: Evidence) -> list[str]:
        return [each.case.id for each in evidence.built_for(self) if each.judgement.verdict is Verdict.ERROR]


class DropsNonpositiveScores(Variation):
    """Scores of 0 or less are never kept."""

    id, rule = "drops-nonpositive-scores", 8
    fix = "Nothing, unless your scores are logits."
    CASE = "order/scores-of-any-sign"

    def cases(self, b: Builder) -> None:
        if not b.setup.has_head:
            b.add(self.CASE, [Row(cell(n), score) for n, score in enumerate([-0.5, 0.0, 0.5, -3])], role=Role.ADVISORY)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        if evidence.count(self.CASE) in (1, 2) and not _is_as(evidence, self.CASE, evidence.model):
            yield self.CASE
