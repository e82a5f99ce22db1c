"""Detections in files: what `nmsref run` writes, and what `nmsref verify` reads."""

from __future__ import annotations

import codecs
import csv
import json
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nmsref.detections import Detections
from nmsref.io import tensors
from nmsref.io.masks import Masks
from nmsref.io.tables import DETECTION_LABELS, read_table
from nmsref.io.text import printable
from nmsref.io.writing import writing

FORMAT_VERSION = 1
COLUMNS = ("x1", "y1", "x2", "y2", "score", "class")
_FORMULA_STARTS = tuple("=+-@ \t\r")
"""A spreadsheet would run a cell such as "=1+1"."""


class Image(NamedTuple):
    """The result for one image of one input."""

    file: str
    number: int
    detections: np.ndarray
    rows: np.ndarray
    rotated: bool = False
    keypoints: np.ndarray | None = None
    """(n, keypoints, 2 or 3). They are also the last columns of `detections`."""
    masks: Masks | None = None
    names: tuple[str, ...] | None = None
    """Of the classes."""
    size: tuple[int, int] | None = None
    """The picture's height and width, if the results are in its pixels."""
    other_files: tuple[str, ...] = ()
    """Those after `file`, if the model's outputs were in several."""

    @classmethod
    def of(cls, files: Sequence[str], number: int, found: Detections, **fields: Any) -> Image:
        """What a `Postprocessor` found in NumPy outputs."""
        columns = [found.boxes, found.scores, found.classes.astype(found.scores.dtype)]
        if found.keypoints is not None:
            columns.append(found.keypoints.reshape(len(found), math.prod(found.keypoints.shape[1:])))
        if found.angles is not None:
            columns.append(found.angles)
        fields |= {"keypoints": found.keypoints, "other_files": tuple(files[1:])}
        fields["masks"] = None if found.masks is None else Masks(found.masks)
        return cls(files[0], number, np.column_stack(columns), found.rows, found.angles is not None, **fields)

    @property
    def files(self) -> tuple[str, ...]:
        return self.file, *self.other_files

    def class_name(self, values: np.ndarray) -> str:
        """For one row of `detections`: its class's name as printable text, or else its id."""
        return printable(self.names[int(values[5])]) if self.names else f"{values[5]:.0f}"

    @property
    def columns(self) -> list[str]:
        if self.keypoints is not None:
            _, count, size = self.keypoints.shape
            return [*COLUMNS, *(f"kpt{point}_{part}" for point in range(count) for part in ("x", "y", "conf")[:size])]
        extras = [f"extra{number}" for number in range(self.detections.shape[1] - 6)]
        return ["cx", "cy", "w", "h", *COLUMNS[4:], *extras[:-1], "angle"] if self.rotated else [*COLUMNS, *extras]


@dataclass(frozen=True)
class Saved:
    """The results in one file."""

    path: Path
    files: Mapping[str, Mapping[int, np.ndarray]]
    """The rows of each image of each input. Only what `nmsref run` writes names its inputs; otherwise there is ""."""
    omits_empty: bool = False
    """An image with no detections leaves no trace, as in a CSV."""

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.files:
            found.setdefault(base_name(Path(name)), []).append(name)
        return found

    def images(self, source: Path, count: int, inputs: Set[str]) -> list[np.ndarray] | None:
        """The float64 rows for each of the `count` images of `source`, or None if there are no results for it.

        `inputs` has the `base_name` of all that are looked for here. If there is one, and one name in the file, the
        two need not agree.
        """
        by_name = self._by_base_name.get(base_name(source), [])
        by_path = [name for name in by_name if Path(_unicode(name)) == Path(_unicode(source))]
        names = by_path or by_name or (list(self.files) if len(inputs) == len(self.files) == 1 else [])
        if len(names) > 1:
            raise ValueError(f"{self.path} has results for both {names[0]} and {names[1]}; name the input as it does")
        if not names:
            strangers = [paths[0] for name, paths in self._by_base_name.items() if name and name not in inputs]
            if strangers:
                raise ValueError(f"{self.path} has no results for {source}, but has some for {strangers[0]}")
            if not self.omits_empty:
                return None
        found = self.files[names[0]] if names else {}
        saved = max(found, default=-1) + 1
        if saved > count or (len(found) < count and not self.omits_empty):
            raise ValueError(f"{source} has {count} images, but {self.path} has results for {saved}")
        return [found.get(number, np.empty((0, len(COLUMNS)))) for number in range(count)]


def read_detections(path: Path, width: int) -> Saved:
    """Someone's saved results, or our own, as rows of `width` values."""

    def rows(values: Any) -> np.ndarray:
        table = np.asarray(values, np.float64)
        if table.size and table.ndim > 1 and table.shape[1:] != (width,):
            raise ValueError(f"it has shape {table.shape}")
        return as_saved(table.reshape(-1, width))

    try:
        with tensors.reading():
            saved = _read(path)
            files = {name: {n: rows(each) for n, each in images.items()} for name, images in saved.files.items()}
    except (ValueError, KeyError, TypeError) as error:
        expected = "indices" if width == 1 else f"rows of {width} numbers, {', '.join(COLUMNS)}"
        raise ValueError(f"{path}: expected {expected} ({error})") from error
    return replace(saved, files=files)


