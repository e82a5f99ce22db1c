"""Rule 3: labels, checked once for every backend, and as rows of the prediction for those that need that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.heads.layouts import Layout

Labels = Sequence[np.ndarray]
"""For each image, float64 rows of class, cx, cy, w, h."""

NO_LABELS = np.empty((0, 5))


def check_labels(labels: Sequence[Any], images: int, class_count: int) -> Labels:
    if len(labels) != images:
        raise ValueError(f"labels must have one entry per image: got {len(labels)} for {images} images")
    return [_table(entry, image, class_count) for image, entry in enumerate(labels)]


def append_labels(prediction: Any, labels: Labels, layout: Layout, nm: int, through_float32: bool) -> Any:
    """A copy of `prediction` with each image's labels after its rows.

    Images with fewer labels are padded with rows of zeros, which pass no threshold.
    """
    longest = max(map(len, labels))
    if not longest:
        return prediction

    prediction = arrays.widen(prediction)
    first, class_count = layout.first_class_column, layout.size(prediction.shape, nm)[1]
    added = np.zeros((len(labels), longest, first + class_count + nm), arrays.dtype_name(prediction))
    for rows, table in zip(added, labels, strict=True):
        rows[: len(table), :4] = table[:, 1:].astype(np.float32) if through_float32 else table[:, 1:]
        rows[: len(table), 4:first] = 1
        rows[np.arange(len(table)), first + table[:, 0].astype(int)] = 1
    return arrays.concatenate(prediction, layout.as_rows(added), 3 - layout.channel_axis)


def _table(entry: Any, image: int, class_count: int) -> np.ndarray:
    table = np.array(entry if arrays.kind(entry) == "numpy" else arrays.to_numpy(entry), np.float64, order="C")
    if not table.size:
        return NO_LABELS
    if table.ndim != 2 or table.shape[1] != 5:
        raise ValueError(f"labels[{image}] must be rows of class, cx, cy, w, h; got shape {table.shape}")
    if unknown := set(table[:, 0].tolist()) - _class_ids(class_count):
        raise ValueError(f"labels[{image}] has class {min(unknown):g}, but the classes are 0 to {class_count - 1}")
    return table


@lru_cache(8)
def _class_ids(class_count: int) -> frozenset[int]:
    return frozenset(range(class_count))
