"""The interface that every backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from nmsref.detections import Detections
from nmsref.heads.labels import Labels
from nmsref.heads.misread import Guard
from nmsref.heads.reading import Reading
from nmsref.heads.resize import Frame
from nmsref.options import Options

Batch = tuple[list[Any], list[Any]]
"""Per image, the detections (n, 6 + nm) and their int64 input rows."""


class Task(NamedTuple):
    """All that is known of a call before its values are."""

    reading: Reading
    options: Options
    guard: Guard | None = None
    """The runner shows it each image's best detection."""
    input_size: tuple[int, int] = (0, 0)
    """Of the model, for masks."""


class Runner(Protocol):
    """A task, prepared for one kind of arrays. Any number of threads may use it at once.

    It takes the caller's arrays, and returns the same type. `frames` has one entry for all images, one for each, or
    none to stay in the model's pixels.
    """

    takes_labels: bool
    """If not, labels are appended to a copy of the prediction."""

    def tables(self, prediction: Any, return_index: bool, labels: Labels = ()) -> Batch:
        """For `non_max_suppression`. The rows may be left out unless they are asked for."""

    def detect(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> list[Detections]: ...

    def padded(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> tuple[Any, Any]:
        """Detections (images, max_det, 6 + nm), with zeros past each count, and the int64 counts (images,)."""


class Backend(ABC):
    """One implementation of the rules. Arguments arrive checked; the input must not be written to.

    The constructor raises `BackendError` (or ImportError) if the backend cannot run on this machine,
    and a method raises `BackendError` for an option that it lacks.
    """

    arrays: ClassVar[str] = "numpy"
    """What the methods take and return: "numpy" (float32 or float64), "torch", or "any" (the caller's own)."""

    dtypes: ClassVar[tuple[str, ...]] = ("float32", "float64")
    """The precisions that it works in."""

    features: ClassVar[tuple[str, ...]] = ()
    """Those of `options.FEATURES` that it has. It is asked for no other; with "overlap", `nms` takes that argument."""

    @abstractmethod
    def detect(self, prediction: Any, options: Options) -> Batch:
        """A batch with its labels appended -> per image, the detections (n, 6 + nm) and their int64 input rows."""

    @abstractmethod
    def nms(self, boxes: Any, scores: Any, iou_thres: float, classes: Any | None) -> Any:
        """Corner boxes (n, 4), scores (n,) and integer classes (n,) or None -> the int64 indices kept, best first."""

    def prepare(self, outputs: Sequence[Any], task: Task) -> Runner:
        """What runs `task` on outputs of the same kind, device, shapes, strides and dtypes as these.

        By default NumPy decodes and restores, around `detect`. Override it to do all in the backend.
        """
        from nmsref.backends.shared_decode import SharedRunner

        return SharedRunner(self, task)

    def nms_rotated(self, boxes: Any, scores: Any, iou_thres: float, classes: Any | None) -> Any:
        """With the feature "rotated": as `nms`, for rows of cx, cy, w, h, radians."""
        raise NotImplementedError

    def soft_nms(
        self, boxes: Any, scores: Any, method: str, sigma: float, iou_thres: float, floor: float, classes: Any | None
    ) -> tuple[Any, Any]:
        """With the feature "soft": the indices in the order picked, and their scores when picked."""
        raise NotImplementedError


@lru_cache(64)
def round_down(threshold: float) -> float:
    """The largest float32 that is not above `threshold`.

    A float32 IoU is above this exactly when it is above the double, so kernels never need to widen (rule 10).
    """
    nearest = np.float32(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(0)))
