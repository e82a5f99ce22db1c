"""Every backend gives the reference's bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import thresholds_for
from support import LARGE, assert_same, assert_same_results, box_inputs, calls, detect, expected

import nmsref
from nmsref import reference, scenes
from nmsref.options import LAYOUTS


@given(st.data())
def test_nms(backend, max_boxes, draws):
    boxes, scores, _ = draws.draw(box_inputs(backend, max_boxes))
    threshold = draws.draw(thresholds_for(boxes))
    assert_same(nmsref.nms(boxes, scores, threshold, backend=backend), reference.nms(boxes, scores, threshold))


@given(st.data())
def test_batched_nms(backend, max_boxes, draws):
    boxes, scores, classes = draws.draw(box_inputs(backend, max_boxes))
    threshold = draws.draw(thresholds_for(boxes))
    kept = nmsref.batched_nms(boxes, scores, classes, threshold, backend=backend)
    assert_same(kept, reference.nms(boxes, scores, threshold, classes))


@pytest.mark.parametrize("multi_label", [False, True])
@given(st.data())
def test_pipeline(backend, max_boxes, multi_label, draws):
    prediction, options = draws.draw(calls(backend, max_boxes))
    options["multi_label"] = multi_label
    assert_same_results(detect(backend, prediction, **options), expected(prediction, **options), options["merge"])


@pytest.mark.parametrize("arrangement", scenes.ARRANGEMENTS)
def test_every_arrangement_in_numbers(backend, max_boxes, arrangement):
    rng = np.random.default_rng(1)
    for count, threshold in [(LARGE, 0.3), (1500, 0.0), (1500, 0.75)]:
        count = min(count, max_boxes)
        boxes, scores = scenes.ARRANGEMENTS[arrangement](rng, count).astype(np.float32), rng.random(count, np.float32)
        assert_same(nmsref.nms(boxes, scores, threshold, backend=backend), reference.nms(boxes, scores, threshold))


@pytest.mark.parametrize("class_count", [3, 5000])
def test_classes_in_numbers(backend, max_boxes, class_count):
    rng = np.random.default_rng(1)
    boxes, scores = scenes.clustered_boxes(rng, min(LARGE, max_boxes), spacing=20)
    classes = rng.integers(class_count, size=len(scores))
    assert_same(
        nmsref.batched_nms(boxes, scores, classes, 0.2, backend=backend), reference.nms(boxes, scores, 0.2, classes)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_det", [1, 3, 20, 300, 1001])
def test_caps_reached_late(backend, max_boxes, layout, max_det):
    """Most of the best candidates are duplicates, so a backend that ranks lazily has to come back for more."""
    rng = np.random.default_rng(2)
    boxes, scores = scenes.clustered_boxes(rng, min(6000, max_boxes), per_object=3)
    crowded = scores > 0.4
    boxes[crowded] = boxes[rng.integers(3, size=crowded.sum())]
    table = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], np.ones_like(scores), scores, scores / 2])
    table = table if layout == "yolov5" else np.delete(table, 4, axis=1)
    prediction = (table.T if layout == "yolov8" else table)[None].copy()
    options = {"conf_thres": 0.01, "max_det": max_det, "layout": layout, "multi_label": max_det > 3}
    assert_same_results(detect(backend, prediction, **options), expected(prediction, **options))


@pytest.mark.parametrize("threshold", [0.05, 0.3, 0.45, 0.8])
def test_pairs_at_the_edge_of_reach(backend, max_boxes, threshold):
    """Pairs within rounding of the threshold, as far apart and as unlike in size as it allows: what an index misses."""
    rng = np.random.default_rng(3)
    pairs = min(1500, max_boxes // 2)
    size = 2 ** rng.uniform(0, 7, (pairs, 2))
    corner = rng.uniform(-3e4, 3e4, (pairs, 2))
    first = np.hstack([corner, corner + size])
    axis = np.eye(2)[rng.integers(2, size=pairs)] * size * (1 + rng.normal(0, 1e-5, (pairs, 1)))
    shifted = first + np.tile(axis, 2) * (1 - threshold) / (1 + threshold)
    stretched = first + np.hstack([0 * axis, axis]) * (1 / threshold - 1)
    boxes = np.vstack([first, np.where(rng.random((pairs, 1)) < 0.5, shifted, stretched)]).astype(np.float32)
    scores = rng.random(len(boxes), np.float32)
    wanted = reference.nms(boxes, scores, threshold)
    assert pairs < len(wanted) < 2 * pairs
    assert_same(nmsref.nms(boxes, scores, threshold, backend=backend), wanted)
