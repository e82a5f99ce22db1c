"""How a port presents the boxes that it keeps, and how it coarsens scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)
FORMAT_WORDS = {"xyxy": "corners", "xywh": "left, top, width, height", "cxcywh": "centre, width, height"}

Pair = tuple[float, float]
"""For x, and for y."""
Rectangle = tuple[float, float, float, float]
"""x1, y1, x2, y2."""

EPSILON = float(np.finfo(np.float32).eps)
FLOAT_ERROR = 8 * EPSILON
"""Of a port's own arithmetic, as a share of a score or of a box's largest coordinate."""


def from_corners(corners: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    if box_format == "xyxy":
        return corners
    near, far = corners[..., :2], corners[..., 2:]
    return np.concatenate([near if box_format == "xywh" else (near + far) / 2, far - near], axis=-1)


def to_corners(boxes: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    if box_format == "xyxy":
        return boxes
    point, size = boxes[..., :2], boxes[..., 2:]
    corners = [point, point + size] if box_format == "xywh" else [point - size / 2, point + size / 2]
    return np.concatenate(corners, axis=-1)


def clipped(corners: np.ndarray, frame: Rectangle) -> np.ndarray:
    return np.minimum(np.maximum(corners, frame[:2] * 2), frame[2:] * 2)


@dataclass(frozen=True)
class View:
    """A corner at x in the model's pixels is returned as `(x - pad) / gain`, clipped, in `box_format`."""

    box_format: BoxFormat = "xyxy"
    gain: Pair = (1.0, 1.0)
    pad: Pair = (0.0, 0.0)
    clip: Rectangle | None = None
    precision: float = 0.0
    """A step to which coordinates are rounded. Decimal steps and float16 are noticed without it."""

    @property
    def moves(self) -> bool:
        return self.gain != (1, 1) or self.pad != (0, 0)

    @property
    def is_plain(self) -> bool:
        return self.box_format == "xyxy" and not self.moves and self.clip is None

    @property
    def error(self) -> float:
        """What taking off the padding adds to the float error of a returned coordinate."""
        return FLOAT_ERROR * max(abs(pad / gain) for pad, gain in zip(self.pad, self.gain, strict=True))

    def error_on(self, corners: np.ndarray) -> float:
        """The same, for an image with these boxes. A clipped box no longer shows how large its float error is."""
        if self.clip is None:
            return self.error
        return self.error + FLOAT_ERROR * float(np.abs(np.nan_to_num(self.scaled(corners), posinf=0)).max(initial=0))

    def scaled(self, corners: np.ndarray) -> np.ndarray:
        return (corners - np.array(self.pad * 2)) / (self.gain * 2) if self.moves else corners

    def unscaled(self, corners: np.ndarray) -> np.ndarray:
        return corners * np.array(self.gain * 2) + self.pad * 2 if self.moves else corners

    def corners(self, corners: np.ndarray) -> np.ndarray:
        """From the model's pixels to the port's, still as corners."""
        return self.scaled(corners) if self.clip is None else clipped(self.scaled(corners), self.clip)

    def show(self, corners: np.ndarray) -> np.ndarray:
        """Boxes as the port returns them."""
        if self.is_plain:
            return corners
        return from_corners(self.corners(corners.astype(np.float64)), self.box_format).astype(corners.dtype)

    def read(self, boxes: np.ndarray) -> np.ndarray:
        """Returned boxes as corners in the model's pixels."""
        return self.unscaled(to_corners(boxes, self.box_format))


class ScoreGrid(NamedTuple):
    """The port rounds scores to multiples of `step`, as 8-bit arithmetic does."""

    step: float
    of_product: bool = False
    """It rounds objectness times class score, and not each of them."""
    cuts: bool = False
    """It rounds down."""

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        steps = scores.astype(np.float64) / self.step
        return (np.floor(steps) if self.cuts else np.round(steps)) * self.step

    @np.errstate(all="ignore")
    def snap(self, objectness: np.ndarray, class_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores as the port takes them to be. Its rounding leaves these as they are."""
        lift = 1 + 2 * EPSILON if self.cuts else 1  # Or float error would cost a whole step.
        if not self.of_product:
            return self.rounded(objectness) * lift, self.rounded(class_scores) * lift
        product = self.rounded(class_scores * objectness) * lift
        return objectness, np.where(objectness > 0, product / objectness, class_scores)
