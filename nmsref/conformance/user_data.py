"""The user's own tensors as cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmsref import reference
from nmsref.conformance.builder import Builder
from nmsref.conformance.case import Case, Setup
from nmsref.io.tensors import Source, read_prediction
from nmsref.io.text import printable
from nmsref.options import resolve


def short_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's stem; or, where another file could be called that, its name, or else its path."""
    spellings = {path: list(dict.fromkeys([path.stem, path.name, path.as_posix()])) for path in paths}
    users = Counter(name for names in spellings.values() for name in names)
    return {path: next((name for name in names if users[name] == 1), names[-1]) for path, names in spellings.items()}


def cases_from(
    path: Path,
    name: str,
    setup: Setup,
    layout: str | None,
    nm: int = 0,
    source: Source = Source(),  # noqa: B008 - it is immutable
) -> list[Case]:
    """One case per image of a saved head. A box-level port is given the image's candidates."""
    prediction = read_prediction(path, source, nm=nm, layout=layout, profile=setup.profile).astype(np.float32)
    if not len(prediction):
        raise ValueError(f"{path}: it holds no images")
    options = resolve(prediction.shape, conf_thres=setup.conf_thres, nm=nm, layout=layout, profile=setup.profile)
    builder = Builder(setup)
    for number, image in enumerate(prediction):
        if setup.level == "boxes":
            found = reference.candidates(image, options)
            table = np.column_stack([found.boxes, found.scores, found.classes * ("idxs" in setup.supports)]).astype(
                np.float32
            )
        else:
            table = image.T if options.layout == "yolov8" else image
        case_id = f"data/{printable(name)}" + (f"/{number}" if len(prediction) > 1 else "")
        builder.add_table(
            case_id, 10, "anything", table[None], "scene", None, **({"nm": nm} if nm and builder.head else {})
        )
    return [replace(case, required=True) for case in builder.cases]
