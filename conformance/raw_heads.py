"""Seeded raw outputs for every layout, type, channel order and task, and what the reference makes of them.

A scene is a few objects. Cells near an object's centre see it, with nearly the same box, and all others score low.
Each layout's formula is inverted here, so that the boxes overlap as a model's do.
"""

import math
from typing import NamedTuple

import numpy as np

import nmsref
from nmsref import arrays, reference
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.resize import frames
from nmsref.options import complete, resolve_for_head
from nmsref.reference.decode import Image

DTYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int16", "uint16", "float64")
KINDS = [(name, task) for name, layout in LAYOUTS.items() for task in layout.tasks]
"""Every layout, with each task that it has."""


class Size(NamedTuple):
    input_size: tuple[int, int]
    classes: int
    objects: int
    strides: tuple[int, ...] = (8, 16, 32)
    anchors: int = 3
    bins: int = 16
    prototypes: int = 32
    keypoints: int = 17


TINY = Size((32, 48), classes=3, objects=3, strides=(8, 16), anchors=2, bins=4, prototypes=3, keypoints=2)
"""30 rows, or 60 with anchors."""
SMALL = Size((96, 128), classes=5, objects=6, prototypes=8, keypoints=5)
"""252 rows, or 756 with anchors."""
FULL = Size((640, 640), classes=80, objects=20)


class Raw(NamedTuple):
    head: nmsref.Head
    outputs: list


class Cells(NamedTuple):
    """What each cell of one stride predicts, decoded. Arrays are (images, anchors, height, width, channels)."""

    stride: int
    anchors: np.ndarray
    boxes: np.ndarray  # cx, cy, w, h
    objectness: np.ndarray  # logits
    scores: np.ndarray  # logits

    @property
    def xy(self):
        height, width = self.boxes.shape[2:4]
        return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)


def build(
    layout,
    task="detect",
    dtype="float32",
    *,
    channels_last=False,
    size=TINY,
    images=1,
    seed=0,
    split=None,
    logits=None,
    unit=None,
    one_bin=None,
):
    """A `Raw`. Outputs are NumPy arrays; but bfloat16, which NumPy lacks, comes as CPU tensors.

    What is left as None is drawn from the seed, as is the order of the strides:
        split: 0 for one output to a stride; 1 for box, scores and extras apart; 2 for those and Rockchip's sum of
            scores ("yolov8-maps"), or for one output of undecoded rows ("yolox").
        logits: whether the sigmoid is left to the decoder.
        unit: whether decoded rows are in unit coordinates. With 8 bits they must be, or the scores would be lost.
        one_bin: for "yolov8-maps", whether it is YOLO26's form.
    """
    rng = np.random.default_rng(seed)
    drawn = int(rng.integers(3)), *(rng.random(3) < [0.7 if LAYOUTS[layout].on_grid else 0.2, 0.3, 0.3]).tolist()
    split, logits, unit, one_bin = (
        default if given is None else given
        for given, default in zip((split, logits, unit, one_bin), drawn, strict=True)
    )
    keypoint_shape = (size.keypoints, int(rng.choice([2, 3]))) if task == "pose" else None
    extras = {"detect": 0, "segment": size.prototypes, "pose": math.prod(keypoint_shape or ()), "obb": 1}[task]
    levels = _scene(rng, size, images, size.anchors if LAYOUTS[layout].has_anchors or layout == "yolov5" else 1)
    described = {"num_classes": size.classes, "input_size": size.input_size, "task": task, "logits": logits}
    described |= {"channels_last": channels_last, "keypoint_shape": keypoint_shape}

    if LAYOUTS[layout].on_grid:
        if layout != "yolox" or split != 2:
            levels = [levels[place] for place in rng.permutation(len(levels))]
        described["strides"] = [level.stride for level in levels]
        if LAYOUTS[layout].has_anchors:
            described["anchors"] = [level.anchors for level in levels]
        if layout == "darknet-maps":
            described["xy_scale"] = [1 + 1.6 / level.stride for level in levels]
        parts = [_undecoded(rng, layout, level, 1 if one_bin else size.bins, logits, extras) for level in levels]
        outputs = _as_maps(rng, layout, parts, split, channels_last)
    else:
        unit = unit or dtype in ("int8", "uint8") or (layout == "end2end" and dtype in ("int16", "uint16"))
        described["coordinates"] = "unit" if unit else "pixels"
        outputs = _as_rows(rng, layout, levels, described, extras, 3 if dtype in ("int8", "uint8") else size.classes)

    if task == "segment":
        prototypes = _prototypes(rng, size, images)
        outputs.insert(rng.choice([0, len(outputs)]), prototypes.transpose(0, 2, 3, 1) if channels_last else prototypes)
    outputs, scales, zero_points = zip(*(_stored(output, dtype, layout) for output in outputs), strict=True)
    if "int" in dtype:
        described |= {"scale": scales, "zero_point": zero_points}
    return Raw(nmsref.Head(layout, **described), list(outputs))


