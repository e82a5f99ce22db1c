"""One GPU, through the driver's own functions: Numba's launcher takes longer than the kernels do."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from nmsref.backends.cuda import health, target
from nmsref.backends.cuda.kernel import Kernel
from nmsref.backends.cuda.target import SIMULATED, driver
from nmsref.errors import BackendError

T = TypeVar("T")
Grid = tuple[int, int, int]

_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
_Extra: Any = ctypes.c_char_p * 5
_PORTABLE_AND_MAPPED = 1 | 2
_LEAST_MAILBOX = 256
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


class Launch(NamedTuple):
    """All that the driver needs but the stream."""

    arguments: tuple[Any, ...]
    extra: int
    """The address of the list that leads to the packed parameters."""
    keep_alive: Any


class Function(NamedTuple):
    """A kernel that is loaded on one GPU."""

    handle: Any
    threads: int
    size: int
    """Of the parameters, in bytes."""
    packed_size: bytes
    keep_alive: Any

    def launch(self, grid: Grid, parameters: bytes) -> Launch:
        """Parameters that are left out at the end are 0."""
        extra = _Extra(_BUFFER_POINTER, parameters.ljust(self.size, b"\0"), _BUFFER_SIZE, self.packed_size, None)
        return Launch((self.handle, *grid, self.threads, 1, 1, 0), ctypes.addressof(extra), extra)


class Mailbox(NamedTuple):
    """Host memory that kernels write to directly, which is sooner than a copy."""

    address: int
    words: memoryview


def queue(launches: Iterable[Launch], stream: Any) -> None:
    for arguments, extra, _ in launches:
        if status := driver.cuLaunchKernel(*arguments, stream, 0, extra)[0]:
            raise _failure(driver.cuLaunchKernel, status)


def wait(stream: Any) -> None:
    call(driver.cuStreamSynchronize, stream)


class Gpu:
    def __init__(self, index: int) -> None:
        if not SIMULATED and (problem := health.device_problem(index)):
            raise BackendError(f"backend 'cuda' cannot run: {problem}")
        self.index = index
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))
        self._context_number = int(self._context)
        self._functions: dict[Kernel, Function] = {}
        self._spare_mailboxes: defaultdict[int, list[Mailbox]] = defaultdict(list)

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
                    self._functions[kernel] = self._load(kernel)
        return self._functions[kernel]

    def _load(self, kernel: Kernel) -> Function:
        handle, loaded = kernel, None
        if not SIMULATED:
            variant = self.index, kernel.variant
            handle, loaded = target.load(kernel.function, kernel.signature, kernel.threads, variant)
        size = kernel.parameters.size
        return Function(handle, kernel.threads, size, bytes(ctypes.c_size_t(size)), loaded)

    def borrow_mailbox(self, words: int) -> Mailbox:
        """One that no other call is using."""
        words = max(_LEAST_MAILBOX, 1 << (words - 1).bit_length())
        try:
            return self._spare_mailboxes[words].pop()
        except IndexError:
            address = int(call(driver.cuMemHostAlloc, 8 * words, _PORTABLE_AND_MAPPED))
            return Mailbox(address, memoryview((ctypes.c_char * (8 * words)).from_address(address)).cast("B").cast("q"))

    def return_mailbox(self, mailbox: Mailbox) -> None:
        self._spare_mailboxes[len(mailbox.words)].append(mailbox)


@cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


def current_index() -> int:
    """The GPU that this thread last used, or else the first."""
    status, index = driver.cuCtxGetDevice()
    return 0 if status else int(index)
