"""A slip of the pen in the overlap. It has many forms, each of which changes one term."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

import numpy as np

from nmsref.check.cases.builder import Builder
from nmsref.check.faults.fault import Edge, Fault, Form, Weight
from nmsref.check.faults.lab import Lab, joined
from nmsref.check.faults.stages import Formula
from nmsref.check.view import Pair

CORNERS = ("x1", "y1", "x2", "y2")
WINNER, LOSER = 0, 1
WHOSE = {(WINNER,): "the kept box's", (LOSER,): "the other box's", (WINNER, LOSER): "both boxes'"}


class Slip(Enum):
    MAX_FOR_MIN = auto()
    ONE_BOX = auto()
    IN_OVERLAP = auto()
    IN_AREA = auto()


class Mixup(NamedTuple):
    slip: Slip
    edge: int
    """The coordinate that should be read."""
    boxes: tuple[int, ...] = ()
    instead: int = 0
    """The one that is read from those boxes."""
    gain: Pair = (1.0, 1.0)
    pad: Pair = (0.0, 0.0)

    def words(self) -> str:
        edge = CORNERS[self.edge]
        if self.slip is Slip.MAX_FOR_MIN:
            return f"max and min are swapped for {edge}"
        if self.slip is Slip.ONE_BOX:
            return f"only {WHOSE[self.boxes]} {edge} is used"
        where = " in the area" if self.slip is Slip.IN_AREA else ""
        return f"{WHOSE[self.boxes]} {CORNERS[self.instead]} stands for {edge}{where}"

    def shared_sides(self, *pair: np.ndarray) -> np.ndarray:
        edges = [*np.maximum(pair[0][:2], pair[1][:2]), *np.minimum(pair[0][2:], pair[1][2:])]
        right, wrong = (np.maximum, np.minimum) if self.edge < 2 else (np.minimum, np.maximum)
        if self.slip is Slip.MAX_FOR_MIN:
            edges[self.edge] = wrong(pair[0][self.edge], pair[1][self.edge])
        elif self.slip is Slip.ONE_BOX:
            edges[self.edge] = np.broadcast_to(pair[self.boxes[0]][self.edge], edges[0].shape)
        else:
            read = [box[self.instead if number in self.boxes else self.edge] for number, box in enumerate(pair)]
            edges[self.edge] = right(*read)
        return np.array([edges[2] - edges[0], edges[3] - edges[1]])

    def sides(self, box: np.ndarray) -> np.ndarray:
        read = box[[self.instead if each == self.edge else each for each in range(4)]]
        return read[2:] - read[:2]

    def rescaled(self, box: np.ndarray) -> np.ndarray:
        """With the port's origin and its ratio of x to y, which matter once the axes are mixed."""
        pad, gain = (np.array(each * 2)[:, None, None] for each in (self.pad, self.gain))
        return (box - pad) * (self.gain[0] / gain)


def _mixups() -> Iterator[Mixup]:
    for edge in range(4):
        other_axis = edge + 1 if edge % 2 == 0 else edge - 1
        yield Mixup(Slip.MAX_FOR_MIN, edge)
        yield from (Mixup(Slip.ONE_BOX, edge, (box,)) for box in (WINNER, LOSER))
        yield from (Mixup(Slip.IN_OVERLAP, edge, *each) for each in product(WHOSE, set(range(4)) - {edge}))
        yield from (Mixup(Slip.IN_AREA, edge, boxes, other_axis) for boxes in WHOSE)


class CoordinateMixup(Fault):
    """Two coordinates are mixed up in the overlap."""

    id, weight, rule, edge = "coordinate-mixup", Weight.HIGH, 9, Edge.BOXES
    fix = "The overlap runs from max(x1), max(y1) to min(x2), min(y2) of the two boxes; a side is x2 - x1, or y2 - y1."
    price = 1.0
    """Among so many forms, some act just as a plainer fault does."""

    def cases(self, b: Builder) -> None:
        """In each direction from a box that is far from the diagonal, on either side of it."""
        boxes = {"right": (190.3, 40.6, 260.8, 85.1), "low": (40.6, 190.3, 85.1, 260.8)}
        for (name, box), (side, iou) in product(boxes.items(), [("together", b.over), ("apart", 0.8 * b.iou)]):
            across, down = np.subtract(box[2:], box[:2]) * (1 - iou) / (1 + iou)
            for number, step in enumerate([(across, 0), (0, down), (-across, 0), (0, -down)]):
                b.add(f"iou/{name}-{side}-{number}", b.ranked([box, tuple(np.add(box, step * 2))]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for (gain, pad, where), mixup in product(lab.pixels, _mixups()):
            mixes_axes = mixup.slip in (Slip.IN_OVERLAP, Slip.IN_AREA) and mixup.instead % 2 != mixup.edge % 2
            if mixes_axes or not where:
                yield Form(mixup._replace(gain=gain, pad=pad), joined(mixup.words(), where))

    def measure(self, formula: Formula, mixup: Mixup) -> None:
        if any(mixup.pad) or mixup.gain[0] != mixup.gain[1]:
            formula.corners = mixup.rescaled
        if mixup.slip is not Slip.IN_AREA:
            formula.shared_sides = mixup.shared_sides
            return
        if WINNER in mixup.boxes:
            formula.winner_sides = mixup.sides
        if LOSER in mixup.boxes:
            formula.loser_sides = mixup.sides
