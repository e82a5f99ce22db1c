"""Which backend runs a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from nmsref import arrays, backends
from nmsref.backends.base import HeadRunner
from nmsref.errors import BackendError
from nmsref.heads.reading import Reading
from nmsref.options import Options


def choose(name: str, features: tuple[str, ...], *inputs: Any) -> backends.Backend:
    """The backend of this name, or for "auto" the best one that has `features` and takes the inputs."""
    if name != "auto":
        chosen = backends.load(name)
        if lacking := [feature for feature in features if feature not in chosen.features]:
            raise BackendError(
                f"the {name} backend lacks {lacking[0]}; the numba backend has it, and 'auto' would use that"
            )
        return chosen
    device = arrays.device(inputs[0])
    if device == "cuda" and "float64" not in map(arrays.dtype_name, inputs) and _cuda_runs():
        chosen = backends.load("cuda")
    else:
        chosen = backends.load("torch" if device != "cpu" and arrays.kind(inputs[0]) == "torch" else "numba")
    return chosen if not features or set(features) <= set(chosen.features) else backends.load("numba")


def prepare_on_gpu(
    name: str, prediction: Any, options: Options
) -> Callable[[Any, bool], tuple[list[Any], list[Any]]] | None:
    """`run(prediction, return_index)` for arrays of this type, device, dtype, shape and strides, if `cuda` runs them."""
    return None


def head_runner(
    name: str, outputs: Sequence[Any], reading: Reading, options: Options, input_size: tuple[int, int]
) -> HeadRunner:
    """What runs a head on outputs of the same kind, device, shapes, strides and dtypes as these."""
    return choose(name, options.features, *outputs).prepare_head(outputs, reading, options, input_size)


@cache
def _cuda_runs() -> bool:
    return backends.problem("cuda") is None
