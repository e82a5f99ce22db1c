"""TFLite-style decoder for the yolov8 layout: works in coordinates divided by 640 and multiplies back."""

import os

import numpy as np

ACTIVE = tuple(os.environ.get("PORT_FAULTS", "").split(","))
INPUT_SIZE = 640


class Decoder:
    def __init__(self, confidence, overlap, agnostic, limit):
        self.confidence = np.float32(confidence)
        self.overlap = 0.7 if "wrong-iou-param" in ACTIVE else overlap
        self.by_class = not agnostic and "class-agnostic" not in ACTIVE
        self.limit = np.inf if limit is None else limit
        if "hidden-max-det" in ACTIVE:
            self.limit = min(self.limit, 30)

    def candidates(self, channels):
        """Six rows with a column for each candidate, best first."""
        best, label = channels[4:].max(axis=0), channels[4:].argmax(axis=0)
        good = best >= self.confidence if "conf-ge" in ACTIVE else best > self.confidence
        centre, size = channels[:2] / INPUT_SIZE, channels[2:4] / INPUT_SIZE
        table = np.vstack([centre - size / 2, centre + size / 2, best, label.astype(np.float32)])[:, good]
        if "drop-out-of-frame" in ACTIVE:
            table = table[:, ((table[:4] >= 0) & (table[:4] <= 1)).all(axis=0)]
        if "clip-before-nms" in ACTIVE:
            table[:4] = table[:4].clip(0, 1)
        if "tie-last-wins" in ACTIVE:
            return table[:, np.flip(np.argsort(table[4], kind="stable"))]
        return table[:, np.argsort(-table[4], kind="stable")]

    def beaten(self, winner, table):
        extra = 1 if "plus-one" in ACTIVE else 0
        extent = np.minimum(winner[2:4], table[2:4]) - np.maximum(winner[:2], table[:2]) + extra
        common = np.maximum(extent, 0).prod(axis=0)
        both = (winner[2:4] - winner[:2] + extra).prod() + (table[2:4] - table[:2] + extra).prod(axis=0)
        ratio = common / (both - common + (1e-7 if "iou-epsilon" in ACTIVE else 0))
        lost = ratio >= self.overlap if "iou-ge" in ACTIVE else ratio > self.overlap
        return lost & (table[5] == winner[5]) if self.by_class else lost

    def __call__(self, channels):
        table, winners = self.candidates(channels), []
        while table.shape[1] and len(winners) < self.limit:
            winner, table = table[:, :1], table[:, 1:]
            winners.append(winner[:, 0].copy())
            table = table[:, ~self.beaten(winner, table)]
        result = np.array(winners, np.float32).reshape(-1, 6)
        result[:, :4] *= INPUT_SIZE
        return result


def detect(prediction, conf_thres, iou_thres, agnostic=False, max_det=None):
    decoder = Decoder(conf_thres, iou_thres, agnostic, max_det)
    if "hardcoded-shape" in ACTIVE:
        prediction = prediction.reshape(len(prediction), 84, 8400)
    if "layout-guess" in ACTIVE and prediction.shape[1] > prediction.shape[2]:
        prediction = prediction.transpose(0, 2, 1)
    with np.errstate(all="ignore"):
        return [decoder(np.squeeze(item) if "single-class-squeeze" in ACTIVE else item) for item in prediction]
