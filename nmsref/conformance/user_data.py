"""The user's own tensors as cases."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nmsref import reference
from nmsref.conformance.builder import Builder
from nmsref.conformance.case import Case, Setup
from nmsref.options import resolve
from nmsref.tensors import Source, read_prediction


def cases_from(path: Path, setup: Setup, layout: str | None, nm: int = 0, source: Source = Source()) -> list[Case]:  # noqa: B008
    """One case per image of a saved head. A box-level port is given the image's candidates."""
    prediction = read_prediction(path, source, nm=nm, layout=layout, profile=setup.profile).astype(np.float32)
    options = resolve(prediction.shape, setup.conf_thres, nm=nm, layout=layout, profile=setup.profile)
    builder = Builder(setup)
    for number, image in enumerate(prediction):
        if setup.level == "boxes":
            found = reference.candidates(image, options)
            table = np.column_stack([found.boxes, found.scores, found.classes * ("idxs" in setup.supports)]).astype(
                np.float32
            )
        else:
            table = image.T if options.layout == "yolov8" else image
        name = f"data/{path.stem}" + (f"/{number}" if len(prediction) > 1 else "")
        builder.add_table(
            name, 10, "anything", table[None], "scene", None, **({"nm": nm} if nm and builder.head else {})
        )
    return builder.cases
