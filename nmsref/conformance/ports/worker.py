"""The child process of a Python port: `python -m nmsref.conformance.ports.worker TARGET`."""

from __future__ import annotations

import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.conformance.case import Answer
from nmsref.conformance.ports.command import MOST_ROWS
from nmsref.conformance.ports.targets import Callee, resolve

_clock = time.perf_counter


class SlowMachine:
    """While `slow`, an hour passes whenever the port looks at a clock, which exposes any deadline."""

    def __init__(self) -> None:
        self.slow, self.lost = False, 0
        for name in ("time", "perf_counter", "monotonic"):
            setattr(time, name, self._wrap(getattr(time, name)))

    def _wrap(self, clock: Callable[[], float]) -> Callable[[], float]:
        def read() -> float:
            self.lost += 3600 * self.slow
            return clock() + self.lost

        return read


class Caller:
    """Calls with NumPy arrays, or with tensors if that is what first works."""

    def __init__(self, callee: Callee) -> None:
        self.callee = callee
        self.tensors: bool | None = None

    def answer(self, arguments: dict[str, Any]) -> Answer:
        answer = self._try(arguments, bool(self.tensors))
        if self.tensors is None and answer.failure and "torch" in sys.modules:
            answer = self._try(arguments, True)
            self.tensors = True if answer.outputs else None
        elif self.tensors is None and answer.outputs:
            self.tensors = False
        return answer

    def _try(self, arguments: dict[str, Any], tensors: bool) -> Answer:
        copies = {name: value.copy() for name, value in arguments.items() if isinstance(value, np.ndarray)}
        given = arguments | copies
        if tensors:
            convert = sys.modules["torch"].from_numpy
            given |= {name: convert(value) for name, value in copies.items()}
            given["labels"] = [convert(each) for each in given.get("labels", ())]
        start = _clock()
        try:
            result = self.callee.call(given)
        except BaseException as error:  # Rust extensions panic with a BaseException.
            return Answer(failure=f"raised {describe(error)}")
        seconds = _clock() - start
        try:
            outputs, remarks = as_outputs(result, self.callee.offer["level"])
        except (TypeError, ValueError, RuntimeError) as error:
            return Answer(failure=f"returned a {type(result).__name__} that is not a result ({str(error)[:200]})")
        if any(copies[name].tobytes() != arguments[name].tobytes() for name in copies):
            remarks.add("mutates-input")
        return Answer(outputs, None, frozenset(remarks), seconds)


def as_outputs(result: Any, level: str) -> tuple[list[np.ndarray], set[str]]:
    def numbers(values: Any) -> np.ndarray:
        if isinstance(values, (list, tuple)) and values and arrays.kind(values[0]) == "torch":
            values = [each.tolist() for each in values]
        array = np.asarray([] if values is None else arrays.to_numpy(arrays.accept(values)), np.float64)
        if array.size > 6 * MOST_ROWS:
            raise ValueError(f"it has {array.size:,} values")
        return array

    if level == "boxes":
        if getattr(result, "dtype", None) is not None and arrays.dtype_name(result) == "bool":
            raise TypeError("a mask; indices are expected")
        return [numbers(result).reshape(-1)], {"empty-not-array"} if result is None else set()
    one_image = result is None or getattr(result, "ndim", 3) == 2 or not len(result) or numbers(result[0]).shape == (6,)
    images = [result] if one_image else list(result)
    outputs = [array if array.size else np.empty((0, 6)) for array in map(numbers, images)]
    if any(array.ndim != 2 for array in outputs):
        raise ValueError("each image's result must have shape (n, 6)")
    return outputs, {"empty-not-array"} if any(image is None for image in images) else set()


def describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())[:300]
    ours = f"{os.sep}nmsref{os.sep}" in frame.filename or frame.filename.startswith("<")
    return f"{type(error).__name__}: {message}" + (
        "" if ours else f" ({frame.filename.rpartition(os.sep)[2]}:{frame.lineno})"
    )


def connect() -> tuple[Any, Callable[[Any], None]]:
    """The requests, and a way to reply. They move to descriptors of their own, so the port may print and read."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    return requests, send


def main(target: str) -> None:
    requests, send = connect()
    sys.argv, machine = [target], SlowMachine()
    try:
        caller = Caller(resolve(target))
    except BaseException as error:
        return send(describe(error))
    send(caller.callee.offer)
    try:
        while requests.peek(1):
            arguments, machine.slow = pickle.load(requests)
            send(caller.answer(arguments))
    except MemoryError:  # Ours: `Caller` catches the port's. To die of it would look like a crash of the port.
        send("out of memory")


if __name__ == "__main__":
    main(sys.argv[1])
