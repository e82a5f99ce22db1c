"""Rule 6: which classes the rows that a sieve has passed may offer, in row then class order.

Scores rise with raw numbers, so classes are compared raw, and none is decoded here. Each function takes some `Turns`
of the sieve's rows, writes the turn and the class of each offer, and returns how many they are. scores.py decides.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nmsref.backends.cpu.jit import inline, stage
from nmsref.backends.cpu.sieves import MARK_BITS, PLANES_AT_ONCE
from nmsref.backends.cpu.simd.bitwise import bit_count, int64, low_bits, lowest_bit
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, bits, choose, lane, lane_numbers, largest, splat, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, SpanType
from nmsref.backends.cpu.simd.stored import (
    as_raw,
    holds_codes,
    items_past_boundary,
    prefetch_line,
    read,
    read_lanes,
    size,
)
from nmsref.backends.cpu.sources import Source, Types, raw_floor, squash, value_at
from nmsref.backends.overlap import larger

NO_CLASS = -1
"""In place of the best class, if a score is NaN."""

WORD_BITS = 64
GROUPS_PER_WORD = WORD_BITS // PLANES_AT_ONCE
TURN_SHIFT = 32
ROWS_AHEAD, WINDOW_ROWS_AHEAD = 8, 2
"""How far ahead to load: in rows, and in planes past the rows that are in the present vector."""
HITS_AT_ONCE = 4
"""This many offers are written whether they are there or not. That is quicker than a branch that is hard to foresee."""

SATURATED_LOGIT, LOGIT_GAP = 8.0, 0.01
"""Logits under the first, and the second apart, have different float32 scores."""
SCORE_GAP = 1e-6
"""So do scores that differ by this share, even times the objectness."""
FAINT_LOGIT, FAINT_SCORE = -40.0, 1e-18
"""Above these, a score times its objectness is no subnormal number, and keeps such gaps."""


class Turns(NamedTuple):
    """The first `count` of the rows that a sieve has passed. More may follow."""

    count: int  # type: ignore[assignment]  # It hides tuple.count, which nothing needs.
    rows: Span
    marks: Span
    """From `sieve_planes`, if it read the scores; or else empty."""
    weights: Span
    """The objectness of each row, or 1."""
    floor: Any
    """What a score must be above."""
    logits: bool
    multi_label: bool


class Offers(NamedTuple):
    """There is room for every class of every row, and for `HITS_AT_ONCE` more."""

    pairs: Span
    """Each is `turn << TURN_SHIFT | class`."""
    notes: Span
    """Scratch space: `note_space` items."""


def note_space(classes: int) -> int:
    return (classes // WORD_BITS + 1) * (1 + WIDTH)


@inline
def _row_floor(source: Source, turns: Turns, turn: int) -> Any:
    return raw_floor(np.float64(turns.floor) / turns.weights[turn], source, turns.logits)


@inline
def _put_hits(offers: Offers, count: int, turn: int, first_class: int, hits: int) -> int:
    """Offer the class of each bit."""
    end, first = count + bit_count(hits), turn << TURN_SHIFT | first_class
    while True:
        for each in range(HITS_AT_ONCE):
            offers.pairs[count + each] = first + lowest_bit(hits)
            hits &= hits - 1
        count += HITS_AT_ONCE
        if not hits:
            return end


@inline
def _nearly(best: Any, source: Source, weight: Any, logits: bool) -> Any:
    """A raw number under which no class has the same score as `best`. Rounding can make two scores equal."""
    value = (best - source.zero_point) * source.scale
    if logits:
        near = (value if value < SATURATED_LOGIT else SATURATED_LOGIT) - LOGIT_GAP
        is_plain = (value > FAINT_LOGIT) & (weight > FAINT_SCORE)
    else:
        near = value * (1 - SCORE_GAP)
        is_plain = (value > FAINT_SCORE) & (weight > FAINT_SCORE) & (value * weight < np.inf)
    if holds_codes(source.values):
        near = best - (value - near) / source.scale
    return as_raw(near if is_plain else -np.inf, source.values)


@stage
def _best_by_the_rules(source: Source, row: int, weight: Any, logits: bool) -> int:
    start, best, winner = source.first + row * source.row_step, as_raw(-np.inf, source.values), 0
    for cls in steps(source.channels):
        value = value_at(source, start + cls * source.channel_step)
        score = as_raw(squash(value, logits), source.values) * weight
        if score != score:
            return NO_CLASS
        if score > best:
            best, winner = score, cls
    return winner


@inline
def _put_best(
    source: Source, turns: Turns, turn: int, leaders: tuple[Any, int, Any], offers: Offers, count: int
) -> int:
    """`leaders` are a row's largest raw score, its first class or `NO_CLASS`, and the largest before that class."""
    best, cls, rival = leaders
    if rival >= _nearly(best, source, turns.weights[turn], turns.logits) and cls != NO_CLASS:
        cls = _best_by_the_rules(source, int64(turns.rows[turn]), turns.weights[turn], turns.logits)
    offers.pairs[count] = turn << TURN_SHIFT | cls
    return count + (cls != NO_CLASS)


