"""What a call that waits has to itself: host memory for its counts, and CUDA graphs of calls that recur."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

from nmsref.backends.cuda.gpu import Gpu, Launch, call, queue
from nmsref.backends.cuda.target import SIMULATED, driver

SIGHTINGS = 2 if SIMULATED else 8
"""A graph is slow to make, so a call must have been seen this often."""
MOST_REMEMBERED = 64

_PORTABLE_AND_MAPPED = 1 | 2


class Mailbox:
    """Kernels write to `words` directly, which is sooner than a copy."""

    def __init__(self, words: int) -> None:
        self.address = int(call(driver.cuMemHostAlloc, 8 * words, _PORTABLE_AND_MAPPED))
        self.words = memoryview((ctypes.c_char * (8 * words)).from_address(self.address)).cast("B").cast("q")
        self._sightings: dict[Hashable, int] = {}
        self._graphs: dict[Hashable, Any] = {}

    def send(self, key: Hashable, launches: Iterable[Launch], stream: Any) -> None:
        """Queue the launches, which `key` must determine down to the last address.

        A loop over frames gets the same few addresses from its allocator. Its launches are then replayed as a graph,
        which costs the host less than a single one of them.
        """
        if (graph := self._graphs.get(key)) is not None:
            call(driver.cuGraphLaunch, graph, stream)
            return
        if len(self._sightings) >= MOST_REMEMBERED and key not in self._sightings:
            self._forget()
        self._sightings[key] = self._sightings.get(key, 0) + 1
        if self._sightings[key] < SIGHTINGS:
            queue(launches, stream)
        else:
            self._graphs[key] = _as_graph(launches)
            call(driver.cuGraphLaunch, self._graphs[key], stream)

    def _forget(self) -> None:
        """Only here are graphs destroyed: in a finaliser, that could break a capture of the caller's."""
        self._sightings.clear()
        while self._graphs:
            call(driver.cuGraphExecDestroy, self._graphs.popitem()[1])


def _as_graph(launches: Iterable[Launch]) -> Any:
    graph = call(driver.cuGraphCreate, 0)
    before: list[Any] = []
    try:
        for handle, grid, threads, parameters in launches:
            node = driver.CUDA_KERNEL_NODE_PARAMS()
            node.func, node.extra = handle, parameters.address
            node.gridDimX, node.gridDimY, node.gridDimZ = grid
            node.blockDimX, node.blockDimY, node.blockDimZ = threads, 1, 1
            before = [call(driver.cuGraphAddKernelNode, graph, before, len(before), node)]
        return call(driver.cuGraphInstantiate, graph, 0)
    finally:
        call(driver.cuGraphDestroy, graph)


@cache
def spare_mailboxes(gpu: Gpu, size: int) -> list[Mailbox]:
    """Those of `size` words that no call is using. A call pops one, and appends it when its kernels have finished."""
    return []
