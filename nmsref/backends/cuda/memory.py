"""Device memory from the caller's own framework.

Results are then its arrays, and its allocator knows when scratch space is free again: on each stream, in each thread,
and in a captured graph.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.backends.cuda.gpu import Gpu, call, current_index, gpu, wait
from nmsref.backends.cuda.target import SIMULATED, driver

Shape = tuple[int, ...]


class Allocation:
    """An array on the device, for callers who have no framework there."""

    def __init__(self, owner: Gpu, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.address = int(call(driver.cuMemAlloc, max(1, math.prod(shape) * self.dtype.itemsize)))
        weakref.finalize(self, owner.run, driver.cuMemFree, self.address).atexit = False


class HostMemory:
    """For data on the host, which is copied both ways."""

    def __init__(self, index: int) -> None:
        self.gpu = gpu(index)

    def stream(self) -> Any:
        return driver.CUstream(0)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return Allocation(self.gpu, shape, dtype)

    def scratch(self, size: int) -> Any:
        return self.empty((size,), "uint8")

    def reserve_for_replays(self, scratch: Any, result: Any) -> None:
        """If a graph is being captured, see that nothing else gets `scratch`. torch's allocator does that itself."""

    def empties(self, counts: list[int], row: Shape, dtype: str) -> list[Any]:
        """An array of each of `counts` rows. None shares memory with another."""
        return [self.empty((count, *row), dtype) for count in counts]

    def address(self, array: Any) -> int:
        return array.address

    def strides(self, array: Any) -> Shape:
        """In bytes, once `array` is placed."""
        shape = array.shape
        return tuple(math.prod(shape[axis + 1 :]) * array.dtype.itemsize for axis in range(len(shape)))

    def converted(self, array: Any, dtype: str) -> Any:
        return arrays.to_numpy(array).astype(dtype, copy=False)

    def place(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The inputs on the device."""
        return [self._upload(array) for array in inputs]

    def _upload(self, array: Any) -> Allocation:
        if arrays.kind(array) == "torch":
            if arrays.dtype_name(array) == "bfloat16":  # NumPy has none, and only the bits matter.
                array = array.detach().view(sys.modules["torch"].int16)
            array = array.numpy(force=True)
        host = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        placed = self.empty(host.shape, host.dtype.name)
        call(driver.cuMemcpy, placed.address, host.ctypes.data, host.nbytes)
        return placed

    def deliver(self, results: list[Any], original: Any) -> list[Any]:
        """The results in the framework, and on the device, of `original`."""
        wait(self.stream())
        return [arrays.like(self._download(result), original) for result in results]

    def _download(self, result: Allocation) -> np.ndarray:
        host = np.empty(result.shape, result.dtype)
        call(driver.cuMemcpy, host.ctypes.data, result.address, host.nbytes)
        return host


class DeviceMemory(HostMemory):
    """For data that is on the device already, and is read in place."""

    def place(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs

    def deliver(self, results: list[Any], original: Any) -> list[Any]:
        return results


class TorchMemory(DeviceMemory):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._torch = torch = sys.modules["torch"]
        # This way to allocate takes 2 µs where `torch.empty` takes 3.4, and a batch needs it for each image.
        self._new = {
            name: torch.empty(0, dtype=getattr(torch, name), device=self._device(index)).new_empty
            for name in ("uint8", "bool", "int64", "float32")
        }
        self.scratch, self.address = self._new["uint8"], torch.Tensor.data_ptr  # type: ignore[method-assign]

    def _device(self, index: int) -> str:
        return f"cuda:{index}"

    def stream(self) -> Any:
        # As Triton and torch.compile ask for it. The public function builds an object, which takes microseconds.
        return driver.CUstream(self._torch._C._cuda_getCurrentRawStream(self.gpu.index))

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self._new[dtype](*shape)

    def empties(self, counts: list[int], row: Shape, dtype: str) -> list[Any]:
        return list(map(self._new[dtype], counts, *map(repeat, row)))

    def strides(self, array: Any) -> Shape:
        size = array.dtype.itemsize
        return tuple([stride * size for stride in array.stride()])

    def converted(self, array: Any, dtype: str) -> Any:
        return array if arrays.dtype_name(array) == dtype else array.detach().to(getattr(self._torch, dtype))


class CupyMemory(DeviceMemory):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._cupy = sys.modules["cupy"]

    def stream(self) -> Any:
        return driver.CUstream(self._cupy.cuda.get_current_stream(self.gpu.index).ptr)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self._cupy.empty(shape, dtype)  # On the current GPU, which `Gpu.run` has made ours.

    def reserve_for_replays(self, scratch: Any, result: Any) -> None:
        if self._cupy.cuda.get_current_stream(self.gpu.index).is_capturing():
            weakref.finalize(result, id, scratch)  # A replay needs the result's memory, so it lives long enough.

    def address(self, array: Any) -> int:
        return array.data.ptr

    def strides(self, array: Any) -> Shape:
        return array.strides

    def converted(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)


@cache
def _memory(kind: type[HostMemory], index: int) -> HostMemory:
    return kind(index)


def memory_for(array: Any) -> HostMemory:
    framework = "numpy" if SIMULATED else arrays.kind(array)
    if framework == "torch" and array.is_cuda:
        return _memory(TorchMemory, array.get_device())
    if framework == "cupy":
        return _memory(CupyMemory, array.device.id)
    return _memory(HostMemory, current_index())
