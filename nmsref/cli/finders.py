"""The two ways of `nmsref run` from files to detections: one decoded tensor, or outputs that a `Head` describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmsref import Postprocessor, arrays, non_max_suppression
from nmsref.cli import shared
from nmsref.cli.head import HeadFlags
from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.outputs import INTEGERS
from nmsref.io import tensors
from nmsref.io.detections import Image
from nmsref.io.outputs import Reader, Shape
from nmsref.options import PROFILES

Size = tuple[int, int]

MOST_CANDIDATES = 200_000
"""That are drawn for one image of a `Head`."""


class Settings(NamedTuple):
    """Keyword arguments that `non_max_suppression` and `Postprocessor` both take."""

    selecting: dict[str, Any]
    """Those that decide what is a candidate, and who does the work."""
    suppressing: dict[str, Any]


class PlainFinder:
    """Each file is one tensor of decoded rows, and results stay in the model's pixels."""

    def __init__(self, flags: HeadFlags, reader: Reader, settings: Settings, nm: int, rotated: bool) -> None:
        if len(reader.keys) > 1 or len(reader.shapes) > 1:
            raise ValueError(
                "a repeated --key or --shape is for a model with several outputs; describe it with --head, --model, "
                "--layout or --task"
            )
        check_head = settings.selecting["check_head"] and flags.sigmoid is not False
        sigmoid = flags.sigmoid if check_head else bool(flags.sigmoid)
        scale, zero_point = flags.fields.get("scale"), flags.fields.get("zero_point", 0)
        source = shared.source(reader.keys[0] if reader.keys else None, None, reader.dtype, scale, zero_point, sigmoid)
        self._source = source._replace(shape=reader.shapes[0] if reader.shapes else None, check_head=check_head)
        self._described: dict[str, Any] = {"layout": flags.layout, "nm": nm, "rotated": rotated}
        self._selecting: dict[str, Any] = settings.selecting | self._described | {"check_head": check_head}
        self._suppressing = settings.suppressing

    def inputs(self, paths: Sequence[Path]) -> list[Sequence[Path]]:
        return [[path] for path in tensors.expand(paths)]

    def read(self, paths: Sequence[Path]) -> list[np.ndarray]:
        return [tensors.read_prediction(paths[0], self._source, profile=self._selecting["profile"], **self._described)]

    def detect(self, files: Sequence[str], outputs: list[np.ndarray], sizes: Sequence[Size]) -> list[Image]:
        found = non_max_suppression(outputs[0], return_index=True, **self._selecting, **self._suppressing)
        return [
            Image(files[0], number, detections, rows, bool(self._described["rotated"]))
            for number, (detections, rows) in enumerate(zip(*found, strict=True))
        ]

    def candidates(self, outputs: list[np.ndarray], sizes: Sequence[Size]) -> list[np.ndarray]:
        return non_max_suppression(outputs[0], iou_thres=1.0, max_det=1 << 30, **self._selecting)


class HeadFinder:
    """The tensors go to a `Postprocessor` as they were stored."""

    def __init__(self, flags: HeadFlags, reader: Reader, settings: Settings, resize: str) -> None:
        self._flags, self._reader, self._suppressing = flags, reader, settings.suppressing
        self._selecting: dict[str, Any] = settings.selecting | {"resize": resize}

    def inputs(self, paths: Sequence[Path]) -> list[Sequence[Path]]:
        """A folder may also hold the Head, or the classes' names."""
        described = {path.resolve() for path in self._flags.files}
        found = [path for path in tensors.expand(paths, tensors.natural) if path.resolve() not in described]
        if not found:
            raise ValueError("there is no file of the model's outputs; name one")
        return self._reader.inputs(found, self._fits)

    def read(self, paths: Sequence[Path]) -> list[np.ndarray]:
        outputs = self._reader.read(paths)
        if not self._reader.several:
            outputs = list(map(tensors.as_batch_of_rows, outputs))
        shapes = self._batched([output.shape for output in outputs])
        head = self._head(shapes)
        scales = head.scale if isinstance(head.scale, tuple) else [head.scale] * len(outputs)
        if isinstance(head.scale, tuple) or not any(output.dtype.name in INTEGERS for output in outputs):
            outputs[: len(scales)] = map(_as_codes, outputs, scales)
        return list(map(np.reshape, outputs, shapes))

    def detect(self, files: Sequence[str], outputs: list[np.ndarray], sizes: Sequence[Size]) -> list[Image]:
        head = self._head([output.shape for output in outputs])
        if not (self._flags.stored or self._flags.layout or PROFILES[self._selecting["profile"]].layout):
            self._check_default_layout(head, outputs)
        found = Postprocessor(head, **self._selecting, **self._suppressing)(outputs, sizes or None)
        return [
            Image.of(files, number, detections, names=head.names, size=sizes[number] if sizes else None)
            for number, detections in enumerate(found)
        ]

    def candidates(self, outputs: list[np.ndarray], sizes: Sequence[Size]) -> list[np.ndarray]:
        """They come from `padded`, which makes no masks."""
        shapes = [output.shape for output in outputs]
        head = self._head(shapes)
        rows = head.read(shapes, list(map(arrays.dtype_name, outputs))).rows
        most = min(rows * (head.num_classes if self._selecting["multi_label"] else 1), MOST_CANDIDATES)
        padded, counts = Postprocessor(head, iou_thres=1.0, max_det=most, **self._selecting).padded(
            outputs, sizes or None
        )
        return [found[:count].copy() for found, count in zip(padded, counts, strict=True)]

    def _head(self, shapes: Sequence[Shape]) -> Head:
        return self._flags.build(shapes, self._selecting["profile"])

    def _check_default_layout(self, head: Head, outputs: list[np.ndarray]) -> None:
        """A `Postprocessor` trusts its Head's layout. `non_max_suppression` doubts one that nobody has stated."""
        if head.task != "detect" or head.logits or head.scale is not None:
            raise ValueError(f"give --layout, which is one of {', '.join(LAYOUTS)}")
        non_max_suppression(outputs[0], **{name: self._selecting[name] for name in ("backend", "check_head")})

    def _batched(self, shapes: list[Shape]) -> list[Shape]:
        """With a batch axis, if they were saved without."""
        layout = self._flags.stored.layout if self._flags.stored else self._flags.layout
        are_maps = layout is not None and LAYOUTS[layout].on_grid and len(shapes) > 1
        return [(1, *shape) for shape in shapes] if min(map(len, shapes)) < (4 if are_maps else 3) else shapes

    def _fits(self, shapes: list[Shape]) -> bool:
        shapes = self._batched(shapes)
        try:
            head = self._head(shapes)
            replace(head, scale=None, zero_point=None).read(shapes, ["float32"] * len(shapes))
        except (ValueError, TypeError):
            return False
        return True


def _as_codes(values: np.ndarray, scale: float | None) -> np.ndarray:
    """Quantised values that were saved as text, or in a wider type, in one that a `Head` takes."""
    if scale is not None and values.dtype.name not in INTEGERS:
        for dtype in (np.int16, np.uint16):
            with np.errstate(invalid="ignore"):
                codes = values.astype(dtype)
            if np.array_equal(codes, values):
                return codes
    return values
