"""Which candidate each output row of a port is."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nmsref.check.judge.pairs import Members, touching
from nmsref.check.judge.pool import Pool
from nmsref.check.judge.rounding import MOST_STEPS, Rounding, is_shifted, possible_roundings, rounding_step
from nmsref.check.view import FLOAT_ERROR, View

FOREIGN = -1
SCORE_DECIMALS = 2
"""The fewest that a score may be rounded to."""
EXTRAS_ERROR = 1e-3
"""Both absolute and relative."""

_UNROUNDED = 1
"""In `Fits.roundings`, bit 0. Bit n + 1 stands for rounding n."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Grade(IntEnum):
    """How far a row is from a candidate."""

    CLOSE = 0
    """Within float error."""
    ROUNDED = 1
    """Within one step, or half a step for the score."""
    FAR = 2


class Match(NamedTuple):
    candidates: np.ndarray
    """For each row, its candidate, or `FOREIGN`."""
    rounded: bool = False
    """Some row matches only because the output is rounded."""
    guessed: bool = False
    """Some rounded or clipped row fits candidates that differ."""
    step: float = 0.0
    """What the boxes are rounded to, if they are."""


class Fits(NamedTuple):
    """Pairs of an output row and a candidate that it may be."""

    rows: np.ndarray
    candidates: np.ndarray
    roundings: np.ndarray
    """As bits, those that explain the box."""
    grades: np.ndarray
    """Each is a `Grade`."""

    def take(self, index: np.ndarray) -> Fits:
        return Fits(*(field[index] for field in self))


def as_rows(pool: Pool) -> np.ndarray:
    return np.column_stack([pool.boxes, pool.scores, pool.classes, pool.extras]).astype(np.float64, copy=False)


def match_bits(pool: Pool, output: np.ndarray) -> np.ndarray | None:
    """The first unused candidate with exactly each row's values, or None if some row has none."""
    if len(output) > len(pool.rows):
        return None
    columns = [*pool.boxes.T, pool.scores, pool.classes, *pool.extras.T]
    offered, wanted = _hashes(columns), _hashes(list(output.T))
    offers, wishes = _stable_order(offered), _stable_order(wanted)
    wanted = wanted[wishes]
    earlier_twins = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    places = np.searchsorted(offered[offers], wanted) + earlier_twins
    if (places >= len(offers)).any():
        return None
    found = np.empty(len(output), np.int64)
    found[wishes] = offers[places]
    same = all(np.array_equal(a[found], b, equal_nan=True) for a, b in zip(columns, output.T, strict=True))
    return found if same else None


def _hashes(columns: list[np.ndarray]) -> np.ndarray:
    """One number for each row, the same for equal rows. Sorting by it brings them together."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        values = np.add(column, 0.0, dtype=np.float64)  # -0.0 becomes 0.0.
        values[np.isnan(values)] = np.nan
        hashes ^= values.view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MIXER
    return hashes


def _stable_order(hashes: np.ndarray) -> np.ndarray:
    """NumPy's stable sort is several times slower, and is only needed if there are twins."""
    order = np.argsort(hashes)
    return order if np.diff(hashes[order]).all() else np.argsort(hashes, kind="stable")


def match_rows(pool: Pool, output: np.ndarray, view: View, more_error: float, cut_down: bool = False) -> Match:
    """Match within float error, or failing that within one rounding of the whole output.

    `cut_down` supposes that scores were not rounded to the nearest, so a better candidate may hide a whole step above.
    """
    chosen = np.full(len(output), FOREIGN)
    roundings = possible_roundings(output[:, :4], view)
    parts = list(_fits(pool, output, roundings, more_error))
    if not parts:
        return Match(chosen)
    fits = Fits(*map(np.concatenate, zip(*parts, strict=True)))
    best = _best_roundings(fits, len(output), len(roundings))
    fits = fits.take((fits.roundings & best) != 0)

    close = np.zeros(len(output), bool)
    close[fits.rows[fits.grades == Grade.CLOSE]] = True
    rounded = not close[fits.rows].all()
    alone = np.bincount(fits.rows)[fits.rows] == 1
    chosen[fits.rows[alone]] = fits.candidates[alone]
    open_fits = fits.take(~alone)
    # Where scores lie close together, a rounded one is within float error of some candidate's, by chance.
    same_score = pool.scores[open_fits.candidates] == output[open_fits.rows, 4]
    loosely = rounded or not np.isin(open_fits.rows, open_fits.rows[same_score]).all()
    good_grade = Grade.ROUNDED if loosely else Grade.CLOSE
    _choose(pool, open_fits, Grade.FAR if cut_down else good_grade, chosen)
    picked, others = (as_rows(pool.take(each)) for each in (chosen[open_fits.rows], open_fits.candidates))
    guessed = rounded and not np.array_equal(picked, others, equal_nan=True)
    guessed |= view.clip is not None and len(open_fits.rows) > 0  # Clipping makes different boxes look the same.

    if best & _UNROUNDED:
        return Match(chosen, rounded, guessed)
    fitting = [each for bit, each in enumerate(roundings, 1) if best >> bit & 1]
    boxes = output[:, :4]
    if FOREIGN not in chosen and is_shifted(fitting, pool.boxes[chosen], boxes, FLOAT_ERROR * magnitudes(boxes)):
        chosen[:] = FOREIGN
    return Match(chosen, rounded, guessed, min(each.step for each in fitting))


