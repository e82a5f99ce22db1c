"""With a flood of candidates, the numba backend takes them in bands: the reference's result, in little memory."""

import tracemalloc

import numba
import numpy as np
import pytest

import nmsref
from nmsref.backends import cpu
from nmsref.backends.cpu import bands, plan, runner, stages
from nmsref.options import LAYOUTS, resolve

VARIANTS = {
    "plain": {},
    "agnostic": {"agnostic": True},
    "profile": {"profile": "yolov5-7"},
    "some classes": {"classes": [0, 2, 3, 5], "class_groups": [[0, 2]]},
    "thresholds": {"conf_thres": {0: 0.0, 1: 0.6}},
    "soft": {"soft": "gaussian", "agnostic": True},
    "linear": {"soft": "linear"},
    "rotated": {"rotated": True, "agnostic": True},
    "probiou": {"rotated": True, "profile": "ultralytics"},
    "merge": {"merge": True},
    "yolov5 merge": {"merge": True, "profile": "yolov5-7"},
}


def flood(layout, rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    table = rng.random((rows, 4 + (layout == "yolov5") + classes), np.float32)
    table[:, :4] = table[:, :4] * [60, 60, 20, 20] + 20
    return table


def as_batch(table, layout):
    return (table.T if layout == "yolov8" else table)[None].copy()


@pytest.fixture
def passes(monkeypatch):
    """Makes a few dozen candidates a flood -> a list that gets an item for each band."""
    fetched, next_band = [], bands.next_band
    monkeypatch.setattr(plan, "FLOOD", 20)
    monkeypatch.setattr(stages, "FIRST_BAND", 7)
    monkeypatch.setattr(stages, "SCORES_PER_SLICE", 50)
    monkeypatch.setattr(bands, "next_band", lambda *arguments: fetched.append(1) or next_band(*arguments))
    return fetched


def assert_exact(prediction, **given):
    options = resolve(prediction.shape, multi_label=True, **given)
    [wanted], [wanted_rows] = nmsref.backends.load("reference").detect(prediction, options)
    [found], [rows] = cpu.NumbaBackend().detect(prediction, options)
    np.testing.assert_array_equal(rows, wanted_rows)
    np.testing.assert_allclose(found, wanted, rtol=1e-6 if options.merge or options.soft else 0)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bands_give_the_same_result(passes, layout, variant):
    for seed, (max_det, max_nms) in enumerate([(0, 99), (3, None), (25, None), (999, None), (25, 7), (None, 150)]):
        table = flood(layout, 60, 7, seed)
        table[::3, 4:] *= 1.7  # A score can then be above its objectness.
        table[5, 5], table[7, 6] = np.nan, np.inf
        for scores in (table[:, 4:].copy(), np.ceil(table[:, 4:] * 3) / 3):  # Ties then span the bands.
            table[:, 4:] = scores
            options = {"conf_thres": 0.01, "max_det": max_det, "max_nms": max_nms} | VARIANTS[variant]
            assert_exact(as_batch(table, layout), layout=layout, **options)
    assert passes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_flood_in_one_share_of_a_huge_image(monkeypatch, passes, layout):
    monkeypatch.setattr(runner, "BYTES_PER_THREAD", 64)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    table = flood(layout, 60, 7)
    table[:40, 4:] = 0
    assert_exact(as_batch(table, layout), layout=layout, max_det=30)
    assert passes


@pytest.mark.parametrize("rows", [370, 380])
def test_the_yolov5_merge_limit_counts_beyond_the_bands(passes, rows):
    prediction = as_batch(flood("yolov5", rows, 8), "yolov5")
    assert_exact(prediction, conf_thres=0, merge=True, profile="yolov5-7", max_nms=50)
    assert passes


def extra_memory(prediction, **options):
    """The peak, as a multiple of the input."""
    options |= {"conf_thres": 0, "multi_label": True, "max_det": 300}
    nmsref.non_max_suppression(prediction, **options)  # Compiling takes memory too.
    tracemalloc.start()
    nmsref.non_max_suppression(prediction, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / prediction.nbytes


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_1203_classes_take_less_memory_than_the_input(layout):
    prediction = as_batch(flood(layout, 4000, 1203), layout)
    for options in [{}, {"max_nms": 30_000, "merge": True}, {"profile": "ultralytics"}, {"rotated": True}]:
        assert extra_memory(prediction, layout=layout, **options) < 1


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")
def test_memory_stays_small_when_every_candidate_is_needed():
    table = flood("yolov8", 4000, 1203)
    table[:, :4] = 50
    assert extra_memory(as_batch(table, "yolov8"), layout="yolov8", agnostic=True) < 2


def test_an_infinite_score_is_found_above_the_largest_finite_ones(passes):
    table = flood("yolov5", 60, 7)
    table[:, 4], table[:, 5:], table[-1, 4:6] = 1, 3e38, [0.5, np.inf]
    assert_exact(as_batch(table, "yolov5"), max_nms=3, max_det=1)
    assert passes
