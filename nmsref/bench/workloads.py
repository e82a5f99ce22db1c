"""The work that is timed: a few inputs to rotate through, and the options to run them with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nmsref import scenes
from nmsref.check.cases.case import Case, Role
from nmsref.check.setup import Setup
from nmsref.io import tensors
from nmsref.options import Options, resolve
from nmsref.ports.levels import BOXES, HEAD

VALIDATION = {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True, "max_det": 300}
YOLOV8 = {"layout": "yolov8"}


class Workload(NamedTuple):
    inputs: list[tuple[np.ndarray, ...]]
    """Each is `(prediction,)` or `(boxes, scores)`. Rotating them keeps caches and branch predictors honest."""
    options: dict[str, Any]
    """Keyword arguments for `non_max_suppression`; for boxes, only `iou_thres`."""

    @property
    def box_level(self) -> bool:
        return len(self.inputs[0]) == 2

    @property
    def images(self) -> float:
        return 1 if self.box_level else float(np.mean([len(prediction) for (prediction,) in self.inputs]))

    @property
    def layout(self) -> str:
        return "yolov5" if self.box_level else resolve(self.inputs[0][0].shape, **self.options).layout

    def case(self, turn: int, setup: Setup | None = None) -> Case:
        """One input, for the judge; and with its `setup`, for a port."""
        setup = replace(setup or Setup(BOXES if self.box_level else HEAD), layout=self.layout)
        if self.box_level:
            boxes, scores = self.inputs[turn]
            table = np.column_stack([boxes, scores, 0 * scores])[None]
            return Case("data/workload", 10, "", table, Options(**self.options), setup, Role.SCENE, required=True)
        [prediction] = self.inputs[turn]
        options = resolve(prediction.shape, **self.options)
        table, in_rows = options.rows_layout.as_rows(prediction), options._replace(layout=options.rows_layout.decoded)
        return Case("data/workload", 10, "", table, in_rows, setup, Role.SCENE, required=True)


def _heads(options: dict[str, Any], batch: int = 1) -> Workload:
    rng, layout = np.random.default_rng(0), options.get("layout", "yolov5")
    rows = 25200 if layout == "yolov5" else 8400
    images = np.stack([scenes.head(rng, layout, rows, objects=objects) for objects in (1, 3, 6, 20)])
    if batch > 1:  # It is larger than any cache, so there is nothing to rotate.
        return Workload([(images[np.arange(batch) % len(images)],)], options)
    return Workload([(image[None].copy(),) for image in images], options)


def _crowd() -> Workload:
    crowd = tensors.read_prediction(tensors.SAMPLES / "crowd.npz")
    # Mirrored and transposed copies: the same crowd, with its rows and boxes in other places.
    return Workload([(crowd,), (crowd[:, ::-1].copy(),), (crowd[..., [1, 0, 3, 2, 4, 5]].copy(),)], {})


def _boxes(count: int) -> Workload:
    rng = np.random.default_rng(count)
    turns = range(min(32, max(2, 30_000 // count)))
    return Workload([scenes.clustered_boxes(rng, count) for _ in turns], {"iou_thres": 0.45})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "photo": partial(_heads, {}),
    "photo-yolov8": partial(_heads, YOLOV8),
    "validation": partial(_heads, VALIDATION),
    "validation-yolov8": partial(_heads, VALIDATION | YOLOV8),
    "crowd": _crowd,
    "photos-32": partial(_heads, {}, batch=32),
    "batch": partial(_heads, VALIDATION, batch=32),
    **{f"boxes-{count}": partial(_boxes, count) for count in (100, 1000, 10_000, 100_000, 200_000)},
}
DEFAULT = ("photo", "validation", "crowd", "batch")
SCALING = ("boxes-100", "boxes-1000", "boxes-10000")
"""These draw time against box count. They count towards a recommendation only if asked for by name."""
