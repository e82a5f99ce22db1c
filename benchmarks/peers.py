"""The pipeline that a user could write instead, the quickest way we know. It is not exact: it offsets classes."""

import numpy as np

from nmsref.backends import onnx_graph


def numpy_onnxruntime(conf_thres=0.25, iou_thres=0.45, multi_label=False, max_det=None, layout="yolov5"):
    """A tight NumPy filter, then ONNX Runtime on boxes offset by class, stopping at `max_det`."""
    session = onnx_graph.session(onnx_graph.operator_model(masked=False))
    fixed = {"cap": np.array([max_det or 2**31 - 1]), "threshold": np.array([iou_thres], np.float32)}

    def nms(boxes, scores):
        return session.run(None, {"solid_boxes": boxes[None], "masked_scores": scores[None, None], **fixed})[0][:, 2]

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
