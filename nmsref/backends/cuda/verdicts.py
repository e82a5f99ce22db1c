"""A call that waits: suppress, read back how many were kept, and then write results of exactly that size."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from nmsref.backends.cuda.emit import Arrays, emit
from nmsref.backends.cuda.gpu import queue, wait
from nmsref.backends.cuda.memory import HostMemory
from nmsref.backends.cuda.plan import Plan, blocks
from nmsref.backends.cuda.target import IMAGES_AT_ONCE, LIGHT_THREADS

_ARRAYS = len(Arrays._fields)


class Verdicts(NamedTuple):
    kept: list[int]
    found: list[int]
    memory: HostMemory
    stream: Any
    plan: Plan
    scratch: Any
    job: bytes

    def emit(self, frame_count: int, *results: Sequence[Any]) -> None:
        """Fill the results. They are in the order of `Arrays`: each a list with an array for each image, or empty."""
        function, address, parts = self.memory.gpu.function(emit), self.memory.address, 1 + self.plan.settings.nm
        for first in range(0, len(self.kept), IMAGES_AT_ONCE):
            kept = self.kept[first : first + IMAGES_AT_ONCE]
            if not any(kept):
                continue
            words = [frame_count, first] + [0] * (_ARRAYS * len(kept))
            for place, each in enumerate(results, 2):
                if each:
                    words[place::_ARRAYS] = map(address, each[first : first + IMAGES_AT_ONCE])
            grid = blocks(max(kept) * parts, LIGHT_THREADS), 1, len(kept)
            queue([function.launch(grid, self.job + array("q", words).tobytes())], self.stream)


def await_verdicts(memory: HostMemory, plan: Plan, tables: bytes) -> Verdicts:
    stream, scratch, words = memory.stream(), memory.empty((plan.size,), "uint8"), 2 * plan.images
    mailbox = memory.gpu.borrow_mailbox(words)
    job = plan.start(memory.address(scratch), mailbox.address, tables, stream)
    wait(stream)
    counts = mailbox.words[:words].tolist()
    memory.gpu.return_mailbox(mailbox)  # Not after an error, when a kernel may yet write to it.
    return Verdicts(counts[::2], counts[1::2], memory, stream, plan, scratch, job)
