"""The user's own tensors as cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmsref import reference
from nmsref.check.cases.builder import Builder
from nmsref.check.cases.case import Case, Role
from nmsref.check.setup import Setup
from nmsref.io.tensors import Source, read_prediction
from nmsref.io.text import printable
from nmsref.options import Options, resolve

DATA = "data/"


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
    """One case per image of a saved head. A port that returns indices is given the image's candidates."""
    prediction = read_prediction(path, source, nm=nm, layout=layout, profile=setup.profile).astype(np.float32)
    if not len(prediction):
        raise ValueError(f"{path}: it holds no images")
    options = resolve(prediction.shape, conf_thres=setup.conf_thres, nm=nm, layout=layout, profile=setup.profile)
    builder = Builder(replace(setup, misreading=None))
    for number, image in enumerate(prediction):
        case_id = f"{DATA}{printable(name)}" + (f"/{number}" if len(prediction) > 1 else "")
        if setup.has_head:
            table = _as_the_port_reads(options.rows_layout.as_rows(image), options, builder.setup)
            builder.add_table(case_id, table[None], Role.SCENE, nm=nm)
        else:
            found = reference.candidates(image, options)
            classes = found.classes if setup.has_classes else np.zeros(len(found.classes))
            table = np.column_stack([found.boxes, found.scores, classes]).astype(np.float32)
            builder.add_table(case_id, table[None], Role.SCENE)
    return [replace(case, required=True) for case in builder.cases]


def _as_the_port_reads(rows: np.ndarray, options: Options, setup: Setup) -> np.ndarray:
    """In the model's pixels; and for a port that takes a score matrix, with the objectness multiplied in."""
    if setup.reads_unit:
        rows = np.hstack([rows[:, :4] * setup.unit, rows[:, 4:]])
    if options.rows_layout.has_objectness and not setup.has_objectness:
        rows = np.hstack([rows[:, :4], rows[:, 5:] * rows[:, 4:5]])
    return rows
