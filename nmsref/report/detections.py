"""Detections as a table and as a picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from nmsref.io.detections import Image
from nmsref.io.pictures import read_picture
from nmsref.io.text import printable
from nmsref.io.writing import writing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTTED_IMAGES = 16
LABELLED_BOXES = 40
SOLID_CANDIDATES = 100
"""More than this are drawn fainter on a picture, or they would hide it."""
LONGEST_LABEL = 40
LABEL_HEIGHT, LABEL_WIDTH = 0.025, 0.12
"""As shares of a panel. Nearer than this to the top or the right, a label goes on the other side of its corner."""
VISIBLE_CONFIDENCE = 0.5
"""A keypoint with less is neither counted nor drawn."""
MASK_OPACITY = 0.45
LONGEST_DRAWN_SIDE = 1500
"""A panel is 700 pixels wide, and matplotlib takes 32 bytes for each pixel that it is given."""


class Panel(NamedTuple):
    image: Image
    candidates: np.ndarray
    picture: Path | None = None


def title(image: Image) -> str:
    count = len(image.detections)
    return f"{printable(' + '.join(image.files))}, image {image.number}: {count:,} detection{'s' * (count != 1)}"


def print_table(console: Console, image: Image, limit: int) -> None:
    console.print(title(image), style="bold", soft_wrap=True)
    if not len(image.detections) or not limit:
        return
    columns = _cells(image, limit)
    table = Table(
        *(Column(name, justify="left" if name == "name" else "right") for name in columns),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*cells)
    console.print(table)
    if len(image.detections) > limit:
        console.print(f"and {len(image.detections) - limit:,} more; --out saves them all", style="dim")


def _cells(image: Image, limit: int) -> dict[str, list[str]]:
    """The text in each column of the table."""
    shown = image.detections[:limit]
    digits = 4 if (np.abs(shown[:, :4]) < 2).all() else 1  # Coordinates in 0..1 need more.
    columns = {
        name: [f"{value:.{decimals}f}" for value in values]
        for name, values, decimals in zip(image.columns[:6], shown.T[:6], [digits] * 4 + [3, 0], strict=True)
    }
    if image.names:
        columns["name"] = [image.class_name(values) for values in shown]
    if image.rotated:
        columns["angle"] = [f"{angle:.3f}" for angle in shown[:, -1]]
    if image.keypoints is not None:
        columns["keypoints"] = [f"{len(_visible(points))} of {len(points)}" for points in image.keypoints[:limit]]
    if image.masks is not None:
        columns["mask pixels"] = [f"{area:,}" for area in image.masks.areas()[:limit]]
    return columns | {"row": list(map(str, image.rows[:limit]))}


def _visible(points: np.ndarray) -> np.ndarray:
    """The x and y of those of one detection's keypoints that the model is sure of."""
    return points[(points[:, 2:] >= VISIBLE_CONFIDENCE).all(axis=1), :2]


def plot(path: Path, panels: Sequence[Panel]) -> None:
    """One panel per image: its picture, its candidates in grey, and its detections coloured by class."""
    from matplotlib.figure import Figure

    columns = max(1, math.ceil(len(panels) ** 0.5))
    lines = max(1, math.ceil(len(panels) / columns))
    figure = Figure((7 * columns, 7 * lines), layout="constrained")
    for position, panel in enumerate(panels):
        _draw(figure.add_subplot(lines, columns, position + 1, aspect="equal"), panel)
    with writing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower() or "png")


def _draw(axes: Axes, panel: Panel) -> None:
    from matplotlib.collections import PolyCollection

    image = panel.image
    found, kept = (rows[np.isfinite(rows[:, :4]).all(axis=1)] for rows in (panel.candidates, image.detections))
    if panel.picture and image.size:
        _show(axes, _thinned(read_picture(panel.picture)), image.size)
    if image.masks is not None:
        _show(axes, _mask_layer(image), image.masks.size)

    def outline(rows: np.ndarray, **style: Any) -> None:
        axes.add_collection(PolyCollection(list(_outlines(rows, image.rotated)), facecolors="none", **style))

    opacity = SOLID_CANDIDATES / max(len(found), SOLID_CANDIDATES) if panel.picture else None
    outline(found, edgecolors="0.8", linewidths=0.4, alpha=opacity)
    outline(kept, edgecolors=list(map(_colour, kept)), linewidths=1.5 if len(kept) <= LABELLED_BOXES else 0.6)
    if image.keypoints is not None:
        for values, points in zip(image.detections, image.keypoints, strict=True):
            x, y = _visible(points).T
            axes.scatter(x, y, s=16, color=_colour(values), edgecolors="white", linewidths=0.7, zorder=3)
    if len(kept) <= LABELLED_BOXES:
        _label(axes, kept, image)

    if image.size:
        axes.set(xlim=(0, image.size[1]), ylim=(image.size[0], 0))
    else:
        axes.autoscale_view()
        axes.yaxis.set_inverted(True)
    heading = title(image._replace(file=Path(image.file).name, other_files=()))
    axes.set_title(f"{heading} from {len(found):,} candidates", parse_math=False)


def _colour(values: np.ndarray) -> str:
    return f"C{values[5] % 10:.0f}"


def _outlines(rows: np.ndarray, rotated: bool) -> np.ndarray:
    """(n, 4, 2): the corners of each box."""
    if not rotated:
        return rows[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    offsets = (rows[:, None, 2:4] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ [0.5, 0.5j] * np.exp(1j * rows[:, -1:])
    return rows[:, None, :2] + np.stack([offsets.real, offsets.imag], axis=2)


def _label(axes: Axes, kept: np.ndarray, image: Image) -> None:
    """With a picture's size, labels are filled, to be legible on any picture, and the best lies on top."""
    for values in kept[::-1] if image.size else kept:
        x, y = values[:2]
        style: dict[str, Any] = {"color": _colour(values), "va": "bottom"}
        if image.size:
            style = {"color": "white", "size": 9, "clip_on": True}
            style["bbox"] = {"facecolor": _colour(values), "edgecolor": "none", "pad": 1}
            style["va"] = "bottom" if y > LABEL_HEIGHT * max(image.size) else "top"
            style["ha"] = "left" if image.size[1] - x > LABEL_WIDTH * max(image.size) else "right"
        axes.text(x, y, f"{image.class_name(values)[:LONGEST_LABEL]}: {values[4]:.2f}", parse_math=False, **style)


def _mask_layer(image: Image) -> np.ndarray:
    """RGBA. Where masks overlap, the better detection's shows."""
    from matplotlib.colors import to_rgba

    assert image.masks is not None
    layer = _thinned(np.zeros((*image.masks.size, 4), np.uint8))
    for values, mask in zip(image.detections, image.masks, strict=True):
        layer[_thinned(mask) & (layer[..., 3] == 0)] = np.multiply(to_rgba(_colour(values), MASK_OPACITY), 255)
    return layer


def _thinned(pixels: np.ndarray) -> np.ndarray:
    step = math.ceil(max(pixels.shape[:2]) / LONGEST_DRAWN_SIDE)
    return pixels[::step, ::step].copy()


def _show(axes: Axes, pixels: np.ndarray, size: tuple[int, int]) -> None:
    axes.imshow(pixels, extent=(0, size[1], size[0], 0))
