"""A call that waits: suppress, read back how many were kept, and then write results of exactly that size."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

from nmsref.backends.cuda.emit import Arrays, emit
from nmsref.backends.cuda.gpu import wait
from nmsref.backends.cuda.mailbox import Mailbox
from nmsref.backends.cuda.memory import HostMemory
from nmsref.backends.cuda.plan import Plan, blocks
from nmsref.backends.cuda.target import IMAGES_AT_ONCE, LIGHT_THREADS

_ARRAYS = len(Arrays._fields)


class Verdicts:
    """For each image, how many candidates were `found` and `kept`. It holds the scratch space in which they are."""

    __slots__ = ("_address", "_emit", "_parts", "_scratch", "found", "job", "kept", "stream")

    def __init__(self, memory: HostMemory, plan: Plan, tables: bytes) -> None:
        try:
            mailbox = plan.spare_mailboxes.pop()
        except IndexError:
            mailbox = Mailbox(plan.mailbox_words)
        self.stream, self._scratch = memory.stream(), memory.scratch(plan.size)
        scratch = memory.address(self._scratch)
        mailbox.send((plan, scratch, tables), plan.launches(scratch, mailbox.address, tables), self.stream)

        # Whatever is done before the wait is done while the GPU works.
        self.job, self._parts = plan.job(scratch), 1 + plan.settings.nm
        self._emit, self._address = memory.gpu.function(emit), memory.address
        kept, found = mailbox.words[0 : 2 * plan.images : 2], mailbox.words[1 : 2 * plan.images : 2]
        wait(self.stream)
        self.kept: list[int] = kept.tolist()
        self.found: list[int] = found.tolist()
        plan.spare_mailboxes.append(mailbox)  # Not after an error, when a kernel may yet write to it.

    def emit(self, frame_count: int, *results: Sequence[Any]) -> None:
        """Fill the results. They are in the order of `Arrays`: each a list with an array for each image, or empty."""
        addresses = [0] * (_ARRAYS * len(self.kept))
        for place, arrays in enumerate(results):
            if arrays:
                addresses[place::_ARRAYS] = map(self._address, arrays)
        for first in range(0, len(self.kept), IMAGES_AT_ONCE):
            kept = self.kept[first : first + IMAGES_AT_ONCE]
            if tasks := max(kept) * self._parts:
                words = array("q", [frame_count, first, *addresses[_ARRAYS * first : _ARRAYS * (first + len(kept))]])
                self._emit.launch((blocks(tasks, LIGHT_THREADS), 1, len(kept)), self.job + words, self.stream)
