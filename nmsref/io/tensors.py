"""Reading model outputs as people save them. docs/files.md lists the formats."""

from __future__ import annotations

import csv
import json
import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmsref import arrays
from nmsref.heads.layouts import COARSEST_SCORE_STEP
from nmsref.heads.misread import SCORE_SLACK, look_like_probabilities
from nmsref.io.tables import read_table
from nmsref.io.text import open_text
from nmsref.options import resolve

MAX_BYTES = 2 << 30
"""Of one tensor, or one unpacked archive."""
MAX_TEXT_BYTES = MAX_BYTES // 4
MAX_JSON_BYTES = MAX_BYTES // 8
"""Reading takes up to that many times the file's size."""
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SAFE_TORCH = "2.10"
"""Before this release a file can run code even under `weights_only` (CVE-2025-32434, CVE-2026-24747)."""
SAMPLES = Path(__file__).parent.parent / "samples"
LARGEST_MAP_AXIS = 2048
"""No side of a map is longer, nor has it more channels."""
FEWEST_MAP_CHANNELS = 3 * (5 + 1)
"""Those of three anchors and one class. So many squares are a map without its batch axis, and not a batch."""

Tensors = Mapping[str, Callable[[], np.ndarray]]
"""The tensors in a file by key, each read when it is called."""


class Source(NamedTuple):
    """What the user says about their files."""

    key: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    scale: float | None = None
    zero_point: float = 0
    sigmoid: bool | None = None
    """None refuses what cannot be scores from 0 to 1."""
    check_head: bool = False
    """Whether to refuse the sigmoid on scores that look like probabilities."""


def expand(paths: Sequence[Path], order: Callable[[Path], Any] = Path) -> list[Path]:
    """The paths, once each, with each folder replaced by the tensor files in it, sorted by `order`."""
    found = []
    for path in paths:
        inside = sorted(files_in(path), key=order) if path.is_dir() else [path]
        if not inside:
            raise ValueError(f"{path} holds no file that ends in {', '.join(_READERS)}")
        found += inside
    return list(dict.fromkeys(found))


