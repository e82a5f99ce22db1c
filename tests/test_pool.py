"""The threads that share a batch: whenever Python code can still run, nmsref can be called."""

import gc
import os
import subprocess
import sys
import threading
import weakref

import numba
import numpy as np
import pytest

from nmsref.backends.cpu import pool

PATIENCE = 20
"""Seconds after which a thread that has not come is taken not to exist."""


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(pool, "_POOL", pool._Pool())


def together(count, function):
    """`function`, for `count` items that must each be on a thread of its own."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def call(item):
        barrier.wait()
        return function(item)

    return call


def output(code):
    """What a program prints. It must also end by itself."""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")
@pytest.mark.parametrize("first_call", ["in the main thread", "after it"])
def test_calls_after_the_main_thread_has_ended(first_call):
    code = f"""
import atexit, threading

def detect(where):
    import numpy as np, nmsref
    print(where, *map(len, nmsref.non_max_suppression(np.ones((2, 25200, 85), np.float32))))

def outlive():
    threading.main_thread().join()
    detect("thread")

atexit.register(detect, "atexit")
if {first_call!r} == "in the main thread":
    detect("main")
threading.Thread(target=outlive).start()
"""
    assert output(code)[-2:] == ["thread 1 1", "atexit 1 1"]


def test_a_call_while_python_is_torn_down():
    code = """
import gc, os, sys
from nmsref.backends.cpu.pool import spread

class Last:
    def __del__(self):
        os.write(1, f"{sys.is_finalizing()} {spread(abs, [-1, -2], 2)}".encode())

gc.disable()
last = Last()
last.cycle = last
del last
"""
    assert output(code) == ["True [1, 2]"]


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert pool.spread(abs, [-1, -2, -3], 3) == [1, 2, 3]
    assert pool._POOL._requests.empty()
    assert pool.spread(together(3, abs), [-1, -2, -3], 3) == [1, 2, 3]


def test_each_item_is_done_once_for_each_of_many_callers():
    done = [[] for _ in range(4)]
    callers = [threading.Thread(target=pool.spread, args=(each.append, range(20_000), 3)) for each in done]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert [sorted(each) for each in done] == [list(range(20_000))] * 4


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("in_the_caller", [False, True])
def test_an_exception_reaches_the_caller_once_the_other_threads_are_done(error, in_the_caller):
    caller, ended = threading.current_thread(), []

    def fail_or_linger(item):
        if (threading.current_thread() is caller) == in_the_caller:
            raise error
        threading.Event().wait(0.05)
        ended.append(item)

    with pytest.raises(error):
        pool.spread(together(2, fail_or_linger), [0, 1], 2)
    assert len(ended) == 1
    assert pool.spread(together(2, abs), [-1, -2], 2) == [1, 2]


@pytest.mark.parametrize("function", [np.negative, np.linalg.inv], ids=["returns", "raises"])
def test_idle_workers_hold_no_arrays(function):
    items = [np.zeros(3), np.zeros(3)]
    watched = [weakref.ref(item) for item in items]
    gc.disable()
    try:
        try:
            watched += map(weakref.ref, pool.spread(together(2, function), items, 2))
        except np.linalg.LinAlgError:
            assert function is np.linalg.inv
        del items
        assert all(each() is None for each in watched)
    finally:
        gc.enable()


def test_busy_workers_neither_delay_a_caller_nor_hold_its_arrays():
    busy, release = threading.Barrier(4, timeout=PATIENCE), threading.Event()
    other = threading.Thread(target=pool.spread, args=(lambda _: (busy.wait(), release.wait(PATIENCE)), range(3), 3))
    other.start()
    busy.wait()
    items = [np.zeros(3), np.zeros(3)]
    watched = weakref.ref(items[0])
    assert pool.spread(len, items, 2) == [3, 3]
    del items
    still_held, still_busy = watched() is not None, other.is_alive()
    release.set()
    other.join()
    assert still_busy
    assert not still_held