def _read(path: Path) -> Saved:
    suffix = path.suffix.lower()
    tensors.check_size(path)
    if suffix == ".json":
        document = tensors.read_json(path)
        if isinstance(document, dict):
            _check_version(document.get("version", FORMAT_VERSION))
            entries = document["images"]
            if all("file" in each for each in entries):
                return _by_file(path, [(each["file"], each["image"], each["detections"]) for each in entries])
            return _unnamed(path, [each["detections"] for each in entries])
        if document and isinstance(document[0], dict):
            raise ValueError("it has an object for each detection, not a list")
        is_batch = document and isinstance(document[0], list) and np.ndim(document[0][:1] or [[]]) == 2
        return _unnamed(path, document if is_batch else [document])

    if suffix in tensors.TEXT_SUFFIXES:
        values, files = read_table(path)
        if files is None:
            return _unnamed(path, [values])
        if not ((values[:, 0] >= 0) & (values[:, 0] % 1 == 0)).all():
            raise ValueError("an image's number is not 0, 1, 2 or so on")
        entries = [
            (name, number, values[rows[values[rows, 0] == number], 2:])
            for name, rows in files.items()
            for number in np.unique(values[rows, 0])
        ]
        return replace(_by_file(path, entries), omits_empty=True)

    stored = tensors.open_tensors(path, tensors.Source(shape=(1, 1, 1)))  # With a shape, any other suffix is raw.
    if "version" in stored and "images" in stored:
        _check_version(stored["version"]().item())
        sources = enumerate(zip(stored["files"]().tolist(), stored["images"]().tolist(), strict=True))
        return _by_file(path, [(name, number, stored[f"detections/{entry}"]()) for entry, (name, number) in sources])
    arrays = (read() for read in stored.values())
    return _unnamed(path, [image for array in arrays for image in (array if array.ndim == 3 else [array])])


def _check_version(version: Any) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(f"it is of version {version}, and this nmsref reads version {FORMAT_VERSION}")


def _unnamed(path: Path, images: list[Any]) -> Saved:
    return Saved(path, {"": dict(enumerate(images))})


def _by_file(path: Path, entries: list[tuple[str, int, Any]]) -> Saved:
    files: dict[str, dict[int, Any]] = {}
    for name, number, rows in entries:
        files.setdefault(name, {})[int(number)] = rows
    return Saved(path, files)


def as_saved(rows: np.ndarray) -> np.ndarray:
    """Decimal text for a float32 reads back as a slightly different double. This undoes that."""
    with np.errstate(over="ignore"):
        return rows.astype(np.float32).astype(np.float64)


def json_numbers(array: np.ndarray) -> Any:
    """Nested lists for strict JSON, which has no NaN or infinity: those become "nan", "inf" and "-inf"."""
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"{path}: the output must end in {', '.join(_WRITERS)}")


def write_detections(path: Path, images: Sequence[Image], suffix: str | None = None) -> None:
    """Save in the format that `suffix`, or else the path's own, names."""
    images = [
        each._replace(file=_unicode(each.file), other_files=tuple(map(_unicode, each.other_files))) for each in images
    ]
    with writing(path) as stream:
        _WRITERS[suffix or path.suffix.lower()](stream, images)


def base_name(path: Path) -> str:
    """A file's name without its folder, as the saved formats spell it."""
    return _unicode(path.name)


def _unicode(name: object) -> str:
    """A file's name, with escapes for bytes that are not UTF-8."""
    return str(name).encode("utf-8", "backslashreplace").decode()


def _columns(images: Sequence[Image]) -> list[str]:
    return images[0].columns if images else list(COLUMNS)


def _names(images: Sequence[Image]) -> dict[str, tuple[str, ...]]:
    return {"names": images[0].names} if images and images[0].names else {}


def _additions(image: Image) -> dict[str, Any]:
    """What only some images have. Readers of version 1 pass over these."""
    fields: dict[str, Any] = {"keypoints": image.keypoints, "masks": image.masks, "image_size": image.size}
    fields["inputs"] = image.files if image.other_files else None
    return {name: value for name, value in fields.items() if value is not None}


def _write_npz(stream: BinaryIO, images: Sequence[Image]) -> None:
    arrays: dict[str, Any] = {"version": FORMAT_VERSION, "files": np.array([image.file for image in images], str)}
    arrays["images"] = np.array([image.number for image in images], np.int64)
    for position, image in enumerate(images):
        arrays[f"detections/{position}"], arrays[f"rows/{position}"] = image.detections, image.rows
        arrays |= {f"{name}/{position}": value for name, value in _additions(image).items()}
    arrays |= _names(images)
    save = np.savez_compressed if any(image.masks for image in images) else np.savez
    save(stream, **arrays)


def _write_json(stream: BinaryIO, images: Sequence[Image]) -> None:
    entries = [
        {"file": image.file, "image": image.number, "detections": image.detections, "rows": image.rows.tolist()}
        | _additions(image)
        for image in images
    ]
    document = {
        "format": "nmsref-detections",
        "version": FORMAT_VERSION,
        "columns": _columns(images),
        **_names(images),
        "images": entries,
    }
    stream.write(json.dumps(document, allow_nan=False, default=_as_json).encode() + b"\n")


def _as_json(value: np.ndarray | Masks) -> Any:
    return value.as_coco() if isinstance(value, Masks) else json_numbers(value)


def _write_csv(stream: BinaryIO, images: Sequence[Image]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(stream))
    writer.writerow([*DETECTION_LABELS, *_columns(images), *(["name"] if _names(images) else [])])
    for image in images:
        file = _as_text(image.file, "./")  # That names the same file.
        for row, values in zip(image.rows, image.detections, strict=True):
            name = [_as_text(image.class_name(values), "'")] if image.names else []
            writer.writerow([file, image.number, row, *values[:5], int(values[5]), *values[6:], *name])


def _as_text(cell: str, prefix: str) -> str:
    return prefix + cell if cell.startswith(_FORMULA_STARTS) else cell


_WRITERS = {".npz": _write_npz, ".json": _write_json, ".csv": _write_csv}
