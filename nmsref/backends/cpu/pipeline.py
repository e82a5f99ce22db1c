"""Select, suppress and gather in one call.

On a photo, crossing from Python three times would cost a tenth of the whole, and threads would queue for the GIL.
"""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cpu.emit import gather
from nmsref.backends.cpu.jit import Kernel, call, inline
from nmsref.backends.cpu.select import Selection, select
from nmsref.backends.cpu.simd.allocation import INT32, INT64, borrowed, empty
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.table import Comparison


class Suppression(NamedTuple):
    address: int
    """Of `suppress`; or 0, if boxes are rotated or suppression is soft."""
    agnostic: bool
    comparison: Comparison
    max_nms: int
    max_det: int
    first_round: int


_select, _gather = inline(select.function), inline(gather.function)


@Kernel
def detect(
    outputs: Outputs,
    runs: Any,
    image: int,
    thresholds: np.ndarray,
    selection: Selection,
    group_of_class: np.ndarray,
    suppression: Suppression,
    nm: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """The detections, their input rows, and how selecting ended. `group_of_class` is empty if each is its own."""
    (boxes, scores, classes, rows), status = _select(outputs, runs, image, thresholds, selection)
    suppress, agnostic, comparison, max_nms, max_det, first_round = suppression
    groups = classes
    if agnostic or len(group_of_class):
        groups = empty(0 if agnostic else len(classes), INT32)
        for index in steps(len(groups)):
            span(groups)[index] = span(group_of_class)[span(classes)[index]]
    like_result = borrowed(outputs, 0, 0, INT64)
    kept = call(suppress, like_result, (boxes, scores, groups, comparison, max_nms, max_det, first_round))
    detections, kept_rows = _gather(outputs, runs, image, nm, kept, boxes, scores, classes, rows)
    return detections, kept_rows, status
