"""Between flags and views: what a picture's size comes to exactly, and which sizes come near a measured view."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from nmsref.check.setup import Setup
from nmsref.check.view import Pair, View
from nmsref.heads.resize import RESIZES, Resize

USUAL_INPUTS = (640, 416, 320, 1280, 512, 608)
ROUND_SIZES = (120, 80, 40, 20, 10, 8, 2, 1)
"""A picture's sides are likelier to be multiples of the earlier ones."""
LARGEST_PICTURE = 20_000
SMALLEST_UNIT_GAIN = 50
"""An output that is this much smaller than the model's pixels runs from 0 to 1."""
GAIN_ERROR, PAD_ERROR = 0.02, 2
"""What rounding may make of a measured view."""


def views_of(setup: Setup) -> Iterator[View]:
    """Ports round a letterbox's size and padding in several ways, all within a pixel. The stated way comes first."""
    width, height = (setup.image_size or setup.input_size)[::-1]
    units = [(1, 1), (width, height)] if setup.coordinates == "unit" else [(1, 1)]
    for (gain, pad), (per_x, per_y) in product(dict.fromkeys(_placements(setup)), units):
        yield View(setup.output_format, (gain[0] * per_x, gain[1] * per_y), pad, None, setup.precision)


def _placements(setup: Setup) -> Iterator[tuple[Pair, Pair]]:
    if setup.image_size is None:
        yield (1.0, 1.0), (0.0, 0.0)
        return
    picture, room = np.array(setup.image_size[::-1], float), np.array(setup.input_size[::-1], float)
    exact = room if setup.resize == "stretch" else (picture * (room / picture).min()).round(9)
    sizes = [np.maximum(each, 1) for each in (np.round(exact), exact, np.floor(exact))]
    halves = [(room - size) / 2 if setup.resize == "letterbox" else np.zeros(2) for size in sizes]
    for size, half, whole in product(sizes, halves, (np.floor, np.asarray, np.ceil)):
        yield _pair(size / picture), _pair(whole(half))


def _pair(values: np.ndarray) -> Pair:
    return float(values[0]), float(values[1])


def oddness(setup: Setup) -> int:
    """How unlike a usual one its picture's size is."""
    return sum(next(n for n, step in enumerate(ROUND_SIZES) if side % step == 0) for side in setup.image_size or ())


def near(measured: View, stated: Setup, far_corner: np.ndarray, is_precise: bool) -> Iterator[Setup]:
    """Flags that may be what was measured. `far_corner` came back for a box that reaches far out of the picture."""
    stated = replace(stated, output_format=measured.box_format)
    gain, pad = np.array(measured.gain), np.array(measured.pad)
    if gain.min() > SMALLEST_UNIT_GAIN:  # Then only the picture's shape is known.
        stated, gain = replace(stated, coordinates="unit"), np.ones(2)
    yield stated
    yield replace(stated, image_size=None)
    if stated.image_size:
        yield from (replace(stated, resize=resize) for resize in RESIZES)
    is_padded = bool((np.abs(pad) >= PAD_ERROR).any())
    if not is_padded and not is_precise and (np.abs(gain - 1) < GAIN_ERROR / 2).all():
        # Through coarse rounding, a picture of nearly the input's size would excuse any small error.
        return

    resizes: tuple[Resize, ...] = RESIZES
    if is_padded:
        resizes = ("letterbox",)
    elif abs(gain[0] / gain[1] - 1) > GAIN_ERROR:
        resizes = ("stretch",)
    # Boxes from 0 to 1 were made with the stated input size, so another has to be tried with other boxes.
    for input_size in [stated.input_size] if stated.reads_unit else input_sizes(stated):
        sides = (np.array(input_size[::-1]) - 2 * pad) / gain
        if ((sides > 0) & (sides < LARGEST_PICTURE)).all():
            widths, heights = map(_sizes_near, sides, far_corner)
            for height, width, resize in product(heights, widths, resizes):
                yield replace(stated, input_size=input_size, image_size=(height, width), resize=resize)


def input_sizes(stated: Setup) -> list[tuple[int, int]]:
    return list(dict.fromkeys([stated.input_size, *((side, side) for side in USUAL_INPUTS)]))


def _sizes_near(side: float, far_edge: float) -> list[int]:
    """A picture that fills only a corner of the input is as large as its boxes are clipped."""
    sizes = [round(side / step) * step for step in ROUND_SIZES] + [round(side) + step for step in (-2, -1, 1, 2)]
    sizes = [each for each in sizes if abs(each - side) <= GAIN_ERROR * side + PAD_ERROR]
    if 1 < far_edge < (1 + 2 * GAIN_ERROR) * side:
        sizes += [round(far_edge), round(far_edge) + 1]
    return [each for each in dict.fromkeys(sizes) if each > 0]
