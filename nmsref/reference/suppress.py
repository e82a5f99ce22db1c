"""The rules of docs/rules.md in plain NumPy, written to be read and ported.

Everything is computed in the dtype of the input, float32 or float64, one rounding per operation (rule 1).
No backend shares this arithmetic, so agreement with it is evidence. Rules from 15 on are the variants
(docs/variants.md); a port of plain NMS can pass over them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nmsref.options import Options
from nmsref.reference.variants import fast_suppress, polygon_iou, soften


class Candidates(NamedTuple):
    """Scored boxes of one image; entry i of each array belongs to candidate i."""

    boxes: np.ndarray  # (n, 4) x1, y1, x2, y2
    scores: np.ndarray  # (n,)
    classes: np.ndarray  # (n,) int64
    extras: np.ndarray  # (n, nm)
    rows: np.ndarray  # (n,) int64, the input row

    def take(self, index: np.ndarray) -> Candidates:
        return Candidates(*(field[index] for field in self))


@np.errstate(all="ignore")
def detect(image: np.ndarray, options: Options, labels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """One image of a prediction -> its detections, (n, 6 + nm), and the input row of each, (n,)."""
    found = candidates(image, options, labels)
    best = order(found.scores)[: options.max_nms]  # rule 8
    ranked = found.take(np.sort(best) if options.soft else best)  # Soft suppression finds its own order.
    boxes, groups = separate_classes(ranked, options)
    measure = polygon_iou if options.rotated else MEASURES[options.overlap]
    if options.soft:  # rule 20
        decay = options.soft, options.sigma, options.iou_thres, options.conf_thres
        kept, scores = soften(boxes, ranked.scores, groups, measure, *decay, options.max_det)
    elif options.fast_rotated:  # rule 19
        kept = fast_suppress(boxes, groups, options.iou_thres)[: options.max_det]
    else:
        kept = suppress(boxes, groups, options.iou_thres, options.max_det, measure)  # rules 10 and 11
    result = ranked.take(kept)._replace(scores=scores) if options.soft else ranked.take(kept)
    if options.merges(len(found.scores)):  # rule 12
        merged, supported = merge(ranked, kept, options)
        result = result._replace(boxes=merged)
        if options.redundant:
            result = result.take(supported)
    columns = [result.boxes[:, :4], result.scores, result.classes.astype(image.dtype), result.extras]  # rule 13
    return np.column_stack(columns), result.rows


@np.errstate(all="ignore")
def nms(
    boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None = None, overlap: str = "iou"
) -> np.ndarray:
    """Rules 8 to 10 on corner boxes -> the indices kept, best first. A NaN score is never selected."""
    ranked = order(scores)
    ranked = ranked[~np.isnan(scores[ranked])]
    groups = np.zeros(len(ranked)) if classes is None else classes[ranked]
    return ranked[suppress(boxes[ranked], groups, iou_thres, None, MEASURES[overlap])]


@np.errstate(all="ignore")
def candidates(image: np.ndarray, options: Options, labels: np.ndarray | None = None) -> Candidates:
    """Rules 2 to 7: the candidates of one image, in row then class order."""
    table, has_objectness = options.rows_layout.as_rows(image), options.rows_layout.has_objectness
    if not has_objectness:
        table = np.insert(table, 4, 1, axis=1)  # With no objectness, rule 4 multiplies by 1.
    class_count = table.shape[1] - 5 - options.nm
    conf_thres = table.dtype.type(options.conf_thres)

    if labels is not None:  # rule 3
        labels = labels.astype(np.float32) if options.yolov5_quirks else labels
        added = np.zeros((len(labels), table.shape[1]), table.dtype)
        added[:, :4] = labels[:, 1:]
        added[:, 4] = 1
        added[np.arange(len(labels)), 5 + labels[:, 0].astype(int)] = 1
        table = np.concatenate([table, added])

    rows = np.flatnonzero((table[:, 4] > conf_thres) | (not has_objectness))  # rule 2
    table = table[rows]

    scores = table[:, 5 : 5 + class_count] * table[:, 4:5]  # rule 4
    extras = table[:, 5 + class_count :]
    if options.weighted_extras:
        extras = extras * table[:, 4:5]

    centre, half = table[:, :2], table[:, 2:4] / 2  # rule 5
    boxes = table[:, :4] if options.corners else np.concatenate([centre - half, centre + half], axis=1)
    if options.rotated:  # rule 18
        extras[:, -1] = table[:, -1]
        boxes = table[:, [0, 1, 2, 3, -1]]

    if options.multi_label:  # rule 6
        row, cls = np.nonzero(scores > conf_thres)
    else:
        best = scores.argmax(axis=1)  # The first maximum; a NaN counts as one, and then fails the threshold.
        row = np.flatnonzero(scores[np.arange(len(scores)), best] > conf_thres)
        cls = best[row]
    found = Candidates(boxes[row], scores[row, cls], cls, extras[row], rows[row])

    if options.class_thres:  # rule 16
        found = found.take(found.scores > np.array(options.class_thres, table.dtype)[found.classes])
    if options.classes is not None:  # rule 7
        found = found.take(np.isin(found.classes, options.classes))
    return found


def order(scores: np.ndarray) -> np.ndarray:
    """Rule 8: highest score first; equal scores stay in candidate order."""
    return np.argsort(-scores, kind="stable")


def iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rule 9: the IoU of `box` (x1, y1, x2, y2 along its first axis) with each of `boxes`, (n, 4)."""
    intersection, area, areas = _areas(box, boxes)
    return intersection / ((area + areas) - intersection)


