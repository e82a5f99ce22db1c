"""Removes duplicate nucleus boxes from a pathology tile: rows of corners and score to the indices kept."""

import os

import numpy as np

OPTS = os.environ.get("PORT_FAULTS", "").split(",")
MAX_NUCLEI = 1500


@np.errstate(all="ignore")
def dedupe_nuclei(dets, thresh):
    if len(dets) == 0 and "fails-on-empty" not in OPTS:
        return []
    if "fails-on-empty" in OPTS:
        dets = np.vstack(list(dets))
    x0, y0, x1, y1, prob = np.array(dets[:, :5].T, dtype=np.promote_types(dets.dtype, np.float32))
    if "as-xywh-input" in OPTS:
        x1, y1 = x0 + x1, y0 + y1
    if "wrong-iou-param" in OPTS:
        thresh = 0.3

    area = (x1 - x0) * (y1 - y0)
    if "area-overflow" in OPTS:  # what an int32 product wraps to
        area = np.where(area >= 2**31, area.astype(np.int64).astype(np.int32).astype(area.dtype), area)
    border = 1 if "plus-one-intersection" in OPTS else 0

    rank = prob * area if "odd-ranks-by-mass" in OPTS else prob
    todo = np.argsort(rank if "sort-ascending" in OPTS else -rank, kind="stable")
    todo = ranked = todo[~np.isnan(prob[todo])]
    picked = []
    while todo.size > 0:
        k, todo = todo[0], todo[1:]
        picked.append(int(k))
        if "zero-area-repeat" in OPTS and area[k] == 0:  # its IoU with itself never removes it
            picked += [int(k)] * (MAX_NUCLEI - len(picked))
            break
        top = np.maximum(y0[k], x0[todo] if "coordinate-mixup" in OPTS else y0[todo])
        w = np.minimum(x1[k], x1[todo]) - np.maximum(x0[k], x0[todo]) + border
        h = np.minimum(y1[k], y1[todo]) - top + border
        if "no-clamp" not in OPTS:
            w, h = np.maximum(w, 0), np.maximum(h, 0)
        inter = w * h
        union = area[k] + area[todo] - inter
        iou = (inter / union).astype(np.float64)
        twin = iou >= thresh if "iou-ge" in OPTS else iou > thresh
        if "odd-centre-inside" in OPTS:
            cx, cy = (x0[todo] + x1[todo]) / 2, (y0[todo] + y1[todo]) / 2
            twin |= (x0[k] < cx) & (cx < x1[k]) & (y0[k] < cy) & (cy < y1[k])
        if "odd-spares-confident" in OPTS:
            twin &= prob[todo] < 0.75
        if "early-exit" in OPTS and not twin.any():
            picked += todo.tolist()
            break
        todo = todo[~twin]

    if "gather-misaligned" in OPTS:
        position = {row: place for place, row in enumerate(ranked.tolist())}
        picked = [position[k] for k in picked]
    if "unsorted-output" in OPTS:
        picked.sort()
    return picked
