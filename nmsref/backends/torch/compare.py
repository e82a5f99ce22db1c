"""Rules 9 and 15: which boxes of one list overlap which of another."""

from __future__ import annotations

from typing import NamedTuple

import torch

from nmsref.backends.base import round_down

CPU_PAIRS = 1 << 17
"""Pairs compared at once on the CPU, where their intermediate values should stay in the cache."""
DEVICE_PAIRS = 1 << 23
"""Pairs compared at once on an accelerator. Each takes about six floats of memory."""


class Boxes(NamedTuple):
    planes: torch.Tensor
    """(5, n): x1, y1, x2, y2 and the area."""
    groups: torch.Tensor | None
    """(n,): only boxes of one group meet."""

    @classmethod
    def of(cls, corners: torch.Tensor, groups: torch.Tensor | None) -> Boxes:
        x1, y1, x2, y2 = corners.unbind(1)
        return cls(torch.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1)]), groups)

    def take(self, positions: torch.Tensor | slice) -> Boxes:
        return Boxes(self.planes[:, positions], None if self.groups is None else self.groups[positions])

    def rows_at_once(self) -> int:
        """How many boxes to compare with all of these in one go, so that memory stays bounded."""
        return max(1, (CPU_PAIRS if self.planes.is_cpu else DEVICE_PAIRS) // self.planes.shape[1])


class Comparison(NamedTuple):
    overlap: str
    threshold: float

    def matrix(self, rows: Boxes, columns: Boxes) -> torch.Tensor:
        """(rows, columns) bool: whether the two are of one group and overlap by more than the threshold."""
        measured = measure(self.overlap, rows.planes[:, :, None], columns.planes[:, None])
        above = measured > (round_down(self.threshold) if measured.dtype == torch.float32 else self.threshold)
        if rows.groups is not None:
            above &= rows.groups[:, None] == columns.groups
        return above


def measure(overlap: str, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The overlap of two `Boxes.planes` that broadcast."""
    (a_low, a_high, a_area), (b_low, b_high, b_area) = a.split(2), b.split(2)
    width, height = torch.minimum(a_high, b_high).sub_(torch.maximum(a_low, b_low)).clamp_min_(0).unbind()
    shared, both = width.mul_(height), (a_area + b_area)[0]
    if overlap == "ios":
        return shared.div_(torch.minimum(a_area, b_area)[0].add_(both - both))  # NaN unless the areas are finite.
    result = shared.div_(both.sub_(shared))
    if overlap == "diou":
        apart = (a_low + a_high) - (b_low + b_high)  # Twice the distance, so twice the diagonal.
        around = torch.maximum(a_high, b_high).sub_(torch.minimum(a_low, b_low)).mul_(2)
        result -= _squared_length(apart) / _squared_length(around)
    return result


def _squared_length(vectors: torch.Tensor) -> torch.Tensor:
    x_squared, y_squared = vectors.mul_(vectors).unbind()
    return x_squared + y_squared
