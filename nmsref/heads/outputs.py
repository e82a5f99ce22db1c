"""A model's outputs as the layouts see them: their types, and which of their channels play which role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmsref.arrays import FLOATS
from nmsref.heads.reading import NO_STEP, Field, Step

if TYPE_CHECKING:
    from nmsref.heads.head import Head

INTEGERS = ("int8", "uint8", "int16", "uint16")

USUAL_BINS = (1, 4, 8, 16, 17, 32)
"""Where box and classes share a map, the bins are what the classes leave. Others suggest a wrong `num_classes`."""


class Output(NamedTuple):
    number: int
    shape: tuple[int, ...]
    dtype: str
    scale: float
    zero_point: int


class Role(Enum):
    BOX = "box"
    OBJECTNESS = "objectness"
    SCORES = "scores"
    SUM = "sum of scores"
    EXTRAS = "extras"


Split = tuple[tuple[Role, ...], ...]
"""One way to share a level's channels among outputs: the roles in each output, in order."""

Widths = Mapping[Role, int]
"""The channels of each role. A box that is left out is four sides of any number of bins."""


class Block(NamedTuple):
    """The channels that one output has for each row of one level."""

    output: Output
    channels: int
    channel_axis: int
    x: Step
    y: Step = NO_STEP
    anchor: Step = NO_STEP
    first_x: int = 0

    def field(self, first_channel: int, channels: int) -> Field:
        output = self.output
        start = [0] * len(output.shape)
        start[self.channel_axis], start[self.x.axis] = first_channel, self.first_x
        steps = self.anchor, self.y, self.x, Step(self.channel_axis, 1)
        return Field(output.number, channels, tuple(start), *steps, output.scale, output.zero_point)


def describe(head: Head, shapes: Sequence[Sequence[int]], dtypes: Sequence[str]) -> list[Output]:
    """Each output with its quantisation, checked against its type."""
    if not shapes:
        raise ValueError("outputs is empty: pass the model's output, or the list of them")
    for name, values in [("scale", head.scale), ("zero_point", head.zero_point)]:
        if isinstance(values, tuple) and len(values) != len(shapes):
            raise ValueError(f"{name} has {len(values)} values for {len(shapes)} outputs: give one, or one for each")

    outputs = []
    for number, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
        scale = head.scale[number] if isinstance(head.scale, tuple) else head.scale
        zero_point = head.zero_point[number] if isinstance(head.zero_point, tuple) else head.zero_point
        if dtype in INTEGERS:
            quantisation = _quantisation(number, dtype, scale, zero_point or 0)
        elif dtype in FLOATS:
            meant_for_others = not isinstance(head.scale, tuple) and any(other in INTEGERS for other in dtypes)
            if not meant_for_others and (scale not in (None, 1) or zero_point):
                raise TypeError(
                    f"output {number} is {dtype}, but the Head has a scale for it: pass the quantised output, "
                    "or set its scale and zero_point to None"
                )
            quantisation = 1.0, 0
        else:
            raise TypeError(f"output {number} is {dtype}; it must be one of {', '.join(FLOATS + INTEGERS)}")
        outputs.append(Output(number, tuple(map(int, shape)), dtype, *quantisation))
    return outputs


def _quantisation(number: int, dtype: str, scale: float | None, zero_point: int) -> tuple[float, int]:
    if scale is None:
        raise TypeError(f"output {number} is {dtype}, so the Head needs its scale and zero_point")
    codes = np.iinfo(dtype)
    if not codes.min <= zero_point <= codes.max:
        raise ValueError(f"output {number} is {dtype}, which cannot hold its zero_point of {zero_point}")
    return float(np.float32(scale)), zero_point


def map_axes(output: Output, channels_last: bool) -> tuple[int, int, int]:
    """The axes of the channels, y and x in a map. One with an axis for anchors always has its channels last."""
    if len(output.shape) == 5:
        return 4, 2, 3
    return (3, 1, 2) if channels_last else (1, 2, 3)


def map_size(output: Output, channels_last: bool) -> tuple[int, int]:
    _, y, x = map_axes(output, channels_last)
    return output.shape[y], output.shape[x]


def map_block(output: Output, channels_last: bool, anchors: int = 1) -> Block:
    channel, y, x = map_axes(output, channels_last)
    channels = output.shape[channel]
    if len(output.shape) == 5:
        fits, anchor = output.shape[1] == anchors, Step(1, 1)
    else:
        fits, channels = channels % anchors == 0, channels // anchors
        anchor = Step(channel, channels) if anchors > 1 else NO_STEP
    if not fits:
        raise ValueError(f"output {output.number} does not divide among {anchors} anchors; check anchors and layout")
    return Block(output, channels, channel, Step(x, 1), Step(y, 1), anchor)


def assign(blocks: Sequence[Block], splits: Sequence[Split], widths: Widths) -> dict[Role, Field]:
    """The field of each role. Outputs may come out of order only if their channel counts tell them apart."""
    splits = [tuple(roles for roles in split if any(widths.get(role) != 0 for role in roles)) for split in splits]
    for split in splits:
        if len(split) != len(blocks):
            continue
        if in_order := _fields(blocks, split, widths):
            return in_order
        ways = [fields for order in permutations(blocks) if (fields := _fields(order, split, widths))]
        if len(ways) == 1:
            return ways[0]
        if ways:
            numbers = ", ".join(str(block.output.number) for block in blocks)
            raise ValueError(
                f"outputs {numbers} cannot be told apart by their channels; put outputs in the order "
                f"{_in_words(split, widths)}"
            )
    wanted = "; or ".join(dict.fromkeys(_in_words(split, widths) for split in splits))
    raise ValueError(
        f"a row has {', '.join(str(block.channels) for block in blocks)} channels, where it should have {wanted}; "
        "check num_classes, task and layout"
    )


def _fields(blocks: Sequence[Block], split: Split, widths: Widths) -> dict[Role, Field] | None:
    fields = {}
    for block, roles in zip(blocks, split, strict=True):
        spare = block.channels - sum(widths.get(role, 0) for role in roles)
        if all(role in widths for role in roles):
            fits = spare == 0
        else:
            fits = spare > 0 and spare % 4 == 0 and (len(roles) == 1 or spare // 4 in USUAL_BINS)
        if not fits:
            return None
        first = 0
        for role in roles:
            if channels := widths.get(role, spare):
                fields[role] = block.field(first, channels)
                first += channels
    return fields


def _in_words(split: Split, widths: Widths) -> str:
    """Such as "[4 box + 80 scores], [32 extras]"."""
    outputs = []
    for roles in split:
        bins = "4 x bins" if len(roles) == 1 else f"4 x ({'/'.join(map(str, USUAL_BINS))} bins)"
        outputs.append(" + ".join(f"{widths.get(role, bins)} {role.value}" for role in roles if widths.get(role) != 0))
    return ", ".join(f"[{output}]" for output in outputs)
