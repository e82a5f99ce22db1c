"""`nmsref run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nmsref import files, non_max_suppression
from nmsref.cli import shared
from nmsref.report import detections as report


def run(
    paths: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help=".npy or .npz; a sample if none.")] = None,
    conf: shared.Conf = 0.25,
    iou: shared.Iou = 0.45,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    backend: shared.BackendName = "auto",
    classes: shared.Classes = None,
    agnostic: shared.Agnostic = False,
    multi_label: shared.MultiLabel = False,
    max_det: shared.MaxDet = None,
    max_nms: shared.MaxNms = None,
    nm: shared.Nm = 0,
    merge: Annotated[bool, Option("--merge", help="Average each kept box with those that overlap it.")] = False,
    redundant: Annotated[bool, Option(help="With --merge, drop a box that nothing else overlaps.")] = True,
    key: shared.Key = None,
    out: Annotated[Path | None, Option(help="Save the detections as .npz, .json or .csv.")] = None,
    json_path: shared.JsonPath = None,
    plot: Annotated[
        Path | None, Option(help=f"Draw the first {report.PLOTTED_IMAGES} images: .png, .svg, .pdf.")
    ] = None,
    show: Annotated[int, Option(min=0, help="The rows to print per image.")] = 20,
) -> None:
    """Turn saved model outputs into detections."""
    paths = paths or [files.SAMPLES / "astronaut.npz"]
    shared.protect(paths, [out, json_path, plot])
    if out:
        files.check_output(out)

    options: dict[str, Any] = {"conf_thres": conf, "classes": classes, "multi_label": multi_label, "nm": nm}
    options |= {"layout": layout, "profile": profile, "backend": backend, "agnostic": agnostic, "max_nms": max_nms}
    console = shared.console()
    images: list[files.Image] = []
    candidates: list[Any] = []
    failures = 0
    for path in paths:
        try:
            prediction = files.read_prediction(path, key)
            found = non_max_suppression(
                prediction,
                iou_thres=iou,
                max_det=max_det,
                merge=merge,
                redundant=redundant,
                return_index=True,
                **options,
            )
        except (ValueError, TypeError, OSError) as error:
            shared.complain(error if str(path) in str(error) else f"{path}: {error}")
            failures += 1
            continue
        name = f"sample {path.stem}" if path.parent == files.SAMPLES else str(path)
        for number, (detections, rows) in enumerate(zip(*found, strict=True)):
            images.append(files.Image(name, number, detections, rows))
            report.print_table(console, images[-1], show)
        if plot and (room := report.PLOTTED_IMAGES - len(candidates)):
            candidates += non_max_suppression(prediction[:room], iou_thres=1.0, max_det=1 << 30, **options)

    if failures < len(paths):
        if out:
            files.write_detections(out, images)
        if json_path:
            files.write_detections(json_path, images, ".json")
        if plot:
            report.plot(plot, images[: len(candidates)], candidates)
    if failures:
        raise typer.Exit(shared.CANNOT_RUN)
