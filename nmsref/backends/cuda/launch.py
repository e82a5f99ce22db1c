"""Compiling kernels, and the two places where they run: a stream of a GPU, and the simulator."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, get_type_hints

import numba.cuda
import numpy as np
from numba import from_dtype, types

from nmsref.backends.cuda.job import Job
from nmsref.backends.cuda.target import SIMULATED
from nmsref.backends.disk_cache import jit_cached
from nmsref.errors import BackendError

if not SIMULATED:
    from cuda.bindings import driver

Grid = tuple[int, int, int]

_FIELDS = get_type_hints(Job, include_extras=True)
POINTERS = {name: np.dtype(hint.__metadata__[0]) for name, hint in _FIELDS.items() if hint not in (int, float)}
_PARAMETERS = struct.Struct("".join("f" if hint is float else "q" for hint in _FIELDS.values()) + "q")
_PARAMETER_SIZE = struct.pack("N", _PARAMETERS.size)
_Extra: Any = ctypes.c_char_p * 5


def signature() -> tuple[Any, Any]:
    """Every kernel takes a `Job` and one integer."""
    scalars = {int: types.int64, float: types.float32}
    fields = [
        types.CPointer(from_dtype(POINTERS[name])) if name in POINTERS else scalars[hint]
        for name, hint in _FIELDS.items()
    ]
    return types.NamedTuple(fields, Job), types.int64


class Kernel:
    def __init__(self, function: Callable[[Job, int], None], threads: int) -> None:
        self.function, self.threads = function, threads
        self.launch_bounds = threads, 1  # One block per multiprocessor will do, so no register is spilled.
        KERNELS.append(self)


KERNELS: list[Kernel] = []


def kernel(threads: int) -> Callable[[Callable[[Job, int], None]], Kernel]:
    return lambda function: Kernel(function, threads)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *result = function(*arguments)
    if status:
        raise BackendError(f"CUDA failed in {function.__name__}: {status.name}")
    return result[0] if result else None


@cache
def _context(device: int) -> Any:
    _call(driver.cuInit, 0)
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device))


@cache
def _compiled(wanted: Kernel, device: int) -> tuple[Any, Any]:
    """The driver's handle, and the object that keeps it loaded."""
    dispatcher = jit_cached(numba.cuda.jit, wanted.function, device, launch_bounds=wanted.launch_bounds)
    compiled = dispatcher.compile(signature())
    return driver.CUfunction(int(compiled.library.get_cufunc().handle)), compiled


class Stream:
    """Queues work on one stream of one GPU, inside a `with` block.

    It calls the driver itself: Numba's launcher converts each argument in Python, which takes longer than the kernels.
    """

    def __init__(self, device: int, handle: int) -> None:
        self.device, self.handle = device, driver.CUstream(handle)

    def __enter__(self) -> Stream:
        _call(driver.cuCtxPushCurrent, _context(self.device))
        return self

    def __exit__(self, *error: object) -> None:
        _call(driver.cuCtxPopCurrent)

    def carve(self, address: int, offset: int, count: int, dtype: np.dtype) -> Any:
        return address + offset

    def launch(self, wanted: Kernel, grid: Grid, job: Job, value: int = 0) -> None:
        # One packed buffer of parameters: CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, end.
        extra = _Extra(1, _PARAMETERS.pack(*job, value), 2, _PARAMETER_SIZE, None)
        function = _compiled(wanted, self.device)[0]
        _call(driver.cuLaunchKernel, function, *grid, wanted.threads, 1, 1, 0, self.handle, 0, ctypes.addressof(extra))

    def clear(self, pointer: Any, size: int) -> None:
        _call(driver.cuMemsetD8Async, pointer, 0, size, self.handle)

    def write(self, pointer: Any, array: np.ndarray) -> None:
        _call(driver.cuMemcpyHtoDAsync, pointer, array.ctypes.data, array.nbytes, self.handle)

    def read(self, pointer: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Wait for the stream, and copy to the host."""
        array = np.empty(shape, dtype)
        _call(driver.cuMemcpyDtoHAsync, array, pointer, array.nbytes, self.handle)
        _call(driver.cuStreamSynchronize, self.handle)
        return array


class SimulatedStream(Stream):
    """The same in the simulator, where a pointer is a flat NumPy array."""

    def __init__(self, device: int, handle: int) -> None:
        pass

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def carve(self, address: Any, offset: int, count: int, dtype: np.dtype) -> Any:
        return address.view(np.uint8)[offset : offset + count * dtype.itemsize].view(dtype)

    def launch(self, wanted: Kernel, grid: Grid, job: Job, value: int = 0) -> None:
        job = Job._make(
            np.float32(each) if hint is float else each for each, hint in zip(job, _FIELDS.values(), strict=True)
        )
        numba.cuda.jit(np.errstate(all="ignore")(wanted.function))[grid, wanted.threads](job, value)

    def clear(self, pointer: Any, size: int) -> None:
        pointer.view(np.uint8)[:size] = 0

    def write(self, pointer: Any, array: np.ndarray) -> None:
        pointer.view(np.uint8)[: array.nbytes] = array.reshape(-1).view(np.uint8)

    def read(self, pointer: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return pointer.view(dtype)[: math.prod(shape)].reshape(shape).copy()
