"""The work that is timed: a few inputs to rotate through, and the options to run them with."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nmsref import files, scenes

VALIDATION = {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True, "max_det": 300}
YOLOV8 = {"layout": "yolov8"}


class Workload(NamedTuple):
    inputs: list[tuple[np.ndarray, ...]]
    """Each is `(prediction,)` or `(boxes, scores)`. Rotating them keeps caches and branch predictors honest."""
    options: dict[str, Any]
    """Keyword arguments for `non_max_suppression`, or for `nms`."""

    @property
    def box_level(self) -> bool:
        return len(self.inputs[0]) == 2


def _heads(options: dict[str, Any], batch: int = 1) -> Workload:
    rng, layout = np.random.default_rng(0), options.get("layout", "yolov5")
    rows = 25200 if layout == "yolov5" else 8400
    images = np.stack([scenes.head(rng, layout, rows, objects=objects) for objects in (1, 3, 6, 20)])
    turns = range(len(images) if batch == 1 else 2)
    return Workload([(images[(turn + np.arange(batch)) % len(images)],) for turn in turns], options)


def _crowd() -> Workload:
    crowd = files.read_prediction(files.SAMPLES / "crowd.npz")
    # Mirrored and transposed copies: the same crowd, with its rows and boxes in other places.
    return Workload([(crowd,), (crowd[:, ::-1].copy(),), (crowd[..., [1, 0, 3, 2, 4, 5]].copy(),)], {})


def boxes(count: int) -> Workload:
    rng = np.random.default_rng(count)
    turns = range(min(32, max(2, 100_000 // count)))
    return Workload([scenes.clustered_boxes(rng, count) for _ in turns], {"iou_threshold": 0.45})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "photo": partial(_heads, {}),
    "photo-yolov8": partial(_heads, YOLOV8),
    "validation": partial(_heads, VALIDATION),
    "validation-yolov8": partial(_heads, VALIDATION | YOLOV8),
    "crowd": _crowd,
    "photos-32": partial(_heads, {}, batch=32),
    "batch": partial(_heads, VALIDATION, batch=32),
    **{f"boxes-{count}": partial(boxes, count) for count in (100, 1000, 10_000, 100_000, 200_000)},
}
