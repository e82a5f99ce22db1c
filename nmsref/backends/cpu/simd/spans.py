"""Spans: flat views of memory for the kernels' inner loops.

A span is a pointer and a length. Unlike a Numba array it counts no references and does not wrap negative indices,
so it costs nothing to pass or index. It owns nothing either: use it in a call that was given its array, or
`keep_alive` that array.
`NUMBA_BOUNDSCHECK=1` checks every access, vector loads included. With the JIT off a span is a NumPy array.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from nmsref.backends.cpu.jit import primitive

Span = Any


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span_type: SpanType) -> None:
        super().__init__(manager, span_type, [("data", types.CPointer(span_type.dtype)), ("length", types.intp)])


def span(array: np.ndarray) -> Span:
    """All of a C-contiguous array."""
    return array.reshape(-1)


def part(whole: Span, start: int, length: int) -> Span:
    """`length` items of `whole`, from `start`."""
    if not 0 <= start <= start + length <= len(whole):
        raise IndexError("span out of bounds")
    return whole[start : start + length]


def rest(whole: Span, start: int) -> Span:
    """The items of `whole` from `start` on."""
    return part(whole, start, len(whole) - start)


def copy(source: Span, target: Span, count: int) -> None:
    part(target, 0, count)[:] = part(source, 0, count)


def retyped(whole: Span, example: Any) -> Span:
    """The same memory, as items of the type of `example`."""
    dtype = np.asarray(example).dtype
    return whole.view(np.uint8)[: whole.nbytes // dtype.itemsize * dtype.itemsize].view(dtype)


def cast(value: Any, like: Span) -> Any:
    """`value` in the item type of `like`."""
    return like.dtype.type(value)


def item_size(whole: Span) -> int:
    return whole.itemsize


def prefetch(whole: Span, index: int) -> None:
    """Start loading an item into the cache. Any index is allowed."""


def keep_alive(arrays: Any) -> None:
    """Numba frees an array after its last use. This is one, for after the last use of its spans."""


def address(context: Any, builder: Any, signature: Any, arguments: Any, count: Any = 1, item: Any = None) -> Any:
    """In a code generator for `f(span, index, ...)`: a pointer to `count` items, which may be of the type `item`."""
    data, length = cgutils.unpack_tuple(builder, arguments[0], 2)
    if item is not None:
        data = builder.bitcast(data, item.as_pointer())
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        count = index.type(count) if isinstance(count, int) else count
        past_end = builder.icmp_signed(">", builder.add(index, count), length)
        negative = builder.icmp_signed("<", builder.or_(index, count), index.type(0))
        with cgutils.if_unlikely(builder, builder.or_(past_end, negative)):
            context.call_conv.return_user_exc(builder, IndexError, ("span out of bounds",))
    return builder.gep(data, [index], inbounds=True)


def _pack(context: Any, builder: Any, span_type: SpanType, data: Any, length: Any) -> Any:
    result = cgutils.create_struct_proxy(span_type)(context, builder)
    result.data, result.length = builder.bitcast(data, result.data.type), length
    return result._getvalue()


def _size(context: Any, span_type: SpanType) -> Any:
    return context.get_constant(types.intp, span_type.dtype.bitwidth // 8)


@primitive(span, lambda array: SpanType(array.dtype), types.Array)
def _span(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return _pack(context, builder, signature.return_type, array.data, array.nitems)


@primitive(part, lambda whole, *_: whole, SpanType, types.Integer, types.Integer)
def _part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    length = context.cast(builder, arguments[2], signature.args[2], types.intp)
    data = address(context, builder, signature, arguments, length)
    return _pack(context, builder, signature.return_type, data, length)


@primitive(rest, lambda whole, _: whole, SpanType, types.Integer)
def _rest(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = context.cast(builder, arguments[1], signature.args[1], types.intp)
    length = builder.sub(builder.extract_value(arguments[0], 1), start)
    return _pack(
        context, builder, signature.return_type, address(context, builder, signature, arguments, length), length
    )


@primitive(copy, lambda *_: types.none, SpanType, SpanType, types.Integer)
def _copy(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source, target = (builder.extract_value(each, 0) for each in arguments[:2])
    cgutils.raw_memcpy(builder, target, source, arguments[2], _size(context, signature.args[0]))
    return context.get_dummy_value()


@primitive(retyped, lambda _, example: SpanType(example), SpanType, types.Number)
def _retyped(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, length = cgutils.unpack_tuple(builder, arguments[0], 2)
    size = builder.mul(length, _size(context, signature.args[0]))
    return _pack(
        context, builder, signature.return_type, data, builder.udiv(size, _size(context, signature.return_type))
    )


@primitive(cast, lambda _, like: like.dtype, types.Number, SpanType)
def _cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(builder, arguments[0], signature.args[0], signature.return_type)


@primitive(item_size, lambda _: types.intp, SpanType)
def _item_size(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _size(context, signature.args[0])


@primitive(len, lambda _: types.intp, SpanType)
def _len(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@primitive(operator.getitem, lambda whole, _: whole.dtype, SpanType, types.Integer)
def _get(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(address(context, builder, signature, arguments))


@primitive(operator.setitem, lambda *_: types.none, SpanType, types.Integer, types.Number)
def _set(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, address(context, builder, signature, arguments))
    return context.get_dummy_value()


@primitive(prefetch, lambda *_: types.none, SpanType, types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    emit_prefetch(builder, builder.gep(builder.extract_value(arguments[0], 0), [index]))
    return context.get_dummy_value()


def emit_prefetch(builder: Any, pointer: Any) -> None:
    pointer, int32 = builder.bitcast(pointer, cgutils.voidptr_t), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
    read, keep, data = int32(0), int32(3), int32(1)
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, read, keep, data])


@primitive(keep_alive, lambda _: types.none, types.Type)
def _keep_alive(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.get_dummy_value()
