"""OpenCV style: collect left, top, width, height rectangles and call cv2.dnn.NMSBoxes for each class."""

import os
from collections import defaultdict

import cv2
import numpy as np

SWITCHES = os.environ.get("PORT_FAULTS", "").split(",")


def run_nms(rects, confidences, members, nms_threshold):
    # OpenCV takes two empty rectangles to be identical, so those go around it.
    usable = {
        m for m in members if "nan-suppresses" in SWITCHES or (min(rects[m][2:]) > 0 and np.isfinite(rects[m]).all())
    }
    ids = sorted(usable)
    chosen = cv2.dnn.NMSBoxes(
        [rects[m] for m in ids],
        [confidences[m] for m in ids],
        0.0,
        nms_threshold,
        eta=0.9 if "adaptive-eta" in SWITCHES else 1.0,
        top_k=5000 if "topk-before-nms" in SWITCHES else 0,
    )
    return [ids[k] for k in np.ravel(chosen)] + [m for m in members if m not in usable]


@np.errstate(all="ignore")
def post_process(outputs, conf_threshold, nms_threshold, agnostic):
    if "layout-guess" in SWITCHES and outputs.shape[0] < outputs.shape[1]:
        outputs = np.insert(outputs.T, 4, 1, axis=1)
    rects, corners, confidences, class_ids = [], [], [], []
    by_class = defaultdict(list)
    for row in outputs:
        if not (row[4] >= conf_threshold if "conf-ge" in SWITCHES else row[4] > conf_threshold):
            continue
        class_id = int(np.argmax(row[5:]))
        confidence = row[4] * row[5 + class_id]
        tested = row[5 + class_id] if "separate-thresholds" in SWITCHES else confidence
        if not (tested >= conf_threshold if "conf-ge" in SWITCHES else tested > conf_threshold):
            continue
        x, y, w, h = row[:4].tolist()
        rect = [x - 0.5 * w, y - 0.5 * h, w, h]
        right, bottom = x + 0.5 * w, y + 0.5 * h
        if "int-truncate" in SWITCHES:
            rect = np.trunc(rect).tolist()
            right, bottom = rect[0] + rect[2], rect[1] + rect[3]
        corners.append([rect[0], rect[1], right, bottom])
        by_class[0 if agnostic or "class-agnostic" in SWITCHES else class_id].append(len(rects))
        rects.append(corners[-1] if "xyxy-as-xywh" in SWITCHES else rect)
        confidences.append(float(row[4] if "score-obj-only" in SWITCHES else confidence))
        class_ids.append(class_id)

    indices = [i for key in sorted(by_class) for i in run_nms(rects, confidences, by_class[key], nms_threshold)]
    if "unsorted-output" in SWITCHES:
        indices = [i for i in range(len(rects)) if i in indices]
    elif "class-grouped-output" not in SWITCHES:
        indices.sort(key=lambda i: (-confidences[i], i))
    if not indices and "empty-not-array" in SWITCHES:
        return None
    return np.float32([[*corners[i], confidences[i], class_ids[i]] for i in indices]).reshape(-1, 6)


def detect(prediction, conf_thres, iou_thres, agnostic=False):
    return [post_process(outputs, np.float32(conf_thres), float(iou_thres), agnostic) for outputs in prediction]
