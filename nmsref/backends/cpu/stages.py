"""The pipeline with room between its stages: for the variants, a huge image, and a flood of candidates."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nmsref.backends.cpu import bands
from nmsref.backends.cpu.bands import Candidates
from nmsref.backends.cpu.gather import gather
from nmsref.backends.cpu.jit import Kernel
from nmsref.backends.cpu.merge import merge
from nmsref.backends.cpu.pipeline import Suppression
from nmsref.backends.cpu.pool import spread
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.rotated import suppress_rotated
from nmsref.backends.cpu.select import Selection
from nmsref.backends.cpu.soft import soften
from nmsref.backends.cpu.suppress import suppress
from nmsref.options import YOLOV5_MERGE_LIMIT, Options

FIRST_BAND = 1 << 15
"""The candidates in the first band. It holds the profiles' `max_nms`, and nearly always gives `max_det` detections."""
BAND_GROWTH = 4
SCORES_PER_SLICE = 1 << 16
"""For a band, rows are read in slices of this many scores, whose candidates stay in the cache."""

NO_CLASSES = np.empty(0, np.int32)

Result = tuple[np.ndarray, np.ndarray]
"""One image's detections, and the input row of each."""


class Plan(NamedTuple):
    """The kernels and their arguments for one shape, dtype and set of options."""

    planar: bool
    select: Kernel
    detect: Kernel
    listed: np.ndarray
    selection: Selection
    suppression: Suppression
    staged: bool
    """Whether the options need more than the one-call pipeline has."""


def detect_in_stages(image: np.ndarray, plan: Plan, options: Options, threads: int) -> Result:
    row_count = options.head_size(image.shape)[0]
    shares = [range(row_count * share // threads, row_count * (share + 1) // threads) for share in range(threads)]
    first, conf, multi_label, floor, most = plan.selection
    selection = first, conf, multi_label, floor, most if most == INDEX_MASK else most // threads
    parts = spread(partial(_select, image, plan, options, selection), shares, threads)
    if not all(fits for _, fits in parts):
        return detect_in_bands(image, plan, options)
    found, max_nms = bands.joined([part for part, _ in parts]), plan.suppression[2]
    del parts
    return _output(image, plan, options, found, *_suppress(image, plan, options, found, max_nms))


def detect_in_bands(image: np.ndarray, plan: Plan, options: Options) -> Result:
    """Suppress among the best candidates, and fetch more only while they could change the result."""
    row_count, class_count = options.head_size(image.shape)
    step = max(SCORES_PER_SLICE // class_count, 1)
    slices = [range(start, min(start + step, row_count)) for start in range(0, row_count, step)]
    first, conf, multi_label, _, most = plan.selection
    _, _, max_nms, max_det = plan.suppression

    def select(rows: range, floor: float) -> Candidates:
        return _select(image, plan, options, (first, conf, multi_label, floor, INDEX_MASK), rows)[0]

    # Merging needs all that `max_nms` lets in, and enough to tell whether the image is merged at all.
    size = max(max_nms, YOLOV5_MERGE_LIMIT) if options.merge else FIRST_BAND
    found = bands.next_band(select, slices, conf, None, size)
    fetched, mark = len(found.scores), bands.end_of(found, size)
    while True:
        let_go = fetched - len(found.scores)
        kept, decayed = _suppress(image, plan, options, found, max_nms - let_go)
        if mark is None or fetched >= max_nms or _is_settled(kept, decayed, max_det, mark):
            return _output(image, plan, options, found, kept, decayed)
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


def _select(
    image: np.ndarray, plan: Plan, options: Options, selection: Selection, rows: range
) -> tuple[Candidates, bool]:
    """The candidates in these rows, and whether they fit the limit in `selection`. If not, none is returned."""
    arrays, fits = plan.select[image.dtype](image, rows.start, rows.stop, plan.listed, selection)
    found = Candidates(*arrays)
    if options.class_thres:
        thresholds = _by_class(options.class_thres, image.dtype).take(found.classes)
        found = found.take(np.flatnonzero(found.scores > thresholds))
    if options.corners:  # The select kernels took them for a centre and a size.
        found = found._replace(boxes=np.ascontiguousarray((image.T if plan.planar else image)[found.rows, :4]))
    return found, fits


def _suppress(
    image: np.ndarray, plan: Plan, options: Options, found: Candidates, max_nms: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions kept and, after soft suppression, their scores."""
    dtype, groups = image.dtype, _groups(options, found)
    _, comparison, _, max_det = plan.suppression
    if options.soft:
        decay = options.soft == "gaussian", options.sigma, options.conf_thres
        return soften[dtype, dtype](found.boxes, found.scores, groups, comparison, decay, max_nms, max_det)
    if not options.rotated:
        return suppress[dtype, dtype](found.boxes, found.scores, groups, comparison, max_nms, max_det), None
    shapes = _rotated_boxes(image, plan, found.rows)
    compared = shapes.astype(np.float64, order="C")
    if offset := comparison[2]:
        compared[:, :2], groups = shapes[:, :2] + groups[:, None].astype(dtype) * offset, NO_CLASSES
    settings = options.iou_thres, options.fast_rotated, max_nms, max_det
    return suppress_rotated[dtype](compared, found.scores, groups, *settings), None


def _output(
    image: np.ndarray, plan: Plan, options: Options, found: Candidates, kept: np.ndarray, decayed: np.ndarray | None
) -> Result:
    dtype, weighted = image.dtype, options.layout == "yolov5"
    detections, rows = gather[dtype](image, plan.planar, weighted, options.nm, kept, *found)
    if options.rotated:
        shapes = _rotated_boxes(image, plan, rows)
        detections[:, :4], detections[:, -1] = shapes[:, :4], shapes[:, 4]
    if decayed is not None:
        detections[:, 4] = decayed
    if options.merges(len(found.scores)):
        _, comparison, max_nms, _ = plan.suppression
        if options.yolov5_quirks:
            comparison = comparison[0], float(dtype.type(options.iou_thres)), comparison[2]
        groups = _groups(options, found)
        detections[:, :4], others = merge[dtype](found.boxes, found.scores, groups, comparison, max_nms, kept)
        if options.redundant:
            return detections[others > 0], rows[others > 0]
    return detections, rows


def _groups(options: Options, found: Candidates) -> np.ndarray:
    if options.agnostic:
        return NO_CLASSES
    return _by_class(options.class_groups, np.int32).take(found.classes) if options.class_groups else found.classes


def _rotated_boxes(image: np.ndarray, plan: Plan, rows: np.ndarray) -> np.ndarray:
    """`cx, cy, w, h, radians` of these rows."""
    return (image.T if plan.planar else image)[rows[:, None], [0, 1, 2, 3, -1]]


@lru_cache(16)
def _by_class(values: tuple[float, ...], dtype: np.dtype) -> np.ndarray:
    return np.array(values, dtype)
