"""Rule 8: ordering keys. Every thread of a block calls the device functions here together."""

from typing import Any

import numpy as np

from nmsref.backends.cuda.job import FOUND, LAST_KEY, RANKED, Job, counter, four_items, set_counter
from nmsref.backends.cuda.kernel import kernel
from nmsref.backends.cuda.target import (
    CHUNK,
    FAN_IN,
    LIGHT_THREADS,
    RUN,
    TEAM,
    THREADS,
    cuda,
    device,
    int64,
    own_block,
    own_image,
    own_thread,
    steps,
    uint32,
)

DIGIT_BITS = 7
BINS = 1 << DIGIT_BITS
FEWEST_IN_CHUNK = CHUNK * 5 // 8
"""The best chunk may be this short, which spares passes over the keys. It is enough for 300 detections of a photo."""


@device
def _count_better(keys: Any, key: int, first: int, count: int, step: int) -> int:
    better = uint32(0)
    for other in steps(first, count, step):
        better = uint32(better + uint32(keys[other] < key))
    return int64(better)


@device
def sort_in_block(keys: Any, count: int) -> None:
    """Sort the first `count` keys in shared memory: a few by counting, and more in a bitonic network."""
    thread = own_thread()
    if count <= THREADS:
        key = keys[min(thread, count - 1)]
        place = _count_better(keys, key, 0, count if thread < count else 0, 1)
        cuda.syncthreads()
        if thread < count:
            keys[place] = key
        cuda.syncthreads()
        return
    size = int64(1)
    while size < count:
        size *= 2
    for place in steps(count + thread, size, THREADS):
        keys[place] = LAST_KEY
    cuda.syncthreads()
    width = 2
    while width <= size:
        gap = width >> 1
        while gap:
            for pair in steps(thread, size >> 1, THREADS):
                low = 2 * pair - (pair & (gap - 1))
                first, second = keys[uint32(low)], keys[uint32(low + gap)]
                if (first > second) == (low & width == 0):
                    keys[uint32(low)], keys[uint32(low + gap)] = second, first
            cuda.syncthreads()
            gap >>= 1
        width *= 2


@device
def find_ceiling(job: Job, image: int, floor: int, fewest: int, most: int) -> int:
    """A ceiling such that `fewest` to `most` keys lie above `floor` and up to it. More than `most` are above `floor`.

    A radix select: count the keys by their next digit, take whole bins while they fit, and look inside the next.
    """
    bins = cuda.shared.array(BINS, np.int32)
    thread, found = own_thread(), counter(job, image, FOUND)
    prefix, taken, shift = int64(0), int64(0), int64(63)
    while taken < fewest:
        for digit in steps(thread, BINS, THREADS):
            bins[digit] = 0
        cuda.syncthreads()
        for place in steps(thread, found, 4 * THREADS):
            for key in four_items(job.keys, image * job.key_room, place, found, THREADS):
                if key > floor and key >> shift == prefix:
                    cuda.atomic.add(bins, (key >> (shift - DIGIT_BITS)) & (BINS - 1), 1)
        cuda.syncthreads()
        digit = 0
        while taken + bins[digit] <= most:
            taken += bins[digit]
            digit += 1
        cuda.syncthreads()
        prefix, shift = prefix << DIGIT_BITS | digit, shift - DIGIT_BITS
    return (prefix << shift) - 1


@device
def rank_next(job: Job, image: int, floor: int, remaining: int, ranked: Any) -> int:
    """Of the `remaining` keys above `floor`, sort the best into `ranked` and return how many those are."""
    filled = cuda.shared.array(1, np.int32)
    thread, found = own_thread(), counter(job, image, FOUND)
    if thread == 0:
        filled[0] = 0
    cuda.syncthreads()
    ceiling = find_ceiling(job, image, floor, RUN // 2, RUN) if remaining > RUN else LAST_KEY
    for place in steps(thread, found, 4 * THREADS):
        for key in four_items(job.keys, image * job.key_room, place, found, THREADS):
            if floor < key <= ceiling:
                ranked[cuda.atomic.add(filled, 0, 1)] = key
    cuda.syncthreads()
    count = int64(filled[0])
    sort_in_block(ranked, count)
    return count


@kernel(THREADS)
def rank_best_chunk(job: Job, blocks: int) -> None:
    """Sort up to a chunk of the best keys. Each block collects them all, and places its share by counting."""
    best = cuda.shared.array(CHUNK, np.int64)
    own = cuda.shared.array(CHUNK, np.uint16)
    filled = cuda.shared.array(2, np.int32)
    counts = cuda.shared.array(THREADS, np.int32)
    image, block, thread = own_image(), own_block(), own_thread()
    found = counter(job, image, FOUND)
    if found > job.key_room or block >= found:
        return
    if thread == 0:
        filled[0] = filled[1] = 0
    cuda.syncthreads()
    ceiling = find_ceiling(job, image, int64(-1), FEWEST_IN_CHUNK, CHUNK) if found > CHUNK else LAST_KEY
    for first in steps(thread, found, 4 * THREADS):
        place = first
        for key in four_items(job.keys, image * job.key_room, first, found, THREADS):
            if 0 <= key <= ceiling:
                slot = cuda.atomic.add(filled, 0, 1)
                best[slot] = key
                if place & (blocks - 1) == block:  # `blocks` is a power of two.
                    own[cuda.atomic.add(filled, 1, 1)] = slot
            place += THREADS
    cuda.syncthreads()

    count, own_count = int64(filled[0]), int64(filled[1])
    for first in steps(0, own_count, THREADS // TEAM):
        turn = first + thread // TEAM
        key = best[own[min(turn, own_count - 1)]]
        counts[thread] = _count_better(best, key, thread % TEAM, count if turn < own_count else 0, TEAM)
        cuda.syncthreads()
        if thread % TEAM == 0 and turn < own_count:
            place = int64(0)
            for member in steps(TEAM):
                place += counts[thread + member]
            job.ranked[image * job.ranked_room + place] = key
        cuda.syncthreads()
    if block == 0 and thread == 0:
        set_counter(job, image, RANKED, min(count, job.settings.max_nms))


@kernel(THREADS)
def sort_runs(job: Job) -> None:
    """Sort each `RUN` of the keys into `ranked`."""
    run = cuda.shared.array(RUN, np.int64)
    image, thread, start = own_image(), own_thread(), own_block() * RUN
    found = counter(job, image, FOUND)
    count = min(found - start, RUN)
    if start == 0 and thread == 0:
        set_counter(job, image, RANKED, min(found, job.settings.max_nms))
    if count > 0:
        for place in steps(thread, count, THREADS):
            run[place] = job.keys[image * job.key_room + start + place]
        cuda.syncthreads()
        sort_in_block(run, count)
        for place in steps(thread, count, THREADS):
            job.ranked[image * job.ranked_room + start + place] = run[place]


@kernel(LIGHT_THREADS)
def merge_runs(job: Job, length: int) -> None:
    """Merge each `FAN_IN` sorted runs of `length` keys into `ranked`: a key's place is the number of smaller ones."""
    image, place = own_image(), own_block() * LIGHT_THREADS + own_thread()
    count, keys = counter(job, image, FOUND), image * job.key_room
    if place < count:
        key = job.keys[keys + place]
        first = target = place & -(length * FAN_IN)  # Both are powers of two.
        for start in steps(first, min(first + length * FAN_IN, count), length):
            low, high = start, min(start + length, count)
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if job.keys[keys + middle] < key else (low, middle)
            target += low - start
        job.ranked[image * job.ranked_room + target] = key
