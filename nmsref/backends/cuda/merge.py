"""Rule 12: one thread per detection averages the candidates that overlap it."""

import math
from typing import Any

import numpy as np

from nmsref.backends.cuda.job import (
    BLOCKS_DONE,
    FOUND,
    KEPT,
    LAST_KEY,
    Job,
    add_to_counter,
    box_at,
    candidate,
    corners,
    counter,
    lowest_bit,
    overlapping,
    put_box,
    report,
    score_of,
)
from nmsref.backends.cuda.kernel import kernel
from nmsref.backends.cuda.rank import find_ceiling
from nmsref.backends.cuda.target import (
    THREADS,
    WORD,
    cuda,
    device,
    float32,
    int64,
    own_block,
    own_image,
    own_thread,
    steps,
)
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
    thread, first, total = own_thread(), image * job.kept_room, int64(0)
    for start in steps(0, kept, THREADS):
        source = first + min(start + thread, kept - 1)
        moving = start + thread < kept and job.kept_groups[source] != ALONE
        stays[thread], key, box = moving, job.kept_keys[source], box_at(job.kept_corners, source)
        cuda.syncthreads()
        target = first + total
        for other in steps(THREADS):
            target += int64(stays[other]) if other < thread else 0
            total += int64(stays[other])
        if moving:
            job.kept_keys[target] = key
            put_box(job.kept_corners, target, box)
        cuda.syncthreads()
    if thread == 0:
        report(job, image, total)


@kernel(THREADS)
def merge(job: Job) -> None:
    boxes = cuda.shared.array(_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(THREADS, np.int64)
    keys = cuda.shared.array(THREADS, np.int64)
    image, thread, start = own_image(), own_thread(), own_block() * THREADS
    found, kept, settings = counter(job, image, FOUND), counter(job, image, KEPT), job.settings
    if start >= kept or not settings.fewest_merged <= found <= settings.most_merged:
        return
    ceiling = LAST_KEY
    if found > settings.max_nms:
        ceiling = find_ceiling(job, image, int64(-1), settings.max_nms, settings.max_nms)

    active = start + thread < kept
    slot = image * job.kept_room + (start + thread if active else start)
    own_key, box = job.kept_keys[slot], box_at(job.kept_boxes, slot)
    own, group, zero = corners(job, image, own_key), job.kept_groups[slot], float32(0)
    weights, others = (score_of(own_key), zero), 0
    x1, y1, x2, y2 = (own[0], zero), (own[1], zero), (own[2], zero), (own[3], zero)

    for first in steps(0, found, THREADS):
        keys[thread] = job.keys[image * job.key_room + min(first + thread, found - 1)]
        other, groups[thread] = candidate(job, image, keys[thread])
        put_box(boxes, thread, other)
        cuda.syncthreads()
        for offset in steps(0, min(found - first, THREADS) if active else 0, WORD):
            hits = overlapping(job, box, group, boxes, groups, offset, found - first - offset, settings.merge_thres)
            while hits:
                key = keys[offset + lowest_bit(hits)]
                hits &= hits - 1
                if key <= ceiling and key != own_key:
                    others += 1
                    weights = _add(weights, score_of(key))
                    share, other = score_of(key) / weights[0], corners(job, image, key)
                    x1, y1 = _towards(x1, other[0], share), _towards(y1, other[1], share)
                    x2, y2 = _towards(x2, other[2], share), _towards(y2, other[3], share)
        cuda.syncthreads()

    if active and not others:
        job.kept_groups[slot] = ALONE
    elif active and math.isfinite(weights[0]):
        put_box(job.kept_corners, slot, (x1[0], y1[0], x2[0], y2[0]))

    if settings.redundant:  # The last block to finish sees every block's marks, which saves a launch.
        cuda.threadfence()
        cuda.syncthreads()  # For other blocks: this one is not done until all its threads are.
        last = thread == 0 and add_to_counter(job, image, BLOCKS_DONE, 1) == (kept - 1) // THREADS
        cuda.threadfence()
        if cuda.syncthreads_or(np.int32(last)):
            _drop_the_lonely(job, image, kept)
