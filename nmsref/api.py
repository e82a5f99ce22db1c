"""The public functions: check the arguments once, pick a backend, return the caller's type of array."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Unpack, get_type_hints

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.backends.base import Batch
from nmsref.checks import check_choice, check_positive, check_threshold, plain
from nmsref.dispatch import Prepared
from nmsref.errors import TimeLimitError
from nmsref.heads.labels import NO_LABELS, Labels, append_labels, check_labels
from nmsref.integrations import torch_stand_ins
from nmsref.options import DEFAULTS, OVERLAPS, SOFT_METHODS, ConfThres, PredictionOptions

_CORNERS = "x1, y1, x2, y2"
_FLOAT32 = np.dtype(np.float32)
_PLAIN_FLOATS = frozenset({_FLOAT32, np.dtype(np.float64)})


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
        prediction: A floating-point array or tensor in `layout`. A tuple or list means its first item.
        conf_thres: A candidate needs a score above this. One per class is a list, or a dict (others get 0.25).
        iou_thres: A candidate is dropped if its IoU with a better, kept one is above this.
        classes: Keep only these class ids.
        agnostic: Let boxes of different classes suppress each other.
        multi_label: Make a candidate of every class above `conf_thres`, not only the best.
        labels: Per image, rows of `class, cx, cy, w, h` to add with score 1.
        max_det: The most detections per image. None takes the profile's value (by default, no cap).
        return_index: Also return, per image, the input row of each detection.
        nm: The number of extra columns after the class scores (masks, keypoints).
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

    Returns:
        Per image, an (n, 6 + nm) array of `x1, y1, x2, y2, score, class, extras...`, best first, of the same type and
        on the same device as `prediction`: float64 if that is, else float32. With `return_index`, a pair of that
        list and a list of int64 arrays.
    """
    given = {
        "conf_thres": conf_thres, "iou_thres": iou_thres, "classes": classes, "agnostic": agnostic,
        "multi_label": multi_label, "max_det": max_det, **options,
    }  # fmt: skip
    if type(prediction) is not np.ndarray:
        if isinstance(prediction, (list, tuple)):
            prediction = arrays.prediction_in(prediction)
        if arrays.recorded(prediction):
            given = {**given, "labels": labels, "time_limit": time_limit, "backend": backend}
            return torch_stand_ins().on_batch("non_max_suppression", prediction, given, return_index)
        prediction = arrays.accept(prediction)

    if time_limit is not None:
        return _detect_in_time(prediction, backend, given, labels, return_index, plain(time_limit))
    prepared = dispatch.for_prediction(prediction, backend, given)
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


def nms(boxes: Any, scores: Any, iou_threshold: float, *, backend: str = "auto", overlap: str = "iou") -> Any:
    """Greedy suppression of corner boxes, as `torchvision.ops.nms`.

    Args:
        boxes: (n, 4) floating-point `x1, y1, x2, y2`.
        scores: (n,) floating-point, of any sign. A box with a NaN score is never selected.
        iou_threshold: A box is dropped if its IoU with a better, kept one is above this.
        backend: "auto", or a name that `nmsref backends` lists.
        overlap: "iou", "diou" or "ios" (intersection over the smaller box).

    Returns:
        The int64 indices kept, best first (equal scores in input order), of the same type and device as `boxes`.
    """
    if (  # With 100 boxes the checks would cost as much as the kernel, so the usual call is recognised at once.
        type(boxes) is type(scores) is np.ndarray
        and boxes.dtype is scores.dtype is _FLOAT32
        and scores.ndim == 1
        and boxes.shape == (len(scores), 4)
        and type(iou_threshold) is float
        and 0.0 <= iou_threshold <= 1.0
        and backend == "auto"
        and type(overlap) is str
        and overlap in OVERLAPS
    ):
        return backends.load("numba").nms(boxes, scores, iou_threshold, None, overlap)  # type: ignore[call-arg]
    if arrays.recorded(boxes, scores):
        return torch_stand_ins().on_boxes(
            "nms", [boxes, scores], iou_threshold=iou_threshold, backend=backend, overlap=overlap
        )
    if backend == "auto" and (box_view := arrays.view(boxes)) is not None:
        score_view = arrays.view(scores)
        return arrays.like(
            nms(box_view, scores if score_view is None else score_view, iou_threshold, overlap=overlap), boxes
        )
    return _nms(boxes, scores, None, iou_threshold, backend, overlap)


def batched_nms(
    boxes: Any, scores: Any, idxs: Any, iou_threshold: float, *, backend: str = "auto", overlap: str = "iou"
) -> Any:
    """`nms` within each class, as `torchvision.ops.batched_nms`. `idxs` is (n,): the class of each box.

    Classes never meet, whatever the coordinates, and the result is ordered by score over all of them.
    """
    if not (type(boxes) is type(scores) is np.ndarray) and arrays.recorded(boxes, scores, idxs):
        settings = {"iou_threshold": iou_threshold, "backend": backend, "overlap": overlap}
        return torch_stand_ins().on_boxes("batched_nms", [boxes, scores, idxs], **settings)
    return _nms(boxes, scores, arrays.accept(idxs), iou_threshold, backend, overlap)


def nms_rotated(boxes: Any, scores: Any, iou_threshold: float, *, backend: str = "auto") -> Any:
    """`nms` for rotated boxes, (n, 5) as `cx, cy, w, h, radians`, by the IoU of their true outlines."""
    if not (type(boxes) is type(scores) is np.ndarray) and arrays.recorded(boxes, scores):
        return torch_stand_ins().on_boxes("nms_rotated", [boxes, scores], iou_threshold=iou_threshold, backend=backend)
    threshold = check_threshold("iou_threshold", iou_threshold)
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, "cx, cy, w, h, radians", backend, ("rotated",))
    return arrays.like(chosen.nms_rotated(given, scores, threshold), boxes)


