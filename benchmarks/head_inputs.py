"""Inputs for heads.py: decoded heads of a 640-pixel COCO detector, real or synthetic, and the same as raw maps.

`family` is "yolov5" or "yolov8". `data` is the folder of real heads, or None for those of `nmsref.scenes`.
Results are cached, so do not write to them.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nmsref
from nmsref import scenes
from nmsref.bench.workloads import WORKLOADS
from nmsref.heads.resize import fit
from nmsref.io import tensors

INPUT = 640
PICTURE = (1080, 1920)
FRAME = fit(PICTURE, (INPUT, INPUT), "letterbox")
CLASSES = 80
STRIDES = (8, 16, 32)
BINS = 16
ANCHORS = np.array(
    [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)], [(116, 90), (156, 198), (373, 326)]]
)
"""YOLOv5's stock anchors, for each stride."""
ANCHORS_PER_CELL = {"yolov5": 3, "yolov8": 1}
MASKS = 10
PROTOTYPES = 32

REAL_HEADS = {"yolov5": ["yolov5n_*"], "yolov8": ["yolov8n_*", "yolo11n-int8_*"]}
SYNTHETIC_HEADS = {"yolov5": "photo", "yolov8": "photo-yolov8"}
FAINT = 0.001
"""The lowest threshold that is timed. A row under it is background."""
LOWEST_LOGIT = -20
STRAY_SHARE = 1e-3
"""How much of a side's probability is spread over all bins, beside the two that place it."""
BIN_OFFSET = 7
"""Softmax ignores it. It puts the best bin's logit where a model's is."""


class Maps(NamedTuple):
    head: nmsref.Head
    inputs: list[list[np.ndarray]]
    """For each picture, the model's outputs by rising stride. YOLOv8 has a box map and a class map for each, and for
    "segment" a map of coefficients too, with the prototypes last of all."""


@cache
def decoded(family, data=None):
    """Four or more float32 predictions: (1, 25200, 85) for "yolov5", and (1, 84, 8400) for "yolov8"."""
    if data is None:
        return [prediction for (prediction,) in WORKLOADS[SYNTHETIC_HEADS[family]]().inputs]
    paths = [path for pattern in REAL_HEADS[family] for path in sorted(Path(data, "heads").glob(pattern))]
    if not paths:
        raise FileNotFoundError(f"{Path(data, 'heads')} has no {' or '.join(REAL_HEADS[family])}")
    return [np.ascontiguousarray(tensors.read_prediction(path, layout=family)) for path in paths]


@cache
def maps(family, dtype="int8", channels_last=False, data=None):
    """The heads of `decoded` as they were before decoding. `dtype` is "int8" or a floating-point type."""
    undecode = _yolov5_maps if family == "yolov5" else _yolov8_maps
    rng = np.random.default_rng(0)
    inputs = [undecode(rng, table) for table in _tables(family, data)]
    described = {"anchors": ANCHORS.tolist()} if family == "yolov5" else {}
    return _stored(f"{family}-maps", inputs, dtype, channels_last, described)


@cache
def segment_maps(dtype="float32", channels_last=False, data=None):
    """YOLOv8 maps with made-up masks. At `conf_thres=0.25` each has `MASKS` or more detections inside `PICTURE`."""
    rng, inputs = np.random.default_rng(0), []
    for table in _tables("yolov8", data):
        detection_maps, outputs = _yolov8_maps(rng, _with_enough_objects(table)), []
        for box, scores in zip(detection_maps[::2], detection_maps[1::2], strict=True):
            outputs += [box, scores, rng.normal(0, 1, (*box.shape[:2], PROTOTYPES))]
        inputs.append([*outputs, _prototypes(rng)])
    return _stored("yolov8-maps", inputs, dtype, channels_last, {"task": "segment"})


def column_slices(kept, columns, data=None):
    """Views `[..., :kept]` of YOLOv5 heads that have `columns` columns: any past the classes are mask coefficients."""
    rng, views = np.random.default_rng(0), []
    for prediction in decoded("yolov5", data):
        extras = rng.standard_normal((*prediction.shape[:2], columns - prediction.shape[2]), np.float32)
        views.append(np.concatenate([prediction, extras], axis=2)[..., :kept])
    return views


def class_thresholds(conf_thres):
    """One for each class, on both sides of `conf_thres`, so that about as many candidates pass."""
    return (conf_thres * np.random.default_rng(0).uniform(0.8, 1.2, CLASSES)).tolist()


def labels(count=7):
    """The `labels` of one image. A COCO picture has about seven."""
    rng = np.random.default_rng(0)
    corners = scenes.clustered_boxes(rng, count, per_object=1, spacing=INPUT / count**0.5)[0]
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    return [np.column_stack([rng.integers(CLASSES, size=count), centres, sizes]).astype(np.float32)]


@cache
def _tables(family, data):
    """Each head as rows, counted by stride, y, x and then anchor. The real YOLOv5 heads come in that order."""
    tables = [prediction[0] if family == "yolov5" else prediction[0].T for prediction in decoded(family, data)]
    return tables if data else [_seated(family, table) for table in tables]


