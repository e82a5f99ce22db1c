"""Rules 9 and 15 for the kernels: one IoU that compiles for CPU vectors and for CUDA, and also runs as plain Python.

A box is a tuple x1, y1, x2, y2 of floats, or of vectors of floats. Each target supplies the three primitives.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

IOU, DIOU, IOS = range(3)
"""In the order of `options.OVERLAPS`."""


def larger(a: Any, b: Any) -> Any:
    """`a` if `a > b`, else `b`. The built-in `max` treats NaN differently on each target."""
    return np.where(a > b, a, b)[()]


def smaller(a: Any, b: Any) -> Any:
    """`a` if `a < b`, else `b`."""
    return np.where(a < b, a, b)[()]


def mul(a: Any, b: Any) -> Any:
    """A product that is rounded before it is used. CUDA would otherwise fuse it into the next addition."""
    return a * b


@register_jitable
def area(box: Any) -> Any:
    return mul(box[2] - box[0], box[3] - box[1])


@register_jitable
def intersection(a: Any, b: Any) -> Any:
    left, top = larger(a[0], b[0]), larger(a[1], b[1])
    # Clamping the far edge, not the size, needs no literal 0, which Numba would widen to float64.
    right, bottom = larger(smaller(a[2], b[2]), left), larger(smaller(a[3], b[3]), top)
    return mul(right - left, bottom - top)


@register_jitable
def overlap(measure: int, a: Any, b: Any) -> Any:
    shared, a_area, b_area = intersection(a, b), area(a), area(b)
    both = a_area + b_area
    if measure == IOS:
        return shared / (smaller(a_area, b_area) + (both - both))  # NaN unless the areas are finite.
    result = shared / (both - shared)
    if measure == DIOU:
        dx, dy = (a[0] + a[2]) - (b[0] + b[2]), (a[1] + a[3]) - (b[1] + b[3])
        width, height = larger(a[2], b[2]) - smaller(a[0], b[0]), larger(a[3], b[3]) - smaller(a[1], b[1])
        width, height = width + width, height + height
        result = result - (mul(dx, dx) + mul(dy, dy)) / (mul(width, width) + mul(height, height))
    return result
