"""The rules of docs/variants.md for rotated boxes and soft suppression, in plain NumPy. They work in float64."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

PROBIOU_EPSILON = 1e-7


def polygon_iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rule 18: the IoU of one rotated box, `cx, cy, w, h, radians`, with each of `boxes`.

    In the frame of `box`, pushing the other's outline into it leaves a curve that encloses exactly their intersection.
    """
    box, boxes = box.astype(np.float64), boxes.astype(np.float64)
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    outline = (signs * boxes[:, None, 2:4] / 2) @ [1, 1j] * np.exp(1j * (boxes[:, 4:] - box[4]))
    outline += ((boxes[:, :2] - box[:2]) @ [1, 1j] * np.exp(-1j * box[4]))[:, None]
    edges, (half_width, half_height) = np.roll(outline, -1, axis=1) - outline, box[2:4] / 2

    # The pushed outline bends only where an edge crosses the line of one of the four sides.
    crossings = [(side * half_width - outline.real) / edges.real for side in (-1, 1)]
    crossings += [(side * half_height - outline.imag) / edges.imag for side in (-1, 1)]
    shares = np.sort(np.nan_to_num(np.stack([0 * edges.real, *crossings], axis=2)).clip(0, 1), axis=2)
    points = (outline[..., None] + shares * edges[..., None]).reshape(len(boxes), 20)
    x, y = points.real.clip(-half_width, half_width), points.imag.clip(-half_height, half_height)
    intersection = (x * np.roll(y, -1, axis=1) - np.roll(x, -1, axis=1) * y).sum(axis=1) / 2

    union = box[2] * box[3] + boxes[:, 2] * boxes[:, 3] - intersection
    overlap = np.minimum(intersection / union, 1)
    return np.where(_solid(box[None]) & _solid(boxes) & (overlap > 1e-12), overlap, 0)


def _solid(boxes: np.ndarray) -> np.ndarray:
    return np.isfinite(boxes).all(axis=1) & (boxes[:, 2:4] > 0).all(axis=1)


def probiou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rule 19: one minus the Hellinger distance between Gaussians that have the boxes' moments."""

    def covariance(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        along, across, cos, sin = rows[:, 2] ** 2 / 12, rows[:, 3] ** 2 / 12, np.cos(rows[:, 4]), np.sin(rows[:, 4])
        return along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin

    one, others = box[None].astype(np.float64), boxes.astype(np.float64)
    xx, yy, xy = (a + b for a, b in zip(covariance(one), covariance(others), strict=True))
    dx, dy = (others[:, :2] - one[:, :2]).T
    determinant, spreads = xx * yy - xy**2, np.abs(one[:, 2] * one[:, 3] * others[:, 2] * others[:, 3]) / 144
    apart = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (determinant + PROBIOU_EPSILON) / 4
    unlike = np.log(determinant / (4 * spreads + PROBIOU_EPSILON) + PROBIOU_EPSILON) / 2
    return 1 - np.sqrt(1 - np.exp(-(apart + unlike).clip(PROBIOU_EPSILON, 100)) + PROBIOU_EPSILON)


def fast_suppress(boxes: np.ndarray, groups: np.ndarray, iou_thres: float) -> np.ndarray:
    """Rule 19: a ranked box is dropped if any better one, kept or not, reaches the threshold -> the positions kept."""
    beaten = [
        ((probiou(box, boxes[:rank]) >= iou_thres) & (groups[:rank] == groups[rank])).any()
        for rank, box in enumerate(boxes)
    ]
    return np.flatnonzero(~np.array(beaten, bool))


def soften(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
    method: str,
    sigma: float,
    iou_thres: float,
    floor: float,
    max_det: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Rule 20 -> the positions in the order picked, and their scores when picked."""
    current, floor = scores.astype(np.float64), float(scores.dtype.type(floor))
    waiting, picked = np.flatnonzero(current > floor), list[int]()
    while len(waiting) and len(picked) != max_det:
        winner = waiting[current[waiting].argmax()]
        picked.append(winner)
        rest = waiting[waiting != winner]
        overlap = measure(boxes[winner], boxes[rest]).astype(np.float64)
        decays = (groups[rest] == groups[winner]) & (overlap > (0 if method == "gaussian" else iou_thres))
        current[rest[decays]] *= (np.exp(-(overlap * overlap) / sigma) if method == "gaussian" else 1 - overlap)[decays]
        waiting = rest[current[rest] > floor]
    return np.array(picked, np.int64), current[picked].astype(scores.dtype)
