"""Turning a list of boxes into a case for one port.

Unless that is the point, a case's boxes are of class 0, over 2 pixels wide and inside a 300-pixel frame, and its IoUs
and scores are well clear of the port's thresholds. Then one fault does not hide the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.cases.case import Case, Role
from nmsref.check.setup import Setup
from nmsref.check.view import from_corners
from nmsref.options import DEFAULTS, resolve

Box = tuple[float, float, float, float]

BOX: Box = (20.4, 30.7, 80.9, 100.2)
"""An ordinary one."""
USUAL_CAP = 300
"""What a port that takes `max_det` is told on small cases. Many allocate or pad that much."""
USUAL_CLASSES = 3
FEWEST_ROWS = 16
THINNEST_MOVED = 0.05
"""Beside a letterbox's padding, float32 holds too little of a thinner box."""
ANYTHING = "anything"
"""What a scene catches."""


class Row(NamedTuple):
    box: Box
    score: float
    cls: int = 0
    objectness: float | None = None
    """By default a power of the score, so that objectness, class score and their product rank alike but differ."""
    others: dict[int, float] | None = None
    """Scores of further classes."""
    extras: tuple[float, ...] = ()
    place: int | None = None
    """Its row in a head. By default, its position in the list."""


def shifted(box: Box, iou: float) -> Box:
    """`box` moved right until its IoU with where it was is `iou`."""
    step = (box[2] - box[0]) * (1 - iou) / (1 + iou)
    return box[0] + step, box[1], box[2] + step, box[3]


def moved(box: Box, step: float) -> Box:
    """`box` moved right and down."""
    return box[0] + step, box[1] + step, box[2] + step, box[3] + step


