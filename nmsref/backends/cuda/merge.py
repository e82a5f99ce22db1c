"""Rule 12: one thread per detection averages the candidates that overlap it."""

import math
from typing import Any

import numpy as np

from nmsref.backends.cuda.job import (
    BLOCKS_DONE,
    COUNTERS,
    FOUND,
    INDEX_MASK,
    KEPT,
    LAST_KEY,
    Job,
    add_to_counter,
    box_at,
    candidate,
    corners,
    overlapping,
    put_box,
    row_and_class,
    score_of,
)
from nmsref.backends.cuda.launch import kernel
from nmsref.backends.cuda.rank import find_ceiling
from nmsref.backends.cuda.target import THREADS, WORD, cuda, device, float32, int64
from nmsref.backends.overlap import mul

Sum = tuple[Any, Any]
"""A float32 sum and its rounding error so far (Kahan). Small GPUs are very slow in float64."""

ALONE = -1
"""In place of a group: no other candidate went into this detection."""

_CORNERS = 4 * THREADS


@device
def _add(total: Sum, term: Any) -> Sum:
    corrected = term - total[1]
    result = total[0] + corrected
    return result, (result - total[0]) - corrected


@device
def _towards(mean: Sum, value: Any, share: Any) -> Sum:
    """A running mean, which unlike a sum of products cannot overflow."""
    return _add(mean, mul(value - mean[0], share))


@device
def _drop_the_lonely(job: Job, image: int, kept: int) -> None:
    """Close the gaps that detections marked `ALONE` leave."""
    stays = cuda.shared.array(THREADS, np.uint8)
    thread, first, width = int64(cuda.threadIdx.x), image * job.kept_room, 6 + job.nm
    total = int64(0)
    for start in range(0, kept, THREADS):
        source = first + min(start + thread, kept - 1)
        moving = start + thread < kept and job.kept_groups[source] != ALONE
        stays[thread], row = moving, job.rows[source]
        cuda.syncthreads()
        target = first + total
        for other in range(THREADS):
            target += int64(stays[other]) if other < thread else 0
            total += int64(stays[other])
        if moving:
            job.rows[target] = row
        for column in range(width):
            value = job.detections[source * width + column] if moving else float32(0)
            cuda.syncthreads()
            if moving:
                job.detections[target * width + column] = value
    if thread == 0:
        job.counters[COUNTERS * image + KEPT] = total


@kernel(THREADS)
def merge(job: Job, _: int) -> None:
    boxes = cuda.shared.array(_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(THREADS, np.int64)
    keys = cuda.shared.array(THREADS, np.int64)
    image, thread, start = int64(cuda.blockIdx.z), int64(cuda.threadIdx.x), int64(cuda.blockIdx.x) * THREADS
    found, kept = job.counters[COUNTERS * image + FOUND], job.counters[COUNTERS * image + KEPT]
    if start >= kept or not job.fewest_merged <= found <= job.most_merged:
        return
    ceiling = find_ceiling(job, image, int64(-1), job.max_nms, job.max_nms) if found > job.max_nms else LAST_KEY

    active = start + thread < kept
    slot = image * job.kept_room + (start + thread if active else start)
    out, row = slot * (6 + job.nm), job.rows[slot]
    box, group, own = box_at(job.kept_boxes, slot), job.kept_groups[slot], corners(job, image, row)
    index, zero = row * job.class_count + int64(job.detections[out + 5]), float32(0)
    weights, others = (job.detections[out + 4], zero), 0
    x1, y1, x2, y2 = (own[0], zero), (own[1], zero), (own[2], zero), (own[3], zero)

    for first in range(0, found, THREADS):
        keys[thread] = job.keys[image * job.key_room + min(first + thread, found - 1)]
        other, groups[thread] = candidate(job, image, keys[thread])
        put_box(boxes, 4 * thread, other)
        cuda.syncthreads()
        for offset in range(0, min(found - first, THREADS) if active else 0, WORD):
            hits = overlapping(job, box, group, boxes, groups, offset, found - first - offset, job.merge_thres)
            while hits:
                key = keys[offset + int64(cuda.ffs(np.uint32(hits))) - 1]
                hits &= hits - 1
                if key <= ceiling and key & INDEX_MASK != index:
                    others += 1
                    weights = _add(weights, score_of(key))
                    share, other = score_of(key) / weights[0], corners(job, image, row_and_class(job, key)[0])
                    x1, y1 = _towards(x1, other[0], share), _towards(y1, other[1], share)
                    x2, y2 = _towards(x2, other[2], share), _towards(y2, other[3], share)
        cuda.syncthreads()

    if active and not others:
        job.kept_groups[slot] = ALONE
    elif active and math.isfinite(weights[0]):
        put_box(job.detections, out, (x1[0], y1[0], x2[0], y2[0]))

    if job.redundant:  # The last block to finish sees every block's marks, which saves a launch.
        cuda.threadfence()
        cuda.syncthreads()  # For other blocks: this one is not done until all its threads are.
        last = thread == 0 and add_to_counter(job, image, BLOCKS_DONE, 1) == (kept - 1) // THREADS
        cuda.threadfence()
        if cuda.syncthreads_or(np.int32(last)):
            _drop_the_lonely(job, image, kept)
