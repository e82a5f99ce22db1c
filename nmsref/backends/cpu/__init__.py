"""The `numba` backend. Each image goes through select, suppress (which ranks and indexes), merge and gather."""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise

import numpy as np

from nmsref.backends.base import Backend, round_down
from nmsref.backends.cpu.gather import gather
from nmsref.backends.cpu.merge import merge
from nmsref.backends.cpu.pool import spread, thread_count
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.select import Arrays, select_planes, select_planes_multi_label, select_rows
from nmsref.backends.cpu.suppress import suppress
from nmsref.errors import BackendError
from nmsref.options import Options

BYTES_PER_THREAD = 4 << 20
"""Less input than this is read before another thread would have woken."""

_NO_CLASSES = np.empty(0, np.int32)
_FLOAT32 = np.dtype(np.float32)


class NumbaBackend(Backend):
    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        threads = prediction.nbytes // BYTES_PER_THREAD
        if len(prediction) == 1:
            detections, rows = _detect(prediction[0], options, threads // 4)
            return [detections], [rows]
        results = spread(lambda image: _detect(image, options, 1), prediction, threads)
        return [detections for detections, _ in results], [rows for _, rows in results]

    def nms(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None) -> np.ndarray:
        if len(scores) > INDEX_MASK:
            raise BackendError(f"the numba backend takes at most {INDEX_MASK} boxes, got {len(scores)}")
        dtype = boxes.dtype
        threshold = round_down(iou_thres) if dtype == _FLOAT32 else iou_thres
        groups = _NO_CLASSES if classes is None else _groups(classes)
        return suppress[dtype, scores.dtype](_dense(boxes), _dense(scores), groups, 0.0, threshold, INDEX_MASK, INDEX_MASK)


def _detect(image: np.ndarray, options: Options, threads: int) -> tuple[np.ndarray, np.ndarray]:
    dtype, planar = image.dtype, options.layout == "yolov8"
    row_count, class_count = options.head_size(image.shape)
    if row_count * (class_count if options.multi_label else 1) > INDEX_MASK:
        raise BackendError(f"the numba backend takes at most {INDEX_MASK} possible candidates per image")
    if options.layout != "yolov5" and image.flags.f_contiguous:  # A transposed view is the other layout.
        image, planar = image.T, not planar
    image = _dense(image)

    listed = _listed(options.classes, class_count)
    if threads > 1 and thread_count() > 1:
        edges = np.linspace(0, row_count, min(threads, thread_count()) + 1, dtype=int).tolist()
        parts = spread(lambda rows: _select(image, planar, *rows, listed, options), list(pairwise(edges)), threads)
        boxes, scores, classes, rows = map(np.concatenate, zip(*parts, strict=True))
    else:
        boxes, scores, classes, rows = _select(image, planar, 0, row_count, listed, options)

    groups, offset = (_NO_CLASSES, 0.0) if options.agnostic else (classes, float(options.class_offset))
    threshold = round_down(options.iou_thres) if dtype == _FLOAT32 else options.iou_thres
    max_nms = INDEX_MASK if options.max_nms is None else min(options.max_nms, INDEX_MASK)
    max_det = INDEX_MASK if options.max_det is None else min(options.max_det, INDEX_MASK)
    kept = suppress[dtype, dtype](boxes, scores, groups, offset, threshold, max_nms, max_det)
    detections, kept_rows = gather[dtype](
        image, planar, options.layout == "yolov5", options.nm, kept, boxes, scores, classes, rows
    )

    if options.merge and options.merges(len(scores)):
        threshold = float(dtype.type(options.iou_thres)) if options.yolov5_quirks else threshold
        detections[:, :4], others = merge[dtype](boxes, scores, groups, offset, threshold, max_nms, kept)
        if options.redundant:
            return detections[others > 0], kept_rows[others > 0]
    return detections, kept_rows


def _select(image: np.ndarray, planar: bool, start: int, stop: int, listed: np.ndarray, options: Options) -> Arrays:
    if planar:
        kernel = select_planes_multi_label if options.multi_label else select_planes
        return kernel[image.dtype](image, start, stop, listed, options.conf_thres)
    first = options.first_class_column
    return select_rows[image.dtype](image, start, stop, first, listed, options.conf_thres, options.multi_label)


def _dense(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


@lru_cache(64)
def _listed(classes: tuple[int, ...] | None, class_count: int) -> np.ndarray:
    if classes is None:
        return np.ones(class_count, np.uint8)
    return np.isin(np.arange(class_count), [cls for cls in classes if cls < class_count]).astype(np.uint8)


def _groups(classes: np.ndarray) -> np.ndarray:
    """Any integer classes as int32 that are not negative."""
    if not 0 <= np.bitwise_or.reduce(classes) <= INDEX_MASK:
        classes = np.unique(classes, return_inverse=True)[1]
    return classes.astype(np.int32)
