"""Rules 2 to 7 for one image: each run of rows goes through its sieve, its offers and its decoder."""

from typing import Any

import numpy as np

from nmsref.backends.cpu.decode import corners
from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import Kernel, call, expanded
from nmsref.backends.cpu.offers import BAD_CLASS, Found, Passed
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.spans import Span, cast, keep_alive, part, span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.sources import Record, fetch_rows, open_field, squash

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The candidates' boxes (n, 4), scores, classes and rows, in row then class order."""
Selection = tuple[int, int, float, float, bool, int]
"""The rows' start and stop, `conf_thres`, the floor, `multi_label`, and the most candidates that are wanted at once.

Objectness must be above `conf_thres`, and a score above the floor, which is no lower.
"""

DONE, TOO_MANY = 0, -2
"""How selecting ends, if not with `BAD_CLASS`. Unless it is `DONE`, there are no candidates."""

LABELS_PER_ROW = 4
"""With `multi_label`, room for this many candidates per row is tried first."""


@expanded
def _sift(
    outputs: Outputs, run: Record, image: int, start: int, stop: int, conf: float, floor: float, room: Passed
) -> Passed:
    """Rule 2, or for a head without objectness the rows that may score above the floor."""
    has_objectness = run.objectness.channels > 0
    source = open_field(outputs, run.objectness if has_objectness else run.scores, image)
    count = call(run.sieve, 0, (source, run.logits, conf if has_objectness else floor, start, stop, room[0], room[1]))
    weights, sifted = room.weights, 0
    if has_objectness:
        fetch_rows(outputs, run.objectness, image, part(room.rows, 0, count), weights)
        logits, threshold = run.logits, cast(conf, weights)
        for turn in range(count):
            weight = cast(squash(weights[turn], True), weights) if logits else weights[turn]
            room.rows[sifted], weights[sifted] = room.rows[turn], weight
            sifted += weight > threshold
        count = sifted
    return Passed(part(room.rows, 0, count), room.marks, part(weights, 0, sifted))


@expanded
def _decode(outputs: Outputs, run: Record, image: int, rows: Span, distinct: Span, boxes: Span) -> None:
    """The boxes of one run's candidates. If `distinct` is given, a row may have several, and is decoded once."""
    count = 0
    for turn in range(len(rows) if len(distinct) else 0):
        count += turn > 0 and rows[turn] != rows[turn - 1]
        distinct[count] = rows[turn]
    call(run.decode, 0, (outputs, run, image, part(distinct, 0, count + 1) if len(distinct) else rows, boxes))
    for turn in range(len(rows) - 1 if len(distinct) else 0, 0, -1):
        put_box(boxes, turn, box_at(boxes, count))
        count -= rows[turn] != rows[turn - 1]


@expanded
def _add_labels(
    labels: Span, head_rows: int, rotated: bool, rows: tuple[int, int], found: Found, boxes: Span, count: int
) -> int:
    """Rule 3: label k is row `head_rows + k`, and scores 1."""
    for label in range(len(labels) // 5):
        cls, row = int64(labels[5 * label]), head_rows + label
        if rows[0] <= row < rows[1] and found.floor < 1 and found.thresholds[cls] < 1:
            found.scores[count], found.classes[count], found.rows[count] = 1, cls, row
            box = box_at(part(labels, 5 * label + 1, 4), 0)
            put_box(boxes, count, box if rotated else corners(box[0], box[1], box[2], box[3], boxes))
            count += 1
    return count


@Kernel
def select(
    outputs: Outputs, runs: Any, image: int, thresholds: np.ndarray, labels: np.ndarray, selection: Selection
) -> tuple[Arrays, int]:
    """The candidates, and how it ended. `thresholds` sets the precision. `labels` are rows of class and box."""
    start, stop, conf, floor, multi_label, most = selection
    size, ends = stop - start, np.empty(len(runs) + 1, np.int64)
    scratch = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, thresholds.dtype)
    sifting = Passed(span(scratch[0]), span(scratch[1]), span(scratch[2]))

    room = size * LABELS_PER_ROW if multi_label else size
    while True:  # If the room falls short, the second time it is known.
        total = room + len(labels)
        scores, classes, rows = np.empty(total, thresholds.dtype), np.empty(total, np.int32), np.empty(total, np.int32)
        rules = span(thresholds), cast(floor, span(scores)), len(runs) > 0 and runs[0].logits, multi_label
        found = Found(span(scores), span(classes), span(rows), rules[0], rules[1], rules[2], rules[3])
        count = span(ends)[0] = 0
        for number in range(len(runs)):
            run = runs[number]
            first = start if start > run.first_row else run.first_row
            last = stop if stop < run.first_row + run.rows else run.first_row + run.rows
            if first < last and count != BAD_CLASS:
                passed = _sift(outputs, run, image, first, last, conf, floor, sifting)
                count = call(run.offer, 0, (open_field(outputs, run.scores, image), passed, found, count))
            span(ends)[number + 1] = count
        if count <= room or count > most:
            break
        room = count

    status = BAD_CLASS if count == BAD_CLASS else TOO_MANY if count > most else DONE
    count = count if status == DONE else 0
    boxes, head_rows = np.empty((count + len(labels), 4), thresholds.dtype), 0
    for number in range(len(runs) if status == DONE else 0):
        run, first, length = runs[number], span(ends)[number], span(ends)[number + 1] - span(ends)[number]
        if length:
            distinct = part(sifting.rows, 0, size if multi_label else 0)
            own_boxes = part(span(boxes), 4 * first, 4 * length)
            _decode(outputs, run, image, part(found.rows, first, length), distinct, own_boxes)
        head_rows = run.first_row + run.rows
    if status == DONE and len(labels):
        count = _add_labels(span(labels), head_rows, runs[0].rotated, (start, stop), found, span(boxes), count)
    keep_alive((scratch, ends))
    return (boxes[:count], scores[:count], classes[:count], rows[:count]), status