def _by_stride(family, rows):
    """For each stride, a view of its part of `rows`, as (height, width, anchors, ...)."""
    shapes = [(INPUT // stride, INPUT // stride, ANCHORS_PER_CELL[family]) for stride in STRIDES]
    parts = np.split(rows, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(*shape, *rows.shape[1:]) for part, shape in zip(parts, shapes, strict=True)]


def _cells(stride):
    """The x and y of each cell, (height, width, 2)."""
    return np.stack(np.meshgrid(np.arange(INPUT // stride), np.arange(INPUT // stride)), axis=-1)


def _seated(family, table):
    """A synthetic head's rows lie anywhere. Move each that may pass to the free cell nearest to its box's centre."""
    strength = table[:, 4] if family == "yolov5" else table[:, 4:].max(axis=1)
    best_first = np.argsort(-strength)
    active = best_first[: np.count_nonzero(strength > FAINT)]
    seats = np.full(len(table), -1)
    levels = _by_stride(family, seats)
    middles = [(_cells(stride) + 0.5) * stride for stride in STRIDES]
    for row in active:
        # As in a model, a box goes to the finest stride at which it spans at most eight cells.
        level = min(np.searchsorted(STRIDES, table[row, 2:4].max() / 8), len(STRIDES) - 1)
        across, down = np.moveaxis(middles[level] - table[row, :2], -1, 0)
        distance = np.where(levels[level] < 0, (across**2 + down**2)[..., None], np.inf)
        levels[level].flat[distance.argmin()] = row
    seats[seats < 0] = np.setdiff1d(best_first, seats)
    return table[seats]


def _with_enough_objects(table):
    """A YOLOv8 head in which nothing is centred in the letterbox's padding, and the best `MASKS` objects are sure."""
    table = table.copy()
    table[(table[:, 1] < FRAME.pad_y) | (table[:, 1] > INPUT - FRAME.pad_y), 4:] = 0
    options = {"layout": "yolov8-rows", "max_det": MASKS, "return_index": True, "backend": "reference"}
    [found], [rows] = nmsref.non_max_suppression(table[None], FAINT, **options)
    table[rows, 4 + found[:, 5].astype(int)] = np.linspace(0.98, 0.9, len(rows))
    return table


def _logit(share):
    least = np.exp(LOWEST_LOGIT)
    share = share.astype(np.float64).clip(least, 1 - least)
    return np.log(share / (1 - share))


def _yolov5_maps(rng, table):
    """For each stride, (height, width, anchors * 85)."""
    # The real files have only the objectness of background rows, so those borrow the classes of other rows.
    table, blank = table.copy(), ~table[:, 5:].any(axis=1)
    table[blank, 5:] = rng.choice(table[~blank, 5:], blank.sum())
    outputs = []
    for stride, anchors, rows in zip(STRIDES, ANCHORS, _by_stride("yolov5", table), strict=True):
        centre = (rows[..., :2] / stride - _cells(stride)[:, :, None] + 0.5) / 2
        size = np.sqrt(rows[..., 2:4] / anchors) / 2
        box = _logit(np.concatenate([centre, size], axis=-1).clip(0.01, 0.99))
        box = np.where(rows[..., 4:5] > FAINT, box, rng.normal(0, 0.5, box.shape))
        outputs.append(np.concatenate([box, _logit(rows[..., 4:])], axis=-1).reshape(*rows.shape[:2], -1))
    return outputs


def _yolov8_maps(rng, table):
    """For each stride, (height, width, 4 * bins) and (height, width, classes)."""
    outputs = []
    for stride, rows in zip(STRIDES, _by_stride("yolov8", table), strict=True):
        rows = rows[:, :, 0]
        offset, half = rows[..., :2] / stride - (_cells(stride) + 0.5), rows[..., 2:4] / stride / 2
        sides = np.concatenate([half - offset, half + offset], axis=-1)
        outputs += [_bin_logits(rng, sides).reshape(*rows.shape[:2], -1), _logit(rows[..., 4:])]
    return outputs


def _bin_logits(rng, sides):
    """Logits whose softmax has the mean `sides`, or the nearest that the bins allow."""
    bins = np.arange(BINS)
    stray = rng.uniform(0.1, 1, (*sides.shape, BINS))
    stray *= STRAY_SHARE / stray.sum(axis=-1, keepdims=True)
    peak = ((sides - stray @ bins) / (1 - STRAY_SHARE)).clip(0, BINS - 1)
    two_nearest = np.maximum(1 - np.abs(bins - peak[..., None]), 0)
    return np.log((1 - STRAY_SHARE) * two_nearest + stray) + BIN_OFFSET


def _prototypes(rng):
    """Plane waves about as long as an object is wide, with a little noise: (160, 160, prototypes)."""
    phases = _cells(stride=4) @ rng.normal(0, 0.12, (2, PROTOTYPES)) + rng.uniform(0, 2 * np.pi, PROTOTYPES)
    return np.sin(phases) + rng.normal(0, 0.05, phases.shape)


def _stored(layout, inputs, dtype, channels_last, described):
    """`Maps` from outputs that are (height, width, channels). Each output's codes span its range over all inputs."""
    columns, scales, zero_points = [], [], []
    for outputs in zip(*inputs, strict=True):
        values = np.stack(outputs)
        if dtype == "int8":
            scales.append(float(np.float32(np.ptp(values) / 255)))
            zero_points.append(-128 - round(values.min() / scales[-1]))
            values = ((values / scales[-1]).round() + zero_points[-1]).clip(-128, 127)
        values = values if channels_last else values.transpose(0, 3, 1, 2)
        columns.append([np.array(output[None], dtype, order="C") for output in values])
    if dtype == "int8":
        described = described | {"scale": scales, "zero_point": zero_points}
    head = nmsref.Head(layout, num_classes=CLASSES, channels_last=channels_last, **described)
    return Maps(head, [list(outputs) for outputs in zip(*columns, strict=True)])
