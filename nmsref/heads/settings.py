"""The options of a `Postprocessor`: those of `non_max_suppression`, less what its `Head` settles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.reading import Reading
from nmsref.heads.resize import RESIZES
from nmsref.options import Options, check_choice, resolve

_ACCEPTED = (
    "classes", "agnostic", "multi_label", "max_det", "max_nms", "merge", "redundant", "profile", "overlap", "soft",
    "sigma", "class_groups",
)  # fmt: skip

_REFUSED = {
    "layout": "give it to the Head",
    "nm": "the Head's task settles it",
    "rotated": "give the Head task='obb'",
    "return_index": "the rows are always in Detections.rows",
    "labels": "only non_max_suppression adds labels",
    "time_limit": "only non_max_suppression reads the clock",
}

_NOT_FOR_FINISHED_ROWS = ("agnostic", "multi_label", "merge", "overlap", "soft", "class_groups")


def resolve_for_head(head: Head, conf_thres: Any, iou_thres: float, given: Mapping[str, Any]) -> Options:
    """Check the options and apply the profile. What depends on the outputs is left to `complete`."""
    if not isinstance(head, Head):
        raise TypeError(f"head must be a nmsref.Head, got {head!r}")
    for name in given:
        if name not in _ACCEPTED:
            remedy = _REFUSED.get(name, f"choose from {', '.join(_ACCEPTED)}")
            raise TypeError(f"a Postprocessor has no option {name!r}: {remedy}")

    layout, rotated = LAYOUTS[head.layout], head.task == "obb"
    decoded_shape = 1, 1, 4 + layout.has_objectness + head.num_classes + rotated
    decoded_layout = "yolov5" if layout.has_objectness else "yolov8-rows"
    options = resolve(decoded_shape, conf_thres, iou_thres, layout=decoded_layout, rotated=rotated, **given)
    if layout.finished:
        for name in _NOT_FOR_FINISHED_ROWS:
            if getattr(options, name) != getattr(Options(), name):
                raise ValueError(f"{name} cannot apply to layout {head.layout!r}, whose rows are only filtered")
    return options


def complete(options: Options, reading: Reading) -> Options:
    """`options` for the decoded rows of `reading`. The number of mask coefficients is known only from the outputs."""
    return options._replace(nm=reading.extra_count, corners=reading.corners)


def check_resize(head: Head, resize: str) -> None:
    check_choice("resize", resize, RESIZES)
    if head.task == "obb" and resize == "stretch":
        raise ValueError("resize='stretch' cannot be undone for task 'obb': a stretched rotated box is no rectangle")
