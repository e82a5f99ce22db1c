"""Finding what a port clips its output to."""

from __future__ import annotations

import math

import numpy as np

from nmsref.check.calibrate.echoes import Echo
from nmsref.check.calibrate.pictures import SMALLEST_UNIT_GAIN
from nmsref.check.setup import Setup
from nmsref.check.view import Rectangle, View, to_corners

MOVED = 0.02
"""An edge that is out by this share of its box's size is not merely rounded."""


def read_clip(view: View, near: Echo | None, far: Echo | None) -> Rectangle | None:
    """From two boxes that reach far out of the picture. It is in the port's pixels."""
    limits = [-math.inf, -math.inf, math.inf, math.inf]
    for echo, edges in [(near, (0, 1)), (far, (2, 3))]:
        if echo is None:
            continue
        true, seen = view.scaled(echo.corners), to_corners(echo.returned[:4], view.box_format)
        size = true[2:] - true[:2]
        has_shrunk = seen[2:] - seen[:2] < (1 - MOVED) * size  # Otherwise it is whole, or has slid.
        for axis, edge in enumerate(edges):
            if has_shrunk[axis] and abs(seen[edge] - true[edge]) > MOVED * size[axis]:
                limits[edge] = float(seen[edge])
    if not any(map(math.isfinite, limits)):
        return None
    return limits[0], limits[1], limits[2], limits[3]


def to_the_picture(setup: Setup, view: View) -> list[Rectangle]:
    """The ways of clipping that a port which returns a picture's pixels may have: to its size, or to one less."""
    if setup.image_size is None:
        return []
    height, width = setup.image_size
    per_x, per_y = (width, height) if min(view.gain) > SMALLEST_UNIT_GAIN else (1, 1)
    return [(0.0, 0.0, (width - less) / per_x, (height - less) / per_y) for less in (0, 1)]


def as_meant(clip: Rectangle, setup: Setup) -> tuple[Rectangle, bool]:
    """Without the rounding that it was seen through; and whether it is the picture's edge."""
    seen = np.array(clip)
    finite = np.isfinite(seen)
    pixel = 1 / min(setup.view.gain)
    reach = setup.view.precision + max(pixel, 1) if min(setup.view.gain) < SMALLEST_UNIT_GAIN else pixel
    for edges in sorted(to_the_picture(setup, setup.view), key=lambda each: np.abs(seen - each)[finite].sum()):
        if (np.abs(seen - edges)[finite] <= reach).all():
            x1, y1, x2, y2 = np.where(finite, edges, seen).tolist()
            return (x1, y1, x2, y2), True
    x1, y1, x2, y2 = np.where(np.isclose(seen, seen.round(), rtol=1e-4, atol=1e-4), seen.round(), seen).tolist()
    return (x1, y1, x2, y2), False
