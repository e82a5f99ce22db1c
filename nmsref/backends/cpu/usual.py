"""`nms` as it is nearly always called. On 100 boxes, the general way to the kernel takes longer than the kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nmsref.backends.cpu.jit import Kernel, call
from nmsref.backends.cpu.plan import link_suppress
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.simd.allocation import FLOAT32, INT32, INT64, borrowed, borrowed_table
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.overlap import IOU
from nmsref.errors import BackendError

TOO_MANY_BOXES = f"the numba backend takes at most {INDEX_MASK} boxes"

UsualNms = Callable[[Outputs, int, float], np.ndarray]
"""From contiguous float32 boxes and scores, their number and the threshold after `round_down` to the indices kept."""


def prepare_usual_nms() -> UsualNms:
    suppress, nothing = link_suppress(np.dtype(np.float32)), np.empty(0, np.float32)
    _suppress_usual[None](suppress, (nothing, nothing), 0, 0.5)  # The first call compiles it.
    return partial(_suppress_usual[None], suppress)


@Kernel
def _suppress_usual(suppress: int, boxes_and_scores: Outputs, count: int, threshold: float) -> np.ndarray:
    """Only the arrays' addresses are taken. `suppress` is that function's."""
    if count > INDEX_MASK:
        raise BackendError(TOO_MANY_BOXES)
    boxes = borrowed_table(boxes_and_scores, 0, count, 4, FLOAT32)
    scores = borrowed(boxes_and_scores, 1, count, FLOAT32)
    no_classes, like_result = borrowed(boxes_and_scores, 1, 0, INT32), borrowed(boxes_and_scores, 1, 0, INT64)
    comparison = IOU, threshold, 0.0
    return call(suppress, like_result, (boxes, scores, no_classes, comparison, INDEX_MASK, INDEX_MASK, INDEX_MASK))
