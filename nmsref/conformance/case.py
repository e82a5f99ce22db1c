"""A case, and what is known about the port that it is built for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nmsref.heads.labels import append_labels, check_labels
from nmsref.options import Options

NO_CAP = 1_000_000
"""What a port is told when a cap that it takes should not apply."""


@dataclass(frozen=True)
class Setup:
    """What a port can be told, and what it has baked in."""

    level: str = "head"
    """"head" (a raw prediction in, rows out) or "boxes" (corners and scores in, indices out)."""
    supports: tuple[str, ...] = ()
    """The options that the port takes, and "batch" or "idxs" if it takes several images or box classes."""
    layout: str = "yolov5"
    shape: tuple[int, ...] | None = None
    """The one input shape that the port takes, in its layout and with the batch axis."""
    conf_thres: float = 0.25
    iou_thres: float = 0.45
    """The thresholds, unless a case sets them; it can only if they are in `supports`."""
    agnostic: bool = False
    multi_label: bool = False
    max_det: int | None = None
    max_nms: int | None = None
    profile: str = "default"
    precision: float = 0.0
    """The step to which output coordinates are rounded. Decimal steps and float16 are noticed without it."""


@dataclass(frozen=True, eq=False)
class Case:
    id: str
    rule: int
    catches: str
    """The mistake that this case is built to expose."""
    table: np.ndarray
    """(images, rows, columns). A head, with `yolov8` stored as `yolov8-rows`; or `x1, y1, x2, y2, score, class`."""
    options: Options
    level: str = "head"
    role: str = "fit"
    """"fit": small, and the fault model is fitted to it. "boundary": the same, with every pair exactly at the
    threshold. "size": fitted with caps only. "probe": read by a direct probe. "advisory": reported, never failed.
    "scene": only judged."""
    labels: list[Any] | None = None
    lacks: str | None = None
    """Why the port cannot be given this case."""
    required: bool = False
    """The user asked for this very case, so it is `inconclusive` unless it is judged in full."""

    @cached_property
    def images(self) -> np.ndarray:
        """`table` with the labels appended."""
        if not self.labels:
            return self.table
        layout, nm = self.options.rows_layout, self.options.nm
        labels = check_labels(self.labels, len(self.table), layout.size(self.table.shape, nm)[1])
        return append_labels(self.table, labels, layout, nm, self.options.yolov5_quirks)

    @cached_property
    def size(self) -> int:
        """The rows that are not blank, in the fullest image."""
        return int(self.table.any(axis=2).sum(axis=1).max(initial=0))

    def with_rows(self, image: int, rows: np.ndarray) -> Case:
        """This case on some rows of one image. A head keeps its shape, so the other rows are left blank."""
        table = self.table[image : image + 1, rows]
        if self.level == "head":
            table = np.pad(
                table, [(0, 0), (0, min(self.table.shape[1], 2 * table.shape[2] + len(rows)) - len(rows)), (0, 0)]
            )
        return replace(self, table=table, labels=self.labels and self.labels[image : image + 1])

    def arguments(self, setup: Setup) -> dict[str, Any]:
        """Everything that a port might be given, under the names that nmsref's own functions use."""
        if self.level == "head":
            return self.settings(setup) | {"prediction": self._prediction(setup)}
        boxes, scores, classes = self.table[0, :, :4].copy(), self.table[0, :, 4].copy(), self.table[0, :, 5]
        return self.settings(setup) | {"boxes": boxes, "scores": scores, "idxs": classes.astype(np.int64)}

    def settings(self, setup: Setup) -> dict[str, Any]:
        """The arguments that are not arrays."""
        options = self.options
        if self.level == "boxes":
            return {"iou_thres": options.iou_thres, "overlap": options.overlap}
        leaders = np.array(options.class_groups or ())
        return options.stored() | {
            "conf_thres": list(options.class_thres) if options.class_thres else options.conf_thres,
            "class_groups": [np.flatnonzero(leaders == leader).tolist() for leader in np.unique(leaders)] or None,
            "nc": options.head_size(row_major(setup.shape, setup.layout) if setup.shape else self.table.shape)[1],
            "layout": setup.layout,
            "profile": setup.profile,
            "classes": None if options.classes is None else list(options.classes),
            "labels": [np.array(rows, np.float32).reshape(-1, 5) for rows in self.labels or ()],
            "max_det": NO_CAP if options.max_det is None else options.max_det,
            "max_nms": NO_CAP if options.max_nms is None else options.max_nms,
        }

    def _prediction(self, setup: Setup) -> np.ndarray:
        table = self.table
        if setup.shape:  # Blank images, rows and classes add no candidates.
            (images, rows, columns), scored = table.shape, table.shape[2] - self.options.nm
            table = np.zeros(row_major(setup.shape, setup.layout), table.dtype)
            table[:images, :rows, :scored] = self.table[..., :scored]
            table[:images, :rows, table.shape[2] - (columns - scored) :] = self.table[..., scored:]
        return np.ascontiguousarray(table.mT if setup.layout == "yolov8" else table)


def row_major(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    """A prediction's shape as images, rows, columns."""
    return (shape[0], shape[2], shape[1]) if layout == "yolov8" else shape


@dataclass(frozen=True)
class Answer:
    """What a port did with a case."""

    outputs: list[np.ndarray] | None = None
    """Per image, rows (n, 6 + nm) or indices (n,). None if `failure` is set."""
    failure: str | None = None
    """"crashed: ...", "hung: ...", "raised ..." or "returned ..."."""
    remarks: frozenset[str] = frozenset()
    """Faults that show in the call and not in its outputs: `mutates-input`, `empty-not-array`."""
    seconds: float = 0.0
