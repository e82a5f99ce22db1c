"""`Postprocessor`: from a model's raw outputs to detections in the picture."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Unpack, overload

import numpy as np

from nmsref import arrays, backends, dispatch
from nmsref.arrays import Floats, Indices, Tensor, TensorT
from nmsref.backends.base import Runner
from nmsref.checks import check_choice, plain
from nmsref.detections import Detections
from nmsref.heads.head import Head
from nmsref.heads.resize import RESIZES, Frame, Resize, frames
from nmsref.integrations import torch_stand_ins
from nmsref.options import ConfThres, HeadOptions, Options, resolve_for_head

NumpyOutputs = np.ndarray | Sequence[np.ndarray]
ImageSize = Sequence[int] | Frame | Sequence[Sequence[int] | Frame] | np.ndarray | Tensor | None

VERSION = 1
"""Of the description that pickles and torch graphs hold."""


class Postprocessor:
    """Dequantises, decodes, filters, suppresses and undoes the resize. It can be shared by threads, and pickled.

    Args:
        head: What the model outputs.
        conf_thres: A candidate needs a score above this. One per class is a list, or a dict (others get 0.25).
        iou_thres: A candidate is dropped if its IoU with a better, kept one is above this.
        resize: How a picture was fitted to the input: "letterbox" (centred), "letterbox-top-left" or "stretch".
        backend: "auto", or a name that `nmsref backends` lists.
        options: As for `non_max_suppression`: classes, agnostic, multi_label, max_det, max_nms, merge, redundant,
            profile, overlap, soft, sigma, class_groups and check_head.
    """

    # With slots, `post.conf_thres = 0.5` raises an error, where it would otherwise be ignored.
    __slots__ = ("_backend", "_description", "_head", "_options", "_resize")

    def __init__(
        self,
        head: Head,
        conf_thres: ConfThres = 0.25,
        iou_thres: float = 0.45,
        *,
        resize: Resize = "letterbox",
        backend: str = "auto",
        **options: Unpack[HeadOptions],
    ) -> None:
        resize, backend = plain(resize), plain(backend)
        self._options = resolve_for_head(head, conf_thres, iou_thres, options)
        check_choice("resize", resize, RESIZES)
        if head.task == "obb" and resize == "stretch":
            raise ValueError(
                "resize='stretch' cannot be undone for task 'obb': a stretched rotated box is no rectangle"
            )
        if backend != "auto":
            backends.load(backend)  # If it cannot run, say so now.
        self._head, self._resize, self._backend = head, resize, backend
        described = {"version": VERSION, "head": json.loads(head.to_json()), "options": self._options.stored()}
        described |= {"resize": resize, "backend": backend, "check_head": self._options.check_head}
        self._description = json.dumps(described)  # For graphs, pickles and the cache.

    @property
    def head(self) -> Head:
        return self._head

    @property
    def backend(self) -> str:
        return self._backend

    @property
    def max_det(self) -> int | None:
        """The most detections per image, which is the number of rows that `padded` gives."""
        return self._options.max_det

    @overload
    def __call__(self, outputs: NumpyOutputs, image_size: ImageSize = ...) -> list[Detections[np.ndarray]]: ...
    @overload
    def __call__(
        self, outputs: TensorT | Sequence[TensorT], image_size: ImageSize = ...
    ) -> list[Detections[TensorT]]: ...
    def __call__(self, outputs: Any, image_size: ImageSize = None) -> list[Detections]:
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

    @overload
    def padded(self, outputs: NumpyOutputs, image_size: ImageSize = ...) -> tuple[Floats, Indices]: ...
    @overload
    def padded(self, outputs: TensorT | Sequence[TensorT], image_size: ImageSize = ...) -> tuple[TensorT, TensorT]: ...
    def padded(self, outputs: Any, image_size: ImageSize = None) -> tuple[Any, Any]:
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

    def _start(self, outputs: Sequence[Any], image_size: Any) -> tuple[Runner, tuple[Frame, ...]]:
        try:
            prepared = dispatch.for_head(outputs, self._backend, self._head, self._options, self._description)
        except AttributeError:
            _refuse_all_but_arrays(outputs)
            raise
        fitted, images = frames(image_size, self._head.input_size, self._resize), prepared.task.reading.images
        if prepared.other_input and (fitted or self._head.coordinates == "unit"):
            raise ValueError(prepared.other_input)
        if len(fitted) > 1 and len(fitted) != images:
            raise ValueError(f"image_size has {len(fitted)} sizes for {images} images: give one, or one for each")
        return prepared.runner, fitted


def _refuse_all_but_arrays(outputs: Sequence[Any]) -> None:
    for output in outputs:
        if arrays.kind(output) == "numpy" and not isinstance(output, np.ndarray):
            raise TypeError(
                "outputs must be a NumPy array, a tensor or a CuPy array, or a list of them; got a "
                f"{type(output).__name__} (if the model also returns its inner features, as ultralytics' do, pass "
                "model(pictures)[0])"
            ) from None


def with_head(post: Postprocessor, head: Head) -> Postprocessor:
    """The same options, for a head of the same layout, task and classes."""
    return from_description(json.dumps(json.loads(post._description) | {"head": json.loads(head.to_json())}))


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
    fields |= {"weighted_extras": fields["yolov5_quirks"], "check_head": given.get("check_head", True)}
    post._options, post._description = Options(**fields), description
    return post
