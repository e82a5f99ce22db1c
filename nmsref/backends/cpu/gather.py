"""Rule 13: the output rows of the candidates that were kept."""

import numpy as np

from nmsref.backends.cpu.jit import Kernel
from nmsref.backends.cpu.simd.spans import cast, span


@Kernel
def gather(
    image: np.ndarray,
    planar: bool,
    weighted: bool,
    nm: int,
    kept: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The detections and their input rows. `weighted` multiplies the extra columns by objectness."""
    detections, kept_rows = np.empty((len(kept), 6 + nm), image.dtype), np.empty(len(kept), np.int64)
    values, output = span(image), span(detections)
    row_step, column_step = (1, image.shape[1]) if planar else (image.shape[1], 1)
    first_extra = image.shape[0 if planar else 1] - nm
    for slot in range(len(kept)):
        index, start = span(kept)[slot], slot * (6 + nm)
        row = span(kept_rows)[slot] = span(rows)[index]
        for corner in range(4):
            output[start + corner] = span(boxes)[4 * index + corner]
        output[start + 4], output[start + 5] = span(scores)[index], cast(span(classes)[index], output)
        for extra in range(nm):
            value = values[row * row_step + (first_extra + extra) * column_step]
            output[start + 6 + extra] = value * values[row * row_step + 4] if weighted else value
    return detections, kept_rows
