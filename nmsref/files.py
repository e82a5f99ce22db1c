"""Saved tensors in, detections out."""

from __future__ import annotations

import csv
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SAMPLES = Path(__file__).parent / "samples"

FORMAT_VERSION = 1
COLUMNS = ("x1", "y1", "x2", "y2", "score", "class")


class Image(NamedTuple):
    """The result for one image of one file."""

    file: str
    number: int
    detections: np.ndarray
    rows: np.ndarray


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array in a .npy or .npz file, by key."""
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(f"{path}: cannot read {path.suffix or 'files without a suffix'}; save it as .npy or .npz")
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: not a whole NumPy file of numbers ({error})") from error


def read_prediction(path: Path, key: str | None = None) -> np.ndarray:
    """The model output in a file, with its batch axis."""
    arrays = read_arrays(path)
    if key is None or path.suffix.lower() == ".npy":
        key = next(iter(arrays)) if len(arrays) == 1 else "prediction"
    if key not in arrays:
        raise ValueError(f"{path}: holds the arrays {', '.join(arrays) or '(none)'}; choose one with --key")
    return arrays[key][None] if arrays[key].ndim == 2 else arrays[key]


def read_detections(path: Path, width: int) -> list[np.ndarray]:
    """Someone's saved results: per image, float64 rows of `width` values."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".npy", ".npz"):
            arrays = read_arrays(path)
            ours = [arrays[f"detections/{position}"] for position in range(len(arrays.get("images", ())))]
            images = ours or [image for array in arrays.values() for image in (array if array.ndim == 3 else [array])]
        elif suffix == ".json":
            saved = json.loads(path.read_bytes())
            nested = (
                isinstance(saved, list)
                and saved
                and isinstance(saved[0], list)
                and not (saved[0] and np.ndim(saved[0]) == 1)
            )
            images = (
                [each["detections"] for each in saved["images"]]
                if isinstance(saved, dict)
                else saved
                if nested
                else [saved]
            )
        elif suffix in (".csv", ".txt"):
            images = _read_table(path, width)
        else:
            images = [np.frombuffer(path.read_bytes(), "<f4").reshape(-1, width)]
        tables = [np.asarray(image, np.float64) for image in images]
        if misfit := [
            table.shape
            for table in tables
            if table.size and table.shape[1:] != (width,) and table.shape != (width,) and width > 1
        ]:
            raise ValueError(f"it has shape {misfit[0]}")
        return [as_saved(table.reshape(-1, width)) for table in tables]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: expected rows of {width} numbers, x1, y1, x2, y2, score, class ({error})") from error


def _read_table(path: Path, width: int) -> list[np.ndarray]:
    """Numbers between commas or spaces, one detection a line, under an optional header."""
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    if lines and lines[0].startswith("file,image,row,"):  # From `nmsref run`.
        table = np.array([row[1:] for row in csv.reader(lines[1:])], np.float64).reshape(-1, width + 2)
        return [table[table[:, 0] == image, 2:] for image in range(int(table[:, 0].max(initial=0)) + 1)]
    lines = lines[1:] if lines and re.match(r"\W*(?!nan|inf)[a-z]", lines[0], re.IGNORECASE) else lines
    return [np.array([line.replace(",", " ").split() for line in lines], np.float64)]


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
    width = max((image.detections.shape[1] for image in images), default=6)
    return [*COLUMNS, *(f"extra{number}" for number in range(width - 6))]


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
        for file, number, detections, rows in images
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
        for file, number, detections, rows in images:
            # A spreadsheet would run a name such as "=1+1.npy" as a formula. "./" names the same file.
            name = f"./{file}" if file.startswith(tuple("=+-@\t\r")) else file
            for row, values in zip(rows, detections, strict=True):
                writer.writerow([name, number, row, *values[:5], int(values[5]), *values[6:]])


_WRITERS = {".npz": _write_npz, ".json": _write_json, ".csv": _write_csv}
