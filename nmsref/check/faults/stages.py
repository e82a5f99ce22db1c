"""What passes from each stage of the model to the next. Each starts as the rules have it, and faults then change it.

The model predicts which rows come out, not their last bits, so it works in float64. A fault replaces an array and
never writes into it, because earlier stages are shared between models.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nmsref.check.cases.case import Case

REPEATS = 2
"""A row that repeats until the cap is predicted this many times."""
NO_TEST = -np.inf


@dataclass
class Head:
    """One image as the port reads it, with the options as it takes them. A large head's blank rows are left out."""

    case: Case
    rows: np.ndarray
    """Where each is in the input."""
    boxes: np.ndarray
    objectness: np.ndarray
    """(n, 1), and 1 where the layout has none."""
    class_scores: np.ndarray
    conf_thres: float
    iou_thres: float
    agnostic: bool
    multi_label: bool
    listed: np.ndarray | None
    """For each class, whether the `classes` option lets it through."""
    max_det: int | None
    max_nms: int | None

    def products(self) -> np.ndarray:
        return (self.class_scores * self.objectness).astype(self.case.table.dtype).astype(np.float64)


@dataclass
class Test:
    values: np.ndarray
    threshold: float
    inclusive: bool = False

    def passed(self) -> np.ndarray:
        threshold = float(np.float32(self.threshold))
        return self.values >= threshold if self.inclusive else self.values > threshold


@dataclass
class Filter:
    """Rules 2, 4 and 6. Arrays are (rows, classes), or (rows, 1)."""

    head: Head
    scores: np.ndarray
    """Those that are sorted and returned."""
    best: np.ndarray
    """True for each row's best class."""
    objectness: Test
    score: Test
    others: list[np.ndarray] = field(default_factory=list)
    """What else a candidate has to pass."""


@dataclass
class Ranking:
    """The candidates in the order of their arrival, and `order`: which of them enter suppression, best first."""

    head: Head
    scores_by_row: np.ndarray
    rows: np.ndarray
    """Into the head's arrays."""
    classes: np.ndarray
    scores: np.ndarray
    order: np.ndarray


@dataclass
class Geometry:
    """The boxes as the port's IoU sees them. From here on, a candidate's *place* is its position in the ranking."""

    ranking: Ranking
    boxes: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    """Only boxes of one group meet."""
    offset: float
    """If it is not 0, groups are kept apart by moving them this far, and in no other way."""
    visits: np.ndarray
    """The places, in the order in which they take their turns."""

    def apply_offset(self, dtype: type[np.floating] = np.float64) -> None:
        shifts = (self.groups[:, None] * self.offset).astype(dtype)
        self.boxes = (self.boxes.astype(dtype) + shifts).astype(np.float64)
        self.groups, self.offset = np.zeros_like(self.groups), 0


Step = Callable[[np.ndarray], np.ndarray]
PairStep = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Formula:
    """Rule 9, step by step. Values lie along the first axis, and of two boxes the first is the winner."""

    corners: Step = lambda box: box
    shared_sides: PairStep = lambda a, b: np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    clamp: Step = lambda sides: np.maximum(sides, 0)
    winner_sides: Step = lambda box: box[2:] - box[:2]
    loser_sides: Step = lambda box: box[2:] - box[:2]
    area: Step = lambda sides: sides[0] * sides[1]
    own_area: Step = lambda area: area
    """What becomes of each box's area, and not of the shared one."""
    union: PairStep = lambda areas, shared: areas - shared

    def iou(self, winner: np.ndarray, loser: np.ndarray) -> np.ndarray:
        winner, loser = self.corners(winner), self.corners(loser)
        shared = self.area(self.clamp(self.shared_sides(winner, loser)))
        areas = self.own_area(self.area(self.winner_sides(winner))) + self.own_area(self.area(self.loser_sides(loser)))
        return (shared / self.union(areas, shared)).astype(np.float64, copy=False)


class Loop:
    """Rule 10. Faults wrap `beats` and `take_turn`."""

    def __init__(self, geometry: Geometry, overlaps: Callable[[int], np.ndarray]) -> None:
        self.geometry = geometry
        self.overlaps = overlaps
        """From a place to its IoU with every place; -1 outside its group."""
        self.threshold = geometry.ranking.head.iou_thres
        self.alive = np.ones(len(geometry.boxes), bool)
        self.stuck_at: int | None = None
        """The place that is picked again and again."""
        self.beats: Step = lambda overlaps: overlaps > self.threshold
        self.take_turn: Callable[[int], None] = self._suppress_later

    def _suppress_later(self, place: int) -> None:
        if self.alive[place]:
            self.alive[place + 1 :] &= ~self.beats(self.overlaps(place)[place + 1 :])

    def run(self) -> list[int]:
        """The places kept."""
        for place in self.geometry.visits.tolist():
            self.take_turn(place)
            if self.stuck_at is not None:
                return [*np.flatnonzero(self.alive[:place]).tolist(), *[place] * REPEATS]
        return np.flatnonzero(self.alive).tolist()


@dataclass
class Survivors:
    ranking: Ranking
    winners: list[int]
    """The places that suppression has left."""
    places: list[int]
    """Those that are returned, in order."""
    max_det: int | None

    def classes(self) -> list[int]:
        """For every place."""
        return self.ranking.classes[self.ranking.order].tolist()


@dataclass
class Result:
    """The output, with corners in the model's pixels."""

    survivors: Survivors
    rows: np.ndarray
    """Each is x1, y1, x2, y2, score, class."""
    blanks: int = 0
    """How many rows of padding follow."""


def candidate_rows(ranking: Ranking, candidates: np.ndarray) -> np.ndarray:
    """As x1, y1, x2, y2, score, class."""
    rows = np.empty((len(candidates), 6))
    rows[:, :4] = ranking.head.boxes[ranking.rows[candidates]]
    rows[:, 4], rows[:, 5] = ranking.scores[candidates], ranking.classes[candidates]
    return rows


def input_rows(ranking: Ranking, numbers: np.ndarray) -> np.ndarray:
    """The same for rows of the input, each with its best class."""
    head = ranking.head
    found = np.searchsorted(head.rows, numbers).clip(0, len(head.rows) - 1)
    classes = head.class_scores[found].argmax(axis=1)
    rows = np.column_stack([head.boxes[found], ranking.scores_by_row[found, classes], classes])
    return np.where((head.rows[found] == numbers)[:, None], rows, 0)


def first_seen(values: np.ndarray) -> np.ndarray:
    """For each value, the position at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]