def expected(raw, image_size=None, conf_thres=0.25, iou_thres=0.45, resize="letterbox", **options):
    """Straight from the reference: for each image, its `Detections` and the same as one array, (n, 6 + nm)."""
    head = raw.head
    reading = head.read([output.shape for output in raw.outputs], list(map(arrays.dtype_name, raw.outputs)))
    resolved = complete(resolve_for_head(head, conf_thres, iou_thres, options), reading)
    outputs = list(map(arrays.to_numpy, raw.outputs))
    fitted = frames(image_size, head.input_size, resize) or (None,)
    return [
        reference.postprocess(Image(outputs, number, reading), resolved, head.input_size, fitted[number % len(fitted)])
        for number in range(reading.images)
    ]


def _scene(rng, size, images, anchor_count):
    extent = np.array(size.input_size[::-1])
    centres = rng.uniform(0.05, 0.95, (images, size.objects, 2)) * extent
    sides = 12 + rng.random((images, size.objects, 2)) ** 2 * extent * 0.4
    classes = rng.integers(size.classes, size=(images, size.objects))
    levels = []
    for stride in size.strides:
        shape = images, anchor_count, *(math.ceil(side / stride) for side in size.input_size)
        anchors = (stride * rng.uniform(1.5, 5, (anchor_count, 2))).round(1)
        logits = rng.normal(-8, 1, (*shape, 1)), rng.normal(-9, 1, (*shape, size.classes))
        level = Cells(stride, anchors, np.empty((*shape, 4)), *logits)
        middles = (level.xy + 0.5) * stride
        level.boxes[..., :2], level.boxes[..., 2:] = middles, 2 * stride
        for image, thing in np.ndindex(images, size.objects):
            near = (np.abs(middles - centres[image, thing]) < stride).all(axis=-1)
            sees = near & (rng.random(shape[1:]) < 0.8)
            count = sees.sum()
            level.boxes[image, sees] = [*centres[image, thing], *sides[image, thing]]
            level.objectness[image, sees] = rng.normal(1.5, 1.5, (count, 1))
            level.scores[image, sees, rng.integers(size.classes)] = rng.normal(-1.5, 1.5, count)
            level.scores[image, sees, classes[image, thing]] = rng.normal(1, 1.5, count)
        level.boxes[...] += rng.normal(0, 0.7, level.boxes.shape)
        levels.append(level)
    return levels


def _squashed(logits, leave):
    return logits if leave else 1 / (1 + np.exp(-logits))


def _logit(share):
    share = share.clip(0.02, 0.98)
    return np.log(share / (1 - share))


def _undecoded(rng, layout, level, bins, logits, extras):
    """One stride's box, objectness, scores and extras, each (images, anchors, height, width, channels)."""
    within_cell, sides = level.boxes[..., :2] / level.stride - level.xy, level.boxes[..., 2:]
    anchors = level.anchors[:, None, None]
    if layout == "yolov5-maps":
        box = [_squashed(_logit(share), logits) for share in ((within_cell + 0.5) / 2, np.sqrt(sides / anchors) / 2)]
    elif layout == "darknet-maps":
        box = [_squashed(_logit(within_cell), logits), np.log(sides / anchors)]
    elif layout == "yolox":
        box = [within_cell, np.log(sides / level.stride)]
    else:
        box = [sides / level.stride / 2 + sign * (within_cell - 0.5) for sign in (-1, 1)]
    box = np.concatenate(box, axis=-1)
    if layout == "yolov8-maps" and bins > 1:
        box = np.maximum(6 - (np.arange(bins) - box.clip(0, bins - 1)[..., None]) ** 2, -4)
        box = box.reshape(*box.shape[:4], 4 * bins)
    objectness = _squashed(level.objectness, logits)[..., : int(LAYOUTS[layout].has_objectness)]
    return box, objectness, _squashed(level.scores, logits), rng.normal(0, 1, (*box.shape[:4], extras))


