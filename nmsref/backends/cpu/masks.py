"""Rule 28. A mask is computed only inside its box, from the few cells of the prototypes that lie under it."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from nmsref.backends.cpu.grid import box_at
from nmsref.backends.cpu.jit import Kernel, call, inline, stage
from nmsref.backends.cpu.simd.allocation import FLOAT32, INT32, empty
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.lanes import WIDTH, splat, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, SpanType, keep_alive, part, span
from nmsref.backends.cpu.simd.stored import Outputs, read, read_last_lanes
from nmsref.backends.cpu.sources import Source, Types, open_field
from nmsref.heads.resize import Axis, Sampling

Stretch = tuple[int, int]
"""The first of some pixels or cells along one axis, and their number."""


def weigh(prototypes: Source, coefficients: Span, y_step: int, ys: Stretch, xs: Stretch, logits: Span) -> int:
    """Write the logit of each cell of a window. A row of `prototypes` is a step along x.

    `logits` has room for 16 more.
    """
    values, scale, zero_point, width = prototypes.values, prototypes.scale, prototypes.zero_point, xs[1]
    for line in steps(ys[1]):
        start = prototypes.first + (ys[0] + line) * y_step + xs[0] * prototypes.row_step
        if prototypes.row_step == 1:
            for x in steps(0, width, WIDTH):
                totals = splat(np.float32(0))
                for channel in steps(prototypes.channels):
                    raws = read_last_lanes(values, start + x + channel * prototypes.channel_step)
                    totals = totals + (raws - zero_point) * scale * coefficients[channel]
                store(logits, line * width + x, totals)
            continue
        for x in range(width):
            total = np.float32(0)
            for channel in steps(prototypes.channels):
                raw = read(values, start + x * prototypes.row_step + channel * prototypes.channel_step)
                total += (raw - zero_point) * scale * coefficients[channel]
            logits[line * width + x] = total
    return 0


@cache
def link_weigh(encoding: str) -> int:
    of, floats, stretch = Types(encoding), SpanType(types.float32), types.UniTuple(types.int64, 2)
    return of.link(weigh, of.source, floats, of.integer, stretch, stretch, floats)


@inline
def _pixels_within(low: Any, high: Any, pixels: int) -> Stretch:
    """Those from `low` up to but not including `high`. There are none if either is NaN."""
    if not (low < high and low < pixels and high > 0):
        return 0, 0
    first = int64(np.ceil(low)) if low > 0 else 0
    return first, (int64(np.ceil(high)) if high < pixels else pixels) - first


@inline
def _neighbours(axis: Axis, pixel: int) -> tuple[int, int, Any]:
    """The cells before and after a pixel, and the weight of the one after."""
    place = (np.float32(pixel) + np.float32(0.5)) * np.float32(axis.step) + np.float32(axis.start)
    place = np.float32(axis.first) if place < axis.first else np.float32(axis.last) if place > axis.last else place
    before = int64(place)
    return before, before + (before < axis.last), place - np.float32(before)


@inline
def _cells_under(axis: Axis, pixels: Stretch) -> Stretch:
    first = _neighbours(axis, pixels[0])[0]
    return first, _neighbours(axis, pixels[0] + pixels[1] - 1)[1] + 1 - first


@stage
def _widen(window: np.ndarray, lines: int, cells: Stretch, axis: Axis, pixels: Stretch) -> np.ndarray:
    """Resize each line of a window along x."""
    result, width = empty(lines * pixels[1], FLOAT32), pixels[1]
    sides, weights = empty(2 * width, INT32), empty(width, FLOAT32)
    for x in range(width):
        before, after, span(weights)[x] = _neighbours(axis, pixels[0] + x)
        span(sides)[2 * x], span(sides)[2 * x + 1] = before - cells[0], after - cells[0]
    for line in steps(lines):
        source, target = part(span(window), line * cells[1], cells[1]), part(span(result), line * width, width)
        for x in range(width):
            weight, before, after = span(weights)[x], span(sides)[2 * x], span(sides)[2 * x + 1]
            target[x] = source[before] * (np.float32(1) - weight) + source[after] * weight
    return result


@inline
def _lines_around(lines: np.ndarray, width: int, cells: Stretch, axis: Axis, y: int) -> tuple[Span, Any, Span, Any]:
    """The lines above and below pixel `y`, each with its weight."""
    before, after, weight = _neighbours(axis, y)
    above = part(span(lines), (before - cells[0]) * width, width)
    return above, np.float32(1) - weight, part(span(lines), (after - cells[0]) * width, width), weight


@Kernel
def paint(
    outputs: Outputs,
    prototypes: Any,
    image: int,
    weighing: tuple[int, int],
    detections: np.ndarray,
    sampling: Sampling,
    masks: np.ndarray,
) -> None:
    """Set the pixels of `masks`, which are zeros. `weighing` is the address of `weigh`, and the step along y."""
    source, columns = open_field(outputs, prototypes[0], image), detections.shape[1]
    for number in steps(len(detections)):
        detection = part(span(detections), number * columns, columns)
        x1, y1, x2, y2 = box_at(detection, 0)
        xs, ys = _pixels_within(x1, x2, sampling.x.pixels), _pixels_within(y1, y2, sampling.y.pixels)
        if not (xs[1] and ys[1]):
            continue
        fine_xs, fine_ys = _cells_under(sampling.x, xs), _cells_under(sampling.y, ys)
        cell_xs, cell_ys = fine_xs, fine_ys
        if sampling.zoom > 1:
            cell_xs, cell_ys = _cells_under(sampling.zoom_x, fine_xs), _cells_under(sampling.zoom_y, fine_ys)
        window = empty(cell_ys[1] * cell_xs[1] + WIDTH, FLOAT32)
        call(weighing[0], 0, (source, part(detection, 6, columns - 6), weighing[1], cell_ys, cell_xs, span(window)))

        if sampling.zoom > 1:
            lines, width = _widen(window, cell_ys[1], cell_xs, sampling.zoom_x, fine_xs), fine_xs[1]
            window = empty(fine_ys[1] * width, FLOAT32)
            for y in steps(fine_ys[1]):
                above, up, below, down = _lines_around(lines, width, cell_ys, sampling.zoom_y, fine_ys[0] + y)
                target = part(span(window), y * width, width)
                for x in range(width):
                    target[x] = above[x] * up + below[x] * down
            keep_alive(lines)

        lines, width = _widen(window, fine_ys[1], fine_xs, sampling.x, xs), xs[1]
        for y in steps(ys[0], ys[0] + ys[1]):
            above, up, below, down = _lines_around(lines, width, fine_ys, sampling.y, y)
            pixels = part(span(masks), (number * sampling.y.pixels + y) * sampling.x.pixels + xs[0], width)
            for x in range(width):
                pixels[x] = np.uint8(above[x] * up + below[x] * down > 0)
        keep_alive(lines)
