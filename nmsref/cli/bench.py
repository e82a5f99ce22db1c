"""`nmsref bench`."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.text import Text
from typer import Argument, Option

from nmsref import backends
from nmsref.bench import contenders, recommend
from nmsref.bench.measure import VERSION, measure
from nmsref.bench.runners import CommandRunner, PythonRunner, Runner
from nmsref.bench.workloads import DEFAULT, SCALING, WORKLOADS, Workload
from nmsref.cli import shared
from nmsref.io import tensors
from nmsref.io.text import printable
from nmsref.io.writing import protect, write_text
from nmsref.ports import sources
from nmsref.report import bench as report
from nmsref.report import html


def bench(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Saved outputs; built-in ones if none.")
    ] = None,
    goal: Annotated[str, Option(help=f"One of {', '.join(recommend.GOALS)}.")] = "latency",
    workload: Annotated[
        list[str] | None, Option(help=f"Of {', '.join(WORKLOADS)}.", show_default=", ".join(DEFAULT))
    ] = None,
    backend: Annotated[list[str] | None, Option(help="Time only these backends.", show_default="all installed")] = None,
    target: Annotated[list[str] | None, Option(help="Also time this, as `nmsref check` names it.")] = None,
    cmd: Annotated[list[str] | None, Option(help="Also time this program.")] = None,
    device: Annotated[str, Option(help="Where the input is: cpu, or cuda.")] = "cpu",
    seconds: Annotated[float, Option(min=0.001, help="Each contender's time on each workload.")] = 0.2,
    conf: shared.Conf = 0.25,
    iou: shared.Iou = 0.45,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    agnostic: shared.Agnostic = False,
    multi_label: shared.MultiLabel = False,
    max_det: shared.MaxDet = None,
    nm: shared.Nm = 0,
    key: shared.Key = None,
    shape: shared.Shape = None,
    dtype: shared.Dtype = None,
    scale: shared.Scale = None,
    zero_point: shared.ZeroPoint = 0,
    sigmoid: shared.Sigmoid = None,
    baseline: Annotated[Path | None, Option(exists=True, help="An earlier --json; fail on a regression.")] = None,
    json_path: shared.JsonPath = None,
    html_path: Annotated[Path | None, Option("--html", help="Write a page with charts.")] = None,
    markdown: Annotated[Path | None, Option("--markdown", "--md", help="Write Markdown.")] = None,
) -> None:
    """Rank the backends on this machine, and recommend one."""
    for name, values, choices in [
        ("goal", [goal], recommend.GOALS),
        ("workload", workload, WORKLOADS),
        ("backend", backend, ["auto", *backends.entries()]),
        ("device", [device], ["cpu", "cuda"]),
    ]:
        if unknown := set(values or ()) - set(choices):
            raise ValueError(f"unknown {name} {min(unknown)!r}: choose from {', '.join(choices)}")
    paths = tensors.expand(paths or ())
    inputs = [*paths, *filter(None, [baseline])]
    inputs += [path for each in target or () for path in sources.of_target(each)]
    inputs += [path for each in cmd or () for path in sources.of_command(each)]
    protect(inputs, [json_path, html_path, markdown])
    tensors.protect_siblings(paths, [json_path, html_path, markdown])
    earlier = _read_baseline(baseline) if baseline else None

    options: dict[str, Any] = {"conf_thres": conf, "iou_thres": iou, "layout": layout, "profile": profile, "nm": nm}
    options |= {"agnostic": agnostic, "multi_label": multi_label, "max_det": max_det}
    usual = {"conf_thres": 0.25, "iou_thres": 0.45, "profile": "default"}
    options = {
        name: value
        for name, value in options.items()
        if value != usual.get(name) and value is not False and (name, value) != ("nm", 0)
    }
    if options.keys() - {"layout"} and not paths:
        raise ValueError(
            f"{min(options.keys() - {'layout'})} applies to your own files; built-in workloads have their own options"
        )
    workloads: dict[str, Callable[[], Workload]] = {}
    all_read = True
    if paths:
        own = Workload(_read(paths, shared.source(key, shape, dtype, scale, zero_point, sigmoid), options), options)
        all_read = len(own.inputs) == len(paths)
        workloads["your files"] = lambda: own
    workloads |= {name: WORKLOADS[name] for name in workload or (() if paths else DEFAULT)}

    names = contenders.backend_targets(backend)
    runners: list[Runner] = [PythonRunner(name, layout, device) for name in dict.fromkeys([*names, *(target or ())])]
    runners += [CommandRunner(each, layout, device) for each in dict.fromkeys(cmd or ())]
    console = shared.console(stderr=True)
    with console.status("starting") as status:
        progress = (lambda step: status.update(Text(printable(step)))) if console.is_terminal else console.print
        result = measure(runners, workloads, {name: WORKLOADS[name] for name in SCALING}, goal, seconds, progress)

    try:
        if earlier:
            result["regressions"] = recommend.regressions(result, earlier)
    finally:  # Measurements are kept even if the baseline is not comparable, or the terminal's reader has left.
        try:
            report.show(shared.console_beside(json_path, html_path, markdown), result)
        finally:
            for path, render in [(json_path, _as_json), (html_path, html.bench_page), (markdown, report.markdown)]:
                if path:
                    write_text(path, render(result))
    raise typer.Exit(1 if result.get("regressions") else 0 if result["ranking"] and all_read else shared.CANNOT_RUN)


def _as_json(result: Any) -> str:
    return json.dumps(result, indent=1) + "\n"


def _read(paths: list[Path], source: tensors.Source, options: dict[str, Any]) -> list[tuple[np.ndarray, ...]]:
    inputs: list[tuple[np.ndarray, ...]] = []
    for path in paths:
        try:
            prediction = tensors.read_prediction(path, source, **options)
            if not len(prediction):
                raise ValueError(f"{path}: it holds no images")
            inputs.append((np.ascontiguousarray(prediction),))
        except (ValueError, OSError) as error:
            shared.complain(error)
    if not inputs:
        raise typer.Exit(shared.CANNOT_RUN)
    return inputs


def _read_baseline(path: Path) -> dict[str, Any]:
    try:
        document = tensors.read_json(path)
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error})") from error
    if not isinstance(document, dict) or (document.get("format"), document.get("version")) != ("nmsref-bench", VERSION):
        raise ValueError(f"{path} is not version {VERSION} of what `nmsref bench --json` writes")
    return document
