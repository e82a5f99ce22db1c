"""The caller's arrays (NumPy, torch or CuPy) on their way to a backend and back.

No framework is imported to recognise its arrays: whoever holds one has imported it already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from nmsref.errors import MisreadError


class Tensor(Protocol):
    """A torch tensor, for type checkers that have no torch."""

    def data_ptr(self) -> int: ...


TensorT = TypeVar("TensorT", bound=Tensor)
NumpyLike = np.ndarray | Sequence[np.ndarray] | Sequence[Sequence[Any]]
"""What gives NumPy results."""
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]

FLOATS = ("float16", "bfloat16", "float32", "float64")

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""NumPy has no bfloat16, so the view of such a tensor has this type."""


def kind(array: Any) -> str:
    """Which framework holds `array`: "torch", "cupy", or else "numpy"."""
    array_type: type = type(array)
    return _kind_of(array_type)


@cache
def _kind_of(array_type: type) -> str:
    for framework, name in [("torch", "Tensor"), ("cupy", "ndarray")]:
        if issubclass(array_type, getattr(sys.modules.get(framework), name, ())):
            return framework
    return "numpy"


def recorded(*inputs: Any) -> bool:
    """Whether torch is tracing, compiling or exporting any of these, so that its values must not be used.

    torch.compile reads this function too, so it avoids `kind` and its cache.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    for array in inputs:
        if isinstance(array, torch.Tensor):
            break
    else:
        return False
    if torch.compiler.is_dynamo_compiling() or torch._C._is_tracing():
        return True
    if (torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()) and _in_recording_mode(torch):
        return True
    return type(array) is not torch.Tensor and isinstance(array, torch._subclasses.FakeTensor)


def _in_recording_mode(torch: Any) -> bool:
    """Whether one of the active modes is that of torch.export or make_fx. Others, such as profilers, only watch."""
    proxy, fake = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE
    if torch._C._get_dispatch_mode(proxy) is not None or torch._C._get_dispatch_mode(fake) is not None:
        return True
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def signature(array: Any) -> tuple[Any, ...]:
    """All that a call prepared for `array` may rely on: its type, device, dtype, shape and strides."""
    array_type: type = type(array)
    if array_type is np.ndarray:
        return array.dtype, array.shape, array.strides
    framework = _kind_of(array_type)
    if framework == "torch":
        # A view that is still to be negated reaches NumPy as a copy, with other strides.
        return array_type, array.device, array.dtype, array.shape, array.stride(), array.is_neg()
    return array_type, array.device.id if framework == "cupy" else None, array.dtype, array.shape, array.strides


def view(array: Any) -> np.ndarray | None:
    """The NumPy view of a CPU tensor, if it has one."""
    if kind(array) == "torch" and array.is_cpu:
        try:
            return array.numpy()
        except (TypeError, RuntimeError):  # It is bfloat16, or carries a gradient.
            pass
    return None


def accept(array: Any) -> Any:
    """A tensor or CuPy array as it is; anything else through `np.asarray`."""
    return np.asarray(array) if kind(array) == "numpy" else array


def device(array: Any) -> str:
    """The type of device that holds `array`: "cpu", "cuda", "mps" and so on."""
    framework = kind(array)
    if framework == "torch":
        if array.is_cuda:  # The two flags are far quicker to read than `device.type`.
            return "cuda"
        return "cpu" if array.is_cpu else array.device.type
    return "cuda" if framework == "cupy" else "cpu"


_DTYPE_NAMES: dict[Any, str] = {BFLOAT16: "bfloat16"}


def dtype_name(array: Any) -> str:
    """The dtype as NumPy spells it, for any framework. Cached: NumPy takes microseconds to build a name."""
    dtype = array.dtype
    if dtype not in _DTYPE_NAMES:
        _DTYPE_NAMES[dtype] = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return _DTYPE_NAMES[dtype]


def floats(name: str, array: Any) -> Any:
    """`accept`, for an argument that must be floating point. Python's integers have no dtype, and count as floats."""
    given, array = array, accept(array)
    if dtype_name(array) not in FLOATS and _holds_python_numbers(given):
        return np.asarray(given, np.float64)
    if dtype_name(array) not in FLOATS:
        raise TypeError(
            f"{name} must be {', '.join(FLOATS[:-1])} or float64, got {dtype_name(array)}; "
            "convert it to float32 (a quantised output needs its scale and zero point applied)"
        )
    return array


