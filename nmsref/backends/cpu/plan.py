"""A task in the kernels' terms: the arguments that stay the same from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nmsref.backends.base import round_down
from nmsref.backends.cpu.groups import NO_CLASSES
from nmsref.backends.cpu.pipeline import Suppression
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.runs import describe_runs
from nmsref.backends.cpu.select import Selection
from nmsref.backends.cpu.sources import RUN
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.table import Comparison
from nmsref.errors import BackendError
from nmsref.heads.reading import NO_STEP, BoxForm, Field, Level, Reading, Step
from nmsref.options import OVERLAPS, Options

FLOOD = 1 << 18
SCORES_PER_CANDIDATE = 16
"""Candidates are a flood if they are more than `FLOOD`, and more than one for this many scores."""

FIRST_ROUND, FIRST_ROUND_WITH_OBJECTNESS = 4, 7
"""With a cap, the candidates that are ranked at first for each detection wanted. Anchors make more of each object."""

NO_CAP = INDEX_MASK

LABEL_COLUMNS = 6
MOST_LABELS = INDEX_MASK // 2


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
        return self.selection.stop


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
        describe_runs(outputs, reading, options, precision),
        thresholds.astype(dtype),
        np.array(options.class_groups or (), np.int32),
        Selection(0, reading.rows, options.conf_thres, most),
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
    address = 0 if options.rotated or options.soft else link_suppress(dtype)
    per_detection = FIRST_ROUND_WITH_OBJECTNESS if options.rows_layout.has_objectness else FIRST_ROUND
    return Suppression(address, options.agnostic, comparison, max_nms, max_det, per_detection * max_det)


@cache
def link_suppress(dtype: np.dtype) -> int:
    boxes, scores, comparison = np.empty((0, 4), dtype), np.empty(0, dtype), comparison_for("iou", 0.5, dtype)
    return suppress.link((dtype, dtype), boxes, scores, NO_CLASSES, comparison, NO_CAP, NO_CAP, NO_CAP)


def _most_at_once(score_count: int, options: Options) -> int:
    """The number of candidates past which they are taken in bands. That saves memory only if a cap leaves some out."""
    capped = options.max_nms is not None or (options.max_det is not None and not options.merge)
    return max(FLOOD, score_count // SCORES_PER_CANDIDATE) if options.multi_label and capped else NO_CAP


def with_labels(plan: Plan, outputs: Sequence[np.ndarray], reading: Reading) -> Plan:
    """Rule 3: one more run, in one more output, whose finished rows are score, class, box.

    Their number is open, so the selection's stop must be set for each image.
    """
    table = as_strided(
        np.empty(LABEL_COLUMNS, plan.dtype),
        (1, MOST_LABELS, LABEL_COLUMNS),
        (0, LABEL_COLUMNS * plan.dtype.itemsize, plan.dtype.itemsize),
    )
    score_and_class, box = (
        Field(len(outputs), channels, (0, 0, first), NO_STEP, NO_STEP, Step(1, 1), Step(2, 1))
        for first, channels in [(0, 2), (2, 4)]
    )
    level = Level(1, MOST_LABELS, box, None, score_and_class, None)
    as_head = Reading(1, reading.class_count, BoxForm.CENTRE, (level,), finished=True, angle=reading.angle)
    more = describe_runs([*outputs, table], as_head, plan.options, plan.dtype.name, first_row=reading.rows)
    return plan._replace(runs=np.array(plan.runs.tolist() + more.tolist(), RUN))
