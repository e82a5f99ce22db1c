"""Calls on a head, prepared once for its shapes and options. A pipeline holds no memory of the device's."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from nmsref import arrays
from nmsref.backends.base import Batch, Task
from nmsref.backends.cuda.describe import settings_for, source_for
from nmsref.backends.cuda.emit import emit_padded
from nmsref.backends.cuda.gpu import call, queue
from nmsref.backends.cuda.job import BAD_CLASS, HIGH_SCORE, INDEX_MASK, UNFINISHED
from nmsref.backends.cuda.kernel import packer
from nmsref.backends.cuda.masks import MaskArrays, mask_logits, paint_masks
from nmsref.backends.cuda.memory import memory_for
from nmsref.backends.cuda.plan import Plan, Room, Strategy, blocks, most_kept, most_keys, rounded_up
from nmsref.backends.cuda.source import DTYPES, Placement
from nmsref.backends.cuda.target import KEY_BUDGET, LIGHT_THREADS, RUN, TILE, driver
from nmsref.backends.cuda.verdicts import Verdicts
from nmsref.detections import Detections
from nmsref.errors import BackendError
from nmsref.heads.labels import Labels
from nmsref.heads.misread import NOTHING_KEPT, refuse_class, refuse_score
from nmsref.heads.resize import Axis, Frame, frame_of, mask_sampling

MAX_IMAGES = 65535
"""The height of a grid of blocks."""
BUSY_THRESHOLD = 0.1
"""Under this `conf_thres`, expect thousands of candidates, which are worth the launches of a head start."""
MOST_HEAD_STARTS = 4
"""More images than this are done sooner by a block each, which compares far fewer pairs."""
PATIENCE = 4 * RUN
"""The candidates after which a waiting host would rather start again, with the whole GPU."""
PIXELS_PER_THREAD = 64
"""Of a whole picture. A box has fewer."""

_PADDED = packer(int, int, int)
_MASKS = packer(MaskArrays, int, Axis, Axis, Axis, Axis)


class Pipeline:
    """A `Runner`."""

    takes_labels = False

    def __init__(self, outputs: Sequence[Any], task: Task) -> None:
        reading, options = task.reading, task.options
        if reading.rows * reading.class_count > INDEX_MASK or reading.images > MAX_IMAGES:
            raise BackendError(f"the cuda backend takes at most {MAX_IMAGES} images of {INDEX_MASK} scores each")
        self._memory = memory = memory_for(outputs[0])
        self._reading, self._input_size, self._gpu = reading, task.input_size, memory.gpu
        placements = [Placement(encoding(output), memory.strides(output)) for output in outputs]
        self._source = source_for(reading, options, placements)
        self._settings = settings_for(reading, options)
        self._addresses, self._tables = struct.Struct(f"{len(outputs)}q"), b"".join(self._source.tables)
        self._most_keys = most_keys(self._source, self._settings)
        self._guard = task.guard
        self._crowd_plan = lru_cache(8)(self._plan_crowd)

    def tables(self, prediction: Any, return_index: bool, labels: Labels = ()) -> Batch:
        return self._gpu.run(self._as_tables, prediction, return_index) if self._reading.images else ([], [])

    def detect(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> list[Detections]:
        return self._gpu.run(self._as_detections, outputs, frames) if self._reading.images else []

    def padded(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> tuple[Any, Any]:
        return self._gpu.run(self._as_padded, outputs, frames)

    def _plan_few(self, room: Room) -> Plan:
        busy = self._settings.conf_thres < BUSY_THRESHOLD and room.keys > TILE
        strategy = Strategy.HEAD_START if busy and self._reading.images <= MOST_HEAD_STARTS else Strategy.ALONE
        return Plan(self._gpu, self._source, self._settings, strategy, room)

    def _plan_crowd(self, keys: int) -> Plan:
        room = Room(keys, most_kept(keys, self._settings))
        return Plan(self._gpu, self._source, self._settings, Strategy.CROWD, room)

    @cached_property
    def _first_plan(self) -> Plan:
        """For a host that waits: modest room, since it will hear if that was too little."""
        keys = min(self._most_keys, max(self._reading.rows, KEY_BUDGET // self._reading.images))
        return self._plan_few(Room(keys, min(most_kept(keys, self._settings), RUN), PATIENCE))

    @cached_property
    def _certain_plan(self) -> Plan:
        """For a host that does not wait: room for any input."""
        keys = self._most_keys
        kept = most_kept(keys, self._settings)
        return self._plan_crowd(keys) if kept > RUN else self._plan_few(Room(keys, kept))

    def _all_tables(self, inputs: Sequence[Any], frames: tuple[Frame, ...]) -> bytes:
        tables = self._addresses.pack(*map(self._memory.address, inputs)) + self._tables
        return tables + _frame_table(frames) if frames else tables

    def _suppress(self, outputs: Sequence[Any], inputs: Sequence[Any], frames: tuple[Frame, ...]) -> Verdicts:
        tables = self._all_tables(inputs, frames)
        verdicts = Verdicts(self._memory, self._first_plan, tables)
        if BAD_CLASS in verdicts.kept:
            refuse_class(self._reading.class_count)
        if self._guard and HIGH_SCORE in verdicts.kept:
            self._guard.check(outputs, verdicts.kept.index(HIGH_SCORE), math.inf, NOTHING_KEPT)  # It may know more.
            refuse_score(None, self._guard.has_head)
        if UNFINISHED in verdicts.kept:
            keys = min(rounded_up(max(verdicts.found)), self._most_keys)
            verdicts = Verdicts(self._memory, self._crowd_plan(keys), tables)
        return verdicts

    def _as_tables(self, prediction: Any, return_index: bool) -> Batch:
        memory, inputs = self._memory, self._memory.place((prediction,))
        verdicts = self._suppress([prediction], inputs, ())
        tables = memory.empties(verdicts.kept, (6 + self._settings.nm,), "float32")
        # After the first detection, the kernels' own test of the scores will do.
        guard = self._guard if self._guard and not self._guard.has_detected else None
        rows = memory.empties(verdicts.kept, (), "int64") if return_index or guard else []
        verdicts.emit(0, rows, tables)
        tables, rows = memory.deliver(tables, prediction), memory.deliver(rows, prediction)
        if guard:
            guard.check_all([prediction], [table[:, 4] for table in tables], rows)
        return tables, rows

    def _as_detections(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> list[Detections]:
        memory, reading, inputs = self._memory, self._reading, self._memory.place(outputs)
        verdicts = self._suppress(outputs, inputs, frames)
        boxes, scores = memory.empties(verdicts.kept, (4,), "float32"), memory.empties(verdicts.kept, (), "float32")
        classes, rows = memory.empties(verdicts.kept, (), "int64"), memory.empties(verdicts.kept, (), "int64")
        extras = []
        if points := reading.keypoints:
            extras = memory.empties(verdicts.kept, (points.count, points.size), "float32")
        elif reading.prototypes:
            extras = memory.empties(verdicts.kept, (reading.extra_count,), "float32")
        verdicts.emit(len(frames), rows, boxes, scores, classes, extras)

        fields = [memory.deliver(each, outputs[0]) for each in (boxes, scores, classes, rows)]
        if self._guard and not self._guard.has_detected:
            self._guard.check_all(outputs, fields[1], fields[3])
        if reading.prototypes:
            masks = [self._masks(verdicts, frames, image, boxes[image], extras[image]) for image in range(len(boxes))]
            fields.append(memory.deliver(masks, outputs[0]))
        elif reading.keypoints:
            no_masks = [None] * len(boxes)
            fields += [no_masks, memory.deliver(extras, outputs[0])]
        return [Detections(*each) for each in zip(*fields, strict=True)]

    def _masks(self, verdicts: Verdicts, frames: tuple[Frame, ...], image: int, boxes: Any, coefficients: Any) -> Any:
        memory, count, cells = self._memory, verdicts.kept[image], self._reading.prototype_size
        sampling = mask_sampling(frame_of(frames, image), self._input_size, cells)
        pixels = sampling.y.pixels * sampling.x.pixels
        masks = memory.empty((count, sampling.y.pixels, sampling.x.pixels), "bool")
        if count:
            logits = memory.empty((count, *cells), "float32")
            addresses = map(memory.address, (boxes, coefficients, logits, masks))
            parameters = verdicts.job + _MASKS.pack(image, *addresses, sampling.zoom, *chain(*sampling[1:]))
            call(driver.cuMemsetD8Async, memory.address(masks), 0, count * pixels, verdicts.stream)
            for kernel, share in (mask_logits, cells[0] * cells[1] // 4), (paint_masks, pixels // PIXELS_PER_THREAD):
                grid = count, min(blocks(share, LIGHT_THREADS), MAX_IMAGES), 1
                self._gpu.function(kernel).launch(grid, parameters, verdicts.stream)
        return masks

    def _as_padded(self, outputs: Sequence[Any], frames: tuple[Frame, ...]) -> tuple[Any, Any]:
        memory, images, max_det, nm = self._memory, self._reading.images, self._settings.max_det, self._settings.nm
        if images:  # The kernels start while the results are being allocated.
            plan, stream, inputs = self._certain_plan, memory.stream(), memory.place(outputs)
            scratch = memory.scratch(plan.size)
            queue(plan.launches(memory.address(scratch), 0, self._all_tables(inputs, frames)), stream)
        results = [memory.empty((images, max_det, 6 + nm), "float32"), memory.empty((images,), "int64")]
        if images:
            parameters = plan.job(memory.address(scratch)) + _PADDED.pack(len(frames), *map(memory.address, results))
            grid = blocks(max_det * (1 + nm), LIGHT_THREADS), 1, images
            self._gpu.function(emit_padded).launch(grid, parameters, stream)
            memory.reserve_for_replays(scratch, results[0])
        detections, counts = memory.deliver(results, outputs[0])
        return detections, counts


def encoding(array: Any) -> int:
    name = arrays.dtype_name(array)
    if name not in DTYPES:
        raise BackendError(f"the cuda backend does not take {name}: convert to float32, or use the torch backend")
    return DTYPES.index(name)


@lru_cache(64)
def _frame_table(frames: tuple[Frame, ...]) -> bytes:
    return struct.pack(f"{len(Frame._fields) * len(frames)}f", *chain(*frames))
