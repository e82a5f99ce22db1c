"""`nmsref check`, `nmsref verify` and `nmsref vectors`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from typer import Argument, Option

from nmsref.check import run as checking
from nmsref.check import vectors as vector_files
from nmsref.check.calibrate.reach import ONE_IMAGE
from nmsref.check.request import Request
from nmsref.check.setup import Setup, layouts_for
from nmsref.check.verify import files_read
from nmsref.check.verify import verify as verify_saved
from nmsref.checks import check_choice
from nmsref.cli import shared
from nmsref.cli.groups import with_groups
from nmsref.cli.port_flags import BAKED, PortFlags, ReportFlags, Shape
from nmsref.io import tensors
from nmsref.io.text import printable
from nmsref.ports import CommandPort, PythonPort, sources
from nmsref.ports.levels import BOXES, HEAD, LEVELS


@with_groups
def check(
    flags: PortFlags,
    reports: ReportFlags,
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
    level: Annotated[
        str | None, Option(help=f"How a function is called: {', '.join(LEVELS)}.", rich_help_panel=BAKED)
    ] = None,
    one_image: Annotated[bool, Option("--one-image", help="It takes no batches.", rich_help_panel=BAKED)] = False,
    shape: Shape = None,
) -> None:
    """Test an NMS, and name its bugs."""
    # In `--data a.npy b.npy`, the parser takes b.npy for an argument.
    paths = [*(data or ()), *(more_data or ())]
    if data and target and (cmd or backend):
        paths, target = [*paths, Path(target)], None
    if (more_data and not data) or sum(each is not None for each in (target, cmd, backend)) != 1:
        raise ValueError('name one thing to check, such as `nmsref check port.py:nms` or `nmsref check --cmd "./port"`')
    paths = tensors.expand(paths)
    reports.check_against([*paths, *(sources.of_command(cmd) if cmd else sources.of_target(target or ""))])
    declared = flags.declared(shape)
    if level:
        declared["level"] = check_choice("--level", level, tuple(LEVELS))
    if one_image:
        declared[ONE_IMAGE] = True
    source = shared.source(key, shape, dtype, scale, zero_point, sigmoid)
    request = Request(declared, flags.allow or (), case or (), paths, nm, search, source)

    port = CommandPort(cmd, timeout) if cmd is not None else PythonPort(target or f"nmsref-{backend}", timeout)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    console = shared.console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("calibrating", total=None)

        def show_progress(name: str, done: int, total: int) -> None:
            progress.update(task, description=name, completed=done, total=total)

        with port:
            result = checking.check(port, request, show_progress)
    reports.finish(result, partial=bool(case))


@with_groups
def verify(
    flags: PortFlags,
    reports: ReportFlags,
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
) -> None:
    """Judge results that were saved elsewhere."""
    reports.check_against(files_read(inputs, outputs))
    source = shared.source(key, shape, dtype, scale, zero_point, sigmoid)
    reports.finish(verify_saved(inputs, outputs, Request(flags.declared(), flags.allow or (), nm=nm, source=source)))


@with_groups
def vectors(
    flags: PortFlags,
    folder: Annotated[Path, Argument(metavar="DIR")],
    header: Annotated[
        bool, Option("--header", "--c-header", help="Write one C header in place of a file per case.")
    ] = False,
    boxes: Annotated[bool, Option("--boxes", help="For a port that takes boxes and scores, not a head.")] = False,
    supports: Annotated[
        list[str] | None, Option(help="An option that the port takes: agnostic, multi_label, max_det.")
    ] = None,
    max_rows: Annotated[int, Option(min=16, help="Leave out larger cases.")] = 1500,
    shape: Shape = None,
) -> None:
    """Write the cases as files, or as a C header, for a board with no Python."""
    level = BOXES if boxes else HEAD
    takes, choices = [name.replace("-", "_") for name in supports or ()], [*level.features]
    if unknown := set(takes) - (set(choices) - {"batch"}):
        raise ValueError(f"--supports {min(unknown)} is not one of {', '.join(choices[-3:])}")
    declared = flags.declared(shape)
    request = Request(declared, flags.allow or ())
    fields = {"supports": [name for name in dict.fromkeys([*level.thresholds, *takes]) if name not in declared]}
    layout = next(iter(layouts_for(declared.get("shape"), level)), Setup.layout)
    setup = Setup.as_stated(level, **{"layout": layout} | fields | declared)
    cases = vector_files.build(setup, max_rows)
    vector_files.write(folder, vector_files.Vectors(setup, declared, request.allow, cases), header)
    next_step = shlex.join(["nmsref", "verify", printable(folder), "RESULTS"])
    what = f"{len(cases)} cases in the {setup.layout} layout" if setup.has_head else f"{len(cases)} cases"
    shared.console().print(f"Wrote {what}. Run them, then: {next_step}", soft_wrap=True)
