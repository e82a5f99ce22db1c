"""The simulator notices a missing barrier: without any one `cuda.syncthreads()`, a result is wrong.

A barrier with a comment after it is left out. It orders blocks, and the simulator runs those one after another.
"""

import itertools
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import nmsref
from nmsref import scenes
from nmsref.backends import cuda as package

if not numba.config.ENABLE_CUDASIM:
    pytest.skip("needs NUMBA_ENABLE_CUDASIM=1", allow_module_level=True)

from nmsref.backends.cuda import interpreter, simulator, target

TRIALS = 12
CALLS = [(50, 0.0, target.RUN), (target.CHUNK, 0.0, None), (50, 0.0, None), (50, 0.2, target.RUN), (50, 0.92, None)]
"""Rows, conf_thres and max_det. Between them, they take every strategy and every way to rank."""
BARRIERS = [
    (str(path), number)
    for path in sorted(Path(package.__file__).parent.glob("*.py"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line.strip() == "cuda.syncthreads()"
]


def results_are_right():
    for trial in range(TRIALS):
        boxes, scores = scenes.clustered_boxes(np.random.default_rng(trial), 50, per_object=2 + trial % 4)
        prediction = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, np.ones(50, "f")])[None]
        for rows, conf_thres, max_det in CALLS:
            options = {"conf_thres": conf_thres, "max_det": max_det, "merge": True, "redundant": trial % 2}
            [found] = nmsref.non_max_suppression(prediction[:, :rows], **options, backend="cuda")
            [wanted] = nmsref.non_max_suppression(prediction[:, :rows], **options, backend="reference")
            if found.shape != wanted.shape or not np.allclose(found, wanted, atol=1e-3):
                return False
    return True


def passes_without(barrier, monkeypatch):
    def syncthreads(_):
        caller = sys._getframe(1)
        if (place := (caller.f_code.co_filename, caller.f_lineno)) != barrier:
            interpreter._running.launch.arrive(place, False)

    monkeypatch.setattr(interpreter.Cuda, "syncthreads", syncthreads)
    monkeypatch.setattr(simulator.Driver, "_seeds", itertools.count())
    try:
        return results_are_right()
    except (IndexError, interpreter.BarrierError):  # A rubbish index, or threads that took different ways.
        return False


def test_with_every_barrier_the_results_are_right(monkeypatch):
    assert passes_without(None, monkeypatch)


@pytest.mark.parametrize("barrier", BARRIERS, ids=lambda barrier: f"{Path(barrier[0]).name}:{barrier[1]}")
def test_each_barrier_is_needed(barrier, monkeypatch):
    assert not passes_without(barrier, monkeypatch)
