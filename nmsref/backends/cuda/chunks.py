"""Suppression by the whole GPU, a chunk of ranked candidates at a time: all blocks compare, then one settles."""

import numpy as np

from nmsref.backends.cuda import grid
from nmsref.backends.cuda.job import (
    EDGES,
    KEPT,
    RANKED,
    Job,
    add_to_counter,
    candidate,
    counter,
    overlapping,
    put_box,
    report,
    set_counter,
)
from nmsref.backends.cuda.kernel import kernel
from nmsref.backends.cuda.settle import Board, clear_verdicts, keep, make_edge, set_up, settle, words_for
from nmsref.backends.cuda.target import (
    CHUNK,
    LIGHT_THREADS,
    MOST_THREADS,
    SLICES,
    WORD,
    cuda,
    device,
    int64,
    own_block,
    own_image,
    own_share,
    own_thread,
    steps,
)

_WORDS = CHUNK // WORD
_WORDS_AND_ONE = _WORDS + 1
_STAGE_CORNERS = 4 * LIGHT_THREADS
_STAGE_EDGES = LIGHT_THREADS // WORD * LIGHT_THREADS


@device
def _chunk_size(job: Job, image: int, start: int) -> int:
    """It is 0 or less if there are no more candidates, or no room for more detections."""
    return min(counter(job, image, RANKED) - start, CHUNK if counter(job, image, KEPT) < job.kept_room else 0)


@kernel(LIGHT_THREADS)
def compare_chunk(job: Job, start: int) -> None:
    """Compare each candidate of a chunk with those that were kept before it, and with the better ones in it."""
    boxes = cuda.shared.array(_STAGE_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(LIGHT_THREADS, np.int64, alignment=16)
    edges = cuda.shared.array(_STAGE_EDGES, np.int64)
    edge_count = cuda.shared.array(1, np.int32)
    first_edge = cuda.shared.array(1, np.int64)
    image, block, own_slice = own_image(), own_block(), own_share()
    thread, size, kept = own_thread(), _chunk_size(job, image, start), counter(job, image, KEPT)
    if block * LIGHT_THREADS >= size or (own_slice > block and not kept):
        return
    place, keys = block * LIGHT_THREADS + thread, image * job.ranked_room + start
    box, group = candidate(job, image, job.ranked[keys + min(place, size - 1)])
    beaten = place < size and kept > 0 and grid.is_beaten(job, image, box, group, kept, own_slice)
    if beaten:
        job.beaten[image * job.chunk_room + place] = True

    # The better candidates pass through shared memory in stages, and so do the edges on their way out.
    for first in steps(own_slice * LIGHT_THREADS, block * LIGHT_THREADS + 1, SLICES * LIGHT_THREADS):
        other, groups[thread] = candidate(job, image, job.ranked[keys + min(first + thread, size - 1)])
        put_box(boxes, thread, other)
        if thread == 0:
            edge_count[0] = 0
        cuda.syncthreads()
        for offset in steps(0, LIGHT_THREADS if place < size and not beaten else 0, WORD):
            word = (first + offset) // WORD
            mask = overlapping(job, box, group, boxes, groups, offset, place - word * WORD, job.settings.iou_thres)
            if word == place // WORD:
                job.inner[image * job.chunk_room + place] = mask
            elif mask:
                edges[cuda.atomic.add(edge_count, 0, 1)] = make_edge(place, word, mask)
        cuda.syncthreads()
        count = int64(edge_count[0])
        if thread == 0 and count:
            first_edge[0] = image * job.edge_room + add_to_counter(job, image, EDGES, count)
        cuda.syncthreads()
        for edge in steps(thread, count, LIGHT_THREADS):
            job.edges[first_edge[0] + edge] = edges[edge]


@kernel(MOST_THREADS)
def settle_chunk(job: Job, start: int) -> None:
    board = Board(
        cuda.shared.array(CHUNK, np.uint32),
        cuda.shared.array(CHUNK, np.uint8),
        cuda.shared.array(CHUNK, np.uint8),
        cuda.shared.array(_WORDS, np.uint32),
        cuda.shared.array(_WORDS_AND_ONE, np.uint32),
    )
    image, thread = own_image(), own_thread()
    size, kept, edge_count = _chunk_size(job, image, start), counter(job, image, KEPT), counter(job, image, EDGES)
    if size > 0:
        more_follow = job.cell_count > 0 and start + size < counter(job, image, RANKED)
        for place in steps(thread, words_for(size) * WORD, MOST_THREADS):
            entry = image * job.chunk_room + place
            set_up(board, place, job.inner[entry], place >= size or job.beaten[entry] != 0)
            job.beaten[entry] = False
        clear_verdicts(board, size, MOST_THREADS)
        cuda.syncthreads()
        settle(board, size, job.edges, image * job.edge_room, edge_count, MOST_THREADS)
        kept = keep(
            job, image, board, job.ranked, image * job.ranked_room + start, size, kept, MOST_THREADS, more_follow
        )
    if thread == 0 and (size > 0 or start == 0):
        set_counter(job, image, EDGES, 0)
        report(job, image, kept)
