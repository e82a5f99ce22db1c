"""`nmsref run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nmsref import non_max_suppression
from nmsref.cli import shared
from nmsref.io import tensors
from nmsref.io.detections import Image, check_output, write_detections
from nmsref.io.writing import protect
from nmsref.report import detections as report


def run(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Files or folders; a sample if none.")
    ] = None,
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
    overlap: Annotated[str, Option(help="iou, diou or ios.")] = "iou",
    rotated: Annotated[bool, Option("--rotated", help="The last column is an angle in radians.")] = False,
    soft: Annotated[str | None, Option(help="Soft suppression: gaussian or linear.")] = None,
    sigma: Annotated[float, Option(help="The width of the gaussian decay.")] = 0.5,
    group: Annotated[
        list[str] | None, Option(help="Classes that suppress each other, as 2,7. Repeat for more.")
    ] = None,
    key: shared.Key = None,
    shape: shared.Shape = None,
    dtype: shared.Dtype = None,
    scale: shared.Scale = None,
    zero_point: shared.ZeroPoint = 0,
    sigmoid: shared.Sigmoid = None,
    out: Annotated[Path | None, Option(help="Save the detections as .npz, .json or .csv.")] = None,
    json_path: shared.JsonPath = None,
    plot: Annotated[
        Path | None, Option(help=f"Draw the first {report.PLOTTED_IMAGES} images: .png, .svg, .pdf.")
    ] = None,
    show: Annotated[int, Option(min=0, help="The rows to print per image.")] = 20,
) -> None:
    """Turn saved model outputs into detections."""
    paths = tensors.expand(paths or [tensors.SAMPLES / "astronaut.npz"])
    source = shared.source(key, shape, dtype, scale, zero_point, sigmoid)
    protect(paths, [out, json_path, plot])
    tensors.protect_siblings(paths, [out, json_path, plot])
    if out:
        check_output(out)

    options: dict[str, Any] = {"conf_thres": conf, "classes": classes, "multi_label": multi_label, "nm": nm}
    options |= {
        "layout": layout,
        "profile": profile,
        "backend": backend,
        "agnostic": agnostic,
        "max_nms": max_nms,
        "rotated": rotated,
    }
    variants: dict[str, Any] = {"overlap": overlap, "soft": soft, "sigma": sigma}
    variants["class_groups"] = group and [list(map(int, each.split(","))) for each in group]
    console = shared.console_beside(out, json_path, plot)
    images: list[Image] = []
    candidates: list[Any] = []
    failures = 0
    for path in paths:
        try:
            prediction = tensors.read_prediction(path, source, layout=layout, nm=nm, profile=profile, rotated=rotated)
            found = non_max_suppression(
                prediction,
                iou_thres=iou,
                max_det=max_det,
                merge=merge,
                redundant=redundant,
                return_index=True,
                **variants,
                **options,
            )
        except (ValueError, TypeError, OSError) as error:
            shared.complain(error if str(path) in str(error) else f"{path}: {error}")
            failures += 1
            continue
        name = f"sample {path.stem}" if path.parent == tensors.SAMPLES else str(path)
        for number, (detections, rows) in enumerate(zip(*found, strict=True)):
            images.append(Image(name, number, detections, rows, rotated))
        if plot and (room := report.PLOTTED_IMAGES - len(candidates)):
            candidates += non_max_suppression(prediction[:room], iou_thres=1.0, max_det=1 << 30, **options)

    if failures == len(paths):
        raise typer.Exit(shared.CANNOT_RUN)
    try:
        for image in images:
            report.print_table(console, image, show)
    finally:  # Whoever reads the terminal may have left, as `head` does.
        if out:
            write_detections(out, images)
        if json_path:
            write_detections(json_path, images, ".json")
        if plot:
            report.plot(plot, images[: len(candidates)], candidates)
    if failures:
        raise typer.Exit(shared.CANNOT_RUN)
