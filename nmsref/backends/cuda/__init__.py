"""The `cuda` backend: the whole batch in numba.cuda kernels. This module only finds out whether they can run."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

import numpy as np

from nmsref.backends.base import Backend
from nmsref.errors import BackendError
from nmsref.options import Options


class CudaBackend(Backend):
    arrays = "any"
    dtypes = ("float32",)
    features = ("overlap",)

    def __init__(self) -> None:
        if problem := _problem():
            raise BackendError(f"backend 'cuda' cannot run: {problem}")
        from nmsref.backends.cuda import pipeline

        self._pipeline = pipeline

    def detect(self, prediction: Any, options: Options) -> tuple[list[Any], list[Any]]:
        return self._pipeline.detect(prediction, options)

    def nms(self, boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str = "iou") -> Any:
        return self._pipeline.nms(boxes, scores, iou_thres, classes, overlap)


def _problem() -> str | None:
    if find_spec("numba_cuda") is None:
        return "numba-cuda is not installed; install nmsref with its [cuda] extra"
    from numba import config

    if config.ENABLE_CUDASIM:
        return None
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        return f"numba-cuda cannot compile with NumPy {np.__version__}; install 'numpy<2.5'"
    from cuda.bindings import driver

    try:
        [status] = driver.cuInit(0)
    except RuntimeError:
        return "the NVIDIA driver (libcuda) is not installed"
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return f"the NVIDIA driver did not start ({status.name})" if status else None
