"""From the name of a target to something that can be called. This runs in the child."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nmsref
from nmsref import backends
from nmsref.options import FEATURES
from nmsref.ports import libraries
from nmsref.ports.files import import_file
from nmsref.ports.signatures import Way, ways_to_call


class Callee(NamedTuple):
    ways: list[Way]
    """The likeliest first."""
    prepare: Callable[..., tuple[Any, ...]] = lambda *arrays: arrays
    """From a level's arrays to the callee's own types."""


def backend_named(target: str) -> str | None:
    """The backend that a target means. A bare name that is also a library's means the library."""
    name = target.removeprefix("nmsref-")
    return name if target not in libraries.LIBRARIES and name in ("auto", *backends.entries()) else None


def unchecked(backend: str) -> Callable[..., Any]:
    """`non_max_suppression` on a backend, taking any head as it is: some cases look misread on purpose."""
    return partial(nmsref.non_max_suppression, backend=backend, check_head=False)


def resolve(target: str) -> Callee:
    if backend := backend_named(target):
        return _backend(backend)
    if target in libraries.LIBRARIES:
        library = libraries.LIBRARIES[target]()
        offer, bind = ways_to_call(library.call)[0]
        return Callee([Way(replace(offer, baked_in={"layout": library.layout}), bind)], library.prepare)
    if target.lower().endswith(".onnx"):
        from nmsref.ports import onnx_file

        return Callee([onnx_file.load(Path(target))])
    source, _, name = target.rpartition(":")
    if not source:
        names = ", ".join(dict.fromkeys([*backends.entries(), *libraries.LIBRARIES]))
        raise ValueError(f"name a function as file.py:function or module:function, an .onnx file, or one of {names}")
    if source.endswith(".py"):
        function = attrgetter(name)(import_file(Path(source).resolve(strict=True)))
    else:
        sys.path.insert(0, str(Path.cwd()))
        function = pkgutil.resolve_name(target)
    return Callee(ways_to_call(function))


def _backend(backend: str) -> Callee:
    function = unchecked(backend)
    function(np.zeros((1, 1, 6), np.float32))  # If it cannot run, say so now.
    offer, bind = ways_to_call(function)[0]
    features = FEATURES if backend == "auto" else backends.load(backend).features
    supports = (*(each for each in offer.supports if each not in FEATURES), *features)
    return Callee([Way(replace(offer, supports=supports), bind)])
