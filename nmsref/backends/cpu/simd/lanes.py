"""Lanes: explicit vectors of 16 values, which LLVM maps onto whatever SIMD the CPU has.

The kernels' loops end early, branch on masks and read at computed offsets, and the auto-vectoriser gives up on all
three. Lanes support + - * / & |, and comparisons, with other lanes or with a scalar on the right.
With the JIT off they are NumPy arrays, and the Python bodies below say what each operation means.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from nmsref.backends import overlap
from nmsref.backends.cpu.jit import primitive
from nmsref.backends.cpu.simd.spans import Span, SpanType, address, part

WIDTH = 16
Lanes = Any

_INT32 = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, dtype: Any, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        item = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(item, lanes_type.width))


def splat(value: Any) -> Lanes:
    return np.full(WIDTH, value)


def load(source: Span, start: int) -> Lanes:
    return part(source, start, WIDTH).copy()


def load_boxes(source: Span, start: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The x1, y1, x2 and y2 of 16 boxes that are stored one after another from item `start`."""
    return tuple(part(source, start, 4 * WIDTH).reshape(WIDTH, 4).T.copy())


def store(target: Span, start: int, values: Lanes) -> None:
    part(target, start, WIDTH)[:] = values


def store_boxes(target: Span, start: int, columns: tuple[Lanes, Lanes, Lanes, Lanes]) -> None:
    """The inverse of `load_boxes`."""
    part(target, start, 4 * WIDTH)[:] = np.column_stack(columns).ravel()


def choose(mask: Lanes, chosen: Any, otherwise: Lanes) -> Lanes:
    return np.where(mask, chosen, otherwise).astype(otherwise.dtype)


def bits(mask: Lanes) -> int:
    """Bit i is lane i."""
    return (mask.astype(np.int64) << np.arange(len(mask))).sum()


def lane(values: Lanes, number: int) -> Any:
    return values[number]


def lane_numbers(first: int) -> Lanes:
    """`first`, `first + 1` and so on, as int32."""
    return np.arange(first, first + WIDTH, dtype=np.int32)


def converted(values: Lanes, example: Any) -> Lanes:
    """In the type of `example`. A fraction is cut off; a number that an integer cannot hold becomes any."""
    return values.astype(np.asarray(example).dtype)


def largest(values: Lanes) -> Any:
    """The largest lane. None may be NaN."""
    return values.max()


@primitive(splat, LanesType, types.Number)
def _splat(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return as_lanes(context, builder, arguments[0], signature.args[0], signature.return_type)


def as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: LanesType) -> Any:
    if isinstance(given, LanesType):
        assert given == wanted, f"{given} where {wanted} is needed"
        return value
    item = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(context.get_value_type(wanted)(ir.Undefined), item, _INT32(0))
    return _shuffle(builder, first, first, [0] * wanted.width)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(list(order)))


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    pointer = address(context, builder, signature, arguments, count)
    item = context.get_value_type(signature.args[0].dtype)
    return builder.bitcast(pointer, ir.VectorType(item, count).as_pointer())


@primitive(load, lambda source, _: LanesType(source.dtype), SpanType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_vector_address(context, builder, signature, arguments, WIDTH), align=4)


@primitive(load_boxes, lambda source, _: types.UniTuple(LanesType(source.dtype), 4), SpanType, types.Integer)
def _load_boxes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    block = builder.load(_vector_address(context, builder, signature, arguments, 4 * WIDTH), align=4)
    columns = [_shuffle(builder, block, block, range(column, 4 * WIDTH, 4)) for column in range(4)]
    return context.make_tuple(builder, signature.return_type, columns)


@primitive(store, lambda *_: types.none, SpanType, types.Integer, LanesType)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _vector_address(context, builder, signature, arguments, WIDTH), align=4)
    return context.get_dummy_value()


@primitive(store_boxes, lambda *_: types.none, SpanType, types.Integer, types.UniTuple)
def _store_boxes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    a, b, c, d = cgutils.unpack_tuple(builder, arguments[2], 4)
    halves = _shuffle(builder, a, b, range(2 * WIDTH)), _shuffle(builder, c, d, range(2 * WIDTH))
    block = _shuffle(builder, *halves, [column * WIDTH + box for box in range(WIDTH) for column in range(4)])
    builder.store(block, _vector_address(context, builder, signature, arguments, 4 * WIDTH), align=4)
    return context.get_dummy_value()


@primitive(choose, lambda mask, chosen, otherwise: otherwise, LanesType, types.Type, LanesType)
def _choose(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    chosen = as_lanes(context, builder, arguments[1], signature.args[1], signature.return_type)
    return builder.select(arguments[0], chosen, arguments[2])


@primitive(bits, lambda _: types.int64, LanesType)
def _bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.zext(builder.bitcast(arguments[0], ir.IntType(signature.args[0].width)), ir.IntType(64))


@primitive(lane, lambda values, _: values.dtype, LanesType, types.Integer)
def _lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_element(*arguments)


@primitive(lane_numbers, lambda _: LanesType(types.int32), types.Integer)
def _lane_numbers(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first = as_lanes(context, builder, arguments[0], signature.args[0], signature.return_type)
    return builder.add(first, first.type(list(range(WIDTH))))


@primitive(converted, lambda _, example: LanesType(example), LanesType, types.Number)
def _converted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    given, wanted = signature.args[0].dtype, signature.return_type.dtype
    if given == wanted:
        return arguments[0]
    if isinstance(given, types.Integer) or isinstance(wanted, types.Integer):
        convert = builder.sitofp if isinstance(given, types.Integer) else builder.fptosi
    else:
        convert = builder.fpext if wanted.bitwidth > given.bitwidth else builder.fptrunc
    return convert(arguments[0], context.get_value_type(signature.return_type))


@primitive(largest, lambda values: values.dtype, LanesType)
def _largest(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, half = arguments[0], WIDTH // 2
    while half:
        other = _shuffle(builder, values, values, [lane ^ half for lane in range(WIDTH)])
        values = builder.select(builder.fcmp_ordered(">", values, other), values, other)
        half //= 2
    return builder.extract_element(values, _INT32(0))


def _binary(function: Any, on_floats: Any, on_integers: Any = None, compares: bool = False) -> None:
    """Define `function(lanes, lanes or scalar)` from `on_...(builder, left, right)`."""

    @primitive(function, lambda left, _: LanesType(types.boolean) if compares else left, LanesType, types.Type)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = as_lanes(context, builder, arguments[1], signature.args[1], signature.args[0])
        operation = on_floats if isinstance(signature.args[0].dtype, types.Float) else on_integers
        return operation(builder, arguments[0], right)


def _comparison(function: Any, symbol: str) -> None:
    on_floats = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    _binary(
        function,
        lambda builder, a, b: on_floats(builder, symbol, a, b),
        lambda builder, a, b: builder.icmp_signed(symbol, a, b),
        compares=True,
    )


_binary(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_binary(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_binary(operator.mul, ir.IRBuilder.fmul)
_binary(operator.truediv, ir.IRBuilder.fdiv)
_binary(operator.and_, None, ir.IRBuilder.and_)
_binary(operator.or_, None, ir.IRBuilder.or_)
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")
_comparison(operator.lt, "<")
_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")


def _on_scalars(function: Any, operation: Any) -> None:
    @primitive(function, lambda left, _: left, types.Float, types.Float)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return operation(builder, *arguments)


for _function, _operation in {
    overlap.mul: ir.IRBuilder.fmul,
    overlap.larger: lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    overlap.smaller: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
}.items():
    _binary(_function, _operation)
    _on_scalars(_function, _operation)
