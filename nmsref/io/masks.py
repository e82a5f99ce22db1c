"""Masks as run lengths. A mask of a 1080p picture takes 2 MB as booleans, and a few kB like this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


class Masks:
    """One image's masks in COCO's uncompressed form: down each column in turn, a run of False first."""

    def __init__(self, masks: np.ndarray) -> None:
        self.size: tuple[int, int] = masks.shape[1], masks.shape[2]
        self._counts = [_run_lengths(mask.ravel(order="F")) for mask in masks]

    def __iter__(self) -> Iterator[np.ndarray]:
        for counts in self._counts:
            yield np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(self.size, order="F")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """(n, height, width). `np.savez` asks for one array at a time, so only one image's masks are ever unpacked."""
        return np.fromiter(self, (bool, self.size), len(self._counts))

    def areas(self) -> list[int]:
        return [int(counts[1::2].sum()) for counts in self._counts]

    def as_coco(self) -> list[dict[str, Any]]:
        return [{"size": self.size, "counts": counts.tolist()} for counts in self._counts]


def _run_lengths(pixels: np.ndarray) -> np.ndarray:
    changes = np.flatnonzero(np.diff(pixels, prepend=False))
    return np.diff(changes, prepend=0, append=len(pixels))
