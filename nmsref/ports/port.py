"""What every kind of port shares: starting its child, restarting it, and limiting how long it may take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from nmsref.ports.answer import Answer, Trouble
from nmsref.ports.child import Child, ChildFailure
from nmsref.ports.levels import Call, Offer

START_FACTOR = 5
"""Starting, and the first call, may take this many times the time limit: they import and compile."""
LEAST_START_SECONDS = 30
SMALL, DOUBLING_SIZE = 200, 2000
"""A call with fewer boxes than the first is small. Each time the second adds the time limit once more."""
LEAST_SECONDS = 0.5
ESTIMATE_FACTOR = 4
"""A large case may take this many times what was expected."""


class PortError(RuntimeError):
    """The port could not be started, or could not be run for a reason that is not its fault."""


class Port(ABC):
    """Use in a `with` block."""

    offers: list[Offer]
    """The ways in which it might be called, the likeliest first."""

    def __init__(self, name: str, command: Sequence[str], timeout: float) -> None:
        self.name, self.timeout, self._command = name, timeout, command
        self.child: Child | None = None
        self._warm = False
        self._slowest = 0.0
        self.hangs = 0

    @abstractmethod
    def _greet(self, child: Child) -> list[Offer]:
        """Read the child's first message."""

    @abstractmethod
    def _ask(self, child: Child, call: Call) -> Answer:
        """Send one call and read the answer."""

    def __enter__(self) -> Self:
        try:
            self._start()
        except (ChildFailure, OSError) as failure:
            raise PortError(f"{self.name} could not be started: {failure}") from None
        return self

    def __exit__(self, *error: object) -> None:
        if self.child:
            self.child.close()
        self.child = None

    def forget(self) -> None:
        """Give the next call to a new process, in which no earlier call has left anything."""
        self.__exit__()
        self._warm = False

    def _start(self) -> Child:
        child = self.child = Child(self._command)
        try:
            self.offers = child.within(
                max(LEAST_START_SECONDS, START_FACTOR * self.timeout), lambda: self._greet(child)
            )
        except BaseException:
            self.__exit__()
            raise
        return child

    def run(self, call: Call, expected_seconds: float = 0) -> Answer:
        """`expected_seconds` is what smaller calls suggest. A slow port is given the time, and is not called hung."""
        limit = max(self._time_limit(call.size), ESTIMATE_FACTOR * expected_seconds)
        try:
            child = self.child or self._start()
            answer = child.within(limit, lambda: self._ask(child, call))
        except ChildFailure as stopped:
            self.child = None
            if stopped.failure.kind is Trouble.HUNG:
                self.hangs += 1
            return Answer(failure=stopped.failure)
        if answer.outputs is not None and call.size < SMALL:
            self._warm, self._slowest = True, max(self._slowest, answer.seconds)
        return answer

    def _time_limit(self, size: int) -> float:
        limit = self.timeout
        if not self._warm and not self.hangs:
            limit *= START_FACTOR
        elif self._warm and self.hangs and size < SMALL:  # It has failed already. Each hang need not cost as much.
            limit = min(limit, max(LEAST_SECONDS, 3 * self._slowest))
        return limit * (1 + size / DOUBLING_SIZE)
