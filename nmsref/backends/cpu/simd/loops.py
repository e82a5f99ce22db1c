"""`steps`: `range` for a loop that is to be compiled as it is written.

LLVM unrolls and rearranges any loop whose length it can work out. Most loops here run a few times, so that costs more
instructions than it saves, and seconds of compiling. Keep `range` for fixed bounds, and for loops that should become
vectors.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from nmsref.backends.cpu.jit import primitive


def steps(*bounds: int) -> range:
    """A step is above 0, or a constant below 0."""
    return range(*bounds)


class _StepsType(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Steps", types.int64)


@register_model(_StepsType)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, steps_type: _StepsType) -> None:
        members = [("next", types.EphemeralPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, steps_type, members)


@primitive(steps, lambda *_: _StepsType(), types.Integer)
@primitive(steps, lambda *_: _StepsType(), types.Integer, types.Integer)
@primitive(steps, lambda *_: _StepsType(), types.Integer, types.Integer, types.Integer)
def _steps(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    given = [context.cast(builder, *each, types.int64) for each in zip(arguments, signature.args, strict=True)]
    zero, one = given[0].type(0), given[0].type(1)
    start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
    state = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    state.next, state.stop, state.step = cgutils.alloca_once_value(builder, start), stop, step
    return state._getvalue()


@lower_builtin("iternext", _StepsType)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    state = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=arguments[0])
    current = builder.load(state.next)
    is_falling = builder.icmp_signed("<", state.step, current.type(0))
    goes_on = (builder.icmp_signed(comparison, current, state.stop) for comparison in "><")
    result.set_valid(builder.select(is_falling, *goes_on))
    result.yield_(current)
    # An empty piece of assembly hands the value back unchanged, which LLVM cannot know.
    hidden = builder.asm(
        ir.FunctionType(current.type, [current.type]), "", "=r,0", [builder.add(current, state.step)], False
    )
    hidden.attributes.add("readnone")
    hidden.attributes.add("nounwind")
    builder.store(hidden, state.next)