def soft_nms(
    boxes: Any,
    scores: Any,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    backend: str = "auto",
) -> tuple[Any, Any]:
    """Soft suppression of corner boxes: each box picked lowers the scores of those that it overlaps.

    Args:
        boxes: (n, 4) floating-point `x1, y1, x2, y2`.
        scores: (n,) floating-point.
        method: "gaussian" multiplies by `exp(-iou**2 / sigma)`; "linear" by `1 - iou`, above `iou_threshold`.
        sigma: The width of the "gaussian" decay.
        iou_threshold: Used by "linear" only.
        score_threshold: A box is dropped once its score is not above this.
        backend: "auto", or a name that `nmsref backends` lists.

    Returns:
        The int64 indices in the order picked, and their scores when picked.
    """
    if not (type(boxes) is type(scores) is np.ndarray) and arrays.recorded(boxes, scores):
        given = {"method": method, "sigma": sigma, "iou_threshold": iou_threshold, "score_threshold": score_threshold}
        return torch_stand_ins().on_boxes("soft_nms", [boxes, scores], backend=backend, **given)
    settings = check_choice("method", method, SOFT_METHODS), check_positive("sigma", sigma)
    thresholds = check_threshold("iou_threshold", iou_threshold), check_threshold("score_threshold", score_threshold)
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, _CORNERS, backend, ("soft",))
    indices, decayed = chosen.soft_nms(given, scores, *settings, *thresholds)
    return arrays.like(indices, boxes), arrays.like(decayed, boxes)


def _nms(boxes: Any, scores: Any, classes: Any | None, iou_threshold: float, backend: str, overlap: str) -> Any:
    threshold = check_threshold("iou_threshold", iou_threshold)
    variant = {} if overlap == "iou" else {"overlap": check_choice("overlap", overlap, OVERLAPS)}
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, _CORNERS, backend, tuple(variant))
    if classes is not None:
        classes = _beside(_class_ids(classes, len(scores)), "idxs", boxes, chosen)
    return arrays.like(chosen.nms(given, scores, threshold, classes, **variant), boxes)


def _boxes_and_scores(
    boxes: Any, scores: Any, columns: str, backend: str, features: tuple[str, ...]
) -> tuple[backends.Backend, Any, Any, Any]:
    """The backend, the checked boxes and scores as it wants them, and the boxes as the caller has them."""
    ready = type(boxes) is type(scores) is np.ndarray and {boxes.dtype, scores.dtype} <= _PLAIN_FLOATS
    if not ready:
        boxes, scores = arrays.floats("boxes", boxes), arrays.floats("scores", scores)
    shape, width = boxes.shape, columns.count(",") + 1
    if len(shape) != 2 or shape[1] != width:
        if shape != (0,):
            raise ValueError(f"boxes must have shape (n, {width}), as {columns}; got {tuple(shape)}")
        boxes = boxes.reshape(0, width)
    if scores.shape != shape[:1]:
        raise ValueError(f"scores must have shape ({shape[0]},), one per box; got {tuple(scores.shape)}")
    if ready and backend == "auto":
        return backends.load("numba"), boxes, scores, boxes
    chosen = dispatch.choose(backend, features, boxes, scores)
    return chosen, arrays.convert(boxes, chosen.arrays), _beside(scores, "scores", boxes, chosen), boxes


def _class_ids(idxs: Any, count: int) -> Any:
    if idxs.shape != (count,):
        raise ValueError(f"idxs must have shape ({count},), one class per box; got {tuple(idxs.shape)}")
    if arrays.dtype_name(idxs).startswith(("int", "uint", "bool")):
        return idxs
    # The class column of a table of detections is floating point.
    if arrays.dtype_name(idxs) in arrays.FLOATS:
        idxs = arrays.widen(idxs)  # In half precision, the int64 that infinity becomes would equal it again.
        whole = arrays.to_int64(idxs)
        if (whole == idxs).all():
            return whole
    raise ValueError("idxs must hold whole numbers, the class of each box")


def _beside(array: Any, name: str, boxes: Any, chosen: backends.Backend) -> Any:
    """`array` as the backend wants it, given that it must live where `boxes` does."""
    if array.device != boxes.device and not (arrays.device(array) == "cpu" == arrays.device(boxes)):
        raise ValueError(f"{name} is on {array.device} but boxes is on {boxes.device}; move them to one device")
    return arrays.convert(array, chosen.arrays)


def _checked_labels(labels: Sequence[Any], prepared: Prepared) -> Labels:
    return check_labels(labels, prepared.task.reading.images, prepared.task.reading.class_count)


def _detect_with_labels(prediction: Any, prepared: Prepared, labels: Labels, return_index: bool) -> Batch:
    if prepared.runner.takes_labels:
        return prepared.runner.tables(prediction, return_index, labels)
    options = prepared.task.options
    longer = append_labels(prediction, labels, options.rows_layout, options.nm, options.yolov5_quirks)
    return dispatch.for_options(longer, prepared).runner.tables(longer, return_index)


def _detect_in_time(
    prediction: Any, backend: str, given: dict[str, Any], labels: Sequence[Any], return_index: bool, time_limit: float
) -> Any:
    """Rule 14: image by image, looking at the clock after each."""
    whole = dispatch.for_prediction(prediction, backend, given)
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
