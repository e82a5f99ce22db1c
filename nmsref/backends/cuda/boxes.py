"""`nms` and `batched_nms`. The number of boxes changes from call to call, so one plan serves all that are near it."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

from nmsref.backends.base import round_down
from nmsref.backends.cuda.gpu import Gpu
from nmsref.backends.cuda.job import BY_ROW, INDEX_MASK, NO_GROUPS, Settings
from nmsref.backends.cuda.memory import HostMemory, memory_for
from nmsref.backends.cuda.pipeline import encoding
from nmsref.backends.cuda.plan import Plan, Room, Source, Strategy, blocks, rounded_up
from nmsref.backends.cuda.select import BOX_WORDS, list_boxes
from nmsref.backends.cuda.source import FLOAT32
from nmsref.backends.cuda.target import CHUNK, LIGHT_THREADS, TILE
from nmsref.backends.cuda.verdicts import Verdicts
from nmsref.errors import BackendError
from nmsref.options import OVERLAPS

_WORDS = struct.Struct(f"{BOX_WORDS}q")


def nms(boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str) -> Any:
    memory = memory_for(boxes)
    return memory.gpu.run(_nms, memory, boxes, scores, iou_thres, classes, overlap)


@lru_cache(256)
def _plan(gpu: Gpu, room: int, iou_thres: float, overlap: str, by_class: bool) -> Plan:
    if room > INDEX_MASK:
        raise BackendError(f"the cuda backend takes fewer than {INDEX_MASK // 16 * 15} boxes")
    source = Source(list_boxes, (blocks(room, LIGHT_THREADS), 1, 1), room, BOX_WORDS)
    settings = Settings(round_down(iou_thres), OVERLAPS.index(overlap), BY_ROW if by_class else NO_GROUPS)
    strategy = Strategy.ALONE if room <= TILE else Strategy.HEAD_START if room <= CHUNK else Strategy.CROWD
    return Plan(gpu, source, settings, strategy, Room(room, room))


def _nms(memory: HostMemory, boxes: Any, scores: Any, iou_thres: float, classes: Any | None, overlap: str) -> Any:
    count = scores.shape[0]
    plan = _plan(memory.gpu, TILE if count <= TILE else rounded_up(count), iou_thres, overlap, classes is not None)
    given = [each if encoding(each) == FLOAT32 else memory.converted(each, "float32") for each in (boxes, scores)]
    if classes is not None:
        given.append(memory.converted(classes, "int64"))
    inputs, words = memory.place(given), [count]
    for array in inputs:
        words += memory.address(array), *memory.strides(array)
    verdicts = Verdicts(memory, plan, _WORDS.pack(*words, *[0] * (BOX_WORDS - len(words))))
    kept = memory.empties(verdicts.kept, (), "int64")
    verdicts.emit(0, kept)
    return memory.deliver(kept, boxes)[0]
