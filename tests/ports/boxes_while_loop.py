"""Box level: the classic argsort and while loop that shrinks an index array."""

import os

import numpy as np

faults = os.environ.get("PORT_FAULTS", "").split(",")


@np.errstate(all="ignore")
def nms(boxes, scores, iou_threshold):
    if "int-truncate" in faults:
        boxes = np.trunc(boxes)
    x1, y1, x2, y2 = boxes.T
    if "xyxy-as-xywh" in faults:
        x2, y2 = x1 + x2, y1 + y2
    one = int("plus-one" in faults)
    areas = (x2 - x1 + one) * (y2 - y1 + one)
    thresh = np.float32(iou_threshold) if "threshold-precision" in faults else np.float64(iou_threshold)

    if "sort-ascending" in faults:
        order = scores.argsort(kind="stable")
    elif "tie-last-wins" in faults:
        order = scores.argsort(kind="stable")[::-1]
    else:
        order = (-scores).argsort(kind="stable")
    order = order[~np.isnan(scores[order])]
    if "drops-nonpositive-scores" in faults:
        order = order[scores[order] > 0]
    if "topk-before-nms" in faults:
        order = order[:200]

    keep = []
    while order.size > 0 and len(keep) < len(scores):
        i = order[0]
        keep.append(i)
        if "zero-area-repeat" not in faults:
            order = order[1:]
        w = np.minimum(x2[i], x2[order]) - np.maximum(x1[i], x1[order]) + one
        h = np.minimum(y2[i], y2[order]) - np.maximum(y1[i], y1[order]) + one
        if "no-clamp" not in faults:
            w, h = np.maximum(0, w), np.maximum(0, h)
        ovr = (w * h / (areas[i] + areas[order] - w * h)).astype(thresh.dtype)
        if "nan-suppresses" not in faults:
            ovr[np.isnan(ovr)] = -1
        left = order[ovr < thresh if "iou-ge" in faults else ovr <= thresh]
        if "early-exit" in faults and not (ovr[order != i] > thresh).any():
            keep.extend(left[left != i])
            break
        order = left
    return keep
