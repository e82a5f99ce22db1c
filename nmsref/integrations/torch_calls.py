"""What the public functions do while torch records them: call an operator in place of computing.

torch.compile reads all of this, so it keeps to simple Python.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import nmsref.integrations.torch_ops  # noqa: F401  (It registers the operators.)
from nmsref.detections import Detections
from nmsref.integrations.torch_settings import encode, encode_image_size

_FIELDS_OF_TASK = {"detect": (), "segment": ("masks",), "pose": ("keypoints",), "obb": ("angles",)}
_COMMON_FIELDS = ("boxes", "scores", "classes", "rows")


def on_boxes(name: str, inputs: list[Any], **settings: Any) -> Any:
    """`nms` or one of its relatives."""
    boxes, scores, *classes = inputs
    floats = [torch.tensor(each, dtype=torch.float64) if isinstance(each, list) else each for each in (boxes, scores)]
    tensors = [
        each if isinstance(each, torch.Tensor) else torch.as_tensor(np.asarray(each)) for each in floats + classes
    ]
    return getattr(torch.ops.nmsref, name)(*tensors, *encode(settings))


def on_batch(name: str, prediction: torch.Tensor, settings: dict[str, Any], return_index: bool) -> Any:
    """`non_max_suppression` or a drop-in for another project's."""
    encoded = encode({**settings, "images": _traced_batch_size(prediction)})
    flat = getattr(torch.ops.nmsref, name)(prediction, *encoded)
    detections, rows = flat[: len(flat) // 2], flat[len(flat) // 2 :]
    return (detections, rows) if return_index else detections


def postprocess(description: str, task: str, outputs: Sequence[torch.Tensor], image_size: Any) -> list[Detections]:
    sizes, rest = encode_image_size(image_size)
    encoded = encode({"image_size": rest, "images": _traced_batch_size(outputs[0])})
    flat = torch.ops.nmsref.postprocess(list(outputs), description, sizes, *encoded)
    names = _COMMON_FIELDS + _FIELDS_OF_TASK[task]
    return [
        Detections(**{name: flat[first + place] for place, name in enumerate(names)})
        for first in range(0, len(flat), len(names))
    ]


def padded(description: str, outputs: Sequence[torch.Tensor], image_size: Any) -> tuple[torch.Tensor, torch.Tensor]:
    sizes, rest = encode_image_size(image_size)
    text, tensors = encode({"image_size": rest})
    operator = torch.ops.nmsref.padded_with_size_tensors if tensors else torch.ops.nmsref.padded
    detections, counts = operator(list(outputs), description, sizes, text, tensors)
    return detections, counts


def _traced_batch_size(batch: torch.Tensor) -> int | None:
    """A list of results fixes the batch size. The other tools see to that; under tracing, the operator checks it."""
    if not torch.jit.is_tracing():
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        return len(batch)
