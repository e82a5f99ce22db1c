"""Rules 10, 11 and 13 for a stretch of ranked candidates whose overlaps are known, by one block.

Greedy suppression looks serial, but most verdicts wait for nothing: a candidate is dropped once a better one that
overlaps it is kept, and kept once all of those are dropped. Applying that to all candidates at once, round after
round, gives the greedy result in as many rounds as the longest chain, typically three or four.

Bit i of `masks[word, candidate]` says that the better candidate `word * WORD + i` overlaps it. Bit i of
`summaries[1 + entry, candidate]` says that mask `entry * WORD + i` is not 0; other masks are never read.
`summaries[0, candidate]` is not 0 if a candidate kept before this stretch overlaps it.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.job import Job, candidate, corners, put_box, read, row_and_class, score_of
from nmsref.backends.cuda.target import CHUNK, THREADS, WORD, cuda, device, float32, int64
from nmsref.backends.overlap import mul

_WORDS = CHUNK // WORD


class Overlaps(NamedTuple):
    """`masks` and `summaries` as flat arrays from the given starts, with rows of `stride` candidates."""

    masks: Any
    mask_start: int
    summaries: Any
    summary_start: int
    stride: int


def summary_rows(candidates: int) -> int:
    return 1 + -(-candidates // WORD**2)


@device
def note_earlier_keeper(overlaps: Overlaps, place: int) -> None:
    cuda.atomic.or_(overlaps.summaries, overlaps.summary_start + place, np.uint32(1))


@device
def note_mask(overlaps: Overlaps, place: int, word: int, mask: int) -> None:
    if mask:
        overlaps.masks[overlaps.mask_start + word * overlaps.stride + place] = mask
        entry = overlaps.summary_start + (1 + word // WORD) * overlaps.stride + place
        cuda.atomic.or_(overlaps.summaries, entry, np.uint32(1 << word % WORD))


@device
def _verdict(overlaps: Overlaps, place: int, kept: Any, dropped: Any) -> tuple[bool, bool]:
    """Whether a kept candidate overlaps this one, and whether an undecided one does."""
    beaten, waiting = int64(overlaps.summaries[overlaps.summary_start + place]), int64(0)
    for entry in range(place // WORD**2 + 1):
        words = int64(overlaps.summaries[overlaps.summary_start + (1 + entry) * overlaps.stride + place])
        while words and not beaten:
            word = entry * WORD + int64(cuda.ffs(np.uint32(words))) - 1
            words &= words - 1
            mask = int64(overlaps.masks[overlaps.mask_start + word * overlaps.stride + place])
            beaten |= mask & int64(kept[word])
            waiting |= mask & ~int64(dropped[word])
    return beaten != 0, waiting != 0


@device
def _write_detection(job: Job, image: int, slot: int, key: int) -> None:
    slot += image * job.kept_room
    box, job.kept_groups[slot] = candidate(job, image, key)
    put_box(job.kept_boxes, 4 * slot, box)
    row, cls = row_and_class(job, key)
    job.rows[slot] = row
    if job.head:
        out, source = slot * (6 + job.nm), image * job.image_stride + row * job.row_stride
        put_box(job.detections, out, corners(job, image, row))
        job.detections[out + 4], job.detections[out + 5] = score_of(key), float32(cls)
        weight = read(job, job.encoding, source + 4 * job.column_stride) if job.first_class == 5 else float32(1)
        for extra in range(job.nm):
            column = job.first_class + job.class_count + extra
            job.detections[out + 6 + extra] = mul(read(job, job.encoding, source + column * job.column_stride), weight)


@device
def settle(job: Job, image: int, overlaps: Overlaps, keys: Any, start: int, count: int, kept_before: int) -> int:
    """Decide `count` candidates from `keys[start]`, write out those kept, and return the image's new total."""
    kept = cuda.shared.array(_WORDS, np.uint32)
    dropped = cuda.shared.array(_WORDS, np.uint32)
    now_kept = cuda.shared.array(_WORDS, np.uint32)
    now_dropped = cuda.shared.array(_WORDS, np.uint32)
    thread, words = int64(cuda.threadIdx.x), (count + WORD - 1) // WORD
    for word in range(thread, words, THREADS):
        kept[word] = dropped[word] = now_kept[word] = now_dropped[word] = 0
    cuda.syncthreads()

    unsettled = True
    while unsettled:
        undecided = False
        for place in range(thread, count, THREADS):
            word, bit = place // WORD, np.uint32(1 << place % WORD)
            if not (kept[word] | dropped[word]) & bit:
                beaten, waiting = _verdict(overlaps, place, kept, dropped)
                if beaten:
                    cuda.atomic.or_(now_dropped, word, bit)
                elif waiting:
                    undecided = True
                else:
                    cuda.atomic.or_(now_kept, word, bit)
        unsettled = cuda.syncthreads_or(np.int32(undecided)) != 0
        for word in range(thread, words, THREADS):
            kept[word], dropped[word] = now_kept[word], now_dropped[word]
        cuda.syncthreads()

    total, counted = kept_before, int64(0)
    for place in range(thread, count, THREADS):
        while counted < place // WORD:
            total += int64(cuda.popc(kept[counted]))
            counted += 1
        bits, own = int64(kept[counted]), 1 << place % WORD
        slot = total + int64(cuda.popc(np.uint32(bits & (own - 1))))
        if bits & own and slot < job.kept_room:
            _write_detection(job, image, slot, keys[start + place])
    for word in range(counted, words):
        total += int64(cuda.popc(kept[word]))
    return min(total, job.kept_room)
