"""The options of one call, checked once, and the profiles that fill them in.

An option is a field of `Options`, its check in `_CHECKS`, and its type for callers in one of the TypedDicts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import numpy as np

from nmsref.checks import (
    check_choice,
    check_class_ids,
    check_count,
    check_flag,
    check_positive,
    check_threshold,
    plain,
)
from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS as HEAD_LAYOUTS
from nmsref.heads.layouts import SAY_THE_LAYOUT, Layout, RowLayout
from nmsref.heads.reading import Reading

Overlap = Literal["iou", "diou", "ios"]
SoftMethod = Literal["gaussian", "linear"]
ProfileName = Literal["default", "yolov5-6", "yolov5-7", "ultralytics"]
ConfThres = float | Sequence[float] | Mapping[int, float] | np.ndarray

LAYOUTS: tuple[RowLayout, ...] = get_args(RowLayout)
OVERLAPS: tuple[Overlap, ...] = get_args(Overlap)
SOFT_METHODS: tuple[SoftMethod, ...] = get_args(SoftMethod)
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
    """Extras are weighted, labels pass through float32, and merging follows YOLOv5 (see `Options.merges`)."""
    fast_rotated: bool = False
    """Rotated boxes follow rule 19."""

    @property
    def weighted_extras(self) -> bool:
        """Whether the extras are multiplied by the objectness (rule 4)."""
        return self.yolov5_quirks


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
"""What the stored formats hold. A field added here changes those formats."""


class FilterOptions(TypedDict, total=False):
    """Those that `non_max_suppression` also takes by position, in YOLOv5's order."""

    classes: Iterable[int] | int | None
    agnostic: bool
    multi_label: bool
    max_det: int | None


class SuppressionOptions(TypedDict, total=False):
    max_nms: int | None
    merge: bool
    redundant: bool
    profile: ProfileName | Profile
    overlap: Overlap
    soft: SoftMethod | None
    sigma: float
    class_groups: Iterable[Iterable[int]] | None
    check_head: bool


class PredictionOptions(SuppressionOptions, total=False):
    """The keyword options of `non_max_suppression`. It has no `Head`, so these describe the prediction too."""

    nm: int
    layout: RowLayout | None
    rotated: bool


