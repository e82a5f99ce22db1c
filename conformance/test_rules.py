"""Each rule, on inputs small enough to work out by hand."""

import numpy as np
import pytest

import nmsref
from nmsref.options import Profile

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def run(backend):
    def run(rows, **options):
        return nmsref.non_max_suppression(np.array([rows], np.float32), backend=backend, **options)[0].tolist()

    return run


@pytest.fixture
def keep(backend):
    def keep(boxes, scores, threshold):
        return nmsref.nms(
            np.array(boxes, np.float32), np.array(scores, np.float32), threshold, backend=backend
        ).tolist()

    return keep


def test_1_half_precision_is_widened_first(backend):
    prediction = np.array([[[2048, 2048, 1001, 1001, 1, 1], [2048, 2048, 1000, 1000, 1, 0.5]]], np.float16)
    [detections] = nmsref.non_max_suppression(prediction, backend=backend)
    assert detections.dtype == np.float32
    assert detections.tolist() == [[1547.5, 1547.5, 2548.5, 2548.5, 1, 0]]


def test_2_objectness_is_compared_in_the_working_precision(run):
    assert run([[5, 5, 2, 2, 0.1, 8]], conf_thres=0.1) == []
    assert len(run([[5, 5, 2, 2, 8]], conf_thres=1.0, layout="yolov8-rows", check_head=False)) == 1


def test_3_labels_follow_the_predictions(run, backend):
    assert run([[5, 5, 2, 2, 1, 0, 1, 7]], labels=[[[1, 5, 5, 2, 2], [0, 9, 9, 2, 2]]], nm=1) == [
        [4, 4, 6, 6, 1, 1, 7],
        [8, 8, 10, 10, 1, 0, 0],
    ]
    prediction = np.zeros((2, 3, 6), np.float32)
    _, rows = nmsref.non_max_suppression(prediction, labels=[[], [[0, 5, 5, 2, 2]]], return_index=True, backend=backend)
    assert [each.tolist() for each in rows] == [[], [3]]


def test_4_scores_are_multiplied_by_objectness(run):
    assert run([[5, 5, 2, 2, 0.5, 0.75]]) == [[4, 4, 6, 6, 0.375, 0]]
    assert run([[5, 5, 2, 2, 0.75]], layout="yolov8-rows") == [[4, 4, 6, 6, 0.75, 0]]


@pytest.mark.parametrize(
    ("profile", "keypoint"),
    [
        ("default", [110, 90]),
        ("ultralytics", [110, 90]),
        ("yolov5-6", [55, 45]),
        ("yolov5-7", [55, 45]),
        (Profile(yolov5_quirks=True), [55, 45]),
    ],
)
def test_4_only_the_yolov5_profiles_multiply_extras_by_objectness(run, profile, keypoint):
    found = run([[100, 100, 50, 50, 0.5, 1, 110, 90]], nm=2, layout="yolov5", profile=profile)
    assert found == [[75, 75, 125, 125, 0.5, 0, *keypoint]]
    found = run([[100, 100, 50, 50, 0.5, 110, 90]], nm=2, layout="yolov8-rows", profile=profile)
    assert found == [[75, 75, 125, 125, 0.5, 0, 110, 90]]


def test_5_nothing_is_clipped_or_dropped_for_size(run):
    assert run([[-5, 9000, 0.5, 0, 1, 1]]) == [[-5.25, 9000, -4.75, 9000, 1, 0]]


def test_6_candidates(run):
    assert [row[5] for row in run([[5, 5, 2, 2, 1, 0.25, 0.5, 0.5]])] == [1]
    assert [row[5] for row in run([[5, 5, 2, 2, 1, 0.25, 0.5, 0.5]], multi_label=True)] == [1, 2]
    assert run([[5, 5, 2, 2, 1, 1, NAN]]) == []
    assert [row[5] for row in run([[5, 5, 2, 2, 1, 1, NAN]], multi_label=True)] == [0]


