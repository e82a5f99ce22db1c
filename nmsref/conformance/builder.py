"""Turning a list of boxes into a case for one port."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nmsref.conformance.case import Case, Setup, row_major
from nmsref.options import resolve

Box = tuple[float, float, float, float]

USUAL_CAP = 300
"""What a port that takes `max_det` is told on small cases. Many allocate or pad that much."""


class Row(NamedTuple):
    box: Box
    score: float
    cls: int = 0
    objectness: float | None = None
    """By default a power of the score, so that objectness, class score and their product rank alike but differ."""
    others: dict[int, float] | None = None
    """Scores of further classes."""
    extras: tuple[float, ...] = ()


def shifted(box: Box, iou: float) -> Box:
    """`box` moved right until its IoU with where it was is `iou`."""
    step = (box[2] - box[0]) * (1 - iou) / (1 + iou)
    return box[0] + step, box[1], box[2] + step, box[3]


def cell(number: int, size: float = 31.7) -> Box:
    """One of 25 boxes that lie well apart inside a 300-pixel frame."""
    x, y = 11.3 + 57 * (number % 5), 13.6 + 57 * (number // 5)
    return x, y, x + size, y + size


class Builder:
    """Collects the cases for one port."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.conf, self.iou = setup, setup.conf_thres, setup.iou_thres
        self.head, self.objectness = setup.level == "head", setup.level == "head" and setup.layout == "yolov5"
        self.over, self.under = self.iou + 0.6 * (1 - self.iou), 0.4 * self.iou
        """IoUs well clear of the threshold."""
        self.cases: list[Case] = []

    def score(self, share: float) -> float:
        """A score `share` of the way from well above the threshold to well below 1, with no round digits."""
        return self.conf + (1 - self.conf) * (0.0537 + 0.7913 * share)

    def ranked(self, boxes: Sequence[Box], classes: Sequence[int] | None = None) -> list[Row]:
        """Rows for `boxes`, best first."""
        shares = np.linspace(1, 0, len(boxes) + 1)[:-1]
        return [Row(*row) for row in zip(boxes, map(self.score, shares), classes or [0] * len(boxes), strict=True)]

    def add(
        self,
        id: str,
        rule: int,
        catches: str,
        *images: Sequence[Row],
        role: str = "fit",
        class_count: int = 3,
        row_count: int | None = None,
        labels: list[Any] | None = None,
        **options: Any,
    ) -> None:
        setup, longest = self.setup, max(map(len, images))
        used = max((max([row.cls, *(row.others or ())]) for rows in images for row in rows), default=0) + 1
        class_count = max(class_count, used)
        if setup.shape:
            room = row_major(setup.shape, setup.layout)[2] - 4 - self.objectness - options.get("nm", 0)
            class_count = max(used, min(class_count, room))
        table = np.stack([self._table(rows, class_count, row_count, longest, options.get("nm", 0)) for rows in images])
        self.add_table(id, rule, catches, table, role, labels, **options)

    def add_table(
        self,
        id: str,
        rule: int,
        catches: str,
        table: np.ndarray,
        role: str,
        labels: list[Any] | None = None,
        **options: Any,
    ) -> None:
        setup = self.setup
        baked: dict[str, Any] = {"conf_thres": self.conf, "iou_thres": self.iou, "agnostic": setup.agnostic}
        baked |= {"multi_label": setup.multi_label, "max_det": setup.max_det, "max_nms": setup.max_nms}
        needs = [name for name, value in options.items() if value != baked.get(name)]
        needs += ["class_thres"] * isinstance(options.get("conf_thres"), dict)
        needs += ["batch"] * (len(table) > 1) + ["labels"] * bool(labels)
        needs += ["idxs"] * (not self.head and not setup.agnostic and bool(table[..., 5].any()))
        missing = [name for name in needs if name not in setup.supports]
        lacks = f"the port does not take {', '.join(missing)}" if missing else None
        if setup.shape and any(np.greater(table.shape, row_major(setup.shape, setup.layout))):
            lacks = f"it does not fit the port's shape {setup.shape}"

        if "max_det" in setup.supports and setup.max_det is None:
            baked["max_det"] = max(USUAL_CAP, 2 * table.shape[1])
        layout = "yolov5" if self.objectness else "yolov8-rows"
        resolved = resolve((1, 1, max(table.shape[2], 6)), **baked | options, layout=layout, profile=setup.profile)
        self.cases.append(Case(id, rule, catches, table, resolved, setup.level, role, labels, lacks))

    def _table(self, rows: Sequence[Row], class_count: int, row_count: int | None, longest: int, nm: int) -> np.ndarray:
        boxes = np.array([row.box for row in rows], np.float64).reshape(-1, 4)
        scores = np.array([row.score for row in rows], np.float64)
        if not self.head:
            return np.column_stack([boxes, scores, [row.cls for row in rows]]).astype(np.float32)

        # More rows than columns, as in any real head; some ports guess the layout from that.
        usual = max(longest, 16, class_count + nm + 8)
        limit = row_major(self.setup.shape, self.setup.layout)[1] if self.setup.shape else usual
        table = np.zeros((row_count or max(longest, min(usual, limit)), 5 + class_count + nm))
        with np.errstate(invalid="ignore"):
            table[: len(rows), :4] = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        for values, row in zip(table, rows, strict=False):
            weight = values[4] = (row.objectness or row.score**0.4 or 1) if self.objectness else 1
            for cls, score in {row.cls: row.score, **(row.others or {})}.items():
                values[5 + cls] = score / weight
            values[5 + class_count :] = row.extras
        return (table if self.objectness else np.delete(table, 4, axis=1)).astype(np.float32)
