"""All that is particular to numba-cuda: the primitives that kernels are written with, and compiling them.

interpreter.py has the same primitives in plain Python.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, libdevice, types
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable
from numba.cuda.np.numpy_support import carray

from nmsref.backends import overlap
from nmsref.backends.disk_cache import jit_cached

__all__ = ["as_array", "at", "ballot", "cuda", "device", "exp64", "floor32", "mul64", "steps"]

F = TypeVar("F", bound=Callable[..., Any])

as_array, mul64, exp64, floor32 = carray, libdevice.dmul_rn, math.exp, libdevice.floorf

overload(overlap.mul, target="cuda")(lambda a, b: lambda a, b: libdevice.fmul_rn(a, b))
overload(overlap.larger, target="cuda")(lambda a, b: lambda a, b: a if a > b else b)
overload(overlap.smaller, target="cuda")(lambda a, b: lambda a, b: a if a < b else b)


def device(function: F) -> F:
    return cuda.jit(device=True, forceinline=True)(function)


@device
def ballot(vote: bool) -> Any:
    """A bit for each thread of the warp. All of them must call this."""
    return np.uint32(cuda.ballot_sync(0xFFFFFFFF, vote))


@intrinsic
def at(_: Any, address: Any, dtype: Any) -> Any:
    """`at(address, dtype)[0]` is the item at that address."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(types.int64, dtype), build


def steps(*bounds: int) -> Any:
    """`range`, upwards from 0 or more and within 32 bits.

    Numba's `range` is a loop that NVVM cannot count: it is not unrolled, and every index is tested for being negative.
    """


_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class _Steps(types.SimpleIteratorType):
    pass


_STEPS = _Steps("nmsref_steps", types.int64)


@register_model(_Steps)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("place", types.EphemeralPointer(types.uint32)), ("stop", types.uint32), ("step", types.uint32)]
        super().__init__(manager, kind, members)


@type_callable(steps)
def _type_steps(_: Any) -> Any:
    return lambda first, second=None, third=None: _STEPS


@lower_builtin(steps, types.VarArg(types.Integer))
def _make_steps(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    given = [context.cast(builder, *each, types.int64) for each in zip(arguments, signature.args, strict=True)]
    start, stop, step = [_INT64(0), *given, _INT64(1)] if len(given) == 1 else [*given, _INT64(1)][:3]
    stop = builder.select(builder.icmp_signed("<", stop, _INT64(0)), _INT64(0), stop)
    state = context.make_helper(builder, _STEPS)
    state.place = cgutils.alloca_once_value(builder, builder.trunc(start, _INT32))
    state.stop, state.step = builder.trunc(stop, _INT32), builder.trunc(step, _INT32)
    return state._getvalue()


@lower_builtin("iternext", _STEPS)
@iternext_impl(RefType.UNTRACKED)
def _next_step(context: Any, builder: Any, _: Any, arguments: Any, result: Any) -> None:
    state = context.make_helper(builder, _STEPS, arguments[0])
    place = builder.load(state.place)
    result.set_valid(builder.icmp_unsigned("<", place, state.stop))
    result.yield_(builder.zext(place, _INT64))
    builder.store(builder.add(place, state.step, flags=["nuw"]), state.place)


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


def load(function: Callable[..., None], signature: tuple[Any, ...], threads: int, variant: object) -> tuple[int, Any]:
    """Compile for the current GPU, or read from the cache -> the driver's handle, and what keeps it loaded."""
    with lending_row_stack():
        # One block per multiprocessor will do, so that no register is spilled.
        compiled = jit_cached(cuda.jit, function, variant, launch_bounds=(threads, 1)).compile(signature)
    return int(compiled.library.get_cufunc().handle), compiled
