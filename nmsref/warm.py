"""Compiling ahead of time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nmsref import arrays, backends
from nmsref.api import batched_nms, nms, nms_rotated, non_max_suppression, soft_nms
from nmsref.checks import plain
from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.outputs import INTEGERS
from nmsref.options import LAYOUTS as ROW_LAYOUTS
from nmsref.postprocessor import Postprocessor, with_head

if TYPE_CHECKING:
    from nmsref.backends.cuda import CudaBackend

HALF_PRECISIONS: tuple[np.dtype, ...] = (np.dtype(np.float16), arrays.BFLOAT16)
COLUMNS = 32
"""Enough classes to fill a vector."""
EXAMPLE_SCALE = 0.25
LOW_LOGIT = -20


def warm_up(
    postprocessor: Postprocessor | None = None,
    outputs: Any = None,
    *,
    variants: bool = False,
    float64: bool = False,
    backend: str = "auto",
) -> None:
    """Compile the kernels, or load them from the cache, so that no later call has to.

    Args:
        postprocessor: Only what this one needs. Without it, what the functions need.
        outputs: An example of its input, which settles the types and the order in memory. Without it, float32 and
            float16 are prepared; or if the Head has a scale, each type of integer that can hold its zero points.
        variants: Also those for merging, rotated boxes, soft suppression, huge images and floods of candidates.
        float64: Also those for float64 input.
        backend: "auto" prepares the CPU kernels, and "cuda" all of the current GPU's.
    """
    if postprocessor is not None and not isinstance(postprocessor, Postprocessor):
        raise TypeError(f"warm_up takes a Postprocessor, and its other options by name; got {postprocessor!r}")
    if postprocessor is None and outputs is not None:
        raise TypeError("warm_up needs the Postprocessor that these outputs are for")

    if "cuda" in (plain(backend), postprocessor and postprocessor.backend):
        cast("CudaBackend", backends.load("cuda")).load_kernels()
        return
    precisions = [np.dtype(name) for name in (["float32", "float64"] if float64 else ["float32"])]
    if postprocessor is None:
        _warm_functions(precisions, backend)
    elif outputs is not None:
        postprocessor(outputs, postprocessor.head.input_size)
    else:
        for head, example in _examples(postprocessor.head, precisions):
            with_head(postprocessor, head)(example, head.input_size)
    if variants:
        _warm_variants(precisions, backend)


def _warm_functions(precisions: Sequence[np.dtype], backend: str) -> None:
    for dtype, layout, multi_label in product([*precisions, *HALF_PRECISIONS], ROW_LAYOUTS, (False, True)):
        zeros = np.zeros((1, COLUMNS, COLUMNS), dtype)
        call = partial(non_max_suppression, layout=layout, multi_label=multi_label, backend=backend)
        call(zeros)
        call(zeros, labels=[[[0, 0, 0, 0, 0]]])
        call(zeros, nm=COLUMNS - LAYOUTS[layout].first_class_column - 1)  # One class, and extras.
        call(zeros[:, ::2, ::2])
    for dtype in precisions:
        boxes, scores = np.ones((2, 4), dtype), np.ones(2, dtype)
        nms(boxes, scores, 0.5, backend=backend)
        batched_nms(boxes, scores, np.full(len(boxes), -1), 0.5, backend=backend)


def _warm_variants(precisions: Sequence[np.dtype], backend: str) -> None:
    for dtype in precisions:
        boxes = np.ones((2, 5), dtype)
        non_max_suppression(np.ones((1, 8, 8), dtype), merge=True, backend=backend)  # Floods take the same stages.
        nms_rotated(boxes, boxes[:, 4], 0.5, backend=backend)
        soft_nms(boxes[:, :4], boxes[:, 4], backend=backend)


def _examples(head: Head, precisions: Sequence[np.dtype]) -> Iterator[tuple[Head, list[np.ndarray]]]:
    """For each way that the outputs may be stored: a head like this one, and outputs in which it finds nothing."""
    layout = LAYOUTS[head.layout]
    scales = head.scale if isinstance(head.scale, tuple) else (head.scale,)
    zero_points = head.zero_point if isinstance(head.zero_point, tuple) else (head.zero_point,)
    dtypes = [name for name in INTEGERS if any(scales) and any((each or 0) in _codes(name) for each in zero_points)]
    if not all(scales):
        dtypes += ["float16", *(each.name for each in precisions[: 1 if layout.on_grid else None])]

    for dtype, logits in product(dtypes, layout.usual_logits if head.logits is None else [head.logits]):
        if dtype in INTEGERS:
            lowest, middle = _codes(dtype)[0], _codes(dtype)[len(_codes(dtype)) // 2]
            like, background = replace(head, scale=EXAMPLE_SCALE, zero_point=middle), lowest if logits else middle
        else:
            like, background = replace(head, scale=None, zero_point=None), LOW_LOGIT if logits else 0
        yield replace(like, logits=logits), [np.full(shape, background, dtype) for shape in layout.example_shapes(head)]


def _codes(dtype: str) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
