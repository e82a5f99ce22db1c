"""Rules 2 to 7: find the candidates of one image, reading its scores once.

Each kernel returns `boxes (n, 4), scores, classes, rows` in row then class order, for rows `start` to `stop`.
`listed` has one entry per class, 0 for those that the `classes` option leaves out.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.bitwise import lowest_bit
from nmsref.backends.cpu.grid import put_box
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.lanes import WIDTH, bits, choose, largest, load, load_some, splat, store
from nmsref.backends.cpu.spans import Span, cast, part, prefetch, retyped, span
from nmsref.backends.overlap import larger

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

LABELS_PER_ROW = 8
"""With `multi_label`, room for this many candidates per row is tried first."""

ROWS_AHEAD = 8
PLANES_AT_ONCE = 4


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
def _scan_rows(
    image: np.ndarray, rows: np.ndarray, first: int, listed: np.ndarray, conf: float, multi_label: bool, arrays: Arrays
) -> int:
    """Return the number of candidates in `rows`; they are all written if `arrays` have the room."""
    values, found, columns, class_count = span(image), _spans(arrays), image.shape[1], len(listed)
    threshold = cast(conf, values)
    count = 0
    for turn in range(len(rows)):
        ahead = span(rows)[min(turn + ROWS_AHEAD, len(rows) - 1)] * columns
        for column in range(0, first + class_count + WIDTH - 1, WIDTH):
            prefetch(values, ahead + column)
        row = np.int64(span(rows)[turn])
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
def select_rows(
    image: np.ndarray, start: int, stop: int, first: int, listed: np.ndarray, conf: float, multi_label: bool
) -> Arrays:
    """For an image (rows, columns) whose class scores begin at column `first`: 5 with objectness, 4 without."""
    rows = np.empty(stop - start, np.int32)
    values, passed, columns = span(image), span(rows), image.shape[1]
    threshold = cast(conf, values)
    count = 0
    for row in range(start, stop):  # No branch on the data, so that many cache misses are in flight.
        passed[count] = row
        count += first == 4 or values[row * columns + 4] > threshold
    rows = rows[:count]

    room = count * min(len(listed), LABELS_PER_ROW) if multi_label else count
    while True:
        arrays = _allocate(room, image)
        count = _scan_rows(image, rows, first, listed, conf, multi_label, arrays)
        if count <= room:
            return _trimmed(arrays, count)
        room = count


@stage
def _best_classes(image: np.ndarray, start: int, class_count: int, best: np.ndarray, winners: np.ndarray) -> None:
    """Fold the class planes into each row's best score (NaN if any is) and its first class."""
    values, stride, size = span(image), image.shape[1], len(best) - WIDTH
    for plane in range(0, class_count, PLANES_AT_ONCE):
        for block in range(0, size, WIDTH):
            top, winner = load(span(best), block), load(span(winners), block)
            for step in range(PLANES_AT_ONCE):
                cls = min(plane + step, class_count - 1)
                scores = load_some(values, (4 + cls) * stride + start + block, size - block)
                better = (scores > top) | (scores != scores)
                top, winner = choose(better, scores, top), choose(better, cls, winner)
            store(span(best), block, top)
            store(span(winners), block, winner)


@Kernel
def select_planes(image: np.ndarray, start: int, stop: int, listed: np.ndarray, conf: float) -> Arrays:
    """One candidate per row, for an image (columns, rows)."""
    values, size = span(image), stop - start
    best, winners = np.zeros(size + WIDTH, image.dtype), np.zeros(size + WIDTH, np.int32)
    _best_classes(image, start, len(listed), best, winners)

    arrays = _allocate(size, image)
    found, count = _spans(arrays), 0
    for block in range(0, size, WIDTH):
        hits = bits(load(span(best), block) > cast(conf, values))
        while hits:
            row = block + lowest_bit(hits)
            hits &= hits - 1
            cls = span(winners)[row]
            _put(found, count, _corners(values, start + row, image.shape[1]), span(best)[row], cls, start + row)
            count += span(listed)[cls]
    return _trimmed(arrays, count)


@Kernel
def select_planes_multi_label(image: np.ndarray, start: int, stop: int, listed: np.ndarray, conf: float) -> Arrays:
    """Every class above `conf`, for an image (columns, rows)."""
    values, stride, size = span(image), image.shape[1], stop - start
    threshold = cast(conf, values)

    # Stream through the planes, noting each block that has a hit: class << 48 | block << 16 | which lanes.
    notes = np.empty(len(listed) * (size // WIDTH + 1) + 1, np.int64)
    noted = 0
    for cls in range(len(listed)):
        if span(listed)[cls]:
            for block in range(0, size, WIDTH):
                hits = bits(load_some(values, (4 + cls) * stride + start + block, size - block) > threshold)
                span(notes)[noted] = (cls * size + block) << WIDTH | hits
                noted += hits != 0

    # The notes are in class order; a counting sort puts the candidates in row order.
    slots = np.zeros(size + 1, np.int64)
    for note in range(noted):
        hits, block = span(notes)[note] & ((1 << WIDTH) - 1), (span(notes)[note] >> WIDTH) % size
        while hits:
            span(slots)[block + lowest_bit(hits) + 1] += 1
            hits &= hits - 1
    count = 0
    for row in range(size + 1):
        count += span(slots)[row]
        span(slots)[row] = count

    arrays = _allocate(count, image)
    found = _spans(arrays)
    for note in range(noted):
        hits = span(notes)[note] & ((1 << WIDTH) - 1)
        cls, block = divmod(span(notes)[note] >> WIDTH, size)
        while hits:
            row = block + lowest_bit(hits)
            hits &= hits - 1
            score = values[(4 + cls) * stride + start + row]
            _put(found, span(slots)[row], _corners(values, start + row, stride), score, cls, start + row)
            span(slots)[row] += 1
    return arrays
