"""Rules 13 and 27: the output rows of the candidates that were kept, and the same in the picture's own pixels."""

from typing import Any

import numpy as np

from nmsref.backends.cpu.grid import box_at, put_box
from nmsref.backends.cpu.jit import Kernel, call
from nmsref.backends.cpu.simd.allocation import INT64, empty, empty_table
from nmsref.backends.cpu.simd.bitwise import int64
from nmsref.backends.cpu.simd.loops import steps
from nmsref.backends.cpu.simd.spans import cast, part, span
from nmsref.backends.cpu.simd.stored import Outputs
from nmsref.heads.resize import Frame

NO_FRAME = Frame(0, 0, 1.0, 1.0, 0.0, 0.0)


@Kernel
def gather(
    outputs: Outputs,
    runs: Any,
    image: int,
    nm: int,
    kept: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The detections and their input rows."""
    detections, kept_rows = empty_table(len(kept), 6 + nm, cast(0, span(scores))), empty(len(kept), INT64)
    for slot in steps(len(kept)):
        index, output = span(kept)[slot], part(span(detections), slot * (6 + nm), 6 + nm)
        row = span(kept_rows)[slot] = span(rows)[index]
        put_box(output, 0, box_at(span(boxes), index))
        output[4], output[5] = span(scores)[index], cast(span(classes)[index], output)
        if nm:
            number = 0
            while row >= runs[number].first_row + runs[number].rows:
                number += 1
            if runs[number].extras.channels:
                own = outputs, runs[number], image, part(span(rows), index, 1), 1, part(output, 6, nm)
                call(runs[number].decode_extras, 0, own)
            else:  # A label.
                for extra in steps(nm):
                    output[6 + extra] = 0
    return detections, kept_rows


@Kernel
def restore(
    detections: np.ndarray, frame: Frame, rotated: bool, keypoint_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In place, unless the frame is `NO_FRAME` -> the boxes, scores and classes, as arrays of their own."""
    values, count, columns = span(detections), len(detections), detections.shape[1]
    zero, points = cast(0, values), 2 + ((columns - 6) // keypoint_size if keypoint_size else 0)
    for axis in steps(2 if frame.height else 0):
        pad = cast(frame.pad_y if axis else frame.pad_x, values)
        gain = cast(frame.gain_y if axis else frame.gain_x, values)
        limit = cast(frame.height if axis else frame.width, values)
        for start in steps(axis, len(values), columns):
            if rotated:
                values[start], values[start + 2] = (values[start] - pad) / gain, values[start + 2] / gain
                continue
            for point in steps(points):
                place = start + (2 * point if point < 2 else 6 + (point - 2) * keypoint_size)
                value = (values[place] - pad) / gain
                values[place] = zero if value < zero else limit if value > limit else value

    boxes, scores, classes = empty_table(count, 4, zero), empty(count, zero), empty(count, INT64)
    for slot in steps(count):
        detection = part(values, slot * columns, columns)
        put_box(span(boxes), slot, box_at(detection, 0))
        span(scores)[slot], span(classes)[slot] = detection[4], int64(detection[5])
    return boxes, scores, classes
