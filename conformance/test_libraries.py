"""Outside libraries against their known-failure lists, and our backends against ONNX's own cases."""

import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref.check import known
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import PythonPort

POWERBOXES = {
    "fails-on-empty": "preprocess_boxes refuses an array with no rows",
    "tie-unstable": "the order comes from sort_unstable_by",
    "threshold-precision": "the IoU is a float64 even for float32 boxes",
}
FINDINGS = {
    "torchvision": {},
    "torchvision-batched": {"offset-collision": "the offset is the largest coordinate + 1, whatever the smallest is"},
    "onnxruntime": {
        "threshold-precision": "the threshold is a float32",
        "flipped-normalised": "MaxMin orders each pair of corners",
    },
    "openvino": {
        "iou-ge": "a box is suppressed if iou >= m_iou_threshold",
        "flipped-normalised": "the IoU takes the min and max of each pair of corners",
    },
    "opencv": {
        "nan-suppresses": "jaccardDistance is 0 if both areas are 0",
        "threshold-precision": "the threshold is a float32",
        "drops-nonpositive-scores": "a score must be above score_threshold, here 0",
    },
    "ultralytics": {
        "offset-collision": "the offset is max_wh, 7680",
        "offset-rounding": "it is added in float32",
        "layout-guess": "a last axis of 6 is taken for an end-to-end model's",
        "time-limit-drop": "the loop over images breaks at time_limit",
    },
    "supervision": {
        "unsorted-output": "the survivors are a mask over the input",
        "tie-unstable": "the order is NumPy's default argsort, flipped",
    },
    "powerboxes": POWERBOXES,
    "powerboxes-rtree": POWERBOXES,
    "lsnms": {
        "iou-ge": "a box stays only if its IoU < iou_threshold",
        "fails-on-empty": "the check of the input takes class_ids.min()",
        "tie-unstable": "the order is Numba's default argsort, reversed",
        "drops-nonpositive-scores": "a score must be above score_threshold, 0 by default",
    },
}
"""Every fault and variation that is to be named, with what in the library's source makes it true."""


@pytest.mark.ports
@pytest.mark.parametrize("library", FINDINGS)
def test_library(library):
    if not find_spec({"opencv": "cv2"}.get(library, library.partition("-")[0])):
        pytest.skip(f"{library} is not installed")
    with PythonPort(library, 10) as port:
        result = check(port, Request())
    assert {each["id"] for each in result["faults"] + result["variations"]} == set(FINDINGS[library])
    assert not result["possible"]
    assert not any(known.compare(Path(__file__).parent / "known" / f"{library}.txt", result).values())


@cache
def onnx_cases():
    collect = pytest.importorskip("onnx.backend.test.case.node").collect_testcases
    with warnings.catch_warnings(action="ignore"):
        return collect("NonMaxSuppression")


def test_onnx_cases_that_share_our_rules(backend):
    passed = []
    for case in onnx_cases():
        [((boxes, scores, cap, iou, conf), [wanted])] = case.data_sets
        if "center_point" in case.name:
            boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=2)
        found = []
        for image, cls in np.ndindex(scores.shape[:2]):  # ONNX caps and lists each class apart.
            rows = np.flatnonzero(scores[image, cls] > conf)
            kept = nmsref.nms(boxes[image, rows], scores[image, cls, rows], float(iou.item()), backend=backend)
            found += [[image, cls, row] for row in rows[kept][: cap.item()]]
        passed += [case.name] * (found == wanted.tolist())
    assert {case.name for case in onnx_cases()} - set(passed) == {"test_nonmaxsuppression_flipped_coordinates"}
    assert len(onnx_cases()) >= 10  # Recent releases have an eleventh.
