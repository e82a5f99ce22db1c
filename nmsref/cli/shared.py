"""Options, exit statuses and output that the commands have in common."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from nmsref.conformance.ports import PortError
from nmsref.errors import BackendError
from nmsref.options import LAYOUTS, PROFILES

CANNOT_RUN = 2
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
Key = Annotated[str | None, Option(help="The array to read from an .npz that holds several.")]
JsonPath = Annotated[Path | None, Option("--json", help="Write the result as JSON.")]


def parse_shape(text: str) -> tuple[int, ...]:
    """`1x84x8400` or `84,8400` as three sizes."""
    if not re.fullmatch(r"[(\[]?([1-9]\d*[x, ]+){1,2}[1-9]\d*[)\]]?", text.strip()):
        raise ValueError(f"--shape must be two or three sizes, such as 1x25200x85; got {text!r}")
    return (1, *map(int, re.findall(r"\d+", text)))[-3:]


def protect(inputs: Sequence[Path], outputs: Sequence[Path | None]) -> None:
    for output in filter(None, outputs):
        if output.resolve() in map(Path.resolve, inputs):
            raise ValueError(f"{output} is also an input; choose another name for the output")


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def complain(error: object) -> None:
    console(stderr=True).print(f"error: {error}", style="red", soft_wrap=True)
