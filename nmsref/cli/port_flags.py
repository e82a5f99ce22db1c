"""The flags that describe a port, and those that ask for reports of its check."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from nmsref.check import known, results
from nmsref.check.setup import Setup
from nmsref.check.view import BOX_FORMATS
from nmsref.checks import check_choice
from nmsref.cli import shared
from nmsref.heads.resize import RESIZES
from nmsref.io import tensors
from nmsref.io.writing import protect, write_text
from nmsref.options import LAYOUTS, PROFILES, resolve
from nmsref.report import check as terminal
from nmsref.report import html, junit

BAKED = "What the port has baked in"

_baked = functools.partial(Option, rich_help_panel=BAKED)
_convention = functools.partial(Option, rich_help_panel="The port's conventions")
_report = functools.partial(Option, rich_help_panel="Reports")

Shape = Annotated[str | None, _baked(help="The one input shape it takes, as 1x25200x85.")]


@dataclass
class PortFlags:
    layout: Annotated[str | None, _baked(help=f"One of {', '.join(LAYOUTS)}.")] = None
    profile: Annotated[str, _baked(help=f"One of {', '.join(PROFILES)}.")] = "default"
    conf: Annotated[float | None, _baked("--conf", help="Its confidence threshold.")] = None
    iou: Annotated[float | None, _baked("--iou", help="Its IoU threshold.")] = None
    agnostic: Annotated[bool, _baked("--agnostic", help="It ignores classes on purpose.")] = False
    multi_label: Annotated[bool, _baked("--multi-label", help="It keeps every class of a row.")] = False
    max_det: Annotated[int | None, _baked(help="Its cap on detections.")] = None
    allow: Annotated[list[str] | None, _baked(metavar="FAULT", help="A departure that is meant.")] = None
    image_size: Annotated[str | None, _convention(help="It returns this picture's pixels, as 1080x1920.")] = None
    resize: Annotated[str | None, _convention(help=f"One of {', '.join(RESIZES)}.", show_default=RESIZES[0])] = None
    input_size: Annotated[str | None, _convention(help="The model's height x width.", show_default="640x640")] = None
    output_format: Annotated[
        str | None, _convention(help=f"Of its boxes: {', '.join(BOX_FORMATS)}.", show_default=BOX_FORMATS[0])
    ] = None
    coordinates: Annotated[str | None, _convention(help="pixels, or unit if its boxes run from 0 to 1.")] = None
    precision: Annotated[float | None, _convention(min=0, help="The step of its output coordinates.")] = None
    score_step: Annotated[str | None, _convention(help="The step that it rounds scores to, as 1/255.")] = None

    def declared(self, shape: str | None = None) -> dict[str, Any]:
        """The fields of `Setup` that the user has stated."""
        given: dict[str, Any] = {
            "conf_thres": self.conf,
            "iou_thres": self.iou,
            "max_det": self.max_det,
            "layout": self.layout or PROFILES[check_choice("profile", self.profile, tuple(PROFILES))].layout,
        }
        resolve((1, 9, 9), **{name: value for name, value in given.items() if value is not None})
        if self.resize and not self.image_size:
            raise ValueError("--resize needs --image-size")
        given |= {
            "shape": shape and shared.parse_shape(shape),
            "agnostic": self.agnostic or None,
            "multi_label": self.multi_label or None,
            "profile": None if self.profile == "default" else self.profile,
            "image_size": self.image_size and shared.parse_size("--image-size", self.image_size),
            "resize": self.resize,
            "input_size": self.input_size and shared.parse_size("--input-size", self.input_size),
            "output_format": self.output_format,
            "coordinates": self.coordinates,
            "precision": self.precision or None,
            "score_step": self.score_step and _fraction("--score-step", self.score_step),
        }
        declared = {name: value for name, value in given.items() if value not in (None, "")}
        Setup.as_stated(**declared)  # If it cannot be used, say so before the port is started.
        return declared


def _fraction(flag: str, text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{flag} must be a number or a fraction, such as 1/255; got {text!r}") from None


@dataclass
class ReportFlags:
    strict: Annotated[bool, _report("--strict", help="Accept only the reference's bits.")] = False
    json_path: Annotated[Path | None, _report("--json", help="Write the result as JSON.")] = None
    html_path: Annotated[Path | None, _report("--html", help="Write a page that draws each failure.")] = None
    junit_path: Annotated[Path | None, _report("--junit", help="Write JUnit XML.")] = None
    known_path: Annotated[Path | None, _report("--known", help="A list of known failures.")] = None
    update_known: Annotated[bool, _report("--update-known", help="Rewrite that list to match.")] = False

    @property
    def _outputs(self) -> list[Path | None]:
        return [self.json_path, self.html_path, self.junit_path]

    def check_against(self, inputs: list[Path]) -> None:
        """Before the run: the list can be used, and no report would replace an input."""
        known_path = self.known_path
        if self.update_known and not known_path:
            raise ValueError("--update-known needs --known FILE")
        if known_path and not self.update_known and not known_path.exists():
            raise ValueError(f"{known_path} does not exist; add --update-known to create it")
        if self.update_known:
            protect(inputs, [known_path, *self._outputs])
        else:
            protect([*inputs, *filter(None, [known_path])], self._outputs)
        tensors.protect_siblings(inputs, self._outputs)
        if known_path and known_path.is_file():  # A pipe can be read only once.
            known.read(known_path)

    def finish(self, result: dict[str, Any], partial: bool = False) -> None:
        """Write the reports, and exit. A `partial` result has only some of the cases."""
        if self.known_path:
            if self.update_known:
                known.update(self.known_path, result, self.strict, partial)
            result["known_failures"] = known.compare(self.known_path, result, self.strict, partial)
        try:
            terminal.show(shared.console_beside(*self._outputs), result)
        finally:  # Whoever reads the terminal may have left, as `head` does.
            if self.json_path:
                write_text(self.json_path, json.dumps(result, indent=1, allow_nan=False) + "\n")
            if self.html_path:
                write_text(self.html_path, html.check_page(result))
            if self.junit_path:
                write_text(self.junit_path, junit.render(result, self.strict))
        raise typer.Exit(results.status(result, self.strict))
