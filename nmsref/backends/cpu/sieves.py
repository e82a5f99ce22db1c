"""The one pass over a head: find the rows that may hold a candidate, by comparing raw numbers as they are stored.

A sieve reads rows `start` to `stop` of the objectness, or of the scores if there is none. It writes those that may
score above `floor` to `rows`, and returns how many they are. There is one for each order in memory.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nmsref.backends.cpu.jit import inline
from nmsref.backends.cpu.simd.bitwise import low_bits, lowest_bit
from nmsref.backends.cpu.simd.lanes import bits
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, keep_alive, span
from nmsref.backends.cpu.simd.stored import (
    Stored,
    items_past_boundary,
    last_line_above,
    line_above,
    line_width,
    read,
    size,
)
from nmsref.backends.cpu.sources import Source, Types, raw_floor

LINES_AT_ONCE = 16
"""This many planes are read side by side. They are a group."""
MARK_BITS = 31
"""A row's mark has bit `g % MARK_BITS` set if group g of the planes may hold its candidate, or a NaN."""
COLUMN_ROWS_AT_ONCE = 8


@inline
def _any_above(values: Stored, first: int, step: int, lines: int, floor: Any) -> int:
    """A bit for each place at which one of up to `LINES_AT_ONCE` lines, `step` apart, is above `floor`."""
    reach = (LINES_AT_ONCE - 1) * step if step > 0 else 0
    if lines >= LINES_AT_ONCE and first + reach + line_width(values) <= size(values):
        above = line_above(values, first, floor)
        for line in range(1, LINES_AT_ONCE):  # Fixed bounds unroll.
            above = above | line_above(values, first + line * step, floor)
        return bits(above)
    hits = 0
    for line in steps(lines if lines < LINES_AT_ONCE else LINES_AT_ONCE):
        hits |= bits(last_line_above(values, first + line * step, floor))
    return hits


def sieve_planes(source: Source, logits: bool, floor: float, start: int, stop: int, rows: Span, marks: Span) -> int:
    """Each channel is a plane, in which rows are neighbours."""
    values, width, least = source.values, line_width(source.values), raw_floor(floor, source, logits)
    early = items_past_boundary(values, source.first + start, width)  # A load that spans two cache lines is slower.
    if source.first + start < early or source.channel_step < 0:
        early = 0
    start, lines = start - early, (stop - start + early + width - 1) // width
    notes = np.empty(2 * lines, np.int64)
    noted = span(notes)
    for place in range(2 * lines):
        noted[place] = 0
    for plane in steps(0, source.channels, LINES_AT_ONCE):
        first, mark = source.first + plane * source.channel_step + start, 1 << (plane // LINES_AT_ONCE % MARK_BITS)
        for line in steps(lines):
            hits = _any_above(values, first + line * width, source.channel_step, source.channels - plane, least)
            noted[2 * line] |= hits
            noted[2 * line + 1] |= mark if hits else 0

    count, noted[0] = 0, noted[0] >> early << early
    for line in steps(lines):
        hits = noted[2 * line] & low_bits(stop - start - line * width)
        while hits:
            rows[count], marks[count] = start + line * width + lowest_bit(hits), noted[2 * line + 1]
            count, hits = count + 1, hits & (hits - 1)
    keep_alive(notes)
    return count


def sieve_rows(source: Source, logits: bool, floor: float, start: int, stop: int, rows: Span, marks: Span) -> int:
    """A row's channels are neighbours."""
    values, width, least = source.values, line_width(source.values), raw_floor(floor, source, logits)
    count, first, last = 0, source.first + start * source.row_step, source.channels - width
    if last < 0:
        for row in steps(start, stop):
            rows[count] = row
            count += bits(last_line_above(values, first, least)) & low_bits(source.channels) != 0
            first += source.row_step
        return count
    for row in steps(start, stop):
        above = line_above(values, first + last, least)  # It overlaps the line before.
        for item in steps(first, first + last, width):
            above = above | line_above(values, item, least)
        rows[count] = row
        count += bits(above) != 0
        first += source.row_step
    return count


def sieve_column(source: Source, logits: bool, floor: float, start: int, stop: int, rows: Span, marks: Span) -> int:
    """Only the first channel counts, and rows are any distance apart."""
    values, step, least = source.values, source.row_step, raw_floor(floor, source, logits)
    count = 0
    for group in steps(start, stop, COLUMN_ROWS_AT_ONCE):
        # Each row is a cache miss. The fewer instructions between them, the more are in flight.
        end = group + COLUMN_ROWS_AT_ONCE
        if end <= stop:
            top = least
            for each in range(COLUMN_ROWS_AT_ONCE):
                raw = read(values, source.first + (group + each) * step)
                top = raw if raw > top else top
            if top == least:
                continue
        for row in steps(group, end if end < stop else stop):
            rows[count] = row
            count += read(values, source.first + row * step) > least
    return count


def sieve_nothing(source: Source, logits: bool, floor: float, start: int, stop: int, rows: Span, marks: Span) -> int:
    """Nothing has a neighbour, so reading twice would gain nothing."""
    for row in steps(start, stop):
        rows[row - start] = row
    return stop - start


@cache
def link_sieve(sieve: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    return of.link(sieve, of.source, of.flag, of.double, of.integer, of.integer, of.rows, of.rows)
