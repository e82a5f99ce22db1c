"""Detections in files, and writing any file whole or not at all."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmsref import tensors

SAMPLES = Path(__file__).parent / "samples"

FORMAT_VERSION = 1
COLUMNS = ("x1", "y1", "x2", "y2", "score", "class")


class Image(NamedTuple):
    """The result for one image of one file."""

    file: str
    number: int
    detections: np.ndarray
    rows: np.ndarray
    rotated: bool = False

    @property
    def columns(self) -> list[str]:
        extras = [f"extra{number}" for number in range(self.detections.shape[1] - 6)]
        return ["cx", "cy", "w", "h", *COLUMNS[4:], *extras[:-1], "angle"] if self.rotated else [*COLUMNS, *extras]


def read_detections(path: Path, width: int) -> list[np.ndarray]:
    """Someone's saved results, or our own: per image, float64 rows of `width` values."""
    try:
        tables = [np.asarray(image, np.float64) for image in _saved_images(path)]
        if misfits := [
            table.shape for table in tables if table.size and table.ndim > 1 and table.shape[1:] != (width,)
        ]:
            raise ValueError(f"it has shape {misfits[0]}")
        return [as_saved(table.reshape(-1, width)) for table in tables]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: expected rows of {width} numbers, x1, y1, x2, y2, score, class ({error})") from error


def _saved_images(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        saved = json.loads(path.read_bytes())
        if isinstance(saved, dict):
            return [each["detections"] for each in saved["images"]]
        return saved if saved and isinstance(saved[0], list) and np.ndim(saved[0] or [[]]) == 2 else [saved]
    if suffix in (".csv", ".tsv", ".txt"):
        header, rows = tensors.read_table(path)
        if header[:3] != ["file", "image", "row"]:
            return [rows]
        last = max((int(row[1]) for row in rows), default=0)
        return [[row[3:] for row in rows if int(row[1]) == image] for image in range(last + 1)]
    saved = tensors.open_tensors(path, tensors.Source(shape=(1, 1, 1)))  # With a shape, any other suffix is raw.
    if "version" in saved and "images" in saved:
        return [saved[f"detections/{position}"]() for position in range(len(saved["images"]()))]
    return [image for array in (read() for read in saved.values()) for image in (array if array.ndim == 3 else [array])]


def as_saved(rows: np.ndarray) -> np.ndarray:
    """Decimal text for a float32 reads back as a slightly different double. This undoes that."""
    with np.errstate(over="ignore"):
        return rows.astype(np.float32).astype(np.float64)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that becomes `path` if the block succeeds, so that `path` is whole or untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def json_numbers(array: np.ndarray) -> Any:
    """Nested lists for strict JSON, which has no NaN or infinity: those become "nan", "inf" and "-inf"."""
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"{path}: the output must end in {', '.join(_WRITERS)}")


def write_detections(path: Path, images: Sequence[Image], suffix: str | None = None) -> None:
    """Save in the format that `suffix`, or else the path's own, names."""
    with replacing(path) as temporary:
        _WRITERS[suffix or path.suffix.lower()](temporary, images)


def _columns(images: Sequence[Image]) -> list[str]:
    return images[0].columns if images else list(COLUMNS)


def _write_npz(path: Path, images: Sequence[Image]) -> None:
    arrays: dict[str, Any] = {"version": FORMAT_VERSION, "files": np.array([image.file for image in images], str)}
    arrays["images"] = np.array([image.number for image in images], np.int64)
    for position, image in enumerate(images):
        arrays[f"detections/{position}"], arrays[f"rows/{position}"] = image.detections, image.rows
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


def _write_json(path: Path, images: Sequence[Image]) -> None:
    entries = [
        {"file": file, "image": number, "detections": json_numbers(detections), "rows": rows.tolist()}
        for file, number, detections, rows, _ in images
    ]
    document = {
        "format": "nmsref-detections",
        "version": FORMAT_VERSION,
        "columns": _columns(images),
        "images": entries,
    }
    path.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def _write_csv(path: Path, images: Sequence[Image]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        writer = csv.writer(stream)
        writer.writerow(["file", "image", "row", *_columns(images)])
        for file, number, detections, rows, _ in images:
            # A spreadsheet would run a name such as "=1+1.npy" as a formula. "./" names the same file.
            name = f"./{file}" if file.startswith(tuple("=+-@\t\r")) else file
            for row, values in zip(rows, detections, strict=True):
                writer.writerow([name, number, row, *values[:5], int(values[5]), *values[6:]])


_WRITERS = {".npz": _write_npz, ".json": _write_json, ".csv": _write_csv}
