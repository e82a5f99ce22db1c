"""Device memory from the caller's own framework, so that results are its arrays and its stream orders the reuse."""

from __future__ import annotations

import math
import sys
from typing import Any

import numba.cuda
import numpy as np

from nmsref import arrays
from nmsref.backends.cuda.launch import SimulatedStream, Stream
from nmsref.backends.cuda.target import SIMULATED


class HostMemory:
    """For data on the host, which is copied both ways."""

    stream: Stream

    def __init__(self, example: Any) -> None:
        self.stream = SimulatedStream(0, 0) if SIMULATED else Stream(int(numba.cuda.current_context().device.id), 0)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        if SIMULATED:  # Filled with rubbish, as real memory is.
            return np.full(math.prod(shape) * np.dtype(dtype).itemsize, 0x7B, np.uint8).view(dtype).reshape(shape)
        return numba.cuda.device_array(shape, dtype)

    def address(self, array: Any) -> Any:
        return array.reshape(-1) if SIMULATED else array.__cuda_array_interface__["data"][0]

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(stride // array.dtype.itemsize for stride in array.strides)

    def place(self, array: Any, dtype: str | None = None) -> Any:
        """`array` on the device: as it is (half precision may be 16-bit integers), or contiguous in `dtype`."""
        if dtype is None and arrays.dtype_name(array) == "bfloat16":
            array = array.view(sys.modules[arrays.kind(array)].int16)
        elif dtype is None and arrays.kind(array) == "torch":
            array = array.numpy(force=True)
        elif dtype is not None:
            array = arrays.to_numpy(array)
        array = np.asarray(array)
        host = np.ascontiguousarray(array, dtype or array.dtype.newbyteorder("="))
        placed = self.empty(host.shape, host.dtype.name)
        self.stream.write(self.address(placed), host)
        return placed

    def split(self, results: Any, room: int, counts: list[int]) -> list[Any]:
        """The first `counts[i]` rows of each `room` rows."""
        host = self.stream.read(self.address(results), results.shape, results.dtype)
        return [host[image * room : image * room + count].copy() for image, count in enumerate(counts)]


class TorchMemory(HostMemory):
    def __init__(self, example: Any) -> None:
        self.torch, self.device = sys.modules["torch"], example.device
        self.stream = Stream(self.device.index, self.torch.cuda.current_stream(self.device).cuda_stream)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)

    def address(self, array: Any) -> Any:
        return array.data_ptr()

    def strides(self, array: Any) -> tuple[int, ...]:
        return array.stride()

    def place(self, array: Any, dtype: str | None = None) -> Any:
        return array if dtype is None else array.to(getattr(self.torch, dtype)).contiguous()

    def split(self, results: Any, room: int, counts: list[int]) -> list[Any]:
        return list(results.split_with_sizes([size for count in counts for size in (count, room - count)])[::2])


class CupyMemory(HostMemory):
    def __init__(self, example: Any) -> None:
        self.cupy, self.device = sys.modules["cupy"], example.device
        self.stream = Stream(self.device.id, self.cupy.cuda.get_current_stream(self.device.id).ptr)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self.device:
            return self.cupy.empty(shape, dtype)

    def address(self, array: Any) -> Any:
        return array.data.ptr

    def place(self, array: Any, dtype: str | None = None) -> Any:
        with self.device:
            return array if dtype is None else self.cupy.ascontiguousarray(array, dtype)

    def split(self, results: Any, room: int, counts: list[int]) -> list[Any]:
        return [results[image * room : image * room + count] for image, count in enumerate(counts)]


def memory_for(array: Any) -> HostMemory:
    if SIMULATED or arrays.device(array) != "cuda":
        return HostMemory(array)
    return TorchMemory(array) if arrays.kind(array) == "torch" else CupyMemory(array)
