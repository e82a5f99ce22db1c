"""Finding a port's view from boxes that it has returned: their format, the scale and shift of each axis, and clipping."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nmsref.check.calibrate.echoes import Echo
from nmsref.check.judge.match import magnitudes
from nmsref.check.judge.rounding import MOST_STEPS, is_shifted, possible_roundings, rounding_step
from nmsref.check.setup import Setup
from nmsref.check.view import BOX_FORMATS, FLOAT_ERROR, Pair, Rectangle, View, to_corners
from nmsref.heads.resize import RESIZES

FEWEST_ECHOES = 3
USUAL_INPUTS = (640, 416, 320, 1280, 512, 608)
ROUND_SIZES = (120, 80, 40, 20, 10, 8, 2, 1)
"""A picture's sides are likelier to be multiples of the earlier ones."""
LARGEST_PICTURE = 20_000
SMALLEST_UNIT_GAIN = 50
"""An output that is this much smaller than the model's pixels runs from 0 to 1."""
STRAIGHT = 0.02
"""Returned corners that are this near a straight line, as a share of their span, are scaled and shifted ones."""


class Found(NamedTuple):
    setup: Setup
    unnamed: bool = False


class _Boxes(NamedTuple):
    true: np.ndarray
    returned: np.ndarray


@np.errstate(all="ignore")
def find_view(setup: Setup, echoes: Sequence[Echo], far: Echo | None = None) -> Found | None:
    """As stated if that fits; or else by other flags, or as measured. None if the boxes are not these at all."""
    if not echoes:
        return None
    boxes = _Boxes(np.array([each.corners for each in echoes]), np.array([each.returned[:4] for each in echoes]))
    as_stated = replace(setup, coordinates="unit") if setup.reads_unit else setup
    if found := _best([as_stated], setup, boxes, far):
        return Found(found)
    lines = [line for box_format in BOX_FORMATS if (line := _line(boxes, box_format))]
    if len(echoes) < FEWEST_ECHOES or not lines:
        return None
    measured, residual = min(lines, key=lambda line: line[1] * max(line[0].gain))
    if found := _best(list(_nameable(as_stated, measured, far)), setup, boxes, far):
        return Found(found)
    return Found(replace(setup, view=replace(measured, precision=4 * residual + 1e-2 / min(measured.gain))), True)


def _best(candidates: list[Setup], stated: Setup, boxes: _Boxes, far: Echo | None) -> Setup | None:
    """Of those that explain the boxes: the strictest, which explains the far box too, by the fewest and roundest flags."""
    step = float(rounding_step(boxes.returned, 0).max())
    fitting = []
    for setup in candidates:
        for view in _views(setup, boxes):
            residual = np.abs(view.show(boxes.true) - boxes.returned)
            reach = MOST_STEPS * max(step, view.precision) + 1e-4 * np.abs(boxes.returned).max()
            if residual.max() <= reach and _explains(view, boxes):
                misses_far = far is not None and not _explains_far(view, setup, far, step)
                flags = sum(
                    getattr(setup, name) != getattr(stated, name) for name in ("input_size", "resize", "image_size")
                )
                merit = view.precision > stated.precision, misses_far, flags, _oddness(setup), float(residual.sum())
                fitting.append((merit, replace(setup, view=view)))
    return min(fitting, key=lambda each: each[0])[1] if fitting else None


def _explains(view: View, boxes: _Boxes) -> bool:
    true, returned = view.show(boxes.true), boxes.returned
    error = FLOAT_ERROR * magnitudes(returned) + view.error
    if (np.abs(true - returned).max(axis=1) <= error).all():
        return True
    fitting = [each for each in possible_roundings(returned, view) if each.explains(true, returned, error).all()]
    return bool(fitting) and not is_shifted(fitting, true, returned, error)


