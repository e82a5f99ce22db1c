"""`nmsref export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nmsref.cli import shared
from nmsref.integrations import export as exporting
from nmsref.io.writing import protect
from nmsref.ports import sources


def export(
    path: Annotated[Path, Argument(metavar="OUT.onnx")],
    model: Annotated[Path | None, Option(exists=True, help="Append the graph to this model.")] = None,
    output: Annotated[str | None, Option(help="The model's head, if it is not the first output.")] = None,
    shape: Annotated[str | None, Option(help="Fix the input's shape, as 1x25200x85.")] = None,
    conf: shared.Conf = 0.25,
    iou: shared.Iou = 0.45,
    layout: shared.Layout = None,
    profile: shared.Profile = "default",
    classes: shared.Classes = None,
    agnostic: shared.Agnostic = False,
    multi_label: shared.MultiLabel = False,
    max_det: shared.MaxDet = None,
    max_nms: shared.MaxNms = None,
    nm: shared.Nm = 0,
) -> None:
    """Save the pipeline as a standard ONNX graph, alone or appended to a model."""
    protect(sources.of_model(model) if model else [], [path])
    options: dict[str, Any] = {"conf_thres": conf, "iou_thres": iou, "layout": layout, "profile": profile, "nm": nm}
    options |= {
        "classes": classes,
        "agnostic": agnostic,
        "multi_label": multi_label,
        "max_det": max_det,
        "max_nms": max_nms,
    }
    exporting.export(path, model, output, shared.parse_shape(shape) if shape else None, **options)
    shared.console_beside(path).print(
        f"Wrote {path}. Its outputs are the detections, and the image of each.", soft_wrap=True
    )
