"""The `numba` backend. docs/backends.md says how it works; an image goes through these files in turn:

sieves.py    one pass over the raw scores -> the rows that may hold a candidate
offers.py    those rows -> the classes that may be candidates
scores.py    their exact scores -> the candidates
decode.py    their boxes. select.py runs these four.
suppress.py  rank.py orders them, and table.py and grid.py find their neighbours
emit.py      the rows that are kept, with their extras, in the picture's pixels; and masks.py

runner.py calls them, with the arguments that plan.py and runs.py have prepared.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.backends.base import Backend, Batch, Runner, Task
from nmsref.backends.cpu.groups import as_groups
from nmsref.backends.cpu.plan import NO_CAP, comparison_for
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.rotated import suppress_rotated
from nmsref.backends.cpu.runner import NumbaRunner
from nmsref.backends.cpu.soft import soften
from nmsref.backends.cpu.suppress import suppress
from nmsref.backends.cpu.usual import TOO_MANY_BOXES, UsualNms, prepare_usual_nms
from nmsref.errors import BackendError
from nmsref.options import FEATURES, Options


class NumbaBackend(Backend):
    features = FEATURES

    def __init__(self) -> None:
        # glibc gives freed memory back to the system until it has seen a block this large come and go. Without that,
        # each call faults its scratch space in again, which triples the time of a validation image.
        np.empty(24 << 20, np.uint8)

    def detect(self, prediction: np.ndarray, options: Options) -> Batch:
        return NumbaRunner([prediction], Task(options.reading(prediction.shape), options)).tables(prediction, True)

    def prepare(self, outputs: Sequence[Any], task: Task) -> Runner:
        reading, is_double = task.reading, [arrays.dtype_name(output) == "float64" for output in outputs]
        # In float64 the last bit of `exp` would show, so such rare heads are decoded by NumPy, as in the reference.
        if any(is_double) and (not all(is_double) or reading.logits or reading.prototypes):
            return super().prepare(outputs, task)
        return NumbaRunner(outputs, task)

    @cached_property
    def usual_nms(self) -> UsualNms:
        return prepare_usual_nms()

    def nms(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None, overlap: str = "iou"
    ) -> np.ndarray:
        if len(scores) > INDEX_MASK or not (boxes.flags.carray and scores.flags.carray):
            boxes, scores = _readable(boxes, scores)
        dtype, groups = boxes.dtype, as_groups(classes)
        comparison = comparison_for(overlap, iou_thres, dtype)
        return suppress[dtype, scores.dtype](boxes, scores, groups, comparison, NO_CAP, NO_CAP, NO_CAP)

    def nms_rotated(
        self, boxes: np.ndarray, scores: np.ndarray, iou_thres: float, classes: np.ndarray | None
    ) -> np.ndarray:
        boxes, scores = _readable(boxes.astype(np.float64, copy=False), scores)
        return suppress_rotated[scores.dtype](boxes, scores, as_groups(classes), iou_thres, False, NO_CAP, NO_CAP)

    def soft_nms(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        method: str,
        sigma: float,
        iou_thres: float,
        floor: float,
        classes: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = _readable(boxes, scores)
        comparison, decay = comparison_for("iou", iou_thres, boxes.dtype), (method == "gaussian", sigma, floor)
        return soften[boxes.dtype, scores.dtype](boxes, scores, as_groups(classes), comparison, decay, NO_CAP, NO_CAP)


def _readable(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(scores) > INDEX_MASK:
        raise BackendError(TOO_MANY_BOXES)
    return _dense(boxes), _dense(scores)


def _dense(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
