"""The flags that describe a model's outputs, and the `Head` that they make."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nmsref.checks import check_choice
from nmsref.cli import shared
from nmsref.cli.wording import errors_in_flags
from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS, TASKS
from nmsref.heads.onnx_file import OnnxFile
from nmsref.io.outputs import Declared, Shape
from nmsref.io.text import open_text
from nmsref.options import LAYOUTS as ROW_LAYOUTS
from nmsref.options import resolve
from nmsref.ports import sources

MOST_CLASSES = 1 << 16
"""Stands in for the number of classes of end-to-end rows, where it only bounds the ids."""

_option = functools.partial(Option, rich_help_panel="Describing the model")
_file = functools.partial(_option, exists=True, dir_okay=False)


@dataclasses.dataclass
class HeadFlags:
    """A `Head` from a file, from flags, or from both. A flag overrides the file."""

    head: Annotated[Path | None, _file(help="A Head that was saved as JSON.")] = None
    model: Annotated[Path | None, _file(help="Take the Head from this ONNX model.")] = None
    layout: Annotated[str | None, _option(help=f"One of {', '.join(LAYOUTS)}.", show_default="yolov5")] = None
    num_classes: Annotated[int | None, _option(help="Maps need it, or --names.")] = None
    names: Annotated[str | None, _option(help="Class names, as cat,dog, or a file with one to a line.")] = None
    input_size: Annotated[str | None, _option(help="The model's height x width.", show_default="640x640")] = None
    task: Annotated[str | None, _option(help=f"One of {', '.join(TASKS)}.", show_default="detect")] = None
    keypoint_shape: Annotated[str | None, _option(help="For pose, as 17x3.")] = None
    strides: Annotated[str | None, _option(help="Of the maps.", show_default="8,16,32")] = None
    anchors: Annotated[list[str] | None, _option(help="w,h,w,h... in pixels. Repeat for each stride.")] = None
    xy_scale: Annotated[str | None, _option(help="darknet's scale_x_y: one, or one for each stride.")] = None
    channels_last: Annotated[bool | None, _option(help="Maps and prototypes are (B, H, W, C).")] = None
    coordinates: Annotated[str | None, _option(help="pixels, or unit if boxes run from 0 to 1.")] = None
    sigmoid: Annotated[bool | None, _option(help="The scores are logits; or take them as they are.")] = None
    scale: Annotated[list[str] | None, _option(help="Of quantised values: one, or one for each output.")] = None
    zero_point: Annotated[list[str] | None, _option(help="Their zero point: one, or one for each output.")] = None

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        """The arguments of `Head` that the flags give."""
        fields: dict[str, Any] = {
            "layout": self.layout and check_choice("--layout", self.layout, tuple(LAYOUTS)),
            "num_classes": self.num_classes,
            "names": self.names and self._names(self.names),
            "input_size": self.input_size and shared.parse_size("--input-size", self.input_size),
            "task": self.task,
            "keypoint_shape": self.keypoint_shape and _numbers("--keypoint-shape", self.keypoint_shape),
            "strides": self.strides and _numbers("--strides", self.strides),
            "anchors": [_numbers("--anchors", each) for each in self.anchors or []],
            "xy_scale": self.xy_scale and _one_or_each("--xy-scale", [self.xy_scale]),
            "channels_last": self.channels_last,
            "coordinates": self.coordinates,
            "logits": self.sigmoid,
            "scale": self.scale and _one_or_each("--scale", self.scale),
            "zero_point": self.zero_point and _one_or_each("--zero-point", self.zero_point),
        }
        return {name: value for name, value in fields.items() if value not in (None, "", [])}

    @functools.cached_property
    def stored(self) -> Head | None:
        """The Head of `--head` or `--model`, with the other flags applied."""
        if self.head and self.model:
            raise ValueError("give --head or --model, not both")
        if self.model:
            with errors_in_flags():
                return Head.from_onnx(self.model, **self.fields)
        if self.head:
            saved = Head.load(self.head)  # Its errors are about the file's fields, and not about flags.
            with errors_in_flags():
                return dataclasses.replace(saved, **self.fields)
        return None

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        return [*filter(None, [self.head, self._names_file]), *(sources.of_model(self.model) if self.model else [])]

    @property
    def needs_a_head(self) -> bool:
        """Whether the flags say more than `non_max_suppression` and the reader of one tensor can be told."""
        return bool(
            self.head
            or self.model
            or self.layout not in (None, *ROW_LAYOUTS)
            or self.fields.keys() - {"layout", "logits", "scale", "zero_point"}
            or any(isinstance(value, list) for value in self.fields.values())
        )

    @property
    def has_several_outputs(self) -> bool:
        """Whether the model may have more than one."""
        fields = vars(self.stored) if self.stored else self.fields
        layout = LAYOUTS[fields.get("layout", "yolov5")]
        return layout.on_grid or len(layout.splits[0]) > 1 or fields.get("task") == "segment"

    def model_outputs(self) -> dict[str, Declared]:
        """Those of `--model` by name, in its order. A batch of no fixed size is taken as one image."""
        if not (self.model and self.stored):
            return {}
        outputs = OnnxFile(self.model).outputs(self.stored.input_size)
        return {each.name: Declared(_fixed(each.shape), each.dtype) for each in outputs}

    def build(self, shapes: Sequence[Shape] = (), profile: str = "default") -> Head:
        """The Head. The `shapes` of the outputs, and the profile, stand in for `--num-classes` and `--layout`."""
        if self.stored:
            return self.stored
        fields = dict(self.fields)
        if "layout" not in fields:
            rows = [shape for shape in shapes if len(shape) == 3]
            if len(rows) != 1:
                raise ValueError(f"give --head, --model or --layout, which is one of {', '.join(LAYOUTS)}")
            fields["layout"] = resolve(rows[0], profile=profile).layout
        if "num_classes" not in fields:
            fields["num_classes"] = _class_count(fields, shapes)
        return Head(**fields)

    @property
    def _names_file(self) -> Path | None:
        # Unlike pathlib's test, this one takes a list that is too long to be a file's name.
        return Path(self.names) if self.names and os.path.exists(self.names) else None  # noqa: PTH110

    def _names(self, text: str) -> list[str]:
        if self._names_file is None:
            if "," not in text and re.search(r"\.(txt|names)$", text):
                raise ValueError(f"--names: there is no file {text}")
            return [name.strip() for name in text.split(",")]
        with open_text(self._names_file) as stream:
            names = [name.strip() for name in stream.read().strip().splitlines()]
        if not names:
            raise ValueError(f"--names: {text} is empty")
        return names


def _numbers(flag: str, text: str) -> list[float]:
    """`8,16,32`, `17x3` or `[10, 13]`."""
    with suppress(ValueError):
        if numbers := [float(word) for word in re.findall(r"[^x,\s\[\]()]+", text)]:
            return [int(number) if number.is_integer() else number for number in numbers]
    raise ValueError(f"{flag} must be numbers with commas between them; got {text!r}")


def _one_or_each(flag: str, texts: Sequence[str]) -> float | list[float]:
    numbers = _numbers(flag, ",".join(texts))
    return numbers[0] if len(numbers) == 1 else numbers


def _fixed(shape: Sequence[int | None]) -> Shape | None:
    sizes = [size for size in shape[1:] if size]
    return (shape[0] or 1, *sizes) if sizes and len(sizes) == len(shape) - 1 else None


def _class_count(fields: dict[str, Any], shapes: Sequence[Shape]) -> int:
    """What the other columns leave of a row. In maps, bins and extras would make that a guess."""
    layout, task = LAYOUTS[fields["layout"]], fields.get("task")
    rows, maps = [shape for shape in shapes if len(shape) == 3], [shape for shape in shapes if len(shape) > 3]
    if layout.finished or not rows:
        if "names" in fields or layout.finished:
            return len(fields.get("names", ())) or MOST_CLASSES
        raise ValueError(f"--layout {fields['layout']} needs --num-classes or --names")

    extras = math.prod(fields["keypoint_shape"]) if "keypoint_shape" in fields else int(task == "obb")
    if task == "segment" and maps:
        extras = maps[0][-1 if fields.get("channels_last") else 1]
    columns = sum(shape[layout.channel_axis] for shape in rows)
    return max(columns - layout.first_class_column - int(extras), 1)  # With fewer, `Head.read` says what is amiss.
