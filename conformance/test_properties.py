"""What must hold of any right NMS, with no reference to compare with."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from strategies import generators, iou_thresholds
from support import assert_same, assert_same_results, box_inputs, calls, detect

import nmsref
from nmsref import scenes


@given(st.data(), iou_thresholds)
def test_a_second_pass_changes_nothing(backend, max_boxes, draws, threshold):
    boxes, scores, _ = draws.draw(box_inputs(backend, max_boxes))
    kept = nmsref.nms(boxes, scores, threshold, backend=backend)
    assert_same(nmsref.nms(boxes[kept], scores[kept], threshold, backend=backend), np.arange(len(kept)))


@given(st.data(), st.integers(0, 40))
def test_a_cap_gives_a_prefix(backend, max_boxes, draws, cap):
    prediction, options = draws.draw(calls(backend, max_boxes))
    options["redundant"] = False
    detections, rows = detect(backend, prediction, **options | {"max_det": 10**6})
    prefix = [each[:cap] for each in detections], [each[:cap] for each in rows]
    assert_same_results(detect(backend, prediction, **options | {"max_det": cap}), prefix, options["merge"])


@given(generators, st.sampled_from(["lattice", "clustered", "log-uniform"]), st.integers(-20, 20), iou_thresholds)
def test_scaling_by_a_power_of_two(backend, max_boxes, rng, arrangement, exponent, threshold):
    count = rng.integers(min(900, max_boxes))
    boxes, scores = scenes.ARRANGEMENTS[arrangement](rng, count).astype(np.float32), rng.random(count, np.float32)
    kept = nmsref.nms(boxes, scores, threshold, backend=backend)
    assert_same(nmsref.nms(boxes * 2.0**exponent, scores, threshold, backend=backend), kept)


@given(st.data(), generators, iou_thresholds)
def test_relabelling_classes(backend, max_boxes, draws, rng, threshold):
    boxes, scores, classes = draws.draw(box_inputs(backend, max_boxes))
    ids, dense = np.unique(classes, return_inverse=True)
    renamed = (rng.permutation(len(ids)) * 64 - 128)[dense]
    kept = nmsref.batched_nms(boxes, scores, classes, threshold, backend=backend)
    assert_same(nmsref.batched_nms(boxes, scores, renamed, threshold, backend=backend), kept)


@given(st.data())
def test_a_batch_is_its_images(backend, max_boxes, draws):
    prediction, options = draws.draw(calls(backend, max_boxes))
    labels = options.pop("labels", [[]] * len(prediction))
    detections, rows = detect(backend, prediction, labels=labels, **options)
    for image in range(len(prediction)):
        one = slice(image, image + 1)
        alone = detect(backend, prediction[one], labels=labels[one], **options)
        assert_same_results(alone, (detections[one], rows[one]), options["merge"])


@given(st.data())
def test_the_input_is_untouched_and_not_shared(backend, max_boxes, draws):
    prediction, options = draws.draw(calls(backend, max_boxes))
    before = prediction.tobytes()
    detections, _ = detect(backend, prediction, **options)
    for number, each in enumerate(detections):
        each[:] = number
    assert prediction.tobytes() == before
    assert all((each == number).all() for number, each in enumerate(detections))
    assert len(set(map(id, detections))) == len(prediction)
