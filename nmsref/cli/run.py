"""`nmsref run`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nmsref.cli import shared
from nmsref.cli.finders import HeadFinder, PlainFinder, Settings
from nmsref.cli.groups import with_groups
from nmsref.cli.head import HeadFlags
from nmsref.cli.pictures import ImagePaths, ImageSizes, Pictures, Resize
from nmsref.cli.wording import in_flags
from nmsref.errors import BackendError
from nmsref.io import tensors
from nmsref.io.detections import Image, check_output, write_detections
from nmsref.io.outputs import Reader
from nmsref.io.writing import protect
from nmsref.report import detections as report

_BAD_INPUT = (ValueError, TypeError, OSError)


@with_groups
def run(
    head_flags: HeadFlags,
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Files or folders; a sample if none.")
    ] = None,
    conf: shared.Conf = 0.25,
    iou: shared.Iou = 0.45,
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
    check_head: Annotated[bool, Option(help="Refuse outputs that look misread.")] = True,
    image_size: ImageSizes = None,
    image: ImagePaths = None,
    resize: Resize = None,
    key: Annotated[
        list[str] | None,
        Option(help="The tensor to read, if a file holds several. Repeat for more.", rich_help_panel=shared.FILES),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(help="Of raw or flat values, as 1x25200x85. Repeat for each output.", rich_help_panel=shared.FILES),
    ] = None,
    dtype: shared.Dtype = None,
    out: Annotated[Path | None, Option(help="Save the detections as .npz, .json or .csv.")] = None,
    json_path: shared.JsonPath = None,
    plot: Annotated[
        Path | None, Option(help=f"Draw the first {report.PLOTTED_IMAGES} images: .png, .svg, .pdf.")
    ] = None,
    show: Annotated[int, Option(min=0, help="The rows to print per image.")] = 20,
) -> None:
    """Turn saved model outputs into detections."""
    paths = paths or [tensors.SAMPLES / "astronaut.npz"]
    files = tensors.expand(paths)
    protect([*files, *head_flags.files, *(image or [])], [out, json_path, plot])
    tensors.protect_siblings(files, [out, json_path, plot])
    if out:
        check_output(out)
    if resize and not (image or image_size):
        raise ValueError("--resize needs --image-size or --image")
    pictures = Pictures(image or [], image_size or [])

    selecting: dict[str, Any] = {"conf_thres": conf, "classes": classes, "multi_label": multi_label, "max_nms": max_nms}
    selecting |= {"profile": profile, "backend": backend, "agnostic": agnostic, "check_head": check_head}
    suppressing: dict[str, Any] = {"iou_thres": iou, "max_det": max_det, "merge": merge, "redundant": redundant}
    suppressing |= {"overlap": overlap, "soft": soft, "sigma": sigma}
    suppressing["class_groups"] = group and [list(map(int, each.split(","))) for each in group]
    settings = Settings(selecting, suppressing)
    reader = Reader(False, key or [], list(map(shared.parse_output_shape, shape or [])), dtype)

    finder: PlainFinder | HeadFinder
    if head_flags.needs_a_head or image or image_size:
        head_flags = _with_task(head_flags, nm, rotated)
        reader = replace(reader, several=head_flags.has_several_outputs, model=head_flags.model_outputs())
        finder = HeadFinder(head_flags, reader, settings, resize or "letterbox")
    else:
        finder = PlainFinder(head_flags, reader, settings, nm, rotated)
    results = _find(finder, finder.inputs(paths), pictures, report.PLOTTED_IMAGES if plot else 0)

    try:
        console = shared.console_beside(out, json_path, plot)
        for each in results.images:
            report.print_table(console, each, show)
    finally:  # Whoever reads the terminal may have left, as `head` does.
        if out:
            write_detections(out, results.images)
        if json_path:
            write_detections(json_path, results.images, ".json")
        if plot:
            report.plot(plot, results.panels)
    if out and out.suffix.lower() == ".csv" and not json_path and any(each.masks for each in results.images):
        shared.console(stderr=True).print(f"{out} has no masks; .npz and .json hold them", soft_wrap=True)
    if results.failures:
        raise typer.Exit(shared.CANNOT_RUN)


def _with_task(flags: HeadFlags, nm: int, rotated: bool) -> HeadFlags:
    """A `Head` has a task in place of `--nm` and `--rotated`."""
    if nm > rotated:
        raise ValueError(
            "with these flags --nm is not used, since it does not say what the extra columns are; in its place give "
            "--task pose and --keypoint-shape, --task segment and the prototypes, or --task obb"
        )
    if rotated and flags.task not in (None, "obb"):
        raise ValueError(f"--rotated means --task obb, and cannot be combined with --task {flags.task}")
    return replace(flags, task="obb") if rotated else flags


@dataclass
class _Results:
    images: list[Image] = field(default_factory=list)
    panels: list[report.Panel] = field(default_factory=list)
    failures: int = 0

    def fail(self, paths: Sequence[Path], error: Exception) -> None:
        """Name the file that is at fault, or else all of the input's."""
        name = " + ".join(map(str, [path for path in paths if str(error).startswith(f"{path}: ")] or paths))
        if isinstance(error, OSError) and error.filename:
            shared.complain(error)
        else:
            shared.complain(f"{name}: {in_flags(str(error).removeprefix(f'{name}: '))}")
        self.failures += 1


def _find(finder: PlainFinder | HeadFinder, inputs: list[Sequence[Path]], pictures: Pictures, panels: int) -> _Results:
    """An input that cannot be used is reported, and the rest are done."""
    results = _Results()
    for paths in inputs:
        try:
            outputs = finder.read(paths)
        except _BAD_INPUT as error:
            results.fail(paths, error)
            if results.failures < len(inputs):
                pictures.skip(len(inputs))
            continue
        sizes, picture_paths = pictures.take(len(outputs[0]))
        files = [f"sample {path.stem}" if path.parent == tensors.SAMPLES else str(path) for path in paths]
        try:
            images = finder.detect(files, outputs, sizes)
            if room := panels - len(results.panels):
                candidates = finder.candidates([output[:room] for output in outputs], sizes[:room])
                results.panels += map(report.Panel, images, candidates, picture_paths)
            results.images += images
        except _BAD_INPUT as error:
            results.fail(paths, error)
        except BackendError as error:  # No other input would fare better.
            raise BackendError(in_flags(str(error))) from error
    if results.failures == len(inputs):
        raise typer.Exit(shared.CANNOT_RUN)
    pictures.check_all_taken()
    return results
