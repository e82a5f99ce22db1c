"""A YOLOv8 detector object, and a batch helper for exports that are already transposed."""

import os

import numpy as np

SWITCHES = frozenset(os.getenv("PORT_FAULTS", "").split(","))


def enabled(name):
    return name in SWITCHES


class Detector:
    input_size = 640
    camera = (1280, 720)  # width, height

    def __init__(self, confidence=0.35, overlap=0.5):
        self.confidence = np.float32(confidence)
        self.overlap = overlap
        self.found = np.empty((0, 7), np.float32)

    def postprocess(self, output):
        """Turn one (1, 4 + nc, rows) tensor into an (n, 6) array."""
        head = np.asarray(output, np.float32)[0]
        return self.process(head.reshape(head.shape[::-1]) if enabled("not-transposed") else head.T)

    @np.errstate(all="ignore")
    def process(self, rows, agnostic=False, max_nms=None):
        found = self.decode(rows)
        if enabled("keeps-state"):
            found, self.found = np.concatenate([self.found, found]), found[:50]
        found = found[np.argsort(-found[:, 4], kind="stable")][:max_nms]
        if not enabled("no-suppression"):
            found = found[self.select(found, agnostic or enabled("class-agnostic"))]
        if enabled("hidden-max-det"):
            found = found[:200]
        if enabled("odd-last-one-lost") and len(found) > 3:
            found = found[:-1]
        return self.present(found)

    def decode(self, rows):
        """Return the candidates as cx, cy, w, h, score, class, level."""
        boxes, scores = rows[:, :4], rows[:, 4:]
        if enabled("as-unit-frame"):
            boxes = boxes * np.float32(self.camera * 2)
        if enabled("objectness-assumed"):
            scores = scores[:, 1:] * scores[:, :1]
        if enabled("first-classes-only"):
            scores = scores[:, :20]
        if scores.size == 0:
            return np.empty((0, 7), np.float32)
        best, label = scores.max(axis=1), scores.argmax(axis=1)
        if enabled("odd-first-passing-class"):
            label = (scores > self.confidence).argmax(axis=1)
        place = np.arange(len(rows)) * 21
        level = (place >= 16 * len(rows)).astype(int) + (place >= 20 * len(rows))
        return np.column_stack([boxes, best, label, level]).astype(np.float32)[best > self.confidence]

    def select(self, found, agnostic):
        centre, size = found[:, :2], found[:, 2:4]
        low, high = (centre, centre + size) if enabled("centre-as-corner") else (centre - size / 2, centre + size / 2)
        (left, top), (right, bottom) = low.T.copy(), high.T.copy()
        area = (right - left) * (bottom - top)
        key = found[:, 5] * (not agnostic) * 3 + found[:, 6] * enabled("nms-per-level")
        queue, chosen = np.arange(len(found)), []
        while queue.size:
            i, queue = queue[0], queue[1:]
            chosen.append(i)
            across = (np.minimum(right[i], right[queue]) - np.maximum(left[i], left[queue])).clip(0)
            down = (np.minimum(bottom[i], bottom[queue]) - np.maximum(top[i], top[queue])).clip(0)
            shared = across * down
            hit = (shared / (area[i] + area[queue] - shared)).astype(float) > self.overlap
            if enabled("odd-confident-spared"):
                hit &= found[queue, 4] < 0.75
            queue = queue[~(hit & (key[queue] == key[i]))]
        return np.array(chosen, int)

    def present(self, found):
        low, high = found[:, :2] - found[:, 2:4] / 2, found[:, :2] + found[:, 2:4] / 2
        if enabled("as-padded-frame"):
            ratio = max(self.camera) / self.input_size
            low, high = low * ratio, high * ratio
        if enabled("clamp-slides"):
            low, high = np.maximum(low, 0), np.where(low < 0, high - low, high)
        if enabled("as-padded-frame"):
            low, high = low.clip(0, self.camera), high.clip(0, self.camera)
        if enabled("clip-after-nms"):
            low, high = np.trunc(low.clip(0, self.input_size)), np.trunc(high.clip(0, self.input_size))
        boxes = np.hstack([low, high - low if enabled("as-xywh") else high])
        if enabled("as-whole-pixels"):
            boxes = np.rint(boxes)
        return np.hstack([boxes, found[:, 4:6]]).astype(np.float32)


detector = Detector()
_worker = Detector()


def detect_rows(prediction, conf_thres, iou_thres, agnostic=False, max_nms=None):
    """Turn a (batch, rows, 4 + nc) tensor into a list of (n, 6) arrays."""
    _worker.confidence, _worker.overlap = np.float32(conf_thres), iou_thres
    results = [np.empty((0, 6), np.float32) for _ in prediction]
    for n in range(0, len(results), 2 if enabled("drops-images") else 1):
        results[n] = _worker.process(np.asarray(prediction[n], np.float32), agnostic, max_nms)
    return results
