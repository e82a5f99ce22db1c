"""Each workload on nmsref and on its peers. An answer is checked before it is timed."""

from functools import cache, lru_cache, partial

import numba
import numpy as np
import peers
import pytest

import nmsref
from nmsref import files
from nmsref.bench.workloads import WORKLOADS, Workload

PASSES = 3
"""Every contender is timed this often, in turn, so that a busy moment does not decide a ratio."""

REAL_HEADS = {
    "photo": "yolov5n_*",
    "validation": "yolov5n_*",
    "photo-yolov8": "yolov8n_*",
    "validation-yolov8": "yolov8n_*",
}


def contenders(name):
    if name == "batch":
        return ["nmsref", "nmsref-one-core"]
    if not name.startswith("boxes"):
        return ["nmsref", "nmsref-tensors", "numpy-onnxruntime", "torch-backend"]
    quadratic = ["torchvision", "onnxruntime", "opencv", "powerboxes"] if name == "boxes-200000" else []
    return ["nmsref", "nmsref-tensors", *(peer for peer in peers.BOX_PEERS if peer not in quadratic)]


@lru_cache(1)
def load(name, data):
    workload = WORKLOADS[name.removesuffix("-real")]()
    if name.endswith("-real"):
        paths = sorted((data / "heads").glob(REAL_HEADS[name.removesuffix("-real")]))
        workload = Workload([(files.read_prediction(path),) for path in paths], workload.options)
    function = nmsref.nms if workload.box_level else nmsref.non_max_suppression
    return workload, function, cache(lambda: function(*workload.inputs[0], **workload.options, backend="reference"))


def prepare(contender, workload, function):
    """The call to time, and its inputs in the contender's own types."""
    if contender in peers.BOX_PEERS:
        convert, call = peers.BOX_PEERS[contender](workload.options["iou_threshold"])
        return call, [convert(*each) for each in workload.inputs]
    if contender == "numpy-onnxruntime":
        return peers.numpy_onnxruntime(**workload.options), workload.inputs
    options, inputs = workload.options, workload.inputs
    if contender in ("nmsref-tensors", "torch-backend"):
        import torch

        inputs = [tuple(map(torch.from_numpy, each)) for each in inputs]
        options = options | {"backend": "torch" if contender == "torch-backend" else "auto"}
    if workload.box_level:
        threshold = options["iou_threshold"]
        return lambda boxes, scores: function(boxes, scores, threshold), inputs
    return partial(function, **options), inputs


def as_set(result, box_level):
    return set(np.asarray(result).tolist()) if box_level else {tuple(row) for each in result for row in each.tolist()}


NAMES = [*WORKLOADS, *(f"{name}-real" for name in REAL_HEADS)]


@pytest.mark.parametrize(
    ("name", "turn", "contender"),
    [(name, turn, contender) for name in NAMES for turn in range(PASSES) for contender in contenders(name)],
)
def test_speed(benchmark, request, monkeypatch, name, turn, contender):
    workload, function, answer = load(name, request.getfixturevalue("data") if name.endswith("-real") else None)
    try:
        call, inputs = prepare(contender, workload, function)
    except ImportError as error:
        pytest.skip(str(error))
    if contender == "nmsref-one-core":
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)

    found, wanted = as_set(call(*inputs[0]), workload.box_level), as_set(answer(), workload.box_level)
    # Peers round differently (class offsets, float64), which may change a box in a hundred. Ours may change none.
    assert len(found ^ wanted) <= (0 if contender.startswith(("nmsref", "torch-")) else len(wanted) / 100)

    def rotate():
        for each in inputs:
            call(*each)

    benchmark.group = name
    benchmark.extra_info.update(contender=contender, calls=len(inputs))
    benchmark(rotate)
