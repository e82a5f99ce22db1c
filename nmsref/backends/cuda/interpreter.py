"""The primitives of compiler.py in plain Python. One thread at a time runs on to its next barrier.

The order is shuffled after each barrier, from a seed. So a race gives the same wrong result in every run, and threads
that reach different barriers raise an error. In Numba's own simulator the first is luck, and the second can hang.
"""

from __future__ import annotations

import operator
import random
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RUBBISH = 0x7B
"""Fresh memory is full of this, as real memory is full of something."""
MOST_BARRIERS = 20_000
"""In one block. No input that is small enough to simulate needs nearly so many."""
WARP = 2

mul64, exp64, floor32 = operator.mul, np.exp, np.floor

allocations: dict[int, np.ndarray] = {}
"""The bytes that kernels may touch, by address."""


def rest_of_allocation(address: int) -> np.ndarray:
    for start, memory in list(allocations.items()):
        if start <= address < start + len(memory):
            return memory[address - start :]
    raise IndexError(f"address {address:#x} is in no allocation")


def at(address: int, dtype: Any) -> np.ndarray:
    return rest_of_allocation(int(address))[: np.dtype(dtype).itemsize].view(dtype)


def as_array(pointer: np.ndarray, length: int) -> np.ndarray:
    return pointer


def device(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def steps(*bounds: int) -> range:
    result = range(*bounds)
    if result.start < 0 or result.step < 1 or max(result.start, result.stop) + result.step > 1 << 32:
        raise ValueError(f"{result} does not rise from 0 or more within 32 bits")
    return result


class Dim(NamedTuple):
    x: int
    y: int = 0
    z: int = 0


class BarrierError(RuntimeError):
    """The threads of a block have lost step, or would never finish."""


class _Launch:
    def __init__(self, function: Callable[[], None], grid: tuple[int, ...], threads: int, seed: int) -> None:
        self.function, self.grid, self.threads, self.random = function, Dim(*grid), threads, random.Random(seed)
        self.blocks = [Dim(*block) for block in np.ndindex(grid)]
        self.random.shuffle(self.blocks)
        self.turns = [threading.Semaphore(0) for _ in range(threads)]
        self.to_run: list[int] = []
        self.arrivals: list[tuple[object, bool]] = []
        self.shared: dict[object, np.ndarray] = {}
        self.votes: dict[int, bool] = {}
        self.any_voted, self.barriers, self.ballots = False, 0, [0] * threads
        self.error: BaseException | None = None

    def run(self) -> None:
        workers = [threading.Thread(target=self._work, args=[thread], daemon=True) for thread in range(self.threads)]
        for worker in workers:
            worker.start()
        self._wake_next()
        for worker in workers:
            worker.join()
        if self.error:
            raise self.error

    def _work(self, thread: int) -> None:
        _running.launch, _running.thread = self, Dim(thread)
        try:
            self._await_turn()
            with np.errstate(all="ignore"):
                for _running.block in self.blocks:
                    self.function()
                    self.arrive(None, False, last=_running.block == self.blocks[-1])
        except BaseException as error:
            self.error = self.error or error
            for turn in self.turns:
                turn.release()

    def arrive(self, place: object, vote: bool, last: bool = False) -> bool:
        """Wait at a barrier, or at the end of the block if `place` is None -> whether any thread voted."""
        if self.votes:
            raise BarrierError("a thread has gone past a ballot that the rest of its warp waits at")
        self.arrivals.append((place, vote))
        if not self.to_run:
            places, votes = zip(*self.arrivals, strict=True)
            self.arrivals, self.any_voted, self.barriers = [], any(votes), self.barriers + 1
            if len(set(places)) > 1 or self.barriers > MOST_BARRIERS:
                raise BarrierError(f"after {self.barriers} barriers, threads wait at {set(places)}")
            if place is None:
                self.shared, self.barriers = {}, 0
        self._wake_next()
        if not last:
            self._await_turn()
        return self.any_voted

    def ballot(self, vote: bool) -> int:
        """Let the rest of the warp catch up. They then go on, in turn, before any other thread does."""
        own = _running.thread.x
        warp = range(own - own % WARP, own - own % WARP + WARP)
        self.votes[own] = vote
        if behind := [thread for thread in warp if thread not in self.votes]:
            if behind[0] not in self.to_run:
                raise BarrierError("a thread has gone past a ballot that the rest of its warp waits at")
            self.to_run.remove(behind[0])
            self.to_run += [own, behind[0]]
            self._wake_next()
            self._await_turn()
        else:
            self.ballots[warp.start] = sum(self.votes.pop(thread) << lane for lane, thread in enumerate(warp))
        return self.ballots[warp.start]

    def _wake_next(self) -> None:
        self.to_run = self.to_run or self.random.sample(range(self.threads), self.threads)
        self.turns[self.to_run.pop()].release()

    def _await_turn(self) -> None:
        self.turns[_running.thread.x].acquire()
        if self.error:
            raise self.error


_running = threading.local()


def launch(function: Callable[[], None], grid: tuple[int, ...], threads: int, seed: int) -> None:
    _Launch(function, grid, threads, seed).run()


def ballot(vote: bool) -> np.uint32:
    return np.uint32(_running.launch.ballot(bool(vote)))


def _caller() -> tuple[str, int, int]:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno, frame.f_lasti


class _Shared:
    def array(self, length: int, dtype: Any, alignment: int = 0) -> np.ndarray:
        return _running.launch.shared.setdefault(_caller(), np.full(length, RUBBISH, dtype))


class _Atomic:
    """Only one thread runs at a time, so these need no lock."""

    def exch(self, array: np.ndarray, index: int, value: Any) -> Any:
        before, array[index] = array[index], value
        return before

    def add(self, array: np.ndarray, index: int, value: Any) -> Any:
        return self.exch(array, index, array[index] + value)

    def max(self, array: np.ndarray, index: int, value: Any) -> Any:
        return self.exch(array, index, max(array[index], value))


class Cuda:
    """The part of `numba.cuda` that the kernels use."""

    shared, atomic = _Shared(), _Atomic()
    threadIdx = property(lambda _: _running.thread)
    blockIdx = property(lambda _: _running.block)
    gridDim = property(lambda _: _running.launch.grid)

    def syncthreads(self) -> None:
        _running.launch.arrive(_caller(), False)

    def syncthreads_or(self, vote: int) -> int:
        return int(_running.launch.arrive(_caller(), bool(vote)))

    def syncwarp(self) -> None:
        ballot(False)

    def threadfence(self) -> None:
        pass

    def ffs(self, bits: int) -> int:
        return (int(bits) & -int(bits)).bit_length()

    def popc(self, bits: int) -> int:
        return int(bits).bit_count()


cuda = Cuda()
