"""The numba backend on raw heads: its own arithmetic, its memory, and warming up."""

import os
import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest
import raw_heads

import nmsref
from nmsref import scenes
from nmsref.backends.cpu import jit
from nmsref.backends.cpu.simd.exponential import LIMIT, exp
from nmsref.backends.cpu.simd.lanes import WIDTH, load, store
from nmsref.backends.cpu.simd.spans import span

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")


def test_exp_is_within_one_last_place():
    @numba.njit
    def in_place(values):
        for start in range(0, len(values), WIDTH):
            store(span(values), start, exp(load(span(values), start)))

    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(-LIMIT, LIMIT, 50_000), -rng.exponential(3, 50_000), [-LIMIT, 0.0] * 8])
    wanted = np.exp(values.astype(np.longdouble)).astype(np.float64)
    in_place(values)
    np.testing.assert_array_max_ulp(values, wanted, 1)
    assert values[-1] == 1

    odd = np.array([np.nan, -np.inf, 1e300, -0.0] * 4)
    in_place(odd)
    np.testing.assert_allclose(odd[:4], np.exp([np.nan, -LIMIT, LIMIT, 0]), rtol=1e-15)


EVERY_HALF = """
import numpy as np, nmsref
halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
row = np.concatenate([np.float16([5, 5, 2, 2, 0.5]), halves])
[found] = nmsref.non_max_suppression(row[None, None], layout="yolov8-rows", nm=len(halves))
np.testing.assert_array_equal(found[0, 6:], halves.astype(np.float32))
assert (np.signbit(found[0, 6:]) == np.signbit(halves))[~np.isnan(halves)].all()

scores = halves[halves >= 0]
planes = np.ones((1, 5, len(scores)), np.float16)
planes[0, 4] = scores
[found] = nmsref.non_max_suppression(planes, 0, 1, layout="yolov8", check_head=False)
np.testing.assert_array_equal(found[:, 4], np.sort(scores[scores > 0])[::-1].astype(np.float32))
"""


def test_every_float16():
    exec(EVERY_HALF)


@pytest.mark.ports
def test_every_float16_on_a_cpu_that_cannot_convert_them(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", EVERY_HALF], env=environment, timeout=300).returncode == 0


def peak_bytes(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("layout", ["yolov8-maps", "yolov5-maps"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_no_copy_of_int8_maps_is_made(layout, channels_last):
    raw = raw_heads.build(layout, dtype="int8", size=raw_heads.FULL, channels_last=channels_last, one_bin=False)
    post = nmsref.Postprocessor(raw.head, max_det=300)
    assert peak_bytes(lambda: post(raw.outputs, (1080, 1920))) < sum(each.nbytes for each in raw.outputs) / 3


def test_no_copy_is_made_for_half_precision_a_slice_or_labels():
    head = scenes.head(np.random.default_rng(0))[None]
    for prediction, labels in [(head.astype(np.float16), ()), (head[..., :45], ()), (head, [[[0, 5, 5, 2, 2]]])]:
        peak = peak_bytes(lambda: nmsref.non_max_suppression(prediction, labels=labels))  # noqa: B023
        assert peak < prediction.nbytes / 5


WARMED = """
import sys, numpy as np, nmsref, raw_heads
from nmsref.backends.cpu import jit
layout, task, dtype, order, how = sys.argv[1:]
raw = raw_heads.build(layout, task, dtype, size=raw_heads.SMALL, channels_last=order == "last", split=1)
post = nmsref.Postprocessor(raw.head, max_det=9)
nmsref.warm_up(post, raw.outputs if how == "example" else None)
compiled = len(jit._COMPILED)
assert len(post(raw.outputs, (90, 160))[0]) and post.padded(raw.outputs)[1].all()
assert 0 < compiled == len(jit._COMPILED)
"""


@pytest.mark.parametrize(
    "case",
    [
        "yolov8-maps segment int8 last head",
        "yolov5-maps pose float16 first head",
        "yolov8 obb float32 first head",
        "end2end detect uint8 first example",
    ],
)
def test_after_warming_up_a_postprocessor_nothing_compiles(case):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", WARMED, *case.split()], env=environment, timeout=300).returncode == 0


@pytest.mark.parametrize(("layout", "task"), raw_heads.KINDS)
def test_any_head_can_be_warmed_up_and_only_its_backend_is(layout, task):
    compiled = len(jit._COMPILED)
    for dtype, channels_last in [("float32", False), ("uint8", True)]:
        head = raw_heads.build(layout, task, dtype, channels_last=channels_last).head
        nmsref.warm_up(nmsref.Postprocessor(head, backend="reference"), float64=True)
    assert len(jit._COMPILED) == compiled


def test_warming_up_with_the_wrong_arguments():
    with pytest.raises(TypeError, match="takes a Postprocessor"):
        nmsref.warm_up(True)
    with pytest.raises(TypeError, match="needs the Postprocessor"):
        nmsref.warm_up(outputs=[np.zeros((1, 1, 6))])
