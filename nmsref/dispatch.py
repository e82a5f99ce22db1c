"""Which backend runs a call, and the one cache of prepared calls.

The kernels take microseconds, so a call is checked and prepared once for its kind of arrays and its settings.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from nmsref import arrays, backends
from nmsref.backends.base import Runner, Task
from nmsref.checks import plain
from nmsref.errors import BackendError
from nmsref.heads.head import Head
from nmsref.heads.layouts import other_input_size
from nmsref.heads.misread import Guard, check_shape
from nmsref.options import Options, as_asked, by_name, complete, resolve

if TYPE_CHECKING:
    from nmsref.backends.cpu import NumbaBackend

MOST_PREPARED = 256
"""The entries of the cache. A call takes one or two for each shape of input."""

_NUMBERS = frozenset({float, int, np.float32, np.float64, np.int32, np.int64})
_UNCHANGING = _NUMBERS | {bool, str, bytes, type, type(None)}

_KNOWN_BOXES = [[0, 0, 11.9, 58.6], [0, 0, 5.95, 58.6], [0, 0, 11, 58.6], [90, 90, 99, 99]]
_KNOWN_SCORES, _KNOWN_THRESHOLD, _KNOWN_ANSWER = [0.9, 0.8, 0.7, 0.95], 0.5, [3, 0, 1]
"""Box 1 is on the threshold, and is lost if the IoU's arithmetic is fused."""

_cuda_works: dict[tuple[str, int], bool] = {}
"""By framework and GPU."""
_proving = threading.Lock()


class Prepared(NamedTuple):
    runner: Runner
    task: Task
    backend: str
    other_input: str | None = None
    """Why a Head's `input_size` cannot be right, which matters only for undoing a resize."""


@lru_cache(MOST_PREPARED, typed=True)
def _slot(*key: Hashable, **named: Hashable) -> list[Prepared]:
    """The same list for the same key. It is empty until a call has been prepared."""
    return []


def for_prediction(
    prediction: Any, backend: str, by_position: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Prepared:
    """For a call of `non_max_suppression` with these options."""
    signature, key, named = arrays.signature(prediction), (backend, *by_position), keywords
    try:
        slot = _slot(signature, *key, **named)
    except TypeError:  # A list or an array is among them.
        key, named = tuple(map(_frozen, key)), {name: _frozen(value) for name, value in keywords.items()}
        slot = _slot(signature, *key, **named)
    if slot:
        return slot[0]
    given = by_name(by_position, keywords)
    options = resolve(arrays.floats("prediction", prediction).shape, **given)
    layout_stated = given.get("layout") is not None or options.layout != Options().layout  # A profile may state it.
    prepared = _for_options(prediction, plain(backend), options, layout_stated)
    if _cannot_change((*key, *named.values())):
        slot.append(prepared)
    return prepared


def for_options(prediction: Any, like: Prepared) -> Prepared:
    """The same call, on a prediction with other numbers of images or rows."""
    return _for_options(prediction, like.backend, like.task.options, like.task.guard is None or like.task.guard.stated)


def _for_options(prediction: Any, backend: str, options: Options, layout_stated: bool) -> Prepared:
    slot = _slot(arrays.signature(prediction), backend, options, layout_stated)
    if not slot:
        reading = options.reading(prediction.shape)
        guard = None
        if options.check_head:
            check_shape(prediction.shape, reading, options.layout, layout_stated)
            guard = Guard(reading, has_head=False, stated=layout_stated)
        slot.append(_prepare([prediction], backend, Task(reading, options, guard)))
    return slot[0]


def for_head(outputs: Sequence[Any], backend: str, head: Head, options: Options, description: str) -> Prepared:
    """For a call of a `Postprocessor`. Its `description` stands for the other arguments, and is quicker to look up."""
    slot = _slot(description, *map(arrays.signature, outputs))
    if not slot:
        places = {(arrays.kind(output), str(getattr(output, "device", "cpu"))) for output in outputs}
        if len(places) > 1:
            found = " and ".join(f"{kind} on {device}" for kind, device in sorted(places))
            raise ValueError(f"outputs must be of one framework and on one device, got {found}")
        reading = head.read([output.shape for output in outputs], list(map(arrays.dtype_name, outputs)))
        guard = Guard(reading, has_head=True, stated=head.logits is not None) if options.check_head else None
        prepared = _prepare(outputs, backend, Task(reading, complete(options, reading), guard, head.input_size))
        slot.append(prepared._replace(other_input=other_input_size(head, reading)))
    return slot[0]


def _prepare(outputs: Sequence[Any], backend: str, task: Task) -> Prepared:
    return Prepared(choose(backend, task.options.features, *outputs).prepare(outputs, task), task, backend)


def _frozen(value: Any) -> Hashable:
    """Plain numbers in a list, a dict or an array, as a tuple. Any other collection becomes `NotImplemented`.

    That counts as something that can change, so no call is remembered under it.
    """
    if type(value) in _UNCHANGING:
        return value
    if type(value) is dict:
        return dict, _frozen(list(value)), _frozen(list(value.values()))
    if type(value) is np.ndarray and value.dtype.kind in "fiu":
        return np.ndarray, value.dtype.str, value.shape, value.tobytes()
    if type(value) in (list, tuple):
        return tuple(value) if _NUMBERS.issuperset(map(type, value)) else tuple(map(_frozen, value))
    return value if _cannot_change(value) else NotImplemented


def _cannot_change(value: Any) -> bool:
    """A tensor can, under the same identity."""
    return all(map(_cannot_change, value)) if isinstance(value, tuple) else type(value) in _UNCHANGING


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
    return chosen if not features or set(features) <= set(chosen.features) else on_cpu()


@cache
def on_cpu() -> NumbaBackend:
    """What "auto" comes to for NumPy arrays."""
    return cast("NumbaBackend", backends.load("numba"))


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
