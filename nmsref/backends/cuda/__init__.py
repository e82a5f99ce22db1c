"""The `cuda` backend: the whole batch in numba.cuda kernels, which are imported only once they are known to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nmsref.backends.base import Backend, HeadRunner
from nmsref.backends.cuda import health
from nmsref.errors import BackendError
from nmsref.heads.layouts import read_prediction
from nmsref.heads.reading import Reading
from nmsref.options import Options


class CudaBackend(Backend):
    arrays = "any"
    dtypes = ("float32",)
    features = ("overlap", "class_thres", "class_groups", "corners")

    def __init__(self) -> None:
        if problem := health.machine_problem():
            raise BackendError(f"backend 'cuda' cannot run: {problem}")
        from nmsref.backends.cuda import boxes, pipeline

        self._nms, self._pipeline = boxes.nms, pipeline.Pipeline

    def load_kernels(self) -> None:
        """Compile every kernel for the current GPU, or read it from the cache."""
        from nmsref.backends.cuda import catalogue, gpu

        current = gpu.gpu(gpu.current_index())
        for kernel in catalogue.all_kernels():
            current.run(current.function, kernel)

    def detect(self, prediction: Any, options: Options) -> tuple[list[Any], list[Any]]:
        return self.prepare_like(prediction, options)(prediction, True)

    def prepare_like(self, prediction: Any, options: Options) -> Callable[[Any, bool], tuple[list[Any], list[Any]]]:
        """`run(prediction, return_index)` for arrays of this one's type, device, dtype, shape and strides."""
        reading = read_prediction(prediction.shape, options)
        return self._pipeline([prediction], reading, options, weighted_extras=True).tables

    def prepare_head(
        self, outputs: Sequence[Any], reading: Reading, options: Options, input_size: tuple[int, int]
    ) -> HeadRunner:
        return self._pipeline(outputs, reading, options, options.yolov5_quirks, input_size)

    def nms(self, boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str = "iou") -> Any:
        return self._nms(boxes, scores, iou_thres, classes, overlap)
