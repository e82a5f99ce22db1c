"""What a `Postprocessor` finds in one image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Detections:
    """Entry i of each array belongs to detection i, best first. They are of the outputs' type, on their device."""

    boxes: Any
    """(n, 4) x1, y1, x2, y2; but cx, cy, w, h if there are `angles`."""
    scores: Any
    """(n,)"""
    classes: Any
    """(n,) int64"""
    rows: Any
    """(n,) int64: the head's row."""
    masks: Any = None
    """(n, height, width) bool"""
    keypoints: Any = None
    """(n, keypoints, 2 or 3)"""
    angles: Any = None
    """(n,) radians"""

    def __len__(self) -> int:
        return len(self.scores)
