"""Limits that the caller did not ask for, and max_det in the wrong place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from nmsref.check.cases.builder import Builder, Row, cell
from nmsref.check.cases.case import Case, Role
from nmsref.check.cases.scenes import LARGE_COUNTS
from nmsref.check.faults.fault import Fault, Form, Needs, Weight, worded
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.stages import Ranking, Survivors

LADDER = (0, 64, 100, 200, 300, 500, 1024, 2048, 3000, 4096, 5000, 8192, 10_000)
"""Common limits on the number of candidates."""
LEAST_LIMIT = 5
"""No one sets a lower one. A port that acts as if it had has another mistake."""
SURVIVOR_COUNTS = (120, 600, 1100, 3200)


def _lengths_cut(lab: Lab) -> list[int]:
    """The lengths of the answers that fall short, to cases in which every box survives."""
    survivors = [each for each in lab.samples if each.case.catches == HiddenMaxDet.id]
    return sorted({len(each.rows) for each in survivors if 0 < len(each.rows) < each.case.size})


class HiddenMaxDet(Fault):
    """The result is cut at a fixed length."""

    id, weight, rule, is_a_cap = "hidden-max-det", Weight.MEDIUM, 11, True
    fix = "Use max_det, or declare the cap with --max-det."

    def cases(self, b: Builder) -> None:
        rng = np.random.default_rng(2)
        for count in SURVIVOR_COUNTS:
            side = int(count**0.5) + 1
            corners = np.stack(np.divmod(np.arange(count), side), axis=1) * 290 / side + 3
            rows = b.ranked([(x, y, x + 170 / side, y + 170 / side) for x, y in corners.tolist()])
            b.add(f"size/{count}-survivors", [rows[n] for n in rng.permutation(count)], role=Role.SIZE)
            b.amend(series="survivors")

    def forms(self, lab: Lab) -> Iterator[Form]:
        for length in _lengths_cut(lab):
            yield Form((length, False), str(length))
            yield Form((length, True), f"{length}, in place of max_det")

    def cap(self, survivors: Survivors, form: tuple[int, bool]) -> None:
        length, replaces_max_det = form
        if replaces_max_det or survivors.max_det is None or survivors.max_det > length:
            survivors.max_det = length


class _LimitOnCandidates(Fault):
    rule, is_a_cap = 8, True
    first: str
    """Which candidates arrive first in its cases: the best, or the worst."""

    def cases(self, b: Builder) -> None:
        """Each rung is copies of one box. A limit shows as the loss of the last rungs."""
        for count in LARGE_COUNTS:
            rungs = enumerate(pairwise([*(edge for edge in LADDER if edge < count), count]))
            rows = [
                self._row(b, 2 * rung, rung + (number - start) / 1e5)
                for rung, (start, stop) in rungs
                for number in range(start, stop)
            ]
            b.add(f"size/{count}-candidates-{self.first}-first", rows, role=Role.SIZE)
            b.amend(series=f"{self.first} first")

    def _row(self, b: Builder, place: int, lateness: float) -> Row:
        share = (lateness + 0.5) / len(LADDER)
        return Row(cell(place), b.score(1 - share if self.first == "best" else share))

    def limits(self, lab: Lab) -> list[Form]:
        def build(b: Builder, count: float) -> Case:
            """Copies of one box, then another."""
            copies = [self._row(b, 0, number / 1e5) for number in range(int(count) - 1)]
            return b.add("gauge/candidates", [*copies, self._row(b, 18, 1)])

        own = [each for each in lab.samples if each.case.catches == self.id]
        short = [each.case.size for each in own if len(each.rows) < sum(edge < each.case.size for edge in LADDER)]
        if not any(each.failed for each in own):
            return []
        measured = next(filter(None, (lab.gauge(build, 2, size, 0) for size in short)), None)
        limits = lab.constants(measured, [] if measured else sorted({*_lengths_cut(lab), *LADDER[1:]}))
        return [limit for limit in limits if limit.value >= LEAST_LIMIT]


class TopkBeforeNms(_LimitOnCandidates):
    """Only the best candidates enter suppression, up to a fixed number."""

    id, weight, first = "topk-before-nms", Weight.MEDIUM, "best"
    fix = "Remove the limit (top_k in OpenCV), or expose it as max_nms."

    def forms(self, lab: Lab) -> Iterator[Form]:
        for limit in self.limits(lab):
            yield limit._replace(value=(limit.value, False))
            yield limit._replace(value=(limit.value, True), words=f"{limit.words} in each class")

    def rank(self, ranking: Ranking, form: tuple[int, bool]) -> None:
        limit, per_class = form
        if per_class and not ranking.head.agnostic:
            ranking.order = ranking.order[_earlier_of_its_class(ranking.classes[ranking.order].tolist()) < limit]
        else:
            ranking.order = ranking.order[:limit]


class CapBeforeSort(_LimitOnCandidates):
    """Only the first candidates to arrive are considered."""

    id, weight, first = "cap-before-sort", Weight.HIGH, "worst"
    fix = "Sort before cutting, or make room for all."

    def forms(self, lab: Lab) -> Iterable[Form]:
        return self.limits(lab)

    def rank(self, ranking: Ranking, limit: int) -> None:
        ranking.order = ranking.order[ranking.order < limit]


class CapScope(Fault):
    """max_det is applied per class, or to a list in class order."""

    id, weight, rule, needs = "cap-scope", Weight.MEDIUM, 11, Needs.HEAD
    fix = "Sort all survivors by score, then cut once."
    PER_CLASS, CLASS_ORDER = "per class", "in class order"

    def cases(self, b: Builder) -> None:
        b.add("options/max-det-over-classes", b.ranked([*map(cell, range(7))], [2, 1, 2, 0, 0, 0, 0]), max_det=3)

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(self.PER_CLASS, self.CLASS_ORDER)

    def cap(self, survivors: Survivors, scope: str) -> None:
        places, classes, cap = survivors.places, survivors.classes(), survivors.max_det
        if cap is None or len(places) <= cap:
            return
        if scope == self.PER_CLASS:
            earlier = _earlier_of_its_class([classes[place] for place in places])
            allowed = {place for place, count in zip(places, earlier, strict=True) if count < cap}
        else:
            allowed = set(sorted(places, key=classes.__getitem__)[:cap])
        survivors.places, survivors.max_det = [place for place in places if place in allowed], None


def _earlier_of_its_class(classes: list[int]) -> np.ndarray:
    seen: Counter[int] = Counter()
    counts = []
    for cls in classes:
        counts.append(seen[cls])
        seen[cls] += 1
    return np.array(counts, int)
