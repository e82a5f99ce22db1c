"""Rules 18 and 19: rotated boxes, in float64. The grid holds upright bounds; boxes whose bounds meet are measured."""

import math

import numpy as np

from nmsref.backends.cpu.bitwise import int64
from nmsref.backends.cpu.grid import put_box
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.neighbours import build_index, index_space, neighbours
from nmsref.backends.cpu.rank import INDEX_MASK, make_keys, sort_front
from nmsref.backends.cpu.spans import Span, part, span
from nmsref.backends.cpu.table import Scene
from nmsref.backends.overlap import IOU

EPSILON = 1e-7
"""The one in ultralytics' probIoU."""
EVERYWHERE = 1e100
FIELDS = 6
"""A shape is cx, cy, w, h, and the cosine and sine of the angle."""


@inline
def _clamp(value: float, limit: float) -> float:
    value = value if value > -limit else -limit
    return value if value < limit else limit


@inline
def _swept(x0: float, y0: float, x1: float, y1: float, half_width: float, half_height: float) -> float:
    """The integral of x dy along an edge, with both clamped to a box at the origin."""
    top, bottom = _clamp(y0, half_height), _clamp(y1, half_height)
    run, rise = x1 - x0, y1 - y0 if top != bottom else 1.0
    start, stop = x0 + run * ((top - y0) / rise), x0 + run * ((bottom - y0) / rise)
    first, last = _clamp(start, half_width), _clamp(stop, half_width)
    integral = (first + last) / 2 * (last - first) + last * (stop - last) - first * (start - first)
    return (integral / (stop - start) if first != last else first) * (bottom - top)


@stage
def _polygon_iou(a: Span, b: Span) -> float:
    """By Green's theorem, in the frame of `a`. No corner is ever classified, so touching edges need no special case."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    x, y = dx * a[4] + dy * a[5], dy * a[4] - dx * a[5]
    cos, sin = b[4] * a[4] + b[5] * a[5], b[5] * a[4] - b[4] * a[5]
    ux, uy, vx, vy, width, height = b[2] / 2 * cos, b[2] / 2 * sin, -b[3] / 2 * sin, b[3] / 2 * cos, a[2] / 2, a[3] / 2
    shared = _swept(x - ux - vx, y - uy - vy, x + ux - vx, y + uy - vy, width, height)
    shared += _swept(x + ux - vx, y + uy - vy, x + ux + vx, y + uy + vy, width, height)
    shared += _swept(x + ux + vx, y + uy + vy, x - ux + vx, y - uy + vy, width, height)
    shared += _swept(x - ux + vx, y - uy + vy, x - ux - vx, y - uy - vy, width, height)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


@inline
def _covariance(shape: Span) -> tuple[float, float, float]:
    along, across, cos, sin = shape[2] * shape[2] / 12, shape[3] * shape[3] / 12, shape[4], shape[5]
    return along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos, (along - across) * cos * sin


@stage
def _within(a: Span, b: Span, most: float) -> bool:
    """Whether the Bhattacharyya distance between the boxes' Gaussians is at most `most`."""
    (a_xx, a_yy, a_xy), (b_xx, b_yy, b_xy) = _covariance(a), _covariance(b)
    xx, yy, xy, dx, dy = a_xx + b_xx, a_yy + b_yy, a_xy + b_xy, b[0] - a[0], b[1] - a[1]
    determinant = xx * yy - xy * xy
    apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (determinant + EPSILON) / 4
    unlike = np.log(determinant / (abs(a[2] * a[3] * b[2] * b[3]) / 36 + EPSILON) + EPSILON) / 2
    return apart + unlike <= most


@inline
def _half_bounds(shape: Span, fast: bool, most: float) -> tuple[float, float]:
    if not fast:
        solid = 1 + 1e-9 if shape[2] > 0 and shape[3] > 0 else np.nan
        cos, sin = abs(shape[4]) * solid / 2, abs(shape[5]) * solid / 2
        return shape[2] * cos + shape[3] * sin, shape[2] * sin + shape[3] * cos
    if abs(shape[2] * shape[3]) < 0.4 or most == np.inf:  # The epsilons let a speck reach any distance.
        return EVERYWHERE, EVERYWHERE
    # The distance is at least dx**2 / (xx_a + xx_b) / 4, and likewise for dy.
    xx, yy, _ = _covariance(shape)
    return 2.01 * math.sqrt((most + 1e-3) * xx), 2.01 * math.sqrt((most + 1e-3) * yy)


@stage
def _sweep(
    bounds: np.ndarray,
    classes: Span,
    shape_array: np.ndarray,
    scores: Span,
    fast: bool,
    limit: float,
    max_nms: int,
    kept: Span,
    arena: np.ndarray,
) -> int:
    scene, shapes, total = Scene(span(bounds), classes, 0.0, int64(IOU)), span(shape_array), len(scores)
    keys, waiting = part(span(arena), 0, total), part(span(arena), total, total)
    scratch = part(span(arena), 2 * total, len(arena) - 2 * total)
    count = make_keys(scores, keys, scratch)
    sort_front(part(keys, 0, count), max_nms, scratch)
    count = min(count, max_nms)
    index = build_index(scene, part(keys, 0, count), 0.0, scratch)
    for candidate in range(total):
        waiting[candidate] = 1

    done = 0
    for rank in range(count):
        winner = keys[rank] & INDEX_MASK
        if done == len(kept):
            break
        if waiting[winner]:
            kept[done], waiting[winner] = winner, 0
            done += 1
        elif not fast:
            continue
        shape, others = part(shapes, FIELDS * winner, FIELDS), neighbours(index, winner)
        for turn in range(len(others)):
            if waiting[others[turn]]:
                other = part(shapes, FIELDS * others[turn], FIELDS)
                waiting[others[turn]] = int(
                    not (_within(shape, other, limit) if fast else _polygon_iou(shape, other) > limit)
                )
    return done


@Kernel
def suppress_rotated(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, threshold: float, fast: bool, max_nms: int, cap: int
) -> np.ndarray:
    """The indices kept, best first, for float64 rows of cx, cy, w, h, radians. `fast` is rule 19."""
    if fast:  # The distance at which probIoU falls to the threshold; it is clamped to EPSILON..100.
        likeness = 1 + EPSILON - (1 - threshold) ** 2
        limit = np.inf if likeness <= math.exp(-100) else -math.log(likeness)
        limit = limit if limit >= EPSILON else -np.inf
    else:
        limit = max(threshold, 1e-12) if threshold < 1 else np.inf

    count = len(scores)
    shapes, bounds = np.empty(FIELDS * count), np.empty(4 * count)
    for candidate in range(count):
        shape, given = part(span(shapes), FIELDS * candidate, FIELDS), part(span(boxes), 5 * candidate, 5)
        x, y, width, height, angle = given[0], given[1], given[2], given[3], given[4]
        shape[0], shape[1], shape[2], shape[3], shape[4], shape[5] = x, y, width, height, np.cos(angle), np.sin(angle)
        half_width, half_height = _half_bounds(shape, fast, max(limit, 0.0))
        half_width, half_height = half_width + abs(x) * 1e-15, half_height + abs(y) * 1e-15
        put_box(span(bounds), candidate, (x - half_width, y - half_height, x + half_width, y + half_height))

    kept = np.empty(min(cap, count), np.int64)
    arena = np.empty(2 * count + index_space(Scene(span(bounds), span(classes), 0.0, int64(IOU))), np.int64)
    return kept[: _sweep(bounds, span(classes), shapes, span(scores), fast, limit, max_nms, span(kept), arena)]
