"""Rule 12: replace each kept box by the score-weighted mean of the candidates that overlap it."""

import numpy as np

from nmsref.backends.cpu.bitwise import lowest_bit
from nmsref.backends.cpu.grid import box_at, find_runs, put_box
from nmsref.backends.cpu.jit import Kernel, stage
from nmsref.backends.cpu.lanes import WIDTH, bits
from nmsref.backends.cpu.rank import INDEX_MASK, make_keys, sort_front
from nmsref.backends.cpu.spans import Span, cast, part, span
from nmsref.backends.cpu.table import Scene, fill, overlapping, place_by_cell, ranked_table, work_space


@stage
def _merge(
    scene: Scene,
    scores: Span,
    kept: Span,
    threshold: float,
    max_nms: int,
    merged: Span,
    others: Span,
    arena: np.ndarray,
) -> None:
    total = len(scores)
    keys, index_at, place_of = (
        part(span(arena), 0, total),
        part(span(arena), total, total),
        part(span(arena), 2 * total, total),
    )
    seen_by = part(span(arena), 3 * total, total)
    scratch = part(span(arena), 4 * total, len(arena) - 4 * total)
    count = min(make_keys(scores, keys, scratch), max_nms)
    if count < total:
        sort_front(keys, count, scratch)
    ranked, room = ranked_table(scene, part(keys, 0, count), scratch)
    grid = place_by_cell(ranked, threshold, room)
    fill(ranked, room)
    table, places, runs = room.table, room.places, room.runs
    for rank in range(count):
        index = keys[rank] & INDEX_MASK
        index_at[places[rank]], place_of[index], seen_by[rank] = index, places[rank], -1

    limit = cast(threshold, scene.boxes)
    for slot in range(len(kept)):
        place = place_of[kept[slot]]
        box, group = box_at(table.boxes, place), table.groups[place]
        own = box_at(scene.boxes, kept[slot])
        weights = np.float64(scores[kept[slot]])
        x1, y1, x2, y2 = weights * own[0], weights * own[1], weights * own[2], weights * own[3]
        seen_by[place], others[slot] = slot, 0
        for run in range(0, find_runs(grid, box, group, threshold, runs), 2):
            for block in range(runs[run], runs[run + 1], WIDTH):
                hits = bits(overlapping(table, block, box, group, limit))
                while hits:
                    member = block + lowest_bit(hits)
                    hits &= hits - 1
                    if seen_by[member] != slot:  # Runs may repeat a box.
                        seen_by[member] = slot
                        others[slot] += 1
                        weight, other = np.float64(scores[index_at[member]]), box_at(scene.boxes, index_at[member])
                        x1, y1 = x1 + weight * other[0], y1 + weight * other[1]
                        x2, y2 = x2 + weight * other[2], y2 + weight * other[3]
                        weights += weight
        x1, y1, x2, y2 = x1 / weights, y1 / weights, x2 / weights, y2 / weights
        if others[slot] and np.isfinite(x1) & np.isfinite(y1) & np.isfinite(x2) & np.isfinite(y2):
            own = cast(x1, merged), cast(y1, merged), cast(x2, merged), cast(y2, merged)
        put_box(merged, slot, own)


@Kernel
def merge(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    offset: float,
    threshold: float,
    max_nms: int,
    kept: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `kept`: the merged box, and how many other candidates went into it. No score is NaN."""
    merged, others = np.empty((len(kept), 4), boxes.dtype), np.empty(len(kept), np.int64)
    arena = np.empty(4 * len(scores) + work_space(len(scores), span(boxes)), np.int64)
    scene = Scene(span(boxes), span(classes), offset)
    _merge(scene, span(scores), span(kept), threshold, max_nms, span(merged), span(others), arena)
    return merged, others
