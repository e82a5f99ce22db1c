"""YOLO's non-maximum suppression: exact, fast, and the same on every backend."""

from nmsref.api import batched_nms, nms, non_max_suppression
from nmsref.errors import BackendError, TimeLimitError

__all__ = ["BackendError", "TimeLimitError", "batched_nms", "nms", "non_max_suppression"]
__version__ = "0.1.0"
