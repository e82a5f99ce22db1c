"""A box that was sent, beside what came back for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nmsref import reference
from nmsref.check.faults.model import read
from nmsref.check.judge import Outcome, Verdict
from nmsref.check.judge.match import SCORE_DECIMALS
from nmsref.check.judge.rounding import rounding_step

LIKE_SCORE = 0.011
"""Scores that were rounded to two digits are still recognised."""
MOST_ECHOES = 40


class Echo(NamedTuple):
    corners: np.ndarray
    objectness: float
    class_score: float
    cls: int
    returned: np.ndarray
    """The port's row, as it is."""

    @property
    def has_its_class(self) -> bool:
        return bool(self.returned[5] == self.cls)

    @property
    def has_its_score(self) -> bool:
        return bool(abs(self.returned[4] - self.objectness * self.class_score) <= LIKE_SCORE)


def echo_of(outcome: Outcome) -> Echo | None:
    """Of a case with one box; None if it does not come back."""
    case, answer, judgement = outcome
    if not answer.outputs or judgement.verdict is Verdict.ERROR:
        return None
    head, output = read(case, 0), answer.outputs[0]
    cls = int(head.class_scores[0].argmax())
    objectness, class_score = float(head.objectness[0, 0]), float(head.class_scores[0, cls])
    rows = output if case.setup.has_head else case.table[0, output[output == 0].astype(int)]
    rows = rows[(rows[:, 4] > 0) & np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return None
    return Echo(
        head.boxes[0], objectness, class_score, cls, rows[np.abs(rows[:, 4] - objectness * class_score).argmin()]
    )


@np.errstate(all="ignore")
def echoes_in(outcome: Outcome) -> list[Echo]:
    """Of any case: the returned rows that only one candidate's score and class can account for."""
    case, answer, judgement = outcome
    if not answer.outputs or judgement.verdict is Verdict.ERROR:
        return []
    found, rows = reference.candidates(case.images[0], case.options), answer.outputs[0][:MOST_ECHOES]
    errors = rounding_step(rows[:, 4], SCORE_DECIMALS) + 1e-6
    echoes = []
    for row, error in zip(rows, errors, strict=True):
        alike = np.flatnonzero((np.abs(found.scores - row[4]) <= error) & (found.classes == row[5]))
        if len(alike) == 1 and np.isfinite(row).all() and np.isfinite(found.boxes[alike]).all():
            echoes.append(
                Echo(found.boxes[alike[0]].astype(np.float64), 1.0, float(found.scores[alike[0]]), int(row[5]), row)
            )
    return echoes
