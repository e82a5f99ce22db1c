"""What the kernels are written against: a GPU, or a simulator with sizes so small that tests cross every edge."""

from typing import TYPE_CHECKING, Any

import numba
import numpy as np

SIMULATED = bool(numba.config.ENABLE_CUDASIM)

THREADS = 4 if SIMULATED else 512
"""Threads in a block that ranks or merges, or suppresses an image alone."""
LIGHT_THREADS = 4 if SIMULATED else 128
"""Threads in a block that selects, compares or emits. A multiple of `WORD`."""
MOST_THREADS = 4 if SIMULATED else 1024
"""Threads in the block that settles a chunk."""
WORD = 2 if SIMULATED else 32
"""The candidates that one word of a bit mask stands for, and the threads of a warp."""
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

if TYPE_CHECKING or not SIMULATED:
    from cuda.bindings import driver

    from nmsref.backends.cuda.compiler import as_array, at, ballot, cuda, device, exp64, floor32, mul64, steps
else:
    from nmsref.backends.cuda.interpreter import as_array, at, ballot, cuda, device, exp64, floor32, mul64, steps
    from nmsref.backends.cuda.simulator import driver

__all__ = ["as_array", "at", "ballot", "cuda", "device", "driver", "exp64", "floor32", "mul64", "steps"]


@device
def own_thread() -> int:
    """`threadIdx.x`, in a form that tells the compiler that it is not negative."""
    return int64(uint32(cuda.threadIdx.x))


@device
def own_block() -> int:
    return int64(uint32(cuda.blockIdx.x))


@device
def own_share() -> int:
    return int64(uint32(cuda.blockIdx.y))


@device
def own_image() -> int:
    return int64(uint32(cuda.blockIdx.z))


@device
def divide(number: int, divisor: int) -> tuple[int, int]:
    """`divmod` within 32 bits and without signs, which takes a tenth of the instructions."""
    quotient = int64(uint32(uint32(number) // uint32(divisor)))
    return quotient, int64(uint32(number - quotient * divisor))
