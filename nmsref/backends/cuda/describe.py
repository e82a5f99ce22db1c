"""A head and its options in the kernels' terms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nmsref.backends.base import round_down
from nmsref.backends.cuda.job import BY_CLASS, INDEX_MASK, NO_GROUPS, Settings
from nmsref.backends.cuda.plan import Source, blocks
from nmsref.backends.cuda.select import select_finished, select_kernel
from nmsref.backends.cuda.source import MIXED, Placement, level_table
from nmsref.backends.cuda.target import LIGHT_THREADS
from nmsref.heads.misread import HIGHEST_SCORE
from nmsref.heads.reading import Keypoints, Reading
from nmsref.options import OVERLAPS, YOLOV5_MERGE_LIMIT, Options

LOGIT_MARGIN = 1e-3
"""Far more than any rounding of a logit, so that the test of raw values never drops a candidate."""


def settings_for(reading: Reading, options: Options) -> Settings:
    threshold, quirks = round_down(options.iou_thres), options.yolov5_quirks
    keypoints = reading.keypoints or Keypoints(0, 0)
    return Settings(
        iou_thres=math.inf if reading.finished else threshold,
        measure=OVERLAPS.index(options.overlap),
        grouping=NO_GROUPS if options.agnostic or options.class_offset else BY_CLASS,
        offset=0 if options.agnostic else options.class_offset,
        max_nms=_cap(options.max_nms),
        max_det=_cap(options.max_det),
        class_count=reading.class_count,
        nm=reading.extra_count,
        conf_thres=options.conf_thres,
        least_logit=_logit(float(np.float32(options.conf_thres))) - LOGIT_MARGIN,
        highest_score=HIGHEST_SCORE if options.check_head else math.inf,
        multi_label=options.multi_label,
        has_thresholds=options.thresholds(reading.class_count) is not None,
        has_class_groups=options.class_groups is not None,
        weighted_extras=options.weighted_extras and reading.has_objectness,
        form=reading.form,
        logits=reading.logits,
        unit_x=reading.unit[0],
        unit_y=reading.unit[1],
        level_count=len(reading.levels),
        keypoint_size=keypoints.size,
        keypoint_gain=keypoints.gain,
        keypoint_shift=keypoints.shift,
        keypoint_logits=keypoints.logits,
        merges=options.merge,
        merge_thres=options.iou_thres if quirks else threshold,
        fewest_merged=2 if quirks else 0,
        most_merged=YOLOV5_MERGE_LIMIT - 1 if quirks else INDEX_MASK,
        redundant=options.redundant,
    )


def source_for(reading: Reading, options: Options, placements: Sequence[Placement]) -> Source:
    levels = reading.levels
    fields = [field for level in levels for field in (level.box, level.objectness, level.scores) if field]
    encodings = {placements[field.output].encoding for field in fields}
    encoding = encodings.pop() if len(encodings) == 1 else MIXED
    select = select_finished if reading.finished else select_kernel(encoding, reading.on_grid or reading.logits)

    thresholds = options.thresholds(reading.class_count)
    tables = (
        level_table(reading, placements),
        np.array([anchor for level in levels for anchor in level.anchors], np.float64).tobytes(),
        b"" if thresholds is None else _whole_words(thresholds.astype(np.float32)),
        _whole_words(np.array(options.class_groups or (), np.int32)),
    )
    grid = blocks(max(level.rows for level in levels), LIGHT_THREADS), len(levels), reading.images
    return Source(select, grid, reading.rows, len(placements), tables)


def _cap(given: int | None) -> int:
    return INDEX_MASK if given is None else min(given, INDEX_MASK)


def _logit(share: float) -> float:
    if share in (0, 1):
        return math.inf if share else -math.inf
    return math.log(share / (1 - share))


def _whole_words(items: np.ndarray) -> bytes:
    return items.tobytes() + bytes(-items.nbytes % 8)
