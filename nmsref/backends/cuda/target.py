"""What the kernels are written against: a GPU, or a simulator with sizes so small that tests cross every edge.

All that is particular to numba-cuda is in this file.
"""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba.cuda
import numpy as np

from nmsref.backends import overlap
from nmsref.backends.disk_cache import jit_cached

F = TypeVar("F", bound=Callable[..., Any])

SIMULATED = bool(numba.config.ENABLE_CUDASIM)

THREADS = 4 if SIMULATED else 512
"""Threads in a block that ranks or merges, or suppresses an image alone."""
LIGHT_THREADS = 4 if SIMULATED else 128
"""Threads in a block that selects, compares or emits. A multiple of `WORD`."""
MOST_THREADS = 4 if SIMULATED else 1024
"""Threads in the block that settles a chunk."""
WORD = 2 if SIMULATED else 32
"""The candidates that one word of a bit mask stands for."""
TILE = 8 if SIMULATED else 256
"""Candidates that a block alone compares and settles at a time."""
RUN = 16 if SIMULATED else 2048
"""Keys that one block sorts at a time. A power of two."""
CHUNK = 12 if SIMULATED else 4096
"""Candidates that the whole GPU compares at a time. A multiple of `LIGHT_THREADS`."""
FAN_IN = 2 if SIMULATED else 16
"""Sorted runs that one pass merges."""
SLICES = 2 if SIMULATED else 32
"""Blocks that share the comparisons of one candidate in a chunk."""
TEAM = 2 if SIMULATED else 16
"""Threads that together count the keys that rank before one key."""
RANKING_BLOCKS = 2 if SIMULATED else 128
"""Blocks that rank the best chunks of a batch: about one for each multiprocessor."""
KEY_BUDGET = 96 if SIMULATED else 1 << 22
"""With `multi_label`, the keys that a batch gets before its candidates are counted."""
LINK_COST = 0 if SIMULATED else 128
"""The pairs of boxes that can be compared in the time that it takes to follow one link in the grid."""
CLASSES_AT_ONCE = 4 if SIMULATED else 32
"""Scores of a row that are loaded together."""
IMAGES_AT_ONCE = 2 if SIMULATED else 32
"""Images whose result arrays one launch is told of."""

int64: Any = np.int64
uint32: Any = np.uint32
float32: Any = np.float32
float64: Any = np.float64
cuda: Any
driver: Any
at: Any
"""`at(address, dtype)[0]` is the item at that address."""

if SIMULATED:
    from nmsref.backends.cuda import lockstep, simulator

    cuda, driver, at = lockstep.Cuda(), simulator.Driver(), simulator.at
    mul64, exp64, floor32 = operator.mul, np.exp, np.floor

    def device(function: F) -> F:
        return function

    def as_array(pointer: Any, length: int) -> Any:
        return pointer

else:
    from cuda.bindings import driver
    from numba.cuda import libdevice
    from numba.cuda.extending import intrinsic, overload
    from numba.cuda.np.numpy_support import carray

    cuda, as_array = numba.cuda, carray
    mul64, exp64, floor32 = libdevice.dmul_rn, math.exp, libdevice.floorf

    def device(function: F) -> F:
        return numba.cuda.jit(device=True, forceinline=True)(function)

    @intrinsic
    def _pointer(_: Any, address: Any, dtype: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return numba.types.CPointer(dtype.instance_type)(numba.types.int64, dtype), build

    at = _pointer

    overload(overlap.mul, target="cuda")(lambda a, b: lambda a, b: libdevice.fmul_rn(a, b))
    overload(overlap.larger, target="cuda")(lambda a, b: lambda a, b: a if a > b else b)
    overload(overlap.smaller, target="cuda")(lambda a, b: lambda a, b: a if a < b else b)


@contextmanager
def lending_row_stack() -> Iterator[None]:
    """numba-cuda refers to `np.row_stack` when it first compiles, and NumPy 2.5 has removed that name."""
    missing = "row_stack" not in vars(np)
    if missing:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        yield
    finally:
        if missing:
            del vars(np)["row_stack"]


def load(function: Callable[..., None], signature: tuple[Any, ...], threads: int, variant: object) -> tuple[Any, Any]:
    """Compile for the current GPU, or read from the cache -> the driver's handle, and what keeps it loaded."""
    with lending_row_stack():
        # One block per multiprocessor will do, so that no register is spilled.
        compiled = jit_cached(numba.cuda.jit, function, variant, launch_bounds=(threads, 1)).compile(signature)
    return driver.CUfunction(int(compiled.library.get_cufunc().handle)), compiled
