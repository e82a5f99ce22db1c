"""Options, exit statuses and output that the commands have in common."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from nmsref.errors import BackendError
from nmsref.options import LAYOUTS, PROFILES

CANNOT_RUN = 2
USER_ERRORS = (ValueError, TypeError, OSError, BackendError)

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
Nm = Annotated[int, Option(help="The number of extra columns (masks, keypoints).")]
Key = Annotated[str | None, Option(help="The array to read from an .npz that holds several.")]
JsonPath = Annotated[Path | None, Option("--json", help="Write the result as JSON.")]


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def complain(error: object) -> None:
    console(stderr=True).print(f"error: {error}", style="red", soft_wrap=True)
