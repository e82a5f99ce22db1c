"""No false pass and no false name, on small changes to a right port; and what is said about a fault is true."""

import numpy as np
import pytest
from local_port import check_function, named

import nmsref
from nmsref import reference
from nmsref.options import Profile


def right(prediction, conf_thres, iou_thres, **options):
    return nmsref.non_max_suppression(prediction, conf_thres, iou_thres, layout="yolov5", check_head=False, **options)


def on_rows(change):
    return lambda p, conf, iou: [change(rows) for rows in right(p, conf, iou)]


def with_objectness_above(floor, head):
    return head * (head[..., 4:5] > np.float32(floor))


def stops_at_an_empty_image(prediction, conf, iou):
    found = right(prediction, conf, iou)
    return [rows if all(map(len, found[:number])) else rows[:0] for number, rows in enumerate(found)]


def three_thresholds(prediction, conf, iou):
    class_scores = prediction[..., 5:] * (prediction[..., 5:] > np.float32(0.5))
    return right(with_objectness_above(0.4, np.dstack([prediction[..., :5], class_scores])), 0.3, iou)


def per_stride_of_a_640_input(prediction, conf, iou):
    stride = np.searchsorted([6400, 8000], np.arange(prediction.shape[2]), side="right")
    heads = (np.where(stride == each, prediction, np.float32(0)) for each in range(3))
    strides = [nmsref.non_max_suppression(head, conf, iou, layout="yolov8", check_head=False) for head in heads]
    return [rows[np.argsort(-rows[:, 4], kind="stable")] for rows in map(np.vstack, zip(*strides, strict=True))]


def greedy(eta=1, own_area=lambda area: area, ends_early=False, beats=lambda shared, iou, thresh: iou > thresh):
    @np.errstate(all="ignore")
    def port(dets, thresh):
        order, kept = np.argsort(-dets[:, 4], kind="stable"), []
        order = order[~np.isnan(dets[order, 4])]
        areas = own_area((dets[:, 2:4] - dets[:, :2]).prod(axis=1))
        while len(order):
            best, order = order[0], order[1:]
            kept.append(best)
            sides = np.minimum(dets[best, 2:4], dets[order, 2:4]) - np.maximum(dets[best, :2], dets[order, :2])
            shared = sides.clip(0).prod(axis=1)
            beaten = beats(shared, shared / (areas[best] + areas[order] - shared), np.float64(thresh))
            order = order[:0] if ends_early and not beaten.any() else order[~beaten]
            thresh *= eta if thresh > 0.5 else 1
        return kept

    return port


def untested_unless_multi_label(prediction, conf, iou, multi_label=False):
    if multi_label:
        return right(prediction, conf, iou, multi_label=True)
    return right(with_objectness_above(conf, prediction), 0, iou)


class Stale:
    rows = 0

    def __call__(self, prediction, conf, iou):
        is_stale, self.rows = self.rows > 2000 > 100 > prediction.shape[1], prediction.shape[1]
        return [rows[:0] if is_stale else rows for rows in right(prediction, conf, iou)]


