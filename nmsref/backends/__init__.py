"""The backends, each imported on first use."""

from __future__ import annotations

import pkgutil
from functools import cache
from typing import NamedTuple

from nmsref.backends.base import Backend
from nmsref.errors import BackendError

__all__ = ["Backend", "Entry", "entries", "load"]


class Entry(NamedTuple):
    """Where a backend lives, and what `nmsref backends` says about it."""

    path: str
    summary: str
    extra: str | None = None


BUILT_IN = {
    "numba": Entry("nmsref.backends.cpu:NumbaBackend", "vectorised CPU kernels"),
    "torch": Entry("nmsref.backends.torch:TorchBackend", "torch ops and torchvision.ops.nms, on any device", "torch"),
    "reference": Entry("nmsref.backends.reference:ReferenceBackend", "the rules in plain NumPy; slow"),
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
