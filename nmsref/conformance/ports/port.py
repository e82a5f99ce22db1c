"""What every kind of port shares: starting its child, restarting it, and limiting how long it may take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.ports.child import Child, ChildFailure, ChildHung

START_FACTOR = 5
"""Starting, and the first call, may take this many times the time limit: they import and compile."""
ESTIMATE_FACTOR = 4
"""A large case may take this many times what was expected."""


class PortError(RuntimeError):
    """The port could not be started, or could not be run for a reason that is not its fault."""


class Port(ABC):
    """Use in a `with` block."""

    offer: dict[str, Any]
    """What the port says of itself, as fields of a `Setup`."""

    def __init__(self, name: str, command: Sequence[str], timeout: float) -> None:
        self.name, self.timeout, self._command = name, timeout, command
        self.child: Child | None = None
        self._warm = False
        self._slowest = 0.0
        self.hangs = 0

    @abstractmethod
    def _greet(self, child: Child) -> dict[str, Any]:
        """Read the child's first message."""

    @abstractmethod
    def _ask(self, child: Child, case: Case, setup: Setup) -> Answer:
        """Send one case and read the answer."""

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

    def _start(self) -> Child:
        child = self.child = Child(self._command)
        try:
            self.offer = child.within(max(30, START_FACTOR * self.timeout), lambda: self._greet(child))
        except BaseException:
            self.__exit__()
            raise
        return child

    def run(self, case: Case, setup: Setup, expected_seconds: float = 0) -> Answer:
        """`expected_seconds` is what smaller cases suggest. A slow port is given the time, and is not called hung."""
        # A port that has hung once gets less patience on small cases, or one fault could take minutes to report.
        limit = self.timeout * (1 if self._warm or self.hangs else START_FACTOR)
        if self.hangs and self._warm and case.size < 200:
            limit = min(limit, max(0.3, 3 * self._slowest))
        limit = max(limit * (1 + case.size / 2000), ESTIMATE_FACTOR * expected_seconds)
        try:
            child = self.child or self._start()
            answer = child.within(limit, lambda: self._ask(child, case, setup))
        except ChildFailure as failure:
            self.child = None
            if isinstance(failure, ChildHung):
                self.hangs += 1
            return Answer(failure=str(failure))
        if answer.outputs is not None and case.size < 200:
            self._warm, self._slowest = True, max(self._slowest, answer.seconds)
        return answer
