"""From the name of a target to something that can be called. This runs in the child."""

from __future__ import annotations

import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nmsref
from nmsref import backends
from nmsref.conformance.ports import libraries
from nmsref.options import FEATURES

HEAD_OPTIONS = {
    "conf_thres": r"(conf|confidence|score|obj)(_?thr\w*)?|min_(conf|score)\w*",
    "iou_thres": r"(iou|nms|nms_iou)(_?thr\w*)?|overlap_?thr\w*",
    "agnostic": r"(class_)?agnostic(_nms)?",
    "max_det": r"max_(dets?|detections)",
    "nc": r"nc|(num|n)_classes",
    **{name: name for name in ("multi_label", "classes", "labels", "max_nms", "nm", "merge", "layout", "profile")},
    **{name: name for name in ("overlap", "rotated", "soft", "sigma", "class_groups")},
}
BOX_OPTIONS = {
    "iou_thres": r"(iou|nms)(_?thr\w*)?|(overlap_?)?thr\w*",
    "overlap": "overlap",
    "idxs": r"idxs|labels|classes|class_ids|cls",
}
"""For each option, the parameter names that are taken to mean it."""


class Callee(NamedTuple):
    offer: dict[str, Any]
    bind: Callable[[dict[str, Any]], Callable[..., Any]]
    """From the options in `Case.arguments` to a function of the prediction, or of boxes and scores."""
    prepare: Callable[..., tuple[Any, ...]] = lambda *arrays: arrays

    def call(self, arguments: dict[str, Any]) -> Any:
        inputs = [arguments[name] for name in ("prediction", "boxes", "scores") if name in arguments]
        return self.bind(arguments)(*self.prepare(*inputs))


def backend_named(target: str) -> str | None:
    """The backend that a target means. A bare name that is also a library's means the library."""
    name = target.removeprefix("nmsref-")
    return name if target not in libraries.LIBRARIES and name in ("auto", *backends.entries()) else None


def unchecked(backend: str) -> Callable[..., Any]:
    """`non_max_suppression` on a backend, taking any head as it is: some cases look misread on purpose."""
    return partial(nmsref.non_max_suppression, backend=backend, check_head=False)


def resolve(target: str) -> Callee:
    if backend := backend_named(target):
        function = unchecked(backend)
        function(np.zeros((1, 1, 6), np.float32))  # If it cannot run, say so now.
        callee = from_function(function)
        features = FEATURES if backend == "auto" else backends.load(backend).features
        callee.offer["supports"] = (*(each for each in callee.offer["supports"] if each not in FEATURES), *features)
        return callee
    if target in libraries.LIBRARIES:
        library = libraries.LIBRARIES[target]()
        offer, bind, _ = from_function(library.call)
        return Callee(offer | {"layout": library.layout}, bind, library.prepare)
    if target.lower().endswith(".onnx"):
        from nmsref.conformance.ports import onnx_file

        return Callee(*onnx_file.load(Path(target)))
    source, _, name = target.rpartition(":")
    if not source:
        names = ", ".join(dict.fromkeys([*backends.entries(), *libraries.LIBRARIES]))
        raise ValueError(f"name a function as file.py:function or module:function, an .onnx file, or one of {names}")
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return from_function(pkgutil.resolve_name(target))
    path = Path(source).resolve(strict=True)
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    spec: Any = importlib.util.spec_from_file_location(f"port_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return from_function(attrgetter(name)(module))


def from_function(function: Callable[..., Any]) -> Callee:
    """Work out from the signature which level a function is, and which options it names."""
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not parameters:
        raise TypeError("the function names no parameters; wrap it in one that does")
    names = [each.name.lower() for each in parameters]
    second = names[1] if len(names) > 1 else ""
    boxes = re.fullmatch(r"s|\w*(scores?|confs|confidences|probs)", second) or (
        re.search("box", names[0]) and second and "thr" not in second
    )
    level, known = ("boxes", BOX_OPTIONS) if boxes else ("head", HEAD_OPTIONS)

    inputs = ["boxes", "scores"] if boxes else ["prediction"]
    meanings: list[str | None] = [*inputs]
    meanings += [
        next((option for option, pattern in known.items() if re.fullmatch(pattern, name)), None)
        for name in names[len(inputs) :]
    ]
    # A parameter called `overlap` is the measure only if its default is one; otherwise it is a threshold.
    meanings = [
        None if meaning == "overlap" and not isinstance(each.default, str) else meaning
        for each, meaning in zip(parameters, meanings, strict=True)
    ]
    # Whatever they are called, the thresholds come right after the input.
    for position, option in enumerate(["iou_thres"] if boxes else ["conf_thres", "iou_thres"], len(inputs)):
        unnamed = position < len(meanings) and meanings[position] is None and option not in meanings
        if unnamed and (
            parameters[position].default is inspect.Parameter.empty or isinstance(parameters[position].default, float)
        ):
            meanings[position] = option
    for parameter, meaning in zip(parameters, meanings, strict=True):
        if meaning is None and parameter.default is parameter.empty:
            raise TypeError(
                f"nothing is known to pass as {parameter.name!r}; give it a default, or name one of {', '.join(known)}"
            )

    def bind(arguments: dict[str, Any]) -> Callable[..., Any]:
        given = [
            (each, arguments[meaning])
            for each, meaning in zip(parameters, meanings, strict=True)
            if meaning and meaning not in inputs
        ]
        leading = [
            value
            for position, (each, value) in enumerate(given, len(inputs))
            if each is parameters[position] and each.kind is not each.KEYWORD_ONLY
        ]
        named = {each.name: value for each, value in given[len(leading) :]}
        return lambda *arrays: function(*arrays, *leading, **named)

    supports = [meaning for meaning in meanings[len(inputs) :] if meaning] + ["batch"] * (level == "head")
    return Callee({"level": level, "supports": tuple(supports)}, bind)
