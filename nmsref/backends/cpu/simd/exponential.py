"""`exp` on lanes of float64. The C library's takes one value at a time, and a box of bins needs 64 of them."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from nmsref.backends.cpu.jit import primitive
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, LanesType

LIMIT = 708.0
"""Within this of 0, the result is a normal number."""
DEGREE = 13
"""Within half of log 2 from 0, the next term of the series is under 10**-17."""
LN2_HIGH, LN2_LOW = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")
"""Their sum is log 2. The first ends in zeros, so that its multiples are exact."""
ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to a whole number, and leaves that in the low bits."""
FRACTION_BITS = 52


def exp(values: Lanes) -> Lanes:
    """To within one last place, for values within `LIMIT`. The others are taken to be at it, far beyond a float32."""
    return np.exp(values.clip(-LIMIT, LIMIT))


@primitive(exp, lambda values: values, LanesType)
def _exp(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    [x], doubles, integers = arguments, arguments[0].type, ir.VectorType(ir.IntType(64), WIDTH)
    kind = ir.FunctionType(doubles, [doubles] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")

    def constant(value: float) -> Any:
        return doubles([value] * WIDTH)

    # x = n log 2 + rest, so exp(x) = 2**n exp(rest).
    for beyond, end in ("<", constant(-LIMIT)), (">", constant(LIMIT)):
        x = builder.select(builder.fcmp_ordered(beyond, x, end), end, x)
    shifted = builder.call(multiply_add, [x, constant(1 / math.log(2)), constant(ROUNDER)])
    n = builder.fsub(shifted, constant(ROUNDER))
    rest = builder.call(multiply_add, [n, constant(-LN2_HIGH), x])
    rest = builder.call(multiply_add, [n, constant(-LN2_LOW), rest])

    def polynomial(variable: Any, powers: range) -> Any:
        """By Horner's rule, with the coefficients that the series has for these powers."""
        total = constant(1 / math.factorial(powers[-1]))
        for power in reversed(powers[:-1]):
            total = builder.call(multiply_add, [total, variable, constant(1 / math.factorial(power))])
        return total

    # The even and the odd terms do not wait for each other. The two largest terms are added last.
    square = builder.fmul(rest, rest)
    even, odd = polynomial(square, range(2, DEGREE, 2)), polynomial(square, range(3, DEGREE + 1, 2))
    smaller_terms = builder.call(multiply_add, [builder.call(multiply_add, [odd, rest, even]), square, rest])
    series = builder.fadd(smaller_terms, constant(1.0))
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([FRACTION_BITS] * WIDTH))
    two_to_n = builder.add(exponent, builder.bitcast(constant(1.0), integers))
    return builder.fmul(series, builder.bitcast(two_to_n, doubles))
