"""Rules 2 to 7 for one image. Each run of rows goes through its sieve.

The rows that pass then go through their offers, scores and decoder a few at a time, while they are in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import Kernel, call, inline
from nmsref.backends.cpu.offers import Offers, Turns
from nmsref.backends.cpu.scores import BAD_CLASS, Found
from nmsref.backends.cpu.sieves import Passed
from nmsref.backends.cpu.simd.allocation import INT32, INT64, empty, empty_table, front
from nmsref.backends.cpu.simd.lanes import WIDTH
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, cast, copy, keep_alive, part, rest, retyped, span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.sources import Record, open_field

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The candidates' boxes (n, 4), scores, classes and rows, in row then class order."""


class Selection(NamedTuple):
    start: int
    stop: int
    """The rows to read."""
    floor: float
    """What a score must be above: `conf_thres`, or more."""
    most: int
    """The most candidates that are wanted at once."""


DONE, TOO_MANY = 0, -2
"""How selecting ends, if not with `BAD_CLASS`. Unless it is `DONE`, there are no candidates."""

SURE_FLOOD = 4
"""If the rows that are left look set to give this many times the most, that is not waited for."""
GROWTH = 2
SLACK = 2 * WIDTH
"""The items past its end that a list may have written, or read, by whole vectors."""


@inline
def _decode(outputs: Outputs, run: Record, image: int, rows: Span, count: int, distinct: Span, boxes: Span) -> None:
    """The boxes of the candidates in the first `count` of `rows`. A row that has several is decoded once."""
    if not run.decodes_once:
        call(run.decode, 0, (outputs, run, image, rows, count, boxes))
        return
    last = 0
    for turn in steps(count):
        last += turn > 0 and rows[turn] != rows[turn - 1]
        distinct[last] = rows[turn]
    call(run.decode, 0, (outputs, run, image, distinct, last + 1, boxes))
    for turn in steps(count - 1, 0, -1):  # Backwards, so that no box is overwritten before it is copied.
        put_box(boxes, turn, box_at(boxes, last))
        last -= rows[turn] != rows[turn - 1]


@inline
def _scratch(run: Record, rows: int, like: Span) -> tuple[np.ndarray, Passed, Offers]:
    """One allocation, and the lists that it holds for so many rows of a run."""
    size, pairs = rows + SLACK, run.rows_at_once * run.offers_per_row + SLACK
    memory = empty(2 * size + pairs + run.note_space, INT64)
    words, values = retyped(part(span(memory), 0, size), INT32), retyped(part(span(memory), size, size), cast(0, like))
    offers = Offers(part(span(memory), 2 * size, pairs), rest(span(memory), 2 * size + pairs))
    return memory, Passed(part(words, 0, size), part(words, size, size), values), offers


@inline
def _sift(outputs: Outputs, run: Record, image: int, start: int, stop: int, floor: float, passed: Passed) -> int:
    """Fill `passed`, whose values become each row's weight, and return the number of rows."""
    if not run.objectness.channels:
        count = call(run.sieve, 0, (open_field(outputs, run.scores, image), run.logits, floor, start, stop, passed))
        for turn in steps(count):
            passed.values[turn] = 1
        return count
    objectness = open_field(outputs, run.objectness, image)
    count = call(run.sieve, 0, (objectness, run.logits, run.conf_thres, start, stop, passed))
    if run.logits:
        call(run.squash, 0, (passed.values, count))
    return count


@inline
def _turns(run: Record, passed: Passed, first: int, left: int, floor: Any) -> Turns:
    """The next of the `left` rows that have passed."""
    count = run.rows_at_once if run.rows_at_once < left else left
    rows, marks = part(passed.rows, first, left), part(passed.marks, first, left if run.is_marked else 0)
    return Turns(count, rows, marks, rest(passed.values, first), floor, run.logits, run.offers_per_row > 1)


@inline
def _with_room(arrays: Arrays, count: int, room: int) -> Arrays:
    """Longer arrays that begin with the same `count` candidates."""
    zero = cast(0, span(arrays[1]))
    longer = empty_table(room, 4, zero), empty(room, zero), empty(room, INT32), empty(room, INT32)
    copy(span(arrays[0]), span(longer[0]), 4 * count)
    copy(span(arrays[1]), span(longer[1]), count)
    copy(span(arrays[2]), span(longer[2]), count)
    copy(span(arrays[3]), span(longer[3]), count)
    return longer


@Kernel
def select(outputs: Outputs, runs: Any, image: int, thresholds: np.ndarray, selection: Selection) -> tuple[Arrays, int]:
    """The candidates, and how it ended. `thresholds` sets the precision."""
    (start, stop, floor, most), like = selection, span(thresholds)
    boxes, scores = empty_table(0, 4, cast(0, like)), empty(0, cast(0, like))
    classes = rows = empty(0, INT32)
    count, status = 0, DONE

    for number in steps(len(runs)):
        run = runs[number]
        first = start if start > run.first_row else run.first_row
        last = stop if stop < run.first_row + run.rows else run.first_row + run.rows
        if first >= last or status != DONE:
            continue
        memory, passed, offers = _scratch(run, last - first, like)
        passed_count = _sift(outputs, run, image, first, last, floor, passed)
        source = open_field(outputs, run.scores, image)
        least_weight = cast(run.conf_thres if run.objectness.channels else 0, like)

        for turn in steps(0, passed_count, run.rows_at_once):
            turns = _turns(run, passed, turn, passed_count - turn, cast(floor, like))
            pairs = part(offers.pairs, 0, call(run.offer, 0, (source, turns, offers)))
            if count + len(pairs) + SLACK > len(scores):
                room = GROWTH * (count + len(pairs) + len(turns.rows)) + SLACK
                if GROWTH * room > most:  # Two lists of nearly the most would be held at once.
                    room = most + len(offers.pairs)
                boxes, scores, classes, rows = _with_room((boxes, scores, classes, rows), count, room)

            new_scores, new_classes = rest(span(scores), count), rest(span(classes), count)
            found = Found(new_scores, new_classes, rest(span(rows), count), like, least_weight)
            more = call(run.score, 0, (source, turns, pairs, run.squash, found))
            at_this_rate = more * (passed_count - turn) // turns.count
            if more == BAD_CLASS or count + more > most or at_this_rate > SURE_FLOOD * most:
                status = BAD_CLASS if more == BAD_CLASS else TOO_MANY
                break
            if more:
                distinct = retyped(offers.pairs, INT32)
                _decode(outputs, run, image, found.rows, more, distinct, rest(span(boxes), 4 * count))
            count += more
        keep_alive(memory)

    count = count if status == DONE else 0
    return (front(boxes, count), front(scores, count), front(classes, count), front(rows, count)), status
