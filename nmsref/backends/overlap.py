"""Rule 9 for the kernels: one IoU that compiles for CPU vectors and for CUDA, and also runs as plain Python.

A box is a tuple x1, y1, x2, y2 of floats, or of vectors of floats. Each target supplies the three primitives.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable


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
def iou(a: Any, b: Any) -> Any:
    left, top = larger(a[0], b[0]), larger(a[1], b[1])
    # Clamping the far edge, not the size, needs no literal 0, which Numba would widen to float64.
    right, bottom = larger(smaller(a[2], b[2]), left), larger(smaller(a[3], b[3]), top)
    intersection = mul(right - left, bottom - top)
    return intersection / ((area(a) + area(b)) - intersection)
