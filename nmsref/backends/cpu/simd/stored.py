"""A model's outputs, read in place in the type that they are stored in.

`Stored` is the memory of one output, from its lowest item to its highest. It need not be aligned. Reading gives raw
numbers as float32 (or float64 if stored so), which holds every code and every half-precision value exactly.
With the JIT off it is a NumPy array, and the Python bodies below say what each operation means.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from nmsref import arrays
from nmsref.backends.cpu.jit import OutputsType, primitive
from nmsref.backends.cpu.simd.lanes import WIDTH, Lanes, LanesType, as_lanes
from nmsref.backends.cpu.simd.spans import Span, SpanType, address, emit_prefetch, part

Outputs = tuple[np.ndarray, ...]
Stored = Any

LINE_BYTES = 64

_BYTE, _INT16, _INT32, _INT64 = map(ir.IntType, (8, 16, 32, 64))
_ITEMS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int8": _BYTE, "uint8": _BYTE}
"""The other types take 16 bits."""

_DATA_WORD, _ARRAY_WORDS = 4, 5 + 2 * 64
"""In Numba's description of an array: where its address is, and the room for as many axes as NumPy allows."""


class StoredType(types.Type):
    """All are passed alike. So a kernel can open an output of any type, and hand it to code linked for that type."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        super().__init__(f"Stored({encoding})")

    @property
    def item(self) -> Any:
        return _ITEMS.get(self.encoding, _INT16)

    @property
    def item_bytes(self) -> int:
        return 2 if self.encoding == "bfloat16" else np.dtype(self.encoding).itemsize

    @property
    def number(self) -> Any:
        return types.float64 if self.encoding == "float64" else types.float32

    @property
    def is_integer(self) -> bool:
        return self.encoding not in arrays.FLOATS

    @property
    def line_width(self) -> int:
        return LINE_BYTES // self.item_bytes if self.is_integer else WIDTH


@register_model(StoredType)
class _StoredModel(models.StructModel):
    def __init__(self, manager: Any, stored_type: StoredType) -> None:
        super().__init__(manager, stored_type, [("data", types.CPointer(types.uint8)), ("length", types.intp)])


@register_model(OutputsType)
class _OutputsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, outputs_type: OutputsType) -> None:
        super().__init__(manager, outputs_type, _INT64.as_pointer())


@unbox(OutputsType)
def _addresses(outputs_type: OutputsType, outputs: Any, c: Any) -> Any:
    """They go on the stack of the function that Python calls, which lasts as long as the kernel runs."""
    count = c.pyapi.tuple_size(outputs)
    addresses = c.builder.alloca(_INT64, count)
    described = cgutils.alloca_once(c.builder, _INT64, _ARRAY_WORDS)
    kind = ir.FunctionType(outputs.type, [outputs.type, count.type])
    get_item = cgutils.get_or_insert_function(c.builder.module, kind, "PyTuple_GetItem")
    kind = ir.FunctionType(_INT32, [outputs.type, described.type])
    describe = cgutils.get_or_insert_function(c.builder.module, kind, "numba_adapt_ndarray")
    with cgutils.for_range(c.builder, count) as loop:
        output = c.builder.call(get_item, [outputs, loop.index])
        c.builder.call(describe, [output, described])
        data = c.builder.load(c.builder.gep(described, [_INT64(_DATA_WORD)]))
        c.builder.store(data, c.builder.gep(addresses, [loop.index]))
    return NativeValue(addresses)


def stored(outputs: Outputs, number: int, lowest: int, length: int) -> Stored:
    """`length` items of an output, from `lowest` bytes after its first. That is negative if a stride is."""
    output = outputs[number]
    memory = (ctypes.c_char * int(length * output.itemsize)).from_address(output.ctypes.data + int(lowest))
    return arrays.widen(np.frombuffer(memoryview(memory), output.dtype))


def _as_numbers(values: Any) -> Any:
    return values.astype(np.float64 if values.dtype == np.float64 else np.float32)


def _items(values: Stored, start: int, count: int) -> np.ndarray:
    if not 0 <= start <= len(values) - count:
        raise IndexError("span out of bounds")
    return values[start : start + count]


def _padded(values: Stored, start: int, count: int) -> np.ndarray:
    some = _items(values, start, min(count, len(values) - start))
    return np.pad(some, (0, count - len(some)))


def read(values: Stored, index: int) -> Any:
    return _as_numbers(_items(values, index, 1))[0]


def read_lanes(values: Stored, start: int) -> Lanes:
    return _as_numbers(_items(values, start, WIDTH))


def read_last_lanes(values: Stored, start: int) -> Lanes:
    """`read_lanes`, where they may run past the end of the memory. Those are 0."""
    return _as_numbers(_padded(values, start, WIDTH))


def items_past_boundary(values: Stored, index: int, width: int) -> int:
    """How many items before this one the last aligned vector of `width`, a power of two, starts."""
    return (values.ctypes.data // values.itemsize + index) % width


def stage_item(values: Stored, index: int, staging: Span, start: int, lane: int) -> None:
    """Copy an item, as it is stored, to a lane of the vector of floats at `start`. `read_staged` converts all 16."""
    staging[start + lane] = read(values, index)


def read_staged(values: Stored, staging: Span, start: int) -> Lanes:
    return part(staging, start, WIDTH).copy()


def line_width(values: Stored) -> int:
    """The items that are compared at once: 64 bytes of integers, or 16 floats."""
    return LINE_BYTES // values.itemsize if values.dtype.kind in "iu" else WIDTH


def line_under(values: Stored, start: int, floor: Any) -> Lanes:
    """Which items of a line are at or under `floor`. NaN is not, and an integer at its largest may not be."""
    return _items(values, start, line_width(values)) <= floor


def last_line_under(values: Stored, start: int, floor: Any) -> Lanes:
    """`line_under`, where the line may run past the end of the memory."""
    return _padded(values, start, line_width(values)) <= floor


def size(values: Stored) -> int:
    return len(values)


def as_raw(number: float, values: Stored) -> Any:
    """`number` in the type that reading `values` gives."""
    return _as_numbers(values[:0]).dtype.type(number)


def holds_codes(values: Stored) -> bool:
    return values.dtype.kind in "iu"


def prefetch_line(values: Stored, index: int) -> None:
    """Start loading an item into the cache. Any index is allowed."""


@primitive(stored, lambda *_: StoredType("uint8"), OutputsType, types.Integer, types.Integer, types.Integer)
def _stored(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    addresses, number, lowest, length = arguments
    result = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    first = builder.load(builder.gep(addresses, [number]))
    result.data, result.length = builder.inttoptr(builder.add(first, lowest), result.data.type), length
    return result._getvalue()


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, count: Any) -> Any:
    return address(context, builder, signature, arguments, count, signature.args[0].item)


def _load(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    kind = ir.VectorType(signature.args[0].item, count)
    pointer = _pointer(context, builder, signature, arguments, count)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _load_padded(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Masked loads of narrow items are missing on most CPUs, so the last few items are copied instead."""
    stored_type, kind = signature.args[0], ir.VectorType(signature.args[0].item, count)
    start = context.cast(builder, arguments[1], signature.args[1], types.intp)
    left = builder.sub(builder.extract_value(arguments[0], 1), start)
    result, copy = cgutils.alloca_once(builder, kind), cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(count)), likely=True) as (whole, partial):
        with whole:
            builder.store(_load(context, builder, signature, arguments, count), result)
        with partial:
            source = _pointer(context, builder, signature, arguments, left)
            cgutils.raw_memcpy(builder, copy, source, left, stored_type.item_bytes)  # `alloca_once` has zeroed it.
            builder.store(builder.load(copy), result)
    return builder.load(result)


