"""A complete backend to copy. Replace the body of `suppress` with a call to your own code."""

import numpy as np

from nmsref.backends.wrapping import WrappingBackend


class TemplateBackend(WrappingBackend):
    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        alive = np.ones(len(boxes), bool)
        for winner, box in enumerate(boxes):
            if alive[winner]:
                later = slice(winner + 1, None)
                sides = np.maximum(np.minimum(box[2:], boxes[later, 2:]) - np.maximum(box[:2], boxes[later, :2]), 0)
                shared = sides[:, 0] * sides[:, 1]
                overlap = shared / ((areas[winner] + areas[later]) - shared)
                alive[later] &= ~(overlap > np.float64(iou_thres))
        return np.flatnonzero(alive)
