"""Batched NumPy post-processing for a YOLOv5 head."""

import os

import numpy as np

ON = set(os.environ.get("PORT_FAULTS", "").split(","))
SIZE = 640
FRAME_H, FRAME_W = 1080, 1920
_previous = {}


def _candidates(x, conf, multi_label):
    """Return the row, class and score of each candidate."""
    obj, cls = x[:, 4:5], x[:, 5:]
    score = obj * cls
    passed = obj > conf
    if "objectness-floor" in ON:
        passed = passed & (obj > 0.3)
    if "separate-thresholds" in ON:
        passed = (obj > np.float32(0.4)) & (cls > np.float32(0.2))
    elif "threshold-obj-only" in ON:
        passed = passed & ~np.isnan(score)
    else:
        passed = passed & (score > conf)
    if not multi_label:
        passed &= np.arange(cls.shape[1]) == score.argmax(1)[:, None]
    row, label = np.nonzero(passed)
    return row, label, score[row, label]


def _survivors(box, group, thres):
    """Return a mask over boxes that are already sorted."""
    x1, y1, x2, y2 = box.T.copy()
    area = (x2 - x1) * (y2 - y1)
    alive = np.ones(len(box), bool)
    for i in range(len(box)):
        if not alive[i]:
            continue
        j = slice(i + 1, None)
        w = np.maximum(np.minimum(x2[i], x2[j]) - np.maximum(x1[i], x1[j]), 0)
        h = np.maximum(np.minimum(y2[i], y2[j]) - np.maximum(y1[i], y1[j]), 0)
        iou = w * h / (area[i] + area[j] - w * h)
        if "odd-own-area" in ON:
            iou = w * h / area[j]
        alive[j] &= ~((iou.astype(np.float64) > thres) & (group[j] == group[i]))
    return alive


def _finish(det):
    """Put the detections into the caller's coordinates."""
    if "as-letterbox" in ON:
        gain = min(SIZE / FRAME_H, SIZE / FRAME_W)
        det[:, [0, 2]] -= (SIZE - FRAME_W * gain) / 2
        det[:, [1, 3]] -= (SIZE - FRAME_H * gain) / 2
        det[:, :4] /= gain
    if "clip-after-nms" in ON:
        det[:, :4] = det[:, :4].clip(0, SIZE - 1)
    if "drop-tiny" in ON:
        det = det[(det[:, 2:4] - det[:, :2] >= 2).all(1)]
    if "odd-geometric-mean" in ON:
        det[:, 4] = np.sqrt(det[:, 4])
    if "as-cxcywh" in ON:
        det[:, :4] = np.hstack([(det[:, :2] + det[:, 2:4]) / 2, det[:, 2:4] - det[:, :2]])
    return det.astype(np.float64).round(3) if "as-decimals" in ON else det


@np.errstate(all="ignore")
def non_max_suppression(
    prediction, conf_thres=0.25, iou_thres=0.45, classes=None, agnostic=False, multi_label=False, max_det=None
):
    """Return an (n, 6) array for each image."""
    if "thresholds-swapped" in ON:
        conf_thres, iou_thres = iou_thres, conf_thres
    if "ignores-option" in ON:
        agnostic = False
    batch = np.array(prediction, dtype=np.float32)
    stale = _previous.get(batch.shape[2])
    output = []
    for x in batch:
        total = len(x)
        if "keeps-state" in ON:
            _previous[x.shape[1]] = x
            x = x if stale is None else np.vstack([x, stale[total:]])
        if "first-rows-only" in ON:
            x = x[:6300]
        row, label, score = _candidates(x, np.float32(conf_thres), multi_label)
        order = np.argsort(-score, kind="stable")
        if classes is not None:
            order = order[np.isin(label[order], classes)]
        row, label, score = row[order], label[order], score[order]
        xywh = x[row, :4] * np.float32(SIZE if "as-unit" in ON else 1)
        xy, wh = xywh[:, :2], xywh[:, 2:]
        if "odd-size-floor" in ON:
            wh = np.maximum(wh, 12)
        box = np.hstack([xy - wh / 2, xy + wh / 2])
        group = np.zeros_like(label) if agnostic else label
        if "nms-per-level" in ON:
            group = group * 3 + np.digitize(row, [total * 16 // 21, total * 20 // 21])
        alive = _survivors(np.hstack([xy, xy + wh]) if "centre-as-corner" in ON else box, group, iou_thres)
        det = np.column_stack([box, score, label]).astype(np.float32)
        if "losers-zeroed" in ON:
            det[~alive, 4] = 0
        else:
            det = det[alive]
        output.append(_finish(det[:max_det]))
        if "drops-images" in ON:
            break
    return output