def _like(items: Any, item: Any) -> Any:
    """The type of as many `item` as there are `items`."""
    return ir.VectorType(item, items.type.count) if isinstance(items.type, ir.VectorType) else item


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def _numbers(context: Any, builder: Any, stored_type: StoredType, items: Any) -> Any:
    """One item or a vector of them, as floating point."""
    encoding, floats, words = stored_type.encoding, _like(items, ir.FloatType()), _like(items, _INT32)
    if stored_type.is_integer:
        extend = builder.zext if encoding.startswith("u") else builder.sext
        return builder.sitofp(extend(items, words), floats)
    if encoding == "bfloat16":
        return builder.bitcast(builder.shl(builder.zext(items, words), _constant(words, 16)), floats)
    if encoding != "float16":
        return items
    triple, _, features = context.codegen().magic_tuple()
    if "+f16c" in features.split(",") or triple.startswith(("aarch64", "arm64")):
        return builder.fpext(builder.bitcast(items, _like(items, ir.HalfType())), floats)
    return _from_half(builder, builder.zext(items, words), floats)


def _from_half(builder: Any, words: Any, floats: Any) -> Any:
    """Where the CPU cannot convert float16, LLVM would call a function that Numba does not have."""

    def word(value: int) -> Any:
        return _constant(words.type, value)

    magnitude, sign = builder.and_(words, word(0x7FFF)), builder.shl(builder.lshr(words, word(15)), word(31))
    is_finite = builder.icmp_signed("<", magnitude, word(31 << 10))
    is_normal = builder.icmp_signed(">=", magnitude, word(1 << 10))
    bias = builder.select(is_finite, word((127 - 15) << 23), word((255 - 31) << 23))
    normal = builder.add(builder.shl(magnitude, word(13)), bias)
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), _constant(floats, 2.0**-24))
    unsigned = builder.select(is_normal, normal, builder.bitcast(subnormal, words.type))
    return builder.bitcast(builder.or_(unsigned, sign), floats)


