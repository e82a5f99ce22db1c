"""What the kernels are written against: a GPU, or Numba's simulator with sizes so small that tests cross every edge."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba.cuda
import numpy as np

from nmsref.backends import overlap

F = TypeVar("F", bound=Callable[..., Any])

SIMULATED = bool(numba.config.ENABLE_CUDASIM)

THREADS = 4 if SIMULATED else 512
"""Threads in a block that ranks, settles or merges."""
LIGHT_THREADS = 4 if SIMULATED else 128
"""Threads in a block that selects or compares. A multiple of `WORD`."""
WORD = 2 if SIMULATED else 32
"""The candidates that one word of a bit mask stands for."""
TILE = 8 if SIMULATED else 256
"""Candidates that one block settles at a time."""
RUN = 16 if SIMULATED else 2048
"""Keys that one block sorts at a time, and detections that it finds unaided. A power of two."""
CHUNK = 12 if SIMULATED else 4096
"""Candidates of a crowd that are settled at a time. A multiple of `LIGHT_THREADS`."""
FAN_IN = 2 if SIMULATED else 16
"""Sorted runs that one pass merges."""
SLICES = 2 if SIMULATED else 32
"""Blocks that share the comparisons of one candidate in a crowd."""
KEY_BUDGET = 96 if SIMULATED else 1 << 22
"""With `multi_label`, the keys that a batch gets before its candidates are counted."""

int64: Any = np.int64
float32: Any = np.float32
cuda: Any = numba.cuda

if SIMULATED:
    from numba.cuda.simulator.kernel import _get_kernel_context

    class _SharedMemory:
        """The simulator's own can hand two threads different arrays, if they ask at the same moment."""

        def array(self, length: int, dtype: Any, alignment: int = 0) -> np.ndarray:
            caller = sys._getframe(1)
            arrays = vars(_get_kernel_context()).setdefault("arrays", {})
            return arrays.setdefault((caller.f_code, caller.f_lasti), np.full(length, 0x7B, dtype))

    class _RunningKernel:
        """The simulator swaps `cuda` in a function's globals on each call, which races across modules."""

        shared = _SharedMemory()

        def __getattr__(self, name: str) -> Any:
            return getattr(_get_kernel_context(), name)

    cuda = _RunningKernel()

    def device(function: F) -> F:
        return function

    def as_array(pointer: Any, length: int) -> Any:
        return pointer

else:
    from numba.cuda import libdevice
    from numba.cuda.extending import overload
    from numba.cuda.np.numpy_support import carray

    def device(function: F) -> F:
        return numba.cuda.jit(device=True, forceinline=True)(function)

    as_array = carray

    overload(overlap.mul, target="cuda")(lambda a, b: lambda a, b: libdevice.fmul_rn(a, b))
    overload(overlap.larger, target="cuda")(lambda a, b: lambda a, b: a if a > b else b)
    overload(overlap.smaller, target="cuda")(lambda a, b: lambda a, b: a if a < b else b)
