"""Rules 2 to 7 for one image. Each run of rows goes through its sieve.

The rows that pass then go through their offers, scores and decoder a few at a time, while they are in the cache.
"""

from typing import Any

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
Selection = tuple[int, int, float, int]
"""The rows' start and stop, the floor, and the most candidates that are wanted at once.

A score must be above the floor, which is `conf_thres` or higher.
"""

DONE, TOO_MANY = 0, -2
"""How selecting ends, if not with `BAD_CLASS`. Unless it is `DONE`, there are no candidates."""

SLACK = 2 * WIDTH
"""The items past its end that a list may have written, or read, by whole vectors."""


@inline
def _decode(outputs: Outputs, run: Record, image: int, rows: Span, count: int, distinct: Span, boxes: Span) -> None:
    """The boxes of the candidates in the first `count` of `rows`. A row that has several is decoded once."""
    last = 0
    if run.decodes_once:
        for turn in steps(count):
            last += turn > 0 and rows[turn] != rows[turn - 1]
            distinct[last] = rows[turn]
    each = (distinct, last + 1) if run.decodes_once else (rows, count)
    call(run.decode, 0, (outputs, run, image, each[0], each[1], boxes))
    if run.decodes_once:
        for turn in steps(count - 1, 0, -1):
            put_box(boxes, turn, box_at(boxes, last))
            last -= rows[turn] != rows[turn - 1]


@Kernel
def select(outputs: Outputs, runs: Any, image: int, thresholds: np.ndarray, selection: Selection) -> tuple[Arrays, int]:
    """The candidates, and how it ended. `thresholds` sets the precision."""
    (start, stop, floor, most), like = selection, span(thresholds)
    zero, room, count = cast(0, like), 0, 0
    boxes, scores = empty_table(room, 4, zero), empty(room, zero)
    classes = rows = empty(room, INT32)
    status = DONE

    for number in steps(len(runs)):
        run = runs[number]
        first = start if start > run.first_row else run.first_row
        last = stop if stop < run.first_row + run.rows else run.first_row + run.rows
        if first >= last or status != DONE:
            continue
        size, most_offers = last - first + SLACK, run.rows_at_once * run.offers_per_row + SLACK
        lists = most_offers + run.note_space
        scratch = empty(lists + 2 * size, INT64)
        offers = Offers(part(span(scratch), 0, most_offers), part(span(scratch), most_offers, run.note_space))
        words = retyped(part(span(scratch), lists, size), INT32)
        weights = retyped(part(span(scratch), lists + size, size), zero)
        passed = Passed(part(words, 0, size), part(words, size, size), weights)

        has_objectness = run.objectness.channels > 0
        source = open_field(outputs, run.objectness if has_objectness else run.scores, image)
        sieving = source, run.logits, run.conf_thres if has_objectness else floor, first, last, passed
        passed_count = call(run.sieve, 0, sieving)
        if has_objectness and run.logits:
            call(run.squash, 0, (weights, passed_count))
        for turn in steps(0 if has_objectness else passed_count):
            weights[turn] = 1
        source = open_field(outputs, run.scores, image)

        for turn in steps(0, passed_count, run.rows_at_once):
            left = passed_count - turn
            marks = part(passed.marks, turn, left if run.is_marked else 0)
            own = run.rows_at_once if run.rows_at_once < left else left, part(passed.rows, turn, left), marks
            scoring = cast(floor, like), run.logits, run.offers_per_row > 1
            turns = Turns(own[0], own[1], own[2], rest(weights, turn), scoring[0], scoring[1], scoring[2])
            offer_count = call(run.offer, 0, (source, turns, offers))

            if count + offer_count + SLACK > room:
                room = 2 * (count + offer_count) + 2 * left + SLACK
                old = boxes, scores, classes, rows
                boxes, scores = empty_table(room, 4, zero), empty(room, zero)
                classes, rows = empty(room, INT32), empty(room, INT32)
                copy(span(old[0]), span(boxes), 4 * count)
                copy(span(old[1]), span(scores), count)
                copy(span(old[2]), span(classes), count)
                copy(span(old[3]), span(rows), count)
                keep_alive(old)
            least_weight = cast(run.conf_thres if has_objectness else 0, like)
            found = Found(
                rest(span(scores), count), rest(span(classes), count), rest(span(rows), count), like, least_weight
            )
            more = call(run.score, 0, (source, turns, part(offers.pairs, 0, offer_count), run.squash, found))
            if more == BAD_CLASS or count + more > most:
                status = BAD_CLASS if more == BAD_CLASS else TOO_MANY
                break
            if more:
                distinct = retyped(offers.pairs, INT32)
                _decode(outputs, run, image, found.rows, more, distinct, rest(span(boxes), 4 * count))
            count += more
        keep_alive(scratch)

    count = count if status == DONE else 0
    return (front(boxes, count), front(scores, count), front(classes, count), front(rows, count)), status