def magnitudes(rows: np.ndarray) -> np.ndarray:
    """Each row's largest finite value, which its float error is a share of."""
    return np.abs(np.nan_to_num(rows, posinf=0, neginf=0)).max(axis=1, initial=0)


def extras_agree(returned: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.isclose(returned, true, rtol=EXTRAS_ERROR, atol=EXTRAS_ERROR, equal_nan=True).all(axis=1)


def comparable(values: np.ndarray) -> np.ndarray:
    """float64 in which each non-finite value is a number that only its like is near."""
    return np.nan_to_num(values.astype(np.float64), nan=1e200, posinf=2e200, neginf=-2e200)


def _fits(pool: Pool, output: np.ndarray, roundings: list[Rounding], more_error: float) -> Iterator[Fits]:
    """Boxes are compared once, however many classes they are returned in."""
    if not len(output) or not len(pool.rows):
        return
    same_box = _by_box(output[:, :4])
    first, row_numbers = pool.by_row()
    candidate_at = np.full((len(first), pool.classes.max() + 2), FOREIGN, np.int32)
    candidate_at[row_numbers, pool.classes] = np.arange(len(pool.rows))
    classes = output[:, 5].astype(np.int64).clip(-1, candidate_at.shape[1] - 1)  # The last column stays empty.

    returned, true = comparable(output[same_box.firsts, :4]), comparable(pool.boxes[first])
    errors = FLOAT_ERROR * magnitudes(output[same_box.firsts, :4]) + more_error
    step = max((each.step for each in roundings), default=0)
    scores, true_scores = comparable(output[:, 4]), comparable(pool.scores)
    score_errors = FLOAT_ERROR * magnitudes(output[:, 4:5])
    score_steps = rounding_step(output[:, 4], SCORE_DECIMALS)

    around = np.tile(returned[:, :2], 2) + (errors + MOST_STEPS * step)[:, None] * [-1, -1, 1, 1]
    for box, row in touching(around, np.tile(true[:, :2], 2)):
        off = np.abs(returned[box] - true[row]).max(axis=1)
        near = off <= errors[box] + MOST_STEPS * step
        box, row, off = box[near], row[near], off[near]
        explained = np.where(off <= errors[box], -1, 0)  # Every bit.
        for bit, rounding in enumerate(roundings, 1):
            explained |= rounding.explains(true[row], returned[box], errors[box]) << bit
        box_grades = (off > errors[box]).astype(np.int8) + (off > errors[box] + step)

        for pair, output_row in same_box.of(box):
            candidate = candidate_at[row[pair], classes[output_row]]
            score_off = np.abs(scores[output_row] - true_scores[candidate]) - score_errors[output_row]
            score_grades = (score_off > 0).astype(np.int8) + (2 * score_off > score_steps[output_row])
            fitting = (candidate != FOREIGN) & (explained[pair] != 0) & (score_off <= score_steps[output_row])
            fits = Fits(output_row, candidate, explained[pair], np.maximum(box_grades[pair], score_grades))
            fits = fits.take(fitting)
            yield fits.take(extras_agree(output[fits.rows, 6:], pool.extras[fits.candidates]))


def _by_box(boxes: np.ndarray) -> Members:
    """The rows, in sets that have one box."""
    order = np.argsort(_hashes(list(boxes.T)))
    differs = np.any([column[order[1:]] != column[order[:-1]] for column in boxes.T], axis=0)
    return Members(order, np.flatnonzero(np.concatenate([[True], differs, [True]])))


def _best_roundings(fits: Fits, row_count: int, rounding_count: int) -> int:
    """As bits, those that explain every row that fits at all; or else the one that explains the most."""
    explained = np.zeros(row_count, np.int64)
    np.bitwise_or.at(explained, fits.rows, fits.roundings)
    counts = [np.count_nonzero(explained & (1 << bit)) for bit in range(rounding_count + 1)]
    complete = [bit for bit, count in enumerate(counts) if count == np.count_nonzero(explained)]
    return sum(1 << bit for bit in complete or [int(np.argmax(counts))])


def _choose(pool: Pool, fits: Fits, good_grade: Grade, chosen: np.ndarray) -> None:
    """Fill in `chosen` for rows that fit several candidates, with ones that no other row has taken.

    Grades up to `good_grade` count alike.
    """
    if not len(fits.rows):
        return
    # Of rounded look-alikes, the best scored is the one that suppression would leave.
    alternatives = np.bincount(pool.offers)[pool.offers[fits.candidates]]
    preferences = np.maximum(fits.grades, good_grade), -pool.scores[fits.candidates], fits.grades, alternatives
    fits = fits.take(np.lexsort((fits.rows, *preferences, fits.candidates)[::-1]))
    rows, starts = np.unique(fits.rows, return_index=True)
    taken = np.zeros(pool.offers.max() + 1, bool)
    taken[pool.offers[chosen[chosen != FOREIGN]]] = True
    for row, options in zip(rows, np.split(fits.candidates, starts[1:]), strict=True):
        chosen[row] = options[taken[pool.offers[options]].argmin()]
        taken[pool.offers[chosen[row]]] = True