def _holds_python_numbers(given: Any) -> bool:
    if isinstance(given, (list, tuple, range)):
        return all(map(_holds_python_numbers, given))
    return type(given) in (int, float)


def prediction_in(given: Sequence[Any]) -> Any:
    """The first of a model's outputs, or a nested list of numbers as an array."""
    if not given or not hasattr(given[0], "shape"):
        return floats("prediction", given)
    for other in given[1:]:
        if hasattr(other, "shape") and len(other.shape) == len(given[0].shape) == 3:
            raise MisreadError(
                f"prediction is a list of {len(given)} outputs, and only the first would be used. If they are the "
                "rows of each stride, concatenate them; if they are undecoded, or boxes and scores, use a "
                "Postprocessor whose Head has their layout; or else pass prediction[0]"
            )
    return given[0]


def widen(array: Any) -> Any:
    """Half precision as float32 (rule 1); any other array as it is."""
    if dtype_name(array) not in ("float16", "bfloat16"):
        return array
    if kind(array) == "torch":
        return array.float()
    if array.dtype == BFLOAT16:
        return (array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32)


def item(array: Any, index: tuple[int, ...]) -> float:
    """One value, as Python's own number."""
    if type(array) is np.ndarray and array.dtype is not BFLOAT16:
        return array.item(index)
    return widen(array[(*index, None)]).item()


def to_int64(array: Any) -> Any:
    """Floats without their fractions. NaN and numbers out of range become any integer."""
    if kind(array) == "torch":
        return array.long()
    with np.errstate(invalid="ignore"):
        return array.astype(np.int64)


def detach(array: Any) -> Any:
    """A tensor without its gradient; any other array as it is."""
    return array.detach() if kind(array) == "torch" else array


def to_numpy(array: Any) -> np.ndarray:
    """`array` in native byte order and at least single precision. A CPU tensor shares its memory."""
    return on_host(widen(array))


def on_host(array: Any) -> np.ndarray:
    """`array` in native byte order, and in its own type however narrow. A CPU tensor shares its memory."""
    array_type: type = type(array)
    framework = _kind_of(array_type)
    if framework == "torch":
        if array.dtype is sys.modules["torch"].bfloat16:
            return array.detach().view(sys.modules["torch"].int16).numpy(force=True).view(BFLOAT16)
        try:
            return array.numpy()
        except (TypeError, RuntimeError):  # It is on another device, or carries a gradient.
            return array.numpy(force=True)
    if framework == "cupy":
        return array.get()
    return np.asarray(array) if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def convert(array: Any, wanted: str) -> Any:
    """`array` as a backend wants it: see `Backend.arrays`."""
    if wanted == "numpy":
        return to_numpy(array)
    if wanted == "any":
        return array
    torch = sys.modules["torch"]
    if kind(array) == "numpy":
        # torch refuses negative strides and warns about read-only memory.
        return torch.from_numpy(np.require(to_numpy(array), requirements=["C", "W", "A"]))
    return widen(array.detach() if kind(array) == "torch" else torch.from_dlpack(array))


def like(result: Any, original: Any) -> Any:
    """`result` in the framework, and on the device, of `original`."""
    if type(result) is type(original):
        return result
    framework = kind(original)
    if kind(result) == framework:
        return result
    if framework == "numpy":
        return to_numpy(result)
    if framework == "cupy":
        with original.device:
            return sys.modules["cupy"].asarray(result)
    tensor = sys.modules["torch"].from_numpy(result)
    return tensor if original.is_cpu else tensor.to(original.device)


def converter_to(original: Any) -> Callable[[np.ndarray], Any]:
    """`like` for NumPy results, prepared once. It does not keep `original` alive."""
    framework = kind(original)
    if framework == "numpy":
        return np.asarray
    if framework == "torch" and original.is_cpu:
        return sys.modules["torch"].from_numpy
    if framework == "torch":
        return partial(sys.modules["torch"].as_tensor, device=original.device)
    with original.device:
        return partial(like, original=sys.modules["cupy"].empty(0))


def concatenate(first: Any, second: np.ndarray, axis: int) -> Any:
    """`first` followed by `second`, where `first` lives."""
    return sys.modules[kind(first)].concatenate([first, like(second, first)], axis)
