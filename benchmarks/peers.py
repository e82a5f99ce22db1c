"""What a user could pick instead, each written the quickest way we know. Setup stays outside the timed call."""

import os

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def onnx_nms():
    import onnxruntime
    from onnx import TensorProto, helper

    inputs = {
        "boxes": TensorProto.FLOAT,
        "scores": TensorProto.FLOAT,
        "cap": TensorProto.INT64,
        "iou": TensorProto.FLOAT,
    }
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", list(inputs), ["kept"])],
        "nms",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()],
        [helper.make_tensor_value_info("kept", TensorProto.INT64, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # The operator is serial, and idle workers would spin.
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])

    def bind(iou, cap=2**31 - 1):
        fixed = {"cap": np.array([cap]), "iou": np.array([iou], np.float32)}
        return lambda boxes, scores: session.run(None, {"boxes": boxes[None], "scores": scores[None, None], **fixed})[
            0
        ][0:, 2]

    return bind


def numpy_onnxruntime(conf_thres=0.25, iou_thres=0.45, multi_label=False, max_det=None, layout="yolov5"):
    """A tight NumPy filter, then ONNX Runtime on boxes offset by class, stopping at `max_det`."""
    nms = onnx_nms()(iou_thres, max_det or 2**31 - 1)

    def detect(image):
        if layout == "yolov5":
            table = image[np.flatnonzero(image[:, 4] > conf_thres)]
            scores = table[:, 5:] * table[:, 4:5]
        else:
            table = image[:, np.flatnonzero(image[4:].max(0) > conf_thres)].T
            scores = table[:, 4:]
        if multi_label:
            row, cls = np.divmod(np.flatnonzero(scores > conf_thres), scores.shape[1])
        else:
            cls = scores.argmax(1)
            row = np.flatnonzero(scores[np.arange(len(cls)), cls] > conf_thres)
            cls = cls[row]
        found = np.empty((len(row), 6), np.float32)
        box = table[row, :4]
        half = box[:, 2:] / 2
        found[:, :2], found[:, 2:4], found[:, 4], found[:, 5] = (
            box[:, :2] - half,
            box[:, :2] + half,
            scores[row, cls],
            cls,
        )
        return found[nms(found[:, :4] + found[:, 5:] * 7680, np.ascontiguousarray(found[:, 4]))]

    return lambda prediction: [detect(image) for image in prediction]


# Box-level peers: name -> (iou -> (prepare, call)). `prepare` converts to the library's own types and is not timed.


def _torchvision(iou):
    import torch
    import torchvision

    return lambda *arrays: tuple(map(torch.from_numpy, arrays)), lambda b, s: torchvision.ops.nms(b, s, iou)


def _onnxruntime(iou):
    return lambda *arrays: arrays, onnx_nms()(iou)


def _opencv(iou):
    import cv2

    def prepare(boxes, scores):
        return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]]), scores

    return prepare, lambda b, s: cv2.dnn.NMSBoxes(b, s, 0.0, iou)


def _powerboxes(iou, function="nms"):
    import powerboxes

    nms = getattr(powerboxes, function)
    return lambda boxes, scores: (boxes, scores.astype(np.float64)), lambda b, s: nms(b, s, iou, 0.0)


def _lsnms(iou):
    import lsnms

    def prepare(boxes, scores):  # It refuses negative coordinates.
        return boxes.astype(np.float64) - min(boxes.min(), 0), scores.astype(np.float64)

    return prepare, lambda b, s: lsnms.nms(b, s, iou)


BOX_PEERS = {
    "torchvision": _torchvision,
    "onnxruntime": _onnxruntime,
    "opencv": _opencv,
    "powerboxes": _powerboxes,
    "powerboxes-rtree": lambda iou: _powerboxes(iou, "rtree_nms"),
    "lsnms": _lsnms,
}
