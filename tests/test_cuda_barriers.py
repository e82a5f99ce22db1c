"""The simulator notices a missing barrier: without any one `cuda.syncthreads()`, a result is wrong.

A barrier with a comment after it is left out. It orders blocks, and the simulator runs those one after another.
"""

import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import numba
import numpy as np
import pytest

import nmsref
from nmsref import scenes
from nmsref.backends import cuda as package

pytestmark = pytest.mark.skipif(not numba.config.ENABLE_CUDASIM, reason="needs NUMBA_ENABLE_CUDASIM=1")

BARRIERS = [
    (path.name, number)
    for path in sorted(Path(package.__file__).parent.glob("*.py"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line.strip() == "cuda.syncthreads()"
]


def run_without(barrier, trials):
    """Exit with 1 at the first wrong result. In each trial, another thread is slow to leave every barrier."""
    from nmsref.backends.cuda import target

    slow = 0

    def syncthreads(_):
        caller = sys._getframe(1)
        if (Path(caller.f_code.co_filename).name, caller.f_lineno) != barrier:
            threading.current_thread().syncthreads()
            if threading.current_thread().threadIdx.x == slow:
                time.sleep(3e-4)

    type(target.cuda).syncthreads = syncthreads
    for trial in range(trials):
        slow, rng = trial % target.THREADS, np.random.default_rng(trial)
        boxes, scores = scenes.clustered_boxes(rng, 50, per_object=5 if trial % 3 == 0 else 2)
        prediction = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, np.ones(50, "f")])[None]
        for max_det in (target.RUN, None):
            options = {"conf_thres": 0.0, "max_det": max_det, "merge": True}
            [found] = nmsref.non_max_suppression(prediction, **options, backend="cuda")
            [wanted] = nmsref.non_max_suppression(prediction, **options, backend="reference")
            if found.shape != wanted.shape or not np.allclose(found, wanted, atol=1e-3):
                os._exit(1)
    os._exit(0)


def passes_without(barrier, trials):
    child = multiprocessing.get_context("fork").Process(target=run_without, args=(barrier, trials))
    child.start()
    child.join(15 if barrier else 200)  # Threads that lose step may wait for each other for ever.
    child.kill()
    return child.exitcode == 0


def test_with_every_barrier_the_results_are_right():
    assert passes_without(None, trials=4)


@pytest.mark.parametrize("barrier", BARRIERS, ids=lambda barrier: "{}:{}".format(*barrier))
def test_each_barrier_is_needed(barrier):
    assert not passes_without(barrier, trials=12)
