"""Saying how an output row that is no candidate differs from the nearest one."""

from __future__ import annotations

import numpy as np

from nmsref.check.judge.match import SCORE_DECIMALS, as_rows, extras_agree
from nmsref.check.judge.pool import Pool
from nmsref.check.judge.rounding import MOST_STEPS, rounding_step
from nmsref.check.judge.verdicts import Aspect, Judgement, Verdict
from nmsref.check.view import FLOAT_ERROR, View

NEAR = 1e-5
"""As a share of the largest coordinate."""


def listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.6g}" for value in values)


def describe_foreign(pool: Pool, output: np.ndarray, position: int, view: View) -> Judgement:
    """`pool` has its boxes as `view` shows them."""
    row, known = output[position], as_rows(pool)
    shown = f"output {position} ({listed(row[:6])})"
    distance = np.nan_to_num(np.abs(known[:, :4] - row[:4]).max(axis=1), nan=np.inf)
    box_step = max(rounding_step(output[:, :4], 0)[position].max(), view.precision)
    near = distance <= MOST_STEPS * box_step + NEAR * np.abs(row[:4]).max() + view.error
    score_off = np.abs(known[:, 4] - row[4])
    same_score = score_off <= FLOAT_ERROR * abs(row[4])
    like_score = same_score | (score_off <= rounding_step(output[:, 4], SCORE_DECIMALS)[position])
    same_class = pool.classes == row[5]

    likenesses = [near & like_score & same_class, near & same_class, same_score & same_class, near & like_score]
    alike = next((each for each in likenesses if each.any()), None)
    if alike is None:
        why = f"{shown} is not a candidate: no row passes the thresholds with that box and class"
        return Judgement(Verdict.WRONG, why, 6)
    nearest = np.flatnonzero(alike)[distance[alike].argmin()]
    true, source = known[nearest], int(pool.rows[nearest])
    extras_right = extras_agree(row[6:, None], true[6:, None])

    if not same_class[nearest]:
        rule, why = 6, f"{shown} is row {source}, whose class is {true[5]:g}"
    elif not like_score[nearest]:
        rule, why = 4, f"{shown} is row {source}, whose score is {true[4]:.6g}"
        if np.isclose(row[4], true[4].round(1)):
            why += f"; a score needs {SCORE_DECIMALS} decimals"
    elif near[nearest] and not extras_right.all():
        extra = int(extras_right.argmin())
        rule = 4
        why = (
            f"{shown} is row {source}, but its extra column {extra} is {row[6 + extra]:.6g}, not {true[6 + extra]:.6g}"
        )
    else:
        values = "corners" if view.box_format == "xyxy" else "values"
        rule, why = 5, f"{shown} has the score of row {source}, whose {values} are {listed(true[:4])}"
    return Judgement(Verdict.WRONG, why, rule, rows=(source,), aspect=Aspect.VALUES)
