"""Runs a head on any backend: the backend suppresses, and the reference's NumPy decodes and restores."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.backends.base import Backend, Batch, Task
from nmsref.detections import Detections
from nmsref.heads.labels import Labels
from nmsref.heads.reading import BoxForm
from nmsref.heads.resize import Frame, frame_of, mask_sampling
from nmsref.options import Options
from nmsref.reference import decode, restore

Found = tuple[np.ndarray, np.ndarray]
"""One image's detections, (n, 6 + nm), and the head's row of each."""


class SharedRunner:
    """A `Runner` that keeps nothing between calls."""

    takes_labels = False

    def __init__(self, backend: Backend, task: Task) -> None:
        self._backend, self._reading, self._options = backend, task.reading, task.options
        self._guard, self._input_size = task.guard, task.input_size

    def tables(self, prediction: Any, return_index: bool, labels: Labels = ()) -> Batch:
        detections, rows = self._backend.detect(arrays.convert(prediction, self._backend.arrays), self._options)
        self._check([prediction], detections, rows)
        rows = [arrays.like(each, prediction) for each in rows] if return_index else []
        return [arrays.like(each, prediction) for each in detections], rows

    def detect(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> list[Detections]:
        reading, deliver, results = self._reading, arrays.converter_to(outputs[0]), []
        for number, (found, rows) in enumerate(self._find(outputs)):
            frame = frame_of(frames, number)
            found = restore.restore(found, reading, frame)
            detections = restore.as_detections(found, rows, reading, self._masks(outputs, number, found, frame))
            results.append(detections.converted(deliver))
        return results

    def padded(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> tuple[Any, Any]:
        assert self._options.max_det is not None
        restored = [
            restore.restore(found, self._reading, frame_of(frames, number))
            for number, (found, _) in enumerate(self._find(outputs))
        ]
        padded, counts = restore.as_padded(restored, self._reading, self._options.max_det, _precision(outputs))
        return arrays.like(padded, outputs[0]), arrays.like(counts, outputs[0])

    def _find(self, outputs: Sequence[Any]) -> list[Found]:
        """Everything up to restoring, for each image."""
        if self._needs_no_decoding(outputs):
            results = self._suppress_as_given(outputs[self._reading.levels[0].box.output])
        else:
            on_host = [arrays.to_numpy(output) for output in outputs]
            images = (decode.Image(on_host, number, self._reading) for number in range(self._reading.images))
            results = [self._decode_and_suppress(image) for image in images]
        self._check(outputs, [found for found, _ in results], [rows for _, rows in results])
        return results

    def _check(self, outputs: Sequence[Any], detections: list[Any], rows: list[Any]) -> None:
        if self._guard:
            self._guard.check_all(outputs, [each[:, 4] for each in _on_host(detections)], _on_host(rows))

    def _needs_no_decoding(self, outputs: Sequence[Any]) -> bool:
        reading = self._reading
        if reading.form is not BoxForm.CENTRE or reading.finished or reading.logits or reading.unit != (1, 1):
            return False
        prediction = outputs[reading.levels[0].box.output]
        return arrays.dtype_name(prediction) in arrays.FLOATS and _precision([prediction]) is _precision(outputs)

    def _suppress_as_given(self, prediction: Any) -> list[Found]:
        options = self._options
        if self._reading.levels[0].box.channel.axis == 1:
            options = options._replace(layout="yolov8")
        return self._suppress(prediction, options)

    def _decode_and_suppress(self, image: decode.Image) -> Found:
        reading, options = self._reading, self._options
        rows = _promising_rows(image, options.conf_thres)
        table = decode.table(image, rows)
        if reading.finished:
            found, kept = decode.filter_finished(table, reading.class_count, options)
        else:  # Of the extras, only an angle matters to suppression.
            [(found, kept)] = self._suppress(table[None], options._replace(nm=int(options.rotated)))
        rows = rows[kept]
        return np.hstack([found[:, :6], decode.extras(image, rows, options.weighted_extras)]), rows

    def _suppress(self, prediction: Any, options: Options) -> list[Found]:
        detections, rows = self._backend.detect(arrays.convert(prediction, self._backend.arrays), options)
        return list(zip(map(arrays.to_numpy, detections), map(arrays.to_numpy, rows), strict=True))

    def _masks(self, outputs: Sequence[Any], number: int, found: np.ndarray, frame: Frame | None) -> np.ndarray | None:
        reading = self._reading
        if reading.prototypes is None:
            return None
        # Only this image's prototypes leave their device.
        alone = arrays.to_numpy(outputs[reading.prototypes.output][number : number + 1])
        image = decode.Image([alone], 0, reading._replace(prototypes=reading.prototypes._replace(output=0)))
        sampling = mask_sampling(frame, self._input_size, reading.prototype_size)
        return restore.masks(found, decode.prototypes(image), sampling)


@np.errstate(all="ignore")
def _promising_rows(image: decode.Image, conf_thres: float) -> np.ndarray:
    """The rows whose objectness, or else best score, passes. Decoding keeps order, so only the best is decoded."""
    reading, passes = image.reading, []
    for level in reading.levels:
        field = level.objectness or level.scores
        stored = image.view(field, len(level.anchors), level.height, level.width)
        best = stored[..., 0] if reading.finished else np.fmax.reduce(stored, axis=-1)
        score = decode.squash(image.dequantise(best, field), reading.logits).astype(image.precision)
        passes.append(score.ravel() > image.precision(conf_thres))
    return np.flatnonzero(np.concatenate(passes))


def _on_host(parts: list[Any]) -> list[np.ndarray]:
    """With one copy from a device, however many the parts."""
    if not parts or arrays.kind(parts[0]) == "numpy":
        return parts
    joined = arrays.to_numpy(sys.modules[arrays.kind(parts[0])].concatenate(parts))
    return np.split(joined, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64))


def _precision(outputs: Sequence[Any]) -> type[np.floating]:
    return np.float64 if "float64" in map(arrays.dtype_name, outputs) else np.float32
