"""Self-checkout item filter: corner boxes and a score matrix to boxes, scores and item ids."""

import os

import numpy as np

cfg = dict.fromkeys(os.getenv("PORT_FAULTS", "").split(","), True)
RECEIPT_LINES = 40


def iou_with(b, i, js):
    w = np.clip(np.minimum(b[i, 2], b[js, 2]) - np.maximum(b[i, 0], b[js, 0]), 0, None)
    h = np.clip(np.minimum(b[i, 3], b[js, 3]) - np.maximum(b[i, 1], b[js, 1]), 0, None)
    inter = w * h
    a1 = (b[i, 2] - b[i, 0]) * (b[i, 3] - b[i, 1])
    a2 = (b[js, 2] - b[js, 0]) * (b[js, 3] - b[js, 1])
    if cfg.get("fp16-overflow"):
        inter, a1, a2 = (v.astype(np.float16) for v in (inter, a1, a2))
    return (inter / (a1 + a2 - inter)).astype(np.float64)


def duplicates(b, s, item, thr):
    gone = np.zeros(len(b), dtype=bool)
    if cfg.get("no-suppression"):
        return gone
    group = item // 2 if cfg.get("odd-paired-item-ids") else item
    for i in range(len(b)):
        if gone[i] and not cfg.get("suppressed-suppress"):
            continue
        js = np.arange(i + 1, len(b))
        if not cfg.get("class-agnostic"):
            js = js[group[js] == group[i]]
        if not cfg.get("suppressed-suppress"):
            js = js[~gone[js]]
        iou = iou_with(b, i, js)
        js = js[iou >= thr if cfg.get("iou-ge") else iou > thr]
        if cfg.get("odd-two-removals-each"):
            js = js[:2]
        gone[js] = True
        if cfg.get("tie-both-dropped") and (s[js] == s[i]).any():
            gone[i] = True
    return gone


@np.errstate(all="ignore")
def scan_basket(boxes, scores, iou_thres, conf_thres):
    dtype = np.promote_types(boxes.dtype, np.float32)
    boxes, scores = boxes.astype(dtype), scores.astype(dtype)
    if cfg.get("wrong-conf-param"):
        conf_thres = 0.35
    if cfg.get("quantised-threshold"):
        conf_thres = int(conf_thres * 255) / 255
    best, item = scores.max(axis=1), scores.argmax(axis=1)

    passed = np.where(best > dtype.type(conf_thres))[0]
    order = np.argsort(-best[passed], kind="stable")
    rows = passed[order]
    gone = duplicates(boxes[rows], best[rows], item[rows], iou_thres)
    if cfg.get("losers-zeroed"):
        best[rows[gone]] = 0
    elif cfg.get("gather-misaligned"):
        rows = order[~gone]
    else:
        rows = rows[~gone]
    if cfg.get("unsorted-output"):
        rows = np.sort(rows)
    b, s, item = boxes[rows], best[rows], item[rows]

    if cfg.get("odd-square-crops"):
        mid, reach = (b[:, :2] + b[:, 2:]) / 2, (b[:, 2:] - b[:, :2]).max(axis=1, keepdims=True) / 2
        b = np.hstack([mid - reach, mid + reach])
    if cfg.get("as-xywh"):
        b[:, 2:] -= b[:, :2]
    if cfg.get("as-one-decimal"):
        b = np.round(b, 1)
    if cfg.get("padding-leak"):
        spare = (0, max(0, RECEIPT_LINES - len(b)))
        b, s, item = np.pad(b, (spare, (0, 0))), np.pad(s, spare), np.pad(item, spare)
    return b, s, item
