"""The options of one call, checked once, and the profiles that fill them in."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

LAYOUTS = ("yolov5", "yolov8", "yolov8-rows")


class Profile(NamedTuple):
    """How one project departs from the default rules."""

    class_offset: int = 0
    """Classes are separated by adding `class * class_offset` to the corners. 0 separates them exactly."""
    max_det: int | None = None
    max_nms: int | None = None
    layout: str | None = None
    yolov5_quirks: bool = False
    """Labels pass through float32, and merging follows YOLOv5 (see `Options.merges`)."""


PROFILES = {
    "default": Profile(),
    "yolov5-6": Profile(4096, 100_000, 200_000, yolov5_quirks=True),
    "yolov5-7": Profile(7680, 300, 30_000, yolov5_quirks=True),
    "ultralytics": Profile(7680, 300, 30_000, layout="yolov8"),
}

YOLOV5_MERGE_LIMIT = 3000


class Options(NamedTuple):
    """What a backend is asked to do. Every value is valid, and the profile is already applied."""

    conf_thres: float = 0.25
    iou_thres: float = 0.45
    classes: tuple[int, ...] | None = None
    agnostic: bool = False
    multi_label: bool = False
    max_det: int | None = None
    max_nms: int | None = None
    nm: int = 0
    layout: str = "yolov5"
    merge: bool = False
    redundant: bool = True
    class_offset: int = 0
    yolov5_quirks: bool = False

    @property
    def first_class_column(self) -> int:
        return 5 if self.layout == "yolov5" else 4

    def head_size(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The number of rows and of classes in a prediction, or one image of it, of this shape."""
        rows, columns = (shape[-1], shape[-2]) if self.layout == "yolov8" else (shape[-2], shape[-1])
        return rows, columns - self.first_class_column - self.nm

    def listed(self, class_count: int) -> np.ndarray:
        """For each class, whether the `classes` option lets it through."""
        if self.classes is None:
            return np.ones(class_count, bool)
        return np.isin(np.arange(class_count), [cls for cls in self.classes if cls < class_count])

    def merges(self, candidates: int) -> bool:
        """Whether an image with this many candidates, counted before `max_nms`, is merged."""
        return self.merge and (not self.yolov5_quirks or 1 < candidates < YOLOV5_MERGE_LIMIT)


def resolve(
    shape: tuple[int, ...],
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Iterable[int] | int | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int | None = None,
    max_nms: int | None = None,
    nm: int = 0,
    layout: str | None = None,
    merge: bool = False,
    redundant: bool = True,
    profile: str = "default",
) -> Options:
    """Check the arguments of `non_max_suppression` against a prediction's shape, and apply the profile."""
    if profile not in PROFILES:
        raise ValueError(f"unknown profile {profile!r}: choose from {', '.join(PROFILES)}")
    base = PROFILES[profile]
    if len(shape) != 3:
        hint = "; add the batch axis with prediction[None]" if len(shape) == 2 else ""
        raise ValueError(f"prediction must have 3 axes (batch first), got shape {tuple(shape)}{hint}")
    options = Options(
        check_threshold("conf_thres", conf_thres),
        check_threshold("iou_thres", iou_thres),
        None if classes is None else _class_ids(classes),
        bool(agnostic),
        bool(multi_label),
        base.max_det if max_det is None else _count("max_det", max_det),
        base.max_nms if max_nms is None else _count("max_nms", max_nms),
        _count("nm", nm),
        _layout(base.layout if layout is None else layout, shape),
        bool(merge),
        bool(redundant),
        base.class_offset,
        base.yolov5_quirks,
    )
    if options.head_size(shape)[1] < 1:
        raise ValueError(
            f"prediction of shape {tuple(shape)} has no class scores: in layout {options.layout!r} with nm={nm}, "
            f"each box needs at least {options.first_class_column + nm + 1} values; check layout and nm"
        )
    return options


def check_threshold(name: str, value: Any) -> float:
    """`value` as a float in 0..1."""
    try:
        if 0 <= value <= 1:
            return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be one number between 0 and 1, got {value!r}") from None
    raise ValueError(f"{name} must be between 0 and 1, got {value!r}")


def _count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must be 0 or more, got {count}")
    return count


def _class_ids(classes: Any) -> tuple[int, ...]:
    values = classes.tolist() if hasattr(classes, "tolist") else classes
    values = values if isinstance(values, Iterable) else [values]
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    return tuple(sorted({_count("each of classes", value) for value in whole}))


def _layout(layout: str | None, shape: tuple[int, ...]) -> str:
    if layout is None:
        if shape[2] > 256 and shape[2] > shape[1]:
            raise ValueError(
                f"prediction of shape {tuple(shape)} looks channel-first, so say its layout: 'yolov8' for "
                "(batch, 4 + classes, boxes), 'yolov5' for (batch, boxes, 5 + classes), "
                "or 'yolov8-rows' for (batch, boxes, 4 + classes)"
            )
        return "yolov5"
    if layout not in LAYOUTS:
        raise ValueError(f"unknown layout {layout!r}: choose from {', '.join(LAYOUTS)}")
    return layout
