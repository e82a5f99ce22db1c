"""Reading the model's outputs in place: the host writes a `Reading` as a table of words, and kernels follow it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.job import Job, from_bits
from nmsref.backends.cuda.target import (
    at,
    device,
    divide,
    float32,
    int64,
)
from nmsref.backends.overlap import mul
from nmsref.heads.reading import Field, Level, Reading

DTYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int16", "uint16")
FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8, INT16, UINT16, MIXED = range(len(DTYPES) + 1)
"""An encoding is a place in `DTYPES`. `MIXED` means that each field's own applies."""

# A level is these words, then its four fields. Steps and offsets are in bytes.
FIRST_ROW, ROWS, HEIGHT, WIDTH, STRIDE, FIRST_ANCHOR, XY_SCALE, _FIELDS = range(8)
_OUTPUT, _OFFSET, _IMAGE, _ANCHOR, _Y, _X, _CHANNEL, _CHANNELS, _ENCODING, _SCALE, _ZERO, _FIELD_WORDS = range(12)
BOX, OBJECTNESS, SCORES, EXTRAS, LEVEL_WORDS = range(_FIELDS, _FIELDS + 5 * _FIELD_WORDS, _FIELD_WORDS)


class Placement(NamedTuple):
    """How one output lies in the device's memory."""

    encoding: int
    strides: tuple[int, ...]
    """In bytes."""


def level_table(reading: Reading, placements: Sequence[Placement]) -> bytes:
    """The levels, and after them the prototypes as the box of one more."""
    levels = list(reading.levels)
    if prototypes := reading.prototypes:
        levels.append(Level(*reading.prototype_size, prototypes, None, prototypes, None))
    table, first_row, first_anchor = b"", 0, 0
    for level in levels:
        table += struct.pack(
            "6qd", first_row, level.rows, level.height, level.width, level.stride, first_anchor, level.xy_scale
        )
        for field in (level.box, level.objectness, level.scores, level.extras):
            table += _field_words(field, placements) if field else bytes(8 * _FIELD_WORDS)
        first_row, first_anchor = first_row + level.rows, first_anchor + len(level.anchors)
    return table


def _field_words(field: Field, placements: Sequence[Placement]) -> bytes:
    encoding, strides = placements[field.output]
    place = field.output, field.offset(strides), *field.steps(strides)
    return struct.pack("9qf4xq", *place, field.channels, encoding, field.scale, field.zero_point)


class Cell(NamedTuple):
    """Where a row is."""

    level: int
    image: int
    anchor: int
    y: int
    x: int


class Channels(NamedTuple):
    """One field of one row."""

    address: int
    step: int
    size: int
    encoding: int
    scale: Any
    zero_point: int


@device
def level_word(job: Job, level: int, word: int) -> int:
    return job.levels[LEVEL_WORDS * level + word]


@device
def cell_in_level(job: Job, level: int, image: int, row: int) -> Cell:
    """`row` counts from the level's first."""
    height, width = level_word(job, level, HEIGHT), level_word(job, level, WIDTH)
    if row < width:  # Always so in a head of decoded rows, which then pays for no division.
        return Cell(level, image, int64(0), int64(0), row)
    line, x = divide(row, width)
    anchor, y = divide(line, height)
    return Cell(level, image, anchor, y, x)


@device
def cell_of(job: Job, image: int, row: int) -> Cell:
    level = job.settings.level_count - 1
    while level and row < level_word(job, level, FIRST_ROW):
        level -= 1
    return cell_in_level(job, level, image, row - level_word(job, level, FIRST_ROW))


@device
def channels(job: Job, cell: Cell, field: int, encoding: int) -> Channels:
    """A constant `encoding` leaves no test in the code that reads them, so that loads can overlap."""
    words, first = job.levels, LEVEL_WORDS * cell.level + field
    address = job.addresses[words[first + _OUTPUT]] + words[first + _OFFSET] + cell.image * words[first + _IMAGE]
    address += cell.anchor * words[first + _ANCHOR] + cell.y * words[first + _Y] + cell.x * words[first + _X]
    step, size = words[first + _CHANNEL], words[first + _CHANNELS]
    encoding = words[first + _ENCODING] if encoding == MIXED else encoding
    return Channels(address, step, size, encoding, from_bits(words[first + _SCALE]), words[first + _ZERO])


@device
def _widen(half: int) -> Any:
    special = 0x70000000 if half & 0x7C00 == 0x7C00 else 0
    moved = from_bits((half & 0x8000) << 16 | special | (half & 0x7FFF) << 13)
    return mul(moved, float32(2.0**112))  # The difference in exponent bias. Exact, for subnormals too.


@device
def read(source: Channels, channel: int) -> Any:
    """One channel as float32 (rule 22)."""
    address, encoding = source.address + channel * source.step, source.encoding
    if encoding == FLOAT32:
        return at(address, np.float32)[0]
    if encoding == FLOAT16:
        return _widen(int64(at(address, np.uint16)[0]))
    if encoding == BFLOAT16:
        return from_bits(int64(at(address, np.uint16)[0]) << 16)
    if encoding == INT8:
        code = int64(at(address, np.int8)[0])
    elif encoding == UINT8:
        code = int64(at(address, np.uint8)[0])
    elif encoding == INT16:
        code = int64(at(address, np.int16)[0])
    else:
        code = int64(at(address, np.uint16)[0])
    return mul(float32(np.int32(code - source.zero_point)), source.scale)
