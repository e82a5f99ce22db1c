"""Python functions as people write them."""

import numpy as np
import pytest
from local_port import check_function, named

import nmsref


def right(prediction, conf_thres=0.25, iou_thres=0.45, layout="yolov5"):
    return nmsref.non_max_suppression(prediction, conf_thres, iou_thres, layout=layout, check_head=False)


def columns(rows):
    return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)


def raises_on_a_batch(prediction, conf, iou):
    [rows] = right(prediction, conf, iou)
    return [rows]


def matrix(boxes, scores, nms_thr, score_thr):
    classes, best = scores.argmax(axis=1), scores.max(axis=1)
    rows = np.column_stack([boxes, best, classes.astype(np.float32)])[best > np.float32(score_thr)]
    return rows[nmsref.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), nms_thr)]


def kept_boxes_and_scores(boxes, scores, iou):
    kept = nmsref.nms(boxes, scores, iou)
    return boxes[kept], scores[kept]


def with_a_score_threshold(boxes, scores, score_threshold, nms_threshold):
    return [index for index in nmsref.nms(boxes, scores, nms_threshold) if scores[index] > score_threshold]


class Detector:
    def postprocess(self, output):
        return [list(each) for each in columns(right(output, layout="yolov8")[0])]


PORTS = {
    "one array": ("head", lambda p, conf, iou: right(p[:1], conf, iou)[0]),
    "rows as lists": ("head", lambda p, conf, iou: right(p[:1], conf, iou)[0].tolist()),
    "three arrays": ("head", lambda p, conf, iou: columns(right(p[:1], conf, iou)[0])),
    "classes first": ("head", lambda p, conf, iou: columns(right(p[:1], conf, iou)[0])[::-1]),
    "three arrays for each": ("head", lambda p, conf, iou: [columns(each) for each in right(p, conf, iou)]),
    "dictionaries": (
        "head",
        lambda p, c, i: [dict(zip(["boxes", "scores", "labels"], columns(d), strict=True)) for d in right(p, c, i)],
    ),
    "a tuple for each box": ("head", lambda p, c, i: list(zip(*columns(right(p[:1], c, i)[0]), strict=True))),
    "tuples for each image": ("head", lambda p, c, i: [list(zip(*columns(d), strict=True)) for d in right(p, c, i)]),
    "a dictionary for each box": (
        "head",
        lambda p, c, i: [{"class_id": d[5], "name": "", "confidence": d[4], "box": d[:4]} for d in right(p, c, i)[0]],
    ),
    "raises on a batch": ("head", raises_on_a_batch),
    "a method": ("head", Detector().postprocess),
    "no batch axis": ("image", lambda rows, conf, iou: right(rows[None], conf, iou)[0]),
    "a score matrix": ("matrix", matrix),
    "dets": ("dets", lambda dets, thresh: nmsref.nms(dets[:, :4], dets[:, 4], thresh)),
    "dets under other names": ("dets", lambda a, t: a[nmsref.nms(a[:, :4], a[:, 4], t)]),
    "classed dets": ("classed-dets", lambda d, t: nmsref.batched_nms(d[:, :4], d[:, 4], d[:, 5].astype(int), t)),
    "boxes under other names": ("boxes", lambda a, b, t: nmsref.nms(a, b, t)),
    "what is kept": ("boxes", kept_boxes_and_scores),
    "a score threshold": ("boxes", with_a_score_threshold),
}


@pytest.mark.parametrize("name", PORTS)
def test_a_right_function_passes(name):
    level, port = PORTS[name]
    result = check_function(port)
    assert (result["verdict"] in ("exact", "valid"), result["setup"]["level"]) == (True, level)


def test_a_result_that_cannot_be_read_is_said_to_be_that():
    result = check_function(lambda p, c, i: [{"where": rows[:4]} for rows in right(p, c, i, "yolov8")[0]])
    assert result["verdict"] == "error"
    assert "none of the keys box, bbox" in result["unexplained"][0]["why"]


@pytest.mark.parametrize(
    "result",
    [
        lambda rows: [{"box": row[:4], "score": row[5], "class": row[4]} for row in rows],
        lambda rows: {"boxes": rows[:, :4], "scores": rows[:, 5], "labels": rows[:, 4]},
    ],
)
def test_values_under_the_wrong_keys_are_not_put_right(result):
    assert check_function(lambda p, c, i: result(right(p[:1], c, i)[0]))["verdict"] in ("wrong", "error")


def test_a_level_can_be_given():
    """It answers at either level, and is wrong at one."""

    def port(a, b):
        return right(a, b) if a.ndim == 3 else np.argsort(-a[:, 4], kind="stable")

    assert check_function(port)["verdict"] == "exact"
    assert named(check_function(port, level="dets")) == {"no-suppression"}


def test_boxes_may_be_taken_in_another_format():
    def port(boxes, scores, iou):
        return nmsref.nms(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scores, iou)

    assert named(check_function(port)) == {"xyxy-as-xywh"}
    assert check_function(port, output_format="xywh")["verdict"] in ("exact", "valid")


def test_a_list_for_one_image_has_to_be_declared():
    def port(prediction, conf, iou):
        return right(prediction[:1], conf, iou)

    assert named(check_function(port)) == {"drops-images"}
    assert check_function(port, one_image=True)["verdict"] == "exact"
