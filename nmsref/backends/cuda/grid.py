"""An index of the boxes kept so far, by group, size and place, so that a candidate meets only those near it.

Along each axis a box has a size level, in fourfold steps, and each level has cells as large as its largest box. A box
is listed in the cell of its top left corner. Cells are hashed into one table, so empty space and outliers cost nothing.

IoU > t needs the overlap's width to be above t times each box's width. That bounds the other box's level, and puts
its left edge between `left - (1 - t) * cell` and `right - t * width`; the same holds for heights. The index only
proposes: t has a margin, rounding never moves a bound past a box, and the real overlap always decides.
"""

from typing import Any

import numpy as np

from nmsref.backends.cuda.job import (
    LONGEST_CELL,
    X_LEVELS,
    Y_LEVELS,
    Box,
    Job,
    bits_of,
    box_at,
    counter,
    from_bits,
    overlaps_kept,
    raise_counter,
)
from nmsref.backends.cuda.target import (
    LINK_COST,
    SLICES,
    as_array,
    cuda,
    device,
    divide,
    float32,
    floor32,
    int64,
    steps,
)
from nmsref.backends.overlap import IOS, area, mul, overlap

TOP_LEVEL = 127
MARGIN = 0.99
LEAST_THRESHOLD = 2.0**-10
LEAST_AREA = 2.0**-100
"""Under either of these, an intersection could underflow, so the bounds are those of boxes that merely touch."""
FARTHEST_CELL = 1 << 30
CELL_COST = 4
"""Looking into a cell takes about as long as looking at this many detections."""
FEWEST_CELLS = 256
"""So many are always worth looking into."""
MIX = 0x2C1B3C6D
HASH_MASK = (1 << 32) - 1


@device
def _is_solid(box: Box) -> bool:
    """False for a box whose overlap with any other is 0 or NaN."""
    return box[2] > box[0] and float32(0) < area(box) < float32(np.inf)


@device
def _level(size: Any) -> int:
    """Half the biased binary exponent."""
    return bits_of(size) >> 24


@device
def _in_cells(position: Any, level: int) -> Any:
    """Cells of a level are 2**(2 * level - 125) wide. The inverse can be subnormal, so it is made of two factors."""
    return mul(position, mul(from_bits((127 + 62 - level) << 23), from_bits((127 + 63 - level) << 23)))


@device
def _cell(scaled: Any) -> int:
    if abs(scaled) < float32(FARTHEST_CELL):
        return int64(floor32(scaled))
    return FARTHEST_CELL if scaled > float32(0) else -FARTHEST_CELL


@device
def _mix(state: int, value: int) -> int:
    state = ((state ^ value) & HASH_MASK) * MIX & HASH_MASK
    return state ^ state >> 15


@device
def _entry(job: Job, image: int, group: int, x_level: int, y_level: int, column: int, row: int) -> int:
    hashed = _mix(_mix(_mix(_mix(x_level << 8 | y_level, group >> 32), group), row), column)
    return image * job.cell_count + (hashed & (job.cell_count - 1))


@device
def _note_level(job: Job, image: int, levels: int, level: int) -> None:
    """Two counters that start at 0 hold the range of levels: the highest, and the lowest counted from the top."""
    raise_counter(job, image, levels, level)
    raise_counter(job, image, levels + 1, TOP_LEVEL - level)


@device
def insert(job: Job, image: int, slot: int, box: Box, group: int) -> None:
    """List detection `slot` in its cell. Lists are linked by slot + 1, and end with 0."""
    if _is_solid(box):
        x_level, y_level = _level(box[2] - box[0]), _level(box[3] - box[1])
        column, row = _cell(_in_cells(box[0], x_level)), _cell(_in_cells(box[1], y_level))
        entry = _entry(job, image, group, x_level, y_level, column, row)
        link = cuda.atomic.exch(as_array(job.cell_heads, entry + 1), entry, np.int32(slot + 1))
        size = int64(cuda.atomic.add(as_array(job.cell_sizes, entry + 1), entry, 1)) + 1
        job.links[image * job.kept_room + slot] = link
        raise_counter(job, image, LONGEST_CELL, size)
        _note_level(job, image, X_LEVELS, x_level)
        _note_level(job, image, Y_LEVELS, y_level)


@device
def _levels_in_reach(job: Job, image: int, levels: int, size: Any, share: Any) -> tuple[int, int]:
    lowest = max(_level(mul(size, share)), TOP_LEVEL - counter(job, image, levels + 1))
    return lowest, min(_level(size / share), counter(job, image, levels))


@device
def _cells_in_reach(low: Any, high: Any, level: int, share: Any) -> tuple[int, int]:
    """The first cell, and how many there are."""
    first = _cell(_in_cells(low, level) - (float32(1) - share))
    return first, _cell(_in_cells(high - mul(high - low, share), level)) - first + 1


@device
def _cell_overlaps(job: Job, image: int, box: Box, group: int, entry: int) -> bool:
    link = int64(job.cell_heads[entry])
    while link:
        slot = image * job.kept_room + link - 1
        other, other_group, link = box_at(job.kept_boxes, slot), job.kept_groups[slot], int64(job.links[slot])
        if other_group == group and overlap(job.settings.measure, box, other) > job.settings.iou_thres:
            return True
    return False


@device
def is_beaten(job: Job, image: int, box: Box, group: int, kept: int, own_slice: int) -> bool:
    """Whether one of the `kept` detections suppresses `box`. Each of `SLICES` threads looks at its own share."""
    if not _is_solid(box):
        return False
    bounded = job.settings.measure != IOS and job.settings.iou_thres >= float32(LEAST_THRESHOLD)
    share = mul(job.settings.iou_thres, float32(MARGIN)) if bounded and area(box) >= float32(LEAST_AREA) else float32(0)
    x_lowest, x_highest = _levels_in_reach(job, image, X_LEVELS, box[2] - box[0], share)
    y_lowest, y_highest = _levels_in_reach(job, image, Y_LEVELS, box[3] - box[1], share)

    # Where the lists are long, or a box covers very many cells, it is quicker to look at every detection.
    indexed, seen = counter(job, image, LONGEST_CELL) * LINK_COST < kept, int64(0)
    for x_level in steps(x_lowest, x_highest + 1):
        first_column, columns = _cells_in_reach(box[0], box[2], x_level, share)
        for y_level in steps(y_lowest, y_highest + 1):
            first_row, rows = _cells_in_reach(box[1], box[3], y_level, share)
            if not indexed or columns * rows > max(kept // CELL_COST, FEWEST_CELLS) - seen:
                return overlaps_kept(job, image, box, group, kept, own_slice, SLICES)
            for cell in steps((own_slice - seen) % SLICES, columns * rows, SLICES):
                down, across = divide(cell, columns)
                entry = _entry(job, image, group, x_level, y_level, first_column + across, first_row + down)
                if _cell_overlaps(job, image, box, group, entry):
                    return True
            seen += columns * rows
    return False
