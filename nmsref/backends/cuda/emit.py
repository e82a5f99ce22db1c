"""Rules 13, 27 and 29: the kept candidates, restored to the picture, written straight into the caller's arrays."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from nmsref.backends.cuda.decode import extra
from nmsref.backends.cuda.job import BAD_CLASSES, KEPT, Job, box_at, counter, row_and_class, score_of
from nmsref.backends.cuda.kernel import Repeated, kernel
from nmsref.backends.cuda.source import cell_of
from nmsref.backends.cuda.target import (
    IMAGES_AT_ONCE,
    LIGHT_THREADS,
    at,
    device,
    divide,
    float32,
    int64,
    own_block,
    own_image,
    own_thread,
    steps,
)

FRAME_FLOATS = 6
"""As in `Frame`: height, width, gain_x, gain_y, pad_x, pad_y."""


class Arrays(NamedTuple):
    """The addresses of one image's results. An array that is not wanted is 0."""

    rows: int
    table: int
    """All the columns, (n, 6 + nm); or only the boxes, if there is an array of `scores`."""
    scores: int
    classes: int
    extras: int


ArraysOfImages = Annotated[Any, Repeated(Arrays, IMAGES_AT_ONCE)]


@device
def _put(address: int, index: int, value: Any) -> None:
    at(address + 4 * index, np.float32)[0] = value


@device
def _restored(job: Job, frame: int, axis: int, value: Any) -> Any:
    """An x (axis 0) or a y in the picture's pixels, unless `frame` is negative."""
    if frame < 0:
        return value
    first = FRAME_FLOATS * frame
    size, gain, pad = job.frames[first + 1 - axis], job.frames[first + 2 + axis], job.frames[first + 4 + axis]
    value = (value - pad) / gain
    return float32(0) if value < float32(0) else size if value > size else value


@device
def _own_task(job: Job) -> tuple[int, int]:
    """A detection, and a part of it: -1 for the first six columns, or else an extra."""
    task, parts = own_block() * LIGHT_THREADS + own_thread(), job.settings.nm + 1
    slot, part = divide(task, parts)
    return slot, part - 1


@device
def _write(job: Job, image: int, slot: int, part: int, frame_count: int, arrays: Arrays) -> None:
    key, nm, frame = job.kept_keys[image * job.kept_room + slot], job.settings.nm, min(image, frame_count - 1)
    row, cls = row_and_class(job, key)
    if part >= 0:
        value = extra(job, cell_of(job, image, row), part)
        axis = divide(part, job.settings.keypoint_size)[1] if job.settings.keypoint_size else 2
        if axis < 2:
            value = _restored(job, frame, axis, value)
        if arrays.scores:
            _put(arrays.extras, slot * nm + part, value)
        else:
            _put(arrays.table, slot * (6 + nm) + 6 + part, value)
        return

    if arrays.rows:
        at(arrays.rows + 8 * slot, np.int64)[0] = row
    if arrays.table:
        box, first = box_at(job.kept_corners, image * job.kept_room + slot), slot * (4 if arrays.scores else 6 + nm)
        for corner in steps(4):
            _put(arrays.table, first + corner, _restored(job, frame, corner % 2, box[corner]))
        if arrays.scores:
            _put(arrays.scores, slot, score_of(key))
            at(arrays.classes + 8 * slot, np.int64)[0] = cls
        else:
            _put(arrays.table, first + 4, score_of(key))
            _put(arrays.table, first + 5, float32(cls))


@kernel(LIGHT_THREADS)
def emit(job: Job, frame_count: int, first_image: int, arrays: ArraysOfImages) -> None:
    """Into arrays that the host has made to fit."""
    image, (slot, part) = first_image + own_image(), _own_task(job)
    if slot < counter(job, image, KEPT):
        _write(job, image, slot, part, frame_count, arrays[own_image()])


@kernel(LIGHT_THREADS)
def emit_padded(job: Job, frame_count: int, detections: int, counts: int) -> None:
    """Into `max_det` rows for each image. An image with a row that names no class gets none, and a count of -1."""
    image, (slot, part), width = own_image(), _own_task(job), 6 + job.settings.nm
    kept = -1 if counter(job, image, BAD_CLASSES) else counter(job, image, KEPT)
    table, none = detections + 4 * image * job.settings.max_det * width, int64(0)
    if slot == 0 and part < 0:
        at(counts + 8 * image, np.int64)[0] = kept
    if slot < kept:
        _write(job, image, slot, part, frame_count, Arrays(none, table, none, none, none))
    elif slot < job.settings.max_det:
        for column in steps(0 if part < 0 else 6 + part, 7 + part):
            _put(table, slot * width + column, float32(0))
