"""Class-by-class NMS from corner boxes and a matrix of scores."""

from __future__ import annotations

import os

import numpy as np


class Quirks:
    """Each switch as an attribute, with underscores for hyphens."""

    def __getattr__(self, name: str) -> bool:
        value = name.replace("_", "-") in os.environ.get("PORT_FAULTS", "").split(",")
        setattr(self, name, value)
        return value


Q = Quirks()


def losers_of(boxes: np.ndarray, threshold: float) -> np.ndarray:
    """Flag the suppressed boxes of one class, given best first."""
    left, top, right, bottom = boxes.T.astype(np.float64, order="C")
    if Q.xyxy_as_xywh:
        right, bottom = left + right, top + bottom
    areas = (right - left) * (bottom - top)
    if Q.area_overflow:
        areas = np.where(areas >= 2**31, areas.astype(np.int64).astype(np.int32), areas)
    lost = np.zeros(len(boxes), dtype=bool)
    for best in range(len(boxes)):
        if lost[best]:
            continue
        rest = best + 1 + np.flatnonzero(~lost[best + 1 :])
        width = np.minimum(right[rest], right[best]) - np.maximum(left[rest], left[best])
        height = np.minimum(bottom[rest], bottom[best]) - np.maximum(top[rest], top[best])
        common = np.maximum(width, 0) * np.maximum(height, 0)
        ratio = common / (areas[best] + areas[rest] - common + (1e-5 if Q.iou_epsilon else 0))
        if Q.odd_centre_penalty:
            dx = (left[rest] + right[rest] - left[best] - right[best]) / 2
            dy = (top[rest] + bottom[rest] - top[best] - bottom[best]) / 2
            ratio -= (dx * dx + dy * dy) / areas[best]
        beaten = rest[ratio > threshold]
        lost[beaten[:3] if Q.odd_three_victims else beaten] = True
    return lost


@np.errstate(all="ignore")
def multiclass_nms(boxes: np.ndarray, scores: np.ndarray, iou_thr: float, score_thr: float) -> np.ndarray | None:
    """Return rows of x1, y1, x2, y2, score, class."""
    if Q.thresholds_swapped:
        iou_thr, score_thr = score_thr, iou_thr
    boxes, scores = np.asarray(boxes, np.float32), np.asarray(scores, np.float32)
    if Q.first_rows_only:
        boxes, scores = boxes[:2100], scores[:2100]
    offered = scores >= np.float32(score_thr) if Q.conf_ge else scores > np.float32(score_thr)
    if scores.size and not Q.forced_multi_label:
        offered &= scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    rows, labels = np.nonzero(offered)
    dets = np.column_stack((boxes[rows], scores[rows, labels], labels)).astype(np.float32)
    dets = dets[np.argsort(-dets[:, 4], kind="stable")]
    if Q.odd_relative_floor and len(dets):
        dets = dets[dets[:, 4] >= 0.4 * dets[0, 4]]

    lost = np.zeros(len(dets), dtype=bool)
    if not Q.no_suppression:
        for label in np.unique(labels):
            members = dets[:, 5] == label
            lost[members] = losers_of(dets[members, :4], iou_thr)
    if Q.losers_zeroed:
        dets[lost, 4] = 0
        dets = dets[np.argsort(lost, kind="stable")]
    else:
        dets = dets[~lost]

    if Q.hidden_max_det:
        dets = dets[:128]
    if Q.class_grouped_output:
        dets = dets[np.argsort(dets[:, 5], kind="stable")]
    if Q.class_always_zero:
        dets[:, 5] = 0
    if Q.empty_not_array and not len(dets):
        return None
    return dets
