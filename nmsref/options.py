"""The options of one call, checked once, and the profiles that fill them in."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

LAYOUTS = ("yolov5", "yolov8", "yolov8-rows")
OVERLAPS = ("iou", "diou", "ios")
SOFT_METHODS = ("gaussian", "linear")
FEATURES = ("overlap", "rotated", "soft", "class_thres", "class_groups", "corners")
"""The variants, which not every backend has."""


class Profile(NamedTuple):
    """How one project departs from the default rules."""

    class_offset: int = 0
    """Classes are separated by adding `class * class_offset` to the corners. 0 separates them exactly."""
    max_det: int | None = None
    max_nms: int | None = None
    layout: str | None = None
    yolov5_quirks: bool = False
    """Labels pass through float32, and merging follows YOLOv5 (see `Options.merges`)."""
    fast_rotated: bool = False
    """Rotated boxes follow rule 19."""


PROFILES = {
    "default": Profile(),
    "yolov5-6": Profile(4096, 100_000, 200_000, yolov5_quirks=True),
    "yolov5-7": Profile(7680, 300, 30_000, yolov5_quirks=True),
    "ultralytics": Profile(7680, 300, 30_000, layout="yolov8", fast_rotated=True),
}

YOLOV5_MERGE_LIMIT = 3000

_STORED_FIELDS = (
    "conf_thres", "iou_thres", "classes", "agnostic", "multi_label", "max_det", "max_nms", "nm", "layout", "merge",
    "redundant", "class_offset", "yolov5_quirks", "overlap", "rotated", "fast_rotated", "soft", "sigma", "class_thres",
    "class_groups",
)  # fmt: skip
"""What version 1 of the stored formats holds. A field added here changes those formats."""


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
    overlap: str = "iou"
    rotated: bool = False
    fast_rotated: bool = False
    soft: str | None = None
    sigma: float = 0.5
    class_thres: tuple[float, ...] | None = None
    """A threshold for each class. `conf_thres` is then the lowest of them."""
    class_groups: tuple[int, ...] | None = None
    """For each class, the lowest id in its group."""
    corners: bool = False
    """The box columns are x1, y1, x2, y2 already, so rule 5 does not apply. Only a `Head` asks for this."""

    @property
    def features(self) -> tuple[str, ...]:
        """Those of `FEATURES` that are asked for."""
        asked = self.overlap != "iou", self.rotated, self.soft, self.class_thres, self.class_groups, self.corners
        return tuple(compress(FEATURES, asked))

    @property
    def first_class_column(self) -> int:
        return 5 if self.layout == "yolov5" else 4

    def stored(self) -> dict[str, Any]:
        """The options by name, as test vectors and exported graphs record them."""
        if self.corners:
            raise ValueError("the stored formats cannot say that boxes are corners")
        return {name: getattr(self, name) for name in _STORED_FIELDS}

    def head_size(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The number of rows and of classes in a prediction, or one image of it, of this shape."""
        rows, columns = (shape[-1], shape[-2]) if self.layout == "yolov8" else (shape[-2], shape[-1])
        return rows, columns - self.first_class_column - self.nm

    def listed(self, class_count: int) -> np.ndarray:
        """For each class, whether the `classes` option lets it through."""
        if self.classes is None:
            return np.ones(class_count, bool)
        return np.isin(np.arange(class_count), [cls for cls in self.classes if cls < class_count])

    def thresholds(self, class_count: int) -> np.ndarray | None:
        """Rules 7 and 16 as one threshold for each class, unless all are `conf_thres`. An unlisted class gets inf."""
        if self.classes is None and self.class_thres is None:
            return None
        return np.where(self.listed(class_count), self.class_thres or self.conf_thres, np.inf)

    def merges(self, candidates: int) -> bool:
        """Whether an image with this many candidates, counted before `max_nms`, is merged."""
        return self.merge and (not self.yolov5_quirks or 1 < candidates < YOLOV5_MERGE_LIMIT)


