"""For one size of work: where each array lies in the scratch space, and the launches that suppress, packed once."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from nmsref.backends.cuda.alone import suppress_alone
from nmsref.backends.cuda.begin import CLEARED_PER_BLOCK, LINE_WORDS, PAGE_BYTES, begin
from nmsref.backends.cuda.chunks import compare_chunk, settle_chunk
from nmsref.backends.cuda.emit import FRAME_FLOATS
from nmsref.backends.cuda.gpu import Gpu, Grid, Launch
from nmsref.backends.cuda.job import BY_ROW, COUNTERS, INDEX_MASK, Job, Settings
from nmsref.backends.cuda.kernel import Kernel, packer, parts, pointed_dtype
from nmsref.backends.cuda.mailbox import spare_mailboxes
from nmsref.backends.cuda.merge import merge
from nmsref.backends.cuda.rank import merge_runs, rank_best_chunk, sort_runs
from nmsref.backends.cuda.settle import most_edges
from nmsref.backends.cuda.target import CHUNK, FAN_IN, LIGHT_THREADS, RANKING_BLOCKS, RUN, SLICES, THREADS, WORD

ALIGNMENT = 8 * LINE_WORDS
"""Of the arrays. `begin` stores whole lines, so the tables must end on one."""
LEAST_MAILBOX = 256
"""In words. Most plans then share one pool of mailboxes."""

_JOB = packer(Job)
_INTEGER = struct.Struct("q")
_BEGIN = struct.Struct("4q")
_DTYPES = {name: pointed_dtype(hint) for name, hint in zip(Job._fields, parts(Job) or (), strict=True)}


class Strategy(Enum):
    """Each gives the exact result for any input that fits the plan's room. They differ in speed."""

    ALONE = "one block for each image: the fewest launches"
    HEAD_START = "the whole GPU on the best chunk, then one block for each image on whatever is left"
    CROWD = "sort all, then the whole GPU on every chunk"


class Source(NamedTuple):
    """How candidates are listed."""

    select: Kernel
    grid: Grid
    rows: int
    address_count: int
    tables: tuple[bytes, bytes, bytes, bytes] = (b"", b"", b"", b"")
    """The levels, anchors, thresholds and class groups. Each is whole words."""


class Room(NamedTuple):
    """For each image."""

    keys: int
    kept: int
    patience: int = INDEX_MASK
    """The candidates that a block alone may examine."""


class Step(NamedTuple):
    kernel: Kernel
    grid: Grid
    value: int | None = None
    """The kernel's second parameter, if it has one."""
    swapped: bool = False
    """Whether the job's `keys` and `ranked` have changed places, as they do in each pass of a sort."""


