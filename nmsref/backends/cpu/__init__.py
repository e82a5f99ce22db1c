"""The `numba` backend. Each image goes through select, suppress (which ranks and indexes), merge and gather."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from nmsref.backends.base import Backend, round_down
from nmsref.backends.cpu.groups import as_groups
from nmsref.backends.cpu.pipeline import detect_planes, detect_planes_multi_label, detect_rows
from nmsref.backends.cpu.pool import spread, thread_count
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.rotated import suppress_rotated
from nmsref.backends.cpu.select import select_planes, select_planes_multi_label, select_rows
from nmsref.backends.cpu.soft import soften
from nmsref.backends.cpu.stages import NO_CLASSES, Plan, Result, detect_in_bands, detect_in_stages
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.table import Comparison
from nmsref.errors import BackendError
from nmsref.options import FEATURES, OVERLAPS, Options

BYTES_PER_THREAD = 4 << 20
"""Less input than this is read before another thread would have woken."""
HUGE_IMAGE = 4
"""Sharing out one image also takes joining its parts, so each must be this many times larger."""

FLOOD = 1 << 18
SCORES_PER_CANDIDATE = 16
"""Candidates are a flood if they are more than `FLOOD`, and more than one for this many scores."""

Batch = tuple[list[np.ndarray], list[np.ndarray]]

_FLOAT32 = np.dtype(np.float32)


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

    def nms(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None, overlap: str = "iou"
    ) -> np.ndarray:
        if len(scores) > INDEX_MASK or not (boxes.flags.carray and scores.flags.carray):
            boxes, scores = _readable(boxes, scores)
        dtype, groups = boxes.dtype, NO_CLASSES if classes is None else as_groups(classes)
        comparison = _comparison(overlap, iou_thres, dtype)
        return suppress[dtype, scores.dtype](boxes, scores, groups, comparison, INDEX_MASK, INDEX_MASK)

    def nms_rotated(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float) -> np.ndarray:
        boxes, scores = _readable(boxes.astype(np.float64, copy=False), scores)
        return suppress_rotated[scores.dtype](boxes, scores, NO_CLASSES, iou_thres, False, INDEX_MASK, INDEX_MASK)

    def soft_nms(
        self, boxes: np.ndarray, scores: np.ndarray, method: str, sigma: float, iou_thres: float, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        settings = (
            _comparison("iou", iou_thres, boxes.dtype),
            (method == "gaussian", sigma, floor),
            INDEX_MASK,
            INDEX_MASK,
        )
        return soften[boxes.dtype, scores.dtype](*_readable(boxes, scores), NO_CLASSES, *settings)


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
    most = _most_at_once(row_count * class_count, options)
    selection = options.first_class_column, options.conf_thres, options.multi_label, options.conf_thres, most
    staged = options.merge or bool(set(options.features) - {"overlap"})
    return Plan(planar, *kernels, options.listed(class_count).astype(np.int64), selection, suppression, staged)


def _most_at_once(score_count: int, options: Options) -> int:
    """The number of candidates past which they are taken in bands. That saves memory only if a cap leaves some out."""
    capped = options.max_nms is not None or (options.max_det is not None and not options.merge)
    return max(FLOOD, score_count // SCORES_PER_CANDIDATE) if options.multi_label and capped else INDEX_MASK


def _detect(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    image = _dense(image)
    if plan.staged or (threads > 1 and thread_count() > 1):
        return detect_in_stages(image, plan, options, max(1, min(threads, thread_count())))
    detections, rows, fits = plan.detect[image.dtype](image, plan.listed, plan.selection, plan.suppression, options.nm)
    return (detections, rows) if fits else detect_in_bands(image, plan, options)


def _dense(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
