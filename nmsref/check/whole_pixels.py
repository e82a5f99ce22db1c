"""The ways in which ports make a box whole."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nmsref.check.view import from_corners, to_corners

Whole = Callable[[np.ndarray], np.ndarray]


def _corners(boxes: np.ndarray, whole: Whole) -> np.ndarray:
    return whole(boxes)


def _corner_and_size(boxes: np.ndarray, whole: Whole) -> np.ndarray:
    return to_corners(whole(from_corners(boxes, "xywh")), "xywh")


def _centre_and_size(boxes: np.ndarray, whole: Whole) -> np.ndarray:
    return to_corners(whole(from_corners(boxes, "cxcywh")), "cxcywh")


def _halves(boxes: np.ndarray, whole: Whole) -> np.ndarray:
    centre, size = np.hsplit(whole(from_corners(boxes, "cxcywh")), 2)
    return to_corners(np.hstack([centre - size // 2, size]), "xywh")


def _centre_then_corner(boxes: np.ndarray, whole: Whole) -> np.ndarray:
    """As the Python samples for Darknet do."""
    return _corner_and_size(_centre_and_size(boxes, whole), np.trunc)


WAYS: list[tuple[Callable[[np.ndarray, Whole], np.ndarray], Whole, str]] = [
    (_corners, np.trunc, "the corners"),
    (_corner_and_size, np.trunc, "left, top and size"),
    (_centre_and_size, np.trunc, "centre and size"),
    (_halves, np.trunc, "centre, size and half the size"),
    (_centre_then_corner, np.trunc, "centre and size, then left and top"),
    (_corners, np.floor, "the corners, rounded down"),
    (_corners, np.round, "the corners, rounded"),
    (_corner_and_size, np.round, "left, top and size, rounded"),
]
"""What is made whole, how, and both in words."""
