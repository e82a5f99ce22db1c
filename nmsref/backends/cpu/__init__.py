"""The `numba` backend. Each image goes through select, suppress (which ranks and indexes), merge and gather."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nmsref.backends.base import Backend, round_down
from nmsref.backends.cpu.gather import gather
from nmsref.backends.cpu.groups import as_groups
from nmsref.backends.cpu.jit import Kernel
from nmsref.backends.cpu.merge import merge
from nmsref.backends.cpu.pipeline import Result, Suppression, detect_planes, detect_planes_multi_label, detect_rows
from nmsref.backends.cpu.pool import spread, thread_count
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.rotated import suppress_rotated
from nmsref.backends.cpu.select import Selection, select_planes, select_planes_multi_label, select_rows
from nmsref.backends.cpu.soft import soften
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.table import Comparison
from nmsref.errors import BackendError
from nmsref.options import FEATURES, OVERLAPS, Options

BYTES_PER_THREAD = 4 << 20
"""Less input than this is read before another thread would have woken."""
HUGE_IMAGE = 4
"""Sharing out one image also takes joining its parts, so each must be this many times larger."""

Batch = tuple[list[np.ndarray], list[np.ndarray]]

_NO_CLASSES = np.empty(0, np.int32)
_FLOAT32 = np.dtype(np.float32)


class Plan(NamedTuple):
    """The kernels and their arguments for one shape, dtype and set of options."""

    planar: bool
    select: Kernel
    detect: Kernel
    listed: np.ndarray
    selection: Selection
    suppression: Suppression
    staged: bool
    """Whether the options need more than the one-call pipeline has."""


class NumbaBackend(Backend):
    features = FEATURES

    def __init__(self) -> None:
        # glibc gives freed memory back to the system until it has seen a block this large come and go. Without that,
        # each call faults its scratch space in again, which triples the time of a validation image.
        np.empty(24 << 20, np.uint8)

    def detect(self, prediction: np.ndarray, options: Options) -> Batch:
        if not prediction.flags.c_contiguous and options.layout != "yolov5" and prediction.mT[:1].flags.c_contiguous:
            other = "yolov8-rows" if options.layout == "yolov8" else "yolov8"  # A transposed view needs no copy.
            prediction, options = prediction.mT, options._replace(layout=other)
        plan = _plan(prediction.shape, prediction.dtype, options)
        threads = prediction.nbytes // BYTES_PER_THREAD
        if len(prediction) == 1:
            detections, rows = _detect(prediction[0], plan, options, threads // HUGE_IMAGE)
            return [detections], [rows]
        if not len(prediction):  # Compile all the same: this is how a caller warms up.
            _detect(np.zeros(prediction.shape[1:], prediction.dtype), plan, options, threads=1)
        results = spread(lambda image: _detect(image, plan, options, threads=1), list(prediction), threads)
        return [detections for detections, _ in results], [rows for _, rows in results]

    def prepare(self, shape: tuple[int, ...], dtype: np.dtype, options: Options) -> Callable[[np.ndarray], Batch]:
        _, _, kernels, listed, selection, suppression, staged = _plan(shape, dtype, options)
        if staged or shape[0] != 1 or math.prod(shape) * dtype.itemsize >= 2 * HUGE_IMAGE * BYTES_PER_THREAD:
            return super().prepare(shape, dtype, options)
        nm = options.nm

        def detect_one(prediction: np.ndarray) -> Batch:
            if not prediction.flags.carray:
                return self.detect(prediction, options)
            detections, rows = kernels[dtype](prediction[0], listed, selection, suppression, nm)
            return [detections], [rows]

        return detect_one

    def nms(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None, overlap: str = "iou"
    ) -> np.ndarray:
        if len(scores) > INDEX_MASK or not (boxes.flags.carray and scores.flags.carray):
            boxes, scores = _readable(boxes, scores)
        dtype, groups = boxes.dtype, _NO_CLASSES if classes is None else as_groups(classes)
        comparison = _comparison(overlap, iou_thres, dtype)
        return suppress[dtype, scores.dtype](boxes, scores, groups, comparison, INDEX_MASK, INDEX_MASK)

    def nms_rotated(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> np.ndarray:
        boxes, scores = _readable(boxes.astype(np.float64, copy=False), scores)
        return suppress_rotated[scores.dtype](boxes, scores, _NO_CLASSES, iou_thres, False, INDEX_MASK, INDEX_MASK)

    def soft_nms(
        self, boxes: np.ndarray, scores: np.ndarray, method: str, sigma: float, iou_thres: float, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        settings = (
            _comparison("iou", iou_thres, boxes.dtype),
            (method == "gaussian", sigma, floor),
            INDEX_MASK,
            INDEX_MASK,
        )
        return soften[boxes.dtype, scores.dtype](*_readable(boxes, scores), _NO_CLASSES, *settings)


def _readable(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(scores) > INDEX_MASK:
        raise BackendError(f"the numba backend takes at most {INDEX_MASK} boxes, got {len(scores)}")
    return _dense(boxes), _dense(scores)


@lru_cache(64)
def _comparison(overlap: str, iou_thres: float, dtype: np.dtype, offset: int = 0) -> Comparison:
    return OVERLAPS.index(overlap), round_down(iou_thres) if dtype == _FLOAT32 else iou_thres, float(offset)


@lru_cache(64)
def _plan(shape: tuple[int, ...], dtype: np.dtype, options: Options) -> Plan:
    row_count, class_count = options.head_size(shape)
    if row_count * (class_count if options.multi_label else 1) > INDEX_MASK:
        raise BackendError(f"the numba backend takes at most {INDEX_MASK} possible candidates per image")
    planar = options.layout == "yolov8"
    if not planar:
        kernels = select_rows, detect_rows
    elif options.multi_label:
        kernels = select_planes_multi_label, detect_planes_multi_label
    else:
        kernels = select_planes, detect_planes
    suppression = (
        options.agnostic,
        _comparison(options.overlap, options.iou_thres, dtype, 0 if options.agnostic else options.class_offset),
        INDEX_MASK if options.max_nms is None else min(options.max_nms, INDEX_MASK),
        INDEX_MASK if options.max_det is None else min(options.max_det, INDEX_MASK),
    )
    selection = options.first_class_column, options.conf_thres, options.multi_label
    staged = options.merge or bool(set(options.features) - {"overlap"})
    return Plan(planar, *kernels, options.listed(class_count).astype(np.int64), selection, suppression, staged)


def _detect(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    if plan.staged or (threads > 1 and thread_count() > 1):
        return _detect_in_stages(_dense(image), plan, options, max(1, min(threads, thread_count())))
    return plan.detect[image.dtype](_dense(image), plan.listed, plan.selection, plan.suppression, options.nm)


def _detect_in_stages(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    """The pipeline with room between its stages: to share out the rows of a huge image, and for the variants."""
    dtype, row_count = image.dtype, options.head_size(image.shape)[0]
    shares = [(row_count * share // threads, row_count * (share + 1) // threads) for share in range(threads)]
    parts = spread(lambda share: plan.select[dtype](image, *share, plan.listed, plan.selection), shares, threads)
    boxes, scores, classes, rows = parts[0] if threads == 1 else map(np.concatenate, zip(*parts, strict=True))
    if options.class_thres:
        passing = np.flatnonzero(scores > _by_class(options.class_thres, dtype).take(classes))
        boxes, scores, classes, rows = (each.take(passing, axis=0) for each in (boxes, scores, classes, rows))
    if options.corners:  # The select kernels took them for a centre and a size.
        boxes = np.ascontiguousarray((image.T if plan.planar else image)[rows, :4])

    agnostic, comparison, max_nms, max_det = plan.suppression
    groups = _by_class(options.class_groups, np.int32).take(classes) if options.class_groups else classes
    groups, final = _NO_CLASSES if agnostic else groups, None
    if options.rotated:
        shapes = (image.T if plan.planar else image)[rows[:, None], [0, 1, 2, 3, -1]]
        boxes, compared = shapes[:, :4].copy(), shapes.astype(np.float64, order="C")
        if offset := comparison[2]:
            compared[:, :2], groups = shapes[:, :2] + groups[:, None].astype(dtype) * offset, _NO_CLASSES
        kept = suppress_rotated[dtype](
            compared, scores, groups, options.iou_thres, options.fast_rotated, max_nms, max_det
        )
    elif options.soft:
        decay = options.soft == "gaussian", options.sigma, options.conf_thres
        kept, final = soften[dtype, dtype](boxes, scores, groups, comparison, decay, max_nms, max_det)
    else:
        kept = suppress[dtype, dtype](boxes, scores, groups, comparison, max_nms, max_det)

    weighted = options.layout == "yolov5"
    detections, rows = gather[dtype](image, plan.planar, weighted, options.nm, kept, boxes, scores, classes, rows)
    if options.rotated:
        detections[:, -1] = shapes[kept, 4]
    if options.soft:
        detections[:, 4] = final
    if options.merges(len(scores)):
        if options.yolov5_quirks:
            comparison = comparison[0], float(dtype.type(options.iou_thres)), comparison[2]
        detections[:, :4], others = merge[dtype](boxes, scores, groups, comparison, max_nms, kept)
        if options.redundant:
            return detections[others > 0], rows[others > 0]
    return detections, rows


@lru_cache(16)
def _by_class(values: tuple[float, ...], dtype: np.dtype) -> np.ndarray:
    return np.array(values, dtype)


def _dense(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