def cell(number: int, size: float = 31.7) -> Box:
    """One of 25 boxes that lie well apart inside a 300-pixel frame."""
    x, y = 11.3 + 57 * (number % 5), 13.6 + 57 * (number // 5)
    return x, y, x + size, y + size


def snapped(case: Case) -> Case:
    """With its scores on the port's grid, if it has one."""
    grid, options = case.setup.score_grid, case.options
    if grid is None:
        return case
    table = case.table.copy()
    classes = np.s_[..., options.first_class_column : table.shape[2] - options.nm]
    if options.rows_layout.has_objectness:
        table[..., 4:5], table[classes] = grid.snap(table[..., 4:5], table[classes])
    else:
        table[classes] = grid.snap(np.ones(1), table[classes])[1]
    return replace(case, table=table)


class Builder:
    """Collects the cases for one port. Boxes are given from the picture's corner, which a letterbox moves."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.conf, self.iou = setup, setup.conf_thres, setup.iou_thres
        self.over, self.under = self.iou + 0.6 * (1 - self.iou), 0.4 * self.iou
        """IoUs well clear of the threshold."""
        self.pair = [BOX, shifted(BOX, self.over)]
        """One of these suppresses the other."""
        self.origin = tuple(math.ceil(max(pad, 0)) for pad in setup.view.pad)
        self.cases: list[Case] = []
        self.aim(10, ANYTHING)

    def aim(self, rule: int, catches: str) -> None:
        """Say what the next cases are for."""
        self._rule, self._catches = rule, catches

    def score(self, share: float) -> float:
        """A score `share` of the way from well above the threshold to well below 1, with no round digits."""
        return self.conf + (1 - self.conf) * (0.0537 + 0.7913 * share)

    def ranked(self, boxes: Sequence[Box], classes: Sequence[int] | None = None) -> list[Row]:
        """Rows for `boxes`, best first."""
        shares = np.linspace(1, 0, len(boxes) + 1)[:-1]
        return [Row(*row) for row in zip(boxes, map(self.score, shares), classes or [0] * len(boxes), strict=True)]

    def chain(self, length: int) -> list[Box]:
        """Each box overlaps its neighbours, and no other."""
        boxes = [(2.3, 3.1, 62.3, 43.1)]
        for _ in range(length - 1):
            boxes.append(shifted(boxes[-1], self.iou + 0.22 * (1 - self.iou)))
        return boxes

    def if_taken(self, option: str, value: float) -> float:
        """`value`, or what the port has baked in if it cannot be told this threshold."""
        return value if self.setup.takes(option) else getattr(self.setup, option)

    def class_room(self, wanted: int, nm: int = 0) -> int:
        """`wanted`, or as many classes as the port's one shape has."""
        if not self.setup.table_shape:
            return wanted
        return self.setup.table_shape[2] - (5 if self.setup.has_objectness else 4) - nm

    def row_room(self, wanted: int) -> int:
        return self.setup.table_shape[1] if self.setup.table_shape else wanted

    def add(
        self,
        id: str,
        *images: Sequence[Row],
        role: Role = Role.FIT,
        class_count: int = USUAL_CLASSES,
        row_count: int | None = None,
        labels: list[Any] | None = None,
        **options: Any,
    ) -> Case:
        rows = [row for image in images for row in image]
        if self.setup.has_head:
            nm = options.get("nm", 0)
            used = max((max([row.cls, *(row.others or ())]) for row in rows), default=0) + 1
            class_count = max(used, min(class_count, self.class_room(class_count, nm)))
            # More rows than columns, as in any real head; some ports guess the layout from that.
            usual = max(FEWEST_ROWS, class_count + nm + 8)
            needed = max(*map(len, images), *(row.place + 1 for row in rows if row.place is not None), 0)
            row_count = row_count or max(needed, min(usual, self.row_room(usual)))
            table = np.stack([self._head(image, row_count, class_count, nm) for image in images])
        else:
            table = np.column_stack([self._corners(rows), [row.score for row in rows], [row.cls for row in rows]])[None]
        if labels:
            labels = [[np.add(label, [0, *self.origin, 0, 0]).tolist() for label in image] for image in labels]
        case = self.add_table(id, table.astype(np.float32), role, labels, **options)
        sides = np.diff(self._corners(rows).reshape(-1, 2, 2), axis=1)
        if any(self.origin) and ((sides > 0) & (sides < THINNEST_MOVED)).any():
            return self.amend(lacks="its boxes are too small to survive the port's rescaling")
        return case

    def add_table(self, id: str, table: np.ndarray, role: Role, labels: list[Any] | None = None, **given: Any) -> Case:
        setup = self.setup
        baked_in: dict[str, Any] = {"conf_thres": self.conf, "iou_thres": self.iou, "agnostic": setup.agnostic}
        baked_in |= {"multi_label": setup.multi_label, "max_det": setup.max_det, "max_nms": setup.max_nms}
        changed = {name: value for name, value in given.items() if value != (DEFAULTS | baked_in)[name]}
        if setup.takes("max_det") and setup.max_det is None:
            baked_in["max_det"] = max(USUAL_CAP, 2 * int(table.any(axis=2).sum(axis=1).max(initial=0)))
        layout = "yolov5" if setup.has_objectness else "yolov8-rows"
        options = resolve((1, 1, max(table.shape[2], 6)), **baked_in | given, layout=layout, profile=setup.profile)
        needs = tuple(name for name in self._needs(table, changed, labels) if not setup.takes(name))
        lacks = f"the port does not take {', '.join(needs)}" if needs else self._misfit(table, changed)
        case = Case(id, self._rule, self._catches, table, options, setup, role, labels, lacks, needs)
        self.cases.append(snapped(case))
        return self.cases[-1]

    def amend(self, **fields: Any) -> Case:
        """Change the last case."""
        self.cases[-1] = replace(self.cases[-1], **fields)
        return self.cases[-1]

    def _misfit(self, table: np.ndarray, changed: dict[str, Any]) -> str | None:
        setup = self.setup
        if setup.table_shape and any(np.greater(table.shape, setup.table_shape)):
            return f"it does not fit the port's shape {setup.shape}"
        if changed.get("rotated") and not setup.view.is_plain:
            return "rotated boxes are not judged through conventions"
        return None

    def _needs(self, table: np.ndarray, changed: dict[str, Any], labels: list[Any] | None) -> list[str]:
        setup, needs = self.setup, list(changed)
        if isinstance(changed.get("conf_thres"), dict):
            needs.append("class_thres")
        if len(table) > 1:
            needs.append("batch")
        if labels:
            needs.append("labels")
        if not setup.has_head and not setup.agnostic and table[..., 5].any():
            needs.append("idxs")
        return needs

    def _corners(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array([row.box for row in rows], np.float64).reshape(-1, 4) + self.origin * 2

    @np.errstate(invalid="ignore")
    def _head(self, rows: Sequence[Row], row_count: int, class_count: int, nm: int) -> np.ndarray:
        has_objectness = self.setup.has_objectness
        first = 5 if has_objectness else 4
        table = np.zeros((row_count, first + class_count + nm), np.float32)
        places = [number if row.place is None else row.place for number, row in enumerate(rows)]
        table[places, :4] = from_corners(self._corners(rows), "cxcywh")
        for place, row in zip(places, rows, strict=True):
            objectness = 1.0
            if has_objectness:
                objectness = table[place, 4] = row.objectness or row.score**0.4 or 1
            for cls, score in {row.cls: row.score, **(row.others or {})}.items():
                table[place, first + cls] = score / objectness
            table[place, first + class_count :] = row.extras
        return table
