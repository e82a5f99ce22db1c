"""A box-level port: a while-loop over a shrinking list of indices, in the style of Fast R-CNN."""

import numpy as np


def rank(scores):
    order = np.argsort(-scores, kind="stable")
    return order[~np.isnan(scores[order])]


def nms(boxes, scores, iou_threshold, idxs=None):
    if len(boxes) == 0:
        return np.zeros(0, dtype=np.int64)
    x1 = boxes[:, 0]
    y1 = boxes[:, 1]
    x2 = boxes[:, 2]
    y2 = boxes[:, 3]
    areas = (x2 - x1) * (y2 - y1)
    order = rank(scores)
    keep = []
    while order.size > 0:
        i = order[0]
        keep.append(i)
        if order.size == 1:
            break
        rest = order[1:]
        xx1 = np.maximum(x1[i], x1[rest])
        yy1 = np.maximum(y1[i], y1[rest])
        xx2 = np.minimum(x2[i], x2[rest])
        yy2 = np.minimum(y2[i], y2[rest])
        w = np.maximum(0.0, xx2 - xx1)
        h = np.maximum(0.0, yy2 - yy1)
        inter = w * h
        iou = inter / (areas[i] + areas[rest] - inter)
        survives = ~(iou.astype(np.float64) > iou_threshold)
        if idxs is not None:
            survives = survives | (idxs[rest] != idxs[i])
        order = rest[survives]
    return np.array(keep, dtype=np.int64)
