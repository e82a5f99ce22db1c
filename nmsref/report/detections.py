"""Detections as a table and as a picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from nmsref.io.detections import Image
from nmsref.io.text import printable
from nmsref.io.writing import writing

PLOTTED_IMAGES = 16
LABELLED_BOXES = 40


def title(image: Image) -> str:
    count = len(image.detections)
    return f"{printable(image.file)}, image {image.number}: {count:,} detection{'s' * (count != 1)}"


def print_table(console: Console, image: Image, limit: int) -> None:
    console.print(title(image), style="bold", soft_wrap=True)
    if not len(image.detections) or not limit:
        return
    table = Table(
        *(Column(name, justify="right") for name in (*image.columns[:6], *["angle"] * image.rotated, "row")),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    shown = image.detections[:limit]
    digits = 4 if (np.abs(shown[:, :4]) < 2).all() else 1  # Coordinates in 0..1 need more.
    for values, row in zip(shown, image.rows, strict=False):
        table.add_row(
            *(f"{corner:.{digits}f}" for corner in values[:4]),
            f"{values[4]:.3f}",
            f"{values[5]:.0f}",
            *[f"{values[-1]:.3f}"] * image.rotated,
            str(row),
        )
    console.print(table)
    if len(image.detections) > limit:
        console.print(f"and {len(image.detections) - limit:,} more; --out saves them all", style="dim")


def plot(path: Path, images: Sequence[Image], candidates: Sequence[np.ndarray]) -> None:
    """One panel per image: its candidates in grey, under its detections coloured by class."""
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    def outlines(rows: np.ndarray) -> np.ndarray:
        if not images[0].rotated:
            return rows[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        offsets = (rows[:, None, 2:4] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ [0.5, 0.5j] * np.exp(1j * rows[:, -1:])
        return rows[:, None, :2] + np.stack([offsets.real, offsets.imag], axis=2)

    columns = max(1, math.ceil(len(images) ** 0.5))
    lines = max(1, math.ceil(len(images) / columns))
    figure = Figure((7 * columns, 7 * lines), layout="constrained")
    for position, (image, found) in enumerate(zip(images, candidates, strict=True)):
        axes = figure.add_subplot(lines, columns, position + 1, aspect="equal")
        found, kept = (rows[np.isfinite(rows[:, :4]).all(axis=1)] for rows in (found, image.detections))
        colours = [f"C{cls % 10:.0f}" for cls in kept[:, 5]]
        width = 1.5 if len(kept) <= LABELLED_BOXES else 0.6
        axes.add_collection(PolyCollection(list(outlines(found)), facecolors="none", edgecolors="0.8", linewidths=0.4))
        axes.add_collection(
            PolyCollection(list(outlines(kept)), facecolors="none", edgecolors=colours, linewidths=width)
        )
        if len(kept) <= LABELLED_BOXES:
            for values, colour in zip(kept, colours, strict=True):
                axes.text(values[0], values[1], f"{values[5]:.0f}: {values[4]:.2f}", color=colour, va="bottom")
        axes.autoscale_view()
        axes.invert_yaxis()
        heading = title(image._replace(file=Path(image.file).name))
        axes.set_title(f"{heading} from {len(found):,} candidates", parse_math=False)
    with writing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower() or "png")
