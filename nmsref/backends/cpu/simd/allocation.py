"""Making and shortening arrays in a kernel. `np.empty` and slices would do, but each use takes long to compile."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import box, models, register_model
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from nmsref.backends.cpu.jit import OutputsType, primitive

INT32, INT64, FLOAT32, FLOAT64 = np.int32(0), np.int64(0), np.float32(0), np.float64(0)
"""Examples of types."""

_ALIGNMENT = 64


class _PlainArray(types.Array):
    """A type of its own, so that it can return to Python in its own way."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"PlainArray({dtype}, {ndim})")


def empty(count: int, example: Any) -> np.ndarray:
    """Items of the type of `example`."""
    return np.empty(count, np.asarray(example).dtype)


def empty_table(rows: int, columns: int, example: Any) -> np.ndarray:
    return np.empty((rows, columns), np.asarray(example).dtype)


def front(array: np.ndarray, count: int) -> np.ndarray:
    """Its first `count` items or rows. It has that many."""
    return array[:count]


def borrowed(arrays: tuple[np.ndarray, ...], number: int, count: int, example: Any) -> np.ndarray:
    """The first items of a dense array, taken to be of the type of `example`. It holds no reference."""
    return np.frombuffer(arrays[number] if count else b"", np.asarray(example).dtype, count)


def borrowed_table(arrays: tuple[np.ndarray, ...], number: int, rows: int, columns: int, example: Any) -> np.ndarray:
    return borrowed(arrays, number, rows * columns, example).reshape(rows, columns)


@register_model(_PlainArray)
class _PlainArrayModel(models.ArrayModel):
    pass


@box(_PlainArray)
def _to_python(array_type: _PlainArray, array: Any, c: Any) -> Any:
    """As Numba does it, except that Numba unpickles the class `np.ndarray` for each array."""
    kind, dtype = (
        c.env_manager.read_const(c.env_manager.add_const(each)) for each in (np.ndarray, as_dtype(array_type.dtype))
    )
    described, int32 = c.builder.bitcast(cgutils.alloca_once_value(c.builder, array), cgutils.voidptr_t), ir.IntType(32)
    arguments = [described, kind, int32(array_type.ndim), int32(1), dtype]  # 1 for writable.
    signature = ir.FunctionType(kind.type, [each.type for each in arguments])
    adapt = cgutils.get_or_insert_function(c.builder.module, signature, "NRT_adapt_ndarray_to_python_acqref")
    result = c.builder.call(adapt, arguments)
    c.context.nrt.decref(c.builder, array_type, array)
    return result


def _filled_in(context: Any, builder: Any, array_type: Any, data: Any, shape: list[Any], memory: Any) -> Any:
    array, item_bytes = context.make_array(array_type)(context, builder), shape[0].type(array_type.dtype.bitwidth // 8)
    strides = [builder.mul(columns, item_bytes) for columns in shape[1:]] + [item_bytes]
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, item_bytes, memory)
    return array._getvalue()


@primitive(empty, lambda _, example: _PlainArray(example, 1), types.Integer, types.Number)
@primitive(empty_table, lambda _, __, example: _PlainArray(example, 2), types.Integer, types.Integer, types.Number)
def _empty(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    shape = [context.cast(builder, *each, types.intp) for each in zip(arguments[:-1], signature.args, strict=False)]
    size = shape[0].type(signature.return_type.dtype.bitwidth // 8)
    for length in shape:
        size = builder.mul(size, length)
    memory = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)  # It raises MemoryError.
    return _filled_in(context, builder, signature.return_type, context.nrt.meminfo_data(builder, memory), shape, memory)


@primitive(borrowed, lambda *given: _PlainArray(given[-1], 1), OutputsType, *[types.Number] * 3)
@primitive(borrowed_table, lambda *given: _PlainArray(given[-1], 2), OutputsType, *[types.Number] * 4)
def _borrowed(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    addresses, number, *shape, _ = arguments
    data = builder.inttoptr(builder.load(builder.gep(addresses, [number])), cgutils.voidptr_t)
    return _filled_in(context, builder, signature.return_type, data, shape, None)


@primitive(front, lambda array, _: array, types.Array, types.Integer)
def _front(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    shape = [arguments[1], *cgutils.unpack_tuple(builder, array.shape)[1:]]
    context.nrt.incref(builder, signature.args[0], arguments[0])
    return _filled_in(context, builder, signature.return_type, array.data, shape, array.meminfo)
