"""Dependency-free YOLOv5 decoding of one image, for a small board."""

import math
import os
from array import array

faults = os.environ.get("PORT_FAULTS", "").split(",")

NET = 640
WIDTH, HEIGHT = (800, 600) if "as-stretch" in faults or "as-camera" in faults else (NET, NET)


def single(value):
    return array("f", [value])[0]


def read_class(row, threshold):
    # (score, class) if the row is a candidate, else None
    objectness = row[4]
    if "objectness-floor" in faults and objectness < 0.5:
        return None
    probs = row[5:15] if "first-classes-only" in faults else row[5:]
    scores = array("f", [p * objectness for p in probs])
    if any(map(math.isnan, scores)):
        return None
    score = max(scores)
    label = scores.index(score)
    if "separate-thresholds" in faults:
        good = objectness > single(0.45) and probs[label] > single(0.35) and score > single(0.2)
    else:
        good = objectness > threshold and score > threshold
    if not good:
        return None
    return (objectness if "score-obj-only" in faults else score), label


def clip(box, right, bottom):
    return [min(max(v, 0.0), limit) for v, limit in zip(box, (right, bottom, right, bottom), strict=True)]


def read_box(row):
    cx, cy, w, h = row[:4]
    x1, y1, x2, y2 = array("f", [cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2])
    sx, sy, pad = WIDTH / NET, HEIGHT / NET, 0.0
    if "as-camera" in faults:
        sy, pad = sx, (NET - HEIGHT / sx) / 2
    x1, y1, x2, y2 = x1 * sx, (y1 - pad) * sy, x2 * sx, (y2 - pad) * sy
    if "clamp-slides" in faults:
        if x1 < 0:
            x1, x2 = 0.0, x2 - x1
        if y1 < 0:
            y1, y2 = 0.0, y2 - y1
    box = [x1, y1, x2, y2]
    if "clip-before-nms" in faults:
        box = clip(box, WIDTH - 1.0, HEIGHT - 1.0)
    if "int-truncate" in faults:
        box = [float(int(v)) if math.isfinite(v) else v for v in box]
    return box


def is_beaten(box, winners, limit):
    one = 1.0 if "plus-one" in faults else 0.0
    typo = "coordinate-mixup" in faults
    x1, y1, x2, y2 = box
    area = (x2 - x1 + one) * (y2 - y1 + one)
    left, top, right, bottom = x1 - one, y1 - one, x2 + one, y2 + one
    for a1, b1, a2, b2 in winners:
        if a1 >= right or a2 <= left or b1 >= bottom or (b2 <= top and not typo):
            continue
        w = min(x2, a2) - max(x1, a1) + one
        h = min(y2, b2) - max(x1 if typo else y1, b1) + one
        inter = max(w, 0.0) * max(h, 0.0)
        union = (a2 - a1 + one) * (b2 - b1 + one) + area - inter
        if union > 0 and inter / union > limit:
            return True
    return False


def decode(prediction, conf_thres, iou_thres, agnostic=False):
    # prediction is (rows, 5 + nc), with no batch axis; returns boxes, scores, classes
    threshold = single(conf_thres)
    items = []
    for index, row in enumerate(prediction.tolist() if hasattr(prediction, "tolist") else prediction):
        offer = read_class(row, threshold)
        if offer is None:
            continue
        box = read_box(row)
        if "drop-tiny" in faults and (box[2] - box[0] < 4 or box[3] - box[1] < 4):
            continue
        if "odd-slender-dropped" in faults and row[2] > 5 * row[3] > 0:
            continue
        rank = row[4] if "odd-ranked-by-objectness" in faults else offer[0]
        items.append((-rank, index, box, *offer))
    items.sort(key=lambda item: item[:2])

    winners, kept = {}, []
    for item in items:
        rivals = winners.setdefault(0 if agnostic else item[4], [])
        if not is_beaten(item[2], rivals[-6:] if "odd-short-memory" in faults else rivals, iou_thres):
            rivals.append(item[2])
            kept.append(item)
    if "unsorted-output" in faults:
        kept.sort(key=lambda item: item[1], reverse=True)

    boxes, scores, classes = [], [], []
    for _, _, box, score, label in kept:
        x1, y1, x2, y2 = clip(box, WIDTH, HEIGHT) if "as-camera" in faults else box
        values = [x1, y1, x2 - x1, y2 - y1, score] if "as-rect" in faults else [x1, y1, x2, y2, score]
        if "as-printed" in faults:
            values = [float(f"{v:g}") for v in values]
        boxes.append(values[:4])
        scores.append(values[4])
        classes.append(0 if "class-always-zero" in faults else label)
    return boxes, scores, classes
