"""Options, exit statuses and output that the commands have in common."""

from __future__ import annotations

import io
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.text import Text
from typer import Option

from nmsref.cli import CANNOT_RUN as CANNOT_RUN
from nmsref.errors import BackendError
from nmsref.io.tensors import Source
from nmsref.io.text import printable
from nmsref.io.writing import is_standard_output
from nmsref.options import LAYOUTS, PROFILES
from nmsref.ports import PortError

USER_ERRORS = (ValueError, TypeError, OSError, BackendError, PortError)

Conf = Annotated[float, Option("--conf", help="A candidate needs a score above this.")]
Iou = Annotated[float, Option("--iou", help="Suppress above this overlap.")]
Layout = Annotated[str | None, Option(help=f"One of {', '.join(LAYOUTS)}.", show_default="yolov5")]
Profile = Annotated[str, Option(help=f"One of {', '.join(PROFILES)}.")]
BackendName = Annotated[str, Option("--backend", help="auto, or a name that `nmsref backends` lists.")]
Agnostic = Annotated[bool, Option("--agnostic", help="Different classes suppress each other.")]
MultiLabel = Annotated[
    bool, Option("--multi-label", help="Every class above --conf is a candidate, not only the best.")
]
MaxDet = Annotated[int | None, Option(help="The most detections per image.")]
MaxNms = Annotated[int | None, Option(help="The most candidates per image that enter suppression.")]
Classes = Annotated[list[int] | None, Option("--class", help="Keep only this class. Repeat for more.")]
Nm = Annotated[int, Option(help="The number of extra columns (masks, keypoints).")]
FILES = "Reading your files"
Key = Annotated[str | None, Option(help="The tensor to read, if a file holds several.", rich_help_panel=FILES)]
Shape = Annotated[str | None, Option(help="The shape of raw or flat values, as 1x25200x85.", rich_help_panel=FILES)]
Dtype = Annotated[str | None, Option(help="Of raw values: float32, float16, int8, '>f4'...", rich_help_panel=FILES)]
Scale = Annotated[float | None, Option(help="The scale of quantised values.", rich_help_panel=FILES)]
ZeroPoint = Annotated[float, Option(help="Their zero point.", rich_help_panel=FILES)]
Sigmoid = Annotated[bool | None, Option(help="The scores are logits; or take them as they are.", rich_help_panel=FILES)]
JsonPath = Annotated[Path | None, Option("--json", help="Write the result as JSON.")]


def parse_shape(text: str) -> tuple[int, ...]:
    """`1x84x8400` or `84,8400` as three sizes."""
    sizes = _sizes(text)
    if len(sizes) not in (2, 3):
        raise ValueError(f"--shape must be two or three sizes, such as 1x25200x85; got {text!r}")
    return (1, *sizes)[-3:]


def parse_output_shape(text: str) -> tuple[int, ...]:
    """That of rows, or of a map."""
    sizes = _sizes(text)
    if not 2 <= len(sizes) <= 5:
        raise ValueError(f"--shape must be two to five sizes, such as 1x25200x85 or 1x255x80x80; got {text!r}")
    return sizes


def parse_size(flag: str, text: str) -> tuple[int, int]:
    """`1080x1920`, or `640` for a square."""
    sizes = _sizes(text)
    if len(sizes) not in (1, 2):
        raise ValueError(f"{flag} must be height x width, such as 1080x1920; got {text!r}")
    return sizes[0], sizes[-1]


def _sizes(text: str) -> tuple[int, ...]:
    """Empty unless `text` is like `1x84x8400` or `(84, 8400)`."""
    is_sizes = re.fullmatch(r"[(\[]?([1-9]\d*[x, ]+)*[1-9]\d*[)\]]?", text.strip())
    return tuple(map(int, re.findall(r"\d+", text))) if is_sizes else ()


def source(
    key: str | None, shape: str | None, dtype: str | None, scale: float | None, zero_point: float, sigmoid: bool | None
) -> Source:
    if scale is None and zero_point:
        raise ValueError("--zero-point needs --scale")
    if scale is not None and not scale > 0:
        raise ValueError(f"--scale must be above 0, got {scale}")
    return Source(key, parse_shape(shape) if shape else None, dtype, scale, zero_point, sigmoid)


class _Console(Console):
    """Whatever a message holds, it cannot drive the terminal."""

    def render_str(self, text: str, **options: Any) -> Text:  # type: ignore[override]
        lines = "\n".join(map(printable, text.split("\n")))
        return super().render_str(lines, **options)


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as text."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return _Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def console_beside(*outputs: Path | None) -> Console:
    """For a command's report. It makes way for an output that goes to `/dev/stdout`."""
    return console(stderr=any(map(is_standard_output, outputs)))


def complain(error: object) -> None:
    console(stderr=True).print(f"error: {printable(error)}", style="red", soft_wrap=True)
