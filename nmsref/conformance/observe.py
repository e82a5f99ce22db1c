"""A port's output in the fault model's terms, and how far a prediction is from it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import numpy as np

from nmsref.conformance.case import Case
from nmsref.conformance.faults import FRAMES
from nmsref.conformance.match import FOREIGN
from nmsref.conformance.model import BLANK, REPEATS, Pick, read
from nmsref.conformance.rounding import rounding_step

SCORE_TOLERANCE = 0.011
"""Scores rounded to two digits still match. The cases' scores are further apart."""

_LONGEST = 4000


@np.errstate(all="ignore")
def observe(case: Case, output: np.ndarray, precision: float) -> list[Pick]:
    """The input row behind each output row, even if its score is wrong or its box is clipped."""
    head = read(case)
    while len(output) > REPEATS and (output[-REPEATS - 1 :] == output[-1]).all():
        output = output[
            : len(output)
            - int(np.argmax(np.append((output != output[-1]).reshape(len(output), -1).any(axis=1)[::-1], True)))
            + REPEATS
        ]
    if case.level == "boxes":
        rows = output[:_LONGEST].astype(int).tolist()
        return [
            Pick(row, int(case.table[0, row, 5]), float(case.table[0, row, 4])) if row >= 0 else Pick(BLANK, 0, 0.0)
            for row in rows
        ]

    step = np.maximum(rounding_step(output[:, :4], 0).max(axis=1, initial=0), precision)
    corners = np.where(case.images[0].any(axis=1), head.boxes.T, np.nan)
    picks = []
    for values, reach in zip(
        output[:_LONGEST], 2 * step + 1e-5 * np.abs(output[:, :4]).max(axis=1, initial=0), strict=False
    ):
        box, score, cls = values[:4, None], float(values[4]), int(values[5])
        if score <= 0 and (box == box[0]).all():
            picks.append(Pick(BLANK, 0, 0.0))
            continue
        for frame in (None, *FRAMES):
            off = np.abs((corners if frame is None else corners.clip(0, frame)) - box).max(axis=0)
            near = np.flatnonzero(off <= (reach if frame is None else reach + 1))  # Some clip to size - 1.
            if len(near):
                near = near[off[near] == 0] if not off[near].all() else near
                column = cls if 0 <= cls < head.products.shape[1] else 0
                readings = [head.products[near, column], head.class_scores[near, column], head.objectness[near]]
                unlike = (np.abs(np.array(readings) - score) + np.array([[0], [0.002], [0.002]])).min(axis=0)
                row = int(near[np.lexsort((off[near], unlike.round(5)))[0]])
                picks.append(
                    Pick(row, cls, score, bool(np.abs(corners[:, row, None] - box).max() > 2 + 1e-3 and frame))
                )
                break
        else:
            picks.append(Pick(FOREIGN, cls, score))
    return picks


@lru_cache(512)
def _look_alikes(case: Case) -> list[int]:
    """For each row, the first with the same box. Blank rows are `BLANK`; so is entry `BLANK`, and `FOREIGN` its own."""
    boxes = read(case).boxes
    _, first, inverse = np.unique(boxes, axis=0, return_index=True, return_inverse=True)
    return [*np.where(boxes.any(axis=1), first[inverse.ravel()], BLANK).tolist(), BLANK, FOREIGN]


def _tidy(case: Case, picks: list[Pick]) -> list[Pick]:
    alike = _look_alikes(case)
    while len(picks) > 2 and picks[-1] == picks[-3]:
        picks = picks[:-1]
    return [Pick(alike[row], cls, score, clipped) for row, cls, score, clipped in picks]


def distance(case: Case, seen: list[Pick], predicted: list[Pick]) -> float:
    """0 if the prediction is right. Boxes, classes, scores and order count apart, so each fault shows on its own."""
    if case.role == "boundary":  # Rounding may take any pair; only taking them all means something.
        spared = [
            len({pick.row for pick in each if pick.row >= 0}) > len({pick.row // 2 for pick in each if pick.row >= 0})
            for each in (seen, predicted)
        ]
        return float(spared[0] != spared[1])
    seen, predicted = _tidy(case, seen), _tidy(case, predicted)
    if len(seen) == len(predicted) and all(
        (a.row, a.cls, a.clipped) == (b.row, b.cls, b.clipped) and abs(a.score - b.score) <= SCORE_TOLERANCE
        for a, b in zip(seen, predicted, strict=True)
    ):
        return 0.0

    counts = Counter(pick.row for pick in seen)
    counts.subtract(pick.row for pick in predicted)
    first, second = ({pick.row: pick for pick in reversed(each)} for each in (seen, predicted))
    shared = [(pick, second[row]) for row, pick in first.items() if row in second]
    orders = [
        [row for row in dict.fromkeys(pick.row for pick in each) if row in first and row in second]
        for each in (seen, predicted)
    ]
    errors = [
        (2.0, sum(map(abs, counts.values()))),
        (0.7, sum(a.cls != b.cls for a, b in shared)),
        (0.7, sum(not abs(a.score - b.score) <= SCORE_TOLERANCE for a, b in shared)),
        (0.7, sum(a.clipped != b.clipped for a, b in shared)),
        (0.7, orders[0] != orders[1]),
    ]
    return 0.3 + sum(weight * count / (count + 1) for weight, count in errors)
