"""The NumPy reference behind the backend interface."""

from __future__ import annotations

import numpy as np

from nmsref import reference
from nmsref.backends.base import Backend
from nmsref.options import Options


class ReferenceBackend(Backend):
    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        results = [reference.detect(image, options) for image in prediction]
        return [detections for detections, _ in results], [rows for _, rows in results]

    def nms(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None) -> np.ndarray:
        return reference.nms(boxes, scores, iou_thres, classes)