class HeadOptions(FilterOptions, SuppressionOptions, total=False):
    """The keyword options of a `Postprocessor`."""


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
    weighted_extras: bool = False
    """The extras are multiplied by the objectness. It follows `yolov5_quirks`, so it is not stored."""
    check_head: bool = True
    """Refuse input that looks misread. It changes no result."""

    @property
    def features(self) -> tuple[str, ...]:
        """Those of `FEATURES` that are asked for."""
        asked = self.overlap != "iou", self.rotated, self.soft, self.class_thres, self.class_groups, self.corners
        return tuple(compress(FEATURES, asked))

    @property
    def rows_layout(self) -> Layout:
        """The object that knows `layout`."""
        return HEAD_LAYOUTS[self.layout]

    @property
    def first_class_column(self) -> int:
        return self.rows_layout.first_class_column

    def stored(self) -> dict[str, Any]:
        """The options by name, as test vectors and exported graphs record them."""
        if self.corners:
            raise ValueError("the stored formats cannot say that boxes are corners")
        return {name: getattr(self, name) for name in _STORED_FIELDS}

    def head_size(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The number of rows and of classes in a prediction, or one image of it, of this shape."""
        return self.rows_layout.size(shape, self.nm)

    def reading(self, shape: tuple[int, ...]) -> Reading:
        """Where each number lies in a prediction of this shape."""
        return self.rows_layout.read_prediction(shape, self.nm, self.corners, self.rotated)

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


def _check_layout(name: str, layout: Any) -> RowLayout:
    if plain(layout) in tuple(HEAD_LAYOUTS) and layout not in LAYOUTS:
        raise ValueError(
            f"layout {layout!r} needs a Postprocessor and a Head; without, choose from {', '.join(LAYOUTS)}"
        )
    return check_choice(name, layout, LAYOUTS)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "iou_thres": check_threshold,
    "classes": check_class_ids,
    "agnostic": check_flag,
    "multi_label": check_flag,
    "max_det": check_count,
    "max_nms": check_count,
    "nm": check_count,
    "layout": _check_layout,
    "merge": check_flag,
    "redundant": check_flag,
    "overlap": partial(check_choice, choices=OVERLAPS),
    "rotated": check_flag,
    "soft": partial(check_choice, choices=SOFT_METHODS),
    "sigma": check_positive,
    "check_head": check_flag,
}
"""The options that need nothing but their own value. `resolve` sees to the rest."""

DEFAULTS: dict[str, Any] = {name: Options._field_defaults[name] for name in ("conf_thres", *_CHECKS, "class_groups")}
DEFAULTS |= {"layout": None, "profile": "default"}
"""Every option that a caller can give. Where the default is None, so may the value be."""

_BY_POSITION = ("conf_thres", "iou_thres", *FilterOptions.__annotations__)

_INCOMPATIBLE = [
    ("rotated", "overlap"),
    ("rotated", "merge"),
    ("rotated", "soft"),
    ("soft", "merge"),
    ("soft", "class_thres"),
]

_NOT_WITH_A_HEAD = {
    "layout": "give it to the Head",
    "nm": "the Head's task settles it",
    "rotated": "give the Head task='obb'",
    "return_index": "the rows are always in Detections.rows",
    "labels": "only non_max_suppression adds labels",
    "time_limit": "only non_max_suppression reads the clock",
}

_NOT_FOR_FINISHED_ROWS = ("agnostic", "multi_label", "merge", "overlap", "soft", "class_groups")


def by_name(by_position: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `non_max_suppression` as one dictionary."""
    return {**{name: by_position[place] for place, name in enumerate(_BY_POSITION)}, **keywords}


def resolve(shape: tuple[int, ...], **given: Any) -> Options:
    """Check the options of `non_max_suppression` against a prediction's shape, and apply the profile."""
    if unknown := given.keys() - DEFAULTS.keys():
        raise TypeError(f"there is no option {min(unknown)!r}: choose from {', '.join(DEFAULTS)}")
    if len(shape) != 3:
        raise ValueError(f"prediction must have 3 axes (batch first), got shape {tuple(shape)}{_hint(shape)}")
    given = DEFAULTS | given
    checked = {name: check(name, given[name]) for name, check in _CHECKS.items() if given[name] is not DEFAULTS[name]}
    options = _with_profile(checked, given["profile"], shape)

    class_count = options.head_size(shape)[1]
    if class_count < 1:
        raise ValueError(
            f"prediction of shape {tuple(shape)} has no class scores: in layout {options.layout!r} with "
            f"nm={options.nm}, each box needs at least {options.first_class_column + options.nm + 1} values; check both"
        )
    if is_per_class(given["conf_thres"]):
        thresholds = _class_thresholds(given["conf_thres"], class_count)
        options = options._replace(conf_thres=min(thresholds), class_thres=thresholds)
    else:
        options = options._replace(conf_thres=check_threshold("conf_thres", given["conf_thres"]))
    if given["class_groups"] is not None:
        options = options._replace(class_groups=_leaders(given["class_groups"], class_count))

    for first, second in _INCOMPATIBLE:
        if all(getattr(options, name) != Options._field_defaults[name] for name in (first, second)):
            raise ValueError(f"{first} cannot be combined with {as_asked(second)}")
    return options


def resolve_for_head(head: Head, conf_thres: Any, iou_thres: float, given: Mapping[str, Any]) -> Options:
    """Check the options of a `Postprocessor`. What depends on the outputs is left to `complete`."""
    if not isinstance(head, Head):
        raise TypeError(f"head must be a nmsref.Head, got {head!r}")
    for name in given:
        if name not in HeadOptions.__annotations__:
            remedy = _NOT_WITH_A_HEAD.get(name, f"choose from {', '.join(HeadOptions.__annotations__)}")
            raise TypeError(f"a Postprocessor has no option {name!r}: {remedy}")

    layout, rotated = HEAD_LAYOUTS[head.layout], head.task == "obb"
    decoded_shape = 1, 1, layout.first_class_column + head.num_classes + rotated
    options = resolve(
        decoded_shape, conf_thres=conf_thres, iou_thres=iou_thres, layout=layout.decoded, rotated=rotated, **given
    )
    if layout.finished:
        for name in _NOT_FOR_FINISHED_ROWS:
            if getattr(options, name) != DEFAULTS[name]:
                raise ValueError(f"{name} cannot apply to layout {head.layout!r}, whose rows are only filtered")
    return options


def complete(options: Options, reading: Reading) -> Options:
    """`options` for the decoded rows of `reading`. The number of mask coefficients is known only from the outputs."""
    return options._replace(nm=reading.extra_count, corners=reading.corners)


def as_asked(field: str) -> str:
    """A field of `Options`, in the words of the call that sets it."""
    return "a conf_thres per class" if field == "class_thres" else field


def is_per_class(conf_thres: Any) -> bool:
    return isinstance(conf_thres, (Mapping, list, tuple)) or getattr(conf_thres, "ndim", 0) > 0


def _hint(shape: tuple[int, ...]) -> str:
    if len(shape) > 3:
        return "; raw maps need a Postprocessor, whose Head has a layout such as 'yolov5-maps' or 'yolov8-maps'"
    return "; add the batch axis with prediction[None]" if len(shape) == 2 else ""


def _with_profile(checked: dict[str, Any], profile: Any, shape: tuple[int, ...]) -> Options:
    if isinstance(profile, Profile):
        base = Profile(*map(plain, profile))
    else:
        base = PROFILES[check_choice("profile", profile, tuple(PROFILES))]
    rotated = checked.get("rotated", False)
    settled = {
        "layout": check_choice("layout", checked.get("layout") or base.layout or _usual_layout(shape), LAYOUTS),
        "nm": max(checked.get("nm", 0), int(rotated)),  # The angle counts among the extras.
        "fast_rotated": rotated and base.fast_rotated,
        "weighted_extras": base.weighted_extras,
    }
    return Options(**base._asdict() | checked | settled)


def _usual_layout(shape: tuple[int, ...]) -> RowLayout:
    if shape[2] > 256 and shape[2] > shape[1]:
        raise ValueError(f"prediction of shape {tuple(shape)} looks channel-first, so {SAY_THE_LAYOUT}")
    return "yolov5"


def _class_thresholds(given: Any, class_count: int) -> tuple[float, ...]:
    if isinstance(given, Mapping):
        given = {plain(cls): value for cls, value in given.items()}
        if unknown := [cls for cls in given if cls not in range(class_count)]:
            raise ValueError(f"conf_thres names class {unknown[0]!r}, but the classes are 0 to {class_count - 1}")
        given = [given.get(cls, DEFAULTS["conf_thres"]) for cls in range(class_count)]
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
        members = check_class_ids("class_groups", group)
        if misplaced := [cls for cls in members if cls >= class_count or cls in leaders]:
            raise ValueError(f"class {misplaced[0]} is in two of class_groups, or is not among 0 to {class_count - 1}")
        leaders |= dict.fromkeys(members, min(members, default=0))
    return tuple(leaders.get(cls, cls) for cls in range(class_count))
