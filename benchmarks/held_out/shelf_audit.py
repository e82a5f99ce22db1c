"""Batched YOLOv5 post-processing for a shelf-audit pipeline: one array of product rows per photo."""

import os
import time

import numpy as np

FLAGS = frozenset(os.environ.get("PORT_FAULTS", "").split(","))
SKU_SPACING = 512
SHORTLIST = 750
BUDGET_SECONDS = 2.0


def _candidates(photo, conf_thres, multi_label, nm):
    split = photo.shape[1] - nm
    cut = photo.dtype.type(conf_thres)
    passes = np.greater_equal if "conf-ge" in FLAGS else np.greater
    photo = photo[passes(photo[:, 4], cut)]
    objectness = photo[:, 4:5]
    table = photo[:, 5:split] * objectness
    if "threshold-obj-only" in FLAGS:
        cut = -np.inf
    if multi_label or "forced-multi-label" in FLAGS:
        row, sku = np.nonzero(passes(table, cut))
    else:
        row = np.flatnonzero(passes(table.max(1), cut))
        sku = table[row].argmax(1)
    score = objectness[row, 0] if "score-obj-only" in FLAGS else table[row, sku]
    if "odd-geometric-mean-score" in FLAGS:
        score = np.sqrt(score)
    extras = photo[row, split:]
    if "extras-weighted" in FLAGS:
        extras = extras * objectness[row]
    centre, half = photo[row, :2], photo[row, 2:4] / 2
    return np.column_stack([centre - half, centre + half, score, sku.astype(photo.dtype), extras])


def _survivors(found, iou_thres, agnostic):
    low, high, sku = found[:, :2], found[:, 2:4], found[:, 5]
    if not agnostic and "offset-collision" in FLAGS:
        shift = sku[:, None].astype(np.float64) * SKU_SPACING
        low, high, agnostic = low + shift, high + shift, True
    elif not agnostic and "offset-on-size" in FLAGS:
        shift = sku[:, None] * 4096
        centre, size = (low + high) / 2 + shift, high - low + shift
        low, high, agnostic = centre - size / 2, centre + size / 2, True
    area = (high - low).prod(1)
    queue, keep = np.arange(len(found)), []
    while queue.size:
        top, queue = queue[0], queue[1:]
        keep.append(top)
        across = np.minimum(high[top, 0], high[queue, 0]) - np.maximum(low[top, 0], low[queue, 0])
        down = np.minimum(high[top, 1], high[queue, 1]) - np.maximum(low[top, 1], low[queue, 1])
        shared = across.clip(0) * down.clip(0)
        whole = area[top] + area[queue] - shared
        if "odd-over-loser-area" in FLAGS:
            whole = area[queue]
        duplicate = (shared / whole).astype(np.float64) > iou_thres
        if not agnostic:
            duplicate &= sku[queue] == sku[top]
        queue = queue[~duplicate]
    return found[keep]


def _present(found):
    box = found[:, :4]
    if "as-shelf-camera" in FLAGS:  # 1200 x 1600, letterboxed
        box[:] = ((box - [0, 80, 0, 80]) * 2.5).clip(0, [1600, 1200, 1600, 1200])
    if "as-xywh" in FLAGS:
        box[:, 2:] -= box[:, :2]
    if "as-two-decimals" in FLAGS:
        box[:] = box.round(2)
    return found


@np.errstate(all="ignore")
def find_products(
    prediction, conf_thres=0.25, iou_thres=0.45, classes=None, agnostic=False, multi_label=False, max_det=None, nm=0
):
    batch = np.asarray(prediction)
    if batch.ndim != 3:
        raise ValueError("expected (photos, rows, columns)")
    head = batch.astype(np.promote_types(batch.dtype, np.float32))
    if "mutates-input" in FLAGS:
        batch[..., 5 : batch.shape[2] - nm] *= batch[..., 4:5]
    deadline = time.time() + BUDGET_SECONDS
    results = [np.zeros((0, 6 + nm), head.dtype) for _ in head]
    pool = []
    for number, photo in enumerate(head):
        if "batch-crosstalk" not in FLAGS:
            pool = []
        pool.append(_candidates(photo, conf_thres, multi_label, nm))
        found = np.concatenate(pool)
        if classes is not None and "ignores-option" not in FLAGS:
            found = found[np.isin(found[:, 5], classes)]
        found = found[np.argsort(-found[:, 4], kind="stable")]
        if "topk-before-nms" in FLAGS:
            found = found[:SHORTLIST]
        found = _survivors(found, iou_thres, agnostic)
        if "odd-skips-portrait-packs" in FLAGS:
            found = found[~(found[:, 3] - found[:, 1] > 1.8 * (found[:, 2] - found[:, 0]))]
        if "cap-scope" in FLAGS:
            allowed = np.zeros(len(found), bool)
            for sku in np.unique(found[:, 5]):
                allowed[np.flatnonzero(found[:, 5] == sku)[:max_det]] = True
            found = found[allowed]
        else:
            found = found[:max_det]
        results[number] = None if "empty-not-array" in FLAGS and not len(found) else _present(found)
        if "time-limit-drop" in FLAGS and time.time() > deadline:
            break
    return results
