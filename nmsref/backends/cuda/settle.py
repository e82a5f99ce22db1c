"""Rules 10 and 11 for a stretch of ranked candidates whose overlaps are known, by one block.

Greedy suppression looks serial, but most verdicts wait for nothing: a candidate is dropped once a better one that
overlaps it is kept, and kept once all of those are dropped. Each round applies that to all candidates at once between
words, and then in order within each word. A round therefore settles at least one whole word, however long a chain is.

An edge is one int64: a candidate's place, an earlier word, and the mask of those in that word that overlap it.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cuda import grid
from nmsref.backends.cuda.job import Job, candidate, corners, four_items, put_box
from nmsref.backends.cuda.target import (
    WORD,
    ballot,
    cuda,
    device,
    int64,
    own_thread,
    steps,
    uint32,
)

WHOLE_WORD = (1 << WORD) - 1

_WORD_SHIFT, _PLACE_SHIFT = 32, 48


class Board(NamedTuple):
    """A block's shared arrays. The first three have an entry for each candidate."""

    inner: Any
    """The mask of the better candidates in its own word that overlap it."""
    beaten: Any
    """Whether a kept candidate outside its word overlaps it."""
    waiting: Any
    """The last round in which an undecided candidate outside its word overlapped it."""
    kept: Any
    """A bit for each candidate."""
    dropped: Any
    """The same, with one word to spare."""


def most_edges(candidates: int) -> int:
    words = -(-candidates // WORD)
    return WORD * words * (words - 1) // 2


@device
def make_edge(place: int, word: int, mask: int) -> int:
    return place << _PLACE_SHIFT | word << _WORD_SHIFT | mask


@device
def set_up(board: Board, place: int, inner: int, beaten: bool) -> None:
    """Call this for every place up to the end of the last word. Those past the candidates are beaten."""
    board.inner[place], board.beaten[place], board.waiting[place] = inner, beaten, 0


@device
def _follow(board: Board, edge: int, turn: int) -> bool:
    """Tell the edge's candidate what is known of the others -> whether the edge may have more to tell later."""
    place, word, mask = edge >> _PLACE_SHIFT & 0x7FFF, edge >> _WORD_SHIFT & 0xFFFF, edge & WHOLE_WORD
    if int64(board.dropped[place // WORD]) >> place % WORD & 1:
        return False
    if mask & int64(board.kept[word]):
        board.beaten[place] = True
        return False
    if mask & ~int64(board.dropped[word]):
        board.waiting[place] = turn
        return True
    return False


@device
def _settle_word(board: Board, word: int, turn: int) -> bool:
    """By one warp, with a thread for each candidate: decide all that can be -> whether that is all of them."""
    kept, dropped, place = board.kept[word], board.dropped[word], word * WORD + own_thread() % WORD
    if kept | dropped == WHOLE_WORD:
        return True
    better, beaten, waiting = board.inner[place], board.beaten[place] != 0, board.waiting[place] == turn
    changed = True
    while changed:
        dropped = ballot(beaten | (uint32(better & kept) != 0))
        now_kept = ballot((not beaten) & (not waiting) & (uint32(better & ~dropped) == 0))
        changed, kept = now_kept != kept, now_kept
    cuda.syncwarp()  # A ballot does not order the reads above before this write.
    if place == word * WORD:
        board.kept[word], board.dropped[word] = kept, dropped
    return kept | dropped == WHOLE_WORD


@device
def words_for(count: int) -> int:
    return int64(uint32(count + WORD - 1)) // WORD


@device
def clear_verdicts(board: Board, count: int, threads: int) -> None:
    for word in steps(own_thread(), words_for(count), threads):
        board.kept[word] = board.dropped[word] = 0


@device
def settle(board: Board, count: int, edges: Any, start: int, edge_count: int, threads: int) -> None:
    """Decide `count` candidates. Their edges begin at `edges[start]`, and are used up."""
    thread, turn, unsettled = own_thread(), int64(0), True
    while unsettled:
        turn += 1
        # Each thread has every `threads`th edge, and closes up those that it still needs.
        needed = thread
        for first in steps(thread, edge_count, 4 * threads):
            for edge in four_items(edges, start, first, edge_count, threads):
                if edge >= 0 and _follow(board, edge, turn):
                    edges[start + needed] = edge
                    needed += threads
        edge_count = needed
        cuda.syncthreads()
        undecided = False
        for word in steps(thread // WORD, words_for(count), threads // WORD):
            undecided |= not _settle_word(board, word, turn)
        unsettled = cuda.syncthreads_or(np.int32(undecided)) != 0


@device
def keep(
    job: Job, image: int, board: Board, keys: Any, start: int, count: int, kept_before: int, threads: int, indexed: bool
) -> int:
    """Append those of the `count` candidates from `keys[start]` that were kept, and return the image's new total.

    If `indexed`, they also go into the grid, for later chunks to find.
    """
    thread, words = own_thread(), words_for(count)
    in_earlier_words = board.dropped  # Its work is done.
    for word in steps(thread, words + 1, threads):
        total = uint32(0)
        for earlier in steps(word):
            total = uint32(total + uint32(cuda.popc(board.kept[earlier])))
        in_earlier_words[word] = total
    cuda.syncthreads()
    for place in steps(thread, count, threads):
        bits, own = int64(board.kept[place // WORD]), 1 << place % WORD
        slot = kept_before + int64(in_earlier_words[place // WORD]) + int64(cuda.popc(uint32(bits & (own - 1))))
        if bits & own and slot < job.kept_room:
            key, target = keys[start + place], image * job.kept_room + slot
            plain, (box, group) = corners(job, image, key), candidate(job, image, key)
            job.kept_keys[target], job.kept_groups[target] = key, group
            put_box(job.kept_corners, target, plain)
            put_box(job.kept_boxes, target, box)
            if indexed:
                grid.insert(job, image, slot, box, group)
    return min(kept_before + int64(in_earlier_words[words]), job.kept_room)
