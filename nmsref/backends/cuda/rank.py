"""Rule 8: ordering keys. Every thread of a block calls the device functions here together."""

from typing import Any

import numpy as np

from nmsref.backends.cuda.job import COUNTERS, FOUND, LAST_KEY, Job
from nmsref.backends.cuda.launch import kernel
from nmsref.backends.cuda.target import FAN_IN, LIGHT_THREADS, RUN, THREADS, cuda, device, int64

DIGIT_BITS = 7
BINS = 1 << DIGIT_BITS


@device
def sort_in_block(keys: Any, count: int) -> None:
    """A bitonic sort of the first `count` keys in shared memory. The caller's writes need no barrier before it."""
    thread, size = int64(cuda.threadIdx.x), int64(1)
    while size < count:
        size *= 2
    for place in range(count + thread, size, THREADS):
        keys[place] = LAST_KEY
    cuda.syncthreads()
    width = 2
    while width <= size:
        gap = width >> 1
        while gap:
            for pair in range(thread, size >> 1, THREADS):
                low = 2 * pair - (pair & (gap - 1))
                first, second = keys[low], keys[low + gap]
                if (first > second) == (low & width == 0):
                    keys[low], keys[low + gap] = second, first
            cuda.syncthreads()
            gap >>= 1
        width *= 2


@device
def _key_or_none(job: Job, image: int, place: int, found: int) -> int:
    key = job.keys[image * job.key_room + min(place, found - 1)]
    return key if place < found else int64(-1)


@device
def _four_keys(job: Job, image: int, place: int, found: int) -> tuple[int, int, int, int]:
    """This thread's next keys, loaded together; -1, which is under every floor, past the end."""
    first, second = _key_or_none(job, image, place, found), _key_or_none(job, image, place + THREADS, found)
    third = _key_or_none(job, image, place + 2 * THREADS, found)
    return first, second, third, _key_or_none(job, image, place + 3 * THREADS, found)


@device
def find_ceiling(job: Job, image: int, floor: int, fewest: int, most: int) -> int:
    """A ceiling such that `fewest` to `most` keys lie above `floor` and up to it. More than `most` are above `floor`.

    A radix select: count the keys by their next digit, take whole bins while they fit, and look inside the next.
    """
    bins = cuda.shared.array(BINS, np.int32)
    thread, found = int64(cuda.threadIdx.x), job.counters[COUNTERS * image + FOUND]
    prefix, taken, shift = int64(0), int64(0), int64(63)
    while taken < fewest:
        for digit in range(thread, BINS, THREADS):
            bins[digit] = 0
        cuda.syncthreads()
        for place in range(thread, found, 4 * THREADS):
            for key in _four_keys(job, image, place, found):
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
    thread = int64(cuda.threadIdx.x)
    if thread == 0:
        filled[0] = 0
    cuda.syncthreads()
    ceiling = find_ceiling(job, image, floor, RUN // 2, RUN) if remaining > RUN else LAST_KEY
    found = job.counters[COUNTERS * image + FOUND]
    for place in range(thread, found, 4 * THREADS):
        for key in _four_keys(job, image, place, found):
            if floor < key <= ceiling:
                ranked[cuda.atomic.add(filled, 0, 1)] = key
    cuda.syncthreads()
    count = int64(filled[0])
    sort_in_block(ranked, count)
    return count


@kernel(THREADS)
def sort_runs(job: Job, _: int) -> None:
    """Sort each `RUN` keys in place."""
    run = cuda.shared.array(RUN, np.int64)
    image, thread, start = int64(cuda.blockIdx.z), int64(cuda.threadIdx.x), int64(cuda.blockIdx.x) * RUN
    count = min(job.counters[COUNTERS * image + FOUND] - start, RUN)
    if count > 0:
        for place in range(thread, count, THREADS):
            run[place] = job.keys[image * job.key_room + start + place]
        sort_in_block(run, count)
        for place in range(thread, count, THREADS):
            job.keys[image * job.key_room + start + place] = run[place]


@kernel(LIGHT_THREADS)
def merge_runs(job: Job, length: int) -> None:
    """Merge each `FAN_IN` sorted runs of `length` into the spare keys: a key's place is the number of smaller ones."""
    image, place = int64(cuda.blockIdx.z), int64(cuda.blockIdx.x) * LIGHT_THREADS + cuda.threadIdx.x
    count, keys = job.counters[COUNTERS * image + FOUND], image * job.key_room
    if place < count:
        key = job.keys[keys + place]
        first = target = place - place % (length * FAN_IN)
        for start in range(first, min(first + length * FAN_IN, count), length):
            low, high = start, min(start + length, count)
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if job.keys[keys + middle] < key else (low, middle)
            target += low - start
        job.spare_keys[keys + target] = key
