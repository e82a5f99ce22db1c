"""Share work among the cores with plain threads.

Numba's `prange` is not safe in a library: depending on its threading layer it kills a forked child, aborts when two
threads call it, or resets torch's thread count. `concurrent.futures` refuses work once the main thread has ended,
though other threads and `atexit` handlers still run. So the workers here are daemon threads, which nothing shuts down.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores this process may use, or the environment variable `NUMBA_NUM_THREADS`."""
    return numba.config.NUMBA_NUM_THREADS


class _Request:
    """A caller's request that one worker join in its work."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._running = threading.Lock()

    def run(self) -> None:
        with self._running:
            if self._work is not None:
                self._work()

    def withdraw(self) -> None:
        """Wait for the worker if it has begun. The request, queued or not, then holds nothing of the caller's."""
        with self._running:
            self._work = None


class _Pool:
    """The workers, each started when it is first needed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the workers, as a forked child must: it has none of them."""
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._starting = threading.Lock()
        self._workers = 0

    def ask(self, work: Callable[[], None], helpers: int) -> list[_Request]:
        """Ask this many workers to call `work`, or as many as there can be."""
        if sys.is_finalizing():  # No other thread will run again, and starting one may wait for ever.
            return []
        self._start(helpers)
        requests = [_Request(work) for _ in range(min(helpers, self._workers))]
        for request in requests:
            self._requests.put(request)
        return requests

    def _start(self, workers: int) -> None:
        with self._starting:
            while self._workers < workers:
                try:
                    threading.Thread(target=self._serve, name=f"nmsref_{self._workers}", daemon=True).start()
                except RuntimeError:  # The system has no thread to give, or this is Python 3.12 on its way out.
                    return
                self._workers += 1

    def _serve(self) -> None:
        while True:
            self._requests.get().run()


_POOL = _Pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)


def spread(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`function` of each item, on up to `threads` threads. The caller works too, so a busy pool delays nothing.

    After an exception no further item is begun, and the exception is raised here once those under way have ended.
    """
    helpers = min(threads, len(items), thread_count()) - 1
    if helpers < 1:
        return [function(item) for item in items]

    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    turns = iter(range(len(items)))
    taking = threading.Lock()  # Without the GIL, an iterator cannot be shared.

    def work() -> None:
        try:
            while not errors:
                with taking:
                    turn = next(turns, None)
                if turn is None:
                    return
                results[turn] = function(items[turn])
        except BaseException as error:
            errors.append(error)

    requests = _POOL.ask(work, helpers)
    work()
    for request in requests:
        request.withdraw()
    if errors:
        try:
            raise errors[0]
        finally:
            errors.clear()  # The traceback refers to this list, and such a cycle would keep the items alive.
    return results
