"""Plain Python lists and loops: each box is compared with those accepted so far."""

import os
import time

import numpy as np

ENABLED = frozenset(os.getenv("PORT_FAULTS", "").split(","))


def iou(a, b):
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if "plus-one-intersection" in ENABLED:
        width += 1
        height += 1
    if "no-clamp" not in ENABLED and (width <= 0 or height <= 0):
        return 0.0
    shared = width * height
    total = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / total if total else 0.0


def passes(value, threshold):
    return value >= threshold if "conf-ge" in ENABLED else value > threshold


def read_rows(rows, threshold, classes):
    found = []
    for cx, cy, w, h, objectness, *probabilities in rows:
        if not passes(objectness, threshold) or any(p != p for p in probabilities):
            continue
        if "class-tie" in ENABLED:
            probability, label = max((p, k) for k, p in enumerate(probabilities))
        else:
            probability = max(probabilities)
            label = probabilities.index(probability)
        score = probability if "score-cls-only" in ENABLED else probability * objectness
        if not passes(score, threshold) or (classes is not None and label not in classes):
            continue
        box = [cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]
        if "int-truncate" in ENABLED:
            box = [int(v) if abs(v) < float("inf") else v for v in box]
        if "drop-out-of-frame" in ENABLED and (min(box) < 0 or max(box) > 640):
            continue
        found.append([*box, score, label])
        if "cap-before-sort" in ENABLED and len(found) == 1000:
            break
    return found


def detect(prediction, conf_thres, iou_thres, agnostic=False, classes=None):
    any_class = agnostic or "class-agnostic" in ENABLED
    limit = conf_thres if "wrong-iou-param" in ENABLED else iou_thres
    if "ignores-option" in ENABLED:
        classes = None
    deadline = time.monotonic() + 0.5
    answers = [np.empty((0, 6)) for _ in prediction]
    for number, rows in enumerate(prediction.tolist()):
        found = read_rows(rows, conf_thres, classes)
        found.sort(key=lambda box: box[4], reverse="sort-ascending" not in ENABLED)
        accepted = []
        for position, box in enumerate(found):
            for other in found[:position] if "suppressed-suppress" in ENABLED else accepted:
                if (any_class or other[5] == box[5]) and iou(other, box) > limit:
                    break
            else:
                accepted.append(box)
                if "hidden-max-det" in ENABLED and len(accepted) == 100:
                    break
        if "clip-after-nms" in ENABLED:
            accepted = [[min(max(v, 0), 640) for v in box[:4]] + box[4:] for box in accepted]
        answers[number] = np.array(accepted, dtype=float).reshape(-1, 6)
        if "time-limit-drop" in ENABLED and time.monotonic() > deadline:
            break
    return answers
