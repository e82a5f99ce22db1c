"""The `numba` backend. Each image goes through select, suppress (which ranks and indexes), merge and gather."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nmsref.backends.base import Backend, round_down
from nmsref.backends.cpu.gather import gather
from nmsref.backends.cpu.jit import Kernel
from nmsref.backends.cpu.merge import merge
from nmsref.backends.cpu.pipeline import Result, Suppression, detect_planes, detect_planes_multi_label, detect_rows
from nmsref.backends.cpu.pool import spread, thread_count
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.select import Selection, select_planes, select_planes_multi_label, select_rows
from nmsref.backends.cpu.suppress import suppress
from nmsref.errors import BackendError
from nmsref.options import Options

BYTES_PER_THREAD = 4 << 20
"""Less input than this is read before another thread would have woken."""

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


class NumbaBackend(Backend):
    def __init__(self) -> None:
        # glibc gives freed memory back to the system until it has seen a block this large come and go. Without that,
        # each call faults its scratch space in again, which triples the time of a validation image.
        np.empty(24 << 20, np.uint8)

    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        if not prediction.flags.c_contiguous and options.layout != "yolov5" and prediction.mT[:1].flags.c_contiguous:
            other = "yolov8-rows" if options.layout == "yolov8" else "yolov8"  # A transposed view needs no copy.
            prediction, options = prediction.mT, options._replace(layout=other)
        plan = _plan(prediction.shape, prediction.dtype, options)
        threads = prediction.nbytes // BYTES_PER_THREAD
        if len(prediction) == 1:
            detections, rows = _detect(prediction[0], plan, options, threads // 4)
            return [detections], [rows]
        if not len(prediction):  # Compile all the same: this is how a caller warms up.
            _detect(np.zeros(prediction.shape[1:], prediction.dtype), plan, options, threads=1)
        results = spread(lambda image: _detect(image, plan, options, threads=1), list(prediction), threads)
        return [detections for detections, _ in results], [rows for _, rows in results]

    def nms(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None) -> np.ndarray:
        if len(scores) > INDEX_MASK:
            raise BackendError(f"the numba backend takes at most {INDEX_MASK} boxes, got {len(scores)}")
        dtype = boxes.dtype
        threshold = round_down(iou_thres) if dtype == _FLOAT32 else iou_thres
        groups = _NO_CLASSES if classes is None else _groups(classes)
        if not (boxes.flags.carray and scores.flags.carray):
            boxes, scores = _dense(boxes), _dense(scores)
        return suppress[dtype, scores.dtype](boxes, scores, groups, 0.0, threshold, INDEX_MASK, INDEX_MASK)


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
        0.0 if options.agnostic else float(options.class_offset),
        round_down(options.iou_thres) if dtype == _FLOAT32 else options.iou_thres,
        INDEX_MASK if options.max_nms is None else min(options.max_nms, INDEX_MASK),
        INDEX_MASK if options.max_det is None else min(options.max_det, INDEX_MASK),
    )
    selection = options.first_class_column, options.conf_thres, options.multi_label
    return Plan(planar, *kernels, options.listed(class_count).astype(np.int64), selection, suppression)


def _detect(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    if options.merge or (threads > 1 and thread_count() > 1):
        return _detect_in_stages(_dense(image), plan, options, max(1, min(threads, thread_count())))
    return plan.detect[image.dtype](_dense(image), plan.listed, plan.selection, plan.suppression, options.nm)


def _detect_in_stages(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    """The pipeline with room between its stages: to share out the rows of a huge image, and to merge."""
    dtype, row_count = image.dtype, options.head_size(image.shape)[0]
    shares = [(row_count * share // threads, row_count * (share + 1) // threads) for share in range(threads)]
    parts = spread(lambda share: plan.select[dtype](image, *share, plan.listed, plan.selection), shares, threads)
    boxes, scores, classes, rows = map(np.concatenate, zip(*parts, strict=True))

    agnostic, offset, threshold, max_nms, max_det = plan.suppression
    groups = _NO_CLASSES if agnostic else classes
    kept = suppress[dtype, dtype](boxes, scores, groups, offset, threshold, max_nms, max_det)
    weighted = options.layout == "yolov5"
    detections, rows = gather[dtype](image, plan.planar, weighted, options.nm, kept, boxes, scores, classes, rows)

    if options.merges(len(scores)):
        threshold = float(dtype.type(options.iou_thres)) if options.yolov5_quirks else threshold
        detections[:, :4], others = merge[dtype](boxes, scores, groups, offset, threshold, max_nms, kept)
        if options.redundant:
            return detections[others > 0], rows[others > 0]
    return detections, rows


def _dense(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _groups(classes: np.ndarray) -> np.ndarray:
    """Any integer classes as int32 that are not negative."""
    if not 0 <= np.bitwise_or.reduce(classes) <= INDEX_MASK:
        classes = np.unique(classes, return_inverse=True)[1]
    return classes.astype(np.int32)
