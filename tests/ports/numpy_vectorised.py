"""Vectorised float32 NumPy: one suppression pass over all classes, kept apart by a mask or an offset."""

import os

import numpy as np

FAULTS = set(os.environ.get("PORT_FAULTS", "").split(","))


def to_corners(xywh):
    return np.hstack([xywh[:, :2] - xywh[:, 2:] / 2, xywh[:, :2] + xywh[:, 2:] / 2])


def suppress(boxes, groups, threshold):
    """Positions of the survivors among boxes that are already sorted."""
    pad = 1 if "plus-one" in FAULTS else 0
    area = (boxes[:, 2] - boxes[:, 0] + pad) * (boxes[:, 3] - boxes[:, 1] + pad)
    alive = np.ones(len(boxes), bool)
    for i, box in enumerate(boxes):
        if not alive[i]:
            continue
        rest = slice(i + 1, None)
        sides = (np.minimum(box[2:], boxes[rest, 2:]) - np.maximum(box[:2], boxes[rest, :2]) + pad).clip(0)
        inter = sides[:, 0] * sides[:, 1]
        union = area[i] + area[rest] - inter
        iou = (inter / (union + 1e-6 if "iou-epsilon" in FAULTS else union)).astype(float)
        apart = iou <= threshold if "nan-suppresses" in FAULTS else ~(iou > threshold)
        alive[rest] &= apart | (groups[rest] != groups[i])
    return np.flatnonzero(alive)


@np.errstate(all="ignore")
def detect(prediction, conf_thres, iou_thres, classes=None, agnostic=False, multi_label=False, max_det=None):
    above = np.greater_equal if "conf-ge" in FAULTS else np.greater
    conf_thres = np.float32(conf_thres)
    agnostic = agnostic and "ignores-option" not in FAULTS
    output = []
    for image in prediction:
        x = image if "mutates-input" in FAULTS else image.copy()
        x[:, 5:] *= x[:, 4:5]
        x = x[above(x[:, 4], conf_thres)]
        table = np.squeeze(x[:, 5:]) if "single-class-squeeze" in FAULTS else x[:, 5:]
        if multi_label:
            row, label = np.indices(table.shape).reshape(2, -1)
        else:
            row, label = np.arange(len(x)), table.argmax(axis=1)
        score = table[row, label]
        wanted = above(x[row, 4] if "threshold-obj-only" in FAULTS else score, conf_thres)
        if classes is not None:
            wanted &= np.isin(label, classes)
        row, label, score = row[wanted], label[wanted].astype(np.float32), score[wanted]
        if not len(row) and "fails-on-empty" not in FAULTS:
            output.append(None if "empty-not-array" in FAULTS else np.zeros((0, 6), np.float32))
            continue

        order = score.argsort(kind="stable")[::-1] if "tie-last-wins" in FAULTS else (-score).argsort(kind="stable")
        if "topk-before-nms" in FAULTS:
            order = order[:2000]
        if "fails-on-empty" in FAULTS:
            print("best score:", score.max())
        xywh = x[row[order], :4]
        boxes = shifted = to_corners(xywh)
        groups = label[order] * (not agnostic and "class-agnostic" not in FAULTS)
        if FAULTS & {"offset-collision", "offset-on-size", "offset-rounding"}:
            # Wide enough for any image, unless it is the constant that is too small.
            step = 1024 if "offset-collision" in FAULTS else 7680 + np.ptp(np.append(boxes[np.isfinite(boxes)], 0))
            offset = groups[:, None].astype(np.float32 if "offset-rounding" in FAULTS else float) * float(step)
            shifted = to_corners(xywh + offset) if "offset-on-size" in FAULTS else boxes + offset
            groups = np.zeros_like(groups)
        keep = suppress(shifted, groups, iou_thres)[:max_det]
        if "hidden-max-det" in FAULTS:
            keep = keep[:300]
        source = keep if "gather-misaligned" in FAULTS else order[keep]
        output.append(np.column_stack([boxes[keep], score[source], label[source]]))
    return output
