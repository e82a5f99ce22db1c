"""A task in the kernels' terms: the runs of rows, the code that is linked for each, and the other arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nmsref import arrays
from nmsref.backends.base import round_down
from nmsref.backends.cpu import decode, offers, sieves
from nmsref.backends.cpu.groups import NO_CLASSES
from nmsref.backends.cpu.pipeline import Suppression
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.select import Selection
from nmsref.backends.cpu.sources import FIELD, RUN, link_fetch
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.table import Comparison
from nmsref.errors import BackendError
from nmsref.heads.reading import Angle, BoxForm, Field, Keypoints, Level, Reading
from nmsref.options import OVERLAPS, Options

FLOOD = 1 << 18
SCORES_PER_CANDIDATE = 16
"""Candidates are a flood if they are more than `FLOOD`, and more than one for this many scores."""

NO_CAP = INDEX_MASK
NO_FIELD = np.zeros((), FIELD).item()


class Plan(NamedTuple):
    options: Options
    dtype: np.dtype
    """The working precision."""
    runs: np.ndarray
    thresholds: np.ndarray
    group_of_class: np.ndarray
    selection: Selection
    suppression: Suppression
    staged: bool
    """Whether the options need more than the one-call pipeline has."""

    @property
    def rows(self) -> int:
        return self.selection[1]


def plan_for(outputs: Sequence[np.ndarray], reading: Reading, options: Options) -> Plan:
    """For outputs of these dtypes and strides. It compiles what it needs."""
    if reading.rows * (reading.class_count if options.multi_label else 1) > INDEX_MASK:
        raise BackendError(f"the numba backend takes at most {INDEX_MASK} possible candidates per image")
    precision = "float64" if outputs[0].dtype == np.float64 else "float32"
    dtype = np.dtype(precision)
    thresholds = options.thresholds(reading.class_count)
    if thresholds is None:
        thresholds = np.full(reading.class_count, options.conf_thres)
    suppressing = options._replace(iou_thres=1.0, rotated=False) if reading.finished else options  # Rule 26.
    most = _most_at_once(reading.rows * reading.class_count, options)
    return Plan(
        options,
        dtype,
        _runs(outputs, reading, options, precision),
        thresholds.astype(dtype),
        np.array(options.class_groups or (), np.int32),
        (0, reading.rows, options.conf_thres, options.conf_thres, options.multi_label, most),
        _suppression(suppressing, dtype),
        staged=bool(options.merge or suppressing.rotated or options.soft),
    )


@lru_cache(64)
def comparison_for(overlap: str, iou_thres: float, dtype: np.dtype, offset: int = 0) -> Comparison:
    return OVERLAPS.index(overlap), round_down(iou_thres) if dtype == np.float32 else iou_thres, float(offset)


def _suppression(options: Options, dtype: np.dtype) -> Suppression:
    comparison = comparison_for(
        options.overlap, options.iou_thres, dtype, 0 if options.agnostic else options.class_offset
    )
    max_nms, max_det = (NO_CAP if cap is None else min(cap, NO_CAP) for cap in (options.max_nms, options.max_det))
    address = 0 if options.rotated or options.soft else _link_suppress(dtype)
    return address, options.agnostic, comparison, max_nms, max_det


@cache
def _link_suppress(dtype: np.dtype) -> int:
    boxes, scores, comparison = np.empty((0, 4), dtype), np.empty(0, dtype), comparison_for("iou", 0.5, dtype)
    return suppress.link((dtype, dtype), boxes, scores, NO_CLASSES, comparison, NO_CAP, NO_CAP)


def _most_at_once(score_count: int, options: Options) -> int:
    """The number of candidates past which they are taken in bands. That saves memory only if a cap leaves some out."""
    capped = options.max_nms is not None or (options.max_det is not None and not options.merge)
    return max(FLOOD, score_count // SCORES_PER_CANDIDATE) if options.multi_label and capped else NO_CAP


class Placed(NamedTuple):
    """A field in an output of known type and strides. All is counted in items."""

    field: Field
    encoding: str
    lowest: int
    """In bytes, from the output's first item."""
    length: int
    start: int
    image_step: int
    anchor_step: int
    y_step: int
    x_step: int
    channel_step: int

    def record(self, anchor: int = 0, y: int = 0, first_row: int = 0) -> tuple[Any, ...]:
        """As `FIELD`, for a run whose first row is at this anchor and y."""
        first = self.start + anchor * self.anchor_step + y * self.y_step - first_row * self.x_step
        where = self.field.output, self.lowest, self.length, first, self.image_step, self.x_step, self.channel_step
        return *where, self.field.channels, link_fetch(self.encoding), self.field.scale, self.field.zero_point


