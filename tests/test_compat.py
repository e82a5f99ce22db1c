"""The drop-in functions, in ultralytics' own predictor and validator."""

import inspect

import numpy as np
import pytest
from tiny_models import dataset, model

import nmsref
from nmsref import compat, scenes


def test_yolov5():
    prediction = scenes.head(np.random.default_rng(0), rows=500, classes=6)[None]
    wanted = nmsref.non_max_suppression(prediction, 0.01, nm=2, profile="yolov5-7")
    np.testing.assert_equal(compat.yolov5_non_max_suppression((prediction, None), 0.01, nm=2), wanted)


@pytest.fixture
def theirs():
    pytest.importorskip("torchvision")
    return pytest.importorskip("ultralytics.utils.nms").non_max_suppression


def test_the_signature_is_ultralytics(theirs):
    ours = inspect.signature(compat.ultralytics_non_max_suppression).parameters.values()
    assert [(each.name, each.default) for each in ours] == [
        (each.name, each.default) for each in inspect.signature(theirs).parameters.values()
    ]


@pytest.mark.parametrize(
    "options", [{"nc": 4}, {"max_wh": 64}, {"end2end": True, "classes": [0.0], "max_det": 7}], ids=str
)
def test_extras_offsets_and_end_to_end_heads(theirs, options):
    import torch

    head = torch.from_numpy(scenes.head(np.random.default_rng(0), "yolov8", rows=500, classes=6)[None])
    head = head.mT.round(decimals=1) if "end2end" in options else head
    for found, wanted in zip(
        *(f(head.clone(), return_idxs=True, **options) for f in (compat.ultralytics_non_max_suppression, theirs)),
        strict=True,
    ):
        assert len(wanted[0])
        assert torch.equal(found[0], wanted[0])


@pytest.mark.ports
@pytest.mark.parametrize(
    "config", ["yolo11n.yaml", "yolo11n-seg.yaml", "yolo11n-pose.yaml", "yolo11n-obb.yaml", "yolov10n.yaml"]
)
def test_the_predictor_gives_the_same_detections(theirs, config):
    detector, picture = model(config), np.random.default_rng(0).integers(255, size=(160, 160, 3), dtype=np.uint8)

    def predict():
        [result] = detector.predict(picture, imgsz=160, conf=0.01, verbose=False)
        return [
            each.data.numpy() for each in (result.boxes, result.obb, result.masks, result.keypoints) if each is not None
        ]

    wanted, undo = predict(), compat.patch_ultralytics()
    try:
        np.testing.assert_equal(predict(), wanted)
    finally:
        undo()
    assert len(wanted[0]) > 3


@pytest.mark.ports
def test_the_validator_gives_the_same_detections(theirs, tmp_path, monkeypatch):
    from ultralytics.utils import nms

    detector, data, seen = model("yolo11n.yaml"), dataset(tmp_path, 2, 160), {}
    for function in (theirs, compat.ultralytics_non_max_suppression):
        monkeypatch.setattr(nms, "non_max_suppression", lambda *a, f=function, **k: seen.setdefault(f, f(*a, **k)))
        detector.val(data=data, imgsz=160, plots=False, workers=0, project=tmp_path, verbose=False)
    wanted, found = ([each.numpy() for each in result] for result in seen.values())
    assert len(wanted[0]) > 3
    np.testing.assert_equal(found, wanted)
