"""YOLO's non-maximum suppression: exact, fast, and the same on every backend."""

try:
    from nmsref.api import batched_nms, nms, nms_rotated, non_max_suppression, soft_nms
    from nmsref.detections import Detections
    from nmsref.errors import BackendError, MisreadError, TimeLimitError
    from nmsref.heads.head import Head
    from nmsref.heads.resize import Frame
    from nmsref.postprocessor import Postprocessor
    from nmsref.warm import warm_up
except Exception as error:
    from nmsref.cli import exit_if_starting

    exit_if_starting(error)
    raise

__all__ = [
    "BackendError",
    "Detections",
    "Frame",
    "Head",
    "MisreadError",
    "Postprocessor",
    "TimeLimitError",
    "batched_nms",
    "nms",
    "nms_rotated",
    "non_max_suppression",
    "soft_nms",
    "warm_up",
]
__version__ = "0.1.0"
