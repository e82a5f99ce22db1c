"""Rules 21 to 26 of docs/heads.md: from a model's raw outputs to rows of boxes, scores and extras.

Values are read as float32. A formula is worked in float64, in the order written, and rounded once to float32.
(A float64 head is float64 throughout.)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nmsref.heads.reading import Angle, BoxForm, Field, Level, Reading
from nmsref.options import Options
from nmsref.reference.suppress import order


class Image(NamedTuple):
    """One image of a batch of outputs, in which half precision has been widened."""

    outputs: Sequence[np.ndarray]
    number: int
    reading: Reading

    @property
    def precision(self) -> type[np.floating]:
        return np.float64 if any(output.dtype == np.float64 for output in self.outputs) else np.float32

    def view(self, field: Field, anchors: int, height: int, width: int) -> np.ndarray:
        """A field as it is stored, (anchors, height, width, channels)."""
        output = self.outputs[field.output]
        from_start = output[self.number][tuple(slice(index, None) for index in field.start[1:])]
        shape = anchors, height, width, field.channels
        return as_strided(from_start, shape, field.steps(output.strides)[1:], writeable=False)

    def dequantise(self, stored: np.ndarray, field: Field) -> np.ndarray:
        """Rule 22."""
        if stored.dtype.kind in "iu":
            stored = (stored.astype(np.int32) - field.zero_point).astype(np.float32) * np.float32(field.scale)
        return stored.astype(self.precision)


class Cells(NamedTuple):
    """Some rows of one level."""

    image: Image
    level: Level
    anchor: np.ndarray
    y: np.ndarray
    x: np.ndarray

    @property
    def xy(self) -> np.ndarray:
        return np.column_stack([self.x, self.y]).astype(np.float64)

    def read(self, field: Field) -> np.ndarray:
        """The field's values, (rows, channels)."""
        stored = self.image.view(field, len(self.level.anchors), self.level.height, self.level.width)
        return self.image.dequantise(stored[self.anchor, self.y, self.x], field)


