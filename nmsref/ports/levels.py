"""The levels at which a port can work. Each is one class, which builds the port's input and reads its output.

A level is given a *batch*. That is a prediction; or, where the port returns indices, a table (1, n, 6) of
x1, y1, x2, y2, score, class.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nmsref.options import LAYOUTS
from nmsref.ports import returned
from nmsref.ports.answer import Answer

Arrays = tuple[np.ndarray, ...]

NO_CAP = 1_000_000
"""What a port is told when a cap should not apply, unless its own default for that is None."""
TAKES_NONE = "max_det=None"
"""Among what such a port supports."""

_CONF = r"(conf|confidence|score|obj)(_?thr\w*)?|min_(conf|score)\w*"
_IOU = r"(iou|nms|nms_iou)(_?thr\w*)?|overlap_?thr\w*"
_SAME_NAME = "multi_label classes labels max_nms nm merge layout profile overlap rotated soft sigma class_groups"


class Level(ABC):
    name: str
    takes: str
    """Its input, in words."""
    returns_indices: bool
    row_shape: tuple[int, ...]
    """Of one detection in a program's reply."""
    input_count: int = 1
    """How many of a function's first parameters take arrays."""
    thresholds: tuple[str, ...]
    """The options that follow them, whatever they are called."""
    parameters: Mapping[str, str]
    """For each option, a pattern of the parameter names that are taken to mean it."""
    always: tuple[str, ...] = ()
    """What a function supports without naming it."""
    layouts: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    """What a program may claim in the protocol."""

    @abstractmethod
    def arrays(self, batch: np.ndarray) -> Arrays:
        """The port's first arguments."""

    @abstractmethod
    def read(self, result: Any, batch: np.ndarray) -> Answer:
        """What a function returned. It raises TypeError or ValueError for what is no result."""

    @abstractmethod
    def request(self, call: Call) -> tuple[str, np.ndarray]:
        """A request of the protocol: its line, and the values that follow it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


class Head(Level):
    """`f(prediction, conf_thres, iou_thres)` -> rows for each image."""

    name = "head"
    takes = "a head in the {layout} layout"
    returns_indices = False
    row_shape = (6,)
    thresholds: tuple[str, ...] = ("conf_thres", "iou_thres")
    parameters: Mapping[str, str] = {
        "conf_thres": _CONF,
        "iou_thres": _IOU,
        "agnostic": r"(class_)?agnostic(_nms)?",
        "max_det": r"max_(dets?|detections)",
        "nc": r"nc|(num|n)_classes",
        "image_size": "image_size",
        **{name: name for name in _SAME_NAME.split()},
    }
    always: tuple[str, ...] = ("batch",)
    layouts: tuple[str, ...] = LAYOUTS
    features = ("batch", "conf_thres", "iou_thres", "agnostic", "multi_label", "max_det")

    def arrays(self, batch: np.ndarray) -> Arrays:
        return (batch,)

    def read(self, result: Any, batch: np.ndarray) -> Answer:
        return returned.as_rows(result, len(batch))

    def request(self, call: Call) -> tuple[str, np.ndarray]:
        words = [*call.batch.shape, call.settings["conf_thres"], call.settings["iou_thres"]]
        words += [int(call.settings[name]) for name in ("agnostic", "multi_label", "max_det")]
        return " ".join(["head", *map(str, words)]), call.batch.astype("<f4", copy=False).ravel()


class Image(Head):
    """`f(image, conf_thres, iou_thres)` -> rows. The input has no batch axis."""

    name = "image"
    takes = "a head in the {layout} layout with no batch axis"
    always = ()

    def arrays(self, batch: np.ndarray) -> Arrays:
        return (batch[0],)


class Matrix(Head):
    """`f(boxes, scores, iou_thres, conf_thres)` -> rows. Boxes are corners, and each has a score for every class."""

    name = "matrix"
    takes = "boxes and a score for each class"
    input_count = 2
    thresholds = ("iou_thres", "conf_thres")
    always = ()
    layouts = ("yolov8-rows",)
    parameters: Mapping[str, str] = {
        option: pattern for option, pattern in Head.parameters.items() if option not in ("nm", "rotated", "layout")
    }

    @np.errstate(all="ignore")
    def arrays(self, batch: np.ndarray) -> Arrays:
        centre, half = batch[0, :, :2], batch[0, :, 2:4] / 2
        return np.hstack([centre - half, centre + half]), batch[0, :, 4:].copy()


class Boxes(Level):
    """`f(boxes, scores, iou_thres)` -> indices."""

    name = "boxes"
    takes = "boxes and scores"
    returns_indices = True
    row_shape = ()
    input_count = 2
    thresholds = ("iou_thres",)
    parameters: Mapping[str, str] = {
        "iou_thres": rf"{_IOU}|thr\w*",
        "lowest_score": _CONF,
        "overlap": "overlap",
        "idxs": r"idxs|labels|classes|class_ids|cls",
    }
    features = ("iou_thres", "idxs")

    def arrays(self, batch: np.ndarray) -> Arrays:
        return batch[0, :, :4].copy(), batch[0, :, 4].copy()

    def read(self, result: Any, batch: np.ndarray) -> Answer:
        return returned.as_indices(result, batch[0])

    def request(self, call: Call) -> tuple[str, np.ndarray]:
        table = call.batch[0]
        parts = [table[:, :4].ravel(), table[:, 4]]
        if "idxs" in call.supports:
            parts.append(table[:, 5])
        return f"boxes {len(table)} {call.settings['iou_thres']!r}", np.concatenate(parts).astype("<f4")


class Dets(Boxes):
    """`f(dets, iou_thres)` -> indices. Rows are x1, y1, x2, y2, score."""

    name = "dets"
    takes = "rows of x1, y1, x2, y2, score"
    input_count = 1

    def arrays(self, batch: np.ndarray) -> Arrays:
        return (batch[0, :, :5].copy(),)


class ClassedDets(Dets):
    """The same, with the class in a sixth column."""

    name = "classed-dets"
    takes = "rows of x1, y1, x2, y2, score, class"
    always = ("idxs",)

    def arrays(self, batch: np.ndarray) -> Arrays:
        return (batch[0].copy(),)


HEAD, BOXES, DETS = Head(), Boxes(), Dets()
LEVELS: dict[str, Level] = {level.name: level for level in (HEAD, Image(), BOXES, Matrix(), DETS, ClassedDets())}


def _named(name: str) -> Level:
    return LEVELS[name]


@dataclass(frozen=True)
class Offer:
    """One way in which a port can be called."""

    level: Level
    supports: tuple[str, ...]
    """The options that it takes, and "batch" or "idxs" if it takes several images or the classes of boxes."""
    baked_in: Mapping[str, Any] = field(default_factory=dict)
    """What else it says of itself, such as its layout."""


class Call(NamedTuple):
    level: Level
    batch: np.ndarray
    settings: Mapping[str, Any]
    """Every option that a port might take, under the names that nmsref's own functions use."""
    supports: Collection[str] = ()
    size: int = 0
    """How many boxes there are to work on, which the time limit allows for."""
    slow_clock: bool = False
    """Python's clocks jump an hour whenever the port looks at them."""
