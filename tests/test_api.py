"""The public functions: what they accept, what they return, and how they refuse."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import nmsref
from nmsref import scenes

HEAD = scenes.head(np.random.default_rng(0), rows=300, classes=3)[None]
BOXES, SCORES = scenes.clustered_boxes(np.random.default_rng(0), 50)


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, nmsref, nmsref.cli.app; print(*{'torch', 'numba', 'matplotlib', 'hypothesis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    ("prediction", "options", "error", "advice"),
    [
        (HEAD, {"conf_thres": 25}, ValueError, "conf_thres must be between 0 and 1"),
        (HEAD, {"iou_thres": float("nan")}, ValueError, "iou_thres must be between 0 and 1"),
        (HEAD, {"iou_thres": "0.5"}, TypeError, "iou_thres must be one number"),
        (HEAD, {"conf_thres": np.ones(2)}, ValueError, "conf_thres must be one number, or one for each of the 3"),
        (HEAD, {"max_det": -1}, ValueError, "max_det must be 0 or more"),
        (HEAD, {"max_nms": 2.5}, TypeError, "max_nms must be an integer"),
        (HEAD, {"classes": ["person"]}, TypeError, "classes must be an integer"),
        (HEAD, {"nm": 3}, ValueError, "no class scores"),
        (HEAD, {"layout": "v8"}, ValueError, "choose from yolov5, yolov8"),
        (HEAD, {"profile": "yolo"}, ValueError, "choose from default"),
        (HEAD, {"backend": "gpu"}, ValueError, "choose from auto, numba"),
        (HEAD, {"time_limit": -1}, ValueError, "time_limit must be 0 or more"),
        (HEAD, {"labels": [[[3, 1, 1, 1, 1]]]}, ValueError, "has class 3, but the classes are 0 to 2"),
        (HEAD, {"labels": [[[0.5, 1, 1, 1, 1]]]}, ValueError, "has class 0.5"),
        (HEAD, {"labels": [[[0, 1, 1, 1]]]}, ValueError, "rows of class, cx, cy, w, h"),
        (HEAD, {"labels": [[], []]}, ValueError, "one entry per image"),
        (HEAD[0], {}, ValueError, r"prediction\[None\]"),
        (HEAD.astype(np.int8), {}, TypeError, "scale and zero point"),
        (np.zeros((1, 84, 8400), np.float32), {}, ValueError, "say its layout: 'yolov8'"),
        (None, {}, TypeError, "prediction must be float16"),
    ],
)
def test_bad_arguments_say_what_to_change(prediction, options, error, advice):
    with pytest.raises(error, match=advice):
        nmsref.non_max_suppression(prediction, **options)


@pytest.mark.parametrize(
    ("arguments", "error", "advice"),
    [
        ((BOXES[:, :3], SCORES, 0.5), ValueError, r"shape \(n, 4\)"),
        ((BOXES, SCORES[1:], 0.5), ValueError, "one per box"),
        ((BOXES, SCORES[:, None], 0.5), ValueError, "one per box"),
        ((BOXES.astype(int), SCORES, 0.5), TypeError, "boxes must be float16"),
        ((BOXES, SCORES, 1.5), ValueError, "iou_threshold must be between"),
        ((BOXES, SCORES, np.zeros(3, int), 0.5), ValueError, "one class per box"),
        ((BOXES, SCORES, SCORES, 0.5), ValueError, "whole numbers"),
    ],
)
def test_bad_boxes_say_what_to_change(arguments, error, advice):
    with pytest.raises(error, match=advice):
        (nmsref.nms if len(arguments) == 3 else nmsref.batched_nms)(*arguments)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[..., ::-1].copy()[..., ::-1],
        lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
        lambda array: array.astype(array.dtype.newbyteorder()),
    ],
    ids=["fortran", "unaligned", "strided", "reversed", "read-only", "swapped"],
)
def test_memory_layout_does_not_matter(backend, disguise):
    [wanted] = nmsref.non_max_suppression(HEAD, backend="reference")
    np.testing.assert_array_equal(nmsref.non_max_suppression(disguise(HEAD), backend=backend)[0], wanted)
    kept = nmsref.batched_nms(disguise(BOXES), disguise(SCORES), disguise(np.zeros(50, int)), 0.5, backend=backend)
    np.testing.assert_array_equal(kept, nmsref.nms(BOXES, SCORES, 0.5, backend="reference"))


def test_a_transposed_view_is_the_other_layout(backend):
    rows = scenes.head(np.random.default_rng(0), "yolov8-rows", rows=100, classes=3)[None].repeat(2, axis=0)
    wanted = nmsref.non_max_suppression(rows, layout="yolov8-rows", nm=1, backend="reference")
    for prediction, layout in [(rows.mT, "yolov8"), (rows.mT.copy().mT, "yolov8-rows")]:
        np.testing.assert_array_equal(
            nmsref.non_max_suppression(prediction, layout=layout, nm=1, backend=backend), wanted
        )


def test_lenient_inputs():
    [wanted] = nmsref.non_max_suppression(HEAD, classes=[1])
    for classes in (1, np.array([1.0]), {1}, range(1, 2)):
        np.testing.assert_array_equal(nmsref.non_max_suppression((HEAD, None), classes=classes)[0], wanted)
    assert nmsref.nms([[0.0, 0, 1, 1], [0, 0, 1, 1]], [0.1, 0.2], 0).tolist() == [1]
    assert nmsref.batched_nms([[0.0, 0, 1, 1]] * 2, [0.1, 0.2], [1.0, 2.0], 0.5).tolist() == [1, 0]
    assert nmsref.nms([], [], 0.5).tolist() == []


def test_time_limit_error_survives_pickling():
    assert pickle.loads(pickle.dumps(nmsref.TimeLimitError("late", [1]))).finished == [1]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_in_tensors_out(backend, dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(HEAD).to(getattr(torch, dtype)).requires_grad_()
    labels = [torch.tensor([[1.0, 5, 5, 2, 2]])]
    [found], [rows] = nmsref.non_max_suppression(tensor, labels=labels, return_index=True, backend=backend)
    [wanted] = nmsref.non_max_suppression(tensor.detach().float().numpy(), labels=labels, backend="reference")
    assert (found.dtype, rows.dtype, found.requires_grad) == (torch.float32, torch.int64, False)
    np.testing.assert_array_equal(found.numpy(), wanted)
    kept = nmsref.batched_nms(found[:, :4], found[:, 4], found[:, 5], 0.45, backend=backend)
    assert torch.equal(kept, torch.arange(len(found)))


def test_cpu_tensors_are_not_copied():
    torch = pytest.importorskip("torch")
    assert np.shares_memory(nmsref.arrays.convert(torch.from_numpy(HEAD), "numpy"), HEAD)
    assert nmsref.arrays.like(BOXES, torch.zeros(1)).data_ptr() == BOXES.ctypes.data
