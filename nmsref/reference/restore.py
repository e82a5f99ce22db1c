"""Rules 27 to 29 of docs/heads.md: from detections in the model's input to the picture's own pixels, and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nmsref.detections import Detections
from nmsref.heads.reading import Reading
from nmsref.heads.resize import Axis, Frame, Sampling

Grid = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives the float32 values, (len(ys), len(xs)), at some consecutive `ys` and `xs`."""


@np.errstate(all="ignore")
def restore(found: np.ndarray, reading: Reading, frame: Frame | None) -> np.ndarray:
    """Rule 27, on detections (n, 6 + nm)."""
    if frame is None:
        return found
    pad = np.array([frame.pad_x, frame.pad_y], found.dtype)
    gain = np.array([frame.gain_x, frame.gain_y], found.dtype)
    size = np.array([frame.width, frame.height], found.dtype)

    restored = found.copy()
    if reading.angle is not None:
        restored[:, :2] = (found[:, :2] - pad) / gain
        restored[:, 2:4] = found[:, 2:4] / gain
        return restored

    x_columns = [0, 2]
    if reading.keypoints is not None:
        x_columns += range(6, found.shape[1], reading.keypoints.size)
    xy_columns = np.add.outer(x_columns, [0, 1])
    points = (found[:, xy_columns] - pad) / gain
    restored[:, xy_columns] = np.where(points < 0, 0, np.where(points > size, size, points))
    return restored


@np.errstate(all="ignore")
def masks(found: np.ndarray, prototypes: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Rule 28: restored detections and float32 prototypes (nm, height, width) -> a bool mask for each."""
    result = np.zeros((len(found), sampling.y.pixels, sampling.x.pixels), bool)
    all_ys, all_xs = np.arange(sampling.y.pixels), np.arange(sampling.x.pixels)
    for mask, (x1, y1, x2, y2), coefficients in zip(result, found[:, :4], found[:, 6:], strict=True):
        ys, xs = all_ys[(y1 <= all_ys) & (all_ys < y2)], all_xs[(x1 <= all_xs) & (all_xs < x2)]
        if len(ys) == 0 or len(xs) == 0:
            continue
        grid: Grid = partial(_logits, prototypes, coefficients.astype(np.float32))
        if sampling.zoom > 1:
            grid = partial(_bilinear, grid, sampling.zoom_y, sampling.zoom_x)
        mask[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1] = _bilinear(grid, sampling.y, sampling.x, ys, xs) > 0
    return result


def _logits(prototypes: np.ndarray, coefficients: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    total = np.zeros((len(ys), len(xs)), np.float32)
    for coefficient, prototype in zip(coefficients, prototypes, strict=True):
        total = total + coefficient * prototype[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
    return total


def _bilinear(grid: Grid, y_axis: Axis, x_axis: Axis, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """`grid` resized, at the pixels `ys` and `xs`: first along x, then along y."""
    top, bottom, down = _neighbours(y_axis, ys)
    left, right, across = _neighbours(x_axis, xs)
    window = grid(np.arange(top[0], bottom[-1] + 1), np.arange(left[0], right[-1] + 1))
    lines = window[:, left - left[0]] * (1 - across) + window[:, right - left[0]] * across
    return lines[top - top[0]] * (1 - down[:, None]) + lines[bottom - top[0]] * down[:, None]


def _neighbours(axis: Axis, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel, the cells before and after it, and the weight of the one after."""
    place = (pixels.astype(np.float32) + np.float32(0.5)) * np.float32(axis.step) + np.float32(axis.start)
    place = place.clip(np.float32(axis.first), np.float32(axis.last))
    before = place.astype(np.int64)
    return before, np.minimum(before + 1, axis.last), place - before.astype(np.float32)


def as_detections(found: np.ndarray, rows: np.ndarray, reading: Reading, masks: np.ndarray | None) -> Detections:
    """Rule 29: the columns of detections (n, 6 + nm), each as an array of its own."""
    keypoints = angles = None
    if reading.keypoints is not None:
        keypoints = found[:, 6:].reshape(len(found), reading.keypoints.count, reading.keypoints.size).copy()
    if reading.angle is not None:
        angles = found[:, 6].copy()
    classes = found[:, 5].astype(np.int64)
    return Detections(found[:, :4].copy(), found[:, 4].copy(), classes, rows.astype(np.int64), masks, keypoints, angles)


def as_padded(
    found: Sequence[np.ndarray], reading: Reading, max_det: int, precision: type[np.floating]
) -> tuple[np.ndarray, np.ndarray]:
    """Rule 29: each image's detections in one array, with zeros past its count; and the counts."""
    padded = np.zeros((len(found), max_det, 6 + reading.extra_count), precision)
    for slots, detections in zip(padded, found, strict=True):
        slots[: len(detections)] = detections
    return padded, np.array([len(detections) for detections in found], np.int64)
