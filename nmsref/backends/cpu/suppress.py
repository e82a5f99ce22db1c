"""Rules 10 and 11: greedy suppression.

Candidates are visited best first. One that is still alive is kept, and strikes out all that it overlaps, 16 at a time.
So a suppressed candidate costs one load, and only kept ones search the index.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.grid import Grid, box_at, build, find_runs, grid_space, put_box, run_space
from nmsref.backends.cpu.jit import Kernel, inline, stage
from nmsref.backends.cpu.lanes import WIDTH, Lanes, bits, choose, load, load_boxes, splat, store
from nmsref.backends.cpu.rank import INDEX_MASK, make_keys, sort_front, sort_space
from nmsref.backends.cpu.spans import Span, cast, item_size, part, prefetch, retyped, span
from nmsref.backends.overlap import iou

UNINDEXED = 512
"""Up to this many candidates, comparing with all of them is quicker than building the index."""

FIRST_ROUND = 6
"""With a cap, the first round ranks this many candidates for each detection wanted."""

DEAD = -1
"""In place of a group: the candidate is kept or suppressed already."""


class Scene(NamedTuple):
    """The candidates of one image, and how their classes are kept apart."""

    boxes: Span
    classes: Span
    """Empty if classes do not matter."""
    offset: float
    """If not 0, classes are moved apart by this much and form one group."""


class Table(NamedTuple):
    """Boxes and their groups, padded so that 16 can be read from any place."""

    boxes: Span
    groups: Span


@inline
def table_space(count: int, boxes: Span) -> int:
    """The int64 items that a table of `count` boxes takes."""
    return (count + WIDTH) * (4 * item_size(boxes) + 4) // 8 + 1


@inline
def work_space(count: int, boxes: Span) -> int:
    """The int64 items of scratch space for ranking and indexing `count` candidates."""
    return max(sort_space(count), 2 * table_space(count, boxes) + (count + grid_space(count) + run_space(count)) // 2 + 1)


@inline
def _empty_table(scratch: Span, count: int, like: Span) -> Table:
    padded = count + WIDTH
    boxes = part(retyped(scratch, cast(0, like)), 0, 4 * padded)
    groups = part(retyped(scratch, np.int32(0)), padded * item_size(like), padded)
    store(groups, count, splat(np.int32(DEAD)))
    for column in range(4):  # Leftover bits could be subnormal numbers, which are slow.
        store(boxes, 4 * count + column * WIDTH, splat(cast(0, like)))
    return Table(boxes, groups)


@stage
def ranked_table(scene: Scene, keys: Span, scratch: Span) -> Table:
    """The candidates that `keys` name, in that order."""
    table = _empty_table(scratch, len(keys), scene.boxes)
    for rank in range(len(keys)):
        index = keys[rank] & INDEX_MASK
        x1, y1, x2, y2 = box_at(scene.boxes, index)
        group = scene.classes[index] if len(scene.classes) else 0
        if scene.offset:
            shift = cast(group, scene.boxes) * cast(scene.offset, scene.boxes)
            x1, y1, x2, y2, group = x1 + shift, y1 + shift, x2 + shift, y2 + shift, 0
        put_box(table.boxes, rank, (x1, y1, x2, y2))
        table.groups[rank] = group
    return table


@stage
def indexed_table(ranked: Table, threshold: float, scratch: Span) -> tuple[Table, Grid, Span, Span]:
    """`ranked` in grid order -> that table, its grid, the place of each rank, and room for `find_runs`."""
    count = len(ranked.groups) - WIDTH
    used = table_space(count, ranked.boxes)
    table = _empty_table(part(scratch, used, used), count, ranked.boxes)
    rest = retyped(part(scratch, 2 * used, len(scratch) - 2 * used), np.int32(0))
    places = part(rest, 0, count)
    grid = build(ranked.boxes, ranked.groups, threshold, places, part(rest, count, grid_space(count)))
    for rank in range(count):
        put_box(table.boxes, places[rank], box_at(ranked.boxes, rank))
        table.groups[places[rank]] = ranked.groups[rank]
    return table, grid, places, part(rest, count + grid_space(count), run_space(count))


@inline
def overlapping(table: Table, start: int, box: tuple[Any, Any, Any, Any], group: int, threshold: Any) -> Lanes:
    """Which of the 16 boxes from `start` are in `group` and overlap `box` above the threshold."""
    winner = splat(box[0]), splat(box[1]), splat(box[2]), splat(box[3])
    return (iou(winner, load_boxes(table.boxes, 4 * start)) > threshold) & (load(table.groups, start) == group)


@inline
def _strike(table: Table, start: int, stop: int, box: tuple[Any, Any, Any, Any], group: int, threshold: Any) -> None:
    # Whole blocks, so that a load always meets an earlier store exactly; a partial match stalls the CPU.
    block = start & -WIDTH
    while block < stop:
        hit = overlapping(table, block, box, group, threshold)
        store(table.groups, block, choose(hit, DEAD, load(table.groups, block)))
        block += WIDTH


@stage
def _sweep(scene: Scene, keys: Span, threshold: float, cap: int, scratch: Span) -> int:
    """Suppress among sorted `keys`, move those kept to the front, and return how many they are."""
    count, kept = len(keys), 0
    limit = cast(threshold, scene.boxes)
    table = ranked_table(scene, keys, scratch)
    if count <= UNINDEXED:
        for rank in range(count):
            group = table.groups[rank]
            if group != DEAD:
                keys[kept] = keys[rank]
                kept += 1
                if kept == cap:
                    break
                _strike(table, rank + 1, count, box_at(table.boxes, rank), group, limit)
        return kept

    table, grid, places, runs = indexed_table(table, threshold, scratch)
    for rank in range(count):
        place = places[rank]
        group = table.groups[place]
        if group != DEAD:
            keys[kept] = keys[rank]
            kept += 1
            if kept == cap:
                break
            box = box_at(table.boxes, place)
            for run in range(0, find_runs(grid, box, group, threshold, runs), 2):
                _strike(table, runs[run], runs[run + 1], box, group, limit)
    return kept


@stage
def _keep(scene: Scene, scores: Span, threshold: float, max_nms: int, cap: int, arena: np.ndarray) -> np.ndarray:
    keys = part(span(arena), 0, len(scores))
    scratch = part(span(arena), len(scores), len(arena) - len(scores))
    count = make_keys(scores, keys, scratch)
    limit = min(count, max_nms)

    # keys[done - kept : done] are the keepers so far. Each round sweeps them again, followed by the next best.
    done = kept = 0
    step = FIRST_ROUND * cap
    while done < limit and kept < cap:
        step = min(step, limit - done)
        sort_front(part(keys, done, count - done), step, scratch)
        members = part(keys, done - kept, kept + step)
        kept = _sweep(scene, members, threshold, cap, scratch) if threshold < 1 else min(len(members), cap)
        done += step
        for back in range(1, kept + 1):
            keys[done - back] = members[kept - back]
        step = max(done // 2, 3 * (cap - kept) * done // (2 * kept))

    indices = np.empty(kept, np.int64)
    for slot in range(kept):
        span(indices)[slot] = keys[done - kept + slot] & INDEX_MASK
    return indices


@Kernel
def suppress(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, offset: float, threshold: float, max_nms: int, cap: int
) -> np.ndarray:
    """The indices kept, best first. `classes` is int32 and not negative; `threshold` is exact in the boxes' dtype."""
    count = len(scores)
    # One allocation: glibc keeps a single large block for the next call, but hands several back to the system.
    arena = np.empty(count + work_space(count, span(boxes)), np.int64)
    return _keep(Scene(span(boxes), span(classes), offset), span(scores), threshold, max_nms, min(cap, count), arena)
