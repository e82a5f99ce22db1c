"""Well-known libraries as they are. Each adapter converts types and box formats, and corrects nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nmsref.backends import onnx_graph


class Library(NamedTuple):
    distribution: str
    call: Callable[..., Any]
    """A port, but for the types of its inputs."""
    prepare: Callable[..., tuple[Any, ...]] = lambda *arrays: arrays
    """The prediction, or boxes and scores, in the library's own types. Benchmarks do not time it."""
    layout: str = "yolov5"


def _tensors(*arrays: np.ndarray) -> tuple[Any, ...]:
    return tuple(map(sys.modules["torch"].from_numpy, arrays))


def _onnx_operator(run: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
    cap = np.array([2**31 - 1])

    def nms(boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> np.ndarray:
        threshold = np.array([iou_thres], np.float32)
        inputs = {"solid_boxes": boxes[None], "masked_scores": scores[None, None], "cap": cap, "threshold": threshold}
        return run(inputs)[0][:, 2]

    return nms


def _onnxruntime() -> Library:
    session = onnx_graph.session(onnx_graph.operator_model(masked=False))
    return Library("onnxruntime", _onnx_operator(partial(session.run, None)))


def _openvino() -> Library:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # The converter would send telemetry.
    import openvino

    core = openvino.Core()
    model = core.read_model(onnx_graph.operator_model(masked=False))
    return Library("openvino", _onnx_operator(core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})))


def _torchvision(batched: bool = False) -> Library:
    import torch
    from torchvision import ops

    def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_thres: float) -> Any:
        return ops.batched_nms(boxes, scores, torch.as_tensor(idxs), iou_thres)

    return Library("torchvision", batched_nms if batched else ops.nms, _tensors)


def _opencv() -> Library:
    import cv2

    def prepare(boxes: np.ndarray, scores: np.ndarray) -> tuple[Any, Any]:
        return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]]), scores

    return Library(
        "opencv-python-headless", lambda boxes, scores, iou: cv2.dnn.NMSBoxes(boxes, scores, 0.0, iou), prepare
    )


def _ultralytics() -> Library:
    os.environ["YOLO_OFFLINE"] = "true"
    import torchvision  # noqa: F401 - once it is imported, ultralytics uses it, as it does in a real run
    from ultralytics.utils.nms import non_max_suppression

    def detect(
        head: Any,
        conf_thres: float,
        iou_thres: float,
        classes: Any,
        agnostic: bool,
        multi_label: bool,
        max_det: int,
        max_nms: int,
        nm: int,
    ) -> Any:
        class_count = head.shape[1] - 4 - nm
        return non_max_suppression(
            head,
            conf_thres,
            iou_thres,
            classes,
            agnostic,
            multi_label,
            max_det=max_det,
            nc=class_count,
            max_nms=max_nms,
        )

    return Library("ultralytics", detect, _tensors, "yolov8")


def _supervision() -> Library:
    import supervision

    def nms(boxes: np.ndarray, scores: np.ndarray, idxs: np.ndarray, iou_thres: float) -> Any:
        detections = supervision.Detections(boxes, confidence=scores, class_id=idxs, tracker_id=np.arange(len(boxes)))
        return detections.with_nms(iou_thres).tracker_id

    return Library("supervision", nms)


def _powerboxes(function: str) -> Library:
    import powerboxes

    nms = getattr(powerboxes, function)
    return Library(
        "powerboxes",
        lambda boxes, scores, iou: nms(boxes, scores, iou, -np.inf),
        lambda boxes, scores: (boxes, scores.astype(np.float64)),
    )


def _lsnms() -> Library:
    import lsnms

    lsnms.nms(np.array([[0.0, 0, 1, 1]]), np.ones(1), 0.5)  # It compiles on first use.
    return Library(
        "lsnms",
        lambda boxes, scores, iou: lsnms.nms(boxes, scores, iou),
        lambda *arrays: tuple(each.astype(np.float64) for each in arrays),
    )


LIBRARIES: dict[str, Callable[[], Library]] = {
    "torchvision": _torchvision,
    "torchvision-batched": partial(_torchvision, batched=True),
    "onnxruntime": _onnxruntime,
    "opencv": _opencv,
    "openvino": _openvino,
    "ultralytics": _ultralytics,
    "supervision": _supervision,
    "powerboxes": partial(_powerboxes, "nms"),
    "powerboxes-rtree": partial(_powerboxes, "rtree_nms"),
    "lsnms": _lsnms,
}