def resolve(
    shape: tuple[int, ...],
    conf_thres: Any = 0.25,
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
    profile: str | Profile = "default",
    overlap: str = "iou",
    rotated: bool = False,
    soft: str | None = None,
    sigma: float = 0.5,
    class_groups: Iterable[Iterable[int]] | None = None,
) -> Options:
    """Check the arguments of `non_max_suppression` against a prediction's shape, and apply the profile."""
    if isinstance(profile, Profile):
        base = Profile(*map(plain, profile))
    else:
        base = PROFILES[check_choice("profile", profile, tuple(PROFILES))]
    per_class = is_per_class(conf_thres)
    if len(shape) != 3:
        hint = "; add the batch axis with prediction[None]" if len(shape) == 2 else ""
        raise ValueError(f"prediction must have 3 axes (batch first), got shape {tuple(shape)}{hint}")
    options = Options(
        0.0 if per_class else check_threshold("conf_thres", conf_thres),
        check_threshold("iou_thres", iou_thres),
        None if classes is None else _class_ids(classes),
        bool(agnostic),
        bool(multi_label),
        base.max_det if max_det is None else _count("max_det", max_det),
        base.max_nms if max_nms is None else _count("max_nms", max_nms),
        max(_count("nm", nm), int(bool(rotated))),
        _layout(base.layout if layout is None else layout, shape),
        bool(merge),
        bool(redundant),
        base.class_offset,
        base.yolov5_quirks,
        check_choice("overlap", overlap, OVERLAPS),
        bool(rotated),
        bool(rotated) and base.fast_rotated,
        None if soft is None else check_choice("soft", soft, SOFT_METHODS),
        check_sigma(sigma),
    )
    class_count = options.head_size(shape)[1]
    if class_count < 1:
        raise ValueError(
            f"prediction of shape {tuple(shape)} has no class scores: in layout {options.layout!r} with "
            f"nm={options.nm}, each box needs at least {options.first_class_column + options.nm + 1} values; check both"
        )
    if per_class:
        thresholds = _class_thresholds(conf_thres, class_count)
        options = options._replace(conf_thres=min(thresholds), class_thres=thresholds)
    if class_groups is not None:
        options = options._replace(class_groups=_leaders(class_groups, class_count))
    asked = {*options.features, *["merge"] * options.merge}
    for first, second in _INCOMPATIBLE:
        if {first, second} <= asked:
            raise ValueError(f"{first} cannot be combined with {as_asked(second)}")
    return options


_INCOMPATIBLE = [
    ("rotated", "overlap"),
    ("rotated", "merge"),
    ("rotated", "soft"),
    ("soft", "merge"),
    ("soft", "class_thres"),
]


def as_asked(field: str) -> str:
    """A field of `Options`, in the words of the call that sets it."""
    return "a conf_thres per class" if field == "class_thres" else field


def plain(value: Any) -> Any:
    """An array, a tensor or one of their scalars as Python's own lists, numbers and strings."""
    return value.tolist() if hasattr(value, "tolist") else value


def is_per_class(conf_thres: Any) -> bool:
    return isinstance(conf_thres, (Mapping, list, tuple)) or getattr(conf_thres, "ndim", 0) > 0


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    value = plain(value)
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
    return value


def check_sigma(sigma: float) -> float:
    if not sigma > 0:
        raise ValueError(f"sigma must be above 0, got {sigma!r}")
    return float(sigma)


def _class_thresholds(given: Any, class_count: int) -> tuple[float, ...]:
    if isinstance(given, Mapping):
        given = {plain(cls): value for cls, value in given.items()}
        if unknown := [cls for cls in given if cls not in range(class_count)]:
            raise ValueError(f"conf_thres names class {unknown[0]!r}, but the classes are 0 to {class_count - 1}")
        given = [given.get(cls, Options().conf_thres) for cls in range(class_count)]
    if len(given) != class_count:
        raise ValueError(
            f"conf_thres must be one number, or one for each of the {class_count} classes; got {len(given)}"
        )
    return tuple(check_threshold("each of conf_thres", value) for value in given)


def _leaders(groups: Iterable[Iterable[int]], class_count: int) -> tuple[int, ...]:
    leaders: dict[int, int] = {}
    for group in groups:
        if not isinstance(group, Iterable):
            raise TypeError(f"class_groups must be a list of lists of class ids, such as [[2, 7]]; got {group!r} in it")
        members = _class_ids(group)
        if misplaced := [cls for cls in members if cls >= class_count or cls in leaders]:
            raise ValueError(f"class {misplaced[0]} is in two of class_groups, or is not among 0 to {class_count - 1}")
        leaders |= dict.fromkeys(members, min(members, default=0))
    return tuple(leaders.get(cls, cls) for cls in range(class_count))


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
    values = plain(classes)
    values = values if isinstance(values, Iterable) else [values]
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in map(plain, values))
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
    return check_choice("layout", layout, LAYOUTS)
