"""Rule 8: order candidates by score, sorting no further than is needed.

A candidate is one non-negative int64 key: 32 bits that fall as the score rises, above the candidate's index.
Keys are unique, so any sort is stable.
"""

from typing import Any

import numpy as np

from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.simd.bitwise import bit_count, bit_length, float_bits, int64
from nmsref.backends.cpu.simd.lanes import WIDTH, bits, load, splat, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, item_size, part, retyped

INDEX_BITS = 31
INDEX_MASK = (1 << INDEX_BITS) - 1

SMALL_BUCKET = 64
"""Up to this many keys are put in place by counting the smaller ones, without a branch that depends on the keys."""

MAX_BUCKET_BITS = 13
"""The counters of one pass stay in the first-level cache."""

_HALF = (1 << 32) - 1
_LAST = (1 << 63) - 1


@inline
def sort_space(count: int) -> int:
    """The int64 items of scratch space that sorting `count` keys takes."""
    return count + WIDTH + min(count, 1 << MAX_BUCKET_BITS) + 2 + count // SMALL_BUCKET + 1


@inline
def key_space(count: int) -> int:
    """The int64 items from the keys to the scratch space: an odd number of half pages.

    Sorting loads from one and stores to the other at nearly the same index. If those addresses are equal modulo 4096,
    x86 CPUs hold the load back, and the sort takes twice as long.
    """
    return (count + 255) // 512 * 512 + 256


@stage
def counting_sort(places: Span, edges: Span) -> None:
    """Replace each item's bin by its place in a stable order by bin. Bin b gets `edges[b]` to `edges[b + 1]`.

    `edges` has two more entries than there are bins.
    """
    for each in range(len(edges)):
        edges[each] = 0
    for index in range(len(places)):
        edges[places[index] + 2] += 1
    total = 0
    for each in range(len(edges)):
        total += edges[each]
        edges[each] = total
    for index in range(len(places)):
        each = places[index] + 1
        place = edges[each]
        edges[each] = place + 1
        places[index] = place


@inline
def _falling(score: Any) -> int:
    """64 bits that, unsigned, fall as the score rises."""
    pattern = float_bits(score)
    return pattern ^ (~(pattern >> 63) & _LAST)


@stage
def make_keys(scores: Span, keys: Span, scratch: Span) -> int:
    """Write a key for each score but NaN, and return how many there are."""
    zero = cast(0, scores)  # Adding it turns -0.0 into 0.0.
    missing = 0
    for index in range(len(scores)):
        keys[index] = ((_falling(scores[index] + zero) >> 32) & _HALF) << INDEX_BITS | index
        missing += scores[index] != scores[index]
    count = len(scores) - missing
    if missing:
        count = 0
        for index in range(len(scores)):
            keys[count] = keys[index]
            count += scores[index] == scores[index]

    if item_size(scores) == 8:
        # Half of a float64 fits in a key. Sort on that, sort each tie on the other half, and keep the rank.
        sort_front(part(keys, 0, count), count, scratch)
        start = 0
        for stop in steps(1, count + 1):
            if stop == count or keys[stop] >> INDEX_BITS != keys[start] >> INDEX_BITS:
                if stop - start > 1:
                    for place in steps(start, stop):
                        index = keys[place] & INDEX_MASK
                        keys[place] = (_falling(scores[index] + zero) & _HALF) << INDEX_BITS | index
                    sort_front(part(keys, start, stop - start), stop - start, scratch)
                start = stop
        for place in steps(count):
            keys[place] = place << INDEX_BITS | (keys[place] & INDEX_MASK)
    return count


@stage
def sort_front(keys: Span, needed: int, scratch: Span) -> None:
    """Put the `needed` smallest keys first, in order, and the rest after them in any order.

    Keys are spread over buckets that divide their range evenly. Large buckets are spread again, and buckets that
    start past `needed` are left alone.
    """
    count = len(keys)
    spread = part(scratch, 0, count + WIDTH)
    pending = part(scratch, len(spread), count // SMALL_BUCKET + 1)
    counters = part(scratch, len(spread) + len(pending), min(count, 1 << MAX_BUCKET_BITS) + 2)
    edges = retyped(counters, np.int32(0))

    pending[0] = count
    waiting = 1 if count > 1 else 0
    while waiting:
        waiting -= 1
        start, size = pending[waiting] >> 32, pending[waiting] & _HALF
        run = part(keys, start, size)

        lowest = highest = run[0]
        for place in range(size):
            lowest, highest = min(lowest, run[place]), max(highest, run[place])
        shift = max(bit_length(highest - lowest) - min(bit_length(size), MAX_BUCKET_BITS), 0)
        buckets = ((highest - lowest) >> shift) + 1

        for bucket in range(buckets + 2):
            edges[bucket] = 0
        for place in range(size):
            edges[((run[place] - lowest) >> shift) + 2] += 1
        total = 0
        for bucket in steps(2, buckets + 2):
            total += edges[bucket]
            edges[bucket] = total
        for place in range(size):
            key = run[place]
            bucket = ((key - lowest) >> shift) + 1
            edge = edges[bucket]
            edges[bucket] = edge + 1
            spread[edge] = key
        store(spread, size, splat(int64(_LAST)))

        # Bucket b is now spread[edges[b]:edges[b + 1]]. All that follows it is larger, so reading on is harmless.
        place = 0
        while place < size:
            key = spread[place]
            bucket = (key - lowest) >> shift
            first, stop = int64(edges[bucket]), int64(edges[bucket + 1])
            if start + first >= needed:
                break
            if stop - first <= SMALL_BUCKET:
                rank = first + bit_count(bits(load(spread, first) < key))
                first += WIDTH
                while first < stop:
                    rank += bit_count(bits(load(spread, first) < key))
                    first += WIDTH
                run[rank] = key
                place += 1
            else:
                pending[waiting] = (start + first) << 32 | (stop - first)
                waiting += 1
                for member in steps(first, stop):
                    run[member] = spread[member]
                place = stop
        for rest in steps(place, size):
            run[rest] = spread[rest]
