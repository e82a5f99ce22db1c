"""Rules 18 and 19: rotated boxes, in float64. The grid holds upright bounds; boxes whose bounds meet are measured."""

import math

import numpy as np

from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.neighbours import build_index, index_space, overlapped
from nmsref.backends.cpu.rank import INDEX_MASK, make_keys, sort_front
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.spans import Span, cast, part, span
from nmsref.backends.cpu.table import Scene
from nmsref.backends.overlap import IOU

EPSILON = 1e-7
"""The one in ultralytics' probIoU."""
FARTHEST = 1e100
"""Bounds any wider could have an infinite area."""
THINNEST = 1e-5
"""Below this ratio of its sides, rounding spoils the determinant of a box's covariance, so no bound is trusted."""
WASTE_PER_REBUILD = 16
"""Indexing a candidate again costs about as much as meeting this many that are already settled."""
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


@stage
def _reach_across(boxes: Span) -> float:
    """A distance that gets from any centre to all the others. A far longer one would slow the grid's every search."""
    extent = 0.0
    for first in range(0, len(boxes), 5):
        distance = abs(boxes[first]) + abs(boxes[first + 1])
        extent = distance if extent < distance < np.inf else extent
    return min(2 * extent + 1, FARTHEST)


@inline
def _half_bounds(shape: Span, fast: bool, most: float, across: float) -> tuple[float, float]:
    """Half the sides of an upright box around the centre. Two shapes interact only if those boxes meet."""
    if not fast:
        solid = 1 + 1e-9 if shape[2] > 0 and shape[3] > 0 else np.nan
        cos, sin = abs(shape[4]) * solid / 2, abs(shape[5]) * solid / 2
        return shape[2] * cos + shape[3] * sin, shape[2] * sin + shape[3] * cos
    if most == -np.inf or math.isnan(shape[2] + shape[3] + shape[4]):  # It is close enough to no other.
        return np.nan, np.nan
    short_side, long_side = min(abs(shape[2]), abs(shape[3])), max(abs(shape[2]), abs(shape[3]))
    if short_side <= THINNEST * long_side:
        return across, across
    # In `_within`, the epsilons divide `apart` by a damping, 1 + EPSILON / determinant, and let `unlike` fall to
    # -log(damping) / 2, so small boxes reach far. A pair's determinant is at least that of either box, so each box's
    # own damping bounds the pair's. Undamped, `apart` is at least dx**2 / (xx_a + xx_b) / 4, and likewise for dy.
    root_of_determinant = short_side * long_side / 12
    damping = 1 + EPSILON / (root_of_determinant * root_of_determinant)
    undamped = (most + 1e-3 + math.log(min(damping, 1 / EPSILON)) / 2) * damping
    xx, yy, _ = _covariance(shape)
    reach_x, reach_y = 2.01 * math.sqrt(undamped * xx), 2.01 * math.sqrt(undamped * yy)  # NaN if a speck underflows.
    return reach_x if reach_x < across else across, reach_y if reach_y < across else across


@inline
def _still_waiting(keys: Span, waiting: Span) -> Span:
    """Move the keys of those that are neither kept nor dropped to the front, and return that part."""
    count = 0
    for place in range(len(keys)):
        keys[count] = keys[place]
        count += waiting[keys[place] & INDEX_MASK]
    return part(keys, 0, count)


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
    indexed, scratch = part(span(arena), 2 * total, total), part(span(arena), 3 * total, len(arena) - 3 * total)
    count = make_keys(scores, keys, scratch)
    sort_front(part(keys, 0, count), max_nms, scratch)
    count = min(count, max_nms)
    for rank in range(count):
        indexed[rank], waiting[keys[rank] & INDEX_MASK] = keys[rank], 1
    indexed = part(indexed, 0, count)
    index = build_index(scene, indexed, 0.0, scratch)

    done = wasted = 0
    for rank in range(count):
        winner = keys[rank] & INDEX_MASK
        if done == len(kept) or len(indexed) == 0:
            break
        if waiting[winner]:
            kept[done], waiting[winner] = winner, 0
            done += 1
        elif not fast:
            continue
        shape, group = part(shapes, FIELDS * winner, FIELDS), classes[winner] if len(classes) else cast(0, classes)
        others = overlapped(index, winner, box_at(scene.boxes, winner), group)
        for turn in range(len(others)):
            if waiting[others[turn]]:
                other = part(shapes, FIELDS * others[turn], FIELDS)
                waiting[others[turn]] = int(
                    not (_within(shape, other, limit) if fast else _polygon_iou(shape, other) > limit)
                )
            else:
                wasted += 1
        # Under rule 19 every candidate searches, and in a crowd each would meet the same settled ones again.
        if wasted > WASTE_PER_REBUILD * len(indexed):
            indexed, wasted = _still_waiting(indexed, waiting), 0
            index = build_index(scene, indexed, 0.0, scratch)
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

    count, across = len(scores), _reach_across(span(boxes))
    shapes, bounds = np.empty(FIELDS * count), np.empty(4 * count)
    for candidate in range(count):
        shape, given = part(span(shapes), FIELDS * candidate, FIELDS), part(span(boxes), 5 * candidate, 5)
        x, y, width, height, angle = given[0], given[1], given[2], given[3], given[4]
        shape[0], shape[1], shape[2], shape[3], shape[4], shape[5] = x, y, width, height, np.cos(angle), np.sin(angle)
        half_width, half_height = _half_bounds(shape, fast, limit, across)
        half_width, half_height = half_width + abs(x) * 1e-15, half_height + abs(y) * 1e-15
        put_box(span(bounds), candidate, (x - half_width, y - half_height, x + half_width, y + half_height))

    kept = np.empty(min(cap, count), np.int64)
    arena = np.empty(3 * count + index_space(Scene(span(bounds), span(classes), 0.0, int64(IOU))), np.int64)
    return kept[: _sweep(bounds, span(classes), shapes, span(scores), fast, limit, max_nms, span(kept), arena)]
