"""What a type checker makes of the public functions. mypy reads this file; nothing runs it."""

# mypy: warn-unused-ignores

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import nmsref

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]


class Tensor:
    def data_ptr(self) -> int:
        raise NotImplementedError


def results(array: NDArray[np.float16], tensor: Tensor, post: nmsref.Postprocessor) -> None:
    assert_type(nmsref.non_max_suppression(array, 0.5, layout="yolov8"), list[Floats])
    assert_type(nmsref.non_max_suppression(array, return_index=True), tuple[list[Floats], list[Indices]])
    assert_type(nmsref.non_max_suppression(tensor, {0: 0.5}, classes=[0]), list[Tensor])
    assert_type(nmsref.non_max_suppression(tensor, return_index=True), tuple[list[Tensor], list[Tensor]])
    assert_type(nmsref.nms(array, array, 0.5), Indices)
    assert_type(nmsref.nms([[0, 0, 1, 1]], [1], 0.5), Indices)
    assert_type(nmsref.batched_nms(tensor, tensor, tensor, 0.5), Tensor)
    assert_type(nmsref.nms_rotated(tensor, tensor, 0.5, idxs=tensor), Tensor)
    assert_type(nmsref.soft_nms(array, array, method="linear"), tuple[Indices, Floats])
    assert_type(post([array, array], (480, 640))[0].boxes, np.ndarray)
    assert_type(post([tensor], [(480, 640)])[0].masks, Tensor | None)
    assert_type(post.padded(tensor), tuple[Tensor, Tensor])


def mistakes(array: NDArray[np.float32], head: nmsref.Head) -> None:
    """Each line must need its comment."""
    nmsref.non_max_suppression(array, layout="yolov9")  # type: ignore[call-overload]
    nmsref.non_max_suppression(array, profil="default")  # type: ignore[call-overload]
    nmsref.nms(array, array, 0.5, overlap="giou")  # type: ignore[call-overload]
    nmsref.soft_nms(array, array, method="hard")  # type: ignore[call-overload]
    nmsref.Head("yolov9", num_classes=1)  # type: ignore[arg-type]
    nmsref.Postprocessor(head, resize="crop")  # type: ignore[arg-type]
    nmsref.Postprocessor(head, nm=32)  # type: ignore[call-arg]
