"""A head port in NumPy that suppresses one class at a time, for the yolov8 layout."""

import numpy as np


def iou_with(box, others):
    left = np.maximum(box[0], others[:, 0])
    top = np.maximum(box[1], others[:, 1])
    right = np.minimum(box[2], others[:, 2])
    bottom = np.minimum(box[3], others[:, 3])
    inter = np.clip(right - left, 0, None) * np.clip(bottom - top, 0, None)
    area = (box[2] - box[0]) * (box[3] - box[1])
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    return inter / (area + areas - inter)


def suppress_class(boxes, scores, iou_thres):
    remaining = np.ones(len(scores), dtype=bool)
    kept = np.zeros(len(scores), dtype=bool)
    while remaining.any():
        best = np.argmax(np.where(remaining, scores, -1))
        kept[best] = True
        remaining[best] = False
        remaining[iou_with(boxes[best], boxes).astype(np.float64) > iou_thres] = False
    return kept


def detect(head, conf_thres, iou_thres):
    head = head[:, head[4:].max(axis=0) > conf_thres]
    scores = head[4:].max(axis=0)
    labels = head[4:].argmax(axis=0)
    centres, halves = head[:2].T, head[2:4].T * 0.5
    boxes = np.concatenate([centres - halves, centres + halves], axis=1)
    kept = np.zeros(len(scores), dtype=bool)
    for label in np.unique(labels):
        members = labels == label
        kept[members] = suppress_class(boxes[members], scores[members], iou_thres)
    table = np.column_stack([boxes, scores, labels.astype(head.dtype)])
    return table[kept]


def nms(prediction, conf_thres, iou_thres, max_det=None):
    output = []
    for index in range(prediction.shape[0]):
        table = detect(prediction[index], conf_thres, iou_thres)
        table = table[np.argsort(-table[:, 4], kind="stable")]
        if max_det is not None and len(table) > max_det:
            table = table[:max_det]
        output.append(table)
    return output
