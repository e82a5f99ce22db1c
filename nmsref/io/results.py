"""Finding, in a folder, the results that were saved for an input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nmsref.io import tensors
from nmsref.io.detections import Saved, base_name, read_detections


class ResultFolder:
    """Pictures, and whatever else is not in a known format, are passed over."""

    def __init__(self, folder: Path) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in tensors.files_in(folder):
            self._by_stem[path.stem].append(path)

    def named(self, stem: str) -> list[Path]:
        return self._by_stem.get(stem, [])

    def results_for(self, source: Path, by_stem: bool, count: int, width: int) -> list[np.ndarray] | None:
        """The rows for each image of a.npy, from a.npy.csv or a.csv. Without `by_stem`, there is also an a.npz."""
        paths = self.named(source.name) or [path for path in self.named(source.stem) if not path.samefile(source)]
        if not by_stem and paths and not self.named(source.name):
            alike = [path for path in paths if path.name == source.name]
            if not alike:
                wanted = f"{source.name}{paths[0].suffix}"
                raise ValueError(f"{paths[0]} could be for {source} or for its namesake; call it {wanted}")
            paths = alike
        return agreed(paths, width, lambda saved: saved.images(source, count, {base_name(source)}))


def agreed(
    paths: list[Path], width: int, choose: Callable[[Saved], list[np.ndarray] | None]
) -> list[np.ndarray] | None:
    """What `choose` takes from the files, which must hold the same results if there are several."""
    found = [choose(read_detections(path, width)) for path in paths]
    for path, other in zip(paths[1:], found[1:], strict=True):
        pairs = zip(found[0] or (), other or (), strict=False)
        if not all(np.array_equal(a.ravel(), b.ravel(), equal_nan=True) for a, b in pairs):
            raise ValueError(f"{paths[0]} and {path} hold different results for one input; move one away")
    return next(filter(None, found), None)
