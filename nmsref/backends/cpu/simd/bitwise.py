"""Single instructions on the bits of a number. The Python bodies run when the JIT is off."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nmsref.backends.cpu.jit import primitive

int64: Any = np.int64
"""Widens an index. To a type checker the result is any integer, as it is to Numba."""

_INT64 = ir.IntType(64)


def bit_count(value: int) -> int:
    return (int(value) % 2**64).bit_count()


def bit_length(value: int) -> int:
    return int(value).bit_length()


def lowest_bit(value: int) -> int:
    """The position of the lowest set bit. If `value` is 0, it is any number."""
    return int(value & -value).bit_length() - 1


def low_bits(count: int) -> int:
    """An int64 with its lowest `count` bits set, or all 64. `count` is above 0."""
    return -1 if count >= 64 else (1 << int(count)) - 1


def float_bits(value: Any) -> Any:
    """The bits of a float32 or float64 as an int64, with the sign on top: a float32 fills the upper half."""
    if isinstance(value, np.float32):
        return np.int64(value.view(np.int32)) << 32
    return np.float64(value).view(np.int64)


def bits_float(value: int) -> float:
    """The float64 with these bits."""
    return np.int64(value).view(np.float64)


@primitive(bit_count, lambda _: types.int64, types.Integer)
def _bit_count(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


@primitive(bit_length, lambda _: types.int64, types.Integer)
def _bit_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sub(_INT64(64), builder.ctlz(arguments[0], ir.IntType(1)(0)))


@primitive(lowest_bit, lambda _: types.int64, types.Integer)
def _lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], ir.IntType(1)(0))


@primitive(low_bits, lambda _: types.int64, types.Integer)
def _low_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    some = builder.not_(builder.shl(_INT64(-1), arguments[0]))
    return builder.select(builder.icmp_signed("<", arguments[0], _INT64(64)), some, _INT64(-1))


@primitive(float_bits, lambda _: types.int64, types.Float)
def _float_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if signature.args[0] == types.float64:
        return builder.bitcast(arguments[0], _INT64)
    return builder.shl(builder.zext(builder.bitcast(arguments[0], ir.IntType(32)), _INT64), _INT64(32))


@primitive(bits_float, lambda _: types.float64, types.Integer)
def _bits_float(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], ir.DoubleType())
