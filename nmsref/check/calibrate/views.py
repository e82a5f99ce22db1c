"""Finding a port's view from boxes that it has returned: their format, and the scale and shift of each axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nmsref.check.calibrate import clips, pictures
from nmsref.check.calibrate.echoes import Echo
from nmsref.check.judge.match import magnitudes
from nmsref.check.judge.rounding import MOST_STEPS, is_shifted, possible_roundings, rounding_step
from nmsref.check.setup import Setup
from nmsref.check.view import BOX_FORMATS, FLOAT_ERROR, BoxFormat, View, clipped, to_corners
from nmsref.check.whole_pixels import WAYS

FEWEST_ECHOES, FEWEST_POINTS = 3, 4
BETTER = 4
"""A measured view has to fit this many times better than the stated one."""
PRECISE = 0.02
"""Of a pixel."""
STRAIGHT = 0.04
"""Returned corners that are this near a straight line, as a share of their span, are scaled and shifted ones."""


class Certainty(IntEnum):
    NONE = 0
    """What comes back is not these boxes, however scaled and moved."""
    MEASURED = 1
    """No flags describe the view."""
    NAMED = 2
    SURE = 3
    """The flags were stated, or they explain a box that reaches far out of the picture too."""


class Found(NamedTuple):
    setup: Setup
    certainty: Certainty


class _Line(NamedTuple):
    view: View
    residual: float
    """The largest, in the port's pixels."""


class _Drawbacks(NamedTuple):
    """Of a view that explains the boxes, the weightiest first."""

    is_rounded_twice: bool
    misses_the_far_box: bool
    flags: int
    oddness: int
    far_residual: float
    residual: float


@np.errstate(all="ignore")
def find_view(setup: Setup, echoes: Sequence[Echo], far: Echo | None = None) -> Found:
    """As stated if that fits; or else by other flags, or as measured."""
    if not echoes:
        return Found(setup, Certainty.NONE)
    boxes = _Boxes(echoes, far)
    stated = replace(setup, coordinates="unit") if setup.reads_unit else setup
    if found := boxes.best([stated], stated):
        return Found(found, Certainty.SURE)
    lines = list(filter(None, map(boxes.line, BOX_FORMATS)))
    if len(echoes) < FEWEST_ECHOES or not lines:
        return Found(setup, Certainty.NONE)
    view, residual = min(lines, key=lambda line: line.residual * max(line.view.gain))
    if found := boxes.best(pictures.near(view, stated, boxes.far_corner(view), boxes.step < PRECISE), stated):
        drawbacks = boxes.drawbacks(found, stated)
        if not drawbacks.misses_the_far_box:
            return Found(found, Certainty.SURE)
        if not drawbacks.is_rounded_twice:  # Within two roundings, many sizes fit the near boxes.
            return Found(found, Certainty.NAMED)
    if boxes.largest_residual(setup.view) < BETTER * residual:  # The boxes are off, but not by a scale or a shift.
        return Found(setup, Certainty.NAMED)
    leeway = 4 * residual + PRECISE / min(view.gain)
    return Found(replace(setup, view=replace(view, precision=leeway)), Certainty.MEASURED)


