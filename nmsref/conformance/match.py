"""Which candidate each output row of a port is."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nmsref.conformance.pairs import touching
from nmsref.conformance.pool import Pool

FOREIGN = -1
_EPSILON = float(np.finfo(np.float32).eps)


class Match(NamedTuple):
    candidates: np.ndarray
    """For each row, its candidate, or `FOREIGN`."""
    rounded: bool
    """Some row matches only because the output is rounded."""
    guessed: bool
    """Some rounded row fits candidates that differ."""


def as_rows(pool: Pool) -> np.ndarray:
    return np.column_stack([pool.boxes, pool.scores, pool.classes, pool.extras]).astype(np.float64)


def match_bits(pool: Pool, output: np.ndarray) -> np.ndarray | None:
    """The first unused candidate with exactly each row's values, or None if some row has none."""
    waiting = defaultdict(list)
    rows, wanted = (np.where(np.isnan(each), np.nan, each + 0.0) for each in (as_rows(pool), output))
    for index in np.flatnonzero(np.isin(pool.scores, output[:, 4]))[::-1].tolist():
        waiting[rows[index].tobytes()].append(index)
    try:
        return np.array([waiting[row.tobytes()].pop() for row in wanted], np.int64)
    except IndexError:
        return None


def rounding_step(values: np.ndarray, coarsest: int) -> np.ndarray:
    """How far rounding may have moved each of `values`: the decimal step that all lie on, or float16's."""
    finite = values[np.isfinite(values)]
    for digits in range(coarsest, 7):
        if (np.abs(finite - finite.round(digits)) <= _EPSILON * np.abs(finite)).all():
            step = 10.0**-digits
            break
    else:
        step = 0.0
    if (finite.astype(np.float16) == finite).all():
        return np.maximum(step, np.nan_to_num(np.spacing(np.abs(values).astype(np.float16)), posinf=0))
    return np.full(values.shape, step)


def match_rows(pool: Pool, output: np.ndarray, precision: float) -> Match:
    """Match within float rounding, or failing that within the output's own rounding."""
    boxes, found = np.nan_to_num(output[:, :4]), np.nan_to_num(as_rows(pool))
    fine = 8 * _EPSILON * np.abs(boxes).max(axis=1, initial=0)
    # Two steps, because a far corner is often a rounded corner plus a rounded size.
    coarse = fine + 2 * np.maximum(rounding_step(output[:, :4], 0).max(axis=1, initial=0), precision)
    score_fine = 8 * _EPSILON * np.abs(np.nan_to_num(output[:, 4]))
    score_coarse = score_fine + rounding_step(output[:, 4], 2)

    options: dict[int, list[tuple[int, int]]] = defaultdict(list)
    around = np.tile(boxes[:, :2], 2) + coarse[:, None] * [-1, -1, 1, 1]
    for row, index in touching(around, np.tile(found[:, :2], 2)):
        off = np.abs(boxes[row] - found[index, :4]).max(axis=1)
        score_off = np.abs(np.nan_to_num(output[row, 4]) - found[index, 4])
        fits = (off <= coarse[row]) & (score_off <= score_coarse[row]) & (output[row, 5] == found[index, 5])
        fits &= np.isclose(np.nan_to_num(output[row, 6:]), found[index, 6:], rtol=1e-3, atol=1e-3).all(axis=1)
        # 0: float rounding; 1: within what rounding (or, for corners, truncating) moves; 2: within twice that.
        grade = ((off > fine[row]) | (score_off > score_fine[row])).astype(int)
        grade += (2 * off > coarse[row] + fine[row]) | (2 * score_off > score_coarse[row] + score_fine[row])
        for each, *option in zip(row[fits].tolist(), grade[fits].tolist(), index[fits].tolist(), strict=True):
            options[each].append((option[0], option[1]))

    alternatives = np.bincount(pool.units)[pool.units]
    chosen, used = np.full(len(output), FOREIGN), set()
    rounded = any(min(each)[0] for each in options.values())
    guessed = False
    for number, each in sorted(options.items()):
        # Of rounded look-alikes, the best scored is the one that suppression would leave.
        _, pick = min(
            each,
            key=lambda option: (
                pool.units[option[1]] in used,
                max(option[0], rounded),
                -pool.scores[option[1]],
                option[0],
                alternatives[option[1]],
                option[1],
            ),
        )
        guessed |= rounded and any((found[other] != found[pick]).any() for _, other in each)
        chosen[number] = pick
        used.add(pool.units[pick])
    return Match(chosen, rounded, guessed)
