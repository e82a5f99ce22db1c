"""Rules 5, 24 and 25: the boxes of the rows that have a candidate, and the extras of those that are kept.

A decoder writes four values for each of the first `count` of `rows`: corners, or cx, cy, w, h if the boxes are rotated.
Most work on 16 rows at a time, one in each lane, and may read and write that far past the end.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nmsref.backends.cpu.jit import call, inline
from nmsref.backends.cpu.scores import sigmoid
from nmsref.backends.cpu.simd.allocation import FLOAT32, FLOAT64, INT32, empty
from nmsref.backends.cpu.simd.exponential import exp
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, converted, lane, load, load_boxes, splat, store, store_boxes
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, keep_alive, part, span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.sources import Record, Types, fetch_rows, open_field, squash
from nmsref.backends.overlap import larger
from nmsref.heads.reading import BoxForm

CENTRE, CORNERS = int(BoxForm.CENTRE), int(BoxForm.CORNERS)
SQUARED, OFFSETS = int(BoxForm.SQUARED), int(BoxForm.OFFSETS)


@inline
def _corners(x: Lanes, y: Lanes, width: Lanes, height: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Rule 5."""
    half_width, half_height = width * 0.5, height * 0.5
    return x - half_width, y - half_height, x + half_width, y + half_height


def decode_rows(outputs: Outputs, run: Record, image: int, rows: Span, count: int, boxes: Span) -> int:
    """For boxes that the model has decoded."""
    for column in range(4):  # Leftover bits could be subnormal numbers, which are slow.
        store(boxes, 4 * count + column * WIDTH, splat(cast(0, boxes)))
    fetch_rows(outputs, run.box, image, part(rows, 0, count), boxes)
    unit_x, unit_y = cast(run.unit_x, boxes), cast(run.unit_y, boxes)
    for first in steps(0, 4 * count, 4 * WIDTH):
        a, b, c, d = load_boxes(boxes, first)
        a, b, c, d = a * unit_x, b * unit_y, c * unit_x, d * unit_y
        store_boxes(boxes, first, _corners(a, b, c, d) if run.form == CENTRE and not run.rotated else (a, b, c, d))
    return 0


@inline
def _cells(run: Record, rows: Lanes) -> tuple[Lanes, Lanes]:
    """Each row's x and y in its map, as float64."""
    cells = converted(rows, FLOAT64) + (run.first_cell - run.first_row)
    y = converted(converted(cells / run.width, INT32), FLOAT64)
    return cells - y * run.width, y


@inline
def _fetch_lanes(outputs: Outputs, field: Record, image: int, rows: Span, first: int, count: int, values: Span) -> None:
    """Write a vector for each channel, with the rows from `first` in its lanes."""
    some = part(rows, first, WIDTH if first + WIDTH < count else count - first)
    call(field.fetch_lanes, 0, (open_field(outputs, field, image), some, values))


@inline
def _centre_and_size(run: Record, values: Span, axis: int, cells: Lanes) -> tuple[Lanes, Lanes]:
    """Along x (axis 0) or y, rounded."""
    place, size = converted(load(values, axis * WIDTH), FLOAT64), converted(load(values, (2 + axis) * WIDTH), FLOAT64)
    anchor = run.stride if run.form == OFFSETS else run.anchor_height if axis else run.anchor_width
    if run.form != OFFSETS:
        k = 2.0 if run.form == SQUARED else run.xy_scale
        place = (sigmoid(place) if run.logits else place) * k - (k - 1) / 2
    if run.form == SQUARED:
        size = (sigmoid(size) if run.logits else size) * 2
        size = size * size
    else:
        size = exp(size)
    return converted((place + cells) * run.stride, FLOAT32), converted(size * anchor, FLOAT32)


def decode_centres(outputs: Outputs, run: Record, image: int, rows: Span, count: int, boxes: Span) -> int:
    """For a centre within a cell, and a size."""
    for first in steps(0, count, WIDTH):
        values = part(boxes, 4 * first, 4 * WIDTH)
        _fetch_lanes(outputs, run.box, image, rows, first, count, values)
        columns, lines = _cells(run, load(rows, first))
        for axis in steps(2):
            centre, size = _centre_and_size(run, values, axis, lines if axis else columns)
            store(values, axis * WIDTH, centre)
            store(values, (2 + axis) * WIDTH, size)
        box = load(values, 0), load(values, WIDTH), load(values, 2 * WIDTH), load(values, 3 * WIDTH)
        store_boxes(values, 0, _corners(box[0], box[1], box[2], box[3]))
    return 0