@pytest.mark.parametrize(
    ("port", "fault", "form"),
    [
        (lambda p, conf, iou: right(p, conf, 1.0), "no-suppression", None),
        (lambda p, conf, iou: right(p[..., :85], conf, iou), "first-classes-only", "the first 80"),
        (lambda p, conf, iou: right(p[..., :1005], conf, iou), "first-classes-only", "the first 1000"),
        (lambda p, conf, iou: right(p[:, :25000], conf, iou), "first-rows-only", "the first 25000"),
        (lambda p, conf, iou: right(with_objectness_above(0.07, p), conf, iou), "objectness-floor", "0.07"),
        (lambda p, conf, iou: right(p, 0.33, iou), "wrong-conf-param", "0.33"),
        (lambda p, conf, iou: right(p, conf, 0.55), "wrong-iou-param", "0.55"),
        (lambda p, conf, iou: right(p, iou, conf), "thresholds-swapped", None),
        (lambda p, conf, iou: right(p, conf, iou, max_nms=777), "topk-before-nms", "777"),
        (lambda p, conf, iou: right(p, conf, iou, profile=Profile(7680)), "offset-collision", "7680"),
        (lambda p, conf, iou: right(p, conf, iou, profile=Profile(5000)), "offset-collision", "5000"),
        (on_rows(lambda rows: rows[::-1]), "unsorted-output", "worst first"),
        (three_thresholds, "separate-thresholds", "objectness > 0.4, class score > 0.5, product > 0.3"),
        (stops_at_an_empty_image, "drops-images", None),
        (per_stride_of_a_640_input, "nms-per-level", None),
        (greedy(eta=0.87), "adaptive-eta", "eta 0.87"),
        (greedy(own_area=lambda area: np.where(area >= 2**31, area - 2**32, area)), "area-overflow", None),
        (greedy(ends_early=True), "early-exit", "the boxes after it are lost"),
        (untested_unless_multi_label, "threshold-obj-only", None),
        (Stale(), "keeps-state", None),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_fault_and_its_form(port, fault, form):
    result = check_function(port)
    assert [(each["id"], each["form"]) for each in result["faults"]] == [(fault, form)]
    assert result["faults"][0]["witness"]["why"]
    assert not result["unexplained"]


def one_option_ends_another(prediction, conf, iou, agnostic=False, multi_label=False):
    return right(prediction, conf, iou, agnostic=agnostic and not multi_label, multi_label=multi_label)


@np.errstate(all="ignore")
def only_other_classes_meet(boxes, scores, idxs, iou):
    kept = np.empty(0, int)
    for index in np.argsort(-scores, kind="stable"):
        rivals = kept[idxs[kept] != idxs[index]]
        if not (reference.iou(boxes[index], boxes[rivals]) > iou).any():
            kept = np.append(kept, index)
    return kept


UNLISTED = {
    "nothing": on_rows(lambda rows: rows[:0]),
    "y first": on_rows(lambda rows: rows[:, [1, 0, 3, 2, 4, 5]]),
    "classes from 1": on_rows(lambda rows: rows + np.float32([0, 0, 0, 0, 0, 1])),
    "no score of 1": on_rows(lambda rows: rows[rows[:, 4] < 1]),
    "over the smaller box": lambda p, conf, iou: right(p, conf, iou, overlap="ios"),
    "less the distance": lambda p, conf, iou: right(p, conf, iou, overlap="diou"),
    "a lower IoU": lambda p, conf, iou: right(p, conf, max(iou - 0.02, 0)),
    "one less the IoU": lambda p, conf, iou: right(p, conf, 1 - iou),
    "a lower score": lambda p, conf, iou: right(p, 0.9 * conf, iou),
    "merged": lambda p, conf, iou: right(p, conf, iou, merge=True, redundant=False),
    "the last row is skipped": lambda p, conf, iou: right(p[:, :-1], conf, iou),
    "the comparison reversed": greedy(beats=lambda shared, iou, thresh: iou < thresh),
    "the shared area for the IoU": greedy(beats=lambda shared, iou, thresh: shared > thresh),
    "one of each class": on_rows(lambda rows: rows[np.sort(np.unique(rows[:, 5], return_index=True)[1])]),
    "a blind spot": on_rows(lambda rows: rows[(np.abs(rows[:, :2] - (201, 104)) > 6).any(axis=1)]),
    "only other classes": only_other_classes_meet,
    "two options": one_option_ends_another,
}


@pytest.mark.parametrize("name", UNLISTED)
def test_what_has_no_name_is_wrong_and_gets_none(name):
    result = check_function(UNLISTED[name])
    assert (result["verdict"], named(result), result["variations"]) == ("wrong", set(), [])
    assert result["unexplained"][0]["why"]


def test_a_port_that_returns_nothing_is_told_just_that():
    result = check_function(UNLISTED["nothing"])
    assert result["learnt"][0].startswith("One plain box does not come back")
    assert (result["counts"]["wrong"], result["possible"], result["variations"]) == (1, [], [])


@pytest.mark.parametrize("declared", [{}, {"layout": "yolov8"}])
def test_other_faults_show_behind_a_misread_layout(declared):
    result = check_function(lambda p, conf, iou: right(p.mT, conf, iou, agnostic=True), **declared)
    assert named(result) == {"objectness-assumed", "class-agnostic"}


def test_a_class_that_is_left_out_is_not_taken_for_objectness():
    def port(prediction, conf, iou):
        without_class_0 = np.delete(prediction, 4, axis=1)
        return nmsref.non_max_suppression(without_class_0, conf, iou, layout="yolov8", check_head=False)

    result = check_function(port, layout="yolov8")
    assert (result["verdict"] in ("wrong", "error"), named(result)) == (True, set())


def test_rows_that_a_fault_misplaces_are_not_taken_for_a_fault_of_shape():
    @np.errstate(invalid="ignore")
    def port(prediction, conf, iou):
        scores = prediction[0, 4:].max(axis=0)
        rows = np.column_stack([prediction[0, :2].T, prediction[0, 2:4].T, scores, prediction[0, 4:].argmax(axis=0)])
        rows[:, :4] = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        found = rows[scores > np.float32(conf)].astype(np.float32)
        kept = nmsref.batched_nms(found[:, :4], found[:, 4], found[:, 5].astype(int), iou)
        return np.vstack([rows[kept], np.zeros((max(40 - len(kept), 0), 6))])

    assert named(check_function(port, layout="yolov8")) == {"gather-misaligned", "padding-leak"}


def test_reading_half_of_the_rows_is_not_taken_for_a_fault_of_shape():
    result = check_function(lambda p, conf, iou: right(p[:, : (p.shape[1] + 1) // 2], conf, iou))
    assert (result["verdict"], named(result) - {"first-rows-only"}) == ("wrong", set())


def test_each_witness_speaks_of_its_own_fault():
    """The score is wrong in every row, so the judge would speak of that."""

    def port(prediction, conf, iou):
        sure = np.dstack([prediction[..., :4], np.ones_like(prediction[..., :1]), prediction[..., 5:]])
        return right(sure, conf, iou, agnostic=True)

    sentences = {fault["id"]: fault["witness"]["why"] for fault in check_function(port)["faults"]}
    assert "whose score is" in sentences["score-cls-only"]
    assert sentences["class-agnostic"] == "its other faults aside, row 1 is missing"


def test_a_failure_that_either_of_two_faults_would_cause_is_explained():
    result = check_function(lambda p, conf, iou: right(with_objectness_above(0.4, p), 0.33, iou))
    assert (named(result), result["unexplained"]) == ({"objectness-floor", "wrong-conf-param"}, [])


def test_iou_ge_is_shown_on_boxes_at_the_threshold():
    def port(boxes, scores, iou):
        return nmsref.nms(boxes, scores, np.nextafter(iou, 0)) if iou else np.argsort(-scores, kind="stable")[:1]

    [fault] = check_function(port)["faults"]
    assert (fault["id"], fault["witness"]["options"], len(fault["witness"]["input"])) == (
        "iou-ge",
        {"iou_thres": 0.5},
        2,
    )


def test_a_port_with_no_offset_is_not_told_of_one():
    @np.errstate(over="ignore")
    def port(boxes, scores, idxs, iou):
        return nmsref.batched_nms(boxes.astype(np.float16), scores, idxs, iou)

    assert "offset-rounding" not in named(check_function(port), "variations")


def test_a_port_that_equals_a_profile_is_told():
    def port(prediction, conf, iou):
        return right(prediction, conf, iou, profile="yolov5-7")

    assert "add --profile yolov5-7" in check_function(port)["notes"][0]
    assert check_function(port, profile="yolov5-7")["verdict"] == "exact"
    assert not check_function(lambda p, conf, iou: right(p, conf, iou, max_det=100))["notes"]


def test_two_runs_end_alike():
    first, second = (check_function(UNLISTED["over the smaller box"]) for _ in range(2))
    assert first == second


def test_iou_ge_is_named_behind_a_letterbox():
    def port(prediction):
        return [(rows - [0, 140, 0, 140, 0, 0]) * [3, 3, 3, 3, 1, 1] for rows in right(prediction, 0.25, 0.5 - 1e-9)]

    assert named(check_function(port, iou_thres=0.5, image_size=(1080, 1920))) == {"iou-ge"}


def test_a_floor_is_named_beside_a_threshold_that_is_built_in():
    result = check_function(
        lambda prediction: right(with_objectness_above(0.42, prediction), 0.3, 0.45), conf_thres=0.3
    )
    assert named(result) == {"objectness-floor"}
