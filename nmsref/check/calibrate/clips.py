"""Finding what a port clips its output to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nmsref.check.calibrate.echoes import Echo
from nmsref.check.calibrate.pictures import SMALLEST_UNIT_GAIN
from nmsref.check.judge.rounding import MOST_STEPS
from nmsref.check.setup import Setup
from nmsref.check.view import Rectangle, View, to_corners

UNCLIPPED = (-math.inf, -math.inf, math.inf, math.inf)
MOVED = 0.02
"""An edge that is out by this share of its box's size is not merely rounded."""


def read_clip(view: View, near: Echo | None, far: Echo | None) -> Rectangle | None:
    """From two boxes that reach far out of the picture. It is in the port's pixels."""
    limits = list(UNCLIPPED)
    for echo, edges in [(near, (0, 1)), (far, (2, 3))]:
        if echo is None:
            continue
        true, seen = view.scaled(echo.corners), to_corners(echo.returned[:4], view.box_format)
        size = true[2:] - true[:2]
        seen_size = seen[2:] - seen[:2]
        has_shrunk = (seen_size >= 0) & (seen_size < (1 - MOVED) * size)  # Otherwise it is whole, has slid, or is junk.
        for axis, edge in enumerate(edges):
            if has_shrunk[axis] and abs(seen[edge] - true[edge]) > MOVED * size[axis]:
                limits[edge] = float(seen[edge])
    return _rectangle(limits) if any(map(math.isfinite, limits)) else None


def to_the_picture(setup: Setup, view: View) -> list[Rectangle]:
    """The ways of clipping that a port which returns a picture's pixels may have: to its size, or to one less."""
    if setup.image_size is None:
        return []
    height, width = setup.image_size
    per_x, per_y = (width, height) if min(view.gain) > SMALLEST_UNIT_GAIN else (1, 1)
    return [(0.0, 0.0, (width - less) / per_x, (height - less) / per_y) for less in (0, 1)]


def as_meant(clip: Rectangle, setup: Setup) -> tuple[Rectangle, Rectangle | None]:
    """Without the rounding that it was seen through; and those of its limits that are the picture's edges, if any."""
    seen, view = np.array(clip), setup.view
    meant = np.where(np.isclose(seen, seen.round(), rtol=1e-4, atol=1e-4), seen.round(), seen)
    pixel = 1 / min(view.gain)
    reach = view.precision + max(pixel, MOST_STEPS) if min(view.gain) < SMALLEST_UNIT_GAIN else pixel
    pictures = np.array(to_the_picture(setup, view)).reshape(-1, 4)
    distances = np.abs(seen - pictures)
    is_an_edge = (distances <= reach).any(axis=0)
    if not is_an_edge.any():
        return _rectangle(meant), None
    edges = pictures[distances[:, is_an_edge].sum(axis=1).argmin()]
    return _rectangle(np.where(is_an_edge, edges, meant)), _rectangle(np.where(is_an_edge, edges, UNCLIPPED))


def _rectangle(limits: Any) -> Rectangle:
    return float(limits[0]), float(limits[1]), float(limits[2]), float(limits[3])
