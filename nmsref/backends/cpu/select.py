"""Rules 2 to 7: find the candidates of one image, reading its scores once.

Each kernel finds `boxes (n, 4), scores, classes, rows` in row then class order, for rows `start` to `stop`.
`listed` has one entry per class, 0 for those that the `classes` option leaves out.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.grid import put_box
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.simd.bitwise import int64, lowest_bit
from nmsref.backends.cpu.simd.lanes import WIDTH, bits, choose, largest, load, load_some, splat, store
from nmsref.backends.cpu.simd.spans import Span, cast, part, prefetch, span
from nmsref.backends.overlap import larger

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Selected = tuple[Arrays, bool]
"""The candidates, and whether they fit. If not, the arrays are empty."""
Selection = tuple[int, float, bool, float, int]
"""The first class column (5 with objectness, 4 without), `conf_thres`, `multi_label`, the floor and the most that fit.

Objectness must be above `conf_thres`, and a score above the floor, which is no lower. Without `multi_label`, all fit.
"""

LABELS_PER_ROW = 8
"""With `multi_label`, room for this many candidates per row is tried first."""

ROWS_AT_ONCE = 8
ROWS_AHEAD = 8
PLANES_AT_ONCE = 16


class Found(NamedTuple):
    boxes: Span
    scores: Span
    classes: Span
    rows: Span


@stage
def _allocate(count: int, image: np.ndarray) -> Arrays:
    boxes, scores = np.empty((count, 4), image.dtype), np.empty(count, image.dtype)
    return boxes, scores, np.empty(count, np.int32), np.empty(count, np.int32)


@inline
def _spans(arrays: Arrays) -> Found:
    return Found(span(arrays[0]), span(arrays[1]), span(arrays[2]), span(arrays[3]))


@stage
def _trimmed(arrays: Arrays, count: int) -> Arrays:
    return arrays[0][:count], arrays[1][:count], arrays[2][:count], arrays[3][:count]


@inline
def _corners(image: Span, first: int, stride: int) -> tuple[Any, Any, Any, Any]:
    x, y, two = image[first], image[first + stride], cast(2, image)
    half_width, half_height = image[first + 2 * stride] / two, image[first + 3 * stride] / two
    return x - half_width, y - half_height, x + half_width, y + half_height


@inline
def _put(found: Found, slot: int, box: tuple[Any, Any, Any, Any], score: Any, cls: int, row: int) -> None:
    put_box(found.boxes, slot, box)
    found.scores[slot], found.classes[slot], found.rows[slot] = score, cls, row


@stage
def _rows_with_objects(image: np.ndarray, start: int, first: int, conf: float, rows: np.ndarray) -> int:
    """Rule 2 on `len(rows)` rows from `start`: write those that pass, and return how many they are."""
    values, passed, columns, stop = span(image), span(rows), image.shape[1], start + len(rows)
    threshold = cast(conf, values)
    count = 0
    for group in range(start, stop, ROWS_AT_ONCE):
        # Each row is a cache miss. The fewer instructions between them, the more are in flight.
        if first == 5 and group + ROWS_AT_ONCE <= stop:
            top = threshold
            for step in range(ROWS_AT_ONCE):
                objectness = values[(group + step) * columns + 4]
                top = objectness if objectness > top else top
            if top == threshold:
                continue
        for row in range(group, min(group + ROWS_AT_ONCE, stop)):
            passed[count] = row
            count += first == 4 or values[row * columns + 4] > threshold
    return count


@stage
def _scan_rows(
    image: np.ndarray, rows: np.ndarray, first: int, listed: np.ndarray, floor: float, multi_label: bool, arrays: Arrays
) -> int:
    """Return the number of candidates in `rows`; they are all written if `arrays` have the room."""
    values, found, columns, class_count = span(image), _spans(arrays), image.shape[1], len(listed)
    threshold = cast(floor, values)
    count = 0
    for turn in range(len(rows)):
        ahead = span(rows)[min(turn + ROWS_AHEAD, len(rows) - 1)] * columns
        for column in range(0, first + class_count + WIDTH - 1, WIDTH):
            prefetch(values, ahead + column)
        row = int64(span(rows)[turn])
        scores = part(values, row * columns + first, class_count)
        weight = values[row * columns + 4] if first == 5 else cast(1, values)
        box = _corners(values, row * columns, 1)

        if multi_label or class_count == 1:
            for base in range(0, class_count, 4 * WIDTH):
                hits = 0
                for block in range(base, min(base + 4 * WIDTH, class_count), WIDTH):
                    hits |= bits(load_some(scores, block, class_count - block) * weight > threshold) << (block - base)
                while hits:
                    cls = base + lowest_bit(hits)
                    hits &= hits - 1
                    if count < len(found.scores):
                        _put(found, count, box, scores[cls] * weight, cls, row)
                    count += span(listed)[cls]
        else:
            best = splat(threshold)
            for block in range(0, class_count, WIDTH):
                best = larger(load_some(scores, block, class_count - block) * weight, best)
            if bits(best > threshold):
                score, cls, broken = largest(best), class_count, 0
                for block in range((class_count - 1) & -WIDTH, -1, -WIDTH):
                    # Lanes past the last class hold 0 * weight, which is NaN if the weight is infinite.
                    products = load_some(scores, block, class_count - block) * weight
                    broken |= bits(products != products) & ((1 << min(class_count - block, WIDTH)) - 1)
                    hits = bits(products == score)
                    cls = block + lowest_bit(hits) if hits else cls
                if not broken and span(listed)[cls]:
                    _put(found, count, box, score, cls, row)
                    count += 1
    return count


@Kernel
def select_rows(image: np.ndarray, start: int, stop: int, listed: np.ndarray, selection: Selection) -> Selected:
    """For an image (rows, columns)."""
    first, conf, multi_label, floor, most = selection
    rows = np.empty(stop - start, np.int32)
    count = _rows_with_objects(image, start, first, conf, rows)
    rows = rows[:count]

    room = min(count * min(len(listed), LABELS_PER_ROW), most) if multi_label else count
    arrays = _allocate(room, image)
    count = _scan_rows(image, rows, first, listed, floor, multi_label, arrays)
    fits = count <= most
    if fits and count > room:
        arrays = _allocate(count, image)
        _scan_rows(image, rows, first, listed, floor, multi_label, arrays)
    return _trimmed(arrays, count if fits else 0), fits


@inline
def _any_above(values: Span, first: int, stride: int, planes: int, count: int, threshold: Any) -> int:
    """Which of the (up to 16) `count` rows from item `first` score above the threshold in one of `planes` planes."""
    top = splat(threshold)
    if count >= WIDTH and planes >= PLANES_AT_ONCE:  # Fixed bounds unroll.
        for plane in range(PLANES_AT_ONCE):
            top = larger(load(values, first + plane * stride), top)
    else:
        for plane in range(min(planes, PLANES_AT_ONCE)):
            top = larger(load_some(values, first + plane * stride, count), top)
    return bits(top > threshold)


@Kernel
def select_planes(image: np.ndarray, start: int, stop: int, listed: np.ndarray, selection: Selection) -> Selected:
    """One candidate per row, for an image (columns, rows)."""
    values, stride, size, class_count = span(image), image.shape[1], stop - start, len(listed)
    threshold = cast(selection[3], values)
    passed = np.zeros(size // WIDTH + 1, np.int32)
    for plane in range(0, class_count, PLANES_AT_ONCE):
        first = (4 + plane) * stride + start
        for block in range(0, size, WIDTH):
            span(passed)[block // WIDTH] |= _any_above(
                values, first + block, stride, class_count - plane, size - block, threshold
            )

    arrays = _allocate(size, image)
    found, count = _spans(arrays), 0
    winners = np.empty(WIDTH, np.int32)
    for block in range(0, size, WIDTH):
        hits = span(passed)[block // WIDTH]
        if not hits:
            continue
        top, winner = splat(threshold), splat(np.int32(0))
        for cls in range(class_count):
            scores = load_some(values, (4 + cls) * stride + start + block, size - block)
            top, winner = larger(scores, top), choose(scores > top, cls, winner)
            hits &= bits(scores == scores)
        store(span(winners), 0, winner)
        while hits:
            row, cls = start + block + lowest_bit(hits), span(winners)[lowest_bit(hits)]
            hits &= hits - 1
            _put(found, count, _corners(values, row, stride), values[(4 + cls) * stride + row], cls, row)
            count += span(listed)[cls]
    return _trimmed(arrays, count), True


@Kernel
def select_planes_multi_label(
    image: np.ndarray, start: int, stop: int, listed: np.ndarray, selection: Selection
) -> Selected:
    """Every class above the floor, for an image (columns, rows)."""
    values, stride, size, class_count = span(image), image.shape[1], stop - start, len(listed)
    threshold = cast(selection[3], values)

    # Stream through the planes, noting the class, the first row and the lanes of each block that has a hit.
    notes = np.empty((class_count * (size // WIDTH + 1) + 1, 3), np.int32)
    noted = 0
    for plane in range(0, class_count, PLANES_AT_ONCE):
        for block in range(0, size, WIDTH):
            first = (4 + plane) * stride + start + block
            if _any_above(values, first, stride, class_count - plane, size - block, threshold):
                for cls in range(plane, min(plane + PLANES_AT_ONCE, class_count)):
                    hits = bits(load_some(values, first + (cls - plane) * stride, size - block) > threshold)
                    note = part(span(notes), 3 * noted, 3)
                    note[0], note[1], note[2] = cls, block, hits
                    noted += span(listed)[cls] & (hits != 0)

    # Each row's notes are in class order; a counting sort puts the rows in order.
    slots = np.zeros(size + 1, np.int32)
    for turn in range(noted):
        block, hits = span(notes)[3 * turn + 1], int64(span(notes)[3 * turn + 2])
        while hits:
            span(slots)[block + lowest_bit(hits) + 1] += 1
            hits &= hits - 1
    count = 0
    for row in range(size + 1):
        count += span(slots)[row]
        span(slots)[row] = count

    fits = count <= selection[4]
    arrays = _allocate(count if fits else 0, image)
    found = _spans(arrays)
    for turn in range(noted if fits else 0):
        cls, block, hits = span(notes)[3 * turn], span(notes)[3 * turn + 1], int64(span(notes)[3 * turn + 2])
        while hits:
            row = block + lowest_bit(hits)
            hits &= hits - 1
            score = values[(4 + cls) * stride + start + row]
            _put(found, span(slots)[row], _corners(values, start + row, stride), score, cls, start + row)
            span(slots)[row] += 1
    return arrays, fits
