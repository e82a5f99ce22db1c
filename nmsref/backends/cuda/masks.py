"""Rule 28: one image's masks. Only the cells, and then the pixels, inside each box are visited."""

from typing import Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.job import Job
from nmsref.backends.cuda.kernel import kernel
from nmsref.backends.cuda.source import BOX, MIXED, Cell, channels, read
from nmsref.backends.cuda.target import (
    LIGHT_THREADS,
    at,
    cuda,
    device,
    divide,
    float32,
    floor32,
    int64,
    own_block,
    own_share,
    own_thread,
    steps,
)
from nmsref.backends.overlap import larger, mul, smaller
from nmsref.heads.resize import Axis, Sampling


class MaskArrays(NamedTuple):
    """The image, and the addresses of its arrays."""

    image: int
    boxes: int
    coefficients: int
    logits: int
    """Scratch space: for each detection, a float for each cell of the prototypes."""
    masks: int
    """Cleared already."""


@device
def _float(address: int, index: int) -> Any:
    return at(address + 4 * index, np.float32)[0]


@device
def _ceiling(value: Any, limit: int) -> int:
    if not value > float32(0):
        return int64(0)
    return -int64(floor32(-value)) if value < float32(limit) else limit


@device
def _pixels(arrays: MaskArrays, axis: int, limit: int) -> tuple[int, int]:
    """The first pixel in this block's box, along x (axis 0) or y, and how many there are."""
    first = 4 * own_block() + axis
    low, high = _float(arrays.boxes, first), _float(arrays.boxes, first + 2)
    return _ceiling(low, limit), _ceiling(high, limit) - _ceiling(low, limit) if low < high else int64(0)


@device
def _neighbours(axis: Axis, pixel: int) -> tuple[int, int, Any]:
    """The cells before and after a pixel, and the weight of the one after."""
    place = mul(float32(pixel) + float32(0.5), axis.step) + axis.start
    place = smaller(larger(place, float32(axis.first)), float32(axis.last))
    return int64(place), min(int64(place) + 1, axis.last), place - float32(int64(place))


@device
def _cells(axis: Axis, first: int, count: int) -> tuple[int, int]:
    """The first cell that these pixels draw on, and how many there are."""
    low = _neighbours(axis, first)[0]
    return low, _neighbours(axis, first + count - 1)[1] - low + 1 if count else int64(0)


@device
def _own_places() -> tuple[int, int]:
    """This thread's first place in a window, and the step to its next."""
    return own_share() * LIGHT_THREADS + own_thread(), int64(cuda.gridDim.y) * LIGHT_THREADS


@device
def _cell_index(sampling: Sampling, y: int, x: int) -> int:
    return (own_block() * (sampling.zoom_y.last + 1) + y) * (sampling.zoom_x.last + 1) + x


@kernel(LIGHT_THREADS)
def mask_logits(job: Job, arrays: MaskArrays, sampling: Sampling) -> None:
    (left, width), (top, height) = _pixels(arrays, 0, sampling.x.pixels), _pixels(arrays, 1, sampling.y.pixels)
    (left, width), (top, height) = _cells(sampling.x, left, width), _cells(sampling.y, top, height)
    if sampling.zoom > 1:
        (left, width), (top, height) = _cells(sampling.zoom_x, left, width), _cells(sampling.zoom_y, top, height)
    first, step = _own_places()
    for place in steps(first, width * height, step):
        down, across = divide(place, width)
        y, x, total = top + down, left + across, float32(0)
        prototypes = channels(job, Cell(job.settings.level_count, arrays.image, int64(0), y, x), BOX, MIXED)
        for channel in steps(prototypes.size):
            coefficient = _float(arrays.coefficients, own_block() * prototypes.size + channel)
            total += mul(coefficient, read(prototypes, channel))
        at(arrays.logits + 4 * _cell_index(sampling, y, x), np.float32)[0] = total


@device
def _blend(before: Any, after: Any, weight: Any) -> Any:
    return mul(before, float32(1) - weight) + mul(after, weight)


@device
def _zoomed_logit(arrays: MaskArrays, sampling: Sampling, y: int, x: int) -> Any:
    if sampling.zoom == 1:
        return _float(arrays.logits, _cell_index(sampling, y, x))
    (top, bottom, down), (left, right, across) = _neighbours(sampling.zoom_y, y), _neighbours(sampling.zoom_x, x)
    upper, lower = _cell_index(sampling, top, 0), _cell_index(sampling, bottom, 0)
    above = _blend(_float(arrays.logits, upper + left), _float(arrays.logits, upper + right), across)
    below = _blend(_float(arrays.logits, lower + left), _float(arrays.logits, lower + right), across)
    return _blend(above, below, down)


@kernel(LIGHT_THREADS)
def paint_masks(job: Job, arrays: MaskArrays, sampling: Sampling) -> None:
    (first_x, width), (first_y, height) = _pixels(arrays, 0, sampling.x.pixels), _pixels(arrays, 1, sampling.y.pixels)
    mask = arrays.masks + own_block() * sampling.y.pixels * sampling.x.pixels
    first, step = _own_places()
    for place in steps(first, width * height, step):
        y, x = divide(place, width)
        y, x = first_y + y, first_x + x
        (top, bottom, down), (left, right, across) = _neighbours(sampling.y, y), _neighbours(sampling.x, x)
        above = _blend(_zoomed_logit(arrays, sampling, top, left), _zoomed_logit(arrays, sampling, top, right), across)
        below = _blend(
            _zoomed_logit(arrays, sampling, bottom, left), _zoomed_logit(arrays, sampling, bottom, right), across
        )
        at(mask + y * sampling.x.pixels + x, np.uint8)[0] = _blend(above, below, down) > float32(0)
