"""Rule 12: replace each kept box by the score-weighted mean of the candidates that overlap it."""

import numpy as np

from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import Kernel, stage
from nmsref.backends.cpu.neighbours import build_index, index_space, neighbours
from nmsref.backends.cpu.rank import make_keys, sort_front
from nmsref.backends.cpu.simd.spans import Span, cast, part, span
from nmsref.backends.cpu.table import Comparison, Scene


@stage
def _merge(
    scene: Scene,
    scores: Span,
    kept: Span,
    threshold: float,
    max_nms: int,
    merged: Span,
    others: Span,
    arena: np.ndarray,
) -> None:
    keys, scratch = part(span(arena), 0, len(scores)), part(span(arena), len(scores), len(arena) - len(scores))
    count = min(make_keys(scores, keys, scratch), max_nms)
    if count < len(scores):
        sort_front(keys, count, scratch)
    index = build_index(scene, part(keys, 0, count), threshold, scratch)

    for slot in range(len(kept)):
        own, weights = box_at(scene.boxes, kept[slot]), np.float64(scores[kept[slot]])
        x1, y1, x2, y2 = weights * own[0], weights * own[1], weights * own[2], weights * own[3]
        members = neighbours(index, kept[slot])
        others[slot] = len(members)
        for member in range(len(members)):
            weight, other = np.float64(scores[members[member]]), box_at(scene.boxes, members[member])
            x1, y1 = x1 + weight * other[0], y1 + weight * other[1]
            x2, y2 = x2 + weight * other[2], y2 + weight * other[3]
            weights += weight
        x1, y1, x2, y2 = x1 / weights, y1 / weights, x2 / weights, y2 / weights
        if len(members) and np.isfinite(x1) & np.isfinite(y1) & np.isfinite(x2) & np.isfinite(y2):
            own = cast(x1, merged), cast(y1, merged), cast(x2, merged), cast(y2, merged)
        put_box(merged, slot, own)


@Kernel
def merge(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, comparison: Comparison, max_nms: int, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `kept`: the merged box, and how many other candidates went into it. No score is NaN."""
    merged, others = np.empty((len(kept), 4), boxes.dtype), np.empty(len(kept), np.int64)
    measure, threshold, offset = comparison
    scene = Scene(span(boxes), span(classes), offset, measure)
    arena = np.empty(len(scores) + index_space(scene), np.int64)
    _merge(scene, span(scores), span(kept), threshold, max_nms, span(merged), span(others), arena)
    return merged, others
