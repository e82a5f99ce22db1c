"""Taking the candidates of an image a band at a time, best first, when there are too many to hold at once.

With `multi_label` and a low `conf_thres`, every score is a candidate, and takes 18 times the memory that it had as a
score. With a cap, few of them are ever needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Candidates(NamedTuple):
    """What the select kernels return, in row then class order."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    rows: np.ndarray

    def take(self, positions: np.ndarray) -> Candidates:
        return Candidates(*(field.take(positions, axis=0) for field in self))

    def places(self) -> np.ndarray:
        """Numbers that rise with the row, then the class."""
        return self.rows.astype(np.int64) << 32 | self.classes


class Select(Protocol):
    def __call__(self, rows: range, floor: float) -> Candidates:
        """The candidates in these rows that score above `floor`."""


class Mark(NamedTuple):
    """The worst candidate of a band. The next band begins after it."""

    score: float
    place: int


def joined(parts: Sequence[Candidates]) -> Candidates:
    return parts[0] if len(parts) == 1 else Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def in_order(found: Candidates) -> Candidates:
    return found.take(np.argsort(found.places(), kind="stable"))


def end_of(band: Candidates, size: int) -> Mark | None:
    """Where the next band begins, or None if this one fell short of `size`, and so is the last."""
    if len(band.scores) < size:
        return None
    score = band.scores.min()
    return Mark(float(score), int(band.places()[band.scores == score].max()))


def next_band(select: Select, slices: Iterable[range], floor: float, after: Mark | None, size: int) -> Candidates:
    """The `size` best candidates that rank below `after`, from one pass over `slices` of the rows."""
    parts: list[Candidates] = []
    for rows in slices:
        part = select(rows, floor)
        parts.append(part if after is None else _below(part, after))
        if sum(len(each.scores) for each in parts) >= size + size // 2:
            parts = [joined(parts)]  # In two steps, so that the parts are freed first.
            parts = [_best(parts[0], size)]
            floor = float(parts[0].scores.min())  # A later row with the same score would rank lower.
    parts = [joined(parts)]
    return _best(parts[0], size)


def _below(found: Candidates, mark: Mark) -> Candidates:
    lower = found.scores < mark.score
    tied = np.flatnonzero(found.scores == mark.score)
    lower[tied] = found.take(tied).places() > mark.place
    return found.take(np.flatnonzero(lower))


def _best(found: Candidates, count: int) -> Candidates:
    """Rule 8's first `count`, in the order that they have."""
    if len(found.scores) <= count:
        return found
    last_score = np.partition(found.scores, -count)[-count]
    chosen = found.scores > last_score
    tied = np.flatnonzero(found.scores == last_score)
    chosen[tied[: count - np.count_nonzero(chosen)]] = True
    return found.take(np.flatnonzero(chosen))
