"""Compiling ahead of time."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nmsref import backends
from nmsref.api import batched_nms, nms, nms_rotated, non_max_suppression, soft_nms

if TYPE_CHECKING:
    from nmsref.backends.cuda import CudaBackend


def warm_up(*, variants: bool = False, float64: bool = False, backend: str = "auto") -> None:
    """Compile the kernels, or load them from the cache, so that no later call has to.

    Args:
        variants: Also those for merging, rotated boxes, soft suppression, options per class, huge images and floods
            of candidates.
        float64: Also those for float64 input.
        backend: "auto" prepares the CPU kernels, and "cuda" all of the current GPU's.
    """
    if backend == "cuda":
        cast("CudaBackend", backends.load("cuda")).load_kernels()
        return
    extras: list[dict[str, Any]] = [{}, {"merge": True}] if variants else [{}]
    for dtype in (np.float32, np.float64) if float64 else (np.float32,):
        for layout, multi_label, extra in product(("yolov5", "yolov8"), (False, True), extras):
            non_max_suppression(
                np.ones((1, 8, 8), dtype), layout=layout, multi_label=multi_label, backend=backend, **extra
            )
        boxes = np.ones((2, 5), dtype)
        nms(boxes[:, :4], boxes[:, 4], 0.5, backend=backend)
        batched_nms(boxes[:, :4], boxes[:, 4], np.full(len(boxes), -1), 0.5, backend=backend)
        if variants:
            nms_rotated(boxes, boxes[:, 4], 0.5, backend=backend)
            soft_nms(boxes[:, :4], boxes[:, 4], backend=backend)
