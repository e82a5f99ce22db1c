"""The child process of a Python port: `python -m nmsref.ports.worker TARGET`. python.py is the other end."""

from __future__ import annotations

import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from nmsref.errors import BackendError
from nmsref.ports.answer import Answer, Failure, Refusal, Remark, Trouble
from nmsref.ports.levels import Arrays, Call, Level, Offer
from nmsref.ports.targets import Callee, resolve

HOUR = 3600

_clock = time.perf_counter


class Service(Protocol):
    """What a child serves. The parent asks for its public methods by name."""

    def offers(self) -> list[Offer]: ...


class Worker:
    """Answers the calls of a check."""

    def __init__(self, callee: Callee) -> None:
        self.callee = callee
        self.takes_tensors: bool | None = None
        """None until a call has worked."""

    def offers(self) -> list[Offer]:
        return [way.offer for way in self.callee.ways]

    def answer(self, call: Call) -> Answer:
        """Call with NumPy arrays, or with tensors if that is what first works."""
        if self.takes_tensors is not None:
            return self._answer(call, self.takes_tensors)
        first = self._answer(call, tensors=False)
        if first.failure and "torch" in sys.modules:
            second = self._answer(call, tensors=True)
            if not second.failure:
                self.takes_tensors = True
            return second
        if first.outputs is not None and any(map(len, first.outputs)):
            self.takes_tensors = False
        return first

    def _bound(self, call: Call, arrays: Arrays, tensors: bool) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The function with its options given, and its inputs."""
        way = next(way for way in self.callee.ways if way.offer.level is call.level)
        settings = dict(call.settings)
        if tensors:
            convert = sys.modules["torch"].from_numpy
            arrays = tuple(map(convert, arrays))
            settings |= {name: convert(value) for name, value in settings.items() if isinstance(value, np.ndarray)}
            settings["labels"] = [convert(each) for each in settings.get("labels", ())]
        return way.bind(settings), self.callee.prepare(*arrays)

    def _answer(self, call: Call, tensors: bool) -> Answer:
        originals = call.level.arrays(call.batch)
        copies = tuple(array.copy() for array in originals)
        start, _Clocks.slow = _clock(), call.slow_clock
        try:
            function, inputs = self._bound(call, copies, tensors)
            result = function(*inputs)
        except BaseException as error:  # Rust extensions panic with a BaseException.
            return Answer(failure=Failure(Trouble.RAISED, describe(error)))
        answer = replace(read(call.level, result, call.batch), seconds=_clock() - start)
        if all(np.array_equal(a.view(np.uint8), b.view(np.uint8)) for a, b in zip(copies, originals, strict=True)):
            return answer
        return replace(answer, remarks=answer.remarks | {Remark.WROTE_TO_INPUT})


class _Clocks:
    """While `slow`, an hour passes whenever the port looks at a clock, which exposes any deadline."""

    slow, lost = False, 0

    @classmethod
    def replace_pythons(cls) -> None:
        for name in ("time", "perf_counter", "monotonic"):
            setattr(time, name, cls._wrap(getattr(time, name)))

    @classmethod
    def _wrap(cls, clock: Callable[[], float]) -> Callable[[], float]:
        def read_clock() -> float:
            if cls.slow:
                cls.lost += HOUR
            return clock() + cls.lost

        return read_clock


def read(level: Level, result: Any, batch: np.ndarray) -> Answer:
    try:
        return level.read(result, batch)
    except (TypeError, ValueError, RuntimeError, LookupError) as error:
        detail = f"a {type(result).__name__} that is not a result ({str(error)[:200]})"
        return Answer(failure=Failure(Trouble.NONSENSE, detail))


def describe(error: BaseException) -> str:
    """An exception in one line, with its place if that is in the user's code."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if f"{os.sep}nmsref{os.sep}" in frame.filename or frame.filename.startswith("<"):
        return text
    return f"{text} ({frame.filename.rpartition(os.sep)[2]}:{frame.lineno})"


def serve(make: Callable[[str], Service], target: str) -> None:
    """Send the offers, then answer requests. The pipes move to descriptors of their own, so a port may print."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [target]

    def send(message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    try:
        worker = make(target)
        offers = worker.offers()
    except BaseException as error:
        return send(_refusal(error))
    send(offers)
    while requests.peek(1):
        try:
            method, arguments = pickle.load(requests)
            send(getattr(worker, method)(*arguments))
        except MemoryError:  # Ours: `answer` catches the port's. To die of it would look like a crash of the port.
            return send(Refusal("out of memory"))
        except BaseException as error:
            send(_refusal(error))


def _refusal(error: BaseException) -> Refusal:
    return Refusal(str(error), by_backend=True) if isinstance(error, BackendError) else Refusal(describe(error))


if __name__ == "__main__":
    _Clocks.replace_pythons()
    serve(lambda target: Worker(resolve(target)), sys.argv[1])
