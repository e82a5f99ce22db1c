"""The NumPy reference behind the backend interface."""

from __future__ import annotations

import numpy as np

from nmsref import reference
from nmsref.backends.base import Backend
from nmsref.options import FEATURES, Options
from nmsref.reference.variants import soften


class ReferenceBackend(Backend):
    features = FEATURES

    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        results = [reference.detect(image, options) for image in prediction]
        return [detections for detections, _ in results], [rows for _, rows in results]

    def nms(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None, overlap: str = "iou"
    ) -> np.ndarray:
        return reference.nms(boxes, scores, iou_thres, classes, overlap)

    def nms_rotated(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None
    ) -> np.ndarray:
        return reference.nms(boxes, scores, iou_thres, classes, "polygon")

    @np.errstate(all="ignore")
    def soft_nms(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        method: str,
        sigma: float,
        iou_thres: float,
        floor: float,
        classes: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        groups = np.zeros(len(scores)) if classes is None else classes
        return soften(boxes, scores, groups, reference.iou, method, sigma, iou_thres, floor)
