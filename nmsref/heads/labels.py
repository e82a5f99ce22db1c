"""Rule 3, applied once for every backend: labels become rows of the prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.options import Options


def append_labels(prediction: Any, labels: Sequence[Any], options: Options) -> Any:
    """A copy of `prediction` with each image's labels after its rows.

    Images with fewer labels are padded with rows of zeros, which pass no threshold.
    """
    if len(labels) != len(prediction):
        raise ValueError(f"labels must have one entry per image: got {len(labels)} for {len(prediction)} images")
    class_count = options.head_size(prediction.shape)[1]
    tables = [_table(entry, image, class_count) for image, entry in enumerate(labels)]
    longest = max(map(len, tables))
    if not longest:
        return prediction

    prediction = arrays.widen(prediction)
    first = options.first_class_column
    added = np.zeros((len(tables), longest, first + class_count + options.nm), arrays.dtype_name(prediction))
    for rows, table in zip(added, tables, strict=True):
        rows[: len(table), :4] = table[:, 1:].astype(np.float32) if options.yolov5_quirks else table[:, 1:]
        rows[: len(table), 4:first] = 1
        rows[np.arange(len(table)), first + table[:, 0].astype(int)] = 1
    if options.layout == "yolov8":
        return arrays.concatenate(prediction, added.transpose(0, 2, 1), 2)
    return arrays.concatenate(prediction, added, 1)


def _table(entry: Any, image: int, class_count: int) -> np.ndarray:
    table = np.asarray(arrays.to_numpy(arrays.accept(entry)), np.float64)
    if not table.size:
        return np.empty((0, 5))
    if table.ndim != 2 or table.shape[1] != 5:
        raise ValueError(f"labels[{image}] must be rows of class, cx, cy, w, h; got shape {table.shape}")
    unknown = table[~np.isin(table[:, 0], np.arange(class_count)), 0]
    if len(unknown):
        raise ValueError(f"labels[{image}] has class {unknown[0]:g}, but the classes are 0 to {class_count - 1}")
    return table
