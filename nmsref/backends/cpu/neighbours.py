"""Listing the candidates that overlap one, for the stages that do more with them than strike them out."""

from typing import Any, NamedTuple

from nmsref.backends.cpu.grid import Grid, box_at, find_runs
from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.simd.bitwise import int64, lowest_bit
from nmsref.backends.cpu.simd.lanes import WIDTH, bits
from nmsref.backends.cpu.simd.spans import Span, cast, part
from nmsref.backends.cpu.table import Scene, Table, fill, overlapping, place_by_cell, pruning, ranked_table, work_space


class Index(NamedTuple):
    table: Table
    grid: Grid
    runs: Span
    threshold: float
    place_of: Span
    """By candidate; and `candidate_at` is its inverse."""
    candidate_at: Span
    seen_from: Span
    found: Span


@inline
def index_space(scene: Scene) -> int:
    """The int64 items of scratch space for `build_index`, which are also enough for sorting."""
    total = len(scene.boxes) // 4
    return 4 * total + work_space(total, scene.boxes)


@stage
def build_index(scene: Scene, keys: Span, threshold: float, scratch: Span) -> Index:
    """Index the candidates that `keys` name, for overlaps above `threshold`."""
    total = len(scene.boxes) // 4
    place_of, candidate_at, seen_from = (
        part(scratch, 0, total),
        part(scratch, total, total),
        part(scratch, 2 * total, total),
    )
    ranked, room = ranked_table(scene, keys, part(scratch, 4 * total, len(scratch) - 4 * total))
    grid = place_by_cell(ranked, pruning(ranked, threshold), room)
    fill(ranked, room)
    for rank in range(len(keys)):
        candidate, place = keys[rank] & INDEX_MASK, room.places[rank]
        place_of[candidate], candidate_at[place], seen_from[rank] = place, candidate, -1
    return Index(
        room.table, grid, room.runs, threshold, place_of, candidate_at, seen_from, part(scratch, 3 * total, total)
    )


@inline
def neighbours(index: Index, candidate: int) -> Span:
    """The others in its group that overlap `candidate` above the threshold, each once. Ask once per candidate."""
    place = index.place_of[candidate]
    index.seen_from[place] = candidate
    return overlapped(index, candidate, box_at(index.table.boxes, place), index.table.groups[place])


@stage
def overlapped(index: Index, candidate: int, box: tuple[Any, Any, Any, Any], group: int) -> Span:
    """As `neighbours`, for a candidate that need not be in the index. If it is, it may be listed too."""
    table, count = index.table, 0
    limit = cast(index.threshold, table.boxes)
    for run in range(0, find_runs(index.grid, box, group, index.runs), 2):
        block = int64(index.runs[run])
        while block < index.runs[run + 1]:
            hits = bits(overlapping(table, block, box, group, limit))
            while hits:
                other = block + lowest_bit(hits)
                hits &= hits - 1
                index.found[count] = index.candidate_at[other]
                count += index.seen_from[other] != candidate  # Runs may repeat a box.
                index.seen_from[other] = candidate
            block += WIDTH
    return part(index.found, 0, count)
