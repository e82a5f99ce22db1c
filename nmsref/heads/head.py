"""`Head`: what a model outputs, checked once."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from nmsref.checks import check_choice, plain
from nmsref.heads.layouts import LAYOUTS, TASKS, LayoutName, Task
from nmsref.heads.reading import BoxForm, Reading
from nmsref.heads.resize import check_size
from nmsref.io.text import open_text
from nmsref.io.writing import write_text

Coordinates = Literal["pixels", "unit"]
Anchors = tuple[tuple[tuple[float, float], ...], ...]
T = TypeVar("T")

FORMAT, VERSION = "nmsref-head", 1
_STORED_FIELDS = (
    "layout", "num_classes", "input_size", "task", "strides", "anchors", "xy_scale", "logits", "channels_last",
    "coordinates", "scale", "zero_point", "keypoint_shape", "names",
)  # fmt: skip
"""What version 1 of the file holds. A field added here changes that format."""

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True, init=False)
class Head:
    """What a model outputs. It cannot be changed; `dataclasses.replace` makes another.

    Args:
        layout: "yolov5", "yolov8", "yolov8-rows", "end2end", "boxes-scores", "yolov5-maps", "darknet-maps",
            "yolov8-maps" or "yolox". docs/heads.md has the shapes, and the layout of each family of models.
        num_classes: The number of classes.
        input_size: The (height, width) of the model's input.
        task: "detect", "segment", "pose" or "obb".
        strides: The input's pixels per cell of each map, in any order.
        anchors: For each of `strides`, its (w, h) pairs in pixels. "yolov5-maps" and "darknet-maps" need them.
        xy_scale: darknet's `scale_x_y`: one value, or one for each of `strides`.
        logits: Whether the sigmoid is still to be applied. None means True for maps, and False for rows.
        channels_last: Whether outputs of 4 axes (maps and prototypes) are (B, H, W, C), and not (B, C, H, W).
        coordinates: "pixels", or "unit" if decoded boxes and keypoints run from 0 to 1 across the input.
        scale: For integer outputs: one value, or one for each output (None or 0 for one that is floating point).
        zero_point: Likewise. A code stands for `(code - zero_point) * scale`. None means 0.
        keypoint_shape: For "pose": (keypoints, 2), or (keypoints, 3) if each has a confidence.
        names: The name of each class: a list, or a dict by class id.
    """

    layout: LayoutName
    num_classes: int
    input_size: tuple[int, int]
    task: Task
    strides: tuple[int, ...]
    anchors: Anchors | None
    xy_scale: float | tuple[float, ...]
    logits: bool | None
    channels_last: bool
    coordinates: Coordinates
    scale: float | tuple[float | None, ...] | None
    zero_point: int | tuple[int | None, ...] | None
    keypoint_shape: tuple[int, int] | None
    names: tuple[str, ...] | None

    def __init__(
        self,
        layout: LayoutName,
        *,
        num_classes: int,
        input_size: Sequence[int] = (640, 640),
        task: Task = "detect",
        strides: Sequence[int] = (8, 16, 32),
        anchors: Sequence[Any] | None = None,
        xy_scale: float | Sequence[float] = 1.0,
        logits: bool | None = None,
        channels_last: bool = False,
        coordinates: Coordinates = "pixels",
        scale: float | Sequence[float | None] | None = None,
        zero_point: int | Sequence[int | None] | None = None,
        keypoint_shape: Sequence[int] | None = None,
        names: Sequence[str] | Mapping[int, str] | None = None,
    ) -> None:
        vars(self).update(  # Frozen fields cannot be assigned.
            layout=check_choice("layout", layout, tuple(LAYOUTS)),
            num_classes=_count("num_classes", num_classes),
            input_size=check_size("input_size", input_size),
            task=check_choice("task", task, TASKS),
            strides=_each("strides", strides, _count),
            anchors=None if anchors is None else _each("anchors", anchors, _pairs),
            xy_scale=_one_or_each("xy_scale", xy_scale, _positive),
            logits=None if logits is None else _flag("logits", logits),
            channels_last=_flag("channels_last", channels_last),
            coordinates=check_choice("coordinates", coordinates, get_args(Coordinates)),
            scale=_one_or_each("scale", scale, _scale),
            zero_point=_one_or_each("zero_point", zero_point, _zero_point),
            keypoint_shape=None if keypoint_shape is None else _each("keypoint_shape", keypoint_shape, _count),
            names=None if names is None else _names(names),
        )
        self._check_against_layout()
        self._check_against_each_other()

    def _check_against_layout(self) -> None:
        layout = LAYOUTS[self.layout]
        if self.task not in layout.tasks:
            raise ValueError(f"layout {self.layout!r} has no task {self.task!r}: choose from {', '.join(layout.tasks)}")
        if layout.has_anchors and self.anchors is None:
            raise ValueError(f"layout {self.layout!r} needs anchors: the model's own (w, h) pairs for each stride")
        if not layout.has_anchors and self.anchors is not None:
            raise ValueError(f"layout {self.layout!r} uses no anchors: leave them out, or check layout")
        if layout.form is not BoxForm.EXPONENTIAL and self.xy_scale != 1:
            raise ValueError(f"layout {self.layout!r} uses no xy_scale: leave it out, or check layout")
        if layout.on_grid and self.coordinates == "unit":
            raise ValueError(f"layout {self.layout!r} is decoded to pixels: leave coordinates out, or check layout")

    def _check_against_each_other(self) -> None:
        if not self.strides or len(set(self.strides)) < len(self.strides):
            raise ValueError(f"strides must be one or more different numbers, got {self.strides}")
        for name, values in [("anchors", self.anchors), ("xy_scale", self.xy_scale)]:
            if isinstance(values, tuple) and len(values) != len(self.strides):
                raise ValueError(f"{name} needs an entry for each of {len(self.strides)} strides, got {len(values)}")
        if self.zero_point is not None and self.scale is None:
            raise ValueError("zero_point needs a scale")
        if self.task == "pose":
            if self.keypoint_shape is None or self.keypoint_shape[1:] not in [(2,), (3,)]:
                raise ValueError(f"task 'pose' needs keypoint_shape=(keypoints, 2 or 3), got {self.keypoint_shape}")
        elif self.keypoint_shape is not None:
            raise ValueError(f"keypoint_shape needs task='pose', got {self.task!r}")
        if self.names is not None and len(self.names) != self.num_classes:
            raise ValueError(f"names has {len(self.names)} entries, but num_classes is {self.num_classes}")

    def read(self, shapes: Sequence[Sequence[int]], dtypes: Sequence[str]) -> Reading:
        """Where each number lies in outputs of these shapes and dtypes (by NumPy's names), or why they do not fit."""
        return LAYOUTS[self.layout].read(self, shapes, dtypes)

    def to_json(self) -> str:
        """The text that `save` writes."""
        document = {"format": FORMAT, "version": VERSION} | {name: getattr(self, name) for name in _STORED_FIELDS}
        lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items()]
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str) -> Head:
        """The inverse of `to_json`. Fields that have defaults may be left out."""
        document = json.loads(text)
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise ValueError(f'this is not a saved Head: it lacks "format": "{FORMAT}"')
        if (version := document.pop("version", None)) != VERSION:
            raise ValueError(f"this Head is of version {version}, and this nmsref reads version {VERSION}")
        if unknown := set(document) - set(_STORED_FIELDS):
            raise ValueError(f"a Head has no field {min(unknown)!r}: choose from {', '.join(_STORED_FIELDS)}")
        if missing := {"layout", "num_classes"} - set(document):
            raise ValueError(f"this Head lacks the field {min(missing)!r}")
        return cls(**document)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the Head as JSON."""
        write_text(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Head:
        """Read what `save` wrote."""
        try:
            with open_text(Path(path)) as stream:
                return cls.from_json(stream.read())
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot load a Head from {path}: {error}") from None

    @classmethod
    def from_onnx(cls, path: str | os.PathLike[str], **fields: Any) -> Head:
        """The Head of an ONNX model, from its metadata, shapes and last nodes. It needs the [onnx] extra.

        `fields` are Head's own arguments. They give what the file does not, and override what it does; None leaves
        one to the file. Whatever is still open raises a `ValueError` that names the arguments to pass.
        """
        from nmsref.heads.onnx_model import head_from_onnx  # It imports this module.

        return head_from_onnx(Path(path), fields)


def _each(name: str, values: Any, check: Callable[[str, Any], T]) -> tuple[T, ...]:
    values = plain(values)
    if not isinstance(values, Iterable) or isinstance(values, (str, Mapping)):
        raise TypeError(f"{name} must be a list, got {values!r}")
    return tuple(check(f"each of {name}", value) for value in values)


def _one_or_each(name: str, values: Any, check: Callable[[str, Any], T]) -> T | tuple[T, ...]:
    return _each(name, values, check) if isinstance(plain(values), Iterable) else check(name, values)


def _number(name: str, value: Any) -> float:
    value = plain(value)
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def _whole(name: str, value: Any) -> int:
    number = _number(name, value)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(number)


def _count(name: str, value: Any) -> int:
    return _whole(name, _positive(name, value))


def _positive(name: str, value: Any) -> float:
    number = _number(name, value)
    if not float(_FLOAT32.tiny) <= number <= float(_FLOAT32.max):
        raise ValueError(f"{name} must be finite and above 0, got {value!r}")
    return number


def _scale(name: str, value: Any) -> float | None:
    """TensorFlow Lite reports a scale of 0 for an output that is not quantised."""
    return None if value is None or _number(name, value) == 0 else _positive(name, value)


def _zero_point(name: str, value: Any) -> int | None:
    return None if value is None else _whole(name, value)


def _flag(name: str, value: Any) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _pairs(name: str, given: Any) -> tuple[tuple[float, float], ...]:
    """One stride's anchors: pairs, or w, h, w, h... as a model's configuration lists them."""
    try:
        sizes = np.array(plain(given), np.float64)
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.ndim == 0 or sizes.size == 0 or sizes.size % 2 or sizes.shape[1:] not in [(), (2,)]:
        raise ValueError(f"{name} must be one stride's (w, h) pairs, got {given!r}")
    return tuple((_positive(name, width), _positive(name, height)) for width, height in sizes.reshape(-1, 2))


def _names(names: Any) -> tuple[str, ...]:
    if isinstance(names, Mapping):
        names = {plain(cls): name for cls, name in names.items()}
        if set(names) != set(range(len(names))):
            raise ValueError(f"the keys of names must be the class ids 0 to {len(names) - 1}")
        names = [names[cls] for cls in range(len(names))]
    return _each("names", names, lambda _, name: str(name))
