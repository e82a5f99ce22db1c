"""The shapes and dtypes of each operator's results. A size here may be a symbol, and a tensor has no values."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_any

from nmsref import arrays
from nmsref.detections import Detections
from nmsref.heads.head import Head
from nmsref.integrations.torch_settings import decode_profile
from nmsref.options import resolve
from nmsref.postprocessor import from_description


def indices(boxes: torch.Tensor, *_: torch.Tensor, **settings: Any) -> torch.Tensor:
    return boxes.new_empty(_unknown_size(), dtype=torch.int64)


def soft_nms(boxes: torch.Tensor, scores: torch.Tensor, **settings: Any) -> tuple[torch.Tensor, torch.Tensor]:
    picked = indices(boxes)
    return picked, picked.new_empty(picked.shape, dtype=_working_dtype(scores))


def non_max_suppression(
    prediction: torch.Tensor,
    images: Any,
    labels: Any,
    time_limit: Any,
    backend: str,
    profile: Any = "default",
    **settings: Any,
) -> list[torch.Tensor]:
    _refuse_tensors(nm=settings.get("nm"), rotated=settings.get("rotated"))
    known = {name: value for name, value in settings.items() if not tree_any(torch.is_tensor, value)}
    return _batch(prediction, 6 + resolve(prediction.shape, profile=decode_profile(profile), **known).nm)


def ultralytics(prediction: torch.Tensor, nc: int, rotated: bool, end2end: bool, **settings: Any) -> list[torch.Tensor]:
    _refuse_tensors(nc=nc, rotated=rotated, end2end=end2end)
    if end2end or prediction.shape[-1] == 6:
        return _batch(prediction, prediction.shape[-1])
    extras = prediction.shape[1] - 4 - nc if nc else 0
    return _batch(prediction, 6 + resolve(prediction.shape, nm=extras, rotated=rotated, layout="yolov8").nm)


def padded(
    outputs: list[torch.Tensor], description: str, sizes: list[int], image_size: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    post, first = from_description(description), outputs[0]
    shape = first.shape[0], post.max_det, 6 + _extra_count(post.head, outputs)
    return first.new_empty(shape, dtype=_working_dtype(*outputs)), first.new_empty(shape[:1], dtype=torch.int64)


def postprocess(
    outputs: list[torch.Tensor], description: str, sizes: list[int], images: Any, image_size: Any
) -> list[torch.Tensor]:
    head, first = from_description(description).head, outputs[0]
    _extra_count(head, outputs)  # Outputs that do not fit are refused now, and not when the graph first runs.
    floats, integers = first.new_empty(0, dtype=_working_dtype(*outputs)), first.new_empty(0, dtype=torch.int64)
    fields = []
    for image in range(first.shape[0]):
        count = _unknown_size()
        found = Detections(
            floats.new_empty((count, 4)), floats.new_empty(count), integers.new_empty(count), integers.new_empty(count)
        )
        if head.task == "segment":
            mask_size = _mask_size(head, image, sizes, image_size)
            found.masks = first.new_empty((count, *mask_size), dtype=torch.bool)
        elif head.keypoint_shape is not None:
            found.keypoints = floats.new_empty((count, *head.keypoint_shape))
        elif head.task == "obb":
            found.angles = floats.new_empty(count)
        fields += [field for field in vars(found).values() if field is not None]
    return fields


def _extra_count(head: Head, outputs: list[torch.Tensor]) -> int:
    """The head reads the example's sizes, so that a batch size or number of rows that is a symbol stays one."""
    shapes = [[_example(size) for size in output.shape] for output in outputs]
    reading = head.read(shapes, [arrays.dtype_name(output) for output in outputs])
    if reading.prototypes is None:
        return reading.extra_count
    return outputs[reading.prototypes.output].shape[reading.prototypes.channel.axis]


def _example(size: Any) -> int:
    """A size that depends on values, such as that of a filtered batch, has no example. Any will do."""
    example = size.node.hint if isinstance(size, torch.SymInt) else size
    return 1 if example is None else example


def _mask_size(head: Head, image: int, sizes: list[int], image_size: Any) -> tuple[int, ...]:
    if image_size is not None:
        return _unknown_size(), _unknown_size()
    if len(sizes) > 2:
        return tuple(sizes[2 * image : 2 * image + 2])
    return tuple(sizes) or head.input_size


def _batch(prediction: torch.Tensor, columns: int) -> list[torch.Tensor]:
    counts = [_unknown_size() for _ in range(prediction.shape[0])]
    detections = [prediction.new_empty((count, columns), dtype=_working_dtype(prediction)) for count in counts]
    return detections + [prediction.new_empty(count, dtype=torch.int64) for count in counts]


def _unknown_size() -> int:
    return torch.library.get_ctx().new_dynamic_size()


def _working_dtype(*inputs: torch.Tensor) -> torch.dtype:
    """Rule 1."""
    return torch.float64 if any(each.dtype == torch.float64 for each in inputs) else torch.float32


def _refuse_tensors(**settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, torch.Tensor):
            raise TypeError(f"{name} sets the shape of the result, so to compile or export, give it as a Python value")
