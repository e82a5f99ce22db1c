"""Could the rules have kept these candidates?

They could if the candidates can be put in some order by score in which the rules give them: the kept ones first among
equals, then those that they suppress, then the rest. That holds exactly when the kept ones are sorted, no two of them
overlap, and every other candidate is overlapped by a kept one that scores no less, or falls past a cap.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nmsref import reference
from nmsref.check.cases.case import Case, Role
from nmsref.check.judge.overlaps import find_overlaps
from nmsref.check.judge.pool import Pool, tie_margin
from nmsref.check.judge.verdicts import Aspect, Judgement, Leeway, Verdict
from nmsref.options import Options

COORDINATE_ULPS = 4
"""A port's own arithmetic may move each corner this far."""
KNOWN_OFFSET = 7680
"""The largest class offset in wide use, and so the coarsest rounding that one is allowed to cause."""
LARGEST_UNIT = 2
"""Boxes that reach no further are in coordinates from 0 to 1, to which no one adds such an offset."""


def is_the_reference(case: Case, pool: Pool, kept: np.ndarray) -> bool:
    """The replay with no freedom: the reference's order and its arithmetic."""
    ranks = np.empty(len(pool.rows))
    ranks[reference.order(pool.scores)] = -np.arange(len(ranks))
    replay = _Replay(case.options, pool._replace(required=pool.canonical), ranks, np.zeros(len(ranks)))
    return replay.unsorted(kept) is None and replay.broken_rule(kept, None) is None


def judge_kept(case: Case, pool: Pool, kept: np.ndarray) -> Judgement:
    """`valid` with the least leeway that allows these candidates, or else `wrong`."""
    replay = _Replay(case.options, pool, pool.scores, tie_margin(case, pool.scores))
    unsorted = replay.unsorted(kept)
    if unsorted:
        kept = kept[reference.order(pool.scores[kept])]
    failures = {}
    for leeway, slack in _slacks(case, pool):
        if broken := replay.broken_rule(kept, slack):
            failures[leeway] = broken
        elif case.role is Role.BOUNDARY and 2 * len(kept) == len(pool.rows):
            why = "every pair whose IoU equals the threshold was suppressed, which rounding cannot explain"
            return Judgement(Verdict.WRONG, why, 10, rows=(0, 1))
        else:
            return unsorted or Judgement(Verdict.VALID, leeway)
    return failures[Leeway.ROUNDING]


def _slacks(case: Case, pool: Pool) -> Iterator[tuple[Leeway, np.ndarray | None]]:
    """Ever more lenient ways to decide which boxes overlap: how far each box's corners may have moved."""
    yield Leeway.TIES, None
    view = case.setup.view
    extent = np.nan_to_num(np.abs(pool.boxes).max(axis=1, initial=0), posinf=0)
    slack = COORDINATE_ULPS * np.spacing(extent.astype(np.float32)).astype(np.float64) + view.error * max(view.gain)
    yield Leeway.ROUNDING, slack
    if not case.options.agnostic and pool.classes.any() and extent.max() > LARGEST_UNIT:
        shifted = (np.abs(pool.classes) * KNOWN_OFFSET + extent).astype(np.float32)
        yield Leeway.OFFSET_ROUNDING, slack + np.spacing(shifted) / 2


@dataclass(frozen=True)
class _Replay:
    options: Options
    pool: Pool
    scores: np.ndarray
    """What the candidates are ranked by."""
    margin: np.ndarray
    """Scores this close count as tied."""

    def unsorted(self, kept: np.ndarray) -> Judgement | None:
        scores = self.scores[kept]
        early = np.flatnonzero(scores[1:] > np.minimum.accumulate(scores)[:-1] + self.margin[kept[1:]])
        if not len(early):
            return None
        why = "the right boxes survive, but {} is returned before {}"
        return self._wrong(8, why, kept[early[0]], kept[early[0] + 1])._replace(aspect=Aspect.ORDER)

    def broken_rule(self, kept: np.ndarray, slack: np.ndarray | None) -> Judgement | None:
        """The first that `kept`, which is sorted, breaks."""
        options, pool = self.options, self.pool
        times_returned = np.bincount(pool.offers[kept], minlength=pool.offers.max(initial=0) + 1)
        repeated = kept[times_returned[pool.offers[kept]] > 1]
        if len(repeated):
            return self._wrong(6, "{} is returned more than once", repeated[0])
        if options.max_det is not None and len(kept) > options.max_det:
            return self._wrong(11, f"{len(kept)} detections are returned, but max_det is {options.max_det}")
        overlaps = find_overlaps(options, pool, kept, slack)
        if overlaps.clash:
            a, b = overlaps.clash
            overlap = reference.iou(pool.boxes[a], pool.boxes[b : b + 1])[0]
            why = f"{{}} and {{}} are both kept, but their IoU is {overlap:.6g} > {options.iou_thres:g}"
            return self._wrong(10, why, a, b)

        # A candidate is settled if it, or an alternative to it, is kept or rightly suppressed.
        beater_scores = np.append(self.scores[kept], np.nan)[overlaps.first_beater]
        settled_offers = times_returned > 0
        settled_offers[pool.offers[beater_scores >= self.scores - self.margin]] = True
        settled = settled_offers[pool.offers]
        missing = pool.required & ~settled
        if len(kept) == options.max_det:
            last_score = self.scores[kept[-1]] if len(kept) else np.inf
            missing &= self.scores > last_score + self.margin
        if options.max_nms is not None:
            intruders, due = self._at_max_nms(kept, times_returned[pool.offers] > 0, settled, options.max_nms)
            if len(intruders):
                why = f"{{}} is kept, but is not among the best {options.max_nms} candidates (max_nms)"
                return self._wrong(8, why, intruders[0])
            missing &= due

        if not missing.any():
            return None
        lost = np.flatnonzero(missing)[self.scores[missing].argmax()]
        if overlaps.first_beater[lost] < len(kept):
            return self._wrong(10, "{} is dropped in favour of the worse {}", lost, kept[overlaps.first_beater[lost]])
        rivals = "kept box" if options.agnostic else "kept box of its class"
        why = f"{{}} is missing, but no {rivals} overlaps it by more than {options.iou_thres:g}"
        return self._wrong(10, why, lost)

    def _at_max_nms(
        self, kept: np.ndarray, returned: np.ndarray, settled: np.ndarray, max_nms: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kept candidates that lie past the cut; and for every candidate, whether it must lie before it."""
        first_of_offer = np.diff(self.pool.offers, prepend=-1) != 0
        counted = first_of_offer & (self.pool.required | returned)
        if counted.sum() <= max_nms:
            return kept[:0], np.ones(len(counted), bool)
        cut = np.sort(self.scores[counted])[-max_nms] if max_nms else np.inf
        above, tied = self.scores > cut + self.margin, np.abs(self.scores - cut) <= self.margin
        places_for_tied = max_nms - (counted & above).sum()
        late = kept[~above[kept]]
        intruders = late[~tied[late] | (np.arange(len(late)) >= places_for_tied)]
        places_are_left = (counted & tied & settled).sum() < places_for_tied
        return intruders, above | (tied & places_are_left)

    def _wrong(self, rule: int, why: str, *involved: int) -> Judgement:
        """`why` has a `{}` for each candidate involved."""
        pool = self.pool
        names = [f"row {pool.rows[n]} (score {pool.scores[n]:.4g}, class {pool.classes[n]})" for n in involved]
        return Judgement(Verdict.WRONG, why.format(*names), rule, rows=tuple(int(pool.rows[n]) for n in involved))
