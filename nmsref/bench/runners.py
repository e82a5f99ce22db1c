"""A contender in a process of its own, so that its imports, memory and crashes are its alone."""

from __future__ import annotations

import pickle
import sys
import time
from abc import ABC, abstractmethod
from itertools import cycle
from typing import Any

from nmsref.bench.contenders import lacking
from nmsref.bench.workloads import Workload
from nmsref.conformance.case import Answer, Setup
from nmsref.conformance.ports import CommandPort, PortError
from nmsref.conformance.ports.child import Child, ChildFailure
from nmsref.conformance.ports.python import receive

TIMEOUT = 120


class Failure(Exception):
    """The contender raised, crashed or hung."""


class Runner(ABC):
    child: Child | None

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

    @abstractmethod
    def close(self) -> None:
        """Stop the process. `load` starts another."""

    def gpu_phases(self) -> dict[str, float] | None:
        return None


class PythonRunner(Runner):
    child = None

    def _ask(self, method: str, *arguments: Any) -> Any:
        fresh = self.child is None
        child = self.child = self.child or Child([sys.executable, "-P", "-m", "nmsref.bench.timer", self.target])

        def talk() -> tuple[Any, str | None]:
            if fresh:
                receive(child)
            pickle.dump((method, arguments), child.requests)
            child.requests.flush()
            return receive(child)

        try:
            result, error = child.within(TIMEOUT, talk)
        except ChildFailure as failure:
            self.child = None
            raise Failure(str(failure)) from None
        if error:
            raise Failure(error)
        return result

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

    def close(self) -> None:
        if self.child:
            self.child.close()
        self.child = None


class CommandRunner(Runner):
    """A program reports its own time, so the pipe is not timed."""

    port: CommandPort | None = None

    @property
    def child(self) -> Child | None:  # type: ignore[override]
        return self.port.child if self.port else None

    def load(self, workload: Workload, paths: list[list[str]]) -> str | None:
        try:
            self.port = self.port or CommandPort(self.target, TIMEOUT).__enter__()
        except PortError as error:
            raise Failure(str(error)) from None
        self.setup = Setup(**self.port.offer, layout=self.layout or "yolov5")
        self.cases = [workload.case(turn) for turn in range(len(workload.inputs))]
        self.turns = cycle(range(len(self.cases)))
        return lacking(self.setup, workload)

    def answer(self, turn: int) -> Answer:
        assert self.port
        answer = self.port.run(self.cases[turn], self.setup)
        if answer.failure:
            raise Failure(answer.failure)
        return answer

    def time(self, seconds: float, warm_up: int) -> list[float]:
        samples, stop = list[float](), time.perf_counter() + seconds
        while not samples or time.perf_counter() < stop:
            samples.append(self.answer(next(self.turns)).seconds)
        if not all(samples):
            raise Failure("it reports 0 seconds; time the NMS with a finer clock")
        return samples

    def close(self) -> None:
        if self.port:
            self.port.__exit__()
        self.port = None
