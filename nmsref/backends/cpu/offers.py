"""Rules 4, 6, 7 and 16: the candidates of the rows that a sieve has passed, in row then class order.

Scores rise with raw numbers, so classes are compared raw, and only those that matter are decoded. Each function adds
to `found` from `count` on, and returns the new count. That may exceed the room, and then the rest is not written.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.sieves import LINES_AT_ONCE, MARK_BITS
from nmsref.backends.cpu.simd.bitwise import int64, low_bits, lowest_bit
from nmsref.backends.cpu.simd.lanes import WIDTH, bits, choose, lane, lane_numbers, largest, splat, store
from nmsref.backends.cpu.simd.spans import Span, keep_alive, span
from nmsref.backends.cpu.simd.stored import as_raw, line_width, prefetch_line, read, read_lanes
from nmsref.backends.cpu.sources import Source, Types, as_score, raw_floor
from nmsref.backends.overlap import larger

BAD_CLASS = -1
"""In place of a count: a finished row names no class."""
ROWS_AHEAD = 8


class Passed(NamedTuple):
    """What the sieve has left of one run."""

    rows: Span
    marks: Span
    """From `sieve_planes`, if it read the scores."""
    weights: Span
    """The objectness of each row, which is above `conf_thres`. Empty if the head has none."""


class Found(NamedTuple):
    """The candidates, and what one must score."""

    scores: Span
    classes: Span
    rows: Span
    thresholds: Span
    """For each class; infinite if it is not wanted."""
    floor: Any
    """For all classes."""
    logits: bool
    multi_label: bool


@inline
def _put(found: Found, count: int, score: Any, cls: int, row: int) -> int:
    if count < len(found.scores):
        found.scores[count], found.classes[count], found.rows[count] = score, cls, row
    return count + ((score > found.floor) & (score > found.thresholds[cls]))


@inline
def _weight(source: Source, passed: Passed, turn: int) -> Any:
    return passed.weights[turn] if len(passed.weights) else as_raw(1, source.values)


@stage
def _offer_row(source: Source, row: int, weight: Any, found: Found, count: int) -> int:
    """The rules as they are written, a class at a time."""
    start, best, winner = source.first + row * source.row_step, found.floor, 0
    for cls in range(source.channels):
        score = as_score(read(source.values, start + cls * source.channel_step), source, found.logits) * weight
        if found.multi_label:
            count = _put(found, count, score, cls, row)
        elif score != score:
            return count
        elif score > best:
            best, winner = score, cls
    return count if found.multi_label else _put(found, count, best, winner, row)


@inline
def _offer_best(
    source: Source, row: int, weight: Any, leaders: tuple[Any, int, Any], least: Any, found: Found, count: int
) -> int:
    """`leaders` are a row's largest raw score, its first class, and no less than the largest before that class."""
    best, cls, rival = leaders
    score = as_score(best, source, found.logits) * weight
    # Rounding can make two scores equal, and an infinite weight makes a score of 0 NaN.
    may_tie = rival > least or not found.logits
    if weight == np.inf or (may_tie and as_score(rival, source, found.logits) * weight == score):
        return _offer_row(source, row, weight, found, count)
    return _put(found, count, score, cls, row)


def offer_each(source: Source, passed: Passed, found: Found, count: int) -> int:
    """For any steps, and for too few classes to fill a vector."""
    for turn in range(len(passed.rows)):
        count = _offer_row(source, int64(passed.rows[turn]), _weight(source, passed, turn), found, count)
    return count


def offer_only_class(source: Source, passed: Passed, found: Found, count: int) -> int:
    for turn in range(len(passed.rows)):
        row = passed.rows[turn]
        score = as_score(read(source.values, source.first + row * source.row_step), source, found.logits)
        count = _put(found, count, score * _weight(source, passed, turn), 0, row)
    return count


def offer_finished(source: Source, passed: Passed, found: Found, count: int) -> int:
    """Rule 26: each row has a score and a class id."""
    for turn in range(len(passed.rows)):
        start = source.first + passed.rows[turn] * source.row_step
        score = as_score(read(source.values, start), source, found.logits)
        cls = as_score(read(source.values, start + source.channel_step), source, False)
        if score > found.floor:
            if not (0 <= cls < len(found.thresholds) and cls == int64(cls)):
                return BAD_CLASS
            count = _put(found, count, score, int64(cls), passed.rows[turn])
    return count


@inline
def _prefetch_ahead(source: Source, rows: Span, turn: int) -> None:
    if turn + ROWS_AHEAD < len(rows):
        start, width = source.first + rows[turn + ROWS_AHEAD] * source.row_step, line_width(source.values)
        for channel in range(0, source.channels + width - 1, width):
            prefetch_line(source.values, start + channel)


def offer_best_of_rows(source: Source, passed: Passed, found: Found, count: int) -> int:
    """A row's scores are neighbours."""
    values, classes, least = source.values, source.channels, raw_floor(found.floor, source, found.logits)
    lowest = splat(as_raw(-np.inf, values))
    for turn in range(len(passed.rows)):
        _prefetch_ahead(source, passed.rows, turn)
        row = int64(passed.rows[turn])
        start, top, broken = source.first + row * source.row_step, lowest, 0
        for block in range(0, classes, WIDTH):
            raws = choose(lane_numbers(block) < classes, read_lanes(values, start + block), lowest)
            top, broken = larger(raws, top), broken | bits(raws != raws)
        if broken:
            continue
        best, winner, rivals = largest(top), 0, lowest
        for block in range((classes - 1) & -WIDTH, -1, -WIDTH):
            raws = choose(lane_numbers(block) < classes, read_lanes(values, start + block), lowest)
            hits, rivals = bits(raws == best), choose(raws < best, larger(raws, rivals), rivals)
            winner = block + lowest_bit(hits) if hits else winner
        leaders = best, winner, largest(rivals)
        count = _offer_best(source, row, _weight(source, passed, turn), leaders, least, found, count)
    return count


