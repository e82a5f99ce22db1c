"""The numba backend in a process: threads, forks, memory and its own bounds checks."""

import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numba
import numpy as np
import pytest

import nmsref
from nmsref import dispatch, scenes
from nmsref.backends.cpu import jit, runner
from nmsref.backends.cpu.simd.lanes import bits, load
from nmsref.backends.cpu.simd.spans import span
from nmsref.options import LAYOUTS

compiled = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [1, 5])
def test_work_shared_among_threads(monkeypatch, layout, batch, multi_label):
    monkeypatch.setattr(runner, "BYTES_PER_THREAD", 64)
    dispatch._slot.cache_clear()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    rng = np.random.default_rng(0)
    prediction = np.stack([scenes.head(rng, layout, rows=403, classes=5) for _ in range(batch)])
    options = {"layout": layout, "multi_label": multi_label, "conf_thres": 0.01, "return_index": True}
    found = nmsref.non_max_suppression(prediction, **options)
    np.testing.assert_equal(found, nmsref.non_max_suppression(prediction, backend="reference", **options))


@compiled
def test_many_callers_at_once():
    inputs = [scenes.clustered_boxes(np.random.default_rng(seed), 3000) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda pair: nmsref.nms(*pair, 0.5), inputs))
    np.testing.assert_equal(together, [nmsref.nms(*pair, 0.5) for pair in inputs])


@compiled
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_its_own_threads():
    code = """
import os, threading, numpy as np, nmsref
from nmsref.backends.cpu.pool import spread
batch = np.ones((4, 20000, 85), np.float32)
nmsref.non_max_suppression(batch)
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
assert list(map(len, nmsref.non_max_suppression(batch))) == [1] * 4
# The caller alone would give that answer too. This takes two threads.
spread(threading.Barrier(2).wait, [20, 20], 2)
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", code], env=environment, timeout=200).returncode == 0


@compiled
def test_a_million_boxes_take_under_100_mb():
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 1_000_000)
    nmsref.nms(boxes[:9], scores[:9], 0.5)
    tracemalloc.start()  # Numba allocates through Python's raw allocator, which this sees.
    nmsref.nms(boxes, scores, 0.99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 8e6 < peak < 100e6


@compiled
def test_bounds_checks_cover_vector_loads(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    positive = numba.njit(lambda array, start: bits(load(span(array), start) > 0))
    assert positive(np.ones(20), 4) == 0xFFFF
    for start in (-1, 5):
        with pytest.raises(IndexError):
            positive(np.ones(20), start)


@compiled
@pytest.mark.ports
def test_processes_compiling_at_once_leave_a_right_cache(tmp_path):
    code = """
import sys, numpy as np, nmsref
boxes = np.array([[0, 0, 9, 9], [0, 0, 9, 8], [20, 0, 29, 9]], sys.argv[1])
assert nmsref.nms(boxes, boxes[:, 3].copy(), 0.5).tolist() == [0, 2]
from nmsref.backends.cpu import jit
assert sys.argv[2] == "cold" or all(kernel.stats.cache_hits for kernel in jit._COMPILED)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for cache in ("cold", "cached"):
        children = [
            subprocess.Popen([sys.executable, "-c", code, dtype, cache], env=environment)
            for dtype in ("f4", "f8", "f4")
        ]
        assert [child.wait() for child in children] == [0, 0, 0]


@compiled
def test_in_a_process_pool():
    pairs = [scenes.clustered_boxes(np.random.default_rng(seed), 500) for seed in range(4)]
    wanted = [nmsref.nms(*pair, 0.5) for pair in pairs]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_equal(list(pool.map(nmsref.nms, *zip(*pairs, strict=True), [0.5] * 4)), wanted)


@compiled
def test_memory_stays_flat_over_a_million_calls():
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 20)
    head = scenes.head(np.random.default_rng(0), rows=20, classes=2)[None]
    nmsref.nms(boxes, scores, 0.5), nmsref.non_max_suppression(head)
    before = sys.getallocatedblocks()
    for _ in range(500_000):
        nmsref.nms(boxes, scores, 0.5), nmsref.non_max_suppression(head)
    assert sys.getallocatedblocks() - before < 1000

    tracemalloc.start()  # This also sees the kernels' own allocations, but is too slow for a million.
    held = []
    for start in (0, 5000):  # The first round fills the caches of options and Python's free lists.
        for turn in range(start, start + 5000):
            nmsref.non_max_suppression(head, turn / 1e5, turn / 1e5)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 5000 * 8


@compiled
def test_after_warming_up_nothing_compiles_and_torch_keeps_its_threads():
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    nmsref.warm_up()
    compiled_before = len(jit._COMPILED)
    for layout in LAYOUTS:
        batch = np.stack([scenes.head(np.random.default_rng(0), layout, rows=9000)] * 3)
        batch.flags.writeable = False
        for view in (batch, batch[::2, ::-1], batch.astype(np.float16)):
            nmsref.non_max_suppression(view, layout=layout, multi_label=len(view) == 2, max_det=9, classes=[0])
    assert len(jit._COMPILED) == compiled_before
    assert threads is None or sys.modules["torch"].get_num_threads() == threads
