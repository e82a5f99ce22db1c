"""Greedy NMS on corner boxes, returning indices."""

import os

import numpy as np

_FLAGS = dict.fromkeys(os.environ.get("PORT_FAULTS", "").split(","), True)
has = _FLAGS.get


def _product(w, h):
    value = w * h
    if has("area-overflow"):
        return np.where(np.abs(value) >= 2**31, value.astype(np.int64).astype(np.int32), value)
    return value


def _iou(a, b):
    """IoU of the box a with each column of b."""
    extra = 1.0 if has("plus-one-intersection") else 0.0
    xx1 = np.maximum(a[0], b[0])
    yy1 = np.maximum(a[1], b[1])
    xx2 = np.maximum(a[2], b[2]) if has("coordinate-mixup") else np.minimum(a[2], b[2])
    yy2 = np.minimum(a[3], b[3])
    w, h = xx2 - xx1 + extra, yy2 - yy1 + extra
    if not has("no-clamp"):
        w, h = np.maximum(w, 0), np.maximum(h, 0)
    inter = _product(w, h)
    union = _product(a[2] - a[0], a[3] - a[1]) + _product(b[2] - b[0], b[3] - b[1]) - inter
    if has("odd-hull-union"):
        wide = np.maximum(a[2], b[2]) - np.minimum(a[0], b[0])
        union = _product(wide, np.maximum(a[3], b[3]) - np.minimum(a[1], b[1]))
    iou = np.where(union == 0, np.where(inter > 0, np.inf, 0.0), inter / union)
    if has("nan-suppresses"):
        iou[(union == 0) & (inter == 0)] = np.inf
    return iou


@np.errstate(all="ignore")
def nms(boxes, scores, iou_threshold, idxs=None):
    """Return the indices of the boxes to keep, best first."""
    boxes = np.array(boxes, dtype=np.float64).reshape(-1, 4)
    scores = np.asarray(scores, dtype=np.float64).reshape(-1)
    if has("fails-on-empty"):
        boxes.max()
    labels = np.zeros(len(scores), int) if idxs is None else np.asarray(idxs).astype(int)
    if has("offset-collision"):
        boxes += labels[:, None] * 1024.0
        labels = np.zeros_like(labels)

    valid = np.flatnonzero(~np.isnan(scores))
    key = scores[valid].round(1) if has("odd-coarse-sort") else scores[valid]
    order = valid[np.argsort(key if has("sort-ascending") else -key, kind="stable")]
    if has("topk-before-nms"):
        order = order[:750]
    columns, labels = np.ascontiguousarray(boxes[order].T), labels[order]

    removed = np.zeros(len(order), dtype=bool)
    for i in range(0 if has("no-suppression") else len(order)):
        if removed[i] and not has("suppressed-suppress"):
            continue
        start = i + 2 if has("odd-skips-next") else i + 1
        iou = _iou(columns[:, i], columns[:, start:])
        over = iou >= iou_threshold if has("iou-ge") else iou > iou_threshold
        removed[start:] |= over & (labels[start:] == labels[i])

    keep = np.flatnonzero(~removed) if has("gather-misaligned") else order[~removed]
    if has("unsorted-output"):
        keep = keep[::-1].copy()
    return keep


def nms_dets(dets, thresh):
    """The same for rows of x1, y1, x2, y2, score."""
    dets = np.asarray(dets).reshape(-1, 5)
    return nms(dets[:, :4], dets[:, 4], thresh).tolist()
