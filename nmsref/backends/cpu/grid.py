"""An index that finds, for one box, short runs of a table holding every box that it could overlap enough.

IoU > t bounds the ratio of two widths by 1/t, and the distance between the centres by
`(w1 + w2) / 2 * (1 - t) / (1 + t)`; the same holds for heights. So boxes are grouped by class and by size level
(16-fold steps in width and in height), and each group has a grid scaled to its level. Every row of every grid starts
at a hashed place in one array of cells, so outliers and empty space cost nothing, and a row's cells are one run.

The index only proposes. Its bounds are taken in float64 with a margin, and the real IoU always decides.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.rank import counting_sort
from nmsref.backends.cpu.simd.bitwise import bit_length, bits_float, float_bits, int64
from nmsref.backends.cpu.simd.lanes import WIDTH, choose, largest, load_boxes, splat
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, part
from nmsref.backends.overlap import larger, smaller

LEVEL_BITS = 2
"""A size level spans 2**2 binary exponents."""

CELLS_ACROSS, CELLS_DOWN = 0.9, 0.2
"""Found by timing. A query spans one or two rows, each a run of its own, and a few cells in each, which cost little."""
SAMPLED_BOXES = 48
SPARE_BITS = 8
"""Dropping so many bits of each leaves room for the sum of the sample."""

EXPONENT_BIAS, SPARE_EXPONENTS = 1023, 64
"""Of a float64. A scale keeps that far from the ends of the range, so that it is finite and above 0."""

_FAR = 2.0**52
MIX = 0x2545F4914F6CDD1D


class Axis(NamedTuple):
    """What the index knows about the boxes' sizes along x or along y."""

    origin: int
    """The (biased) binary exponent at which level 0 starts, chosen so that typical boxes are mid-level."""
    smallest: float
    largest: float
    density: float
    """Cells per the power of two in the middle of a level."""


class Grid(NamedTuple):
    x: Axis
    y: Axis
    levels: int
    """One bit for each pair of size levels, modulo 8, that some box has."""
    limits: tuple[float, float, float]
    """For the threshold: see `_limits`."""
    edges: Span
    """Cell c is the table from `edges[c]` to `edges[c + 1]`. The last cell holds the boxes that overlap nothing."""


