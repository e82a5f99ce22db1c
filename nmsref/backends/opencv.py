"""OpenCV's `NMSBoxes` behind the NumPy front end.

OpenCV takes its IoU in float64, so within a millionth of the threshold it may disagree with the rules. It is therefore
run just under and just over the threshold. If both runs keep the same boxes no pair was close enough to matter, and
that is the exact result; if not, which is rare, NumPy settles the class.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from nmsref.backends.wrapping import WrappingBackend

MARGIN = 1e-6
AREAS = 1e-14, 1e37
"""Under this range OpenCV calls any two boxes identical; over it, float32 overflows and float64 does not."""


class OpenCVBackend(WrappingBackend):
    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        sized: Any = boxes.astype(np.float64)
        sized[:, 2:] -= sized[:, :2]
        areas = sized[:, 2] * sized[:, 3]
        if iou_thres > 2 * MARGIN and AREAS[0] < areas.min() and areas.max() < AREAS[1]:
            scores: Any = np.arange(len(boxes), 0, -1, dtype=np.float32)
            under, over = (
                np.asarray(cv2.dnn.NMSBoxes(sized, scores, 0.0, iou_thres + step)) for step in (-MARGIN, MARGIN)
            )
            if under.tobytes() == over.tobytes():
                return under
        return _settle(boxes, iou_thres)


def _settle(boxes: np.ndarray, iou_thres: float) -> np.ndarray:
    from nmsref.backends.overlap import IOU, overlap

    kept, waiting = [], np.arange(len(boxes))
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[1:][
            ~(overlap(IOU, tuple(boxes[kept[-1]]), tuple(boxes[waiting[1:]].T)) > np.float64(iou_thres))
        ]
    return np.array(kept)
