"""ONNX Runtime's operator behind the NumPy front end, which filters faster than the exported graph does."""

from __future__ import annotations

import numpy as np

from nmsref.backends import onnx_graph
from nmsref.backends.base import round_down
from nmsref.backends.wrapping import WrappingBackend

MASK_ITEMS = 50_000
"""One call takes a score for every class and box. Past this many, a call per class is quicker."""


class OnnxRuntimeBackend(WrappingBackend):
    dtypes = ("float32",)

    def __init__(self) -> None:
        self._session = onnx_graph.session(onnx_graph.operator_model())
        self._cap = np.array([2**31 - 1])

    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        return self._run(boxes, np.arange(len(boxes), 0, -1, dtype=np.float32)[None], iou_thres)

    def suppress_classes(self, boxes: np.ndarray, classes: np.ndarray, iou_thres: float) -> np.ndarray:
        present = np.unique(classes)
        if len(present) * len(boxes) > MASK_ITEMS:
            return super().suppress_classes(boxes, classes, iou_thres)
        return self._run(
            boxes, (present[:, None] == classes) * np.arange(len(boxes), 0, -1, dtype=np.float32), iou_thres
        )

    def _run(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> np.ndarray:
        threshold = np.array([round_down(iou_thres)], np.float32)
        inputs = {"solid_boxes": boxes[None], "masked_scores": scores[None], "cap": self._cap, "threshold": threshold}
        return self._session.run(None, inputs)[0][:, 2]
