"""The caller's arrays (NumPy, torch or CuPy) on their way to a backend and back.

No framework is imported to recognise its arrays: whoever holds one has imported it already.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")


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
        return "cpu" if array.is_cpu else array.device.type
    return "cuda" if framework == "cupy" else "cpu"


_DTYPE_NAMES: dict[Any, str] = {}


def dtype_name(array: Any) -> str:
    """The dtype as NumPy spells it, for any framework. Cached: NumPy takes microseconds to build a name."""
    dtype = array.dtype
    if dtype not in _DTYPE_NAMES:
        _DTYPE_NAMES[dtype] = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return _DTYPE_NAMES[dtype]


def floats(name: str, array: Any) -> Any:
    """`accept`, for an argument that must be floating point."""
    array = accept(array)
    if dtype_name(array) not in FLOATS:
        raise TypeError(
            f"{name} must be {', '.join(FLOATS[:-1])} or float64, got {dtype_name(array)}; "
            "convert it to float32 (a quantised output needs its scale and zero point applied)"
        )
    return array


def widen(array: Any) -> Any:
    """Half precision as float32 (rule 1); any other array as it is."""
    if dtype_name(array) not in ("float16", "bfloat16"):
        return array
    return array.float() if kind(array) == "torch" else array.astype(np.float32)


def to_numpy(array: Any) -> np.ndarray:
    """`array` in native byte order and at least single precision. A CPU tensor shares its memory."""
    framework = kind(array)
    array = widen(array)
    if framework == "torch":
        return array.numpy() if array.is_cpu and not array.requires_grad else array.numpy(force=True)
    if framework == "cupy":
        return array.get()
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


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


def concatenate(first: Any, second: np.ndarray, axis: int) -> Any:
    """`first` followed by `second`, where `first` lives."""
    return sys.modules[kind(first)].concatenate([first, like(second, first)], axis)
