"""What is known about the port that cases are built for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.view import BOX_FORMATS, BoxFormat, Rectangle, ScoreGrid, View
from nmsref.checks import check_choice
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.resize import RESIZES, Resize, check_size, fit
from nmsref.ports.levels import HEAD, LEVELS, Level

COORDINATES = ("pixels", "unit")

_STORED_FIELDS = (
    "supports", "layout", "shape", "conf_thres", "iou_thres", "agnostic", "multi_label", "max_det", "max_nms",
    "profile", "precision", "input_size", "image_size", "resize", "output_format", "coordinates", "score_step",
)  # fmt: skip
"""With the level, what vectors and reports hold. A field added here changes those formats."""


class Wiring(NamedTuple):
    """How a port takes the numbers of a head."""

    has_objectness: bool
    channels_first: bool
    reshaped: bool = False
    """The shape is channel-first, and yet the values are read row by row."""


@dataclass(frozen=True)
class Setup:
    level: Level = HEAD
    supports: tuple[str, ...] = ()
    """The options that the port takes, and "batch" or "idxs" if it takes several images or the classes of boxes."""

    # What it has baked in.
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

    # Its conventions, as flags state them. Sizes are (height, width).
    precision: float = 0.0
    input_size: tuple[int, int] = (640, 640)
    image_size: tuple[int, int] | None = None
    resize: Resize = "letterbox"
    output_format: BoxFormat = "xyxy"
    coordinates: str = "pixels"
    score_step: float = 0.0

    # What those come to exactly. `as_stated` makes the first guess, and calibration corrects it.
    view: View = View()  # noqa: RUF009 - it is immutable
    reads_unit: bool = False
    """Its input's boxes run from 0 to 1."""
    reads_one_class: bool = False
    """A plain box comes back only in class 0."""
    score_grid: ScoreGrid | None = None
    misreading: Wiring | None = None
    """It reads its layout wrongly, in this way. Cases are written to suit it, so that its other faults show."""

    @classmethod
    def as_stated(cls, level: Level | str = HEAD, **fields: Any) -> Setup:
        """From flags, or from what `stored` gave."""
        fields = {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
        if isinstance(level, str):
            level = LEVELS[check_choice("level", level, tuple(LEVELS))]
        setup = cls(level, **fields)
        check_choice("resize", setup.resize, RESIZES)
        check_choice("output_format", setup.output_format, BOX_FORMATS)
        check_choice("coordinates", setup.coordinates, COORDINATES)
        check_size("input_size", setup.input_size)
        if not 0 <= setup.score_step <= 0.1:
            raise ValueError(f"the step of scores must be at most 0.1, got {setup.score_step:g}")
        if level.returns_indices:
            return setup
        view = View(setup.output_format, precision=setup.precision)
        if setup.image_size:
            frame = fit(check_size("image_size", setup.image_size), setup.input_size, setup.resize)
            view = replace(view, gain=(frame.gain_x, frame.gain_y), pad=(frame.pad_x, frame.pad_y))
        grid = ScoreGrid(setup.score_step) if setup.score_step else None
        return replace(setup, view=view, reads_unit=setup.coordinates == "unit", score_grid=grid)

    def stored(self) -> dict[str, Any]:
        return {"level": self.level.name} | {name: getattr(self, name) for name in _STORED_FIELDS}

    def takes(self, option: str) -> bool:
        return option in self.supports

    @property
    def wiring(self) -> Wiring:
        layout = LAYOUTS[self.layout]
        return self.misreading or Wiring(layout.has_objectness, layout.channels_first)

    @property
    def has_head(self) -> bool:
        return not self.level.returns_indices

    @property
    def has_objectness(self) -> bool:
        return self.has_head and self.wiring.has_objectness

    @property
    def has_classes(self) -> bool:
        return self.has_head or self.takes("idxs")

    @property
    def table_shape(self) -> tuple[int, ...] | None:
        """`shape` as images, rows, columns."""
        if self.shape and self.wiring.channels_first:
            return self.shape[0], self.shape[2], self.shape[1]
        return self.shape

    @property
    def unit(self) -> np.ndarray:
        """What 1 is worth in each of a box's four values, where they run from 0 to 1."""
        return np.array(self.input_size[::-1] * 2, np.float32)

    @property
    def picture(self) -> Rectangle:
        """Where the picture lies in the model's input."""
        (height, width), (left, top) = self.input_size, self.view.pad
        if self.image_size is None:
            return 0.0, 0.0, float(width), float(height)
        frame = fit(self.image_size, self.input_size, self.resize)
        return left, top, left + frame.width * frame.gain_x, top + frame.height * frame.gain_y


def layouts_for(shape: tuple[int, ...] | None, level: Level) -> list[str]:
    """Those in which `shape` looks like a head: more rows than columns, and room for a class."""

    def suits(name: str) -> bool:
        rows, classes = LAYOUTS[name].size(shape or (), 0)
        return classes > 0 and rows >= LAYOUTS[name].first_class_column + classes

    return [name for name in level.layouts if shape is None or suits(name)]
