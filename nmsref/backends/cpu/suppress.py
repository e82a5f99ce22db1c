"""Rules 10 and 11: greedy suppression.

Candidates are visited best first. One that is still alive is kept, and strikes out all that it overlaps, 16 at a time.
So a suppressed candidate costs one load, and only kept ones search for neighbours.
"""

from typing import Any

import numpy as np

from nmsref.backends.cpu.grid import box_at, find_runs
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.rank import INDEX_MASK, key_space, make_keys, sort_front
from nmsref.backends.cpu.simd.allocation import INT64, empty
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.lanes import WIDTH, choose, load, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, part, span
from nmsref.backends.cpu.table import (
    DEAD,
    Comparison,
    Scene,
    Table,
    class_bins,
    fill,
    overlapping,
    place_by_cell,
    place_by_class,
    pruning,
    ranked_table,
    work_space,
)

UNINDEXED = 448
"""With up to this many rivals per candidate, comparing them all is quicker than building the grid."""

UNBINNED = 192
"""With up to this many candidates in all, even binning them by class does not pay."""

NEARLY_ALL = 0.875
"""A round that would take this share of the candidates that are left takes them all."""
MARGIN, MOST_GROWTH = 1.5, 8


@inline
def _strike(table: Table, start: int, stop: int, box: tuple[Any, Any, Any, Any], group: int, threshold: Any) -> None:
    # Whole blocks, so that a load always meets an earlier store exactly; a partial match stalls the CPU.
    block = int64(start) & -WIDTH
    while block < stop:
        hit = overlapping(table, block, box, group, threshold)
        store(table.groups, block, choose(hit, DEAD, load(table.groups, block)))
        block += WIDTH


@stage
def _sweep(scene: Scene, keys: Span, threshold: float, cap: int, scratch: Span) -> int:
    """Suppress among sorted `keys`, move those kept to the front, and return how many they are."""
    count, kept = len(keys), 0
    limit = cast(threshold, scene.boxes)
    table, room = ranked_table(scene, keys, scratch)
    classed = len(scene.classes) > 0 and not scene.offset
    binned = classed and count > UNBINNED and place_by_class(table, room) <= UNINDEXED * count

    if binned and cap >= count:  # Nothing ends early, so finish one class at a time, while it is in the cache.
        fill(table, room)
        stays = table.groups
        for place in steps(count):
            group = stays[place] = room.table.groups[place]
            if group != DEAD:
                stop = int64(room.edges[(group & (class_bins(count) - 1)) + 1])
                _strike(room.table, place + 1, stop, box_at(room.table.boxes, place), group, limit)
        for rank in steps(count):
            keys[kept] = keys[rank]
            kept += stays[room.places[rank]] != DEAD
        return kept

    if binned or count <= UNINDEXED:
        if binned:
            fill(table, room)
            table = room.table
        for rank in steps(count):
            place = int64(room.places[rank]) if binned else rank
            group = table.groups[place]
            if group != DEAD:
                keys[kept] = keys[rank]
                kept += 1
                if kept == cap:
                    break
                stop = int64(room.edges[(group & (class_bins(count) - 1)) + 1]) if binned else count
                _strike(table, place + 1, stop, box_at(table.boxes, place), group, limit)
        return kept

    grid = place_by_cell(table, pruning(table, threshold), room)
    fill(table, room)
    for rank in steps(count):
        place = int64(room.places[rank])
        group = room.table.groups[place]
        if group != DEAD:
            keys[kept] = keys[rank]
            kept += 1
            if kept == cap:
                break
            box = box_at(room.table.boxes, place)
            for run in steps(0, find_runs(grid, box, group, room.runs), 2):
                _strike(room.table, int64(room.runs[run]), int64(room.runs[run + 1]), box, group, limit)
    return kept


@inline
def _next_round(done: int, kept: int, cap: int) -> int:
    """The candidates that would fill the cap if as many of them were kept as so far, with a margin."""
    growth = MARGIN * (cap - kept) / kept
    return int64(done * (growth if growth < MOST_GROWTH else MOST_GROWTH)) + done // 4 + 1


@Kernel
def suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    comparison: Comparison,
    max_nms: int,
    cap: int,
    first_round: int,
) -> np.ndarray:
    """The indices kept, best first. `classes` is int32 and not negative.

    Only the best `first_round` candidates are ranked at first, in the hope that they fill the cap.
    """
    measure, threshold, offset = comparison
    scene = Scene(span(boxes), span(classes), offset, measure)
    keys_room, scratch_room = key_space(len(scores)), work_space(len(scores), scene.boxes)
    arena = empty(keys_room + scratch_room, INT64)
    keys, scratch = span(arena), part(span(arena), keys_room, scratch_room)
    count = make_keys(span(scores), keys, scratch)
    limit = min(count, max_nms)

    # keys[done - kept : done] are the keepers so far. Each round sweeps them again, followed by the next best.
    done = kept = 0
    step = first_round
    while done < limit and kept < cap:
        if step >= NEARLY_ALL * (limit - done):
            step = limit - done
        sort_front(part(keys, done, count - done), step, scratch)
        members = part(keys, done - kept, kept + step)
        kept = _sweep(scene, members, threshold, cap, scratch) if threshold < 1 else min(len(members), cap)
        done += step
        for back in range(1, kept + 1):
            keys[done - back] = members[kept - back]
        step = _next_round(done, kept, cap)

    indices = empty(kept, INT64)
    for slot in range(kept):
        span(indices)[slot] = arena[done - kept + slot] & INDEX_MASK  # This last use keeps the arena alive.
    return indices