class _Boxes:
    def __init__(self, echoes: Sequence[Echo], far: Echo | None) -> None:
        self.true = np.array([each.corners for each in echoes])
        self.returned = np.array([each.returned[:4] for each in echoes])
        self.far = far
        are_halves = bool((2 * self.returned % 1 == 0).all())
        self.step = 1.0 if are_halves else float(rounding_step(self.returned, 0).max())

    def far_corner(self, view: View) -> np.ndarray:
        return np.zeros(2) if self.far is None else to_corners(self.far.returned[:4], view.box_format)[2:]

    def best(self, candidates: Iterable[Setup], stated: Setup) -> Setup | None:
        fitting = [replace(setup, view=view) for setup in candidates for view in self._views(setup)]
        return min(fitting, key=lambda setup: self.drawbacks(setup, stated), default=None)

    def line(self, box_format: BoxFormat) -> _Line | None:
        """The scale and shift of each axis by least squares; None if they do not fit."""
        corners = to_corners(self.returned, box_format)
        gains, pads, residual = [], [], 0.0
        for axis in range(2):
            true, returned = self.true[:, axis::2].ravel(), corners[:, axis::2].ravel()
            unclipped = (returned != 0) & (returned < returned.max())
            true, returned = true[unclipped], returned[unclipped]
            if min(len(np.unique(returned)), len(np.unique(true))) < FEWEST_POINTS:
                return None
            slope, intercept = np.polyfit(true, returned, 1).tolist()
            off = float(np.abs(slope * true + intercept - returned).max())
            if slope <= 0 or off > STRAIGHT * np.ptp(returned):
                return None
            gains.append(1 / slope)
            pads.append(-intercept / slope)
            residual = max(residual, off)
        return _Line(View(box_format, (gains[0], gains[1]), (pads[0], pads[1])), residual)

    def _views(self, setup: Setup) -> Iterator[View]:
        """Those that explain the boxes, which may have been made whole before they were scaled."""
        for view in pictures.views_of(setup):
            scaled, pixel = view.scaled(self.true), 1 / min(view.gain)
            if self.largest_residual(view) > MOST_STEPS * (pixel + max(self.step, view.precision)):
                continue
            cutting = [each for each in clips.to_the_picture(setup, view) if (clipped(scaled, each) != scaled).any()]
            for clipping in (replace(view, clip=clip) for clip in [None, *cutting]):
                if self._explains(clipping, self.true):
                    yield clipping
                elif view.gain != (1, 1) and any(self._explains(clipping, each) for each in self._made_whole):
                    yield replace(clipping, precision=max(pixel + self.step, view.precision))

    @cached_property
    def _made_whole(self) -> list[np.ndarray]:
        return [convert(self.true, whole) for convert, whole, _ in WAYS]

    def largest_residual(self, view: View) -> float:
        """Of the corners that cannot have been clipped."""
        corners = to_corners(self.returned, view.box_format)
        extent, margin = np.tile(corners.reshape(-1, 2).max(axis=0), 2), MOST_STEPS * self.step
        inner = (corners > margin) & (corners < extent - margin)
        return float(np.abs(view.scaled(self.true) - corners)[inner].max(initial=0))

    def _explains(self, view: View, corners: np.ndarray) -> bool:
        shown = view.corners(corners)
        if min(len(np.unique(shown[:, axis::2])) for axis in range(2)) < min(FEWEST_POINTS, len(corners)):
            return False  # Clipped to a line, any boxes would fit.
        true, returned = view.show(corners), self.returned
        error, off = FLOAT_ERROR * magnitudes(returned) + view.error, np.abs(true - returned).max(axis=1)
        if (off <= error).all():
            return True
        if (off > error + MOST_STEPS * max(self.step, view.precision)).any():
            return False
        fitting = [each for each in possible_roundings(returned, view) if each.explains(true, returned, error).all()]
        return bool(fitting) and not is_shifted(fitting, true, returned, error)

    def drawbacks(self, setup: Setup, stated: Setup) -> _Drawbacks:
        """The far box is returned whole, and then shows the gain best; or it is clipped, and shows the size."""
        view, misses_far, far_residual = setup.view, False, 0.0
        if self.far is not None:
            seen = self.far_corner(view)
            off = float(np.abs(view.scaled(self.far.corners)[2:] - seen).max())
            step = float(rounding_step(self.far.returned[:4], 0).max()) if self.step else 0
            is_whole = off <= MOST_STEPS * max(step, view.precision) + FLOAT_ERROR * seen.max()
            is_at_the_edge = any(
                np.allclose(seen, each[2:], rtol=1e-5, atol=0.6 * step) for each in clips.to_the_picture(setup, view)
            )
            misses_far, far_residual = not (is_whole or is_at_the_edge), round(off) if is_whole else 0
        flags = sum(getattr(setup, name) != getattr(stated, name) for name in ("input_size", "resize", "image_size"))
        residual = float(np.abs(view.show(self.true) - self.returned).sum())
        is_twice = view.precision > stated.precision
        return _Drawbacks(is_twice, misses_far, flags, pictures.oddness(setup), far_residual, residual)