@inline
def grid_space(count: int) -> int:
    """The int32 items that `Grid.edges` takes for `count` boxes."""
    return (1 << bit_length(count // 2 + 1)) + 3


@inline
def run_space(count: int) -> int:
    """The int32 items for one box's runs. A box that needs more is cheaper to compare with the whole table."""
    return 2 * (count // WIDTH + 4)


@inline
def box_at(table: Span, place: int) -> tuple[Any, Any, Any, Any]:
    return table[4 * place], table[4 * place + 1], table[4 * place + 2], table[4 * place + 3]


@inline
def put_box(table: Span, place: int, box: tuple[Any, Any, Any, Any]) -> None:
    table[4 * place], table[4 * place + 1], table[4 * place + 2], table[4 * place + 3] = box


@inline
def _solid(width: Any, height: Any) -> bool:
    """False for a box whose IoU with any other is 0 or NaN."""
    area = width * height
    return (width > 0) & (area > 0) & (area < np.inf)


@inline
def _level(axis: Axis, size: float) -> int:
    return ((float_bits(size) >> 52) - axis.origin) >> LEVEL_BITS


@inline
def _cell(axis: Axis, level: int, position: float) -> int:
    """Never falls as `position` rises, which is all that exactness needs."""
    middle = axis.origin + (level << LEVEL_BITS) + (1 << LEVEL_BITS) // 2
    reciprocal = 2 * EXPONENT_BIAS - middle  # The biased exponent of one over that size.
    scale = bits_float(min(max(reciprocal, SPARE_EXPONENTS), 2048 - SPARE_EXPONENTS) << 52) * axis.density
    scaled = position * scale
    scaled = scaled if scaled > -_FAR else -_FAR
    return int64(np.floor(scaled if scaled < _FAR else _FAR))


@inline
def _row_start(group: int, x_level: int, y_level: int, row: int) -> int:
    mixed = (row + (int64(group) << 32) + (x_level << 24) + (y_level << 16)) * MIX
    return mixed >> 33 ^ mixed >> 48


@inline
def _level_bit(x_level: int, y_level: int) -> int:
    return int64(1) << ((x_level & 7) * 8 + (y_level & 7))


@inline
def _centre(low: Any, high: Any) -> float:
    return np.float64(low) * 0.5 + np.float64(high) * 0.5


@inline
def _extreme_sizes(boxes: Span, count: int) -> tuple[float, float, float, float]:
    """The least and the greatest width, then height, among solid boxes. Empty boxes pad the last vector."""
    widest = tallest = splat(cast(0, boxes))
    narrowest = lowest = splat(cast(np.inf, boxes))
    for block in steps(0, count, WIDTH):
        x1, y1, x2, y2 = load_boxes(boxes, 4 * block)
        width, height = x2 - x1, y2 - y1
        solid = _solid(width, height)
        widest, tallest = choose(solid, larger(width, widest), widest), choose(solid, larger(height, tallest), tallest)
        narrowest = choose(solid, smaller(width, narrowest), narrowest)
        lowest = choose(solid, smaller(height, lowest), lowest)
    least_width, least_height = -largest(narrowest * -1), -largest(lowest * -1)
    return np.float64(least_width), np.float64(largest(widest)), np.float64(least_height), np.float64(largest(tallest))


@inline
def _typical_sizes(boxes: Span, count: int) -> tuple[float, float]:
    """About the geometric mean of the widths, and of the heights, in a sample of the solid boxes."""
    sampled = x_sum = y_sum = 0  # The bits of positive floats add up as their logarithms do.
    for index in steps(0, count, count // SAMPLED_BOXES + 1):
        x1, y1, x2, y2 = box_at(boxes, index)
        if _solid(x2 - x1, y2 - y1):
            sampled += 1
            x_sum += float_bits(np.float64(x2 - x1)) >> SPARE_BITS
            y_sum += float_bits(np.float64(y2 - y1)) >> SPARE_BITS
    if not sampled:
        return 0.0, 0.0
    return bits_float(x_sum // sampled << SPARE_BITS), bits_float(y_sum // sampled << SPARE_BITS)


@inline
def _axis(typical: float, smallest: float, largest: float, cells_per_box: float) -> Axis:
    """A typical box is mid-level, and spans this many cells. Any typical size gives a right result."""
    typical = typical if typical > 0 else smallest
    exponent = float_bits(typical * np.sqrt(2.0)) >> 52
    # Cells are scaled to the nearest power of two, and the density makes up the rest.
    rest = bits_float(exponent << 52) / typical
    density = cells_per_box * (rest if 0.5 < rest < 2 else 1.0)
    return Axis(exponent - (1 << LEVEL_BITS) // 2, smallest, largest, density)


@inline
def _limits(threshold: float) -> tuple[float, float, float]:
    """For a pair over `threshold`: the least and greatest ratio of sizes; and the most that centres differ, by size."""
    low = threshold * (1 - 2.0**-16) - 2.0**-40  # A computed IoU is within a few roundings of the true one.
    low = low if low > 0 else 0.0
    return low, np.float64(1) / low, (1 - low) / (1 + low) * (0.5 + 2.0**-16)


@stage
def build(boxes: Span, groups: Span, threshold: float, places: Span, edges: Span) -> Grid:
    """Index the first `len(places)` boxes: box i belongs at `places[i]` of the table that the grid describes."""
    count, cells = len(places), len(edges) - 3
    narrowest, widest, lowest, tallest = _extreme_sizes(boxes, count)
    width, height = _typical_sizes(boxes, count)
    density = (1 + threshold) / (1.2 - threshold)
    x, y = _axis(width, narrowest, widest, density * CELLS_ACROSS), _axis(height, lowest, tallest, density * CELLS_DOWN)

    levels = int64(0)
    for index in range(count):
        x1, y1, x2, y2 = box_at(boxes, index)
        x_level, y_level = _level(x, np.float64(x2 - x1)), _level(y, np.float64(y2 - y1))
        row = _row_start(groups[index], x_level, y_level, _cell(y, y_level, _centre(y1, y2)))
        cell = (row + _cell(x, x_level, _centre(x1, x2))) & (cells - 1)
        usable = -int64(_solid(x2 - x1, y2 - y1))
        places[index] = cell if usable else cells
        levels |= _level_bit(x_level, y_level) & usable

    counting_sort(places, edges)
    return Grid(x, y, levels, _limits(threshold), part(edges, 0, cells + 2))


@inline
def _cells_in_reach(
    axis: Axis, level: int, centre: float, size: float, partner: float, share: float
) -> tuple[int, int]:
    level_top = bits_float(min(axis.origin + ((level + 1) << LEVEL_BITS), 2047) << 52)
    reach = (size + min(partner, level_top)) * share + abs(centre) * 2.0**-50 + 2.0**-1000
    return _cell(axis, level, centre - reach), _cell(axis, level, centre + reach)


@inline
def find_runs(grid: Grid, box: tuple[Any, Any, Any, Any], group: int, runs: Span) -> int:
    """Write `start, stop` pairs that cover all that `box` may overlap above the threshold; return the items written.

    Runs may repeat boxes, and may hold boxes of other groups.
    """
    x1, y1, x2, y2 = box
    if not _solid(x2 - x1, y2 - y1):
        return 0
    width, height = np.float64(x2 - x1), np.float64(y2 - y1)
    low, high, share = grid.limits if width * height > 2.0**-100 else _limits(0.0)  # Near underflow, no IoU is sure.
    widest, tallest = min(width * high, grid.x.largest), min(height * high, grid.y.largest)
    x_centre, y_centre = _centre(x1, x2), _centre(y1, y2)

    edges = grid.edges
    cells = len(edges) - 2
    written, budget = 0, len(runs) - 4
    for y_level in steps(_level(grid.y, max(height * low, grid.y.smallest)), _level(grid.y, tallest) + 1):
        top, bottom = _cells_in_reach(grid.y, y_level, y_centre, height, tallest, share)
        for x_level in steps(_level(grid.x, max(width * low, grid.x.smallest)), _level(grid.x, widest) + 1):
            if not grid.levels & _level_bit(x_level, y_level):
                continue
            left, right = _cells_in_reach(grid.x, x_level, x_centre, width, widest, share)
            budget -= (bottom - top + 1) * 4
            if budget < 0 or right - left >= cells // 2:
                runs[0], runs[1] = 0, edges[cells]
                return 2
            for row in steps(top, bottom + 1):
                first = (_row_start(group, x_level, y_level, row) + left) & (cells - 1)
                stop = first + right - left + 1
                if stop > cells:  # The row wraps around the end of the cells.
                    runs[written], runs[written + 1] = 0, edges[stop - cells]
                    written += 2
                    stop = cells
                runs[written], runs[written + 1] = edges[first], edges[stop]
                written += 2 * (edges[first] < edges[stop])
    return written
