"""The front end for backends that only wrap someone's box-level NMS: everything else is done here, in NumPy."""

from __future__ import annotations

from abc import abstractmethod
from itertools import pairwise

import numpy as np

from nmsref.backends.base import Backend
from nmsref.errors import BackendError
from nmsref.options import Options

FIRST_ROUND = 8
"""With a cap, suppression is first tried on this many of the best candidates for each detection wanted."""


class WrappingBackend(Backend):
    """Implement `suppress`, and get every option."""

    features = ("corners",)

    @abstractmethod
    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        """Rules 9 and 10 on corner boxes (n, 4) of one class, best first -> the positions kept.

        There are at least two, and each has a positive, finite area.
        """

    def suppress_classes(self, boxes: np.ndarray, classes: np.ndarray, iou_thres: float) -> np.ndarray:
        """`suppress` within each class -> the positions kept, in any order. Override it if one call can do all."""
        by_class = np.argsort(classes, kind="stable")
        in_order, grouped = classes[by_class], boxes[by_class]
        edges = [0, *(np.flatnonzero(in_order[1:] != in_order[:-1]) + 1).tolist(), len(classes)]
        return np.concatenate(
            [
                by_class[start:stop][self.suppress(grouped[start:stop], iou_thres) if stop - start > 1 else slice(None)]
                for start, stop in pairwise(edges)
            ]
        )

    @np.errstate(all="ignore")
    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        self._check(prediction)
        results = [self._detect(options.rows_layout.as_rows(image), options) for image in prediction]
        return [detections for detections, _ in results], [rows for _, rows in results]

    @np.errstate(all="ignore")
    def nms(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None) -> np.ndarray:
        self._check(boxes)
        return self._keep(boxes, classes, _rank(scores)[: np.count_nonzero(scores == scores)], iou_thres)

    def _check(self, array: np.ndarray) -> None:
        if array.dtype != np.float32 and "float64" not in self.dtypes:
            raise BackendError(f"{type(self).__name__} does not take float64: convert to float32, or use numba")

    def _detect(self, table: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
        found, rows = _select(table, options)
        boxes, classes = found[:, :4], None if options.agnostic else found[:, 5]
        if options.class_offset and not options.agnostic:
            boxes, classes = boxes + found[:, 5:6] * options.class_offset, None
        ranked = _rank(found[:, 4])[: options.max_nms]

        depth = len(ranked) if options.max_det is None else FIRST_ROUND * options.max_det
        kept = self._keep(boxes, classes, ranked[:depth], options.iou_thres)
        while options.max_det and len(kept) < options.max_det and depth < len(ranked):
            depth *= 3
            kept = self._keep(boxes, classes, ranked[:depth], options.iou_thres)
        kept = kept[: options.max_det]

        detections = found[kept]
        if options.merges(len(found)):
            supported = _merge(found, boxes, classes, ranked, kept, options, detections)
            if options.redundant:
                return detections[supported], rows[kept[supported]]
        return detections, rows[kept]

    def _keep(self, boxes: np.ndarray, classes: np.ndarray | None, ranked: np.ndarray, iou_thres: float) -> np.ndarray:
        boxes = boxes.take(ranked, axis=0)
        width = boxes[:, 2] - boxes[:, 0]
        area = width * (boxes[:, 3] - boxes[:, 1])
        stays = ~((width > 0) & (area > 0) & (area < np.inf))  # Libraries disagree on these; they overlap nothing.
        solid = np.flatnonzero(~stays)
        if len(solid) < 2:
            return ranked
        boxes = boxes if len(solid) == len(boxes) else boxes[solid]
        if classes is None:
            stays[solid[self.suppress(boxes, iou_thres)]] = True
        else:
            stays[solid[self.suppress_classes(boxes, classes[ranked[solid]], iou_thres)]] = True
        return ranked[stays]


def _rank(scores: np.ndarray) -> np.ndarray:
    """Best first, NaN last. NumPy's unstable sort is much the quicker, and will do if nothing ties."""
    ranked = np.argsort(-scores) if len(scores) > 500 else None
    if ranked is None or not (np.diff(scores[ranked]) < 0).all():
        return np.argsort(-scores, kind="stable")
    return ranked


def _select(table: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The candidates of one image as output rows, and the input row of each."""
    first, has_objectness = options.first_class_column, options.rows_layout.has_objectness
    class_count = table.shape[1] - first - options.nm
    best = table[:, 4] if has_objectness else np.fmax.reduce(table[:, 4 : 4 + class_count], axis=1)
    rows = np.flatnonzero(best > options.conf_thres)
    table = table[rows]
    scores, extras = table[:, first : first + class_count], table[:, first + class_count :]
    if has_objectness:
        scores = scores * table[:, 4:5]
        if options.weighted_extras:
            extras = extras * table[:, 4:5]

    if options.multi_label:
        row, cls = np.divmod(np.flatnonzero(scores > options.conf_thres), class_count)
    else:
        cls = scores.argmax(axis=1)
        row = np.flatnonzero(scores[np.arange(len(cls)), cls] > options.conf_thres)
        cls = cls[row]
    if options.classes is not None:
        listed = options.listed(class_count)[cls]
        row, cls = row[listed], cls[listed]

    found, box = np.empty((len(row), 6 + options.nm), table.dtype), table[row, :4]
    if options.corners:
        found[:, :4] = box
    else:
        half = box[:, 2:] / 2
        found[:, :2], found[:, 2:4] = box[:, :2] - half, box[:, :2] + half
    found[:, 4], found[:, 5] = scores[row, cls], cls
    if options.nm:
        found[:, 6:] = extras[row]
    return found, rows[row]


def _merge(
    found: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray | None,
    ranked: np.ndarray,
    kept: np.ndarray,
    options: Options,
    detections: np.ndarray,
) -> np.ndarray:
    """Write the merged boxes into `detections` -> whether any other candidate went into each."""
    from nmsref.backends.overlap import IOU, overlap

    threshold = (found.dtype.type if options.yolov5_quirks else np.float64)(options.iou_thres)
    corners, supported = tuple(boxes[ranked].T), np.zeros(len(kept), bool)
    for slot, winner in enumerate(kept):
        near = (overlap(IOU, tuple(boxes[winner]), corners) > threshold) & (
            classes is None or classes[ranked] == classes[winner]
        )
        members = found[ranked[near | (ranked == winner)]].astype(np.float64)
        mean = np.average(members[:, :4], axis=0, weights=members[:, 4])
        supported[slot] = len(members) > 1
        if supported[slot] and np.isfinite(mean).all():
            detections[slot, :4] = mean
    return supported
