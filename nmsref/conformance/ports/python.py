"""Anything that Python can call: a function, a backend, a library or an ONNX file. worker.py is the other end."""

from __future__ import annotations

import pickle
import sys
from contextlib import suppress
from typing import Any

from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.ports.child import Child
from nmsref.conformance.ports.port import Port, PortError
from nmsref.conformance.ports.targets import backend_named

COMPILING = 60
"""Seconds that a backend may take on any call, since each option may compile on first use."""


class PythonPort(Port):
    def __init__(self, target: str, timeout: float) -> None:
        command = [sys.executable, "-P", "-m", "nmsref.conformance.ports.worker", target]
        super().__init__(target, command, max(timeout, COMPILING) if backend_named(target) else timeout)

    def _greet(self, child: Child) -> dict[str, Any]:
        offer = receive(child)
        if isinstance(offer, str):
            raise PortError(f"{self.name} could not be loaded: {offer}")
        return offer

    def _ask(self, child: Child, case: Case, setup: Setup) -> Answer:
        with suppress(OSError):  # If the worker has stopped reading, its reply may say why.
            pickle.dump((case.arguments(setup), case.catches == "time-limit-drop"), child.requests, protocol=5)
            child.requests.flush()
        answer = receive(child)
        if isinstance(answer, str):
            raise PortError(f"{self.name} could not be run on {case.id}: {answer}")
        return answer


def receive(child: Child) -> Any:
    try:
        return pickle.load(child.replies)
    except pickle.UnpicklingError:
        raise EOFError from None
