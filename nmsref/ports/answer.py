"""What comes back from a port."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

MOST_ROWS = 2_000_000
"""A longer answer is nonsense."""


class Trouble(Enum):
    """The ways in which a call can give no result. Each value begins the message."""

    CRASHED = "crashed:"
    HUNG = "hung:"
    RAISED = "raised"
    NONSENSE = "returned"


class Failure(NamedTuple):
    kind: Trouble
    detail: str

    def __str__(self) -> str:
        return f"{self.kind.value} {self.detail}"


class Refusal(NamedTuple):
    """A Python port's process could not do what it was asked, for another reason than a failed call of the port."""

    why: str
    by_backend: bool = False


class Remark(Enum):
    """What shows in a Python call, and not in its rows."""

    WROTE_TO_INPUT = auto()
    RETURNED_NONE = auto()
    FOR_ONE_IMAGE = auto()
    """The result is one image's, and not a list with an entry for each."""


@dataclass(frozen=True)
class Answer:
    outputs: list[np.ndarray] | None = None
    """For each image, float64 rows (n, 6 + nm) or indices (n,). None if there is no result."""
    failure: Failure | None = None
    remarks: frozenset[Remark] = frozenset()
    seconds: float = 0.0

    def failed_by(self, kind: Trouble) -> bool:
        return self.failure is not None and self.failure.kind is kind
