"""`nmsref check`, `nmsref verify` and `nmsref vectors`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from typer import Argument, Option

from nmsref.cli import shared
from nmsref.conformance import check as checking
from nmsref.conformance import known, results, sources
from nmsref.conformance import vectors as vector_files
from nmsref.conformance.case import Setup
from nmsref.conformance.ports import CommandPort, PythonPort
from nmsref.conformance.ports.command import FEATURES
from nmsref.conformance.verify import files_read
from nmsref.conformance.verify import verify as verify_saved
from nmsref.io import tensors
from nmsref.io.text import printable
from nmsref.io.writing import protect, write_text
from nmsref.options import PROFILES, resolve
from nmsref.report import check as terminal
from nmsref.report import html, junit

BAKED, REPORTS = "What the port has baked in", "Reports"

Conf = Annotated[float | None, Option("--conf", help="Its confidence threshold.", rich_help_panel=BAKED)]
Iou = Annotated[float | None, Option("--iou", help="Its IoU threshold.", rich_help_panel=BAKED)]
Shape = Annotated[str | None, Option(help="The one input shape it takes, as 1x25200x85.", rich_help_panel=BAKED)]
Agnostic = Annotated[bool, Option("--agnostic", help="It ignores classes on purpose.", rich_help_panel=BAKED)]
MultiLabel = Annotated[bool, Option("--multi-label", help="It keeps every class of a row.", rich_help_panel=BAKED)]
MaxDet = Annotated[int | None, Option(help="Its cap on detections.", rich_help_panel=BAKED)]
Precision = Annotated[float | None, Option(min=0, help="The step of its output coordinates.", rich_help_panel=BAKED)]
Allow = Annotated[list[str] | None, Option(metavar="FAULT", help="A departure that is meant.", rich_help_panel=BAKED)]
Strict = Annotated[bool, Option("--strict", help="Accept only the reference's bits.")]
Json = Annotated[Path | None, Option("--json", help="Write the result as JSON.", rich_help_panel=REPORTS)]
Html = Annotated[Path | None, Option("--html", help="Write a page that draws each failure.", rich_help_panel=REPORTS)]
Junit = Annotated[Path | None, Option("--junit", help="Write JUnit XML.", rich_help_panel=REPORTS)]
Known = Annotated[Path | None, Option("--known", help="A list of known failures.", rich_help_panel=REPORTS)]
UpdateKnown = Annotated[bool, Option("--update-known", help="Rewrite that list to match.", rich_help_panel=REPORTS)]


def check(
    target: Annotated[
        str | None, Argument(help="A backend or library, file.py:function, module:function or model.onnx.")
    ] = None,
    more_data: Annotated[list[Path] | None, Argument(hidden=True, metavar=" ")] = None,
    cmd: Annotated[str | None, Option(help="A program that speaks the protocol, in place of TARGET.")] = None,
    backend: Annotated[str | None, Option(help="A backend, in place of TARGET.")] = None,
    data: Annotated[list[Path] | None, Option(metavar="FILE...", help="Also check on your own saved outputs.")] = None,
    nm: shared.Nm = 0,
    key: shared.Key = None,
    dtype: shared.Dtype = None,
    scale: shared.Scale = None,
    zero_point: shared.ZeroPoint = 0,
    sigmoid: shared.Sigmoid = None,
    case: Annotated[list[str] | None, Option(help="Report only cases whose id starts with this.")] = None,
    search: Annotated[float, Option(min=0, metavar="SECONDS", help="Also search at random for this long.")] = 0,
    timeout: Annotated[float, Option(min=0.01, help="Seconds after which a small case counts as a hang.")] = 3,
    strict: Strict = False,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    conf: Conf = None,
    iou: Iou = None,
    shape: Shape = None,
    agnostic: Agnostic = False,
    multi_label: MultiLabel = False,
    max_det: MaxDet = None,
    precision: Precision = None,
    allow: Allow = None,
    json_path: Json = None,
    html_path: Html = None,
    junit_path: Junit = None,
    known_path: Known = None,
    update_known: UpdateKnown = False,
) -> None:
    """Test an NMS, and name its bugs."""
    # In `--data a.npy b.npy`, the parser takes b.npy for an argument.
    paths = [*(data or ()), *(more_data or ())]
    if data and target and (cmd or backend):
        paths, target = [*paths, Path(target)], None
    if (more_data and not data) or sum(each is not None for each in (target, cmd, backend)) != 1:
        raise ValueError('name one thing to check, such as `nmsref check port.py:nms` or `nmsref check --cmd "./port"`')
    paths = tensors.expand(paths)
    port_files = sources.of_command(cmd) if cmd else sources.of_target(target or "")
    _check_reports(known_path, update_known, [*paths, *port_files], [json_path, html_path, junit_path])
    declared = _declared(layout, profile, conf, iou, shape, agnostic, multi_label, max_det, precision)
    request = checking.Request(
        declared,
        allow or (),
        case or (),
        paths,
        nm,
        search,
        shared.source(key, shape, dtype, scale, zero_point, sigmoid),
    )

    port = CommandPort(cmd, timeout) if cmd is not None else PythonPort(target or f"nmsref-{backend}", timeout)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    console = shared.console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("starting", total=None)
        with port:
            result = checking.check(
                port,
                request,
                lambda name, done, total: progress.update(task, description=name, completed=done, total=total),
            )
    _finish(result, strict, json_path, html_path, junit_path, known_path, update_known, partial=bool(case))


def verify(
    inputs: Annotated[
        Path, Argument(exists=True, metavar="INPUT", help="Vectors, a saved head, or a folder of heads.")
    ],
    outputs: Annotated[Path, Argument(exists=True, metavar="OUTPUT", help="The results: a file, a log or a folder.")],
    nm: shared.Nm = 0,
    key: shared.Key = None,
    shape: shared.Shape = None,
    dtype: shared.Dtype = None,
    scale: shared.Scale = None,
    zero_point: shared.ZeroPoint = 0,
    sigmoid: shared.Sigmoid = None,
    strict: Strict = False,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    conf: Conf = None,
    iou: Iou = None,
    agnostic: Agnostic = False,
    multi_label: MultiLabel = False,
    max_det: MaxDet = None,
    precision: Precision = None,
    allow: Allow = None,
    json_path: Json = None,
    html_path: Html = None,
    junit_path: Junit = None,
    known_path: Known = None,
    update_known: UpdateKnown = False,
) -> None:
    """Judge results that were saved elsewhere."""
    _check_reports(known_path, update_known, files_read(inputs, outputs), [json_path, html_path, junit_path])
    declared = _declared(layout, profile, conf, iou, None, agnostic, multi_label, max_det, precision)
    source = shared.source(key, shape, dtype, scale, zero_point, sigmoid)
    result = verify_saved(inputs, outputs, checking.Request(declared, allow or (), nm=nm, source=source))
    _finish(result, strict, json_path, html_path, junit_path, known_path, update_known)


def vectors(
    folder: Annotated[Path, Argument(metavar="DIR")],
    header: Annotated[
        bool, Option("--header", "--c-header", help="Write one C header in place of a file per case.")
    ] = False,
    boxes: Annotated[bool, Option("--boxes", help="For a port that takes boxes and scores, not a head.")] = False,
    supports: Annotated[
        list[str] | None, Option(help="An option that the port takes: agnostic, multi_label, max_det.")
    ] = None,
    max_rows: Annotated[int, Option(min=16, help="Leave out larger cases.")] = 1500,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    conf: Conf = None,
    iou: Iou = None,
    shape: Shape = None,
    agnostic: Agnostic = False,
    multi_label: MultiLabel = False,
    max_det: MaxDet = None,
) -> None:
    """Write the cases as files, or as a C header, for a board with no Python."""
    level = "boxes" if boxes else "head"
    takes = [name.replace("-", "_") for name in supports or ()]
    if unknown := set(takes) - (set(FEATURES[level]) - {"batch"}):
        raise ValueError(f"--supports {min(unknown)} is not one of {', '.join(FEATURES[level][-3:])}")
    declared = _declared(layout, profile, conf, iou, shape, agnostic, multi_label, max_det, None)
    takes = [name for name in ("conf_thres", "iou_thres", *takes) if name not in declared]
    count = vector_files.write(folder, Setup(level, tuple(takes), **declared), max_rows, header)
    next_step = shlex.join(["nmsref", "verify", printable(folder), "RESULTS"])
    shared.console().print(f"Wrote {count} cases. Run them, then: {next_step}", soft_wrap=True)


def _declared(
    layout: str | None,
    profile: str,
    conf: float | None,
    iou: float | None,
    shape: str | None,
    agnostic: bool,
    multi_label: bool,
    max_det: int | None,
    precision: float | None,
) -> dict[str, Any]:
    """The fields of `Setup` that the user stated."""
    sizes = shared.parse_shape(shape) if shape else None
    given: dict[str, Any] = {"conf_thres": conf, "iou_thres": iou, "max_det": max_det, "layout": layout}
    given = {name: value for name, value in given.items() if value is not None}
    options = resolve(sizes or (1, 9, 9), profile=profile, **given)
    more = {"shape": sizes, "agnostic": agnostic, "multi_label": multi_label, "precision": precision}
    if PROFILES[profile].layout:
        given["layout"] = options.layout
    return (
        given
        | {name: value for name, value in more.items() if value}
        | ({"profile": profile} if profile != "default" else {})
    )


def _check_reports(known_path: Path | None, update: bool, inputs: list[Path], outputs: list[Path | None]) -> None:
    if update and not known_path:
        raise ValueError("--update-known needs --known FILE")
    if known_path and not update and not known_path.exists():
        raise ValueError(f"{known_path} does not exist; add --update-known to create it")
    if update:
        protect(inputs, [known_path, *outputs])
    else:
        protect([*inputs, *filter(None, [known_path])], outputs)
    tensors.protect_siblings(inputs, outputs)
    if known_path and known_path.is_file():  # A pipe can be read only once.
        known.read(known_path)  # If it cannot be used, say so before the run.


def _finish(
    result: dict[str, Any],
    strict: bool,
    json_path: Path | None,
    html_path: Path | None,
    junit_path: Path | None,
    known_path: Path | None,
    update_known: bool,
    partial: bool = False,
) -> None:
    if known_path:
        if update_known:
            known.update(known_path, result, strict, partial)
        result["known_failures"] = known.compare(known_path, result, strict, partial)
    try:
        terminal.show(shared.console_beside(json_path, html_path, junit_path), result)
    finally:  # Whoever reads the terminal may have left, as `head` does.
        if json_path:
            write_text(json_path, json.dumps(result, indent=1, allow_nan=False) + "\n")
        if html_path:
            write_text(html_path, html.check_page(result))
        if junit_path:
            write_text(junit_path, junit.render(result, strict))
    raise typer.Exit(results.status(result, strict))
