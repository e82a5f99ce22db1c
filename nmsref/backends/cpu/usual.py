"""`nms` as it is nearly always called. On 100 boxes, the general way to the kernel takes longer than the kernel."""

import numpy as np

from nmsref.backends.cpu.jit import Kernel, call
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.simd.allocation import FLOAT32, INT32, INT64, borrowed, borrowed_table
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.overlap import IOU


@Kernel
def suppress_usual(boxes_and_scores: Outputs, count: int, threshold: float, suppress: int) -> np.ndarray:
    """For dense float32 arrays, of which only the addresses are taken. `suppress` is that function's address."""
    boxes = borrowed_table(boxes_and_scores, 0, count, 4, FLOAT32)
    scores = borrowed(boxes_and_scores, 1, count, FLOAT32)
    no_classes, like_result = borrowed(boxes_and_scores, 1, 0, INT32), borrowed(boxes_and_scores, 1, 0, INT64)
    comparison = IOU, threshold, 0.0
    return call(suppress, like_result, (boxes, scores, no_classes, comparison, INDEX_MASK, INDEX_MASK, INDEX_MASK))
