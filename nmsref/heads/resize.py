"""How a picture was fitted to the model's input, so that results can be put back."""

from __future__ import annotations

import math
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from nmsref.checks import plain

Resize = Literal["letterbox", "letterbox-top-left", "stretch"]
RESIZES: tuple[Resize, ...] = get_args(Resize)

ZOOMS = (1, 2, 4)
NEARLY_WHOLE = 1e-3
"""An edge this close to the border of a cell is on it: a gain is a rounded quotient."""

_PLAIN_NUMBERS = frozenset({int, float})


class Frame(NamedTuple):
    """One picture. Its point x, y is at `x * gain_x + pad_x`, `y * gain_y + pad_y` in the model's input."""

    height: int
    width: int
    gain_x: float
    gain_y: float
    pad_x: float
    pad_y: float


def fit(image_size: tuple[int, int], input_size: tuple[int, int], resize: Resize) -> Frame:
    """The frame of a picture of `image_size` that was resized to `input_size`. Both are (height, width)."""
    (height, width), (input_height, input_width) = image_size, input_size
    if resize == "stretch":
        return Frame(height, width, input_width / width, input_height / height, 0.0, 0.0)
    gain = min(input_height / height, input_width / width)
    new_height, new_width = max(round(height * gain), 1), max(round(width * gain), 1)
    left = top = 0
    if resize == "letterbox":  # An odd pixel of padding goes to the right, or below.
        left, top = (input_width - new_width) // 2, (input_height - new_height) // 2
    return Frame(height, width, new_width / width, new_height / height, float(left), float(top))


def frames(image_size: Any, input_size: tuple[int, int], resize: Resize) -> tuple[Frame, ...]:
    """A caller's `image_size` as frames: none for None, one for a size or a `Frame`, and else one for each item."""
    if image_size is None:
        return ()
    return _frames(_as_tuples(image_size), input_size, resize)


def frame_of(frames: tuple[Frame, ...], image: int) -> Frame | None:
    """One image's frame, given none, one for all images, or one for each."""
    if not frames:
        return None
    return frames[0] if len(frames) == 1 else frames[image]


def _as_tuples(given: Any) -> Any:
    """Lists and arrays as tuples of plain numbers, which can be remembered."""
    if type(given) is tuple and len(given) == 2 and type(given[0]) is type(given[1]) is int:
        return given
    if isinstance(given, Frame):
        return given if _PLAIN_NUMBERS.issuperset(map(type, given)) else Frame(*map(plain, given))
    given = plain(given)
    if isinstance(given, Real):
        return given
    if not isinstance(given, (list, tuple)):
        raise TypeError(f"image_size must be (height, width), a Frame, or a list of those; got {given!r}")
    return tuple(map(_as_tuples, given))


@lru_cache(256)
def _frames(given: Any, input_size: tuple[int, int], resize: Resize) -> tuple[Frame, ...]:
    per_image = isinstance(given, tuple) and len(given) > 0 and isinstance(given[0], tuple)
    return tuple(
        _checked(each) if isinstance(each, Frame) else fit(check_size("image_size", each), input_size, resize)
        for each in (given if per_image else [given])
    )


def check_size(name: str, size: Any) -> tuple[int, int]:
    """`size` as two whole numbers above 0."""
    try:
        height, width = size
        if height > 0 and width > 0 and height == int(height) and width == int(width):
            return int(height), int(width)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be (height, width), two whole numbers above 0; got {size!r}")


def _checked(frame: Frame) -> Frame:
    gain_x, gain_y, pad_x, pad_y = numbers = [float(number) for number in frame[2:]]
    if not all(map(math.isfinite, numbers)) or gain_x <= 0 or gain_y <= 0:
        raise ValueError(f"a Frame in image_size needs finite padding and finite gains above 0; got {frame}")
    return Frame(*check_size("a Frame's size", frame[:2]), gain_x, gain_y, pad_x, pad_y)


class Axis(NamedTuple):
    """One axis of a bilinear resize: pixel i is at `(i + 0.5) * step + start`, held within cells `first` to `last`."""

    pixels: int
    step: float
    """A float32 value, as is `start`."""
    start: float
    first: int
    last: int


class Sampling(NamedTuple):
    """From the prototypes to a picture's mask: if `zoom` is above 1, enlarge them by that; then resize by `y`, `x`."""

    zoom: int
    zoom_y: Axis
    zoom_x: Axis
    y: Axis
    x: Axis


@lru_cache(256)
def mask_sampling(frame: Frame | None, input_size: tuple[int, int], prototype_size: tuple[int, int]) -> Sampling:
    """Rule 28. The zoom is the least that puts the picture's edges on borders of cells, so that padding is cut off."""
    frame = frame or Frame(*input_size, 1.0, 1.0, 0.0, 0.0)
    rows, columns = prototype_size
    cells_y, cells_x = rows / input_size[0], columns / input_size[1]  # Per pixel of the input.
    top, bottom = frame.pad_y * cells_y, (frame.pad_y + frame.height * frame.gain_y) * cells_y
    left, right = frame.pad_x * cells_x, (frame.pad_x + frame.width * frame.gain_x) * cells_x

    for zoom in ZOOMS:  # If none does, the last is near enough.
        if all(abs(edge * zoom - round(edge * zoom)) < NEARLY_WHOLE for edge in (top, bottom, left, right)):
            break
    return Sampling(
        zoom,
        _axis(rows * zoom, 0, rows, rows),
        _axis(columns * zoom, 0, columns, columns),
        _axis(frame.height, top * zoom, bottom * zoom, rows * zoom),
        _axis(frame.width, left * zoom, right * zoom, columns * zoom),
    )


def _axis(pixels: int, begin: float, end: float, cells: int) -> Axis:
    """Spread `pixels` between two edges in a line of `cells`."""
    first = min(max(math.floor(begin + NEARLY_WHOLE), 0), cells - 1)
    last = min(max(math.ceil(end - NEARLY_WHOLE) - 1, first), cells - 1)
    return Axis(pixels, float(np.float32((end - begin) / pixels)), float(np.float32(begin - 0.5)), first, last)
