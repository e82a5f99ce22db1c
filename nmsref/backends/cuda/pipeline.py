"""The order of launches, and the memory that they need."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nmsref import arrays
from nmsref.backends.base import round_down
from nmsref.backends.cuda.job import BFLOAT16, COUNTERS, CROWDED, FLOAT16, FLOAT32, FOUND, INDEX_MASK, KEPT, Job
from nmsref.backends.cuda.launch import POINTERS
from nmsref.backends.cuda.memory import HostMemory, memory_for
from nmsref.backends.cuda.merge import merge
from nmsref.backends.cuda.rank import merge_runs, sort_runs
from nmsref.backends.cuda.select import select
from nmsref.backends.cuda.suppress import CHUNK_MASKS, CHUNK_SUMMARIES, compare_chunk, settle_chunk, suppress_alone
from nmsref.backends.cuda.target import CHUNK, FAN_IN, KEY_BUDGET, LIGHT_THREADS, RUN, SLICES, THREADS, WORD
from nmsref.errors import BackendError
from nmsref.options import OVERLAPS, YOLOV5_MERGE_LIMIT, Options

MAX_IMAGES = 65535
"""The height of a grid of blocks."""

_ENCODINGS = {"float32": FLOAT32, "float16": FLOAT16, "bfloat16": BFLOAT16}
_SCRATCH = [(name, POINTERS[name]) for name in Job._fields[: Job._fields.index("detections")]]


class Work(NamedTuple):
    memory: HostMemory
    images: int
    given: dict[str, Any]
    """The fields of the `Job` that describe the input and the options."""
    listed: np.ndarray | None = None
    merge: bool = False


class Outcome(NamedTuple):
    detections: Any
    rows: Any
    room: int
    found: list[int]
    kept: list[int]


def detect(prediction: Any, options: Options) -> tuple[list[Any], list[Any]]:
    row_count, class_count = options.head_size(prediction.shape)
    images, encoding = len(prediction), _encoding(prediction)
    if row_count * class_count > INDEX_MASK or images > MAX_IMAGES:
        raise BackendError(f"the cuda backend takes at most {MAX_IMAGES} images of {INDEX_MASK} scores each")
    if not images:
        return [], []
    memory = memory_for(prediction)
    with memory.stream:
        placed = memory.place(prediction)
        image_stride, first_stride, second_stride = memory.strides(placed)
        planar, threshold = options.layout == "yolov8", round_down(options.iou_thres)
        given = _inputs(memory, placed) | {
            "row_count": row_count,
            "iou_thres": threshold,
            "separate": not (options.agnostic or options.class_offset),
            "measure": OVERLAPS.index(options.overlap),
            "head": True,
            "encoding": encoding,
            "image_stride": image_stride,
            "row_stride": second_stride if planar else first_stride,
            "column_stride": first_stride if planar else second_stride,
            "first_class": options.first_class_column,
            "class_count": class_count,
            "nm": options.nm,
            "conf_thres": options.conf_thres,
            "multi_label": options.multi_label,
            "filtered": options.classes is not None,
            "offset": 0 if options.agnostic else options.class_offset,
            "max_nms": INDEX_MASK if options.max_nms is None else min(options.max_nms, INDEX_MASK),
            "max_det": INDEX_MASK if options.max_det is None else min(options.max_det, INDEX_MASK),
            "merge_thres": options.iou_thres if options.yolov5_quirks else threshold,
            "fewest_merged": 2 if options.yolov5_quirks else 0,
            "most_merged": YOLOV5_MERGE_LIMIT - 1 if options.yolov5_quirks else INDEX_MASK,
            "redundant": options.redundant,
        }
        listed = None if options.classes is None else options.listed(class_count)
        work = Work(memory, images, given, listed, options.merge)

        key_room = (
            min(row_count * class_count, max(row_count, KEY_BUDGET // images)) if options.multi_label else row_count
        )
        outcome = _run(work, key_room, crowd=False)
        if CROWDED in outcome.kept:
            outcome = _run(work, max(outcome.found), crowd=True)
        detections = memory.split(outcome.detections, outcome.room, outcome.kept)
        return detections, memory.split(outcome.rows, outcome.room, outcome.kept)


def nms(boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str) -> Any:
    _encoding(boxes), _encoding(scores)
    if len(scores) > INDEX_MASK:
        raise BackendError(f"the cuda backend takes at most {INDEX_MASK} boxes, got {len(scores)}")
    memory = memory_for(boxes)
    with memory.stream:
        boxes, scores = memory.place(boxes, "float32"), memory.place(scores, "float32")
        given = _inputs(memory, boxes) | {"scores": memory.address(scores), "row_count": len(scores)}
        given |= {
            "iou_thres": round_down(iou_thres),
            "separate": classes is not None,
            "measure": OVERLAPS.index(overlap),
        }
        if classes is not None:
            classes = memory.place(classes, "int64")
            given["classes"] = memory.address(classes)
        outcome = _run(Work(memory, 1, given), len(scores), crowd=len(scores) > RUN)
        return memory.split(outcome.rows, outcome.room, outcome.kept)[0]


def _encoding(array: Any) -> int:
    name = arrays.dtype_name(array)
    if name not in _ENCODINGS:
        raise BackendError(f"the cuda backend does not take {name}: convert to float32, or use the torch backend")
    return _ENCODINGS[name]


def _inputs(memory: HostMemory, array: Any) -> dict[str, Any]:
    address = memory.address(array)
    halves = address if isinstance(address, int) else address.view(np.uint16)
    return {"floats": address, "halves": halves, "scores": 0, "classes": 0}


def _blocks(count: int, each: int) -> int:
    return max(1, -(-count // each))


def _run(work: Work, key_room: int, crowd: bool) -> Outcome:
    """Launch everything, then read back once."""
    memory, stream, images, given = work.memory, work.memory.stream, work.images, work.given
    limit = min(key_room, given.get("max_nms", INDEX_MASK))
    room = min(limit, given.get("max_det", INDEX_MASK), limit if crowd else RUN)
    per_image = [
        COUNTERS,
        key_room,
        4 * (room + WORD),
        room + WORD,
        key_room * crowd,
        CHUNK_MASKS * crowd,
        CHUNK_SUMMARIES * crowd,
    ]
    counts = [images * count for count in per_image] + [0 if work.listed is None else len(work.listed)]
    starts = [0]
    for count, (_, dtype) in zip(counts, _SCRATCH, strict=True):
        starts.append(starts[-1] + (count * dtype.itemsize + 255 & -256))

    scratch = memory.empty((starts[-1],), "uint8")
    rows = memory.empty((images * room,), "int64")
    detections = memory.empty((images * room, 6 + given["nm"]), "float32") if "head" in given else rows
    base = memory.address(scratch)
    pointers = [stream.carve(base, starts[part], counts[part], dtype) for part, (_, dtype) in enumerate(_SCRATCH)]
    job = Job(*[*pointers, memory.address(detections), memory.address(rows), key_room, room], **given)

    stream.clear(job.counters, 8 * COUNTERS * images)
    if work.listed is not None:
        stream.write(job.listed, work.listed)
    stream.launch(select, (_blocks(job.row_count, LIGHT_THREADS), 1, images), job)
    if crowd:
        stream.clear(job.summaries, 4 * CHUNK_SUMMARIES * images)
        stream.launch(sort_runs, (_blocks(key_room, RUN), 1, images), job)
        length = RUN
        while length < key_room:
            stream.launch(merge_runs, (_blocks(key_room, LIGHT_THREADS), 1, images), job, length)
            job, length = job._replace(keys=job.spare_keys, spare_keys=job.keys), length * FAN_IN
        for start in range(0, limit, CHUNK):
            stream.launch(
                compare_chunk, (_blocks(min(limit - start, CHUNK), LIGHT_THREADS), SLICES, images), job, start
            )
            stream.launch(settle_chunk, (1, 1, images), job, start)
    else:
        stream.launch(suppress_alone, (1, 1, images), job)
    if work.merge:
        stream.launch(merge, (_blocks(room, THREADS), 1, images), job)

    counters = stream.read(job.counters, (images, COUNTERS), np.int64)
    return Outcome(detections, rows, room, counters[:, FOUND].tolist(), counters[:, KEPT].tolist())