def offer_all_of_rows(source: Source, passed: Passed, found: Found, count: int) -> int:
    """A row's scores are neighbours, and each can be a candidate."""
    values, classes, least = source.values, source.channels, raw_floor(found.floor, source, found.logits)
    for turn in range(len(passed.rows)):
        _prefetch_ahead(source, passed.rows, turn)
        row, weight = int64(passed.rows[turn]), _weight(source, passed, turn)
        start = source.first + row * source.row_step
        if len(passed.weights):
            least = raw_floor(np.float64(found.floor) / weight, source, found.logits)
        for base in range(0, classes, 4 * WIDTH):
            hits = 0
            for block in range(base, base + 4 * WIDTH if base + 4 * WIDTH < classes else classes, WIDTH):
                hits |= bits(read_lanes(values, start + block) > least) << (block - base)
            hits &= low_bits(classes - base)
            while hits:
                cls, hits = base + lowest_bit(hits), hits & (hits - 1)
                count = _put(found, count, as_score(read(values, start + cls), source, found.logits) * weight, cls, row)
    return count


@inline
def _window(passed: Passed, turn: int) -> tuple[int, int]:
    """For the rows that one vector covers from this turn's: the turn after them, and the groups of planes to read."""
    end, marks = turn, -1 if len(passed.weights) else 0
    while end < len(passed.rows) and passed.rows[end] < passed.rows[turn] + WIDTH:
        if not len(passed.weights):
            marks |= passed.marks[end]
        end += 1
    return end, marks


@inline
def _marked_planes(marks: int, plane: int, classes: int) -> int:
    """How many planes to read in the group that starts at `plane`."""
    if not marks >> (plane // LINES_AT_ONCE % MARK_BITS) & 1:
        return 0
    return LINES_AT_ONCE if plane + LINES_AT_ONCE < classes else classes - plane


def offer_best_of_planes(source: Source, passed: Passed, found: Found, count: int) -> int:
    """Each class is a plane, in which rows are neighbours."""
    values, least, turn = source.values, raw_floor(found.floor, source, found.logits), 0
    while turn < len(passed.rows):
        first_row, (end, marks) = int64(passed.rows[turn]), _window(passed, turn)
        top = rivals = splat(as_raw(-np.inf, values))
        winners, broken = splat(np.int32(0)), top != top
        for plane in range(0, source.channels, LINES_AT_ONCE):
            for cls in range(plane, plane + _marked_planes(marks, plane, source.channels)):
                raws = read_lanes(values, source.first + first_row + cls * source.channel_step)
                rivals, winners = choose(raws > top, top, rivals), choose(raws > top, cls, winners)
                top, broken = larger(raws, top), broken | (raws != raws)
        while turn < end:
            row = int64(passed.rows[turn])
            place = row - first_row
            if not bits(broken) >> place & 1:
                leaders = lane(top, place), int64(lane(winners, place)), lane(rivals, place)
                count = _offer_best(source, row, _weight(source, passed, turn), leaders, least, found, count)
            turn += 1
    return count


def offer_all_of_planes(source: Source, passed: Passed, found: Found, count: int) -> int:
    """Each class is a plane, and can be a candidate."""
    values, least, turn = source.values, raw_floor(found.floor, source, found.logits), 0
    # For each group that has a hit: its first class, then for each row a bit for each class.
    notes = np.empty((source.channels // LINES_AT_ONCE + 1) * (1 + WIDTH), np.int32)
    while turn < len(passed.rows):
        first_row, (end, marks) = int64(passed.rows[turn]), _window(passed, turn)
        start, floors, noted = source.first + first_row, splat(least), 0
        for each in range(turn, end if len(passed.weights) else turn):
            floor = raw_floor(np.float64(found.floor) / passed.weights[each], source, found.logits)
            floors = choose(lane_numbers(first_row) == passed.rows[each], floor, floors)
        for plane in range(0, source.channels, LINES_AT_ONCE):
            words = splat(np.int32(0))
            for bit in range(_marked_planes(marks, plane, source.channels)):
                raws = read_lanes(values, start + (plane + bit) * source.channel_step)
                words = choose(raws > floors, words | (1 << bit), words)
            span(notes)[noted] = plane
            store(span(notes), noted + 1, words)
            noted += 1 + WIDTH if bits(words != 0) else 0
        while turn < end:
            row, weight = int64(passed.rows[turn]), _weight(source, passed, turn)
            for note in range(0, noted, 1 + WIDTH):
                hits = int64(span(notes)[note + 1 + row - first_row])
                while hits:
                    cls, hits = span(notes)[note] + lowest_bit(hits), hits & (hits - 1)
                    raw = read(values, source.first + row + cls * source.channel_step)
                    count = _put(found, count, as_score(raw, source, found.logits) * weight, cls, row)
            turn += 1
    keep_alive(notes)
    return count


@cache
def link_offer(offer: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    passed = types.NamedTuple([of.rows, of.rows, of.numbers], Passed)
    found = types.NamedTuple([of.numbers, of.rows, of.rows, of.numbers, of.number, of.flag, of.flag], Found)
    return of.link(offer, of.source, passed, found, of.integer)
