"""Which backend runs a call."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nmsref import arrays, backends
from nmsref.backends.base import HeadRunner
from nmsref.errors import BackendError
from nmsref.heads.reading import Reading
from nmsref.options import Options, as_asked, plain

if TYPE_CHECKING:
    from nmsref.backends.cuda import CudaBackend

_KNOWN_BOXES = [[0, 0, 11.9, 58.6], [0, 0, 5.95, 58.6], [0, 0, 11, 58.6], [90, 90, 99, 99]]
_KNOWN_SCORES, _KNOWN_THRESHOLD, _KNOWN_ANSWER = [0.9, 0.8, 0.7, 0.95], 0.5, [3, 0, 1]
"""Box 1 is on the threshold, and is lost if the IoU's arithmetic is fused."""

_cuda_works: dict[tuple[str, int], bool] = {}
"""By framework and GPU."""
_proving = threading.Lock()


def choose(name: str, features: tuple[str, ...], *inputs: Any) -> backends.Backend:
    """The backend of this name, or for "auto" the best one that has `features` and takes the inputs."""
    if name != "auto":
        chosen = backends.load(plain(name))
        if lacking := [feature for feature in features if feature not in chosen.features]:
            raise BackendError(
                f"the {name} backend lacks {as_asked(lacking[0])}; the numba backend has it, and 'auto' would use that"
            )
        return chosen
    if (
        arrays.device(inputs[0]) == "cuda"
        and "float64" not in map(arrays.dtype_name, inputs)
        and _trusts_cuda(inputs[0])
    ):
        chosen = backends.load("cuda")
    else:
        chosen = backends.load(_without_cuda(inputs[0]))
    return chosen if not features or set(features) <= set(chosen.features) else backends.load("numba")


def prepare_on_gpu(
    name: str, prediction: Any, options: Options
) -> Callable[[Any, bool], tuple[list[Any], list[Any]]] | None:
    """`run(prediction, return_index)` for arrays like this one, down to the strides, if `cuda` is chosen."""
    chosen = choose(name, options.features, prediction)
    return cast("CudaBackend", chosen).prepare_like(prediction, options) if hasattr(chosen, "prepare_like") else None


def head_runner(
    name: str, outputs: Sequence[Any], reading: Reading, options: Options, input_size: tuple[int, int]
) -> HeadRunner:
    """What runs a head on outputs of the same kind, device, shapes, strides and dtypes as these."""
    return choose(name, options.features, *outputs).prepare_head(outputs, reading, options, input_size)


def _without_cuda(array: Any) -> str:
    return "torch" if arrays.kind(array) == "torch" and not array.is_cpu else "numba"


def _trusts_cuda(array: Any) -> bool:
    """Whether the `cuda` backend works where `array` is. The first time, it is tried there."""
    framework = arrays.kind(array)
    place = framework, array.get_device() if framework == "torch" else array.device.id
    if place not in _cuda_works:
        with _proving:
            if place not in _cuda_works:
                _try_cuda(array, place)
    return _cuda_works[place]


def _try_cuda(array: Any, place: tuple[str, int]) -> None:
    library = sys.modules[place[0]]
    if place[0] == "torch":
        is_amd, capturing = library.version.hip, library.cuda.is_current_stream_capturing()
    else:
        is_amd, capturing = library.cuda.runtime.is_hip, library.cuda.get_current_stream().is_capturing()
    if is_amd:  # ROCm calls its devices "cuda" too.
        _cuda_works[place] = False
        return
    if capturing:
        raise BackendError("nmsref's first call on a GPU waits for it, so make one call before capturing a CUDA graph")
    boxes, scores = (arrays.like(np.array(each, np.float32), array) for each in (_KNOWN_BOXES, _KNOWN_SCORES))
    problem = _known_case_problem(boxes, scores)
    _cuda_works[place] = problem is None
    if problem:
        message = f"nmsref is using its slower {_without_cuda(array)} backend for GPU {place[1]}, because {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _known_case_problem(boxes: Any, scores: Any) -> str | None:
    cure = "install nmsref with the extra, [cuda12] or [cuda13], that matches the CUDA of your torch or CuPy"
    try:
        kept = backends.load("cuda").nms(boxes, scores, _KNOWN_THRESHOLD, None).tolist()
    except BackendError as error:  # It names its own cure.
        return str(error)
    except Exception as error:  # Even importing numba-cuda can fail in many ways.
        return f"the cuda backend failed with {error!r}; {cure}"
    return (
        None if kept == _KNOWN_ANSWER else f"the cuda backend kept {kept} of a known case, not {_KNOWN_ANSWER}; {cure}"
    )
