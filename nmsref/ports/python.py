"""Anything that Python can call: a function, a backend, a library or an ONNX file. worker.py is the other end."""

from __future__ import annotations

import pickle
import sys
from contextlib import suppress
from typing import Any

from nmsref.ports.answer import Answer, Refusal
from nmsref.ports.child import Child, ChildFailure
from nmsref.ports.levels import Call, Offer
from nmsref.ports.port import Port, PortError
from nmsref.ports.targets import backend_named

COMPILING = 60
"""Seconds that a backend may take on any call, since each option may compile on first use."""


class Refused(PortError):
    def __init__(self, doing: str, refusal: Refusal) -> None:
        self.refusal = refusal
        super().__init__(f"{doing}: {refusal.why}")


class PythonPort(Port):
    def __init__(self, target: str, timeout: float, worker: str = "nmsref.ports.worker") -> None:
        """`worker` is the module that serves the child."""
        command = [sys.executable, "-P", "-m", worker, target]
        super().__init__(target, command, max(timeout, COMPILING) if backend_named(target) else timeout)

    def request(self, method: str, *arguments: Any) -> Any:
        """The result of one of the worker's methods."""
        child = self.child or self._start()
        try:
            return child.within(self.timeout, lambda: self._exchange(child, method, arguments))
        except ChildFailure:
            self.child = None
            raise

    def _greet(self, child: Child) -> list[Offer]:
        return self._receive(child, "could not be loaded")

    def _ask(self, child: Child, call: Call) -> Answer:
        return self._exchange(child, "answer", (call,))

    def _exchange(self, child: Child, method: str, arguments: tuple[Any, ...]) -> Any:
        with suppress(OSError):  # If the worker has stopped reading, its reply may say why.
            pickle.dump((method, arguments), child.requests, protocol=5)
            child.requests.flush()
        return self._receive(child, "could not be run")

    def _receive(self, child: Child, otherwise: str) -> Any:
        try:
            reply = pickle.load(child.replies)
        except pickle.UnpicklingError:
            raise EOFError from None
        if isinstance(reply, Refusal):
            raise Refused(f"{self.name} {otherwise}", reply)
        return reply
