"""Share work among the cores with plain threads.

Numba's `prange` is not safe in a library: depending on its threading layer it kills a forked child, aborts when two
threads call it, or resets torch's thread count.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores this process may use, or the environment variable `NUMBA_NUM_THREADS`."""
    return numba.config.NUMBA_NUM_THREADS


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, "nmsref")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)


def spread(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`function` of each item, on up to `threads` threads. The caller works too, so a busy pool delays nothing."""
    results: list[Any] = [None] * len(items)
    turns = iter(range(len(items)))

    def work() -> None:
        for turn in turns:
            results[turn] = function(items[turn])

    helpers = [_executor().submit(work) for _ in range(min(threads, len(items), thread_count()) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
