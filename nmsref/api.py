"""The public functions: check the arguments once, pick a backend, return the caller's type of array."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.errors import TimeLimitError
from nmsref.labels import append_labels
from nmsref.options import OVERLAPS, SOFT_METHODS, Options, Profile, check_choice, check_sigma, check_threshold, resolve

_CORNERS = "x1, y1, x2, y2"
_FLOAT32 = np.dtype(np.float32)
_PLAIN_FLOATS = frozenset({_FLOAT32, np.dtype(np.float64)})
_PLAIN_VALUES = frozenset({float, int, type(None)})
_resolve_again: Callable[..., Options] = lru_cache(64, typed=True)(resolve)


def non_max_suppression(
    prediction: Any,
    conf_thres: float | Sequence[float] | Mapping[int, float] = 0.25,
    iou_thres: float = 0.45,
    classes: Iterable[int] | int | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
    labels: Sequence[Any] = (),
    max_det: int | None = None,
    return_index: bool = False,
    *,
    nm: int = 0,
    layout: str | None = None,
    merge: bool = False,
    redundant: bool = True,
    max_nms: int | None = None,
    time_limit: float | None = None,
    profile: str | Profile = "default",
    backend: str = "auto",
    overlap: str = "iou",
    rotated: bool = False,
    soft: str | None = None,
    sigma: float = 0.5,
    class_groups: Iterable[Iterable[int]] | None = None,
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
    settings: tuple[Any, ...] = (
        conf_thres, iou_thres, classes, agnostic, multi_label, max_det, max_nms, nm, layout, merge, redundant, profile,
        overlap, rotated, soft, sigma, class_groups,
    )  # fmt: skip
    # Only plain values are remembered: a list cannot be, and a tensor could change under the same identity.
    plain = (
        classes is class_groups is None
        and {type(conf_thres), type(iou_thres), type(max_det), type(max_nms)} <= _PLAIN_VALUES
    )
    # The kernels take microseconds, so the usual call goes straight to one that was prepared for it.
    if plain and time_limit is None and type(labels) is tuple and not labels and backend == "auto":
        array = prediction if type(prediction) is np.ndarray else arrays.view(prediction)
        if array is not None and (run := _prepared(array.shape, array.dtype, *settings)):
            result = run(array) if array is prediction else _like_each(run(array), prediction, return_index)
            return result if return_index else result[0]

    if isinstance(prediction, (list, tuple)) and prediction and hasattr(prediction[0], "shape"):
        prediction = prediction[0]
    prediction = arrays.floats("prediction", prediction)
    options = (_resolve_again if plain else resolve)(prediction.shape, *settings)
    chosen = dispatch.choose(backend, options.features, prediction)
    if labels is not None and len(labels):
        prediction = append_labels(prediction, labels, options)
    if time_limit is not None:
        return _detect_in_time(chosen, prediction, options, return_index, time_limit)
    detections, rows = _detect(chosen, prediction, options, return_index)
    return (detections, rows) if return_index else detections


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
        and overlap in OVERLAPS
    ):
        return backends.load("numba").nms(boxes, scores, iou_threshold, None, overlap)  # type: ignore[call-arg]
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
    return _nms(boxes, scores, arrays.accept(idxs), iou_threshold, backend, overlap)


def nms_rotated(boxes: Any, scores: Any, iou_threshold: float, *, backend: str = "auto") -> Any:
    """`nms` for rotated boxes, (n, 5) as `cx, cy, w, h, radians`, by the IoU of their true outlines."""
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
    settings = check_choice("method", method, SOFT_METHODS), check_sigma(sigma)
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
    plain = type(boxes) is type(scores) is np.ndarray and {boxes.dtype, scores.dtype} <= _PLAIN_FLOATS
    if not plain:
        boxes, scores = arrays.floats("boxes", boxes), arrays.floats("scores", scores)
    shape, width = boxes.shape, columns.count(",") + 1
    if len(shape) != 2 or shape[1] != width:
        if shape != (0,):
            raise ValueError(f"boxes must have shape (n, {width}), as {columns}; got {tuple(shape)}")
        boxes = boxes.reshape(0, width)
    if scores.shape != shape[:1]:
        raise ValueError(f"scores must have shape ({shape[0]},), one per box; got {tuple(scores.shape)}")
    if plain and backend == "auto":
        return backends.load("numba"), boxes, scores, boxes
    chosen = dispatch.choose(backend, features, boxes, scores)
    return chosen, arrays.convert(boxes, chosen.arrays), _beside(scores, "scores", boxes, chosen), boxes


def _class_ids(idxs: Any, count: int) -> Any:
    if idxs.shape != (count,):
        raise ValueError(f"idxs must have shape ({count},), one class per box; got {tuple(idxs.shape)}")
    if arrays.dtype_name(idxs).startswith(("int", "uint", "bool")):
        return idxs
    # The class column of a table of detections is floating point.
    if arrays.dtype_name(idxs) not in arrays.FLOATS or not bool(((idxs == idxs.round()) & (abs(idxs) < 2.0**63)).all()):
        raise ValueError("idxs must hold whole numbers, the class of each box")
    return idxs.long() if arrays.kind(idxs) == "torch" else idxs.astype(np.int64)


def _beside(array: Any, name: str, boxes: Any, chosen: backends.Backend) -> Any:
    """`array` as the backend wants it, given that it must live where `boxes` does."""
    if type(array) is type(boxes) is np.ndarray or (arrays.device(array) == "cpu" == arrays.device(boxes)):
        return arrays.convert(array, chosen.arrays)
    if array.device != boxes.device:
        raise ValueError(f"{name} is on {array.device} but boxes is on {boxes.device}; move them to one device")
    return arrays.convert(array, chosen.arrays)


def _detect(
    chosen: backends.Backend, prediction: Any, options: Options, return_index: bool
) -> tuple[list[Any], list[Any]]:
    return _like_each(chosen.detect(arrays.convert(prediction, chosen.arrays), options), prediction, return_index)


def _like_each(result: tuple[list[Any], list[Any]], prediction: Any, return_index: bool) -> tuple[list[Any], list[Any]]:
    rows = [arrays.like(each, prediction) for each in result[1]] if return_index else []
    return [arrays.like(each, prediction) for each in result[0]], rows


@lru_cache(64, typed=True)
def _prepared(shape: tuple[int, ...], dtype: np.dtype, *settings: Any) -> Callable[[np.ndarray], Any] | None:
    return backends.load("numba").prepare(shape, dtype, resolve(shape, *settings)) if dtype in _PLAIN_FLOATS else None


def _detect_in_time(
    chosen: backends.Backend, prediction: Any, options: Options, return_index: bool, time_limit: float
) -> Any:
    """Rule 14: image by image, looking at the clock after each."""
    if not isinstance(time_limit, Real) or not time_limit >= 0:
        raise ValueError(f"time_limit must be 0 or more seconds, got {time_limit!r}")
    detections: list[Any] = []
    rows: list[Any] = []
    result = (detections, rows) if return_index else detections
    _detect(chosen, prediction[:0], options, False)  # Compiling is not the images' time.
    start = time.perf_counter()
    for image in range(len(prediction)):
        more, more_rows = _detect(chosen, prediction[image : image + 1], options, return_index)
        detections += more
        rows += more_rows
        if time.perf_counter() - start > time_limit:
            message = f"time_limit of {time_limit} s ran out with {image + 1} of {len(prediction)} images finished"
            raise TimeLimitError(message, result)
    return result
