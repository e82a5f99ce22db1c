"""One GPU, through the driver's own functions: Numba's launcher takes longer than the kernels do."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from nmsref.backends.cuda import health
from nmsref.backends.cuda.kernel import Kernel
from nmsref.backends.cuda.target import SIMULATED, driver
from nmsref.errors import BackendError

T = TypeVar("T")
Grid = tuple[int, int, int]

_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
_loading = threading.Lock()


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A driver function's result."""
    outcome = function(*arguments)
    if outcome[0]:
        raise _failure(function, outcome[0])
    return outcome[-1]


def _failure(function: Callable[..., Any], status: Any) -> BackendError:
    message = f"CUDA failed in {function.__name__}: {status.name}"
    if "STREAM_CAPTURE" in status.name:
        message += "; a call that waits for its counts cannot be captured in a CUDA graph: use Postprocessor.padded"
    return BackendError(message)


class Parameters:
    """A buffer of packed parameters, as the driver takes it. The driver copies it during the launch."""

    def __init__(self, size: int) -> None:
        self.bytes = memoryview(ctypes.create_string_buffer(size)).cast("B")
        self._size = ctypes.c_size_t(size)
        buffer, size_address = ctypes.addressof(self.bytes.obj), ctypes.addressof(self._size)  # type: ignore[arg-type]
        self._list = (ctypes.c_size_t * 5)(_BUFFER_POINTER, buffer, _BUFFER_SIZE, size_address, 0)
        self.address = ctypes.addressof(self._list)


class _ThreadsParameters(Parameters, threading.local):
    """Each thread has its own."""


Launch = tuple[Any, Grid, int, Parameters]
"""The function's handle, the grid, the threads and the parameters."""


def _load(kernel: Kernel, gpu_index: int) -> tuple[Any, Any]:
    from nmsref.backends.cuda import compiler

    try:
        number, loaded = compiler.load(kernel.function, kernel.signature, kernel.threads, (gpu_index, kernel.variant))
    except Exception as error:  # Compilers, linkers and drivers that do not match fail in many ways.
        raise BackendError(f"backend 'cuda' cannot compile its kernels ({error!r}); {health.INSTALL}") from error
    return call(driver.cuKernelGetFunction, driver.CUkernel(number)), loaded  # For this GPU, as a graph needs it.


class Function:
    """A kernel that is loaded on the current GPU."""

    def __init__(self, kernel: Kernel, gpu_index: int) -> None:
        self._handle: Any = kernel
        if not SIMULATED:
            self._handle, self._keeps_it_loaded = _load(kernel, gpu_index)
        self._threads, self._size = kernel.threads, kernel.parameters.size
        self._parameters = _ThreadsParameters(self._size)

    def prepare(self, grid: Grid, packed: bytes) -> Launch:
        parameters = Parameters(self._size)
        parameters.bytes[:] = packed
        return self._handle, grid, self._threads, parameters

    def once(self, grid: Grid, packed: bytes) -> Launch:
        """Valid until this thread asks for another. `packed` may stop short of parameters that will not be used."""
        parameters = self._parameters
        parameters.bytes[: len(packed)] = packed
        return self._handle, grid, self._threads, parameters

    def launch(self, grid: Grid, packed: bytes, stream: Any) -> None:
        queue([self.once(grid, packed)], stream)


def queue(launches: Iterable[Launch], stream: Any) -> None:
    for handle, (x, y, z), threads, parameters in launches:
        if status := driver.cuLaunchKernel(handle, x, y, z, threads, 1, 1, 0, stream, 0, parameters.address)[0]:
            raise _failure(driver.cuLaunchKernel, status)


def wait(stream: Any) -> None:
    if status := driver.cuStreamSynchronize(stream)[0]:
        raise _failure(driver.cuStreamSynchronize, status)


class Gpu:
    def __init__(self, index: int) -> None:
        if not SIMULATED and (problem := health.device_problem(index)):
            raise BackendError(f"backend 'cuda' cannot run: {problem}")
        self.index = index
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))
        self._context_number = int(self._context)
        self._functions: dict[Kernel, Function] = {}

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """`work(*arguments)`, with this GPU as the thread's current one. Every other method needs that."""
        if int(driver.cuCtxGetCurrent()[1]) == self._context_number:
            return work(*arguments)
        call(driver.cuCtxPushCurrent, self._context)
        try:
            return work(*arguments)
        finally:
            call(driver.cuCtxPopCurrent)

    def function(self, kernel: Kernel) -> Function:
        if kernel not in self._functions:
            with _loading:
                if kernel not in self._functions:
                    self._functions[kernel] = Function(kernel, self.index)
        return self._functions[kernel]


@cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


def current_index() -> int:
    """The GPU that this thread last used, or else the first."""
    return int(call(driver.cuCtxGetDevice)) if int(call(driver.cuCtxGetCurrent)) else 0
