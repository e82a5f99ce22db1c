"""How the kernels find a head's numbers, and rules 22 and 23: what a raw number stands for.

A run is a stretch of rows in which every field moves by a constant step: all decoded rows, or one anchor of one stride.
runs.py describes each in a record. A kernel opens a record's field as a `Source`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from nmsref.backends.cpu.jit import OutputsType, call, inline, link
from nmsref.backends.cpu.simd.bitwise import float_bits
from nmsref.backends.cpu.simd.lanes import WIDTH, store
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import Span, SpanType
from nmsref.backends.cpu.simd.stored import (
    Outputs,
    Stored,
    StoredType,
    as_raw,
    holds_codes,
    read,
    read_staged,
    stage_item,
    stored,
)


def _record(fields: list[tuple[str, Any]]) -> np.dtype:
    """With the JIT off too, its fields are attributes."""
    return np.dtype((np.record, np.dtype(fields, align=True)))


FIELD = _record(
    [
        *((name, np.int64) for name in ("output", "lowest", "length")),  # The arguments of `stored`.
        ("first", np.int64),  # The item of image 0 and channel 0 that row 0 would have, were it in this run.
        *((name, np.int64) for name in ("image_step", "row_step", "channel_step")),
        ("channels", np.int64),  # 0 if the head has no such field.
        *((name, np.int64) for name in ("fetch", "fetch_lanes")),  # Their addresses, for the output's type.
        ("scale", np.float32),
        ("zero_point", np.float32),
    ]
)
RUN = _record(
    [
        *((name, FIELD) for name in ("box", "objectness", "scores", "extras")),
        *((name, np.int64) for name in ("sieve", "offer", "score", "squash", "decode", "decode_extras")),  # Addresses.
        *((name, np.int64) for name in ("first_row", "rows", "first_cell", "width")),
        *((name, np.float64) for name in ("stride", "anchor_width", "anchor_height", "xy_scale")),
        *((name, np.int64) for name in ("rows_at_once", "offers_per_row", "note_space")),
        ("is_marked", np.bool_),  # Whether the sieve marks the planes that the offers must read.
        ("decodes_once", np.bool_),  # Whether a row may have several candidates, and a box is slow to decode.
        # For the rest, see `Reading` and `Options`.
        *((name, np.float64) for name in ("conf_thres", "unit_x", "unit_y", "keypoint_gain", "keypoint_shift")),
        *((name, np.int64) for name in ("form", "keypoint_size")),
        *((name, np.bool_) for name in ("logits", "keypoint_logits", "rotated", "half_turns", "weighted_extras")),
    ]
)
Record = Any

BOX_COLUMNS = 4
LOG_2 = math.log(2)
LARGEST = float(np.finfo(np.float32).max)
MARGIN = 1e-4
"""Far more, as a share of a score, than all roundings between a raw number and that score."""
TINIEST = 2e-45
"""More than the step of a subnormal float32, whose rounding is no share of it."""


class Source(NamedTuple):
    """One field of one image. Channel c of row r is item `first + r * row_step + c * channel_step`."""

    values: Stored
    first: int
    row_step: int
    channel_step: int
    channels: int
    scale: Any
    zero_point: Any
    """Like `scale`, a float32. They are 1 and 0 for floating point."""


class Types:
    """The types of linked functions' arguments, for outputs of one encoding."""

    integer, double, flag = types.int64, types.float64, types.boolean
    outputs, run, rows = OutputsType(), from_dtype(RUN), SpanType(types.int32)

    def __init__(self, encoding: str) -> None:
        values = StoredType(encoding)
        self.encoding, self.number, self.numbers = encoding, values.number, SpanType(values.number)
        self.source = types.NamedTuple([values, *[types.int64] * 4, *[types.float32] * 2], Source)

    def link(self, function: Callable[..., Any], *signature: Any) -> int:
        return link(function, self.encoding, signature)


@inline
def open_field(outputs: Outputs, field: Record, image: int) -> Source:
    values, first = stored(outputs, field.output, field.lowest, field.length), field.first + image * field.image_step
    return Source(values, first, field.row_step, field.channel_step, field.channels, field.scale, field.zero_point)


@inline
def value_at(source: Source, item: int) -> Any:
    """Rule 22."""
    raw = read(source.values, item)
    return (raw - source.zero_point) * source.scale if holds_codes(source.values) else raw


@inline
def squash(value: Any, logits: bool) -> float:
    """In float64, not yet rounded."""
    return 1 / (1 + np.exp(-np.float64(value))) if logits else np.float64(value)


@inline
def _under_log(value: float) -> float:
    """At most 0.06 under the logarithm: a float's bits follow a chord of log 2 from each power of two to the next."""
    return (float_bits(value) / 2.0**52 - 1023) * LOG_2 if value > 0 else -np.inf


@inline
def raw_floor(floor: float, source: Source, logits: bool) -> Any:
    """A raw number at or under which no score is above `floor`. This is how most rows are never decoded."""
    value: Any = np.float64(floor) * (1 - MARGIN) - TINIEST
    value = value if value > 0 else 0.0
    if logits:
        value = _under_log(value / (1 - value)) if value < 1 else np.inf
    elif value > LARGEST:  # Rounded up to infinity, it would keep out an infinite score.
        value = LARGEST
    if holds_codes(source.values):
        value = np.floor(value / source.scale) + source.zero_point
    return as_raw(value, source.values)


def fetch(source: Source, rows: Span, target: Span) -> int:
    """Write the values of these rows, one row after another."""
    step = source.channel_step
    if source.channels == BOX_COLUMNS:  # With fixed bounds, it unrolls.
        for slot in steps(len(rows)):
            start = source.first + rows[slot] * source.row_step
            for channel in range(BOX_COLUMNS):
                target[BOX_COLUMNS * slot + channel] = value_at(source, start + channel * step)
        return 0
    for slot in steps(len(rows)):
        start = source.first + rows[slot] * source.row_step
        for channel in steps(source.channels):
            target[source.channels * slot + channel] = value_at(source, start + channel * step)
    return 0


def fetch_lanes(source: Source, rows: Span, target: Span) -> int:
    """Likewise for up to 16 rows, as a vector for each channel. The first row fills the lanes that are left."""
    values, step, whole = source.values, source.channel_step, source.channels & -BOX_COLUMNS
    for lane in steps(WIDTH):
        item = source.first + rows[lane if lane < len(rows) else 0] * source.row_step
        for start in steps(0, whole * WIDTH, BOX_COLUMNS * WIDTH):
            for each in range(BOX_COLUMNS):
                stage_item(values, item + each * step, target, start + each * WIDTH, lane)
            item += BOX_COLUMNS * step
        for channel in steps(whole, source.channels):
            stage_item(values, item + (channel - whole) * step, target, channel * WIDTH, lane)
    for start in steps(0, source.channels * WIDTH, WIDTH):
        store(target, start, (read_staged(values, target, start) - source.zero_point) * source.scale)
    return 0


@cache
def link_fetch(fetcher: Callable[..., int], encoding: str) -> int:
    of = Types(encoding)
    return of.link(fetcher, of.source, of.rows, of.numbers)


@inline
def fetch_rows(outputs: Outputs, field: Record, image: int, rows: Span, target: Span) -> None:
    call(field.fetch, 0, (open_field(outputs, field, image), rows, target))
