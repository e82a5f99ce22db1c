"""Reading what a Python function returns, in the forms that people write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.ports.answer import MOST_ROWS, Answer, Remark

ROW_WIDTH = 6
KEYS = (("box", "bbox"), ("score", "confidence", "conf"), ("class_id", "class", "cls", "label"))
"""In a dictionary for one detection."""


def as_rows(result: Any, images: int) -> Answer:
    """A list with a result for each image; or one image's result alone."""
    remarks = set()
    if _is_one_image(result, images):
        remarks.add(Remark.FOR_ONE_IMAGE)
        result = [result]
    if any(image is None for image in result):
        remarks.add(Remark.RETURNED_NONE)
    return Answer([_one_image(image) for image in result], remarks=frozenset(remarks))


def as_indices(result: Any, table: np.ndarray) -> Answer:
    """Indices into `table`; or the rows that they pick, whole or as boxes and scores."""
    if result is None:
        return Answer([np.empty(0)], remarks=frozenset({Remark.RETURNED_NONE}))
    if getattr(result, "dtype", None) is not None and arrays.dtype_name(result) == "bool":
        raise TypeError("a mask; indices are expected")
    values = np.column_stack(_numbers_of_each(result)) if _is_columns(result) else _numbers(result)
    if values.ndim == 2 and 4 <= values.shape[1] <= ROW_WIDTH:
        return Answer([_look_up(values, table[:, : values.shape[1]])])
    return Answer([values.reshape(-1)])


def _is_one_image(result: Any, images: int) -> bool:
    if result is None or isinstance(result, Mapping):
        return True
    if hasattr(result, "ndim"):
        return result.ndim < 3
    if len(result) == 3 and images == 1 and not any(map(_is_filled, result)):  # No boxes, scores or classes.
        return True
    return len(result) == 0 or _is_columns(result) or _is_detection(result[0])


def _is_filled(values: Any) -> bool:
    return values is not None and len(values) > 0 if hasattr(values, "__len__") else values is not None


def _is_detection(item: Any) -> bool:
    """A row; a box, a score and a class; or a dictionary of those."""
    if isinstance(item, Mapping):
        return "boxes" not in item
    if not hasattr(item, "__len__"):
        return False
    if len(item) == 3:
        return sorted(map(_length, item)) == [-1, -1, 4]
    return len(item) >= ROW_WIDTH and _length(item[0]) < 0


def _has_detections(part: Any) -> bool:
    return isinstance(part, (list, tuple)) and len(part) > 0 and _is_detection(part[0])


def _length(value: Any) -> int:
    """-1 for a number."""
    is_a_number = not hasattr(value, "__len__") or getattr(value, "ndim", None) == 0
    return -1 if is_a_number else len(value)


def _from_detections(detections: Any) -> np.ndarray:
    if isinstance(detections[0], Mapping):
        return np.column_stack(_numbers_of_each([_under(names, each) for each in detections] for names in KEYS))
    if len(detections[0]) == 3:
        return _joined(_numbers_of_each(zip(*detections, strict=True)))
    return _numbers(detections)


def _under(names: tuple[str, ...], detection: Mapping[str, Any]) -> Any:
    for name in names:
        if name in detection:
            return detection[name]
    raise ValueError(f"a detection has none of the keys {', '.join(names)}")


def _is_columns(result: Any) -> bool:
    """Whether this is boxes, scores and perhaps classes, as arrays of their own."""
    if not isinstance(result, (list, tuple)) or len(result) not in (2, 3):
        return False
    if not all(hasattr(part, "__len__") and not isinstance(part, Mapping) for part in result):
        return False
    if any(isinstance(part, tuple) and _is_columns(part) for part in result):  # They are images.
        return False
    if any(_is_detection(part) and len(part) == 3 for part in result) or any(map(_has_detections, result)):
        return False
    shapes = sorted((part.shape for part in _numbers_of_each(result)), key=len)
    count = shapes[0][0]
    return shapes[-1] == (count, 4) and all(shape == (count,) for shape in shapes[:-1])


def _one_image(result: Any) -> np.ndarray:
    if isinstance(result, Mapping):  # As torchvision's detectors give.
        if missing := {"boxes", "scores", "labels"} - result.keys():
            raise ValueError(f"it has no {min(missing)!r}")
        columns = _numbers_of_each(result[key] for key in ("boxes", "scores", "labels"))
        return np.column_stack([columns[0].reshape(-1, 4), *columns[1:]])
    if isinstance(result, (list, tuple)) and not any(map(_is_filled, result)):
        return np.empty((0, ROW_WIDTH))
    if isinstance(result, (list, tuple)) and not _is_columns(result) and _is_detection(result[0]):
        return _from_detections(result)
    rows = _joined(_numbers_of_each(result)) if _is_columns(result) else _numbers(result)
    if not rows.size:
        return np.empty((0, ROW_WIDTH))
    if rows.ndim != 2:
        raise ValueError("each image's result must be rows of shape (n, 6), or boxes, scores and classes")
    return rows


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Boxes, scores and classes in any order. Classes are whole numbers; if both are, scores can only be 1."""
    [boxes], others = [part for part in parts if part.ndim == 2], [part for part in parts if part.ndim == 1]
    others.sort(key=lambda part: (bool((part == part.round()).all()), bool((part != 1).any())))
    return np.column_stack([boxes, *others])


def _look_up(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Where each of `rows` is in `table`. Of equal rows, the first that has not been used."""
    places: dict[bytes, list[int]] = {}
    for place, row in reversed(list(enumerate(table))):
        places.setdefault(row.tobytes(), []).append(place)
    found = []
    for row in rows.astype(table.dtype):
        if not (unused := places.get(row.tobytes())):
            raise ValueError(f"{row.tolist()} is not a row of the input")
        found.append(unused.pop() if len(unused) > 1 else unused[0])
    return np.array(found, np.float64)


def _numbers_of_each(parts: Any) -> list[np.ndarray]:
    return [_numbers(part) for part in parts]


def _numbers(values: Any) -> np.ndarray:
    if isinstance(values, (list, tuple)) and values and arrays.kind(values[0]) == "torch":
        values = [each.tolist() for each in values]
    array = np.asarray([] if values is None else arrays.to_numpy(arrays.accept(values)), np.float64)
    if array.size > ROW_WIDTH * MOST_ROWS:
        raise ValueError(f"it has {array.size:,} values")
    return array
