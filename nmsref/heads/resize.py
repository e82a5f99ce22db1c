"""How a picture was fitted to the model's input, so that results can be put back."""

from __future__ import annotations

from typing import NamedTuple


class Frame(NamedTuple):
    """One picture. Its point x, y is at `x * gain_x + pad_x`, `y * gain_y + pad_y` in the model's input."""

    height: int
    width: int
    gain_x: float
    gain_y: float
    pad_x: float
    pad_y: float
