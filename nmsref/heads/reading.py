"""A `Reading` says where each number of a head lies in outputs of given shapes, and how it is decoded.

It is plain data, so that no decoder needs to know a layout by name.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class BoxForm(IntEnum):
    """What the box channels hold. s is the sigmoid if the head has logits, and otherwise nothing."""

    CENTRE = 0
    """cx, cy, w, h."""
    CORNERS = 1
    """x1, y1, x2, y2."""
    SQUARED = 2
    """xy = (2 s(t) - 0.5 + cell) * stride; wh = (2 s(t))**2 * anchor."""
    EXPONENTIAL = 3
    """xy = (k s(t) - (k - 1) / 2 + cell) * stride, where k is `Level.xy_scale`; wh = exp(t) * anchor."""
    OFFSETS = 4
    """xy = (t + cell) * stride; wh = exp(t) * stride."""
    SIDES = 5
    """The distances, in cells, from the cell's centre to the left, top, right and bottom: each as bins, or as it is."""


class Angle(IntEnum):
    """What the last extra of a head of rotated boxes holds."""

    RADIANS = 0
    HALF_TURNS = 1
    """radians = (s(t) - 0.25) * pi."""


class Step(NamedTuple):
    """A move of `count` places along one axis of an output."""

    axis: int
    count: int  # type: ignore[assignment]  # It hides tuple.count, which nothing needs.


NO_STEP = Step(0, 0)


class Field(NamedTuple):
    """Channels that mean one thing, for every row of a level. Axis 0 of an output is the batch."""

    output: int
    channels: int
    start: tuple[int, ...]
    """The index, in the output, of the first channel of the level's first row."""
    anchor: Step
    y: Step
    x: Step
    channel: Step
    scale: float = 1.0
    """For integers. A float32 value: a code stands for `float32(code - zero_point) * scale`."""
    zero_point: int = 0

    def offset(self, strides: tuple[int, ...]) -> int:
        """How far `start` is into an output with these strides, in their unit."""
        return sum(index * stride for index, stride in zip(self.start, strides, strict=True))

    def steps(self, strides: tuple[int, ...]) -> tuple[int, ...]:
        """The distance to the next image, anchor, y, x and channel in an output with these strides."""
        moves = self.anchor, self.y, self.x, self.channel
        return strides[0], *(strides[move.axis] * move.count for move in moves)


class Level(NamedTuple):
    """The rows of one stride, counted by anchor, then y, then x. A head of decoded rows is one level, 1 high."""

    height: int
    width: int
    box: Field
    objectness: Field | None
    scores: Field
    """One channel for each class; but if `Reading.finished`, the score and then the class id."""
    extras: Field | None
    stride: int = 1
    anchors: tuple[tuple[float, float], ...] = ((1.0, 1.0),)
    xy_scale: float = 1.0

    @property
    def rows(self) -> int:
        return len(self.anchors) * self.height * self.width


class Keypoints(NamedTuple):
    """The extras as keypoints: x = (t * gain + (cell + shift)) * stride on a grid, and else x = t * unit."""

    count: int  # type: ignore[assignment]  # It hides tuple.count, which nothing needs.
    size: int
    """2 for x and y, or 3 with a confidence."""
    gain: float = 2.0
    shift: float = 0.0
    logits: bool = False
    """Whether the confidence needs the sigmoid."""


class Reading(NamedTuple):
    images: int
    class_count: int
    form: BoxForm
    levels: tuple[Level, ...]
    """By rising stride, which is the order in which rows count."""
    logits: bool = False
    """Whether objectness and class scores need the sigmoid."""
    unit: tuple[float, float] = (1.0, 1.0)
    """Pixels per unit of x and of y, for `CENTRE` and `CORNERS`."""
    finished: bool = False
    """Whether the rows are detections already, which are only filtered and ranked."""
    keypoints: Keypoints | None = None
    prototypes: Field | None = None
    """A segmentation head's masks, as a level of `prototype_size`. The extras are their coefficients."""
    prototype_size: tuple[int, int] = (0, 0)
    angle: Angle | None = None
    """Set if the boxes are rotated. They then decode to cx, cy, w, h."""

    @property
    def on_grid(self) -> bool:
        """Whether a row's box and keypoints are relative to its cell."""
        return self.form not in (BoxForm.CENTRE, BoxForm.CORNERS)

    @property
    def corners(self) -> bool:
        """Whether boxes decode to x1, y1, x2, y2, and not to cx, cy, w, h."""
        return self.form in (BoxForm.CORNERS, BoxForm.SIDES) and self.angle is None

    @property
    def has_objectness(self) -> bool:
        return self.levels[0].objectness is not None

    @property
    def rows(self) -> int:
        return sum(level.rows for level in self.levels)

    @property
    def extra_count(self) -> int:
        extras = self.levels[0].extras
        return extras.channels if extras else 0
