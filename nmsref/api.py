"""The public functions: check the arguments once, pick a backend, return the caller's type of array."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.errors import TimeLimitError
from nmsref.heads.labels import append_labels
from nmsref.integrations import torch_stand_ins
from nmsref.options import (
    OVERLAPS,
    SOFT_METHODS,
    Options,
    Profile,
    check_choice,
    check_sigma,
    check_threshold,
    plain,
    resolve,
)

_CORNERS = "x1, y1, x2, y2"
_FLOAT32 = np.dtype(np.float32)
_PLAIN_FLOATS = frozenset({_FLOAT32, np.dtype(np.float64)})
_NUMBERS = frozenset({float, int, np.float32, np.float64, np.int32, np.int64})
_REMEMBERED = _NUMBERS | {bool, str, tuple, type(None)}

Batch = tuple[list[Any], list[Any]]
"""Per image, the detections and their input rows."""
Detector = Callable[[Any, bool], Batch]
"""From a prediction and `return_index` to results of the caller's type."""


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
    if type(prediction) is not np.ndarray:
        if isinstance(prediction, (list, tuple)):
            prediction = arrays.prediction_in(prediction)
        if arrays.recorded(prediction):
            others = {"labels": labels, "time_limit": time_limit, "backend": backend}
            return torch_stand_ins().non_max_suppression(prediction, settings, others, return_index)
        prediction = arrays.accept(prediction)

    if time_limit is None and (labels is None or not len(labels)):
        result = _detector(backend, prediction, settings)(prediction, return_index)
        return result if return_index else result[0]

    options = resolve(arrays.floats("prediction", prediction).shape, *settings)
    if labels is not None and len(labels):
        prediction = append_labels(prediction, labels, options)
    if time_limit is not None:
        return _detect_in_time(backend, options, prediction, return_index, plain(time_limit))
    result = _detect(backend, options, prediction, return_index)
    return result if return_index else result[0]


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


def _detector(backend: str, prediction: Any, settings: tuple[Any, ...]) -> Detector:
    """The kernels take microseconds, so a call is checked and prepared once for its kind of array and its settings."""
    key = settings
    if type(settings[0]) is not float or settings[2] is not None or settings[-1] is not None:
        # conf_thres, classes and class_groups may be lists.
        key = _frozen(settings[0]), settings[1], _frozen(settings[2]), *settings[3:-1], _frozen(settings[-1])
    signature = (prediction.dtype, prediction.shape) if type(prediction) is np.ndarray else arrays.signature(prediction)
    try:
        slot = _slot(backend, signature, *key)
    except TypeError:  # A setting cannot be hashed.
        slot = []
    if slot:
        return slot[0]
    options = resolve(arrays.floats("prediction", prediction).shape, *settings)
    if not all(map(_cannot_change, key)):
        return partial(_detect, backend, options)
    slot.append(_prepare(backend, prediction, options))
    return slot[0]


def _cannot_change(setting: Any) -> bool:
    """A tensor can, under the same identity."""
    return all(map(_cannot_change, setting)) if type(setting) is Profile else type(setting) in _REMEMBERED


@lru_cache(64, typed=True)
def _slot(*key: Any) -> list[Detector]:
    """The same list for the same key. It is empty until a call has been prepared."""
    return []


def _frozen(value: Any) -> Any:
    """Plain numbers in a list, a dict or a list of lists, as a tuple. Any other collection becomes `NotImplemented`."""
    if type(value) is dict:
        keys, values = _frozen(tuple(value)), _frozen(tuple(value.values()))
        return NotImplemented if NotImplemented in (keys, values) else (dict, keys, values)
    if type(value) is np.ndarray:
        return _frozen(value.tolist())
    if type(value) not in (list, tuple):
        return value if type(value) in _NUMBERS or value is None else NotImplemented
    if _NUMBERS.issuperset(map(type, value)):
        return tuple(value)
    parts = tuple(map(_frozen, value))
    return NotImplemented if NotImplemented in parts else parts


def _prepare(backend: str, prediction: Any, options: Options) -> Detector:
    """The shortest way to the kernels for arrays like this one."""
    device, general = arrays.device(prediction), partial(_detect, backend, options)
    if device == "cuda" and backend in ("auto", "cuda"):
        return dispatch.prepare_on_gpu(backend, prediction, options) or general
    if device != "cpu" or backend != "auto":
        return general
    array = prediction if type(prediction) is np.ndarray else arrays.view(arrays.detach(prediction))
    if array is None or array.dtype not in _PLAIN_FLOATS:
        return general
    run = backends.load("numba").prepare(array.shape, array.dtype, options)
    if array is prediction:
        return lambda prediction, _: run(prediction)
    return lambda tensor, return_index: _like_each(run(tensor.numpy(force=True)), tensor, return_index)


def _detect(backend: str, options: Options, prediction: Any, return_index: bool) -> Batch:
    chosen = dispatch.choose(backend, options.features, prediction)
    return _like_each(chosen.detect(arrays.convert(prediction, chosen.arrays), options), prediction, return_index)


def _like_each(result: Batch, prediction: Any, return_index: bool) -> Batch:
    rows = [arrays.like(each, prediction) for each in result[1]] if return_index else []
    return [arrays.like(each, prediction) for each in result[0]], rows


def _detect_in_time(backend: str, options: Options, prediction: Any, return_index: bool, time_limit: float) -> Any:
    """Rule 14: image by image, looking at the clock after each."""
    if not isinstance(time_limit, Real) or not time_limit >= 0:
        raise ValueError(f"time_limit must be 0 or more seconds, got {time_limit!r}")
    detections: list[Any] = []
    rows: list[Any] = []
    result = (detections, rows) if return_index else detections
    _detect(backend, options, prediction[:0], False)  # Compiling is not the images' time.
    start = time.perf_counter()
    for image in range(len(prediction)):
        more, more_rows = _detect(backend, options, prediction[image : image + 1], return_index)
        detections += more
        rows += more_rows
        if time.perf_counter() - start > time_limit:
            message = f"time_limit of {time_limit} s ran out with {image + 1} of {len(prediction)} images finished"
            raise TimeLimitError(message, result)
    return result
