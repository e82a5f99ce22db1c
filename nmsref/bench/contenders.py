"""The things that are timed, each as a function of one input. `nmsref bench` and benchmarks/ both use these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import nmsref
from nmsref.backends.wrapping import WrappingBackend
from nmsref.bench.workloads import Workload
from nmsref.conformance.case import Setup
from nmsref.conformance.ports import targets
from nmsref.conformance.ports.libraries import LIBRARIES

Inputs = list[tuple[Any, ...]]


class Bound(NamedTuple):
    call: Callable[..., Any]
    inputs: Inputs
    """The workload's inputs in the contender's own types."""


class Unsupported(Exception):
    """The contender cannot do this workload."""


def lacking(setup: Setup, workload: Workload) -> str | None:
    """Why a port cannot be given a workload as it is."""
    if workload.box_level != (setup.level == "boxes"):
        return f"it works on {'boxes' if setup.level == 'boxes' else 'heads'} only"
    if not workload.box_level and workload.layout != setup.layout and "layout" not in setup.supports:
        return f"it does not read the {workload.layout} layout"
    if setup.shape and any(inputs[0].shape != setup.shape for inputs in workload.inputs):
        return f"it takes only the shape {setup.shape}"
    usual: dict[str, Any] = {
        "conf_thres": setup.conf_thres,
        "iou_thres": setup.iou_thres,
        "agnostic": setup.agnostic,
        "nm": 0,
    }
    usual |= {"multi_label": setup.multi_label, "profile": setup.profile, "layout": workload.options.get("layout")}
    needs = [
        name
        for name, value in workload.options.items()
        if value != usual.get(name) and (name, value) != ("max_det", setup.max_det)
    ]
    missing = [name for name in (*needs, *["batch"] * (workload.images > 1)) if name not in setup.supports]
    return f"it does not take {', '.join(missing)}" if missing else None


@cache
def _load(target: str) -> targets.Callee:
    return targets.resolve(target)


def bind(target: str, workload: Workload, layout: str | None = None) -> Bound:
    """`target` is as for `nmsref check`. `layout` is the one that a port reads, if it does not say."""
    if backend := targets.backend_named(target):
        if not workload.box_level:
            return Bound(partial(targets.unchecked(backend), **workload.options), workload.inputs)
        threshold = workload.options["iou_thres"]
        return Bound(lambda boxes, scores: nmsref.nms(boxes, scores, threshold, backend=backend), workload.inputs)

    callee = _load(target)
    setup = replace(Setup(layout=layout or "yolov5"), **callee.offer)
    if setup.level == "boxes" and not workload.box_level:
        return Bound(
            partial(_behind_front_end, _FrontEnd(callee), workload.case(0).options._replace(layout=workload.layout)),
            workload.inputs,
        )
    if reason := lacking(setup, workload):
        raise Unsupported(reason)
    fixed = workload.case(0).settings(setup) | {"layout": workload.layout}
    if workload.box_level:
        fixed["idxs"] = np.zeros(len(workload.inputs[0][1]), np.int64)
    return Bound(callee.bind(fixed), [callee.prepare(*each) for each in workload.inputs])


class _FrontEnd(WrappingBackend):
    """What deploying a box-level function on heads takes: the NumPy filter that our wrapping backends share."""

    def __init__(self, callee: targets.Callee) -> None:
        self.callee = callee

    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        scores = np.linspace(1, 0.5, len(boxes), dtype=np.float32)
        call = self.callee.bind({"iou_thres": iou_thres, "idxs": np.zeros(len(boxes), np.int64)})
        return np.asarray(call(*self.callee.prepare(boxes, scores)), np.int64)


def _behind_front_end(front_end: _FrontEnd, options: Any, prediction: np.ndarray) -> list[np.ndarray]:
    return front_end.detect(prediction, options)[0]


def backend_targets(names: list[str] | None) -> list[str]:
    """The target names of these backends, or of all that are installed. Whether one can run shows when it starts."""
    modules = {"torch": "torch", "cuda": "numba_cuda", "onnxruntime": "onnxruntime", "opencv": "cv2"}
    names = names or [name for name in nmsref.backends.entries() if find_spec(modules.get(name, "nmsref"))]
    return [f"nmsref-{name}" if name in LIBRARIES else name for name in names]