@primitive(read, lambda values, _: values.number, StoredType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    item = builder.load(_pointer(context, builder, signature, arguments, 1), align=1)
    return _numbers(context, builder, signature.args[0], item)


@primitive(read_lanes, lambda values, _: LanesType(values.number), StoredType, types.Integer)
def _read_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _numbers(context, builder, signature.args[0], _load(context, builder, signature, arguments, WIDTH))


@primitive(read_last_lanes, lambda values, _: LanesType(values.number), StoredType, types.Integer)
def _read_last_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _numbers(context, builder, signature.args[0], _load_padded(context, builder, signature, arguments, WIDTH))


@primitive(items_past_boundary, lambda *_: types.int64, StoredType, types.Integer, types.Integer)
def _items_past_boundary(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first = builder.ptrtoint(builder.extract_value(arguments[0], 0), _INT64)
    item = builder.add(builder.udiv(first, _INT64(signature.args[0].item_bytes)), arguments[1])
    return builder.and_(item, builder.sub(arguments[2], _INT64(1)))


def _staged(context: Any, builder: Any, stored_type: StoredType, signature: Any, arguments: Any) -> Any:
    """For the arguments `staging, start`: a pointer to the 16 items there."""
    return builder.bitcast(address(context, builder, signature, arguments, WIDTH), stored_type.item.as_pointer())


@primitive(stage_item, lambda *_: types.none, StoredType, types.Integer, SpanType, types.Integer, types.Integer)
def _stage_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    item = builder.load(_pointer(context, builder, signature, arguments, 1), align=1)
    items = _staged(context, builder, signature.args[0], types.none(*signature.args[2:]), arguments[2:])
    builder.store(item, builder.gep(items, [arguments[4]]))
    return context.get_dummy_value()


@primitive(read_staged, lambda values, *_: LanesType(values.number), StoredType, SpanType, types.Integer)
def _read_staged(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    items = _staged(context, builder, signature.args[0], types.none(*signature.args[1:]), arguments[1:])
    vector = builder.bitcast(items, ir.VectorType(signature.args[0].item, WIDTH).as_pointer())
    return _numbers(context, builder, signature.args[0], builder.load(vector, align=4))


def _line_test(function: Any, load: Any) -> None:
    @primitive(
        function, lambda values, *_: LanesType(types.boolean, values.line_width), StoredType, types.Integer, types.Float
    )
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored_type, floor, floor_type = signature.args[0], arguments[2], signature.args[2]
        items = load(context, builder, signature, arguments, stored_type.line_width)
        if not stored_type.is_integer:
            floors = as_lanes(context, builder, floor, floor_type, LanesType(stored_type.number))
            return builder.fcmp_ordered("<=", _numbers(context, builder, stored_type, items), floors)

        # `floor` is whole, but may be out of the type's range.
        least, codes = builder.fadd(floor, floor.type(1)), np.iinfo(stored_type.encoding)
        for comparison, end in ("<", floor.type(codes.min)), (">", floor.type(codes.max)):
            least = builder.select(builder.fcmp_ordered(comparison, least, end), end, least)
        line = LanesType(getattr(types, stored_type.encoding), stored_type.line_width)
        leasts = as_lanes(context, builder, builder.fptosi(least, _INT32), types.int32, line)
        return (builder.icmp_signed if codes.min else builder.icmp_unsigned)("<", items, leasts)


_line_test(line_under, _load)
_line_test(last_line_under, _load_padded)


@primitive(line_width, lambda _: types.int64, StoredType)
def _line_width(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _INT64(signature.args[0].line_width)


@primitive(size, lambda _: types.intp, StoredType)
def _size(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@primitive(as_raw, lambda _, values: values.number, types.Number, StoredType)
def _as_raw(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(builder, arguments[0], signature.args[0], signature.return_type)


@primitive(holds_codes, lambda _: types.boolean, StoredType)
def _holds_codes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.get_constant(types.boolean, signature.args[0].is_integer)


@primitive(prefetch_line, lambda *_: types.none, StoredType, types.Integer)
def _prefetch_line(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    offset = builder.mul(arguments[1], _INT64(signature.args[0].item_bytes))
    emit_prefetch(builder, builder.gep(builder.extract_value(arguments[0], 0), [offset]))
    return context.get_dummy_value()
