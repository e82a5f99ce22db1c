"""Well-known libraries as they are. Each adapter converts types and box formats, and corrects nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]


def onnx_model() -> bytes:
    """ONNX's NonMaxSuppression operator alone, with the inputs boxes, scores, cap and iou."""
    from onnx import TensorProto, helper

    inputs = [
        helper.make_tensor_value_info("boxes", TensorProto.FLOAT, [1, "boxes", 4]),
        helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 1, "boxes"]),
        helper.make_tensor_value_info("cap", TensorProto.INT64, [1]),
        helper.make_tensor_value_info("iou", TensorProto.FLOAT, [1]),
    ]
    node = helper.make_node("NonMaxSuppression", [each.name for each in inputs], ["kept"])
    graph = helper.make_graph([node], "nms", inputs, [helper.make_tensor_value_info("kept", TensorProto.INT64, None)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def onnx_session(model: bytes | str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # The operator is serial, and idle workers would spin.
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _onnx_operator(run: Callable[[dict[str, np.ndarray]], np.ndarray]) -> Function:
    def nms(boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> np.ndarray:
        limits: dict[str, np.ndarray] = {
            "cap": np.array([max(len(boxes), 1)]),
            "iou": np.array([iou_thres], np.float32),
        }
        return run({"boxes": boxes[None], "scores": scores[None, None], **limits})[:, 2]

    return nms


def _onnxruntime() -> Function:
    session = onnx_session(onnx_model())
    return _onnx_operator(lambda inputs: session.run(None, inputs)[0])


def _openvino() -> Function:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # The converter would send telemetry.
    import openvino

    core = openvino.Core()
    model = core.compile_model(core.read_model(onnx_model()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return _onnx_operator(lambda inputs: model(inputs)[0])


def _torchvision(batched: bool = False) -> Function:
    import torch
    from torchvision import ops

    if batched:
        return lambda boxes, scores, idxs, iou: ops.batched_nms(*map(torch.as_tensor, (boxes, scores, idxs)), iou)
    return lambda boxes, scores, iou: ops.nms(torch.as_tensor(boxes), torch.as_tensor(scores), iou)


def _opencv() -> Function:
    import cv2

    def nms(boxes: Any, scores: Any, iou_thres: float) -> Any:
        sized: Any = np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])
        return cv2.dnn.NMSBoxes(sized, scores, 0.0, iou_thres)

    return nms


def _ultralytics() -> Function:
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics.utils.nms import non_max_suppression

    def detect(
        prediction: Any,
        conf_thres: float,
        iou_thres: float,
        classes: Any,
        agnostic: bool,
        multi_label: bool,
        max_det: int,
        max_nms: int,
        nm: int,
    ) -> Any:
        head, caps = torch.as_tensor(prediction), {"max_det": max_det, "max_nms": max_nms}
        return non_max_suppression(
            head, conf_thres, iou_thres, classes, agnostic, multi_label, nc=head.shape[1] - 4 - nm, **caps
        )

    return detect


def _supervision() -> Function:
    import supervision

    def nms(boxes: np.ndarray, scores: np.ndarray, idxs: np.ndarray, iou_thres: float) -> Any:
        detections = supervision.Detections(boxes, confidence=scores, class_id=idxs, tracker_id=np.arange(len(boxes)))
        return detections.with_nms(iou_thres).tracker_id

    return nms


def _powerboxes() -> Function:
    import powerboxes

    return lambda boxes, scores, iou: powerboxes.nms(boxes, scores.astype(np.float64), iou, -np.inf)


def _lsnms() -> Function:
    import lsnms

    def nms(boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> Any:
        return lsnms.nms(boxes.astype(np.float64), scores.astype(np.float64), iou_thres)

    nms(np.array([[0.0, 0, 1, 1]]), np.ones(1), 0.5)  # It compiles on first use.
    return nms


LIBRARIES: dict[str, Callable[[], Function]] = {
    "torchvision": _torchvision,
    "torchvision-batched": lambda: _torchvision(batched=True),
    "onnxruntime": _onnxruntime,
    "opencv": _opencv,
    "openvino": _openvino,
    "ultralytics": _ultralytics,
    "supervision": _supervision,
    "powerboxes": _powerboxes,
    "lsnms": _lsnms,
}
