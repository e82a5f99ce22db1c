"""Rules 5, 24 and 25: the boxes of the rows that have a candidate, and the extras of those that are kept.

A decoder writes four values for each of `rows`: corners, or cx, cy, w, h if the boxes are rotated. Formulas are in
float64, and writing rounds them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import call, inline, stage
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.exponential import exp_of_negative
from nmsref.backends.cpu.simd.lanes import WIDTH, doubled, load, splat, store
from nmsref.backends.cpu.simd.spans import Span, cast, keep_alive, part, span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.sources import Record, Types, fetch_rows, open_field, squash
from nmsref.backends.overlap import larger
from nmsref.heads.reading import BoxForm

CENTRE, SQUARED, OFFSETS = int(BoxForm.CENTRE), int(BoxForm.SQUARED), int(BoxForm.OFFSETS)


@inline
def corners(x: Any, y: Any, width: Any, height: Any, like: Span) -> tuple[Any, Any, Any, Any]:
    """Rule 5, after rounding to the type of `like`."""
    x, y, half = cast(x, like), cast(y, like), cast(0.5, like)
    half_width, half_height = cast(width, like) * half, cast(height, like) * half
    return x - half_width, y - half_height, x + half_width, y + half_height


@inline
def _cell(run: Record, row: int) -> tuple[int, int]:
    """The row's x and y in its map."""
    cell = np.uint32(row - run.first_row + run.first_cell)  # Unsigned, it divides in one short instruction.
    y = cell // np.uint32(run.width)
    return int64(cell) - int64(y) * run.width, int64(y)


def decode_rows(outputs: Outputs, run: Record, image: int, rows: Span, boxes: Span) -> int:
    """For boxes that the model has decoded."""
    fetch_rows(outputs, run.box, image, rows, boxes)
    unit_x, unit_y, to_corners = cast(run.unit_x, boxes), cast(run.unit_y, boxes), run.form == CENTRE
    to_corners &= not run.rotated
    for slot in range(len(rows)):
        a, b, c, d = box_at(boxes, slot)
        box = a * unit_x, b * unit_y, c * unit_x, d * unit_y
        put_box(boxes, slot, corners(box[0], box[1], box[2], box[3], boxes) if to_corners else box)
    return 0


@inline
def _centre_and_size(run: Record, place: Any, size: Any, cell: int, anchor: float) -> tuple[float, float]:
    """Along one axis, from its two channels."""
    if run.form == OFFSETS:
        return (np.float64(place) + cell) * run.stride, np.exp(np.float64(size)) * run.stride
    k = 2.0 if run.form == SQUARED else run.xy_scale
    centre = ((squash(place, run.logits) * k - (k - 1) / 2) + cell) * run.stride
    if run.form != SQUARED:
        return centre, np.exp(np.float64(size)) * anchor
    twice = squash(size, run.logits) * 2
    return centre, (twice * twice) * anchor


def decode_centres(outputs: Outputs, run: Record, image: int, rows: Span, boxes: Span) -> int:
    """For a centre within a cell, and a size."""
    fetch_rows(outputs, run.box, image, rows, boxes)
    for slot in range(len(rows)):
        t, (column, line) = box_at(boxes, slot), _cell(run, rows[slot])
        x, width = _centre_and_size(run, t[0], t[2], column, run.anchor_width)
        y, height = _centre_and_size(run, t[1], t[3], line, run.anchor_height)
        put_box(boxes, slot, corners(x, y, width, height, boxes))
    return 0


@stage
def _distances(outputs: Outputs, run: Record, image: int, rows: Span, values: Span, sides: Span) -> None:
    """For up to 16 rows, each in a lane: write the 16 distances to the left, then to the top, right and bottom."""
    bins = run.box.channels // 4
    call(run.box.fetch, 0, (open_field(outputs, run.box, image), rows, values, 1, WIDTH))
    for side in range(4):
        first = side * bins * WIDTH
        top = load(values, first)
        if bins == 1:
            store(sides, side * WIDTH, doubled(top))
            continue
        for number in range(1, bins):  # If a value is NaN, so is its side, whatever the largest is taken to be.
            top = larger(load(values, first + number * WIDTH), top)
        total = moment = splat(np.float64(0))
        for number in range(bins):
            weight = exp_of_negative(doubled(load(values, first + number * WIDTH)) - doubled(top))
            total, moment = total + weight, moment + weight * number
        store(sides, side * WIDTH, moment / total)


@inline
def _angle(run: Record, value: Any) -> float:
    return (squash(value, run.logits) - 0.25) * np.pi if run.half_turns else np.float64(value)


def decode_sides(outputs: Outputs, run: Record, image: int, rows: Span, boxes: Span) -> int:
    """For the distances from a cell's centre to the sides."""
    scratch = np.empty(run.box.channels * WIDTH, np.float32), np.empty(4 * WIDTH, np.float64)
    values, sides, stride = span(scratch[0]), span(scratch[1]), run.stride
    for place in range(0, len(values), WIDTH):  # Leftover bits could be subnormal numbers, which are slow.
        store(values, place, splat(np.float32(0)))
    for first in range(0, len(rows), WIDTH):
        some = part(rows, first, WIDTH if first + WIDTH < len(rows) else len(rows) - first)
        _distances(outputs, run, image, some, values, sides)
        if run.rotated:
            fetch_rows(outputs, run.extras, image, some, values)
        for slot in range(len(some)):
            column, line = _cell(run, some[slot])
            x, y = column + 0.5, line + 0.5
            left, top, right, bottom = (
                sides[slot],
                sides[WIDTH + slot],
                sides[2 * WIDTH + slot],
                sides[3 * WIDTH + slot],
            )
            box = x - left, y - top, x + right, y + bottom
            if run.rotated:
                angle, along, across = _angle(run, values[slot]), (right - left) / 2, (bottom - top) / 2
                cos, sin = np.cos(angle), np.sin(angle)
                box = (along * cos - across * sin) + x, (along * sin + across * cos) + y, left + right, top + bottom
            for each in range(4):
                boxes[4 * (first + slot) + each] = box[each] * stride
    keep_alive(scratch)
    return 0


def decode_extras(outputs: Outputs, run: Record, image: int, rows: Span, extras: Span) -> int:
    """For one row."""
    weight, weighted = cast(1, extras), len(extras) - run.rotated if run.weighted_extras else 0
    if weighted:
        fetch_rows(outputs, run.objectness, image, rows, extras)
        weight = cast(squash(extras[0], run.logits), extras)
    fetch_rows(outputs, run.extras, image, rows, extras)

    if run.rotated:
        extras[len(extras) - 1] = _angle(run, extras[len(extras) - 1])
    if run.keypoint_size:
        column, line = _cell(run, rows[0])
        for x in range(0, len(extras), run.keypoint_size):
            if run.form < SQUARED:
                extras[x] *= cast(run.unit_x, extras)
                extras[x + 1] *= cast(run.unit_y, extras)
            else:
                extras[x] = (extras[x] * run.keypoint_gain + (column + run.keypoint_shift)) * run.stride
                extras[x + 1] = (extras[x + 1] * run.keypoint_gain + (line + run.keypoint_shift)) * run.stride
            if run.keypoint_size == 3:
                extras[x + 2] = squash(extras[x + 2], run.keypoint_logits)
    for each in range(weighted):
        extras[each] *= weight
    return 0


@cache
def link_decoder(decoder: Callable[..., int], precision: str) -> int:
    of = Types(precision)
    return of.link(decoder, of.outputs, of.run, of.integer, of.rows, of.numbers)
