"""A contender in a process of its own, so that its imports, memory and crashes are its alone."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from itertools import cycle
from typing import Any

from nmsref.bench.contenders import lacking, setup_of
from nmsref.bench.workloads import Workload
from nmsref.ports import CommandPort, Port, PortError, PythonPort
from nmsref.ports.answer import Answer
from nmsref.ports.child import ChildFailure
from nmsref.ports.python import Refused

TIMEOUT = 120


class Failure(Exception):
    """The contender raised, crashed or hung."""


class BackendRefusal(Failure):
    """A backend cannot do this workload."""


class Unavailable(BackendRefusal):
    """A backend cannot run here at all."""


class Runner(ABC):
    port: Port

    def __init__(self, target: str, layout: str | None, device: str) -> None:
        self.target, self.layout, self.device = target, layout, device

    @abstractmethod
    def load(self, workload: Workload, paths: list[list[str]]) -> str | None:
        """Start if need be, and take up a workload, which is also saved at `paths` -> why not, if it cannot."""

    @abstractmethod
    def answer(self, turn: int) -> Answer:
        """Run one input."""

    @abstractmethod
    def time(self, seconds: float, warm_up: int) -> list[float]:
        """The duration of each call, going round the inputs for about `seconds`."""

    def close(self) -> None:
        """Stop the process. `load` starts another."""
        self.port.__exit__()

    def gpu_phases(self) -> dict[str, float] | None:
        return None


class PythonRunner(Runner):
    port: PythonPort

    def __init__(self, target: str, layout: str | None, device: str) -> None:
        super().__init__(target, layout, device)
        self.port = PythonPort(target, TIMEOUT, worker="nmsref.bench.timer")

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            return self.port.request(method, *arguments)
        except ChildFailure as failure:
            raise Failure(str(failure)) from None
        except Refused as refused:
            why, by_backend = refused.refusal
            if not by_backend:
                raise Failure(why) from None
            raise (BackendRefusal if self.port.child else Unavailable)(why) from None

    def load(self, workload: Workload, paths: list[list[str]]) -> str | None:
        return self._ask("load", paths, workload.options, self.layout, self.device)

    def answer(self, turn: int) -> Answer:
        return self._ask("answer", turn)

    def time(self, seconds: float, warm_up: int) -> list[float]:
        return self._ask("time", seconds, warm_up)

    def gpu_phases(self) -> dict[str, float] | None:
        try:
            return self._ask("gpu_phases")
        except Failure:  # The breakdown needs a torch that can use the GPU; the backend does not.
            return None


class CommandRunner(Runner):
    """A program reports its own time, so the pipe is not timed."""

    def __init__(self, target: str, layout: str | None, device: str) -> None:
        super().__init__(target, layout, device)
        self.port = CommandPort(target, TIMEOUT)

    def load(self, workload: Workload, paths: list[list[str]]) -> str | None:
        try:
            if self.port.child is None:
                self.port.__enter__()
        except PortError as error:
            raise Failure(str(error)) from None
        setup = setup_of(self.port.offers[0], self.layout)
        self.cases = [workload.case(turn, setup) for turn in range(len(workload.inputs))]
        self.turns = cycle(range(len(self.cases)))
        return lacking(setup, workload)

    def answer(self, turn: int) -> Answer:
        answer = self.port.run(self.cases[turn].call())
        if answer.failure:
            raise Failure(str(answer.failure))
        return answer

    def time(self, seconds: float, warm_up: int) -> list[float]:
        samples, stop = list[float](), time.perf_counter() + seconds
        while not samples or time.perf_counter() < stop:
            samples.append(self.answer(next(self.turns)).seconds)
        if not all(samples):
            raise Failure("it reports 0 seconds; time the NMS with a finer clock")
        return samples