def place(field: Field, outputs: Sequence[np.ndarray]) -> Placed:
    output = outputs[field.output]
    strides = tuple(stride // output.itemsize for stride in output.strides)
    reaches = [stride * (size - 1) for stride, size in zip(strides, output.shape, strict=True)]
    lowest = sum(reach for reach in reaches if reach < 0) if output.size else 0
    length = sum(map(abs, reaches)) + 1 if output.size else 0
    where = lowest * output.itemsize, length, field.offset(strides) - lowest
    return Placed(field, arrays.dtype_name(output), *where, *field.steps(strides))


def _runs(outputs: Sequence[np.ndarray], reading: Reading, options: Options, precision: str) -> np.ndarray:
    keypoints = reading.keypoints or Keypoints(0, 0)
    of_head = {
        "decode": decode.link_decoder(_decoder(reading), precision),
        "decode_extras": decode.link_decoder(decode.decode_extras, precision) if reading.extra_count else 0,
        "unit_x": reading.unit[0],
        "unit_y": reading.unit[1],
        "keypoint_gain": keypoints.gain,
        "keypoint_shift": keypoints.shift,
        "keypoint_size": keypoints.size,
        "keypoint_logits": keypoints.logits,
        "form": reading.form,
        "logits": reading.logits,
        "rotated": reading.angle is not None,
        "half_turns": reading.angle is Angle.HALF_TURNS,
        "weighted_extras": options.weighted_extras and reading.has_objectness,
    }
    runs: list[dict[str, Any]] = []
    first_row = 0
    for level in reading.levels:
        runs += (of_head | run for run in _runs_of_level(outputs, level, first_row, reading, options))
        first_row += level.rows
    return np.array([tuple(map(run.__getitem__, RUN.names or ())) for run in runs], RUN)


def _runs_of_level(
    outputs: Sequence[np.ndarray], level: Level, first_row: int, reading: Reading, options: Options
) -> Iterator[dict[str, Any]]:
    fields = {"box": level.box, "objectness": level.objectness, "scores": level.scores, "extras": level.extras}
    placed = {name: place(field, outputs) for name, field in fields.items() if field}
    sieved, scores = placed.get("objectness", placed["scores"]), placed["scores"]
    sieve = _sieve(sieved, reading.finished)
    of_level = dict.fromkeys(fields, NO_FIELD) | {
        "sieve": sieves.link_sieve(sieve, sieved.encoding),
        "offer": offers.link_offer(_offer(scores, reading, options.multi_label), scores.encoding),
        "width": level.width,
        "stride": level.stride,
        "xy_scale": level.xy_scale,
    }
    # Maps whose lines are padded, as some accelerators leave them, have a run for each line.
    is_unbroken = all(each.y_step == level.width * each.x_step for each in placed.values())
    lines = level.height if is_unbroken else 1
    for anchor, (anchor_width, anchor_height) in enumerate(level.anchors):
        for y in range(0, level.height, lines):
            yield {
                **of_level,
                **{name: each.record(anchor, y, first_row) for name, each in placed.items()},
                "first_row": first_row,
                "rows": lines * level.width,
                "first_cell": y * level.width,
                "anchor_width": anchor_width,
                "anchor_height": anchor_height,
            }
            first_row += lines * level.width


def _is_planar(field: Placed) -> bool:
    return field.x_step == 1


def _has_dense_rows(field: Placed) -> bool:
    return field.channel_step == 1


def _sieve(sieved: Placed, finished: bool) -> Callable[..., int]:
    if finished:
        return sieves.sieve_column
    if _is_planar(sieved):
        return sieves.sieve_planes
    if sieved.field.channels == 1:
        return sieves.sieve_column
    return sieves.sieve_rows if _has_dense_rows(sieved) else sieves.sieve_nothing


def _offer(scores: Placed, reading: Reading, multi_label: bool) -> Callable[..., int]:
    if reading.finished:
        return offers.offer_finished
    if reading.class_count == 1:
        return offers.offer_only_class
    if _is_planar(scores):
        return offers.offer_all_of_planes if multi_label else offers.offer_best_of_planes
    if _has_dense_rows(scores):
        return offers.offer_all_of_rows if multi_label else offers.offer_best_of_rows
    return offers.offer_each


def _decoder(reading: Reading) -> Callable[..., int]:
    if not reading.on_grid:
        return decode.decode_rows
    return decode.decode_sides if reading.form is BoxForm.SIDES else decode.decode_centres
