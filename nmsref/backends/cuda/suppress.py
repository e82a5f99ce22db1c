"""Suppression: one block per image while few survive, and the whole GPU for a crowd."""

import numpy as np

from nmsref.backends.cuda.job import COUNTERS, CROWDED, FOUND, KEPT, Job, box_at, candidate, overlapping, put_box
from nmsref.backends.cuda.launch import kernel
from nmsref.backends.cuda.rank import rank_next
from nmsref.backends.cuda.settle import Overlaps, note_earlier_keeper, note_mask, settle, summary_rows
from nmsref.backends.cuda.target import (
    CHUNK,
    LIGHT_THREADS,
    RUN,
    SLICES,
    THREADS,
    TILE,
    WORD,
    as_array,
    cuda,
    device,
    int64,
)

CHUNK_MASKS = CHUNK // WORD * CHUNK
CHUNK_SUMMARIES = summary_rows(CHUNK) * CHUNK

_TILE_WORDS = TILE // WORD
_TILE_MASKS = _TILE_WORDS * TILE
_TILE_SUMMARIES = summary_rows(TILE) * TILE
_TILE_CORNERS = 4 * TILE
_STAGE_CORNERS = 4 * LIGHT_THREADS


@kernel(THREADS)
def suppress_alone(job: Job, _: int) -> None:
    """Rank a run of candidates, settle it tile by tile, and go on until the cap. Or report the image as crowded."""
    ranked = cuda.shared.array(RUN, np.int64)
    boxes = cuda.shared.array(_TILE_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(TILE, np.int64, alignment=16)
    masks = cuda.shared.array(_TILE_MASKS, np.uint32)
    summaries = cuda.shared.array(_TILE_SUMMARIES, np.uint32)
    overlaps = Overlaps(masks, int64(0), summaries, int64(0), int64(TILE))
    image, thread = int64(cuda.blockIdx.z), int64(cuda.threadIdx.x)
    found = job.counters[COUNTERS * image + FOUND]
    limit = min(found, job.max_nms)
    crowded = found > job.key_room or min(limit, job.max_det) > job.kept_room

    done, kept, floor = int64(0), int64(0), int64(-1)
    while not crowded and done < limit and kept < job.kept_room:
        count = min(rank_next(job, image, floor, found - done, ranked), limit - done)
        floor = ranked[count - 1]
        for start in range(0, count, TILE):
            size = min(count - start, TILE)
            for place in range(thread, size, THREADS):
                box, groups[place] = candidate(job, image, ranked[start + place])
                put_box(boxes, 4 * place, box)
            for entry in range(thread, _TILE_SUMMARIES, THREADS):
                summaries[entry] = 0
            cuda.syncthreads()

            # One task is a candidate against one word of this tile, and against a share of those kept before.
            for task in range(thread, _TILE_MASKS, THREADS):
                word, place = task // TILE, task % TILE
                if place < size:
                    box, group = box_at(boxes, place), groups[place]
                    hits = int64(0)
                    for first in range(word * WORD, kept, TILE):
                        hits |= overlapping(
                            job,
                            box,
                            group,
                            job.kept_boxes,
                            job.kept_groups,
                            image * job.kept_room + first,
                            kept - first,
                            job.iou_thres,
                        )
                    if hits:
                        note_earlier_keeper(overlaps, place)
                    else:
                        better = place - word * WORD
                        hits = overlapping(job, box, group, boxes, groups, word * WORD, better, job.iou_thres)
                        note_mask(overlaps, place, word, hits)

            kept = settle(job, image, overlaps, ranked, start, size, kept)
            if kept == job.kept_room:
                break
        done += count
    if thread == 0:
        job.counters[COUNTERS * image + KEPT] = CROWDED if crowded else kept


@device
def _chunk(job: Job, image: int, start: int) -> tuple[Overlaps, int, int]:
    """The overlaps of the chunk of sorted keys from `start`, its size (0 once the cap is reached), and the kept."""
    summaries = as_array(job.summaries, (image + 1) * CHUNK_SUMMARIES)
    overlaps = Overlaps(job.masks, image * CHUNK_MASKS, summaries, image * CHUNK_SUMMARIES, int64(CHUNK))
    found, kept = job.counters[COUNTERS * image + FOUND], job.counters[COUNTERS * image + KEPT]
    return overlaps, min(min(found, job.max_nms) - start, CHUNK if kept < job.kept_room else 0), kept


@kernel(LIGHT_THREADS)
def compare_chunk(job: Job, start: int) -> None:
    """Compare each candidate of a chunk with all that were kept before it, and with the better ones in it."""
    boxes = cuda.shared.array(_STAGE_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(LIGHT_THREADS, np.int64, alignment=16)
    image, thread, block = int64(cuda.blockIdx.z), int64(cuda.threadIdx.x), int64(cuda.blockIdx.x)
    overlaps, size, kept = _chunk(job, image, start)
    if block * LIGHT_THREADS >= size:
        return
    place, keys = block * LIGHT_THREADS + thread, image * job.key_room + start
    box, group = candidate(job, image, job.keys[keys + min(place, size - 1)])

    # The others pass through shared memory in stages: those of the chunk, then those kept.
    for stage in range(int64(cuda.blockIdx.y), block + 1 + (kept + LIGHT_THREADS - 1) // LIGHT_THREADS, SLICES):
        in_chunk = stage <= block
        first = (stage if in_chunk else stage - block - 1) * LIGHT_THREADS
        if in_chunk:
            other, groups[thread] = candidate(job, image, job.keys[keys + min(first + thread, size - 1)])
        else:
            slot = image * job.kept_room + min(first + thread, kept - 1)
            other, groups[thread] = box_at(job.kept_boxes, slot), job.kept_groups[slot]
        put_box(boxes, 4 * thread, other)
        cuda.syncthreads()
        if place < size:
            for offset in range(0, LIGHT_THREADS, WORD):
                count = place - first - offset if in_chunk else WORD
                hits = overlapping(job, box, group, boxes, groups, offset, count, job.iou_thres)
                if in_chunk:
                    note_mask(overlaps, place, (first + offset) // WORD, hits)
                elif hits:
                    note_earlier_keeper(overlaps, place)
        cuda.syncthreads()


@kernel(THREADS)
def settle_chunk(job: Job, start: int) -> None:
    image, thread = int64(cuda.blockIdx.z), int64(cuda.threadIdx.x)
    overlaps, size, kept = _chunk(job, image, start)
    if size > 0:
        kept = settle(job, image, overlaps, job.keys, image * job.key_room + start, size, kept)
        for entry in range(thread, CHUNK_SUMMARIES, THREADS):
            overlaps.summaries[overlaps.summary_start + entry] = 0
        if thread == 0:
            job.counters[COUNTERS * image + KEPT] = kept
