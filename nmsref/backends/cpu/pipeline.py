"""Select, suppress and gather in one call, for each way of selecting.

On a photo, crossing from Python three times would cost a tenth of the whole, and threads would queue for the GIL.
"""

import numpy as np

from nmsref.backends.cpu.gather import gather
from nmsref.backends.cpu.jit import Kernel, expanded
from nmsref.backends.cpu.select import Selected, Selection, select_planes, select_planes_multi_label, select_rows
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.table import Comparison

Outcome = tuple[np.ndarray, np.ndarray, bool]
"""The detections, their input rows, and whether the candidates fit. If not, the arrays are empty."""
Suppression = tuple[bool, Comparison, int, int]
"""`agnostic`, how boxes are compared, `max_nms` and `max_det`."""

_rows, _planes, _planes_multi_label = select_rows.expanded, select_planes.expanded, select_planes_multi_label.expanded
_suppress, _gather = suppress.expanded, gather.expanded


@expanded
def _finish(image: np.ndarray, planar: bool, first: int, nm: int, found: Selected, suppression: Suppression) -> Outcome:
    (boxes, scores, classes, rows), fits = found
    agnostic, comparison, max_nms, max_det = suppression
    kept = _suppress(boxes, scores, classes[:0] if agnostic else classes, comparison, max_nms, max_det)
    detections, kept_rows = _gather(image, planar, first == 5, nm, kept, boxes, scores, classes, rows)
    return detections, kept_rows, fits


@Kernel
def detect_rows(
    image: np.ndarray, listed: np.ndarray, selection: Selection, suppression: Suppression, nm: int
) -> Outcome:
    return _finish(image, False, selection[0], nm, _rows(image, 0, image.shape[0], listed, selection), suppression)


@Kernel
def detect_planes(
    image: np.ndarray, listed: np.ndarray, selection: Selection, suppression: Suppression, nm: int
) -> Outcome:
    return _finish(image, True, 4, nm, _planes(image, 0, image.shape[1], listed, selection), suppression)


@Kernel
def detect_planes_multi_label(
    image: np.ndarray, listed: np.ndarray, selection: Selection, suppression: Suppression, nm: int
) -> Outcome:
    return _finish(image, True, 4, nm, _planes_multi_label(image, 0, image.shape[1], listed, selection), suppression)
