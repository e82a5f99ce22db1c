"""The argument that every kernel takes, and reading candidates through it.

A candidate is one non-negative int64 key: 32 bits that fall as the score rises, above `row * classes + class`.
Keys are unique, so the order in which threads append them cannot affect a tie.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.kernel import Doubles, Flags, Floats, Int32s, Int64s, Words
from nmsref.backends.cuda.target import (
    WORD,
    as_array,
    at,
    cuda,
    device,
    divide,
    float32,
    int64,
    steps,
    uint32,
)
from nmsref.backends.overlap import IOU, mul, overlap

INDEX_BITS = 31
INDEX_MASK = (1 << INDEX_BITS) - 1
LAST_KEY = (1 << 63) - 1

COUNTERS = 16
"""The room for one image's counters, which are these."""
FOUND, RANKED, KEPT, EDGES, BLOCKS_DONE, BAD_CLASSES, LONGEST_CELL, X_LEVELS, _, Y_LEVELS, _, HIGH_SCORES = range(12)

UNFINISHED = -1
"""In place of the number kept: this image needs more room or the whole GPU."""
BAD_CLASS = -2
"""In place of the number kept: a finished detection names no class."""
HIGH_SCORE = -3
"""In place of the number kept: a score is no probability."""

NO_GROUPS, BY_CLASS, BY_ROW = range(3)
"""Only candidates of one group meet: all are in one, or it follows from the class, or it is given for each row."""

Box = tuple[Any, Any, Any, Any]


class Settings(NamedTuple):
    """What the head and the options come to."""

    iou_thres: float
    measure: int = IOU
    grouping: int = NO_GROUPS
    offset: float = 0.0
    max_nms: int = INDEX_MASK
    max_det: int = INDEX_MASK

    class_count: int = 1
    nm: int = 0
    conf_thres: float = 0.0
    least_logit: float = 0.0
    """No score of a logit up to this passes `conf_thres`."""
    highest_score: float = math.inf
    multi_label: int = False
    has_thresholds: int = False
    has_class_groups: int = False
    weighted_extras: int = False

    form: int = 0
    logits: int = False
    unit_x: float = 1.0
    unit_y: float = 1.0
    level_count: int = 1
    keypoint_size: int = 0
    keypoint_gain: float = 0.0
    keypoint_shift: float = 0.0
    keypoint_logits: int = False

    merges: int = False
    merge_thres: float = 0.0
    fewest_merged: int = 0
    most_merged: int = INDEX_MASK
    redundant: int = False


class Job(NamedTuple):
    """One call's scratch space. Each image has an equal share of every array but the tables."""

    # The tables, which `begin` fills: see begin.py.
    mailbox: Int64s
    """The address at which the host awaits each image's count, or 0."""
    addresses: Int64s
    levels: Int64s
    anchors: Doubles
    thresholds: Floats
    class_groups: Int32s
    frames: Floats

    # What `begin` clears.
    counters: Int64s
    beaten: Flags
    cell_heads: Int32s
    cell_sizes: Int32s

    # What is written before it is read.
    boxes: Floats
    """The corners of each row that has a candidate."""
    row_groups: Int64s
    keys: Int64s
    ranked: Int64s
    inner: Words
    edges: Int64s
    links: Int32s
    kept_keys: Int64s
    kept_corners: Floats
    kept_boxes: Floats
    """As they are compared: with the class offset."""
    kept_groups: Int64s

    row_room: int
    key_room: int
    ranked_room: int
    chunk_room: int
    edge_room: int
    kept_room: int
    cell_count: int
    settings: Settings


@device
def counter(job: Job, image: int, which: int) -> int:
    return job.counters[COUNTERS * image + which]


@device
def set_counter(job: Job, image: int, which: int, value: int) -> None:
    job.counters[COUNTERS * image + which] = value


@device
def add_to_counter(job: Job, image: int, which: int, amount: int) -> int:
    """Add atomically, and return the value before."""
    return cuda.atomic.add(as_array(job.counters, COUNTERS * (image + 1)), COUNTERS * image + which, amount)


@device
def raise_counter(job: Job, image: int, which: int, value: int) -> None:
    """Make it at least `value`, atomically."""
    if value > counter(job, image, which):
        cuda.atomic.max(as_array(job.counters, COUNTERS * (image + 1)), COUNTERS * image + which, value)


