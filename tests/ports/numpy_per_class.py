"""Float64 NumPy with a loop over the classes present, as in the RKNN and YOLOv3 demo scripts."""

import os

import numpy as np

BUGS = os.environ.get("PORT_FAULTS", "").split(",")


def decode(pred, thresh, multi_label):
    pred = pred.astype(np.float64)
    obj, probs = pred[:, 4:5], pred[:, 5:]
    product = obj * probs
    second = probs if "separate-thresholds" in BUGS else product
    mask = (obj > thresh) & (second > thresh)
    if not multi_label and "forced-multi-label" not in BUGS:
        mask &= np.arange(probs.shape[1]) == product.argmax(1)[:, None]
    r, c = np.nonzero(mask)
    cx, cy, w, h = pred[r, :4].T
    conf = obj[r, 0] if "score-obj-only" in BUGS else product[r, c]
    dets = np.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2, conf, c], axis=1)
    if "clip-before-nms" in BUGS:
        dets[:, :4] = np.clip(dets[:, :4], 0, 640)
    if "drop-tiny" in BUGS:
        dets = dets[(w >= 2) & (h >= 2)]
    return dets


def overlaps(one, many):
    w = np.minimum(one[2], many[:, 2]) - np.maximum(one[0], many[:, 0])
    h = np.minimum(one[3], many[:, 3]) - np.maximum(one[1], many[:, 1])
    if "iou-epsilon" in BUGS:
        w, h = w + 0.00001, h + 0.00001
    inter = w * h if "no-clamp" in BUGS else np.maximum(w, 0) * np.maximum(h, 0)
    return inter / (
        (one[2] - one[0]) * (one[3] - one[1]) + (many[:, 2] - many[:, 0]) * (many[:, 3] - many[:, 1]) - inter
    )


def nms_one_class(dets, todo, thresh):
    sign = 1 if "sort-ascending" in BUGS else -1
    todo = todo[np.argsort(sign * dets[todo, 4], kind="heapsort" if "tie-unstable" in BUGS else "stable")]
    picked = []
    while todo.size:
        best, todo = todo[0], todo[1:]
        picked.append(best)
        ious = overlaps(dets[best], dets[todo])
        hit = ious >= thresh if "iou-ge" in BUGS else ious > thresh
        if "early-exit" in BUGS and not hit.any():
            picked.extend(todo)
            break
        todo = todo[~hit]
    return picked


def detect(prediction, conf_thres, iou_thres, multi_label=False, max_det=None):
    if "wrong-iou-param" in BUGS:
        iou_thres = 0.5
    if "wrong-conf-param" in BUGS:
        conf_thres = 0.3
    if "ignores-option" in BUGS:
        max_det = None
    results = []
    for pred in prediction:
        picked = []
        with np.errstate(all="ignore"):
            dets = decode(pred, conf_thres, multi_label)
            for c in np.unique(dets[:, 5]):
                picked += nms_one_class(dets, np.flatnonzero(dets[:, 5] == c), iou_thres)[:max_det]
        if "class-grouped-output" in BUGS:
            best = set(sorted(picked, key=lambda k: -dets[k, 4])[:max_det])
            picked = [k for k in picked if k in best or "cap-scope" in BUGS]
        else:
            picked.sort(key=lambda k: (-dets[k, 4], k))
            if "cap-scope" not in BUGS:
                picked = picked[:max_det]
        if "clip-after-nms" in BUGS:
            dets[:, :4] = np.clip(dets[:, :4], 0, 416)
        results.append(None if not picked and "empty-not-array" in BUGS else dets[picked])
    return results
