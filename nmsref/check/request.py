"""What the user asks of a check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nmsref.check.faults import FAULTS
from nmsref.io.tensors import Source


@dataclass(frozen=True)
class Request:
    declared: dict[str, Any] = field(default_factory=dict)
    """Fields of `Setup` that the user states, and `one_image`."""
    allow: Sequence[str] = ()
    only: Sequence[str] = ()
    """Case ids, or their beginnings. The diagnosis still uses every fixed case."""
    data: Sequence[Path] = ()
    nm: int = 0
    search_seconds: float = 0
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        if unknown := set(self.allow) - set(FAULTS):
            raise ValueError(f"unknown fault {min(unknown)!r}: choose from {', '.join(FAULTS)}")
