"""Outside libraries against their known-failure lists, and our backends against ONNX's own cases."""

import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref.conformance import known
from nmsref.conformance.check import Request, check
from nmsref.conformance.ports import PythonPort

FINDINGS = {
    "torchvision": set(),
    "torchvision-batched": {"offset-collision"},
    "onnxruntime": {"threshold-precision", "flipped-normalised"},
    "openvino": {"iou-ge"},
    "opencv": {"nan-suppresses", "threshold-precision", "drops-nonpositive-scores"},
    "ultralytics": {"offset-collision", "layout-guess", "time-limit-drop"},
    "supervision": {"unsorted-output"},
    "powerboxes": {"fails-on-empty", "tie-unstable"},
    "powerboxes-rtree": set(),
    "lsnms": {"iou-ge", "fails-on-empty"},
}


@pytest.mark.ports
@pytest.mark.parametrize("library", FINDINGS)
def test_library(library):
    if not find_spec({"opencv": "cv2"}.get(library, library.partition("-")[0])):
        pytest.skip(f"{library} is not installed")
    with PythonPort(library, 10) as port:
        result = check(port, Request())
    assert FINDINGS[library] <= {each["id"] for each in result["faults"] + result["variations"]}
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