def _as_maps(rng, layout, levels, split, channels_last):
    if layout == "yolox" and split == 2:
        return [np.concatenate([_flat(np.concatenate(parts, axis=-1)) for parts in levels], axis=1)]
    anchor_axis = LAYOUTS[layout].has_anchors and channels_last and rng.random() < 0.5
    outputs = []
    for box, objectness, scores, extras in levels:
        if split == 0 or layout == "darknet-maps":
            groups = [[box, objectness, scores, extras]]
        elif layout == "yolov5-maps":
            groups = [[box, objectness, scores], [extras]]
        elif split == 1:
            groups = [[box], [objectness], [scores], [extras]]
        else:
            groups = [[box], [scores], [scores.sum(axis=-1, keepdims=True).clip(0, 1)], [extras]]
        for group in groups:
            values = np.concatenate(group, axis=-1)
            images, anchors, height, width, channels = values.shape
            if channels == 0:
                continue
            if not anchor_axis:
                values = values.transpose(0, 1, 4, 2, 3).reshape(images, anchors * channels, height, width)
                values = values.transpose(0, 2, 3, 1) if channels_last else values
            outputs.append(values)
    return outputs


def _flat(values):
    return values.reshape(len(values), math.prod(values.shape[1:4]), values.shape[4])


def _as_rows(rng, layout, levels, described, extra_count, id_limit):
    boxes, objectness, scores = (
        np.concatenate([_flat(getattr(level, name)) for level in levels], axis=1)
        for name in ("boxes", "objectness", "scores")
    )
    objectness, scores = _squashed(objectness, described["logits"]), _squashed(scores, described["logits"])
    unit = np.array(described["input_size"][::-1]) if described["coordinates"] == "unit" else np.ones(2)
    extras = rng.normal(0, 0.4, (*boxes.shape[:2], extra_count))
    if described["keypoint_shape"]:
        points = extras.reshape(*boxes.shape[:2], *described["keypoint_shape"])
        points[..., :2] = (boxes[..., None, :2] + points[..., :2] * boxes[..., None, 2:]) / unit
        points[..., 2:] = rng.random(points[..., 2:].shape)
    if layout in ("end2end", "boxes-scores") and described["task"] != "obb":
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)
    boxes = boxes / np.tile(unit, 2)

    if layout == "boxes-scores":
        return [boxes, scores, extras] if extra_count else [boxes, scores]
    if layout == "end2end":
        scores = np.stack([scores.max(axis=-1), scores.argmax(axis=-1) % id_limit], axis=-1)
    rows = np.concatenate([boxes, objectness, scores, extras] if layout == "yolov5" else [boxes, scores, extras], -1)
    if layout == "end2end":  # The best 300, but not in order: ranking them is the postprocessor's work.
        best = np.sort(np.argsort(-rows[..., 4], axis=1)[:, :300], axis=1)
        return [np.take_along_axis(rows, best[..., None], axis=1)]
    return [rows.mT if layout == "yolov8" else rows]


def _prototypes(rng, size, images):
    """Waves, with a little noise."""
    y, x = np.mgrid[: size.input_size[0] // 4, : size.input_size[1] // 4]
    along_y, along_x, phase = rng.normal(0, [[[[[0.5]]]], [[[[0.5]]]], [[[[3]]]]], (3, images, size.prototypes, 1, 1))
    waves = np.sin(y * along_y + x * along_x + phase)
    return waves + rng.normal(0, 0.1, waves.shape)


def _stored(values, dtype, layout):
    """One output in its type, with its scale and zero point."""
    values = np.ascontiguousarray(values)
    if dtype == "bfloat16":
        import torch

        return torch.from_numpy(values).bfloat16(), None, None
    if "int" not in dtype:
        return values.astype(dtype), None, None
    codes, low, high = np.iinfo(dtype), values.min(initial=0), values.max(initial=1)
    scale = (high - low) / (codes.max - codes.min)
    if layout == "end2end":  # Only a power of two keeps the class ids whole.
        scale = 2.0 ** math.ceil(math.log2(scale * 1.01))
    zero_point = codes.min + round(-low / scale)
    return ((values / scale).round() + zero_point).clip(codes.min, codes.max).astype(dtype), scale, zero_point