@inline
def _best_of_row(source: Source, turns: Turns, turn: int, offers: Offers, count: int) -> int:
    start, winner, broken = source.first + turns.rows[turn] * source.row_step, 0, False
    best = rival = as_raw(-np.inf, source.values)
    for cls in steps(source.channels):
        raw = read(source.values, start + cls * source.channel_step)
        rival, winner = best if raw > best else rival, cls if raw > best else winner
        best, broken = larger(raw, best), broken | (raw != raw)
    return _put_best(source, turns, turn, (best, NO_CLASS if broken else winner, rival), offers, count)


@inline
def _all_of_row(source: Source, turns: Turns, turn: int, offers: Offers, count: int) -> int:
    start, least = source.first + turns.rows[turn] * source.row_step, _row_floor(source, turns, turn)
    for cls in steps(source.channels):
        offers.pairs[count] = turn << TURN_SHIFT | cls
        count += read(source.values, start + cls * source.channel_step) > least
    return count


def offer_each(source: Source, turns: Turns, offers: Offers) -> int:
    """For any steps, and for too few classes to fill a vector."""
    count = 0
    for turn in steps(turns.count):
        if turns.multi_label:
            count = _all_of_row(source, turns, turn, offers, count)
        else:
            count = _best_of_row(source, turns, turn, offers, count)
    return count


def offer_first_channel(source: Source, turns: Turns, offers: Offers) -> int:
    """For one class, and for finished rows."""
    for turn in steps(turns.count):
        offers.pairs[turn] = turn << TURN_SHIFT
    return turns.count


@inline
def _prefetch_ahead(source: Source, rows: Span, turn: int) -> int:
    """Start loading the end of a later row -> its start, for the caller to load the rest."""
    start = source.first + rows[turn + ROWS_AHEAD if turn + ROWS_AHEAD < len(rows) else turn] * source.row_step
    prefetch_line(source.values, start + source.channels - WIDTH)
    prefetch_line(source.values, start + source.channels - 1)
    return start


def offer_best_of_rows(source: Source, turns: Turns, offers: Offers) -> int:
    """A row's scores are neighbours, and fill a vector. The last vector overlaps the one before."""
    values, last, count = source.values, source.channels - WIDTH, 0
    for turn in steps(turns.count):
        ahead = _prefetch_ahead(source, turns.rows, turn)
        start, weight = source.first + turns.rows[turn] * source.row_step, turns.weights[turn]
        top = ending = read_lanes(values, start + last)
        broken = top != top
        for block in steps(0, last, WIDTH):
            prefetch_line(values, ahead + block)
            raws = read_lanes(values, start + block)
            top, broken = larger(raws, top), broken | (raws != raws)
        if bits(broken):
            continue
        best = largest(top)
        near = _nearly(best, source, weight, turns.logits)
        cls = last + lowest_bit(~bits(ending < near))  # The first that is not lower.
        for block in steps((last - 1) & -WIDTH, -1, -WIDTH):
            hits = bits(read_lanes(values, start + block) >= near)
            cls = block + lowest_bit(hits) if hits else cls
        if read(values, start + cls) != best or near == -np.inf:
            cls = _best_by_the_rules(source, int64(turns.rows[turn]), weight, turns.logits)
        offers.pairs[count] = turn << TURN_SHIFT | cls
        count += cls != NO_CLASS
    return count


def offer_all_of_rows(source: Source, turns: Turns, offers: Offers) -> int:
    """Likewise, and each class can be a candidate."""
    values, last, count = source.values, source.channels - WIDTH, 0
    overlap = -last % WIDTH
    for turn in steps(turns.count):
        ahead = _prefetch_ahead(source, turns.rows, turn)
        start, least = source.first + turns.rows[turn] * source.row_step, _row_floor(source, turns, turn)
        hits = base = 0
        for block in steps(0, last, WIDTH):
            prefetch_line(values, ahead + block)
            hits |= bits(read_lanes(values, start + block) > least) << (block - base)
            if block - base == WORD_BITS - WIDTH:
                count, hits, base = _put_hits(offers, count, turn, base, hits), 0, block + WIDTH
        hits |= (bits(read_lanes(values, start + last) > least) >> overlap) << (last + overlap - base)
        if hits or not base:  # A few more classes than fill a word seldom have one.
            count = _put_hits(offers, count, turn, base, hits)
    return count


