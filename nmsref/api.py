"""The public functions. `non_max_suppression` is here, and those on boxes and scores are in boxes.py."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Literal, Unpack, get_type_hints, overload

import numpy as np

from nmsref import arrays, dispatch
from nmsref.arrays import Floats, Indices, NumpyLike, TensorT
from nmsref.backends.base import Batch
from nmsref.boxes import batched_nms, nms, nms_rotated, soft_nms
from nmsref.checks import plain
from nmsref.dispatch import Prepared
from nmsref.errors import TimeLimitError
from nmsref.heads.labels import NO_LABELS, Labels, append_labels, check_labels
from nmsref.integrations import torch_stand_ins
from nmsref.options import DEFAULTS, ConfThres, FilterOptions, PredictionOptions, by_name

__all__ = ["batched_nms", "nms", "nms_rotated", "non_max_suppression", "soft_nms"]


class _Keywords(FilterOptions, PredictionOptions, total=False):
    labels: Sequence[Any]
    time_limit: float | None
    backend: str


@overload
def non_max_suppression(
    prediction: NumpyLike,
    conf_thres: ConfThres = ...,
    iou_thres: float = ...,
    *,
    return_index: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> list[Floats]: ...
@overload
def non_max_suppression(
    prediction: NumpyLike,
    conf_thres: ConfThres = ...,
    iou_thres: float = ...,
    *,
    return_index: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[list[Floats], list[Indices]]: ...
@overload
def non_max_suppression(
    prediction: TensorT,
    conf_thres: ConfThres = ...,
    iou_thres: float = ...,
    *,
    return_index: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> list[TensorT]: ...
@overload
def non_max_suppression(
    prediction: TensorT,
    conf_thres: ConfThres = ...,
    iou_thres: float = ...,
    *,
    return_index: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[list[TensorT], list[TensorT]]: ...
@overload
def non_max_suppression(
    prediction: Any,
    conf_thres: ConfThres = ...,
    iou_thres: float = ...,
    classes: Iterable[int] | int | None = ...,
    agnostic: bool = ...,
    multi_label: bool = ...,
    labels: Sequence[Any] = ...,
    max_det: int | None = ...,
    return_index: bool = ...,
    *,
    time_limit: float | None = ...,
    backend: str = ...,
    **options: Unpack[PredictionOptions],
) -> Any: ...
def non_max_suppression(
    prediction: Any,
    conf_thres: ConfThres = 0.25,
    iou_thres: float = 0.45,
    classes: Iterable[int] | int | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
    labels: Sequence[Any] = (),
    max_det: int | None = None,
    return_index: bool = False,
    *,
    time_limit: float | None = None,
    backend: str = "auto",
    **options: Unpack[PredictionOptions],
) -> Any:
    """Turn a YOLO head's raw output into detections.

    Args:
        prediction: A floating-point array or tensor in `layout`. A tuple or list means its first item, if no other
            has 3 axes.
        conf_thres: A candidate needs a score above this. One per class is a list, or a dict (others get 0.25).
        iou_thres: A candidate is dropped if its IoU with a better, kept one is above this.
        classes: Keep only these class ids.
        agnostic: Let boxes of different classes suppress each other.
        multi_label: Make a candidate of every class above `conf_thres`, not only the best.
        labels: Per image, rows of `class, cx, cy, w, h` to add with score 1.
        max_det: The most detections per image. None takes the profile's value (by default, no cap).
        return_index: Also return, per image, the input row of each detection.
        nm: The number of extra columns after the class scores (masks, keypoints). Only the YOLOv5 profiles
            multiply them by the objectness.
        layout: "yolov5" (B, N, 5 + nc + nm), "yolov8" (B, 4 + nc + nm, N) or "yolov8-rows" (B, N, 4 + nc + nm).
        merge: Replace each kept box by the score-weighted mean of the candidates that overlap it.
        redundant: With `merge`, drop a box that no other candidate overlaps.
        max_nms: The most candidates per image that enter suppression. None takes the profile's value.
        time_limit: Seconds after which `TimeLimitError` is raised. It is checked after each image.
        profile: "default", or a project to match bit for bit: "yolov5-6", "yolov5-7" or "ultralytics".
        backend: "auto", or a name that `nmsref backends` lists.
        overlap: "iou", "diou" or "ios" (intersection over the smaller box).
        rotated: The last column is an angle in radians, and counts among `nm`. Boxes come out as `cx, cy, w, h`.
        soft: "gaussian" or "linear" lowers the scores of overlapped boxes, and drops those that fall to `conf_thres`.
        sigma: The width of the "gaussian" decay.
        class_groups: Lists of class ids that suppress each other, such as `[[2, 7]]`.
        check_head: Raise `MisreadError` if the prediction looks like something else: logits, or another layout.

    Returns:
        Per image, an (n, 6 + nm) array of `x1, y1, x2, y2, score, class, extras...`, best first, of the same type and
        on the same device as `prediction`: float64 if that is, else float32. With `return_index`, a pair of that
        list and a list of int64 arrays.
    """
    by_position = conf_thres, iou_thres, classes, agnostic, multi_label, max_det
    if type(prediction) is not np.ndarray:
        if isinstance(prediction, (list, tuple)):
            prediction = arrays.prediction_in(prediction)
        if arrays.recorded(prediction):
            given = {**by_name(by_position, options), "labels": labels, "time_limit": time_limit, "backend": backend}
            return torch_stand_ins().on_batch("non_max_suppression", prediction, given, return_index)
        prediction = arrays.accept(prediction)

    prepared = dispatch.for_prediction(prediction, backend, by_position, options)
    if time_limit is not None:
        return _detect_in_time(prediction, prepared, labels, return_index, plain(time_limit))
    if labels is None or not len(labels):
        result = prepared.runner.tables(prediction, return_index)
    else:
        result = _detect_with_labels(prediction, prepared, _checked_labels(labels, prepared), return_index)
    return result if return_index else result[0]


def _with_keywords(signature: inspect.Signature) -> inspect.Signature:
    """`signature` with each keyword in place of `**options`, for `help` and for whoever asks what it takes."""
    *named, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=DEFAULTS[name], annotation=annotation)
        for name, annotation in get_type_hints(PredictionOptions).items()
    ]
    return signature.replace(parameters=named + keywords)


vars(non_max_suppression)["__signature__"] = _with_keywords(inspect.signature(non_max_suppression))


def _checked_labels(labels: Sequence[Any], prepared: Prepared) -> Labels:
    return check_labels(labels, prepared.task.reading.images, prepared.task.reading.class_count)


def _detect_with_labels(prediction: Any, prepared: Prepared, labels: Labels, return_index: bool) -> Batch:
    if prepared.runner.takes_labels:
        return prepared.runner.tables(prediction, return_index, labels)
    options = prepared.task.options
    longer = append_labels(prediction, labels, options.rows_layout, options.nm, options.yolov5_quirks)
    return dispatch.for_options(longer, prepared).runner.tables(longer, return_index)


def _detect_in_time(
    prediction: Any, whole: Prepared, labels: Sequence[Any], return_index: bool, time_limit: float
) -> Any:
    """Rule 14: image by image, looking at the clock after each."""
    if not isinstance(time_limit, Real) or not time_limit >= 0:
        raise ValueError(f"time_limit must be 0 or more seconds, got {time_limit!r}")
    has_labels = labels is not None and len(labels)
    labels = _checked_labels(labels, whole) if has_labels else [NO_LABELS] * len(prediction)
    detections: list[Any] = []
    rows: list[Any] = []
    result = (detections, rows) if return_index else detections
    dispatch.for_options(prediction[:0], whole).runner.tables(prediction[:0], False)  # Compiling is not their time.
    start = time.perf_counter()
    for number in range(len(prediction)):
        image = prediction[number : number + 1]
        more, more_rows = _detect_with_labels(image, dispatch.for_options(image, whole), [labels[number]], return_index)
        detections += more
        rows += more_rows
        if time.perf_counter() - start > time_limit:
            message = f"time_limit of {time_limit} s ran out with {number + 1} of {len(prediction)} images finished"
            raise TimeLimitError(message, result)
    return result
