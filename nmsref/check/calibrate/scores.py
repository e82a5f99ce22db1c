"""Finding the step of a port's scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from nmsref.check.calibrate.echoes import Echo
from nmsref.check.judge.match import SCORE_DECIMALS
from nmsref.check.judge.rounding import rounding_step
from nmsref.check.setup import Setup
from nmsref.check.view import FLOAT_ERROR, ScoreGrid

USUAL_COUNTS = (255, 256, 127, 128)
OTHER_COUNTS = (*range(10, 255), 511, 512, 1023, 1024, 4095, 4096, 32767, 32768, 65535, 65536)
"""These are tried only on scores that are not rounded again, or one would fit by chance."""
FEWEST_ECHOES = 5


@np.errstate(all="ignore")
def find_score_grid(setup: Setup, echoes: Sequence[Echo]) -> Setup:
    """Decimals and float16 are a rounding of the output, and no grid."""
    objectness, class_scores = (
        np.array([getattr(each, name) for each in echoes]) for name in ("objectness", "class_score")
    )
    returned = np.array([each.returned[4] for each in echoes])
    rounding = rounding_step(returned, SCORE_DECIMALS)

    def explains(grid: ScoreGrid | None, share_of_step: float) -> bool:
        first, second = grid.snap(objectness, class_scores) if grid else (objectness, class_scores)
        error = FLOAT_ERROR + share_of_step * rounding
        # A port may have the wrong score, and a grid too.
        return any((np.abs(scores - returned) <= error).all() for scores in (first * second, first, second))

    if len(echoes) < FEWEST_ECHOES or explains(None, 1):
        return setup
    counts = USUAL_COUNTS if rounding.max() > 1e-5 else (*USUAL_COUNTS, *OTHER_COUNTS)
    for count, of_product, cuts in product(counts, (False, True), (False, True)):
        if explains(grid := ScoreGrid(1 / count, of_product, cuts), 0.5):
            is_declared = abs(setup.score_step * count - 1) < 1e-3
            return replace(setup, score_grid=grid, score_step=setup.score_step if is_declared else grid.step)
    return setup