def _areas(box: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = np.maximum(np.minimum(box[2], boxes[:, 2]) - np.maximum(box[0], boxes[:, 0]), 0)
    height = np.maximum(np.minimum(box[3], boxes[:, 3]) - np.maximum(box[1], boxes[:, 1]), 0)
    area = (box[2] - box[0]) * (box[3] - box[1])
    return width * height, area, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def ios(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rule 15: the intersection over the smaller area."""
    intersection, area, areas = _areas(box, boxes)
    return np.where(np.isfinite(area + areas), intersection / np.minimum(area, areas), np.nan)


def diou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rule 15: IoU, less the squared distance between the centres over the squared diagonal of the box around both."""
    apart = (box[:2] + box[2:]) - (boxes[:, :2] + boxes[:, 2:])  # Twice the distance, so twice the diagonal.
    around = 2 * (np.maximum(box[2:], boxes[:, 2:]) - np.minimum(box[:2], boxes[:, :2]))
    return iou(box, boxes) - (apart * apart).sum(axis=1) / (around * around).sum(axis=1)


Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]
MEASURES: dict[str, Measure] = {"iou": iou, "ios": ios, "diou": diou, "polygon": polygon_iou}


def separate_classes(ranked: Candidates, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that suppression compares, and a group for each: only boxes of one group meet."""
    one_group = np.zeros_like(ranked.classes)
    if options.agnostic:
        return ranked.boxes, one_group
    groups = np.array(options.class_groups)[ranked.classes] if options.class_groups else ranked.classes  # rule 17
    if options.class_offset:
        offsets = groups.astype(ranked.boxes.dtype) * options.class_offset
        moving = np.array([1, 1, 0, 0, 0] if options.rotated else [1, 1, 1, 1], ranked.boxes.dtype)
        return ranked.boxes + offsets[:, None] * moving, one_group
    return ranked.boxes, groups


def suppress(
    boxes: np.ndarray, groups: np.ndarray, iou_thres: float, max_det: int | None = None, measure: Measure = iou
) -> np.ndarray:
    """Rules 10 and 11: greedy suppression of ranked boxes -> the positions kept."""
    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) != max_det:
        winner, rest = waiting[0], waiting[1:]
        kept.append(winner)
        overlaps = measure(boxes[winner], boxes[rest]).astype(np.float64) > iou_thres
        waiting = rest[~(overlaps & (groups[rest] == groups[winner]))]
    return np.array(kept, dtype=np.int64)


def merge(ranked: Candidates, kept: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Rule 12: each kept box's weighted mean, and whether any other candidate went into it."""
    boxes, groups = separate_classes(ranked, options)
    threshold = float(boxes.dtype.type(options.iou_thres)) if options.yolov5_quirks else options.iou_thres
    merged = ranked.boxes[kept]
    supported = np.zeros(len(kept), dtype=bool)
    for slot, winner in enumerate(kept):
        members = (MEASURES[options.overlap](boxes[winner], boxes).astype(np.float64) > threshold) & (
            groups == groups[winner]
        )
        members[winner] = True
        weights = ranked.scores[members].astype(np.float64)
        mean = (weights[:, None] * ranked.boxes[members]).sum(axis=0) / weights.sum()
        supported[slot] = members.sum() > 1
        if supported[slot] and np.isfinite(mean).all():
            merged[slot] = mean
    return merged, supported
