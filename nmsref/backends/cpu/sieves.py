"""The one pass over a head: find the rows that may hold a candidate, by comparing raw numbers as they are stored.

A sieve reads rows `start` to `stop` of the objectness, or of the scores if there is none. It lists those that may score
above `floor`, and returns how many they are. There is one for each order in memory.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nmsref.backends.cpu.jit import inline
from nmsref.backends.cpu.simd.allocation import INT64, empty
from nmsref.backends.cpu.simd.bitwise import low_bits, lowest_bit
from nmsref.backends.cpu.simd.lanes import bits
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, keep_alive, span
from nmsref.backends.cpu.simd.stored import (
    Stored,
    holds_codes,
    items_past_boundary,
    last_line_under,
    line_under,
    line_width,
    prefetch_line,
    read,
    size,
)
from nmsref.backends.cpu.sources import Source, Types, raw_floor, value_at

PLANES_AT_ONCE = 8
"""This many planes are read side by side. They are a group."""
LINES_AHEAD, ROWS_AHEAD = 8, 32
"""How far ahead to load, in a plane and in rows. The CPU is slow to learn that by itself."""
MARK_BITS = 32
COLUMN_ROWS_AT_ONCE = 8


class Passed(NamedTuple):
    rows: Span
    marks: Span
    """From `sieve_planes`: bit `g % MARK_BITS` is set if group g may hold the row's candidate, or a NaN."""
    values: Span
    """If one channel was read, its value in each row."""


@inline
def _all_under(values: Stored, first: int, step: int, planes: int, floor: Any, ahead: int) -> int:
    """A bit for each place of a line at which nothing in a group of planes, `step` apart, is above `floor`.

    In each plane, the item that is `ahead` by so many starts loading.
    """
    reach = (PLANES_AT_ONCE - 1) * step if step > 0 else 0
    if planes >= PLANES_AT_ONCE and first + reach + line_width(values) <= size(values):
        for plane in range(PLANES_AT_ONCE):
            prefetch_line(values, first + plane * step + ahead)
        under = line_under(values, first, floor)
        for plane in range(1, PLANES_AT_ONCE):
            under = under & line_under(values, first + plane * step, floor)
        return bits(under)
    all_under = -1
    for plane in steps(planes if planes < PLANES_AT_ONCE else PLANES_AT_ONCE):
        prefetch_line(values, first + plane * step + ahead)
        all_under &= bits(last_line_under(values, first + plane * step, floor))
    return all_under


def sieve_planes(source: Source, logits: bool, floor: float, start: int, stop: int, passed: Passed) -> int:
    """Each channel is a plane, in which rows are neighbours."""
    values, width, least = source.values, line_width(source.values), raw_floor(floor, source, logits)
    early = items_past_boundary(values, source.first + start, width)  # A load that spans two cache lines is slower.
    if source.first + start < early or source.channel_step < 0:
        early = 0
    start, lines, whole_line = start - early, (stop - start + early + width - 1) // width, low_bits(width)
    notes = empty(2 * lines, INT64)
    noted = span(notes)  # For each line: its rows that have passed, and its marks.
    for place in range(2 * lines):
        noted[place] = 0
    for plane in steps(0, source.channels, PLANES_AT_ONCE):
        first, mark = source.first + plane * source.channel_step + start, 1 << (plane // PLANES_AT_ONCE % MARK_BITS)
        planes, to_next_group = source.channels - plane, PLANES_AT_ONCE * source.channel_step - lines * width
        for note in steps(0, 2 * lines, 2):
            ahead = LINES_AHEAD * width
            if note + 2 * LINES_AHEAD >= 2 * lines and planes > PLANES_AT_ONCE:
                ahead += to_next_group
            hits = _all_under(values, first, source.channel_step, planes, least, ahead) ^ whole_line
            noted[note] |= hits
            noted[note + 1] |= mark if hits else 0
            first += width

    count, noted[0] = 0, noted[0] & (-1 << early)
    noted[2 * lines - 2] &= low_bits(stop - start - (lines - 1) * width)
    for line in steps(lines):
        hits = noted[2 * line]
        while hits:
            row, hits = start + line * width + lowest_bit(hits), hits & (hits - 1)
            passed.rows[count], passed.marks[count] = row, np.int32(noted[2 * line + 1])
            if source.channels == 1:
                passed.values[count] = value_at(source, source.first + row)
            count += 1
    keep_alive(notes)
    return count


def sieve_rows(source: Source, logits: bool, floor: float, start: int, stop: int, passed: Passed) -> int:
    """A row's channels are neighbours."""
    values, width, least = source.values, line_width(source.values), raw_floor(floor, source, logits)
    count, first, last = 0, source.first + start * source.row_step, source.channels - width
    used, ahead = low_bits(source.channels if last < 0 else width), ROWS_AHEAD * source.row_step
    if last < 0:  # They do not fill a line.
        for row in steps(start, stop):
            passed.rows[count] = row
            count += (bits(last_line_under(values, first, least)) & used) != used
            first += source.row_step
        return count
    for row in steps(start, stop):
        under = line_under(values, first, least) & line_under(values, first + last, least)  # The last may overlap.
        for item in steps(first + width, first + last, width):
            under = under & line_under(values, item, least)
            prefetch_line(values, item + ahead)
        passed.rows[count] = row
        count += bits(under) != used
        prefetch_line(values, first + ahead)
        prefetch_line(values, first + last + ahead)
        first += source.row_step
    return count


def sieve_column(source: Source, logits: bool, floor: float, start: int, stop: int, passed: Passed) -> int:
    """Only the first channel counts, and rows are any distance apart."""
    values, step, least = source.values, source.row_step, raw_floor(floor, source, logits)
    count, whole = 0, stop - (stop - start) % COLUMN_ROWS_AT_ONCE
    for group in steps(start, whole, COLUMN_ROWS_AT_ONCE):
        # Each row is a cache miss. The fewer instructions between them, the more are in flight.
        first, top = source.first + group * step, least
        for each in range(COLUMN_ROWS_AT_ONCE):
            raw = read(values, first + each * step)
            top = raw if raw > top else top
        if top > least:
            for each in range(COLUMN_ROWS_AT_ONCE):
                raw = read(values, first + each * step)
                passed.rows[count], passed.values[count] = group + each, raw
                count += raw > least
    for row in steps(whole, stop):
        raw = read(values, source.first + row * step)
        passed.rows[count], passed.values[count] = row, raw
        count += raw > least
    if holds_codes(values):
        for turn in steps(count):
            passed.values[turn] = (passed.values[turn] - source.zero_point) * source.scale
    return count


def sieve_nothing(source: Source, logits: bool, floor: float, start: int, stop: int, passed: Passed) -> int:
    """Nothing has a neighbour, so reading twice would gain nothing."""
    for row in steps(start, stop):
        passed.rows[row - start] = row
    return stop - start


@cache
def link_sieve(sieve: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    passed = types.NamedTuple([of.rows, of.rows, of.numbers], Passed)
    return of.link(sieve, of.source, of.flag, of.double, of.integer, of.integer, passed)
