"""The front end for backends that only wrap someone's box-level NMS: everything else is done here, in NumPy."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nmsref.backends.base import Backend
from nmsref.errors import BackendError
from nmsref.options import Options


class WrappingBackend(Backend):
    """Implement `suppress`, and get every option but `merge`."""

    @abstractmethod
    def suppress(self, boxes: np.ndarray, iou_thres: float) -> np.ndarray:
        """Rules 9 and 10 on two or more corner boxes (n, 4) of one class, best first -> the positions kept."""

    @np.errstate(all="ignore")
    def detect(self, prediction: np.ndarray, options: Options) -> tuple[list[np.ndarray], list[np.ndarray]]:
        if options.merge:
            raise BackendError(f"{type(self).__name__} lacks merge; the numba backend has it")
        detections, input_rows = [], []
        for image in prediction:
            found, rows = _select(image.T if options.layout == "yolov8" else image, options)
            boxes, classes = found[:, :4], None if options.agnostic else found[:, 5]
            if options.class_offset and not options.agnostic:
                boxes, classes = boxes + found[:, 5:6] * options.class_offset, None
            kept = self._keep(boxes, found[:, 4], options.iou_thres, classes, options.max_nms)[: options.max_det]
            detections.append(found[kept])
            input_rows.append(rows[kept])
        return detections, input_rows

    @np.errstate(all="ignore")
    def nms(self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None) -> np.ndarray:
        return self._keep(boxes, scores, iou_thres, classes, int(np.count_nonzero(~np.isnan(scores))))

    def _keep(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None, max_nms: int | None
    ) -> np.ndarray:
        ranked = np.argsort(-scores, kind="stable")[:max_nms]
        groups = [np.arange(len(ranked))]
        if classes is not None:
            by_class = np.argsort(classes[ranked], kind="stable")
            in_order = classes[ranked[by_class]]
            groups = np.split(by_class, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1)
        kept = [group[self.suppress(boxes[ranked[group]], iou_thres)] if len(group) > 1 else group for group in groups]
        return ranked[np.sort(np.concatenate(kept))]


def _select(table: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The candidates of one image as output rows, and the input row of each."""
    first = options.first_class_column
    class_count = table.shape[1] - first - options.nm
    best = table[:, 4] if first == 5 else np.fmax.reduce(table[:, 4 : 4 + class_count], axis=1)
    rows = np.flatnonzero(best > options.conf_thres)
    table = table[rows]
    values = table[:, 5:] * table[:, 4:5] if first == 5 else table[:, 4:]

    scores = values[:, :class_count]
    if options.multi_label:
        row, cls = np.divmod(np.flatnonzero(scores > options.conf_thres), class_count)
    else:
        row = np.flatnonzero(scores.max(axis=1) > options.conf_thres)
        cls = scores[row].argmax(axis=1)
    if options.classes is not None:
        listed = options.listed(class_count)[cls]
        row, cls = row[listed], cls[listed]

    centre, half = table[row, :2], table[row, 2:4] / 2
    columns = [centre - half, centre + half, scores[row, cls], cls.astype(table.dtype), values[row, class_count:]]
    return np.column_stack(columns), rows[row]