def _explains_far(view: View, setup: Setup, far: Echo, step: float) -> bool:
    """Whether the far box is returned whole, or clipped to this picture."""
    seen = to_corners(far.returned[:4], view.box_format)[2:]
    reach = MOST_STEPS * max(step, view.precision) + 1e-5 * seen
    whole = np.abs(view.scaled(far.corners)[2:] - seen) <= reach
    at_the_edge = np.abs(np.array(setup.image_size or setup.input_size)[::-1] - 0.5 - seen) <= 0.51
    return bool(whole.all() or at_the_edge.all())


def _oddness(setup: Setup) -> int:
    return sum(next(n for n, step in enumerate(ROUND_SIZES) if side % step == 0) for side in setup.image_size or ())


def _views(setup: Setup, boxes: _Boxes) -> Iterator[View]:
    """What these flags may come to. Ports round a letterbox's size and padding in several ways, all within a pixel."""
    width, height = (setup.image_size or setup.input_size)[::-1]
    units = [(1, 1), (width, height)] if setup.coordinates == "unit" else [(1, 1)]
    clips: list[Rectangle | None] = [None]
    for (gain, pad), (per_x, per_y) in product(_placements(setup), units):
        if setup.image_size:
            clips = [None, *((0, 0, (width - less) / per_x, (height - less) / per_y) for less in (0, 1))]
        view = View(setup.output_format, (gain[0] * per_x, gain[1] * per_y), pad, None, setup.precision)
        reaches_out = (
            setup.image_size and (view.corners(boxes.true) != replace(view, clip=clips[-1]).corners(boxes.true)).any()
        )
        for clip in clips if reaches_out else [None]:
            yield replace(view, clip=clip)
            if precision := _model_pixel_rounding(view, boxes.returned):
                yield replace(view, clip=clip, precision=precision)


def _placements(setup: Setup) -> list[tuple[Pair, Pair]]:
    """Gains and paddings, the stated ones first."""
    if setup.image_size is None:
        return [((1.0, 1.0), (0.0, 0.0))]
    picture, room = np.array(setup.image_size[::-1], float), np.array(setup.input_size[::-1], float)
    if setup.resize == "stretch":
        return [(tuple((room / picture).tolist()), (0.0, 0.0))]
    exact = picture * (room / picture).min()
    sizes = [np.maximum(each, 1) for each in (np.round(exact), exact, np.floor(exact + 1e-9))]
    halves = [(room - size).round(9) / 2 * (setup.resize == "letterbox") for size in sizes]
    pads = [whole(half) for half in halves for whole in (np.floor, np.asarray, np.ceil)]
    return list(
        dict.fromkeys((tuple((size / picture).tolist()), tuple(pad.tolist())) for size in sizes for pad in pads)
    )


def _model_pixel_rounding(view: View, returned: np.ndarray) -> float:
    """The step of boxes that were made whole in the model's pixels before they were scaled, if these may have been."""
    if view.gain == (1, 1):
        return 0.0
    pixel, in_model = 1 / min(view.gain), view.read(returned)
    if (np.abs(2 * in_model - np.round(2 * in_model)) < 1e-2).all():
        return pixel
    return pixel + 1 if (returned == returned.round()).all() else 0.0


def _line(boxes: _Boxes, box_format: str) -> tuple[View, float] | None:
    """The scale and shift of each axis by least squares, and the largest residual; None if they do not fit."""
    corners = to_corners(boxes.returned, box_format)  # type: ignore[arg-type]
    gains, pads, residual = [], [], 0.0
    for axis in range(2):
        true, returned = boxes.true[:, axis::2].ravel(), corners[:, axis::2].ravel()
        unclipped = (returned != 0) & (returned < returned.max())
        true, returned = true[unclipped], returned[unclipped]
        if len(np.unique(returned)) < 4 or len(np.unique(true)) < 4:
            return None
        slope, intercept = np.polyfit(true, returned, 1)
        off = float(np.abs(slope * true + intercept - returned).max())
        if slope <= 0 or off > STRAIGHT * np.ptp(returned):
            return None
        gains.append(float(1 / slope))
        pads.append(float(-intercept / slope))
        residual = max(residual, off)
    return View(box_format, (gains[0], gains[1]), (pads[0], pads[1])), residual  # type: ignore[arg-type]


