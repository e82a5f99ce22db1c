"""`Postprocessor`: from a model's raw outputs to detections in the picture."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.backends.base import HeadRunner
from nmsref.detections import Detections
from nmsref.heads import settings
from nmsref.heads.head import Head
from nmsref.heads.layouts import other_input_size
from nmsref.heads.resize import Frame, Resize, frames
from nmsref.integrations import torch_stand_ins
from nmsref.options import Options, plain

VERSION = 1
"""Of the description that pickles and torch graphs hold."""
MOST_PREPARED = 32
"""The kinds of outputs (batch sizes, mostly) for which a runner is kept."""


class _Prepared(NamedTuple):
    runner: HeadRunner
    images: int
    other_input: str | None
    """Why `input_size` cannot be right, which matters only for undoing a resize."""


class Postprocessor:
    """Dequantises, decodes, filters, suppresses and undoes the resize. It can be shared by threads, and pickled.

    Args:
        head: What the model outputs.
        conf_thres: A candidate needs a score above this. One per class is a list, or a dict (others get 0.25).
        iou_thres: A candidate is dropped if its IoU with a better, kept one is above this.
        resize: How a picture was fitted to the input: "letterbox" (centred), "letterbox-top-left" or "stretch".
        backend: "auto", or a name that `nmsref backends` lists.
        options: As for `non_max_suppression`: classes, agnostic, multi_label, max_det, max_nms, merge, redundant,
            profile, overlap, soft, sigma and class_groups.
    """

    # With slots, `post.conf_thres = 0.5` raises an error, where it would otherwise be ignored.
    __slots__ = ("_backend", "_description", "_head", "_options", "_prepared", "_resize")

    def __init__(
        self,
        head: Head,
        conf_thres: float | Sequence[float] | Mapping[int, float] = 0.25,
        iou_thres: float = 0.45,
        *,
        resize: Resize = "letterbox",
        backend: str = "auto",
        **options: Any,
    ) -> None:
        resize, backend = plain(resize), plain(backend)
        self._options = settings.resolve_for_head(head, conf_thres, iou_thres, options)
        settings.check_resize(head, resize)
        if backend != "auto":
            backends.load(backend)  # If it cannot run, say so now.
        self._head, self._resize, self._backend = head, resize, backend
        self._prepared: dict[Hashable, _Prepared] = {}
        described = {"version": VERSION, "head": json.loads(head.to_json()), "options": self._options.stored()}
        self._description = json.dumps(described | {"resize": resize, "backend": backend})  # For graphs and pickles.

    @property
    def head(self) -> Head:
        return self._head

    @property
    def max_det(self) -> int | None:
        """The most detections per image, which is the number of rows that `padded` gives."""
        return self._options.max_det

    def __call__(self, outputs: Any, image_size: Any = None) -> list[Detections]:
        """The detections in each image.

        Args:
            outputs: The model's output, or the list of them: NumPy arrays, tensors or CuPy arrays, batch first.
            image_size: The picture's (height, width), or a `Frame` if its gain and padding are known; or a list with
                one for each image. Without it, results stay in the model's pixels, and are not clipped.
        """
        outputs = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
        if outputs and type(outputs[0]) is not np.ndarray and arrays.recorded(*outputs):
            return torch_stand_ins().postprocess(self._description, self._head.task, outputs, image_size)
        runner, fitted = self._start(outputs, image_size)
        return runner.detect(outputs, fitted)

    def padded(self, outputs: Any, image_size: Any = None) -> tuple[Any, Any]:
        """The same in arrays of fixed shape: detections, (B, max_det, 6 + nm), and their int64 counts, (B,).

        A row is `x1, y1, x2, y2, score, class, extras...`, and rows past the count are 0. The extras are keypoints, an
        angle (after a box of `cx, cy, w, h`) or mask coefficients.
        """
        if self._options.max_det is None:
            raise ValueError("padded needs a fixed number of rows: set max_det, as in Postprocessor(head, max_det=300)")
        outputs = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
        if outputs and type(outputs[0]) is not np.ndarray and arrays.recorded(*outputs):
            return torch_stand_ins().padded(self._description, outputs, image_size)
        runner, fitted = self._start(outputs, image_size)
        return runner.padded(outputs, fitted)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_description, (self._description,)

    def _start(self, outputs: Sequence[Any], image_size: Any) -> tuple[HeadRunner, tuple[Frame, ...]]:
        key = tuple(map(_signature, outputs))
        runner, images, other_input = self._prepared.get(key) or self._prepare(key, outputs)
        fitted = frames(image_size, self._head.input_size, self._resize)
        if other_input and (fitted or self._head.coordinates == "unit"):
            raise ValueError(other_input)
        if len(fitted) > 1 and len(fitted) != images:
            raise ValueError(f"image_size has {len(fitted)} sizes for {images} images: give one, or one for each")
        return runner, fitted

    def _prepare(self, key: Hashable, outputs: Sequence[Any]) -> _Prepared:
        places = {(arrays.kind(output), str(getattr(output, "device", "cpu"))) for output in outputs}
        if len(places) > 1:
            found = " and ".join(f"{kind} on {device}" for kind, device in sorted(places))
            raise ValueError(f"outputs must be of one framework and on one device, got {found}")
        reading = self._head.read([output.shape for output in outputs], list(map(arrays.dtype_name, outputs)))
        options = settings.complete(self._options, reading)
        runner = dispatch.head_runner(self._backend, outputs, reading, options, self._head.input_size)
        if len(self._prepared) >= MOST_PREPARED:
            self._prepared.clear()  # One step, so threads need no lock.
        prepared = self._prepared[key] = _Prepared(runner, reading.images, other_input_size(self._head, reading))
        return prepared


@lru_cache(64)
def from_description(description: str) -> Postprocessor:
    """The `Postprocessor` that a torch graph or a pickle describes."""
    given = json.loads(description)
    if given["version"] != VERSION:
        raise ValueError(f"this Postprocessor is of version {given['version']}, and this nmsref reads {VERSION}")
    post = Postprocessor(Head.from_json(json.dumps(given["head"])), resize=given["resize"], backend=given["backend"])
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given["options"].items()
    }
    post._options, post._description = Options(**fields), description
    return post


def _signature(output: Any) -> tuple[Any, ...]:
    """What a runner may take to be the same from call to call."""
    if type(output) is np.ndarray:
        return np.ndarray, output.dtype, output.shape
    try:
        return arrays.signature(output)
    except AttributeError:
        raise TypeError(
            f"outputs must be a NumPy array, a tensor or a CuPy array, or a list of them; got a {type(output).__name__}"
            " (if the model also returns its inner features, as ultralytics' do, pass model(pictures)[0])"
        ) from None
