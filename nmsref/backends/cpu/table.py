"""Candidates copied into a table that vectors can scan: in rank order, by class, or by grid cell."""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.grid import Grid, box_at, build, grid_space, put_box, run_space
from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.rank import INDEX_MASK, counting_sort, sort_space
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, load, load_boxes, splat, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, item_size, part, prefetch, retyped
from nmsref.backends.overlap import IOS, overlap

DEAD = -1
"""In place of a group: padding, or a candidate that is suppressed."""


AHEAD = 16
"""Large tables are visited at random, so a box is fetched this many ranks before its turn."""

Comparison = tuple[int, float, float]
"""The overlap measure, its threshold (exact in the boxes' dtype), and the class offset."""


class Scene(NamedTuple):
    """The candidates of one image, and how their classes are kept apart."""

    boxes: Span
    classes: Span
    """Empty if classes do not matter."""
    offset: float
    """If not 0, classes are moved apart by this much and form one group."""
    measure: int


class Table(NamedTuple):
    """Boxes and their groups, padded so that 16 can be read from any place."""

    boxes: Span
    groups: Span
    measure: int


class Room(NamedTuple):
    """Scratch space for a second table of the same boxes, and for the index that describes it."""

    table: Table
    places: Span
    """The place in `table` of each rank."""
    edges: Span
    runs: Span


@inline
def _table_space(count: int, boxes: Span) -> int:
    return (count + WIDTH) * (4 * item_size(boxes) + 4) // 8 + 1


@inline
def class_bins(count: int) -> int:
    """A power of two: enough for most class lists, but few beside the candidates, since each must be cleared."""
    return 128 if count < 8192 else 2048


@inline
def _edge_space(count: int) -> int:
    return max(grid_space(count), class_bins(count) + 2)


@inline
def work_space(count: int, boxes: Span) -> int:
    """The int64 items of scratch space for ranking and indexing `count` candidates."""
    index = (count + _edge_space(count) + run_space(count)) // 2 + 1
    return max(sort_space(count), 2 * _table_space(count, boxes) + index)


@inline
def _empty_table(scratch: Span, count: int, scene: Scene) -> Table:
    padded, like = count + WIDTH, scene.boxes
    boxes = part(retyped(scratch, cast(0, like)), 0, 4 * padded)
    groups = part(retyped(scratch, np.int32(0)), padded * item_size(like), padded)
    store(groups, count, splat(np.int32(DEAD)))
    for column in range(4):  # Leftover bits could be subnormal numbers, which are slow.
        store(boxes, 4 * count + column * WIDTH, splat(cast(0, like)))
    return Table(boxes, groups, scene.measure)


@stage
def ranked_table(scene: Scene, keys: Span, scratch: Span) -> tuple[Table, Room]:
    """The candidates that `keys` name, in that order, and the rest of the scratch space."""
    count = len(keys)
    table = _empty_table(scratch, count, scene)
    for rank in steps(count):
        index, ahead = keys[rank] & INDEX_MASK, keys[min(rank + AHEAD, count - 1)] & INDEX_MASK
        prefetch(scene.boxes, 4 * ahead)
        x1, y1, x2, y2 = box_at(scene.boxes, index)
        group = scene.classes[index] if len(scene.classes) else 0
        if scene.offset:
            shift = cast(group, scene.boxes) * cast(scene.offset, scene.boxes)
            x1, y1, x2, y2, group = x1 + shift, y1 + shift, x2 + shift, y2 + shift, 0
        put_box(table.boxes, rank, (x1, y1, x2, y2))
        table.groups[rank] = group

    used, edge_count = _table_space(count, scene.boxes), _edge_space(count)
    second = _empty_table(part(scratch, used, used), count, scene)
    rest = retyped(part(scratch, 2 * used, len(scratch) - 2 * used), np.int32(0))
    runs = part(rest, count + edge_count, run_space(count))
    return table, Room(second, part(rest, 0, count), part(rest, count, edge_count), runs)


@stage
def fill(ranked: Table, room: Room) -> None:
    """Copy each box to its place in `room.table`."""
    for rank in steps(len(room.places)):
        place, ahead = room.places[rank], room.places[min(rank + AHEAD, len(room.places) - 1)]
        prefetch(room.table.boxes, 4 * ahead)
        prefetch(room.table.groups, ahead)
        put_box(room.table.boxes, place, box_at(ranked.boxes, rank))
        room.table.groups[place] = ranked.groups[rank]


@stage
def place_by_class(ranked: Table, room: Room) -> int:
    """Bin by group, in rank order within a bin -> the number of pairs that share a bin.

    Group g is in bin `g % class_bins(count)`, and bin b ends at `room.edges[b + 1]`.
    """
    bins = class_bins(len(room.places))
    for rank in steps(len(room.places)):
        room.places[rank] = ranked.groups[rank] & (bins - 1)
    counting_sort(room.places, part(room.edges, 0, bins + 2))
    pairs = 0
    for each in range(bins):
        size = int64(room.edges[each + 1] - room.edges[each])
        pairs += size * size
    return pairs // 2


@inline
def pruning(table: Table, threshold: float) -> float:
    """An IoU that every pair over `threshold` exceeds. DIoU is at most the IoU; IoS only says that they meet."""
    return 0.0 if table.measure == IOS else threshold


@inline
def place_by_cell(ranked: Table, threshold: float, room: Room) -> Grid:
    return build(ranked.boxes, ranked.groups, threshold, room.places, part(room.edges, 0, grid_space(len(room.places))))


@inline
def overlapping(table: Table, start: int, box: tuple[Any, Any, Any, Any], group: int, threshold: Any) -> Lanes:
    """Which of the 16 boxes from `start` are in `group` and overlap `box` above the threshold."""
    winner = splat(box[0]), splat(box[1]), splat(box[2]), splat(box[3])
    return (overlap(table.measure, winner, load_boxes(table.boxes, 4 * start)) > threshold) & (
        load(table.groups, start) == group
    )
