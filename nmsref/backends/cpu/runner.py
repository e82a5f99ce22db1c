"""A task on the `numba` backend: from the caller's arrays to the kernels, image by image, and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.backends.base import Batch, Task
from nmsref.backends.cpu import masks
from nmsref.backends.cpu.emit import NO_FRAME, restore
from nmsref.backends.cpu.pipeline import detect
from nmsref.backends.cpu.plan import LABEL_COLUMNS, Plan, plan_for, with_labels
from nmsref.backends.cpu.pool import spread, thread_count
from nmsref.backends.cpu.runs import place
from nmsref.backends.cpu.scores import BAD_CLASS
from nmsref.backends.cpu.select import TOO_MANY
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.backends.cpu.sources import FIELD
from nmsref.backends.cpu.stages import Image, Result, detect_in_bands, detect_in_stages
from nmsref.detections import Detections
from nmsref.heads.labels import Labels
from nmsref.heads.misread import NOTHING_KEPT, refuse_class
from nmsref.heads.resize import Frame, frame_of, mask_sampling
from nmsref.reference.restore import as_padded

BYTES_PER_THREAD = 4 << 20
"""Less input than this is read before another thread would have woken."""
HUGE_IMAGE = 4
"""Sharing out one image also takes joining its parts, so each must be this many times larger."""


class NumbaRunner:
    """A `Runner`. It reads the outputs where they are, in any type and with any strides."""

    takes_labels = True

    def __init__(self, given: Sequence[Any], task: Task) -> None:
        self._task, self._guard, self._images = task, task.guard, task.reading.images
        self._is_numpy = arrays.kind(given[0]) == "numpy"
        self._needs_copy = not all(_has_whole_strides(output) for output in given)
        self._is_ready = (
            all(type(each) is np.ndarray and each.dtype.isnative for each in given) and not self._needs_copy
        )
        self._deliver = arrays.converter_to(given[0])
        outputs = self._readable(given)
        self._plan = plan = plan_for(outputs, task.reading, task.options)
        self._is_rotated = task.reading.angle is not None
        self._keypoint_size = task.reading.keypoints.size if task.reading.keypoints else 0
        self._labelled: Plan | None = None
        self._threads = sum(output.nbytes for output in outputs) // BYTES_PER_THREAD
        self._threads_per_image = self._threads // HUGE_IMAGE if self._images == 1 else 1
        if prototypes := task.reading.prototypes:
            placed = place(prototypes, outputs)
            self._prototypes = np.array([placed.record()], FIELD)
            self._weighing = masks.link_weigh(placed.encoding), placed.y_step
        if not self._images:  # Compile all the same: this is how a caller warms up.
            self._guard = None
            self._find(outputs, 0, plan._replace(runs=plan.runs[:0]))

    def tables(self, prediction: Any, return_index: bool, labels: Labels = ()) -> Batch:
        if self._is_ready and self._images == 1 and not labels:  # The usual call, where a microsecond counts.
            detections, rows = self._find((prediction,), 0, self._plan)
            return [detections], [rows]
        outputs = self._readable([prediction])
        if labels:
            results = spread(partial(self._find_with_labels, outputs, labels), range(self._images), self._threads)
        else:
            results = self._find_all(outputs)
        kept_rows = [self._deliver(rows) for _, rows in results] if return_index else []
        return [self._deliver(detections) for detections, _ in results], kept_rows

    def detect(self, given: Sequence[Any], frames: tuple[Frame, ...]) -> list[Detections]:
        outputs, reading, results = self._readable(given), self._task.reading, []
        for image, (detections, rows) in enumerate(self._find_all(outputs)):
            frame = frame_of(frames, image)
            found = Detections(*self._restore(detections, frame), rows)
            if reading.prototypes:
                found.masks = self._masks(outputs, image, detections, frame)
            elif reading.keypoints:
                found.keypoints = detections[:, 6:].reshape(len(rows), *reading.keypoints[:2]).copy()
            elif self._is_rotated:
                found.angles = detections[:, 6].copy()
            results.append(found)
        return results if self._is_numpy else [found.converted(self._deliver) for found in results]

    def padded(self, given: Sequence[Any], frames: tuple[Frame, ...]) -> tuple[Any, Any]:
        assert self._task.options.max_det is not None
        tables = [detections for detections, _ in self._find_all(self._readable(given))]
        for image, detections in enumerate(tables):
            self._restore(detections, frame_of(frames, image))
        padded, counts = as_padded(tables, self._task.reading, self._task.options.max_det, self._plan.dtype.type)
        return self._deliver(padded), self._deliver(counts)

    def _readable(self, given: Sequence[Any]) -> Outputs:
        if self._is_ready:
            return tuple(given)
        outputs = map(arrays.on_host, given)
        return tuple(map(np.copy, outputs) if self._needs_copy else outputs)

    def _find_all(self, outputs: Outputs) -> list[Result]:
        if self._images == 1:
            return [self._find(outputs, 0, self._plan)]
        return spread(lambda image: self._find(outputs, image, self._plan), range(self._images), self._threads)

    def _find_with_labels(self, outputs: Outputs, labels: Labels, image: int) -> Result:
        plan = self._labelled = self._labelled or with_labels(self._plan, outputs, self._task.reading)
        table = np.ones((len(labels[image]), LABEL_COLUMNS), plan.dtype)
        table[:, 1:] = labels[image].astype(np.float32) if plan.options.yolov5_quirks else labels[image]
        selection = plan.selection._replace(stop=plan.rows + len(table))
        return self._find((*outputs, table), image, plan._replace(selection=selection))

    def _find(self, outputs: Outputs, image: int, plan: Plan) -> Result:
        options, dtype, runs, thresholds, group_of_class, selection, suppression, staged = plan
        if staged or (self._threads_per_image > 1 and thread_count() > 1):
            threads = max(1, min(self._threads_per_image, thread_count()))
            detections, rows = detect_in_stages(Image(outputs, image), plan, threads)
        else:
            detections, rows, status = detect[dtype](
                outputs, runs, image, thresholds, selection, group_of_class, suppression, options.nm
            )
            if status == BAD_CLASS:
                refuse_class(len(thresholds))
            if status == TOO_MANY:
                detections, rows = detect_in_bands(Image(outputs, image), plan)
        if self._guard:
            best = (detections.item(4), rows.item(0)) if len(rows) else (0.0, NOTHING_KEPT)
            self._guard.check(outputs, image, *best)
        return detections, rows

    def _restore(self, detections: np.ndarray, frame: Frame | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return restore[self._plan.dtype](detections, frame or NO_FRAME, self._is_rotated, self._keypoint_size)

    def _masks(self, outputs: Outputs, image: int, detections: np.ndarray, frame: Frame | None) -> np.ndarray:
        sampling = mask_sampling(frame, self._task.input_size, self._task.reading.prototype_size)
        painted = np.zeros((len(detections), sampling.y.pixels, sampling.x.pixels), np.uint8)
        masks.paint[None](outputs, self._prototypes, image, self._weighing, detections, sampling, painted)
        return painted.view(bool)


def _has_whole_strides(output: Any) -> bool:
    """A field of NumPy's packed records does not."""
    return arrays.kind(output) != "numpy" or all(stride % output.itemsize == 0 for stride in output.strides)
