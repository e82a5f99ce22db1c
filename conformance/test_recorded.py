"""Real detector output, and what other projects' own functions return."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, assert_same_results, detect, expected

import nmsref
from nmsref.io import tensors

VALIDATION = {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True, "max_det": 300}


def check_original(folder, backend):
    cases = json.loads((folder / "original.json").read_text())
    assert len(cases) >= 150
    with np.load(folder / "original.npz") as recorded:
        for case in cases:
            name, options = case["name"], case["options"]
            if "head" in case:
                prediction = np.load(folder / "heads" / Path(case["head"]).name)["prediction"]
            else:
                prediction = recorded[f"{name}/prediction"]
            found = nmsref.non_max_suppression(prediction, **options, profile="yolov5-6", backend=backend)
            for image, detections in enumerate(found):
                assert_same(detections, recorded[f"{name}/expected/{image}"], options.get("merge", False))


def test_small_cases_of_the_original_function(backend):
    check_original(Path(__file__).parent / "recorded", backend)


def test_all_cases_of_the_original_function(backend, data):
    check_original(data, backend)


def real_options(path):
    return {
        "layout": "yolov5" if path.name.startswith(("yolov5", "yunet")) else "yolov8",
        "nm": 51 * ("pose" in path.name),
    }


@pytest.mark.parametrize("settings", [{}, VALIDATION], ids=["photo", "validation"])
def test_real_heads(backend, data, settings):
    paths = sorted((data / "heads").glob("*.npz"))
    assert paths
    for path in paths:
        prediction, options = np.load(path)["prediction"], real_options(path) | settings
        assert_same_results(detect(backend, prediction, **options), expected(prediction, **options))


@pytest.mark.parametrize(("sample", "count"), [("astronaut", 1), ("crowd", 2036)])
def test_bundled_samples(backend, max_boxes, sample, count):
    prediction = np.load(tensors.SAMPLES / f"{sample}.npz")["prediction"]
    if prediction.shape[1] > max_boxes:
        pytest.skip("over --max-boxes")
    found = detect(backend, prediction)
    assert len(found[0][0]) == count
    assert_same_results(found, expected(prediction))


@pytest.mark.parametrize("settings", [{}, VALIDATION, {"agnostic": True, "classes": [0, 2]}], ids=str)
def test_ultralytics_own_function(backend, data, settings):
    pytest.importorskip("torchvision")  # Once imported, ultralytics uses it.
    theirs = pytest.importorskip("ultralytics.utils.nms").non_max_suppression
    import torch

    paths = sorted((data / "heads").glob("yolo[v1][81]*.npz"))
    assert paths
    for path in paths:
        prediction, nm = torch.from_numpy(np.load(path)["prediction"]), real_options(path)["nm"]
        [wanted] = theirs(prediction.clone(), nc=prediction.shape[1] - 4 - nm, max_time_img=600, **settings)
        [found] = nmsref.non_max_suppression(prediction, nm=nm, profile="ultralytics", backend=backend, **settings)
        assert_same(found.numpy(), wanted.numpy())
