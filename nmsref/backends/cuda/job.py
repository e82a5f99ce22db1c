"""The one argument that every kernel takes, and reading candidates through it.

A candidate is one non-negative int64 key: 32 bits that fall as the score rises, above `row * classes + class`.
Keys are unique, so the order in which threads append them cannot affect a tie.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.target import WORD, as_array, cuda, device, float32, int64
from nmsref.backends.overlap import IOU, mul, overlap

INDEX_BITS = 31
INDEX_MASK = (1 << INDEX_BITS) - 1
LAST_KEY = (1 << 63) - 1

FLOAT32, FLOAT16, BFLOAT16 = range(3)

FOUND, KEPT, BLOCKS_DONE = range(3)
COUNTERS = 3
CROWDED = -1
"""In place of the number kept: this image needs the whole GPU."""

Box = tuple[Any, Any, Any, Any]


class Job(NamedTuple):
    """Annotated fields are pointers to that dtype: addresses on a GPU, flat arrays in the simulator."""

    # Scratch space and results. Each image has an equal share of every array.
    counters: Annotated[Any, "int64"]
    keys: Annotated[Any, "int64"]
    kept_boxes: Annotated[Any, "float32"]
    kept_groups: Annotated[Any, "int64"]
    spare_keys: Annotated[Any, "int64"]
    masks: Annotated[Any, "uint32"]
    summaries: Annotated[Any, "uint32"]
    listed: Annotated[Any, "uint8"]
    detections: Annotated[Any, "float32"]
    rows: Annotated[Any, "int64"]
    key_room: int
    kept_room: int

    # The input, seen as both widths: a head, or the corner boxes of `nms` with their scores and classes.
    floats: Annotated[Any, "float32"]
    halves: Annotated[Any, "uint16"]
    scores: Annotated[Any, "float32"]
    classes: Annotated[Any, "int64"]

    row_count: int
    iou_thres: float
    separate: int
    """Whether classes form groups."""
    measure: int = IOU
    head: int = 0
    encoding: int = FLOAT32
    image_stride: int = 0
    row_stride: int = 4
    column_stride: int = 1
    first_class: int = 4
    class_count: int = 1
    nm: int = 0
    conf_thres: float = 0.0
    multi_label: int = 0
    filtered: int = 0
    """Whether `listed` applies."""
    offset: float = 0.0
    max_nms: int = INDEX_MASK
    max_det: int = INDEX_MASK
    merge_thres: float = 0.0
    fewest_merged: int = 0
    most_merged: int = INDEX_MASK
    redundant: int = 0


@device
def read(job: Job, encoding: int, index: int) -> Any:
    """One item of the input, widened to float32."""
    if encoding == FLOAT32:
        return job.floats[index]
    half = int64(job.halves[index])
    if encoding == BFLOAT16:
        return np.uint32(half << 16).view(np.float32)
    special = 0x70000000 if half & 0x7C00 == 0x7C00 else 0
    moved = np.uint32((half & 0x8000) << 16 | special | (half & 0x7FFF) << 13).view(np.float32)
    return mul(moved, float32(2.0**112))  # The difference in exponent bias. Exact, for subnormals too.


@device
def make_key(score: Any, index: int) -> int:
    pattern = int64(float32(score).view(np.uint32)) if score != float32(0) else int64(0)
    return (pattern if pattern >> 31 else pattern ^ 0x7FFFFFFF) << INDEX_BITS | index


@device
def score_of(key: int) -> Any:
    """For a head, where every score is positive."""
    return np.uint32((key >> INDEX_BITS) ^ 0x7FFFFFFF).view(np.float32)


@device
def row_and_class(job: Job, key: int) -> tuple[int, int]:
    row = (key & INDEX_MASK) // job.class_count
    return row, (key & INDEX_MASK) - row * job.class_count


@device
def corners(job: Job, image: int, row: int) -> Box:
    start, step = image * job.image_stride + row * job.row_stride, job.column_stride
    x, y = read(job, job.encoding, start), read(job, job.encoding, start + step)
    width, height = read(job, job.encoding, start + 2 * step), read(job, job.encoding, start + 3 * step)
    if not job.head:
        return x, y, width, height
    half_width, half_height = mul(width, float32(0.5)), mul(height, float32(0.5))
    return x - half_width, y - half_height, x + half_width, y + half_height


@device
def candidate(job: Job, image: int, key: int) -> tuple[Box, int]:
    """The box that suppression compares, and its group: only boxes of one group meet."""
    row, cls = row_and_class(job, key)
    box = corners(job, image, row)
    if job.offset != float32(0):
        shift = mul(float32(cls), job.offset)
        box = box[0] + shift, box[1] + shift, box[2] + shift, box[3] + shift
    if not job.separate:
        return box, int64(0)
    return box, cls if job.head else job.classes[row]


@device
def box_at(boxes: Any, place: int) -> Box:
    return boxes[4 * place], boxes[4 * place + 1], boxes[4 * place + 2], boxes[4 * place + 3]


@device
def put_box(boxes: Any, start: int, box: Box) -> None:
    boxes[start], boxes[start + 1], boxes[start + 2], boxes[start + 3] = box


@device
def overlapping(job: Job, box: Box, group: int, boxes: Any, groups: Any, start: int, count: int, threshold: Any) -> int:
    """Bit i says whether box `start + i` is in `group` and overlaps `box` above the threshold, for i below `count`.

    A whole `WORD` of boxes must be readable.
    """
    if count <= 0:
        return int64(0)
    # Most pairs are apart. Finding the others takes no branch, so the loop unrolls and its loads overlap.
    near = np.uint32(0)
    for step in range(WORD):
        other = box_at(boxes, start + step)
        touches = (box[0] < other[2]) & (other[0] < box[2]) & (box[1] < other[3]) & (other[1] < box[3])
        near = np.uint32(near | np.uint32(touches & (groups[start + step] == group)) << np.uint32(step))
    hits = waiting = int64(near) & ((1 << min(count, WORD)) - 1)
    while waiting:
        step = int64(cuda.ffs(np.uint32(waiting))) - 1
        waiting &= waiting - 1
        if not overlap(job.measure, box, box_at(boxes, start + step)) > threshold:
            hits ^= 1 << step
    return hits


@device
def add_to_counter(job: Job, image: int, counter: int, amount: int) -> int:
    """Add atomically, and return the value before."""
    return cuda.atomic.add(as_array(job.counters, COUNTERS * (image + 1)), COUNTERS * image + counter, amount)
