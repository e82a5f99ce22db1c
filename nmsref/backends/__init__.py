"""The backends, each imported on first use."""

from __future__ import annotations

import pkgutil
from functools import cache
from typing import NamedTuple

from nmsref.backends.base import Backend
from nmsref.errors import BackendError

__all__ = ["Backend", "Entry", "entries", "load", "problem"]


class Entry(NamedTuple):
    """Where a backend lives, and what `nmsref backends` says about it."""

    path: str
    summary: str
    extra: str | None = None


BUILT_IN = {
    "numba": Entry("nmsref.backends.cpu:NumbaBackend", "vectorised CPU kernels"),
    "cuda": Entry("nmsref.backends.cuda:CudaBackend", "NVIDIA GPU kernels; not float64", "cuda"),
    "torch": Entry("nmsref.backends.torch:TorchBackend", "plain torch operations, any device", "torch"),
    "onnxruntime": Entry(
        "nmsref.backends.onnxruntime:OnnxRuntimeBackend", "NumPy and ONNX Runtime; not float64", "onnx"
    ),
    "opencv": Entry("nmsref.backends.opencv:OpenCVBackend", "NumPy and cv2.dnn.NMSBoxes", "opencv"),
    "reference": Entry("nmsref.backends.reference:ReferenceBackend", "the rules in plain NumPy, slow"),
}


def entries() -> dict[str, Entry]:
    """Every backend by name: the built-in ones, then those in the `nmsref.backends` entry point group."""
    from importlib.metadata import entry_points

    plug_ins = entry_points(group="nmsref.backends")
    return BUILT_IN | {point.name: Entry(point.value, "plug-in") for point in plug_ins if point.name not in BUILT_IN}


@cache
def load(name: str) -> Backend:
    """The backend of this name, or a `BackendError` that says why it cannot run."""
    entry = BUILT_IN.get(name) or entries().get(name)
    if entry is None:
        raise ValueError(f"unknown backend {name!r}: choose from auto, {', '.join(entries())}")
    try:
        return pkgutil.resolve_name(entry.path)()
    except ImportError as error:
        remedy = f"; install nmsref with its [{entry.extra}] extra" if entry.extra else ""
        raise BackendError(f"backend {name!r} cannot be imported ({error}){remedy}") from error


def problem(name: str) -> str | None:
    """Why this backend cannot run here, or None if it can."""
    try:
        load(name)
    except BackendError as error:
        return str(error)
    except Exception as error:  # A broken plug-in must not hide the others.
        return f"backend {name!r} failed to load: {error!r}"
    return None
