"""Faults in keeping classes, and only classes, apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from nmsref.check.cases.builder import BOX, Builder, cell, moved, shifted
from nmsref.check.cases.case import Case
from nmsref.check.cases.scenes import full_rows
from nmsref.check.faults.fault import TIE_BREAK, Edge, Fault, Form, Needs, Weight
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.stages import Geometry, first_seen

USUAL_OFFSETS = (4096, 7680)


class ClassAgnostic(Fault):
    """Boxes of different classes suppress each other."""

    id, weight, rule, needs = "class-agnostic", Weight.HIGH, 10, Needs.CLASSES
    fix = "Compare only boxes of one class, or declare it with --agnostic."

    def cases(self, b: Builder) -> None:
        b.add("classes/overlap-freely", b.ranked(b.pair, [0, 1]))
        b.add("classes/overlap-freely-reversed", b.ranked(b.pair, [2, 0]))

    def place(self, geometry: Geometry, form: None) -> None:
        geometry.groups = np.zeros_like(geometry.groups)


class ClassIndexUnsorted(Fault):
    """Classes are looked up by sorted position, and never for the loser."""

    id, weight, rule, needs = "class-index-unsorted", Weight.HIGH, 10, Needs.CLASSES
    fix = "Read both classes through the sort order: classes[order[i]] and classes[order[j]]."
    price = Fault.price + TIE_BREAK
    """It is class-agnostic, and more."""

    def cases(self, b: Builder) -> None:
        for name, classes in [("falling", [2, 1, 0]), ("rising", [0, 1, 2]), ("mixed", [1, 0, 1])]:
            rows = b.ranked(b.chain(3), classes)
            b.add(f"classes/chain-{name}", rows)
            b.add(f"classes/chain-{name}-shuffled", [rows[1], rows[0], rows[2]])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(np.asarray), Form(first_seen)]

    def place(self, geometry: Geometry, class_order: Any) -> None:
        """Such a port makes one pass for each class, in which the places that it takes for that class have a turn."""
        if not geometry.ranking.head.agnostic:
            taken_for = geometry.ranking.classes[: len(geometry.boxes)]
            geometry.visits = np.argsort(class_order(taken_for), kind="stable")
            geometry.groups = np.zeros_like(geometry.groups)


class OffsetCollision(Fault):
    """The class offset is smaller than the coordinates' span, so classes meet."""

    id, weight, rule, needs = "offset-collision", Weight.MEDIUM, 10, Needs.CLASSES
    fix = (
        "Compare class ids in place of shifting boxes. The batched functions of torchvision and OpenCV shift them "
        "inside: call NMS once for each class, or accept that with --allow offset-collision."
    )
    price = Fault.price + TIE_BREAK
    """A tiny offset is as good as none."""
    LARGEST = "the largest coordinate + 1"

    def cases(self, b: Builder) -> None:
        for offset in USUAL_OFFSETS:
            b.add(f"classes/{offset}-pixels-apart", b.ranked([moved(BOX, offset), BOX], [0, 1]))
        b.add("classes/huge-boxes", b.ranked([(0, 0, 60_000, 60_000)] * 2, [0, 1]))
        b.add("classes/negative-corners", b.ranked([(-900, -900, 20, 20)] * 2, [0, 1]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        def build(b: Builder, offset: float) -> Case:
            """Two squares that this offset moves until their IoU is the threshold."""
            side = offset / (1 - (2 * b.iou / (1 + b.iou)) ** 0.5)
            return b.add("gauge/offset", b.ranked([(0, 0, side, side)] * 2, [0, 1]))

        measured = lab.gauge(build, 2, 20_000, 0.25) if lab.setup.iou_thres < 1 else None
        yield from lab.constants(measured, (*USUAL_OFFSETS, 10_000, 2048, 1024, 1000, 640, 256, 1))
        yield Form(self.LARGEST, self.LARGEST)

    def place(self, geometry: Geometry, offset: Any) -> None:
        geometry.offset = geometry.boxes.max(initial=0) + 1 if offset == self.LARGEST else offset


class OffsetOnSize(Fault):
    """The class offset is added to width and height too."""

    id, weight, rule, needs, edge = "offset-on-size", Weight.HIGH, 10, Needs.CLASSES, Edge.BOXES
    fix = "Shift only the position."

    def cases(self, b: Builder) -> None:
        for cls in (1, 40):
            b.add(f"classes/apart-in-class-{cls}", b.ranked([cell(0), cell(1), cell(7)], [cls] * 3))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for growth, offset in product([(0, 0, 1, 1), (-0.5, -0.5, 0.5, 0.5)], USUAL_OFFSETS):
            yield Form((growth, offset))

    def place(self, geometry: Geometry, form: tuple[tuple[float, ...], int]) -> None:
        growth, usual = form
        geometry.offset = geometry.offset or usual
        geometry.boxes = geometry.boxes + geometry.groups[:, None] * geometry.offset * np.array(growth)


class NmsPerLevel(Fault):
    """Boxes are suppressed within each stride, and never across strides."""

    id, weight, rule, needs = "nms-per-level", Weight.HIGH, 10, Needs.HEAD
    fix = "Join the candidates of all strides, then suppress once."
    ENDS = (16 / 21, 20 / 21)
    """Where strides 8 and 16 end, as shares of the rows."""

    def cases(self, b: Builder) -> None:
        count = full_rows(b)
        rows = b.ranked([*b.pair, cell(12), shifted(cell(12), b.over)])
        for name, shares in [("across", (0.3, 0.85, 0.9, 0.99)), ("within", (0.01, 0.75, 0.77, 0.94))]:
            placed = [row._replace(place=int(share * count)) for row, share in zip(rows, shares, strict=True)]
            b.add(f"rows/pairs-{name}-strides", placed, row_count=count)
            if not b.setup.shape:  # It tells whether the strides' ends follow the number of rows.
                fewer = [row._replace(place=int(share * count) // 4) for row, share in zip(rows, shares, strict=True)]
                b.add(f"rows/pairs-{name}-strides-at-half-size", fewer, row_count=count // 4)

    def forms(self, lab: Lab) -> Iterable[Form]:
        roundings = [Form((None, whole)) for whole in (np.floor, np.ceil, np.round, _whole_coarsest)]
        return [*roundings, Form((full_rows(Builder(lab.setup)), np.round))]

    def place(self, geometry: Geometry, form: tuple[int | None, Any]) -> None:
        (fixed_count, whole), ranking = form, geometry.ranking
        case = ranking.head.case
        count = fixed_count or (case.setup.table_shape or case.table.shape)[1]
        ends = whole((np.array(self.ENDS) * count).round(6))
        levels = np.searchsorted(ends, ranking.head.rows[ranking.rows[ranking.order]], side="right")
        if geometry.offset:
            geometry.apply_offset()
        geometry.groups = geometry.groups * (len(ends) + 1) + levels


def _whole_coarsest(ends: np.ndarray) -> np.ndarray:
    """The number of the coarsest stride's rows is rounded down, and the others follow from it."""
    return np.floor(ends[0] / 16) * np.array([16, 20])
