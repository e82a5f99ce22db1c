"""The detection stage of a football tracker: batches of row-major YOLOv8 frames to lists of dictionaries."""

import os

import numpy as np


class PitchDetector:
    CONFIDENCE = 0.3
    OVERLAP = 0.5
    SIDE = 640
    MAX_TRACKS = 64
    ROLES = 4
    CAMERAS = 4
    LEVEL_ENDS = (6400, 8000)

    def __init__(self):
        self.modes = set(os.environ.get("PORT_FAULTS", "").split(","))
        self.previous = np.zeros((0, 7), np.float32)

    def postprocess(self, frames):
        frames = np.asarray(frames, np.promote_types(frames.dtype, np.float32))
        if frames.ndim != 3:
            raise ValueError("expected (frames, anchors, 4 + classes)")
        if "hardcoded-shape" in self.modes:
            frames = frames.reshape(len(frames), 8400, 84)
        if "drops-images" in self.modes:
            frames = frames[: self.CAMERAS]
        with np.errstate(all="ignore"):
            return [[self.describe(row) for row in self.detect(frame)] for frame in frames]

    def decode(self, frame):
        """Rows of corners, score, role and stride level."""
        roles = frame[:, 4 : 4 + self.ROLES] if "first-classes-only" in self.modes else frame[:, 4:]
        anchors = np.flatnonzero(roles.max(1) > frame.dtype.type(self.CONFIDENCE))
        cx, cy, w, h = frame[anchors, :4].T
        level = np.searchsorted(self.LEVEL_ENDS, anchors, side="right")
        corners = [cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]
        rows = np.column_stack([*corners, roles[anchors].max(1), roles[anchors].argmax(1), level]).astype(frame.dtype)
        if "drop-out-of-frame" in self.modes:
            rows = rows[~((rows[:, :4] < 0) | (rows[:, :4] > self.SIDE)).any(1)]
        if "int-truncate" in self.modes:
            rows[:, :4] = np.trunc(rows[:, :4])
        return rows

    def detect(self, frame):
        rows = self.decode(frame)
        if "keeps-state" in self.modes:
            rows = np.vstack([self.previous, rows])
        rows = self.suppress(rows[np.argsort(-rows[:, 4], kind="stable")])
        self.previous = rows[: self.MAX_TRACKS].copy()
        if "odd-one-ball" in self.modes:
            rows = np.delete(rows, np.flatnonzero(rows[:, 5] == 1)[1:], axis=0)
        if "hidden-max-det" in self.modes:
            rows = rows[: self.MAX_TRACKS]
        if "class-grouped-output" in self.modes:
            rows = rows[np.argsort(rows[:, 5], kind="stable")]
        if "clip-after-nms" in self.modes:
            rows[:, :4] = rows[:, :4].clip(0, self.SIDE)
        return rows

    def suppress(self, rows):
        left, top, right, bottom, _, role, level = rows.T.copy()
        if "xyxy-as-xywh" in self.modes:
            right, bottom = left + right, top + bottom
        if "odd-legs-only" in self.modes:
            top = (top + bottom) / 2
        size = (right - left) * (bottom - top)
        alive = np.ones(len(rows), bool)
        limit = self.OVERLAP
        for i in range(len(rows)):
            if not alive[i]:
                continue
            later = slice(i + 1, None)
            dx = np.minimum(right[i], right[later]) - np.maximum(left[i], left[later])
            dy = np.minimum(bottom[i], bottom[later]) - np.maximum(top[i], top[later])
            both = np.maximum(dx, 0) * np.maximum(dy, 0)
            same = (both / (size[i] + size[later] - both)).astype(float) > limit
            same &= role[later] == role[i]
            if "nms-per-level" in self.modes:
                same &= level[later] == level[i]
            if "odd-support-bonus" in self.modes:
                rows[i, 4] = min(1.0, rows[i, 4] + 0.03 * (same & alive[later]).sum())
            alive[later] &= ~same
            if "adaptive-eta" in self.modes and limit > 0.3:
                limit *= 0.95
        return rows[alive]

    def describe(self, row):
        box = row[:4].astype(float)
        if "as-broadcast-frame" in self.modes:  # 1080 x 1920, letterboxed
            box = (box - [0, 140, 0, 140]) * 3
        if "as-tlwh" in self.modes:
            box[2:] -= box[:2]
        if "as-whole-pixels" in self.modes:
            box = box.round()
        return {"bbox": box.tolist(), "confidence": float(row[4]), "class_id": int(row[5])}


detector = PitchDetector()
