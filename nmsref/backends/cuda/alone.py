"""Suppression by one block for each image. It takes any number of candidates, with no help from the host."""

import numpy as np

from nmsref.backends.cuda.job import (
    FOUND,
    KEPT,
    RANKED,
    UNFINISHED,
    Job,
    box_at,
    candidate,
    counter,
    overlapping,
    overlaps_kept,
    put_box,
    report,
)
from nmsref.backends.cuda.kernel import kernel
from nmsref.backends.cuda.rank import rank_next
from nmsref.backends.cuda.settle import Board, clear_verdicts, keep, make_edge, most_edges, set_up, settle, words_for
from nmsref.backends.cuda.target import (
    RUN,
    THREADS,
    TILE,
    WORD,
    cuda,
    device,
    divide,
    int64,
    own_image,
    own_thread,
    steps,
)

_WORDS = TILE // WORD
_WORDS_AND_ONE = _WORDS + 1
_EDGES = most_edges(TILE)
_CORNERS = 4 * TILE


@device
def _suppress_tile(job: Job, image: int, ranked: np.ndarray, start: int, size: int, kept: int) -> int:
    """Decide `size` candidates from `ranked[start]`, and return how many the image has kept then."""
    boxes = cuda.shared.array(_CORNERS, np.float32, alignment=16)
    groups = cuda.shared.array(TILE, np.int64, alignment=16)
    edges = cuda.shared.array(_EDGES, np.int64)
    edge_count = cuda.shared.array(1, np.int32)
    board = Board(
        cuda.shared.array(TILE, np.uint32),
        cuda.shared.array(TILE, np.uint8),
        cuda.shared.array(TILE, np.uint8),
        cuda.shared.array(_WORDS, np.uint32),
        cuda.shared.array(_WORDS_AND_ONE, np.uint32),
    )
    thread = own_thread()
    for place in steps(thread, TILE, THREADS):
        set_up(board, place, 0, place >= size)
        if place < size:
            box, groups[place] = candidate(job, image, ranked[start + place])
            put_box(boxes, place, box)
    if thread == 0:
        edge_count[0] = 0
    cuda.syncthreads()

    # One task is a candidate against one word of this tile, and against a share of those kept before.
    places = words_for(size) * WORD
    for task in steps(thread, (_WORDS if kept else words_for(size)) * places, THREADS):
        word, place = divide(task, places)
        if place < size:
            box, group = box_at(boxes, place), groups[place]
            if overlaps_kept(job, image, box, group, kept, word, _WORDS):
                board.beaten[place] = True
            else:
                better = place - word * WORD
                mask = overlapping(job, box, group, boxes, groups, word * WORD, better, job.settings.iou_thres)
                if word == place // WORD:
                    board.inner[place] = mask
                elif mask:
                    edges[cuda.atomic.add(edge_count, 0, 1)] = make_edge(place, word, mask)
    clear_verdicts(board, size, THREADS)
    cuda.syncthreads()

    settle(board, size, edges, 0, int64(edge_count[0]), THREADS)
    return keep(job, image, board, ranked, start, size, kept, THREADS, False)


@kernel(THREADS)
def suppress_alone(job: Job, patience: int) -> None:
    """Go on from the best chunk, if that was settled: rank a run of candidates, settle it tile by tile, and repeat.

    An image is left unfinished if it lacks room, or after `patience` candidates.
    """
    ranked = cuda.shared.array(RUN, np.int64)
    image = own_image()
    found, done, kept = counter(job, image, FOUND), counter(job, image, RANKED), counter(job, image, KEPT)
    limit = min(found, job.settings.max_nms)
    fits = found <= job.key_room and min(limit, job.settings.max_det) <= job.kept_room
    floor = job.ranked[image * job.ranked_room + done - 1] if done else int64(-1)

    while fits and done < min(limit, patience) and kept < job.kept_room:
        count = min(rank_next(job, image, floor, found - done, ranked), limit - done)
        floor = ranked[count - 1]
        for start in steps(0, count, TILE):
            if kept < job.kept_room:
                kept = _suppress_tile(job, image, ranked, start, min(count - start, TILE), kept)
        done += count
    finished = fits and (done == limit or kept == job.kept_room)
    if own_thread() == 0:
        report(job, image, kept if finished else UNFINISHED)
