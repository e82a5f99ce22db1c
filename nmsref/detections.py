"""What a `Postprocessor` finds in one image."""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

Array = TypeVar("Array")


@dataclass(eq=False)
class Detections(Generic[Array]):
    """Entry i of each array belongs to detection i, best first. They are of the outputs' type, on their device."""

    boxes: Array
    """(n, 4) x1, y1, x2, y2; but cx, cy, w, h if there are `angles`."""
    scores: Array
    """(n,)"""
    classes: Array
    """(n,) int64"""
    rows: Array
    """(n,) int64: the head's row."""
    masks: Array | None = None
    """(n, height, width) bool"""
    keypoints: Array | None = None
    """(n, keypoints, 2 or 3)"""
    angles: Array | None = None
    """(n,) radians"""

    def __len__(self) -> int:
        return len(cast(Sized, self.scores))

    def converted(self, convert: Callable[[Array], Any]) -> Detections[Any]:
        """With `convert` applied to each array, as in `found.converted(torch.Tensor.cpu)`."""
        return Detections(*[None if field is None else convert(field) for field in vars(self).values()])