@inline
def _window(source: Source, turns: Turns, turn: int) -> tuple[int, int, int]:
    """The vector that holds this turn's row: its first row, the turn after its last, and the groups of planes to read.

    It starts where a line of the cache does. No group is marked if it would run over an end of the memory.
    """
    row = int64(turns.rows[turn])
    first_row = row - items_past_boundary(source.values, source.first + row, WIDTH)
    end, marks = turn, 0 if len(turns.marks) else -1
    while end < turns.count and turns.rows[end] < first_row + WIDTH:
        marks |= turns.marks[end] if len(turns.marks) else 0
        end += 1
    first = source.first + first_row
    fits = first >= 0 and first + (source.channels - 1) * source.channel_step + WIDTH <= size(source.values)
    return first_row, end, marks if fits else 0


@inline
def _marked_groups(marks: int, first_class: int, classes: int) -> int:
    """For a word's worth of classes: a bit for each group of planes to read."""
    groups = (classes - first_class + PLANES_AT_ONCE - 1) // PLANES_AT_ONCE
    return (marks >> (first_class // PLANES_AT_ONCE % MARK_BITS)) & low_bits(groups) & low_bits(GROUPS_PER_WORD)


@inline
def _next_group(groups: int, first_class: int, classes: int) -> tuple[int, int, int]:
    """The first of `groups`, as the start and stop of its classes; and the groups that are left."""
    start = first_class + PLANES_AT_ONCE * lowest_bit(groups)
    return start, start + PLANES_AT_ONCE if start + PLANES_AT_ONCE < classes else classes, groups & (groups - 1)


@inline
def _later_row(turns: Turns, turn: int) -> int:
    return turns.rows[turn + WINDOW_ROWS_AHEAD if turn + WINDOW_ROWS_AHEAD < len(turns.rows) else 0]


@inline
def _read_plane(source: Source, first_row: int, later_row: int, cls: int) -> Lanes:
    """A window's scores of one class. A later window is likely to need the same plane, so that starts loading."""
    plane = source.first + cls * source.channel_step
    prefetch_line(source.values, plane + later_row)
    return read_lanes(source.values, plane + first_row)


def offer_best_of_planes(source: Source, turns: Turns, offers: Offers) -> int:
    """Each class is a plane, in which rows are neighbours."""
    count = turn = 0
    while turn < turns.count:
        first_row, end, marks = _window(source, turns, turn)
        later_row = _later_row(turns, end)
        top = rivals = splat(as_raw(-np.inf, source.values))
        winners, whole = splat(np.int32(0)), top == top
        for base in steps(0, source.channels, WORD_BITS):
            groups = _marked_groups(marks, base, source.channels)
            while groups:
                start, stop, groups = _next_group(groups, base, source.channels)
                for cls in steps(start, stop):
                    raws = _read_plane(source, first_row, later_row, cls)
                    rivals, winners = choose(raws > top, top, rivals), choose(raws > top, cls, winners)
                    top, whole = larger(raws, top), whole & (raws == raws)
        winners = choose(whole, winners, splat(np.int32(NO_CLASS)))
        while turn < end:
            place = turns.rows[turn] - first_row
            # With no plane read, both are -inf, which counts as a tie.
            leaders = lane(top, place), int64(lane(winners, place)), lane(rivals, place)
            count, turn = _put_best(source, turns, turn, leaders, offers, count), turn + 1
    return count


def offer_all_of_planes(source: Source, turns: Turns, offers: Offers) -> int:
    """Likewise, and each class can be a candidate."""
    notes, floors, count, turn = offers.notes, splat(raw_floor(turns.floor, source, turns.logits)), 0, 0
    while turn < turns.count:
        first_row, end, marks = _window(source, turns, turn)
        later_row = _later_row(turns, end)
        if not len(turns.marks):  # Then each row has an objectness, and a floor of its own.
            for each in steps(turn, end):
                floors = choose(lane_numbers(first_row) == turns.rows[each], _row_floor(source, turns, each), floors)
        # For each word of classes that has a hit, note its first class, and then each row's word.
        noted = 0
        for base in steps(0, source.channels, WORD_BITS):
            groups, words = _marked_groups(marks, base, source.channels), splat(int64(0))
            while groups:
                start, stop, groups = _next_group(groups, base, source.channels)
                for cls in steps(start, stop):
                    raws = _read_plane(source, first_row, later_row, cls)
                    words = choose(raws > floors, words | (int64(1) << (cls - base)), words)
            notes[noted] = base
            store(notes, noted + 1, words)
            noted += 1 + WIDTH if bits(words != 0) else 0
        while turn < end:
            if not marks:
                count = _all_of_row(source, turns, turn, offers, count)
            for note in steps(0, noted, 1 + WIDTH):
                count = _put_hits(offers, count, turn, notes[note], notes[note + 1 + turns.rows[turn] - first_row])
            turn += 1
    return count


def turns_type(of: Types) -> Any:
    return types.NamedTuple([of.integer, of.rows, of.rows, of.numbers, of.number, of.flag, of.flag], Turns)


@cache
def link_offer(offer: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    offers = types.NamedUniTuple(SpanType(types.int64), len(Offers._fields), Offers)
    return of.link(offer, of.source, turns_type(of), offers)
