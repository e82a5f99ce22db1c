"""Synthetic detector output with the statistics of real heads, for tests and benchmarks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def clustered_boxes(
    rng: np.random.Generator, count: int, per_object: float = 10, spacing: float = 90
) -> tuple[np.ndarray, np.ndarray]:
    """float32 corner boxes and scores: about `per_object` jittered boxes per object, objects about `spacing` apart."""
    objects = max(1, round(count / per_object))
    centres = rng.uniform(0, spacing * objects**0.5, (objects, 2))
    sizes = rng.lognormal(np.log(50), 0.4, (objects, 1)) * rng.lognormal(0, 0.25, (objects, 2))
    owner = rng.integers(objects, size=count)
    size = sizes[owner] * rng.lognormal(0, 0.1, (count, 2))
    centre = centres[owner] + sizes[owner] * rng.normal(0, 0.07, (count, 2))
    return _placed(centre, size).astype(np.float32), rng.random(count, np.float32)


def _placed(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.hstack([centre - size / 2, centre + size / 2])


def _some(rng: np.random.Generator, count: int, share: float, others: np.ndarray) -> np.ndarray:
    """Clustered boxes, of which `share` (at least one) are replaced by `others`."""
    boxes = clustered_boxes(rng, count)[0].astype(np.float64)
    replaced = rng.permutation(count)[: max(1, int(share * count))]
    boxes[replaced] = np.broadcast_to(others, boxes.shape)[replaced]
    return boxes


def _lattice(rng: np.random.Generator, count: int) -> np.ndarray:
    corner = rng.integers(-4, 4 + int(count**0.5), (count, 2))
    return np.hstack([corner, corner + rng.integers(0, 7, (count, 2))]).astype(np.float64)


def _chain(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.arange(count)[:, None] * [3.0, 0, 3, 0] + [0, 0, 12, 10]


def _field(rng: np.random.Generator, count: int, spacing: float) -> np.ndarray:
    return rng.uniform(0, spacing * count**0.5, (count, 2))


ARRANGEMENTS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "clustered": lambda rng, n: clustered_boxes(rng, n)[0].astype(np.float64),
    "lattice": _lattice,  # Small integers: empty boxes, duplicates, and IoUs exactly at a threshold.
    "chain": _chain,
    "identical": lambda rng, n: np.tile([10.0, 20, 50, 90], (n, 1)),
    "outlier": lambda rng, n: _some(rng, n, 0, np.array([1e9, 1e9, 1.0001e9, 1.0001e9])),
    "few-huge": lambda rng, n: _some(rng, n, 0.001, _placed(_field(rng, n, 28), _field(rng, n, 28))),
    "log-uniform": lambda rng, n: _placed(_field(rng, n, 20), 10 ** rng.uniform(-1, 3, (n, 2))),
    "text-lines": lambda rng, n: _placed(_field(rng, n, 15), rng.uniform([100, 3], [1200, 12], (n, 2))),
    "map": lambda rng, n: clustered_boxes(rng, n)[0].astype(np.float64) / 1e6 + [-122.4, 37.8] * 2,
    "empty": lambda rng, n: _some(rng, n, 0.6, _placed(_field(rng, n, 28), rng.integers(-2, 2, (n, 2)) * 20.0)),
    "non-finite": lambda rng, n: _some(rng, n, 0.4, rng.choice([np.nan, np.inf, -np.inf, 0, 40, 3e38, -3e38], (n, 4))),
}
"""Ways to lay out `n` float64 corner boxes: the usual one, and those that break indexes and careless arithmetic."""


def turned(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    """Corner boxes as `cx, cy, w, h, radians`. Neighbours have similar angles, and some are upright."""
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2
    angle = (np.sin(centre.sum(axis=1) / 150) + rng.normal(0, 0.06, len(boxes))) * (rng.random(len(boxes)) < 0.9)
    return np.column_stack([centre, boxes[:, 2:] - boxes[:, :2], angle]).astype(boxes.dtype)


def head(
    rng: np.random.Generator, layout: str = "yolov5", rows: int = 25200, classes: int = 80, objects: int = 12
) -> np.ndarray:
    """One float32 image, without the batch axis, as a COCO detector sees a 640-pixel photo of `objects` things.

    Each object has about 13 rows above 0.25. A faint tail of rows and of second classes appears only at validation
    thresholds: about 8,000 candidates above 0.001 in `yolov5`, and 3,000 in the other layouts.
    """
    table = np.empty((rows, 5 + classes), np.float32)
    table[:, :2] = rng.uniform(0, 640, (rows, 2))
    table[:, 2:4] = rng.lognormal(np.log(35), 0.8, (rows, 1)) * rng.lognormal(0, 0.35, (rows, 2))
    table[:, 4] = rng.uniform(0, 5e-4, rows)
    table[:, 5:] = 2e-3 * rng.random((rows, classes), np.float32) ** 4

    faint = min(rows // 24, 450)
    strength = np.concatenate([rng.uniform(0.4, 0.95, objects), np.exp(rng.uniform(np.log(2e-3), np.log(0.1), faint))])
    members = np.concatenate([np.full(objects, 18), rng.integers(2, 18 if layout == "yolov5" else 10, faint)])
    owner = np.repeat(np.arange(len(strength)), members)[:rows]
    # The rows of one object are neighbours in the head, a few at a time.
    where = (rng.integers(rows, size=len(owner))[np.arange(len(owner)) // 3] + np.arange(len(owner)) % 3) % rows
    boxes = table[rng.integers(rows, size=len(strength)), :4]
    boxes[:objects, 2:] *= 2.5
    table[where, :2] = boxes[owner, :2] + boxes[owner, 2:] * rng.normal(0, 0.05, (len(owner), 2))
    table[where, 2:4] = boxes[owner, 2:] * rng.lognormal(0, 0.1, (len(owner), 2))
    table[where, 4] = strength[owner] * rng.uniform(0.2, 1, len(owner))
    common = np.minimum(rng.geometric(0.12, (3, len(strength))) - 1, classes - 1)
    for choice, (low, high) in zip(common, [(0, 0.08), (0, 0.3), (0.7, 1)], strict=True):
        table[where, 5 + choice[owner]] = rng.uniform(low, high, len(owner)) ** (1 if layout == "yolov5" or low else 3)

    if layout == "yolov5":
        return table
    table = np.hstack([table[:, :4], table[:, 5:] * table[:, 4:5]])
    return np.ascontiguousarray(table.T) if layout == "yolov8" else table
