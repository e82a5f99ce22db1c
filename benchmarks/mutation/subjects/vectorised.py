"""A head port in vectorised NumPy, for the yolov5 layout."""

import numpy as np


def to_corners(xywh):
    corners = np.empty_like(xywh)
    corners[:, 0] = xywh[:, 0] - xywh[:, 2] / 2
    corners[:, 1] = xywh[:, 1] - xywh[:, 3] / 2
    corners[:, 2] = xywh[:, 0] + xywh[:, 2] / 2
    corners[:, 3] = xywh[:, 1] + xywh[:, 3] / 2
    return corners


def suppress(boxes, groups, iou_thres):
    sizes = boxes[:, 2:] - boxes[:, :2]
    areas = sizes[:, 0] * sizes[:, 1]
    alive = np.ones(len(boxes), dtype=bool)
    for i in range(len(boxes)):
        if not alive[i]:
            continue
        later = slice(i + 1, None)
        low = np.maximum(boxes[i, :2], boxes[later, :2])
        high = np.minimum(boxes[i, 2:], boxes[later, 2:])
        sides = np.maximum(high - low, 0)
        inter = sides[:, 0] * sides[:, 1]
        iou = inter / (areas[i] + areas[later] - inter)
        alive[later] &= ~((iou.astype(np.float64) > iou_thres) & (groups[later] == groups[i]))
    return np.flatnonzero(alive)


def nms(prediction, conf_thres, iou_thres, classes=None, agnostic=False, multi_label=False, max_det=None, max_nms=None):
    output = []
    for image in prediction:
        image = image[image[:, 4] > conf_thres]
        scores = image[:, 5:] * image[:, 4:5]
        if multi_label:
            rows, ids = np.nonzero(scores > conf_thres)
        else:
            rows = np.flatnonzero(scores.max(axis=1) > conf_thres)
            ids = scores[rows].argmax(axis=1)
        found = np.column_stack([to_corners(image[rows, :4]), scores[rows, ids], ids.astype(image.dtype)])
        if classes is not None:
            found = found[(found[:, 5:6] == np.array(classes)).any(axis=1)]
        found = found[np.argsort(-found[:, 4], kind="stable")[:max_nms]]
        groups = np.zeros(len(found)) if agnostic else found[:, 5]
        kept = suppress(found[:, :4], groups, iou_thres)
        output.append(found[kept[:max_det]])
    return output
