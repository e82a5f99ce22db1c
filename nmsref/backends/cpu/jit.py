"""How the CPU kernels are compiled and called."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from nmsref.backends.disk_cache import jit_cached

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILED: list[Any] = []
"""Keeps the machine code behind each entry point alive."""
_UNCOMPILED: dict[int, Callable[..., Any]] = {}
"""With the JIT off, the function at each address."""


def stage(function: F) -> F:
    """Compile a function that only kernels call."""
    return _without_literals(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: F) -> F:
    """Compile a function into the kernels that call it."""
    return _without_literals(numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def _without_literals(dispatcher: Any) -> Any:
    """Numba would compile it again for each constant that it is passed, and for a counter's first value."""
    if not numba.config.DISABLE_JIT:
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda given, named: template(tuple(map(types.unliteral, given)), named)
    return dispatcher


class Kernel(dict[Any, Callable[..., Any]]):
    """A function that Python calls, without the GIL: `kernel[dtype](...)`, or `kernel[dtype, dtype](...)`.

    Each key is compiled once, for the arguments of its first call, and from then on Numba's type dispatch is skipped.
    That saves a quarter of a small call, and read-only input costs no second compile. In return, the caller makes
    sure that arrays are C-contiguous and aligned, and that the key determines every dtype.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __missing__(self, key: Any) -> Callable[..., Any]:
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(self.function)

        def compile_and_call(*arguments: Any) -> Any:
            self[key] = _compiled(self.function, key, tuple(map(_type, arguments)), True).entry_point
            return self[key](*arguments)

        return compile_and_call

    def link(self, key: Any, *examples: Any) -> int:
        """As `link`, for the code that `self[key]` runs."""
        return link(self.function, key, tuple(map(_type, examples)), from_python=True)


def link(function: Callable[..., Any], key: Any, signature: tuple[Any, ...], from_python: bool = False) -> int:
    """Compile `function` on its own -> its address, for `call`. `key` must determine the signature.

    A head needs one sieve of many, one decoder of several, and so on. Were they pasted into one kernel, each
    combination would compile all of them again, and suppression too.
    """
    if numba.config.DISABLE_JIT:
        _UNCOMPILED[id(function)] = function
        return id(function)
    result = _compiled(function, key, signature, from_python)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@cache
def _compiled(function: Callable[..., Any], key: Any, signature: tuple[Any, ...], from_python: bool) -> Any:
    dispatcher = jit_cached(numba.njit, function, key, nogil=True, no_cpython_wrapper=not from_python, **_OPTIONS)
    dispatcher.compile(signature)
    _COMPILED.append(dispatcher)
    return dispatcher.overloads[signature]


def _type(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C", readonly=True)
    if type(argument) is tuple and isinstance(argument[0], np.ndarray):
        return OutputsType()
    return numba.typeof(argument)


class OutputsType(types.Type):
    """That of a tuple of arrays of any number, dtypes and strides. A kernel gets only their addresses."""

    def __init__(self) -> None:
        super().__init__("Outputs")


def primitive(function: Any, typer: Callable[..., Any], *argument_types: Any) -> Callable[[F], F]:
    """Decorate the LLVM code generator for `function`, whose own body is what runs when the JIT is off.

    `typer` maps argument types to the result's type. Unlike `numba.extending.overload`, this starts no compile
    for each use, which keeps a cold start short.
    """

    def typed(*arguments: Any) -> Any:
        arguments = tuple(types.unliteral(each) for each in arguments if each is not None)
        matches = len(arguments) == len(argument_types) and all(map(isinstance, arguments, argument_types))
        return typer(*arguments)(*arguments) if matches else None

    # Numba reads the parameter names, and cannot bind *arguments.
    type_callable(function)(lambda context: lambda a, b=None, c=None, d=None, e=None: typed(a, b, c, d, e))
    return lower_builtin(function, *argument_types)


def call(address: int, like_result: Any, arguments: tuple[Any, ...]) -> Any:
    """Call what `link` compiled. Nothing checks the types, but integers are passed as int64, and floats as float64."""
    return _UNCOMPILED[address](*arguments)


@primitive(call, lambda _, like_result, arguments: like_result, types.Integer, types.Type, types.BaseTuple)
def _call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def widest(given: Any) -> Any:
        if isinstance(given, types.Integer):
            return types.int64
        return types.float64 if isinstance(given, types.Float) else given

    given_types, convention = list(signature.args[2]), context.call_conv
    passed_types = list(map(widest, given_types))
    given = cgutils.unpack_tuple(builder, arguments[2], len(given_types))
    passed = [context.cast(builder, *each) for each in zip(given, given_types, passed_types, strict=True)]
    kind = convention.get_function_type(signature.return_type, passed_types)
    function = builder.inttoptr(arguments[0], kind.as_pointer())
    status, result = convention.call_function(builder, function, signature.return_type, passed_types, passed)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result
