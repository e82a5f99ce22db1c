"""A head port in plain Python loops, for the yolov5 layout. NumPy only filters the rows and rounds the scores."""

import numpy as np


def overlap(a, b):
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    inter = width * height
    area_a = (a[2] - a[0]) * (a[3] - a[1])
    area_b = (b[2] - b[0]) * (b[3] - b[1])
    return inter / (area_a + area_b - inter)


def decode(image, conf_thres):
    candidates = []
    for row in image[image[:, 4] > conf_thres]:
        scores = (row[5:] * row[4]).tolist()
        best = 0
        for label in range(1, len(scores)):
            if scores[label] > scores[best]:
                best = label
        if not np.float32(scores[best]) > conf_thres:
            continue
        cx, cy, w, h = row[:4].tolist()
        x1, y1 = cx - w / 2, cy - h / 2
        x2, y2 = cx + w / 2, cy + h / 2
        candidates.append([x1, y1, x2, y2, scores[best], best])
    return candidates


def select(candidates, iou_thres, agnostic, max_det):
    kept = []
    for candidate in candidates:
        if max_det is not None and len(kept) >= max_det:
            break
        suppressed = False
        for winner in kept:
            if (agnostic or winner[5] == candidate[5]) and overlap(winner, candidate) > iou_thres:
                suppressed = True
                break
        if not suppressed:
            kept.append(candidate)
    return kept


def nms(prediction, conf_thres, iou_thres, agnostic=False, max_det=None):
    output = []
    for image in prediction:
        candidates = decode(image, conf_thres)
        candidates.sort(key=lambda candidate: candidate[4], reverse=True)
        kept = select(candidates, iou_thres, agnostic, max_det)
        output.append(np.array(kept, dtype=np.float32).reshape(len(kept), 6))
    return output