def natural(name: object) -> list[Any]:
    """A key that sorts out2 before out10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(name)))]


def is_raw(path: Path) -> bool:
    return _READERS.get(path.suffix.lower(), _raw) is _raw


def files_in(folder: Path) -> list[Path]:
    """Those in a format that can be read, and not hidden."""
    known = (each for each in folder.iterdir() if each.suffix.lower() in _READERS)
    return sorted(each for each in known if not each.name.startswith(".") and not each.is_dir())


def protect_siblings(inputs: Sequence[Path], outputs: Sequence[Path | None]) -> None:
    """Refuse an output that is a tensor like the inputs. `--json *.npy` makes the first one the output."""
    suffixes = {path.suffix.lower() for path in inputs}
    for output in filter(None, outputs):
        if output.suffix.lower() in suffixes and output.is_file() and _holds_a_tensor(output):
            raise ValueError(f"{output} holds a tensor, which would be lost; choose another name for the output")


def _holds_a_tensor(path: Path) -> bool:
    if path.suffix.lower() not in (".npz", ".json", *TEXT_SUFFIXES):  # No output has any other format's ending.
        return path.suffix.lower() in _READERS
    try:
        tensors = open_tensors(path)
        is_detections = "images" in tensors
        return not is_detections and all(read().size > 1 for read in tensors.values()) and bool(tensors)
    except (ValueError, TypeError):
        return False


def read_prediction(path: Path, source: Source = Source(), **head: Any) -> np.ndarray:  # noqa: B008 - it is immutable
    """The floating-point model output in a file, with its batch axis. `head` is `layout`, `nm` and the like."""
    try:
        tensors = open_tensors(path, source)
        prediction = as_batch_of_rows(unflattened(tensors[chosen_key(tensors, source.key)](), source.shape))
        _refuse_a_map(prediction.shape, source)
        return _with_probabilities(_dequantised(prediction, source), source, head)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def open_tensors(path: Path, source: Source = Source()) -> Tensors:  # noqa: B008
    reader = _READERS.get(path.suffix.lower(), _raw if source.shape else None)
    if reader is None:
        raise ValueError(f"its format is not known: use {', '.join(_READERS)}, or give --shape to read raw values")
    check_size(path)
    with reading():
        return {key: reading()(read) for key, read in reader(path, source).items()}


@contextmanager
def reading() -> Iterator[None]:
    """Turn what the libraries raise for a damaged file into ValueError."""
    try:
        yield
    except (EOFError, zipfile.BadZipFile, zlib.error, csv.Error, RuntimeError, OverflowError) as error:
        raise ValueError(f"it is damaged or cut short ({str(error)[:200]})") from error
    except MemoryError:
        raise ValueError("there is not enough memory to read it") from None


def check_size(path: Path) -> None:
    limits = {".json": MAX_JSON_BYTES, **dict.fromkeys(TEXT_SUFFIXES, MAX_TEXT_BYTES)}
    _limit(path.stat().st_size, limits.get(path.suffix.lower(), MAX_BYTES))


def _limit(size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise ValueError(f"it takes {size / 2**20:,.0f} MiB, over the limit of {limit >> 20:,} MiB; split the batch")


def _npy(path: Path, source: Source) -> Tensors:
    return {"": partial(_npy_stream, partial(path.open, "rb"), path.stat().st_size)}


def _npy_stream(opener: Callable[[], Any], size: int) -> np.ndarray:
    _limit(size)
    with opener() as stream:  # NumPy would allocate whatever the header claims before finding the file short.
        first = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise ValueError("it holds Python objects, which are never loaded; save a plain array")
        if math.prod(shape) * dtype.itemsize > size:
            raise ValueError(f"it is cut short: its header claims shape {shape} of {dtype}, but it has {size:,} bytes")
        stream.seek(0)
        return np.lib.format.read_array(stream)


def _npz(path: Path, source: Source) -> Tensors:
    def read(member: zipfile.ZipInfo) -> np.ndarray:
        with zipfile.ZipFile(path) as archive:
            return _npy_stream(partial(archive.open, member), member.file_size)

    with zipfile.ZipFile(path) as archive:
        return {member.filename.removesuffix(".npy"): partial(read, member) for member in archive.infolist()}


def _torch(path: Path, source: Source) -> Tensors:
    try:
        import torch
    except ImportError:
        raise ValueError("reading it needs torch; install nmsref with its [torch] extra") from None
    if torch.__version__ < SAFE_TORCH:  # torch compares it as a version.
        raise ValueError(
            f"torch {torch.__version__} can be made to run code by a file; upgrade to {SAFE_TORCH}, or save the "
            "tensor as .npy or .safetensors"
        )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _limit(sum(member.file_size for member in archive.infolist()))
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, IndexError, KeyError):
        raise ValueError(
            "it holds more than tensors, and code is never loaded; save the model's output alone"
        ) from None

    def read(tensor: Any) -> np.ndarray:
        _limit(tensor.numel() * tensor.element_size())
        return arrays.to_numpy(tensor.dequantize() if tensor.is_quantized else tensor)

    return {key: partial(read, value) for key, value in _leaves(saved, (dict, list, tuple)) if torch.is_tensor(value)}


def _leaves(value: Any, containers: tuple[type, ...], key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, containers):
        yield key, value
        return
    items: Any = value
    for name, inner in items.items() if isinstance(value, dict) else enumerate(items):
        yield from _leaves(inner, containers, f"{key}/{name}".removeprefix("/"))


def _safetensors(path: Path, source: Source) -> Tensors:
    import safetensors

    def read(entry: Mapping[str, Any]) -> np.ndarray:
        name = re.sub(
            r"^[A-Z]+",
            lambda kind: {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}.get(kind[0], kind[0]),
            entry["dtype"],
        )
        return _from_bytes(entry["data"], name).reshape(entry["shape"])

    try:  # The format does not keep the order in which tensors were saved.
        entries = dict(safetensors.deserialize(path.read_bytes()))
        return {key: partial(read, entries[key]) for key in sorted(entries, key=natural)}
    except safetensors.SafetensorError as error:
        raise EOFError(error) from error


def _from_bytes(data: bytes, dtype: str) -> np.ndarray:
    if dtype == "bfloat16":
        return (_from_bytes(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if len(data) % np.dtype(dtype).itemsize:
        raise ValueError(f"its {len(data):,} bytes are not a whole number of {dtype} values; check --dtype")
    return np.frombuffer(data, dtype)


def _raw(path: Path, source: Source) -> Tensors:
    return {"": lambda: _from_bytes(path.read_bytes(), source.dtype or "float32")}


def _text_dtype(source: Source) -> type[np.floating]:
    """Text has no dtype. float32 gives the same result as the tensor that was printed."""
    return np.float64 if source.dtype == "float64" else np.float32


def read_json(path: Path) -> Any:
    with open_text(path) as stream:
        return json.load(stream)


def _json(path: Path, source: Source) -> Tensors:
    def read(value: list[Any], shape: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = np.array(value, _text_dtype(source))
        return values.reshape(shape) if shape else values

    lists = {key: value for key, value in _leaves(read_json(path), (dict,)) if isinstance(value, list)}
    shapes = {
        key.rpartition("/")[0]: lists.pop(key) for key in list(lists) if key.rpartition("/")[2] in ("shape", "dims")
    }
    return {key: partial(read, value, shapes.get(key.rpartition("/")[0])) for key, value in lists.items()}


def _text(path: Path, source: Source) -> Tensors:
    def read() -> np.ndarray:
        values, files = read_table(path, _text_dtype(source))
        if files is not None:
            raise ValueError("it holds detections, not a model's output")
        if not values.size:
            raise ValueError("it holds 0 rows of numbers")
        return values

    return {"": read}


_READERS: dict[str, Callable[[Path, Source], Tensors]] = {
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys([".pt", ".pth"], _torch),
    ".safetensors": _safetensors,
    ".json": _json,
    **dict.fromkeys(TEXT_SUFFIXES, _text),
    **dict.fromkeys([".bin", ".raw"], _raw),
}


def listed(tensors: Tensors) -> str:
    return ", ".join(list(tensors)[:20])


def chosen_key(tensors: Tensors, key: str | None) -> str:
    """Where one tensor is wanted."""
    if list(tensors) == [""] or (key is None and len(tensors) == 1):
        return next(iter(tensors))
    if not tensors:
        raise ValueError("it holds no tensor")
    if (key or "prediction") not in tensors:
        raise ValueError(
            f"it holds {listed(tensors)}; choose one with --key (for all of them as one model's outputs, `nmsref run` "
            "takes a --layout of maps, or --task segment)"
        )
    return key or "prediction"


def unflattened(values: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray:
    """`values` in `shape`, unless they have one of their own."""
    if values.dtype.kind not in "fiu":
        raise ValueError(f"it holds {values.dtype}, not numbers")
    flat = values.ndim < 2 or (values.ndim == 2 and (values.shape[1] == 1 or (len(values) == 1 and shape is not None)))
    if shape and (flat or (values.ndim == 2 and values.shape[1] == shape[-1])):
        if values.size != math.prod(shape):
            raise ValueError(
                f"it holds {values.size:,} values, but --shape {'x'.join(map(str, shape))} takes {math.prod(shape):,}; "
                "check --shape and --dtype"
            )
        return values.reshape(shape)
    if flat:
        raise ValueError(f"it holds {values.size:,} {values.dtype} values in no shape; give --shape, as 1x25200x85")
    return values


def as_batch_of_rows(values: np.ndarray) -> np.ndarray:
    """Rows with one batch axis. A map stays as it is."""
    while values.ndim > 3 and len(values) == 1 and (values.shape[1] == 1 or max(values.shape) > LARGEST_MAP_AXIS):
        values = values[0]
    return values[None] if values.ndim == 2 else values


def _refuse_a_map(shape: tuple[int, ...], source: Source) -> None:
    lacks_batch_axis = len(shape) == 3 and shape[1] == shape[2] and shape[0] >= FEWEST_MAP_CHANNELS
    if len(shape) > 3 or (lacks_batch_axis and source.sigmoid is not False):
        raise ValueError(
            f"its shape, {shape}, is that of a map, and not of rows of boxes; give `nmsref run` all of the model's "
            "outputs, with --layout yolov5-maps, darknet-maps, yolov8-maps or yolox, or with --head or --model"
        )


def _dequantised(values: np.ndarray, source: Source) -> np.ndarray:
    if source.scale is None and values.dtype.kind != "f":
        raise ValueError(f"it is quantised ({values.dtype}); give its --scale and --zero-point")
    if source.scale is None:
        return arrays.to_numpy(values)
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise ValueError("it holds fractions, so it is not quantised; leave out --scale")
    if source.scale > COARSEST_SCORE_STEP and source.sigmoid is None:
        raise ValueError(
            f"with a --scale of {source.scale:g} it cannot hold scores between 0 and 1; check --scale, or export the "
            "model with boxes and scores apart, or in unit coordinates. If the scores are logits give --sigmoid"
        )
    return (values.astype(np.float32) - np.float32(source.zero_point)) * np.float32(source.scale)


def _with_probabilities(prediction: np.ndarray, source: Source, head: dict[str, Any]) -> np.ndarray:
    sigmoid = source.sigmoid
    try:
        options = resolve(prediction.shape, **head)
    except ValueError as error:
        raise ValueError(str(error).replace("say its layout", "give --layout")) from None
    prediction = prediction.copy() if sigmoid else prediction
    table = options.rows_layout.as_rows(prediction)
    scores = table[..., 4 : table.shape[2] - options.nm]
    if sigmoid and source.check_head and look_like_probabilities(scores[..., 0]):
        raise ValueError(
            "its first scores are between 0 and 1, so they are no logits: leave out --sigmoid, and check --layout and "
            "--nm. If it is meant so, pass --no-check-head"
        )
    if sigmoid:
        with np.errstate(over="ignore"):
            scores[...] = 1 / (1 + np.exp(-scores))
    elif sigmoid is None:
        low, high = np.fmin.reduce(scores, axis=None, initial=0), np.fmax.reduce(scores, axis=None, initial=0)
        if low < -SCORE_SLACK or high > 1 + SCORE_SLACK:
            advice = "If they are logits give --sigmoid; if quantised, --scale and --zero-point. "
            if look_like_probabilities(scores[..., 0]):
                advice = "The first of them are probabilities, so if masks or keypoints follow, give --nm. "
            raise ValueError(
                f"read as {options.layout}, its scores run from {low:.4g} to {high:.4g}, not 0 to 1. {advice}"
                "Otherwise check --layout (`nmsref run` has end2end, for rows of corners, score and class) and "
                "--dtype (big-endian is '>f4'), or accept them with --no-sigmoid"
            )
    return prediction
