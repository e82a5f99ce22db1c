"""The `cuda` backend: the whole batch in numba.cuda kernels, which are imported only once they are known to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nmsref.backends.base import Backend, Batch, Runner, Task
from nmsref.backends.cuda import health
from nmsref.errors import BackendError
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

    def detect(self, prediction: Any, options: Options) -> Batch:
        return self.prepare([prediction], Task(options.reading(prediction.shape), options)).tables(prediction, True)

    def prepare(self, outputs: Sequence[Any], task: Task) -> Runner:
        return self._pipeline(outputs, task)

    def nms(self, boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str = "iou") -> Any:
        return self._nms(boxes, scores, iou_thres, classes, overlap)