def table(image: Image, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`: the box, the objectness if there is one, the class scores, and the angle if there is one."""
    columns = [_by_level(image, rows, _boxes), _by_level(image, rows, _scores)]
    if image.reading.angle is not None:
        columns.append(_by_level(image, rows, _angles))
    return np.hstack(columns)


def extras(image: Image, rows: np.ndarray, weighted: bool) -> np.ndarray:
    """Rule 25: the extras of `rows`, (n, nm). `weighted` multiplies them, but never an angle, by the objectness."""
    if image.reading.angle is not None:
        return _by_level(image, rows, _angles)
    values = _by_level(image, rows, _extras)
    if weighted and image.reading.has_objectness:
        with np.errstate(all="ignore"):
            return values * _by_level(image, rows, _scores)[:, :1]
    return values


def prototypes(image: Image) -> np.ndarray:
    """A segmentation head's prototypes, (nm, height, width), in float32."""
    field = image.reading.prototypes
    assert field is not None
    stored = image.view(field, 1, *image.reading.prototype_size)[0].transpose(2, 0, 1)
    return image.dequantise(stored, field).astype(np.float32, order="C", copy=False)


@np.errstate(all="ignore")
def _by_level(image: Image, rows: np.ndarray, decode: Callable[[Cells], np.ndarray]) -> np.ndarray:
    """Rule 21: rows count by level, anchor, y, x. This is also where each decoded value is rounded."""
    parts, places, first = [], [], 0
    for level in image.reading.levels:
        here = np.flatnonzero((first <= rows) & (rows < first + level.rows))
        anchor, y, x = np.unravel_index(rows[here] - first, (len(level.anchors), level.height, level.width))
        parts.append(decode(Cells(image, level, anchor, y, x)).astype(image.precision))
        places.append(here)
        first += level.rows
    return np.concatenate(parts)[np.argsort(np.concatenate(places))]


def squash(values: np.ndarray, logits: bool) -> np.ndarray:
    """Rule 23: the sigmoid if these are logits, and otherwise the values. Either way in float64, not yet rounded."""
    values = values.astype(np.float64)
    return 1 / (1 + np.exp(-values)) if logits else values


def _scores(cells: Cells) -> np.ndarray:
    level, reading = cells.level, cells.image.reading
    values = cells.read(level.scores)
    if reading.finished:  # The score, then the class id.
        return np.hstack([squash(values[:, :1], reading.logits), values[:, 1:]])
    if level.objectness is not None:
        values = np.hstack([cells.read(level.objectness), values])
    return squash(values, reading.logits)


def _boxes(cells: Cells) -> np.ndarray:
    """Rule 24: corners if `Reading.corners`, and otherwise cx, cy, w, h."""
    level, reading = cells.level, cells.image.reading
    values = cells.read(level.box)
    if not reading.on_grid:
        return values * np.array(reading.unit * 2, values.dtype)

    t, cell, stride = values.astype(np.float64), cells.xy, level.stride
    anchor = np.array(level.anchors, np.float64)[cells.anchor]
    if reading.form is BoxForm.SQUARED:
        doubled = squash(t, reading.logits) * 2
        return np.hstack([((doubled[:, :2] - 0.5) + cell) * stride, (doubled[:, 2:] * doubled[:, 2:]) * anchor])
    if reading.form is BoxForm.EXPONENTIAL:
        k = level.xy_scale
        within_cell = squash(t[:, :2], reading.logits) * k - (k - 1) / 2
        return np.hstack([(within_cell + cell) * stride, np.exp(t[:, 2:]) * anchor])
    if reading.form is BoxForm.OFFSETS:
        return np.hstack([(t[:, :2] + cell) * stride, np.exp(t[:, 2:]) * stride])

    sides, centre = _sides(t), cell + 0.5
    before, after = sides[:, :2], sides[:, 2:]  # Left and top; right and bottom.
    if reading.angle is None:
        return np.hstack([(centre - before) * stride, (centre + after) * stride])
    angle = _angles(cells)[:, 0]
    cos, sin = np.cos(angle), np.sin(angle)
    along, across = ((after - before) / 2).T
    turned = np.column_stack([along * cos - across * sin, along * sin + across * cos])
    return np.hstack([(turned + centre) * stride, (before + after) * stride])


def _sides(t: np.ndarray) -> np.ndarray:
    """The four distances: each is the mean of its bins' numbers, weighted by their softmax."""
    bins = t.shape[1] // 4
    if bins == 1:
        return t
    t = t.reshape(len(t), 4, bins)
    largest = t.max(axis=2)
    total, moment = np.zeros_like(largest), np.zeros_like(largest)
    for number in range(bins):
        weight = np.exp(t[:, :, number] - largest)
        total = total + weight
        moment = moment + weight * number
    return moment / total


def _angles(cells: Cells) -> np.ndarray:
    level, reading = cells.level, cells.image.reading
    assert level.extras is not None
    t = cells.read(level.extras).astype(np.float64)
    return t if reading.angle is Angle.RADIANS else (squash(t, reading.logits) - 0.25) * np.pi


def _extras(cells: Cells) -> np.ndarray:
    level, reading = cells.level, cells.image.reading
    if level.extras is None:
        return np.empty((len(cells.x), 0))
    values, keypoints = cells.read(level.extras), reading.keypoints
    if keypoints is None:
        return values

    points = values.reshape(len(values), keypoints.count, keypoints.size)
    if reading.on_grid:
        origin = cells.xy[:, None] + keypoints.shift
        places = (points[..., :2].astype(np.float64) * keypoints.gain + origin) * level.stride
    else:
        places = points[..., :2] * np.array(reading.unit, points.dtype)
    return np.concatenate([places, squash(points[..., 2:], keypoints.logits)], axis=2).reshape(values.shape)


def filter_finished(rows: np.ndarray, class_count: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Rule 26: rows of box, score, class... that are detections already -> those that stay, and their positions."""
    kept = np.flatnonzero(rows[:, 4] > rows.dtype.type(options.conf_thres))
    ids = rows[kept, 5]
    valid = (ids >= 0) & (ids < class_count) & (ids == np.floor(ids))
    if not valid.all():
        raise ValueError(
            f"an 'end2end' row has the class {ids[~valid][0]}, which is not a whole number from 0 to "
            f"{class_count - 1}: check layout and num_classes, and scale and zero_point if the output is quantised"
        )
    classes = ids.astype(np.int64)
    passes = options.listed(class_count)[classes]  # rule 7
    if options.class_thres:  # rule 16
        passes &= rows[kept, 4] > np.array(options.class_thres, rows.dtype)[classes]
    kept = kept[passes]
    kept = kept[order(rows[kept, 4])][: options.max_nms][: options.max_det]  # rules 8 and 11
    detections = rows[kept]
    detections[:, 5] = np.abs(detections[:, 5])  # A class of -0.0 is class 0.
    return detections, kept