def blocks(count: int, each: int) -> int:
    return max(1, -(-count // each))


def rounded_up(count: int) -> int:
    """By at most an eighth, so that one plan serves many sizes."""
    unit = 1 << max(0, count.bit_length() - 4)
    return blocks(count, unit) * unit


def most_keys(source: Source, settings: Settings) -> int:
    """The candidates of an image in which every score passes."""
    return source.rows * (settings.class_count if settings.multi_label else 1)


def most_kept(keys: int, settings: Settings) -> int:
    return min(keys, settings.max_nms, settings.max_det)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Plan:
    def __init__(self, gpu: Gpu, source: Source, settings: Settings, strategy: Strategy, room: Room) -> None:
        self.source, self.settings, self.strategy, self.room = source, settings, strategy, room
        self.images = source.grid[2]
        self.mailbox_words = _power_of_two(max(2 * self.images, LEAST_MAILBOX))
        self.spare_mailboxes = spare_mailboxes(gpu, self.mailbox_words)
        self._lay_out()
        self._begin = gpu.function(begin)
        self._steps = [(gpu.function(step.kernel), step) for step in self._order_of_work()]
        # Allocators hand out the same few addresses again and again.
        self._packed = lru_cache(16)(self._pack)

    def _lay_out(self) -> None:
        source, room, images = self.source, self.room, self.images
        crowd = self.strategy is Strategy.CROWD
        chunk = 0 if self.strategy is Strategy.ALONE else blocks(min(room.keys, CHUNK), WORD) * WORD
        cells = _power_of_two(2 * room.kept) if crowd and room.keys > CHUNK else 0
        ranked = room.keys if crowd else chunk
        kept = images * room.kept + WORD  # Comparisons read whole words.
        self._rooms = source.rows, room.keys, ranked, chunk, most_edges(chunk), room.kept, cells

        table_bytes = 8, 8 * source.address_count, *map(len, source.tables), 4 * FRAME_FLOATS * images
        items = {
            "counters": images * COUNTERS,
            "beaten": images * chunk,
            "cell_heads": images * cells,
            "cell_sizes": images * cells,
            "boxes": images * source.rows * 4,
            "row_groups": source.rows if self.settings.grouping == BY_ROW else 0,
            "keys": images * room.keys,
            "ranked": images * ranked,
            "inner": images * chunk,
            "edges": images * most_edges(chunk),
            "links": images * room.kept if cells else 0,
            "kept_keys": kept,
            "kept_corners": kept * 4,
            "kept_boxes": kept * 4,
            "kept_groups": kept,
        }
        self._offsets, self.size = {}, 0
        for name, size in zip(Job._fields, table_bytes, strict=False):  # End to end, as they are sent.
            self._offsets[name], self.size = self.size, self.size + size
        for name, count in items.items():
            self._offsets[name] = -(-self.size // ALIGNMENT) * ALIGNMENT
            self.size = self._offsets[name] + count * _DTYPES[name].itemsize  # type: ignore[union-attr]
        self._cleared_start = self._offsets["counters"]
        cleared_bytes = self._offsets["boxes"] - self._cleared_start
        self._cleared_words, self._clearing = cleared_bytes // 8, (blocks(cleared_bytes, CLEARED_PER_BLOCK), 1, 1)

    def _order_of_work(self) -> Iterator[Step]:
        images, keys, swapped = self.images, self.room.keys, False
        yield Step(self.source.select, self.source.grid)

        chunked = 0
        if self.strategy is Strategy.HEAD_START:
            chunked = min(keys, CHUNK)
            share = _power_of_two(blocks(chunked * RANKING_BLOCKS, CHUNK * images))
            yield Step(rank_best_chunk, (share, 1, images), share)
        elif self.strategy is Strategy.CROWD:
            chunked = max(1, min(keys, self.settings.max_nms))  # Even an empty chunk reports its count.
            yield Step(sort_runs, (blocks(keys, RUN), 1, images))
            length = RUN
            while length < keys:
                swapped = not swapped
                yield Step(merge_runs, (blocks(keys, LIGHT_THREADS), 1, images), length, swapped)
                length *= FAN_IN

        for start in range(0, chunked, CHUNK):
            across = blocks(min(chunked - start, CHUNK), LIGHT_THREADS)
            yield Step(compare_chunk, (across, SLICES if start else min(across, SLICES), images), start, swapped)
            yield Step(settle_chunk, (1, 1, images), start, swapped)
        if self.strategy is Strategy.ALONE or (self.strategy is Strategy.HEAD_START and not self._fits_a_chunk):
            yield Step(suppress_alone, (1, 1, images), self.room.patience)
        if self.settings.merges:
            yield Step(merge, (blocks(self.room.kept, THREADS), 1, images), swapped=swapped)

    @property
    def _fits_a_chunk(self) -> bool:
        """Whether one chunk is sure to finish the work."""
        keys = most_keys(self.source, self.settings)
        return keys <= min(CHUNK, self.room.keys) and most_kept(keys, self.settings) <= self.room.kept

    def _pack(self, scratch: int) -> tuple[bytes, list[Launch]]:
        pointers = {name: scratch + offset for name, offset in self._offsets.items()}
        exchanged = pointers | {"keys": pointers["ranked"], "ranked": pointers["keys"]}
        jobs = [_JOB.pack(*each.values(), *self._rooms, *self.settings) for each in (pointers, exchanged)]
        launches = [
            function.prepare(grid, jobs[swapped] + (b"" if value is None else _INTEGER.pack(value)))
            for function, (_, grid, value, swapped) in self._steps
        ]
        return jobs[0], launches

    def job(self, scratch: int) -> bytes:
        """The packed `Job` for the `size` bytes at `scratch`."""
        return self._packed(scratch)[0]

    def launches(self, scratch: int, mailbox: int, tables: bytes) -> Iterator[Launch]:
        """All up to the last verdict. `tables` is the addresses, the source's tables and the frames, end to end."""
        cleared, tables = self._cleared_words, _INTEGER.pack(mailbox) + tables
        for offset in range(0, len(tables), PAGE_BYTES):
            page = tables[offset : offset + PAGE_BYTES]
            where = _BEGIN.pack(scratch + self._cleared_start, cleared, scratch + offset, len(page) // 8)
            yield self._begin.once(self._clearing, where + page)
            cleared = 0
        yield from self._packed(scratch)[1]
