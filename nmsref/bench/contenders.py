"""The things that are timed, each as a function of one input. `nmsref bench` and benchmarks/ both use these."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import nmsref
from nmsref.backends.wrapping import WrappingBackend
from nmsref.bench.workloads import Workload
from nmsref.check.setup import Setup
from nmsref.ports import targets
from nmsref.ports.levels import BOXES, Offer
from nmsref.ports.libraries import LIBRARIES

Inputs = list[tuple[Any, ...]]


class Bound(NamedTuple):
    call: Callable[..., Any]
    inputs: Inputs
    """The workload's inputs in the contender's own types."""


class Unsupported(Exception):
    """The contender cannot do this workload."""


def setup_of(offer: Offer, layout: str | None) -> Setup:
    """`layout` is the one that the port reads, if it does not say."""
    return Setup.as_stated(offer.level, supports=offer.supports, **{"layout": layout or Setup.layout, **offer.baked_in})


def lacking(setup: Setup, workload: Workload) -> str | None:
    """Why a port cannot be given a workload as it is."""
    if workload.box_level == setup.has_head:
        return f"it works on {'heads' if setup.has_head else 'boxes'} only"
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
    if workload.images > 1:
        needs.append("batch")
    missing = [name for name in needs if not setup.takes(name)]
    return f"it does not take {', '.join(missing)}" if missing else None


@cache
def load(target: str) -> targets.Callee:
    return targets.resolve(target)


def bind(target: str, workload: Workload, layout: str | None = None) -> Bound:
    """`target` is as for `nmsref check`. `layout` is the one that a port reads, if it does not say."""
    if backend := targets.backend_named(target):
        if not workload.box_level:
            return Bound(partial(targets.unchecked(backend), **workload.options), workload.inputs)
        threshold = workload.options["iou_thres"]
        return Bound(lambda boxes, scores: nmsref.nms(boxes, scores, threshold, backend=backend), workload.inputs)

    callee = load(target)
    offer, with_settings = callee.ways[0]
    setup = setup_of(offer, layout)
    if not setup.has_head and not workload.box_level:
        options = workload.case(0).options._replace(layout=workload.layout)
        return Bound(partial(_behind_front_end, _FrontEnd(callee), options), workload.inputs)
    if reason := lacking(setup, workload):
        raise Unsupported(reason)
    cases = [workload.case(turn, setup) for turn in range(len(workload.inputs))]
    batches = [case.table for case in cases] if workload.box_level else [each[0] for each in workload.inputs]
    return Bound(with_settings(cases[0].settings()), [callee.prepare(*setup.level.arrays(each)) for each in batches])


class _FrontEnd(WrappingBackend):
    """What deploying a box-level function on heads takes: the NumPy filter that our wrapping backends share."""

    def __init__(self, callee: targets.Callee) -> None:
        self.callee = callee

    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        scores = np.linspace(1, 0.5, len(boxes), dtype=np.float32)
        offer, with_settings = self.callee.ways[0]
        classes = np.zeros(len(boxes), np.int64)
        call = with_settings({"iou_thres": iou_thres, "idxs": classes, "overlap": "iou", "lowest_score": 0.0})
        arrays: tuple[np.ndarray, ...] = boxes, scores
        if offer.level is not BOXES:
            arrays = offer.level.arrays(np.column_stack([boxes, scores, 0 * scores])[None])
        return np.asarray(call(*self.callee.prepare(*arrays)), np.int64)


def _behind_front_end(front_end: _FrontEnd, options: Any, prediction: np.ndarray) -> list[np.ndarray]:
    return front_end.detect(prediction, options)[0]


def backend_targets(names: list[str] | None) -> list[str]:
    """The target names of these backends, or of all that are installed. Whether one can run shows when it starts."""
    modules = {"torch": "torch", "cuda": "numba_cuda", "onnxruntime": "onnxruntime", "opencv": "cv2"}
    names = names or [name for name in nmsref.backends.entries() if find_spec(modules.get(name, "nmsref"))]
    return [f"nmsref-{name}" if name in LIBRARIES else name for name in names]
