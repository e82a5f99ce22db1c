"""Rules 5 and 23 to 25: one row's score, corners and extras. Formulas are in float64, which few rows ever reach."""

from typing import Any

import numpy as np

from nmsref.backends.cuda.job import Box, Job
from nmsref.backends.cuda.source import (
    BOX,
    EXTRAS,
    FIRST_ANCHOR,
    MIXED,
    OBJECTNESS,
    STRIDE,
    XY_SCALE,
    Cell,
    Channels,
    channels,
    level_word,
    read,
)
from nmsref.backends.cuda.target import (
    device,
    divide,
    exp64,
    float32,
    float64,
    int64,
    mul64,
    steps,
)
from nmsref.backends.overlap import larger, mul
from nmsref.heads.reading import BoxForm

CENTRE, CORNERS, SQUARED, EXPONENTIAL, OFFSETS, SIDES = map(int, BoxForm)


@device
def _squash(value: Any, logits: bool) -> Any:
    return 1 / (1 + exp64(-float64(value))) if logits else float64(value)


@device
def as_score(value: Any, logits: bool) -> Any:
    return float32(_squash(value, True)) if logits else value


@device
def _from_centre(x: Any, y: Any, width: Any, height: Any) -> Box:
    half_width, half_height = mul(width, float32(0.5)), mul(height, float32(0.5))
    return x - half_width, y - half_height, x + half_width, y + half_height


@device
def _four(source: Channels, first: int, step: int) -> Box:
    return (
        read(source, first),
        read(source, first + step),
        read(source, first + 2 * step),
        read(source, first + 3 * step),
    )


@device
def given_corners(job: Job, cell: Cell, encoding: int) -> Box:
    """For boxes that are not on a grid."""
    values, unit_x, unit_y = _four(channels(job, cell, BOX, encoding), 0, 1), job.settings.unit_x, job.settings.unit_y
    box = mul(values[0], unit_x), mul(values[1], unit_y), mul(values[2], unit_x), mul(values[3], unit_y)
    return box if job.settings.form == CORNERS else _from_centre(box[0], box[1], box[2], box[3])


@device
def _centre_and_size(job: Job, cell: Cell, axis: int, place: Any, size: Any) -> tuple[Any, Any]:
    """Along x (axis 0) or y, from the two channels of that axis."""
    form, logits = job.settings.form, job.settings.logits != 0
    stride, origin = float64(level_word(job, cell.level, STRIDE)), float64(cell.y if axis else cell.x)
    anchor = job.anchors[2 * (level_word(job, cell.level, FIRST_ANCHOR) + cell.anchor) + axis]
    if form == OFFSETS:
        within_cell, anchor = float64(place), stride
    else:
        k = float64(2) if form == SQUARED else int64(level_word(job, cell.level, XY_SCALE)).view(np.float64)
        within_cell = mul64(_squash(place, logits), k) - mul64(k - 1, 0.5)
    if form == SQUARED:
        doubled = mul64(_squash(size, logits), 2.0)
        anchors = mul64(doubled, doubled)
    else:
        anchors = exp64(float64(size))
    return float32(mul64(within_cell + origin, stride)), float32(mul64(anchors, anchor))


@device
def _add_bin(sums: tuple[Any, Any], value: Any, largest: Any, number: int) -> tuple[Any, Any]:
    weight = exp64(float64(value) - float64(largest))
    return sums[0] + weight, sums[1] + mul64(weight, float64(number))


@device
def _distances(source: Channels) -> Box:
    """To the left, top, right and bottom. The four go side by side, so that their loads and arithmetic overlap."""
    bins = source.size >> 2
    top = _four(source, 0, bins)
    if bins == 1:
        return float64(top[0]), float64(top[1]), float64(top[2]), float64(top[3])
    for number in steps(1, bins):  # If a value is NaN, so is its side, whatever the largest is taken to be.
        t = _four(source, number, bins)
        top = larger(t[0], top[0]), larger(t[1], top[1]), larger(t[2], top[2]), larger(t[3], top[3])
    left = up = right = down = float64(0), float64(0)
    for number in steps(bins):
        t = _four(source, number, bins)
        left, up = _add_bin(left, t[0], top[0], number), _add_bin(up, t[1], top[1], number)
        right, down = _add_bin(right, t[2], top[2], number), _add_bin(down, t[3], top[3], number)
    return left[1] / left[0], up[1] / up[0], right[1] / right[0], down[1] / down[0]


@device
def decoded_corners(job: Job, cell: Cell, encoding: int) -> Box:
    """For any form of box."""
    if job.settings.form <= CORNERS:
        return given_corners(job, cell, encoding)
    source = channels(job, cell, BOX, encoding)
    if job.settings.form == SIDES:
        left, up, right, down = _distances(source)
        x, y, stride = cell.x + 0.5, cell.y + 0.5, float64(level_word(job, cell.level, STRIDE))
        x1, y1 = float32(mul64(x - left, stride)), float32(mul64(y - up, stride))
        return x1, y1, float32(mul64(x + right, stride)), float32(mul64(y + down, stride))
    t = _four(source, 0, 1)
    (x, width), (y, height) = _centre_and_size(job, cell, 0, t[0], t[2]), _centre_and_size(job, cell, 1, t[1], t[3])
    return _from_centre(x, y, width, height)


@device
def extra(job: Job, cell: Cell, number: int) -> Any:
    settings, value = job.settings, read(channels(job, cell, EXTRAS, MIXED), number)
    if settings.keypoint_size:
        axis = divide(number, settings.keypoint_size)[1]
        if axis == 2:
            value = as_score(value, settings.keypoint_logits != 0)
        elif settings.form <= CORNERS:
            value = mul(value, settings.unit_y if axis else settings.unit_x)
        else:
            origin = float64(cell.y if axis else cell.x) + float64(settings.keypoint_shift)
            in_cells = mul64(float64(value), float64(settings.keypoint_gain)) + origin
            value = float32(mul64(in_cells, float64(level_word(job, cell.level, STRIDE))))
    if settings.weighted_extras:
        value = mul(value, as_score(read(channels(job, cell, OBJECTNESS, MIXED), 0), settings.logits != 0))
    return value
