"""Finding the rectangles that touch, for the judge. It shares nothing with the backends' index, on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_AT_ONCE = 1 << 16


def touching(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Arrays i, j, a few at a time, of every pair for which `first[i]` and `second[j]` share a point.

    `first` is halved along its longer side, and each half takes the part of `second` within its bounds.
    """
    waiting = [(np.flatnonzero(~np.isnan(first).any(axis=1)), np.arange(len(second)))]
    while waiting:
        some, others = waiting.pop()
        if not len(some):
            continue
        mine = first[some]
        low, high = mine[:, :2].min(axis=0), mine[:, 2:].max(axis=0)
        theirs = second[others]
        inside = _touch(np.concatenate([low, high]), theirs.T)
        others = others[inside]
        if len(some) == 1 or len(some) * len(others) <= _AT_ONCE:
            i, j = np.nonzero(_touch(mine.T[:, :, None], np.ascontiguousarray(theirs[inside].T)))
            yield some[i], others[j]
        else:
            axis = int(np.ptp(mine[:, 1]) > np.ptp(mine[:, 0]))
            waiting += [(half, others) for half in np.array_split(some[np.argsort(mine[:, axis])], 2)]


def _touch(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


class Members(NamedTuple):
    """Items in numbered sets: set n is `items[edges[n] : edges[n + 1]]`."""

    items: np.ndarray
    edges: np.ndarray

    @classmethod
    def by_number(cls, numbers: np.ndarray) -> Members:
        """The positions of `numbers`, in one set for each number that occurs, rising."""
        counts = np.bincount(numbers)
        return cls(np.argsort(numbers), np.concatenate([[0], np.cumsum(counts[counts > 0])]))

    @property
    def firsts(self) -> np.ndarray:
        return self.items[self.edges[:-1]]

    def of(self, sets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Arrays i, item, a few at a time, of every item of every `sets[i]`."""
        sizes = self.edges[sets + 1] - self.edges[sets]
        for part in np.array_split(np.arange(len(sets)), 1 + sizes.sum() // _AT_ONCE):
            ends = np.cumsum(sizes[part])
            positions = np.repeat(self.edges[sets[part] + 1] - ends, sizes[part])
            yield np.repeat(part, sizes[part]), self.items[positions + np.arange(len(positions))]