def test_7_classes_filter_after_the_best_is_chosen(run):
    assert run([[5, 5, 2, 2, 1, 1, 0.5]], classes=[1]) == []
    assert run([[5, 5, 2, 2, 1, 1, 0.5]], classes=[]) == []
    assert len(run([[5, 5, 2, 2, 1, 1, 0.5]], classes=[0, 99])) == 1


def test_8_order(run, keep):
    apart = [[10 * i, 0, 10 * i + 1, 1] for i in range(5)]
    assert keep(apart, [-1, -0.0, NAN, 0.0, INF], 0.5) == [4, 1, 3, 0]
    rows = [[5, 5, 2, 2, 1, 0.5], [15, 5, 2, 2, 1, 0.5], [25, 5, 2, 2, 1, 1]]
    assert [row[0] for row in run(rows, max_nms=2)] == [24, 4]


def test_9_touching_and_diagonal_boxes_do_not_overlap(keep):
    assert keep([[0, 0, 4, 4], [4, 0, 8, 4], [9, 9, 13, 13]], [3, 2, 1], 0.0) == [0, 1, 2]


def test_10_suppression(keep, run):
    assert keep([[0, 0, 2, 1], [0, 0, 1, 1]], [2, 1], 0.5) == [0, 1]
    assert keep([[0, 0, 5, 1], [0, 0, 3, 1]], [2, 1], 0.6) == [0]  # float32(3 / 5) is above the double 0.6.
    assert keep([[0, 0, 10, 1], [3, 0, 13, 1], [6, 0, 16, 1]], [3, 2, 1], 0.5) == [0, 2]
    odd = [[1, 1, 1, 1], [5, 5, 0, 0], [NAN, 0, 5, 5], [-INF, -INF, INF, INF]]
    assert keep([*odd, [0, 0, 5, 5], *odd], range(9, 0, -1), 0.0) == list(range(9))
    rows = [[5, 5, 2, 2, 1, 1, 0], [5, 5, 2, 2, 1, 0, 0.5]]
    assert (len(run(rows)), len(run(rows, agnostic=True))) == (2, 1)


def test_11_the_cap_is_over_all_classes(run):
    assert [row[4:] for row in run([[5, 5, 2, 2, 1, 0.5, 1, 0.75]], multi_label=True, max_det=2)] == [[1, 1], [0.75, 2]]


def test_12_merge(run):
    rows = [[10, 10, 20, 20, 1, 1], [13, 10, 20, 20, 1, 0.5], [90, 90, 2, 2, 1, 0.75]]
    assert run(rows, merge=True) == [[1, 0, 21, 20, 1, 0]]
    assert run(rows, merge=True, redundant=False) == [[1, 0, 21, 20, 1, 0], [89, 89, 91, 91, 0.75, 0]]
    assert run(rows, merge=True, max_nms=2) == []


def test_13_empty_results_keep_their_shape(backend):
    for rows in (0, 3):
        detections = nmsref.non_max_suppression(np.zeros((2, rows, 8), np.float32), nm=2, backend=backend)
        assert [each.shape for each in detections] == [(0, 8), (0, 8)]
    assert nmsref.non_max_suppression(np.zeros((0, 3, 8), np.float32), backend=backend) == []


def test_14_time_limit_carries_what_is_finished(backend):
    prediction = np.ones((3, 1, 6), np.float32)
    with pytest.raises(nmsref.TimeLimitError, match="1 of 3 images") as caught:
        nmsref.non_max_suppression(prediction, time_limit=0, backend=backend)
    assert [each.tolist() for each in caught.value.finished] == [[[0.5, 0.5, 1.5, 1.5, 1, 0]]]
    assert len(nmsref.non_max_suppression(prediction, time_limit=600, backend=backend)) == 3


def test_profiles_let_classes_collide_and_the_default_does_not(run):
    rows = [[4101, 4101, 8, 8, 1, 1, 0], [5, 5, 8, 8, 1, 0, 0.5]]
    assert [len(run(rows, profile=profile)) for profile in ("default", "yolov5-6", "yolov5-7")] == [2, 1, 2]
