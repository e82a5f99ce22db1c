"""The pipeline with room between its stages: for the variants, a huge image, and a flood of candidates."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from nmsref.backends.cpu import bands
from nmsref.backends.cpu.bands import Candidates
from nmsref.backends.cpu.emit import gather
from nmsref.backends.cpu.groups import NO_CLASSES
from nmsref.backends.cpu.merge import merge
from nmsref.backends.cpu.plan import NO_CAP, Plan
from nmsref.backends.cpu.pool import spread
from nmsref.backends.cpu.rotated import suppress_rotated
from nmsref.backends.cpu.scores import BAD_CLASS
from nmsref.backends.cpu.select import DONE, Selection, select
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.soft import soften
from nmsref.backends.cpu.suppress import suppress
from nmsref.heads.misread import refuse_class
from nmsref.options import YOLOV5_MERGE_LIMIT

FIRST_BAND = 1 << 15
"""The candidates in the first band. It holds the profiles' `max_nms`, and nearly always gives `max_det` detections."""
BAND_GROWTH = 4
SCORES_PER_SLICE = 1 << 16
"""For a band, rows are read in slices of this many scores, whose candidates stay in the cache."""

Result = tuple[np.ndarray, np.ndarray]
"""One image's detections, and the input row of each."""


class Image(NamedTuple):
    outputs: Outputs
    number: int


def detect_in_stages(image: Image, plan: Plan, threads: int) -> Result:
    shares = [range(plan.rows * share // threads, plan.rows * (share + 1) // threads) for share in range(threads)]
    floor, most = plan.selection.floor, plan.selection.most
    parts = spread(partial(_select, image, plan, floor, most if most == NO_CAP else most // threads), shares, threads)
    if not all(fits for _, fits in parts):
        return detect_in_bands(image, plan)
    found = bands.joined([part for part, _ in parts])
    del parts
    return _output(image, plan, found, *_suppress(image, plan, found, plan.suppression.max_nms))


def detect_in_bands(image: Image, plan: Plan) -> Result:
    """Suppress among the best candidates, and fetch more only while they could change the result."""
    options, step = plan.options, max(SCORES_PER_SLICE // len(plan.thresholds), 1)
    slices = [range(start, min(start + step, plan.rows)) for start in range(0, plan.rows, step)]
    conf, most = plan.selection.floor, plan.selection.most
    max_nms, max_det = plan.suppression.max_nms, plan.suppression.max_det

    def select(rows: range, floor: float) -> Candidates:
        return _select(image, plan, floor, NO_CAP, rows)[0]

    # Merging needs all that `max_nms` lets in, and enough to tell whether the image is merged at all.
    size = max(max_nms, YOLOV5_MERGE_LIMIT) if options.merge else FIRST_BAND
    found = bands.next_band(select, slices, conf, None, size)
    fetched, mark = len(found.scores), bands.end_of(found, size)
    while True:
        let_go = fetched - len(found.scores)
        kept, decayed = _suppress(image, plan, found, max_nms - let_go)
        if mark is None or fetched >= max_nms or _is_settled(kept, decayed, max_det, mark):
            return _output(image, plan, found, kept, decayed)
        if not (options.soft or options.fast_rotated):  # In all other rules, a suppressed candidate has no effect.
            found = found.take(kept)
        size = max(min(BAND_GROWTH * size, most), len(found.scores))
        band = bands.next_band(select, slices, conf, mark, size)
        fetched += len(band.scores)
        mark = bands.end_of(band, size)
        found = bands.in_order(bands.joined([found, band]))
        del band


def _is_settled(kept: np.ndarray, decayed: np.ndarray | None, max_det: int, mark: bands.Mark) -> bool:
    """Whether the candidates that rank below `mark` could no longer get into the result."""
    if len(kept) < max_det:
        return False
    return decayed is None or bool((decayed > mark.score).all())


def _select(image: Image, plan: Plan, floor: float, most: int, rows: range) -> tuple[Candidates, bool]:
    """The candidates in these rows, and whether they are no more than `most`. If not, none is returned."""
    selection = Selection(rows.start, rows.stop, floor, most)
    arrays, status = select[plan.dtype](image.outputs, plan.runs, image.number, plan.thresholds, selection)
    if status == BAD_CLASS:
        refuse_class(len(plan.thresholds))
    return Candidates(*arrays), status == DONE


def _suppress(image: Image, plan: Plan, found: Candidates, max_nms: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions kept and, after soft suppression, their scores."""
    options, dtype, groups = plan.options, plan.dtype, _groups(plan, found)
    comparison, max_det = plan.suppression.comparison, plan.suppression.max_det
    if options.soft:
        decay = options.soft == "gaussian", options.sigma, options.conf_thres
        return soften[dtype, dtype](found.boxes, found.scores, groups, comparison, decay, max_nms, max_det)
    if plan.suppression.address:  # Finished rows take this way even if they are rotated.
        limits = max_nms, max_det, plan.suppression.first_round
        return suppress[dtype, dtype](found.boxes, found.scores, groups, comparison, *limits), None
    compared = np.empty((len(found.scores), 5))
    compared[:, :4], compared[:, 4] = found.boxes, _gather(image, plan, found, np.arange(len(compared)))[0][:, -1]
    if offset := comparison[2]:
        compared[:, :2], groups = found.boxes[:, :2] + groups[:, None].astype(dtype) * offset, NO_CLASSES
    settings = options.iou_thres, options.fast_rotated, max_nms, max_det
    return suppress_rotated[dtype](compared, found.scores, groups, *settings), None


def _output(image: Image, plan: Plan, found: Candidates, kept: np.ndarray, decayed: np.ndarray | None) -> Result:
    options, dtype = plan.options, plan.dtype
    detections, rows = _gather(image, plan, found, kept)
    if decayed is not None:
        detections[:, 4] = decayed
    if options.merges(len(found.scores)):
        comparison, max_nms = plan.suppression.comparison, plan.suppression.max_nms
        if options.yolov5_quirks:
            comparison = comparison[0], float(dtype.type(options.iou_thres)), comparison[2]
        groups = _groups(plan, found)
        detections[:, :4], others = merge[dtype](found.boxes, found.scores, groups, comparison, max_nms, kept)
        if options.redundant:
            return detections[others > 0], rows[others > 0]
    return detections, rows


def _gather(image: Image, plan: Plan, found: Candidates, kept: np.ndarray) -> Result:
    return gather[plan.dtype](image.outputs, plan.runs, image.number, plan.options.nm, kept, *found)


def _groups(plan: Plan, found: Candidates) -> np.ndarray:
    if plan.options.agnostic:
        return NO_CLASSES
    return plan.group_of_class.take(found.classes) if len(plan.group_of_class) else found.classes
