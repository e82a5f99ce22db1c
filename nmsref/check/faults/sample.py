"""One image's answer from a port, and how far a model's prediction is from it."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.cases.case import Case, Role
from nmsref.check.faults.fault import Effects, Form
from nmsref.check.faults.model import CLOSE_CALL, Model, Prediction, TooLarge, read
from nmsref.check.faults.stages import REPEATS, Loop, Ranking
from nmsref.check.judge import Outcome, Verdict
from nmsref.check.judge.match import SCORE_DECIMALS
from nmsref.check.judge.rounding import MOST_STEPS, rounding_step
from nmsref.check.view import to_corners

RELATIVE_ERROR = 1e-5
SMALL = 16
"""A case of up to this many boxes."""
ORDINARY_EXTENT, ORDINARY_SIDE = 1500, 2
MOST_PAIRED = 250_000
"""With more pairs of rows than this, only some rows are looked for on the other side."""
SOME_ROWS = 64


class Gap(NamedTuple):
    """How many rows differ in each way. They count apart, so that each fault shows on its own."""

    survivors: int = 0
    boxes: int = 0
    scores: int = 0
    classes: int = 0
    order: int = 0

    @property
    def cost(self) -> float:
        """0 for no gap, and never much more than 5, so that no one case outweighs the others."""
        if not any(self):
            return 0.0
        return 0.3 + sum(weight * count / (count + 1) for weight, count in zip(_WEIGHTS, self, strict=True))


_WEIGHTS = (2.0, 0.7, 0.7, 0.7, 0.7)
NO_GAP, TOO_LARGE = Gap(), Gap(survivors=1_000_000)


class Sample:
    """Rows are compared as corners in the port's own pixels, since that is where it rounds them."""

    def __init__(self, case: Case, image: int, output: np.ndarray, failed: bool = False) -> None:
        self.case, self.image, self.failed = case, image, failed
        self.rows = _without_repeats(as_corners(case, image, output))
        self._box_error: Any = RELATIVE_ERROR * np.abs(self.rows[:, :4]).max(axis=1, initial=0, keepdims=True)
        self._score_error = RELATIVE_ERROR * np.abs(self.rows[:, 4])
        if case.setup.has_head and len(output):
            view = case.setup.view
            with np.errstate(all="ignore"):
                steps = rounding_step(output[:, :4], 0).max(axis=1, keepdims=True)[: len(self.rows)]
                score_steps = rounding_step(output[:, 4], SCORE_DECIMALS)[: len(self.rows)]
            self._box_error = (
                self._box_error
                + view.error_on(read(case, image).boxes)
                + MOST_STEPS * np.maximum(steps, view.precision)
            )
            self._score_error += score_steps
        self._gaps: dict[Any, Gap] = {}

    @classmethod
    def predicted(cls, case: Case, model: Model, image: int = 0) -> Sample:
        """As if a port that is this model had answered."""
        sample = cls(case, image, np.empty((0, 6) if case.setup.has_head else 0))
        sample.rows = sample.shown(model.predict(case, image))
        sample._box_error = RELATIVE_ERROR * np.abs(sample.rows[:, :4]).max(axis=1, initial=0, keepdims=True)
        sample._score_error = RELATIVE_ERROR * np.abs(sample.rows[:, 4])
        return sample

    @property
    def is_small(self) -> bool:
        return self.case.size <= SMALL

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether a detector might give such boxes."""
        boxes = self.case.corners(self.image)[self.case.live_rows(self.image)]
        return bool((np.abs(boxes) < ORDINARY_EXTENT).all() and (boxes[:, 2:] - boxes[:, :2] > ORDINARY_SIDE).all())

    def gap(self, model: Model) -> Gap:
        """The least, of all that the model leaves open."""
        if model.planted not in self._gaps:
            try:
                self._gaps[model.planted] = self._least_gap(model)
            except TooLarge:
                self._gaps[model.planted] = TOO_LARGE
        return self._gaps[model.planted]

    def fits(self, model: Model) -> bool:
        return self.gap(model) == NO_GAP

    def fits_only_by_ties(self, model: Model) -> bool:
        """Whether it takes another order among equal scores than the reference's."""
        prediction = model.predict(self.case, self.image)._replace(has_ties=False)
        readings = [model, *self._other_readings(model, prediction)]
        return self.fits(model) and all(any(self.gap_to(each.predict(self.case, self.image))) for each in readings)

    def _least_gap(self, model: Model) -> Gap:
        prediction = model.predict(self.case, self.image)
        least = self.gap_to(prediction)
        for other in self._other_readings(model, prediction) if any(least) else ():
            least = min(least, self.gap_to(other.predict(self.case, self.image)), key=lambda gap: gap.cost)
            if least == NO_GAP:
                break
        return least

    def _other_readings(self, model: Model, prediction: Prediction) -> Iterator[Model]:
        if prediction.has_ties:
            yield model.having(LAST_WINS, Form())
            model = model.having(_AS_RETURNED, Form(self._returned_rows))
            yield model
        if prediction.has_close_call:
            yield from (model.having(_NUDGE, Form(sign)) for sign in (1, -1))
        for effects, form in list(model.forms.items()):
            yield from (model.having(effects, other) for other in effects.doubts(self, form.value))

    @cached_property
    def _returned_rows(self) -> tuple[int, ...]:
        """The input row that is most like each returned one."""
        head = read(self.case, self.image)
        if len(head.rows) * len(self.rows) > 20 * MOST_PAIRED or not len(head.rows):
            return ()
        shown, products = self.case.setup.view.corners(head.boxes), head.products()
        unlikeness = (
            np.abs(shown - row[:4]).max(axis=1) + np.abs(products[:, int(row[5]) % products.shape[1]] - row[4])
            for row in self.rows
        )
        return tuple(int(np.nan_to_num(each, nan=np.inf).argmin()) for each in unlikeness)

    def shown(self, prediction: Prediction) -> np.ndarray:
        """In the terms of `rows`."""
        rows, view = prediction.rows, self.case.setup.view
        if not view.is_plain:
            rows = np.hstack([view.corners(rows[:, :4]), rows[:, 4:]])
            rows[(rows[:, 4] <= 0) & ~rows[:, :4].any(axis=1)] = 0  # Clipped to nothing, it looks like padding.
        if prediction.blanks:
            rows = np.vstack([rows, np.zeros((prediction.blanks, 6))])
        return _without_repeats(rows)

    @np.errstate(all="ignore")
    def gap_to(self, prediction: Prediction) -> Gap:
        seen, predicted = self.rows, self.shown(prediction)
        if self.case.role is Role.BOUNDARY:  # Rounding may take any pair; only taking them all means something.
            spared = [len(np.unique(rows[rows[:, 4] > 0], axis=0)) > self.case.size // 2 for rows in (seen, predicted)]
            return Gap(survivors=int(spared[0] != spared[1]))
        if not len(seen) or not len(predicted):
            return Gap(survivors=len(seen) + len(predicted))
        if len(seen) == len(predicted):
            off = np.abs(seen - predicted)
            same_boxes = (off[:, :4] <= self._box_error).all()
            if same_boxes and (off[:, 4] <= self._score_error).all() and not off[:, 5].any():
                return NO_GAP
        if len(seen) * len(predicted) > MOST_PAIRED:
            return self._rough_gap(predicted)
        return self._paired_gap(predicted)

    def _likeness(self, some: Any, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each of some seen rows and each predicted row: whether box, score and class agree."""
        off = np.abs(self.rows[some, None] - predicted)
        boxes = (off[..., :4] <= self._box_error[some, None]).all(axis=2)
        return boxes, off[..., 4] <= self._score_error[some, None], off[..., 5] == 0

    def _paired_gap(self, predicted: np.ndarray) -> Gap:
        """Rows are paired if they have the same box, or else the same score and class. The most alike go first."""
        boxes, scores, classes = self._likeness(np.s_[:], predicted)
        likeness = (3 * boxes + 2 * scores + classes) * (boxes | (scores & classes))
        ours, theirs = np.nonzero(likeness)
        pairs: dict[int, int] = {}
        taken = set()
        for pair in np.argsort(-likeness[ours, theirs], kind="stable").tolist():
            seen, other = int(ours[pair]), int(theirs[pair])
            if seen not in pairs and other not in taken:
                pairs[seen] = other
                taken.add(other)
        partners = [pairs[seen] for seen in sorted(pairs)]
        wrong = [sum(not same[pair] for pair in pairs.items()) for same in (boxes, scores, classes)]
        unpaired = len(self.rows) + len(predicted) - 2 * len(pairs)
        return Gap._make([unpaired, *wrong, int(partners != sorted(partners))])

    def _rough_gap(self, predicted: np.ndarray) -> Gap:
        some = np.linspace(0, len(self.rows) - 1, SOME_ROWS).astype(int)
        boxes, scores, classes = self._likeness(some, predicted)
        lost = int((~(boxes & scores & classes).any(axis=1)).mean() * len(self.rows))
        survivors = lost + abs(len(self.rows) - len(predicted))
        return Gap(survivors, order=int(survivors == 0))


def samples_of(outcome: Outcome) -> list[Sample]:
    """None if the model cannot be compared with it."""
    case, answer, judgement = outcome
    if answer.outputs is None or judgement.verdict is Verdict.ERROR or case.options.merge or case.options.features:
        return []
    failed = judgement.verdict is Verdict.WRONG
    return [Sample(case, image, output, failed) for image, output in enumerate(answer.outputs[: len(case.table)])]


@np.errstate(all="ignore")
def as_corners(case: Case, image: int, output: np.ndarray) -> np.ndarray:
    """An output as rows of x1, y1, x2, y2, score, class in the port's pixels. Padding becomes a row of zeros."""
    if not case.setup.has_head:
        return np.vstack([case.table[image], np.zeros(6)])[output.astype(int)]
    rows = np.hstack([to_corners(output[:, :4], case.setup.view.box_format), output[:, 4:6]])
    rows[(output[:, 4] <= 0) & (output[:, :4] == output[:, :1]).all(axis=1)] = 0
    return rows


def _without_repeats(rows: np.ndarray) -> np.ndarray:
    """A last row that repeats is there `REPEATS` times, however long the port went on."""
    if len(rows) <= REPEATS or rows[-1, 4] != rows[-1 - REPEATS, 4]:
        return rows
    others = np.flatnonzero((rows != rows[-1]).any(axis=1))
    return rows[: others.max(initial=-1) + 1 + REPEATS]


class _LastWins(Effects):
    def rank(self, ranking: Ranking, form: None) -> None:
        ranking.order = np.lexsort((-np.arange(len(ranking.scores)), -ranking.scores))


class _AsReturned(Effects):
    """Among equal scores, the rows that the port returned come first, in its order."""

    def rank(self, ranking: Ranking, returned: tuple[int, ...]) -> None:
        position = np.full(len(ranking.head.rows), len(returned))
        position[list(reversed(returned))] = np.arange(len(returned))[::-1]
        ranking.order = np.lexsort((position[ranking.rows], -ranking.scores.round(6)))


class _Nudge(Effects):
    """Every IoU is a little higher or lower, but for one that is exactly a threshold that float32 holds."""

    def loop(self, loop: Loop, sign: int) -> None:
        overlaps = loop.overlaps
        exact = loop.threshold if Fraction(loop.threshold).denominator <= 16 else np.nan

        def nudged(place: int) -> np.ndarray:
            values = overlaps(place)
            return np.where(values == exact, values, values * (1 + sign * CLOSE_CALL))

        loop.overlaps = nudged


LAST_WINS, _AS_RETURNED, _NUDGE = _LastWins(), _AsReturned(), _Nudge()
_LastWins.turn, _AsReturned.turn = -2, -1  # They settle the order that faults then work on.
