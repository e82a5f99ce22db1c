"""Rules 2, 4, 7, 16, 23 and 26: the exact score of each offer, and whether that makes it a candidate."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nmsref.backends.cpu.jit import call, inline
from nmsref.backends.cpu.offers import TURN_SHIFT, Turns, turns_type
from nmsref.backends.cpu.simd.allocation import FLOAT64
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.exponential import exp
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, converted, load, splat, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, SpanType, cast
from nmsref.backends.cpu.sources import Source, Types, value_at
from nmsref.backends.overlap import larger

CLASS_MASK = (1 << TURN_SHIFT) - 1
BAD_CLASS = -1
"""In place of a count: a finished row names no class."""


class Found(NamedTuple):
    """Where the next candidates go. There is room for each offer, and for a vector more."""

    scores: Span
    classes: Span
    rows: Span
    thresholds: Span
    """For each class; infinite if it is not wanted."""
    least_weight: Any
    """What the objectness must be above."""


@inline
def sigmoid(values: Lanes) -> Lanes:
    """On float64."""
    return splat(np.float64(1)) / (exp(splat(FLOAT64) - values) + 1)


def squash_all(values: Span, count: int) -> int:
    """Replace `count` logits by their scores. There is room for a vector more."""
    store(values, count, splat(cast(0, values)))  # Leftover bits could be subnormal numbers, which are slow.
    for block in steps(0, count, WIDTH):
        store(values, block, converted(sigmoid(converted(load(values, block), FLOAT64)), cast(0, values)))
    return 0


@cache
def link_squash(precision: str) -> int:
    of = Types(precision)
    return of.link(squash_all, of.numbers, of.integer)


@inline
def _value(source: Source, row: int, channel: int) -> Any:
    return value_at(source, source.first + row * source.row_step + channel * source.channel_step)


@inline
def _put(turns: Turns, pair: int, score: Any, found: Found, count: int) -> int:
    turn, cls = pair >> TURN_SHIFT, pair & CLASS_MASK
    weight = turns.weights[turn]
    score *= weight
    found.scores[count], found.classes[count], found.rows[count] = score, cls, turns.rows[turn]
    return count + ((score > larger(found.thresholds[cls], turns.floor)) & (weight > found.least_weight))


def score_values(source: Source, turns: Turns, pairs: Span, squash: int, found: Found) -> int:
    """Write the candidates among the offers, and return how many they are."""
    count = 0
    for offer in steps(len(pairs)):
        pair = pairs[offer]
        count = _put(turns, pair, _value(source, turns.rows[pair >> TURN_SHIFT], pair & CLASS_MASK), found, count)
    return count


def score_logits(source: Source, turns: Turns, pairs: Span, squash: int, found: Found) -> int:
    """Likewise. `squash` is the address of `squash_all`."""
    for offer in steps(len(pairs)):
        found.scores[offer] = _value(source, turns.rows[pairs[offer] >> TURN_SHIFT], pairs[offer] & CLASS_MASK)
    call(squash, 0, (found.scores, len(pairs)))
    count = 0
    for offer in steps(len(pairs)):
        count = _put(turns, pairs[offer], found.scores[offer], found, count)
    return count


def score_finished(source: Source, turns: Turns, pairs: Span, squash: int, found: Found) -> int:
    """Likewise, where each row has a score and a class id; or `BAD_CLASS`."""
    for turn in steps(len(pairs)):
        found.scores[turn] = _value(source, turns.rows[turn], 0)
    if turns.logits:
        call(squash, 0, (found.scores, len(pairs)))
    count = 0
    for turn in steps(len(pairs)):
        score, cls = found.scores[turn], _value(source, turns.rows[turn], 1)
        if score > turns.floor:
            if not (0 <= cls < len(found.thresholds) and cls == int64(cls)):
                return BAD_CLASS
            found.scores[count], found.classes[count], found.rows[count] = score, int64(cls), turns.rows[turn]
            count += score > found.thresholds[int64(cls)]
    return count


@cache
def link_scorer(scorer: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    found = types.NamedTuple([of.numbers, of.rows, of.rows, of.numbers, of.number], Found)
    return of.link(scorer, of.source, turns_type(of), SpanType(types.int64), of.integer, found)