def _nameable(stated: Setup, measured: View, far: Echo | None) -> Iterator[Setup]:
    """Flags that come near what was measured."""
    stated = replace(stated, output_format=measured.box_format)
    gain, pad = np.array(measured.gain), np.array(measured.pad)
    if gain.min() > SMALLEST_UNIT_GAIN:
        stated, gain = replace(stated, coordinates="unit"), np.ones(2)
    yield stated
    yield replace(stated, image_size=None)
    if stated.image_size:
        yield from (replace(stated, resize=resize) for resize in RESIZES)
    if (np.abs(gain - 1) < 0.01).all() and (np.abs(pad) < 2).all():  # An error, and no picture.
        return

    edge = to_corners(far.returned[:4], measured.box_format)[2:] if far else np.zeros(2)
    for input_size in dict.fromkeys([stated.input_size, *((side, side) for side in USUAL_INPUTS)]):
        sides = (np.array(input_size[::-1]) - 2 * pad) / gain
        if not ((sides > 0) & (sides < LARGEST_PICTURE)).all():
            continue
        widths, heights = (_sizes_near(side, limit) for side, limit in zip(sides, edge, strict=True))
        if (np.abs(pad) >= 2).any():
            resizes = ["letterbox"]
        elif abs(gain[0] / gain[1] - 1) > 0.02:
            resizes = ["stretch"]
        else:
            resizes = ["letterbox", "letterbox-top-left", "stretch"]
        for height, width, resize in product(heights, widths, resizes):
            if resize != "letterbox" or any(pad >= 2) or height * input_size[1] == width * input_size[0]:
                yield replace(stated, input_size=input_size, image_size=(height, width), resize=resize)  # type: ignore[arg-type]


def _sizes_near(side: float, clipped_at: float) -> list[int]:
    """A picture that fills only a corner of the input is as large as its boxes are clipped."""
    sizes = [round(side / step) * step for step in ROUND_SIZES] + [round(side) - 1, round(side) + 1]
    sizes = [each for each in sizes if abs(each - side) <= 0.03 * side + 2]
    if 1 < clipped_at < 1.03 * side:
        sizes += [round(clipped_at), round(clipped_at) + 1]
    return [each for each in dict.fromkeys(sizes) if each > 0]


def read_clip(view: View, near: Echo | None, far: Echo | None) -> Rectangle | None:
    """What two boxes that reach far out of the picture come back clipped to, in the port's pixels."""
    limits = [-math.inf, -math.inf, math.inf, math.inf]
    for echo, outer, inner in [(near, (0, 1), (2, 3)), (far, (2, 3), (0, 1))]:
        if echo is None:
            continue
        true, seen = view.scaled(echo.corners), to_corners(echo.returned[:4], view.box_format)
        moved = np.abs(seen - true) > 0.02 * np.tile(true[2:] - true[:2], 2)
        for edge, opposite in zip(outer, inner, strict=True):
            if moved[edge] and not moved[opposite]:  # Otherwise the box has slid.
                is_whole = abs(seen[edge] - round(seen[edge])) < 1e-4 * max(1, abs(seen[edge]))
                limits[edge] = float(round(seen[edge]) if is_whole else seen[edge])
    return (limits[0], limits[1], limits[2], limits[3]) if any(map(math.isfinite, limits)) else None


def within_the_frame(clip: Rectangle, setup: Setup) -> bool:
    """Whether this is clipping to the picture, which a port that returns the picture's pixels may do."""
    if setup.image_size is None:
        return False
    picture = setup.view.scaled(np.array(setup.picture))
    reach = max(1 / min(setup.view.gain), setup.view.precision) + (min(setup.view.gain) < SMALLEST_UNIT_GAIN)
    return all(math.isinf(seen) or abs(seen - edge) <= reach for seen, edge in zip(clip, picture, strict=True))
