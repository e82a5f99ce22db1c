"""The public functions on boxes and scores: check the arguments, pick a backend, return the caller's type of array."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack, overload

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.arrays import Floats, Indices, NumpyLike, TensorT
from nmsref.backends.base import round_down
from nmsref.checks import check_choice, check_positive, check_threshold
from nmsref.integrations import torch_stand_ins
from nmsref.options import OVERLAPS, SOFT_METHODS, Overlap, SoftMethod

_CORNERS = "x1, y1, x2, y2"
_FLOAT32 = np.dtype(np.float32)
_PLAIN_FLOATS = frozenset({_FLOAT32, np.dtype(np.float64)})


@overload
def nms(
    boxes: NumpyLike, scores: Any, iou_threshold: float, *, backend: str = ..., overlap: Overlap = ...
) -> Indices: ...
@overload
def nms(
    boxes: TensorT, scores: Any, iou_threshold: float, *, backend: str = ..., overlap: Overlap = ...
) -> TensorT: ...
def nms(boxes: Any, scores: Any, iou_threshold: float, *, backend: str = "auto", overlap: Overlap = "iou") -> Any:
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
        and boxes.shape == (count := len(scores), 4)
        and type(iou_threshold) is float
        and 0.0 <= iou_threshold <= 1.0
        and backend == "auto"
    ):
        if overlap == "iou" and boxes.strides == (16, 4) and scores.strides == (4,):
            return dispatch.on_cpu().usual_nms((boxes, scores), count, round_down(iou_threshold))
        return dispatch.on_cpu().nms(boxes, scores, iou_threshold, None, check_choice("overlap", overlap, OVERLAPS))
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


@overload
def batched_nms(
    boxes: NumpyLike, scores: Any, idxs: Any, iou_threshold: float, *, backend: str = ..., overlap: Overlap = ...
) -> Indices: ...
@overload
def batched_nms(
    boxes: TensorT, scores: Any, idxs: Any, iou_threshold: float, *, backend: str = ..., overlap: Overlap = ...
) -> TensorT: ...
def batched_nms(
    boxes: Any, scores: Any, idxs: Any, iou_threshold: float, *, backend: str = "auto", overlap: Overlap = "iou"
) -> Any:
    """`nms` within each class, as `torchvision.ops.batched_nms`. `idxs` is (n,): the class of each box.

    Classes never meet, whatever the coordinates, and the result is ordered by score over all of them.
    """
    if not (type(boxes) is type(scores) is np.ndarray) and arrays.recorded(boxes, scores, idxs):
        settings = {"iou_threshold": iou_threshold, "backend": backend, "overlap": overlap}
        return torch_stand_ins().on_boxes("batched_nms", [boxes, scores, idxs], **settings)
    return _nms(boxes, scores, arrays.accept(idxs), iou_threshold, backend, overlap)


@overload
def nms_rotated(
    boxes: NumpyLike, scores: Any, iou_threshold: float, *, idxs: Any = ..., backend: str = ...
) -> Indices: ...
@overload
def nms_rotated(
    boxes: TensorT, scores: Any, iou_threshold: float, *, idxs: Any = ..., backend: str = ...
) -> TensorT: ...
def nms_rotated(boxes: Any, scores: Any, iou_threshold: float, *, idxs: Any = None, backend: str = "auto") -> Any:
    """`nms` for rotated boxes, (n, 5) as `cx, cy, w, h, radians`, by the IoU of their true outlines.

    With `idxs`, (n,) the class of each box, only boxes of one class meet.
    """
    if not (type(boxes) is type(scores) is np.ndarray) and arrays.recorded(boxes, scores):
        settings = {"iou_threshold": iou_threshold, "idxs": idxs, "backend": backend}
        return torch_stand_ins().on_boxes("nms_rotated", [boxes, scores], **settings)
    threshold = check_threshold("iou_threshold", iou_threshold)
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, "cx, cy, w, h, radians", backend, ("rotated",))
    return arrays.like(chosen.nms_rotated(given, scores, threshold, _classes(idxs, boxes, chosen)), boxes)


class SoftOptions(TypedDict, total=False):
    idxs: Any
    method: SoftMethod
    sigma: float
    iou_threshold: float
    score_threshold: float
    backend: str


@overload
def soft_nms(boxes: NumpyLike, scores: Any, **options: Unpack[SoftOptions]) -> tuple[Indices, Floats]: ...
@overload
def soft_nms(boxes: TensorT, scores: Any, **options: Unpack[SoftOptions]) -> tuple[TensorT, TensorT]: ...
def soft_nms(
    boxes: Any,
    scores: Any,
    *,
    idxs: Any = None,
    method: SoftMethod = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    backend: str = "auto",
) -> tuple[Any, Any]:
    """Soft suppression of corner boxes: each box picked lowers the scores of those that it overlaps.

    Args:
        boxes: (n, 4) floating-point `x1, y1, x2, y2`.
        scores: (n,) floating-point.
        idxs: (n,) the class of each box. If given, a box lowers only the scores of its own class.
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
        return torch_stand_ins().on_boxes("soft_nms", [boxes, scores], idxs=idxs, backend=backend, **given)
    settings = check_choice("method", method, SOFT_METHODS), check_positive("sigma", sigma)
    thresholds = check_threshold("iou_threshold", iou_threshold), check_threshold("score_threshold", score_threshold)
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, _CORNERS, backend, ("soft",))
    indices, decayed = chosen.soft_nms(given, scores, *settings, *thresholds, _classes(idxs, boxes, chosen))
    return arrays.like(indices, boxes), arrays.like(decayed, boxes)


def _nms(boxes: Any, scores: Any, idxs: Any | None, iou_threshold: float, backend: str, overlap: str) -> Any:
    threshold = check_threshold("iou_threshold", iou_threshold)
    variant = {} if overlap == "iou" else {"overlap": check_choice("overlap", overlap, OVERLAPS)}
    chosen, given, scores, boxes = _boxes_and_scores(boxes, scores, _CORNERS, backend, tuple(variant))
    return arrays.like(chosen.nms(given, scores, threshold, _classes(idxs, boxes, chosen), **variant), boxes)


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
        return dispatch.on_cpu(), boxes, scores, boxes
    chosen = dispatch.choose(backend, features, boxes, scores)
    return chosen, arrays.convert(boxes, chosen.arrays), _beside(scores, "scores", boxes, chosen), boxes


def _classes(idxs: Any | None, boxes: Any, chosen: backends.Backend) -> Any | None:
    """The class ids, if there are any, as the backend wants them."""
    return None if idxs is None else _beside(_class_ids(arrays.accept(idxs), len(boxes)), "idxs", boxes, chosen)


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
