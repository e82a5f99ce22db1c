"""Reading several tensors as the outputs of one model, in their stored types. docs/files.md has the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nmsref import arrays
from nmsref.io import tensors

Shape = tuple[int, ...]

MOST_OUTPUTS = 32
"""Rockchip's segmentation models have 13."""


class Declared(NamedTuple):
    """What a model file says of one of its outputs."""

    shape: Shape | None
    """None if it is not fixed."""
    dtype: str


class _Stored(NamedTuple):
    path: Path
    key: str
    """Empty in a format that has no keys."""

    @property
    def name(self) -> str:
        return self.key or self.path.stem


@dataclass(frozen=True)
class Reader:
    """What the user says about their files."""

    several: bool
    """Whether an input may have more than one tensor."""
    keys: Sequence[str] = ()
    shapes: Sequence[Shape] = ()
    dtype: str | None = None
    model: Mapping[str, Declared] = field(default_factory=dict)
    """The model's outputs by name, in its order."""

    def inputs(self, paths: Sequence[Path], fits: Callable[[list[Shape]], bool]) -> list[Sequence[Path]]:
        """The files of each input. `fits` says whether tensors of some shapes are all of a model's outputs."""
        count = self._files_per_input(paths, fits) if self.several and len(paths) > 1 else 1
        if len(paths) % count:
            raise ValueError(
                f"the model has {count} outputs, one to a file, but there are {len(paths)} files; give {count} for "
                "each input, or save each input's outputs in one .npz"
            )
        return [paths[start : start + count] for start in range(0, len(paths), count)]

    def read(self, paths: Sequence[Path]) -> list[np.ndarray]:
        """The tensors of one input. A flat one is given its shape."""
        stored: dict[_Stored, Callable[[], np.ndarray]] = {}
        for path in paths:
            with _naming(path):
                stored |= {_Stored(path, key): read for key, read in self._chosen(path).items()}
        order = list(stored)
        if sorted(each.name for each in order) == sorted(self.model):
            order.sort(key=lambda each: list(self.model).index(each.name))
        if self.shapes and len(self.shapes) != len(order):
            raise ValueError(f"give one --shape for each output: there are {len(self.shapes)} for {len(order)}")

        declared = list(self.model.values()) if len(self.model) == len(order) else []
        if self.model and not declared and not self.shapes and any(map(tensors.is_raw, paths)):
            raise ValueError(f"give a file for each of the model's {len(self.model)} outputs, or each one's --shape")
        outputs = []
        for place, each in enumerate(order):
            shape = self.shapes[place] if self.shapes else declared[place].shape if declared else None
            with _naming(each.path):
                if declared and not self.dtype and tensors.is_raw(each.path):
                    values = tensors.open_tensors(each.path, self._source(declared[place].dtype))[""]()
                else:
                    values = stored[each]()
                outputs.append(arrays.on_host(tensors.unflattened(values, shape)))
        return outputs

    def _source(self, dtype: str | None) -> tensors.Source:
        return tensors.Source(shape=self.shapes[0] if self.shapes else None, dtype=dtype)

    def _chosen(self, path: Path) -> tensors.Tensors:
        held = tensors.open_tensors(path, self._source(self.dtype))
        if not held:
            raise ValueError("it holds no tensor")
        if list(held) == [""]:
            return held
        if missing := [key for key in self.keys if key not in held]:
            raise ValueError(f"it holds {tensors.listed(held)}, and no {missing[0]}; check --key")
        if self.keys:
            return {key: held[key] for key in self.keys}
        if self.model and held.keys() >= self.model.keys():
            return {key: held[key] for key in self.model}
        if not self.several:
            key = tensors.chosen_key(held, None)
            return {key: held[key]}
        if len(held) > MOST_OUTPUTS:
            raise ValueError(f"it holds {len(held)} tensors; name each output of the model with --key")
        return held

    def _files_per_input(self, paths: Sequence[Path], fits: Callable[[list[Shape]], bool]) -> int:
        """The fewest that fit, and after which the shapes start again."""
        shapes: list[Shape] = []
        for path in paths[: MOST_OUTPUTS + 1]:
            shapes.append(())
            with suppress(ValueError, TypeError, OSError):  # It is reported when its turn comes.
                held = self._chosen(path)
                if len(held) > 1:
                    return 1
                [read] = held.values()
                shapes[-1] = read().shape
        if self.shapes or self.model:
            return len(self.shapes or self.model)

        ends = [count for count in range(1, len(shapes)) if shapes[count][1:] == shapes[0][1:]] + [len(shapes)]
        fitting = (count for count in ends if fits(shapes[:count]))
        # If none fits, the error is clearest for what is most like one input.
        likely = (count for count in ends if len(set(shapes[:count])) > 1)
        return next(fitting, None) or next(likely, 1)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
