"""YOLO's non-maximum suppression: exact, fast, and the same on every backend."""

from nmsref.api import batched_nms, nms, nms_rotated, non_max_suppression, soft_nms
from nmsref.errors import BackendError, TimeLimitError
from nmsref.warm import warm_up

__all__ = [
    "BackendError",
    "TimeLimitError",
    "batched_nms",
    "nms",
    "nms_rotated",
    "non_max_suppression",
    "soft_nms",
    "warm_up",
]
__version__ = "0.1.0"