@inline
def _distances(values: Span, bins: int, sides: Span) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """To the left, top, right and bottom, from a vector for each bin of each. `sides` is scratch space."""
    for side in steps(4):
        first = side * bins * WIDTH
        top = load(values, first)
        for number in steps(1, bins):  # If a value is NaN, so is its side, whatever the largest is taken to be.
            top = larger(load(values, first + number * WIDTH), top)
        largest = converted(top, FLOAT64)
        if bins == 1:
            store(sides, side * WIDTH, largest)
            continue
        total = moment = splat(FLOAT64)
        for number in steps(bins):
            weight = exp(converted(load(values, first + number * WIDTH), FLOAT64) - largest)
            total, moment = total + weight, moment + weight * number
        store(sides, side * WIDTH, moment / total)
    return load(sides, 0), load(sides, WIDTH), load(sides, 2 * WIDTH), load(sides, 3 * WIDTH)


@inline
def _in_pixels(run: Record, box: tuple[Lanes, Lanes, Lanes, Lanes]) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a, b, c, d = box[0] * run.stride, box[1] * run.stride, box[2] * run.stride, box[3] * run.stride
    return converted(a, FLOAT32), converted(b, FLOAT32), converted(c, FLOAT32), converted(d, FLOAT32)


def decode_sides(outputs: Outputs, run: Record, image: int, rows: Span, count: int, boxes: Span) -> int:
    """For the distances from a cell's centre to the sides."""
    values, sides = empty(run.box.channels * WIDTH, FLOAT32), empty(4 * WIDTH, FLOAT64)
    for first in steps(0, count, WIDTH):
        _fetch_lanes(outputs, run.box, image, rows, first, count, span(values))
        left, top, right, bottom = _distances(span(values), run.box.channels // 4, span(sides))
        x, y = _cells(run, load(rows, first))
        x, y = x + 0.5, y + 0.5
        store_boxes(boxes, 4 * first, _in_pixels(run, (x - left, y - top, x + right, y + bottom)))
    keep_alive((values, sides))
    return 0


@inline
def _angle(run: Record, value: Any) -> float:
    return (squash(value, run.logits) - 0.25) * np.pi if run.half_turns else np.float64(value)


def decode_turned_sides(outputs: Outputs, run: Record, image: int, rows: Span, count: int, boxes: Span) -> int:
    """Likewise, along axes that are turned by the row's angle."""
    values, sides = empty(run.box.channels * WIDTH, FLOAT32), empty(4 * WIDTH, FLOAT64)
    for first in steps(0, count, WIDTH):
        _fetch_lanes(outputs, run.box, image, rows, first, count, span(values))
        left, top, right, bottom = _distances(span(values), run.box.channels // 4, span(sides))
        along, across, width, height = (right - left) * 0.5, (bottom - top) * 0.5, left + right, top + bottom
        _fetch_lanes(outputs, run.extras, image, rows, first, count, span(values))
        for each in steps(WIDTH):
            angle = _angle(run, span(values)[each])
            span(sides)[each], span(sides)[WIDTH + each] = np.cos(angle), np.sin(angle)
        cos, sin, (x, y) = load(span(sides), 0), load(span(sides), WIDTH), _cells(run, load(rows, first))
        x, y = (along * cos - across * sin) + (x + 0.5), (along * sin + across * cos) + (y + 0.5)
        store_boxes(boxes, 4 * first, _in_pixels(run, (x, y, width, height)))
    keep_alive((values, sides))
    return 0


def decode_extras(outputs: Outputs, run: Record, image: int, rows: Span, count: int, extras: Span) -> int:
    """For one row, and nothing past it."""
    weight = cast(1, extras)
    if run.weighted_extras:
        fetch_rows(outputs, run.objectness, image, rows, extras)
        weight = cast(squash(extras[0], run.logits), extras)
    fetch_rows(outputs, run.extras, image, rows, extras)

    if run.rotated:
        extras[len(extras) - 1] = _angle(run, extras[len(extras) - 1])
    if run.keypoint_size:
        columns, lines = _cells(run, splat(rows[0]))
        origin_x, origin_y = lane(columns, 0) + run.keypoint_shift, lane(lines, 0) + run.keypoint_shift
        for x in steps(0, len(extras), run.keypoint_size):
            if run.form == CENTRE or run.form == CORNERS:
                extras[x] *= cast(run.unit_x, extras)
                extras[x + 1] *= cast(run.unit_y, extras)
            else:
                extras[x] = (extras[x] * run.keypoint_gain + origin_x) * run.stride
                extras[x + 1] = (extras[x + 1] * run.keypoint_gain + origin_y) * run.stride
            if run.keypoint_size == 3:
                extras[x + 2] = squash(extras[x + 2], run.keypoint_logits)
    if run.weighted_extras:
        for each in steps(len(extras) - 1 if run.rotated else len(extras)):  # The angle never is.
            extras[each] *= weight
    return 0


@cache
def link_decoder(decoder: Callable[..., int], precision: str) -> int:
    of = Types(precision)
    return of.link(decoder, of.outputs, of.run, of.integer, of.rows, of.integer, of.numbers)
