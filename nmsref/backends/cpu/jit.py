"""How the CPU kernels are compiled and called."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import lower_builtin, type_callable

from nmsref.backends.disk_cache import jit_cached

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILED: list[Any] = []
"""Keeps the machine code behind each entry point alive."""


def stage(function: F) -> F:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: F) -> F:
    """Compile a function into the kernels that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def expanded(function: F) -> F:
    """Paste a function into its one caller before typing it, so that a large body is compiled once, not twice."""
    return numba.njit(inline="always", **_OPTIONS)(function)


class Kernel(dict[Any, Callable[..., Any]]):
    """A function that Python calls, without the GIL: `kernel[dtype](...)`, or `kernel[dtype, dtype](...)`.

    Each key is compiled once, for the arguments of its first call, and from then on Numba's type dispatch is skipped.
    That saves a quarter of a small call, and read-only input costs no second compile. In return, the caller makes
    sure that arrays are C-contiguous and aligned, and that the key determines every dtype. Arguments are never written.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.expanded = expanded(function)

    def __missing__(self, key: Any) -> Callable[..., Any]:
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(self.function)

        def compile_and_call(*arguments: Any) -> Any:
            dispatcher = jit_cached(numba.njit, self.function, key, nogil=True, **_OPTIONS)
            self[key] = dispatcher.compile(tuple(map(_type, arguments)))
            _COMPILED.append(dispatcher)
            return self[key](*arguments)

        return compile_and_call


def _type(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return numba.types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C", readonly=True)
    return numba.typeof(argument)


def primitive(function: Any, typer: Callable[..., Any], *argument_types: Any) -> Callable[[F], F]:
    """Decorate the LLVM code generator for `function`, whose own body is what runs when the JIT is off.

    `typer` maps argument types to the result's type. Unlike `numba.extending.overload`, this starts no compile
    for each use, which keeps a cold start short.
    """

    def typed(*arguments: Any) -> Any:
        arguments = tuple(map(numba.types.unliteral, arguments))
        matches = len(arguments) == len(argument_types) and all(map(isinstance, arguments, argument_types))
        return typer(*arguments)(*arguments) if matches else None

    # Numba reads the parameter names, and cannot bind *arguments.
    fixed = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)][len(argument_types) - 1]
    type_callable(function)(lambda context: fixed)
    return lower_builtin(function, *argument_types)