@device
def report(job: Job, image: int, kept: int) -> None:
    """Record how many are kept. If the host is waiting, write that and the candidates' count straight to its memory."""
    set_counter(job, image, KEPT, kept)
    if job.mailbox[0]:
        verdict = HIGH_SCORE if counter(job, image, HIGH_SCORES) else kept
        at(job.mailbox[0] + 16 * image, np.int64)[0] = BAD_CLASS if counter(job, image, BAD_CLASSES) else verdict
        at(job.mailbox[0] + 16 * image + 8, np.int64)[0] = counter(job, image, FOUND)


@device
def bits_of(value: Any) -> int:
    return int64(float32(value).view(np.uint32))


@device
def from_bits(bits: int) -> Any:
    return uint32(bits).view(np.float32)


@device
def make_key(score: Any, index: int) -> int:
    pattern = bits_of(score) if score != float32(0) else int64(0)
    return (pattern if pattern >> 31 else pattern ^ 0x7FFFFFFF) << INDEX_BITS | index


@device
def score_of(key: int) -> Any:
    """For a head, where every score is positive."""
    return from_bits((key >> INDEX_BITS) ^ 0x7FFFFFFF)


@device
def lowest_bit(mask: int) -> int:
    """The place of the lowest bit that is set among the first 32."""
    return int64((cuda.ffs(uint32(mask)) - 1) & 31)


@device
def row_and_class(job: Job, key: int) -> tuple[int, int]:
    return divide(key & INDEX_MASK, job.settings.class_count)


@device
def box_at(boxes: Any, place: int) -> Box:
    return boxes[4 * place], boxes[4 * place + 1], boxes[4 * place + 2], boxes[4 * place + 3]


@device
def put_box(boxes: Any, place: int, box: Box) -> None:
    boxes[4 * place], boxes[4 * place + 1], boxes[4 * place + 2], boxes[4 * place + 3] = box


@device
def corners(job: Job, image: int, key: int) -> Box:
    return box_at(job.boxes, image * job.row_room + row_and_class(job, key)[0])


@device
def candidate(job: Job, image: int, key: int) -> tuple[Box, int]:
    """The box that suppression compares, and its group."""
    box, (row, group) = corners(job, image, key), row_and_class(job, key)
    if job.settings.grouping == BY_ROW:
        return box, job.row_groups[row]
    if job.settings.has_class_groups:
        group = int64(job.class_groups[group])
    if job.settings.offset != float32(0):
        shift = mul(float32(group), job.settings.offset)
        box = box[0] + shift, box[1] + shift, box[2] + shift, box[3] + shift
    return box, group if job.settings.grouping == BY_CLASS else int64(0)


@device
def overlapping(job: Job, box: Box, group: int, boxes: Any, groups: Any, start: int, count: int, threshold: Any) -> int:
    """Bit i says whether box `start + i` is in `group` and overlaps `box` above the threshold, for i below `count`.

    A whole `WORD` of boxes must be readable.
    """
    if count <= 0:
        return int64(0)
    # Most pairs are apart. Finding the others takes no branch, so the loop unrolls and its loads overlap.
    near = uint32(0)
    for step in steps(WORD):
        other = box_at(boxes, start + step)
        touches = (box[0] < other[2]) & (other[0] < box[2]) & (box[1] < other[3]) & (other[1] < box[3])
        near = uint32(near | uint32(touches & (groups[start + step] == group)) << uint32(step))
    hits = waiting = uint32(int64(near) & ((1 << min(count, WORD)) - 1))
    while waiting:
        step = lowest_bit(waiting)
        waiting = uint32(waiting & (waiting - uint32(1)))
        if not overlap(job.settings.measure, box, box_at(boxes, start + step)) > threshold:
            hits = uint32(hits ^ uint32(1) << uint32(step))
    return int64(hits)


@device
def overlaps_kept(job: Job, image: int, box: Box, group: int, kept: int, share: int, shares: int) -> bool:
    """Whether one of the first `kept` detections suppresses `box`. Of `shares` threads, each looks at its own words."""
    for first in steps(share * WORD, kept, shares * WORD):
        start = image * job.kept_room + first
        if overlapping(job, box, group, job.kept_boxes, job.kept_groups, start, kept - first, job.settings.iou_thres):
            return True
    return False


@device
def _item_or_none(items: Any, start: int, first: int, place: int, end: int) -> int:
    item = items[start + (place if place < end else first)]  # A load with no branch before it.
    return item if place < end else int64(-1)


@device
def four_items(items: Any, start: int, place: int, end: int, step: int) -> tuple[int, int, int, int]:
    """Item `start + place` and the next three, `step` apart, or -1 from `end` on. The loads overlap."""
    second = _item_or_none(items, start, place, place + step, end)
    third = _item_or_none(items, start, place, place + 2 * step, end)
    return items[start + place], second, third, _item_or_none(items, start, place, place + 3 * step, end)
