"""The flags that say which picture each image of the outputs came from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from nmsref.cli import shared
from nmsref.heads.resize import RESIZES
from nmsref.io.pictures import read_picture

_PANEL = "Results in the picture's pixels"
ImageSizes = Annotated[
    list[str] | None,
    Option(help="Height x width, as 1080x1920. Give one, or one for each image.", rich_help_panel=_PANEL),
]
ImagePaths = Annotated[
    list[Path] | None,
    Option(help="The picture, for its size and for --plot. Repeat for each image.", rich_help_panel=_PANEL),
]
Resize = Annotated[
    str | None, Option(help=f"One of {', '.join(RESIZES)}.", show_default=RESIZES[0], rich_help_panel=_PANEL)
]


class Pictures:
    """Hands out `--image` and `--image-size` to the images of the inputs, in order."""

    def __init__(self, paths: Sequence[Path], sizes: Sequence[str]) -> None:
        given = [shared.parse_size("--image-size", size) for size in sizes]
        own = [(picture.shape[0], picture.shape[1]) for picture in map(read_picture, paths)]
        if paths and len(given) == 1:
            given *= len(paths)
        if paths and given and len(given) != len(paths):
            raise ValueError(f"there are {len(given)} --image-size for {len(paths)} --image; give one, or one for each")
        for path, (height, width), size in zip(paths, own, given, strict=False):
            if size == (width, height) and height != width:
                raise ValueError(f"--image-size is height x width, and {path} is {height}x{width}; swap or omit it")
        self._paths, self._sizes = paths, given or own
        self._flag = "--image" if paths else "--image-size"
        self._one_each = bool(paths) or len(given) > 1
        self._taken = 0

    def take(self, images: int) -> tuple[list[tuple[int, int]], list[Path | None]]:
        """The sizes, if there are any, and the picture of each of the next images."""
        if not self._one_each:
            return self._sizes * images, [None] * images
        span = slice(self._taken, self._taken + images)
        self._taken += images
        if self._taken > len(self._sizes):
            raise self._mismatch(f"at least {self._taken}")
        return self._sizes[span], [*self._paths[span]] if self._paths else [None] * images

    def skip(self, inputs: int) -> None:
        """Pass over one of `inputs` that could not be read. Its images can be counted only if each has one."""
        if self._one_each and len(self._sizes) != inputs:
            raise ValueError(f"without that input, there is no telling which image each {self._flag} is for")
        self.take(1)

    def check_all_taken(self) -> None:
        if self._one_each and self._taken < len(self._sizes):
            raise self._mismatch(str(self._taken))

    def _mismatch(self, images: str) -> ValueError:
        return ValueError(f"give one {self._flag} for each image: there are {len(self._sizes)} for {images}")
