"""A case, and how it is put to a port."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from nmsref.check.setup import Setup, Wiring
from nmsref.check.view import from_corners, to_corners
from nmsref.heads.labels import append_labels, check_labels
from nmsref.options import Options
from nmsref.ports.levels import NO_CAP, Call


class Role(StrEnum):
    """What a case is used for, besides being judged."""

    FIT = "fit"
    """It is small, and the fault model is fitted to it."""
    BOUNDARY = "boundary"
    """The same, and every pair of boxes is exactly at the threshold."""
    SIZE = "size"
    """It is large, and only caps are fitted to it."""
    PROBE = "probe"
    ADVISORY = "advisory"
    """Ports may differ on it, so it is reported and never failed."""
    SCENE = "scene"
    """Nothing is fitted to it."""


@dataclass(frozen=True, eq=False)
class Case:
    id: str
    rule: int
    catches: str
    """The fault that this case is built to expose, or words for a mistake that has no name."""
    table: np.ndarray
    """(images, rows, columns), in the model's pixels. A head in rows; or `x1, y1, x2, y2, score, class`."""
    options: Options
    setup: Setup = Setup()  # noqa: RUF009 - it is immutable
    role: Role = Role.FIT
    labels: list[Any] | None = None
    lacks: str | None = None
    """Why the port cannot be given this case."""
    needs: tuple[str, ...] = ()
    """If that is for want of options, those."""
    required: bool = False
    """It is `inconclusive` unless it is judged in full, for example because the user asked for it."""
    series: str = ""
    """Large cases of one series differ only in size, so each tells how long the next will take."""
    slow_clock: bool = False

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

    def live_rows(self, image: int = 0) -> np.ndarray:
        return np.flatnonzero(self.table[image].any(axis=1))

    @np.errstate(all="ignore")
    def corners(self, image: int = 0) -> np.ndarray:
        return to_corners(self.images[image, :, :4], "cxcywh" if self.setup.has_head else "xyxy")

    def with_corners(self, corners: np.ndarray) -> Case:
        """This case of one image, with other boxes in the rows that are not blank."""
        table, rows = self.table.copy(), self.live_rows()
        table[0, rows, :4] = from_corners(corners[rows], "cxcywh" if self.setup.has_head else "xyxy")
        return replace(self, table=table)

    def with_rows(self, image: int, rows: np.ndarray) -> Case:
        """This case on some rows of one image. In a head they keep their places, and the others are left blank."""
        table = self.table[image : image + 1, rows]
        if self.setup.has_head:
            table, kept = np.zeros_like(self.table[:1]), table
            table[:, rows] = kept
        return replace(self, table=table, labels=self.labels and self.labels[image : image + 1])

    def as_read_by(self, wiring: Wiring) -> Case:
        """The input that a port with this wiring takes this case to be."""
        table = self._padded()
        if wiring.reshaped:
            table = table.mT.reshape(table.shape)
        layout = "yolov5" if wiring.has_objectness else "yolov8-rows"
        return replace(self, table=table, options=self.options._replace(layout=layout))

    def call(self) -> Call:
        setup = self.setup
        batch = self._prediction() if setup.has_head else self._boxes()
        return Call(setup.level, batch, self.settings(), setup.supports, self.size, self.slow_clock)

    def settings(self) -> dict[str, Any]:
        """Every option that a port might take, under the names that nmsref's own functions use."""
        setup, options = self.setup, self.options
        if not setup.has_head:
            idxs = self.table[0, :, 5].astype(np.int64)
            return {"iou_thres": options.iou_thres, "overlap": options.overlap, "idxs": idxs, "lowest_score": 0.0}
        leaders = np.array(options.class_groups or ())
        scale = np.append(np.float32(1), setup.unit) if setup.reads_unit else 1
        return options.stored() | {
            "conf_thres": list(options.class_thres) if options.class_thres else options.conf_thres,
            "class_groups": [np.flatnonzero(leaders == leader).tolist() for leader in np.unique(leaders)] or None,
            "nc": options.head_size(setup.table_shape or self.table.shape)[1],
            "layout": setup.layout,
            "profile": setup.profile,
            "image_size": setup.image_size or setup.input_size,
            "classes": None if options.classes is None else list(options.classes),
            "labels": [np.array(rows, np.float32).reshape(-1, 5) / scale for rows in self.labels or ()],
            "max_det": NO_CAP if options.max_det is None else options.max_det,
            "max_nms": NO_CAP if options.max_nms is None else options.max_nms,
        }

    @np.errstate(all="ignore")
    def _boxes(self) -> np.ndarray:
        return np.concatenate([from_corners(self.table[..., :4], self.setup.output_format), self.table[..., 4:]], 2)

    def _prediction(self) -> np.ndarray:
        table, wiring = self._padded(), self.setup.wiring
        if self.setup.reads_unit:
            table = table.copy()
            table[..., :4] /= self.setup.unit
        if wiring.reshaped:
            return table.reshape(table.mT.shape)
        return np.ascontiguousarray(table.mT if wiring.channels_first else table)

    def _padded(self) -> np.ndarray:
        """In the port's one shape, if it has one. Blank images, rows and classes add no candidates."""
        if not self.setup.table_shape:
            return self.table
        (images, rows, columns), extras = self.table.shape, self.options.nm
        table = np.zeros(self.setup.table_shape, self.table.dtype)
        table[:images, :rows, : columns - extras] = self.table[..., : columns - extras]
        table[:images, :rows, table.shape[2] - extras :] = self.table[..., columns - extras :]
        return table
