"""A kernel, and its parameters as Numba types them and as the driver takes them. Both follow from its annotations."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from numba import from_dtype, types


class Pointer(NamedTuple):
    """Marks a parameter as the address of items of `dtype`. In the simulator it arrives as a flat array."""

    dtype: str


class Repeated(NamedTuple):
    """Marks a parameter as a tuple of `length` items."""

    item: Any
    length: int


Int64s = Annotated[Any, Pointer("int64")]
Int32s = Annotated[Any, Pointer("int32")]
Words = Annotated[Any, Pointer("uint32")]
Flags = Annotated[Any, Pointer("uint8")]
Floats = Annotated[Any, Pointer("float32")]
Doubles = Annotated[Any, Pointer("float64")]


def parts(hint: Any) -> list[Any] | None:
    """The hints of a tuple's items, or None if `hint` is a number or a pointer."""
    if hasattr(hint, "_fields"):
        return list(get_type_hints(hint, include_extras=True).values())
    if get_origin(hint) is Annotated and isinstance(mark := get_args(hint)[1], Repeated):
        return [mark.item] * mark.length
    return None


def pointed_dtype(hint: Any) -> np.dtype | None:
    if get_origin(hint) is Annotated and isinstance(mark := get_args(hint)[1], Pointer):
        return np.dtype(mark.dtype)
    return None


def _numba_type(hint: Any) -> Any:
    if items := parts(hint):
        return types.BaseTuple.from_types(
            [_numba_type(item) for item in items], hint if hasattr(hint, "_fields") else None
        )
    if dtype := pointed_dtype(hint):
        return types.CPointer(from_dtype(dtype))
    return types.float32 if hint is float else types.int64


def _format(hint: Any) -> str:
    if items := parts(hint):
        return "".join(map(_format, items))
    return "f" if hint is float else "q"


def packer(*hints: Any) -> struct.Struct:
    """Packs parameters into one buffer, with tuples flattened."""
    return struct.Struct("".join(map(_format, hints)))


class Kernel:
    def __init__(self, function: Callable[..., None], threads: int, variant: tuple[Any, ...] = ()) -> None:
        """`variant` is the constants that `function` closes over."""
        self.function, self.threads, self.variant = function, threads, variant
        self.name = function.__name__ + "".join(f"_{int(value)}" for value in variant)
        KERNELS.append(self)

    @cached_property
    def hints(self) -> list[Any]:
        return [hint for name, hint in get_type_hints(self.function, include_extras=True).items() if name != "return"]

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        return tuple(map(_numba_type, self.hints))

    @cached_property
    def parameters(self) -> struct.Struct:
        return packer(*self.hints)


KERNELS: list[Kernel] = []


def kernel(threads: int) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, threads)
