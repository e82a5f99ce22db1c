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

HEAD_OPTIONS = {
    "conf_thres": r"(conf|confidence|score|obj)(_?thr\w*)?|min_(conf|score)\w*",
    "iou_thres": r"(iou|nms|overlap|nms_iou)(_?thr\w*)?",
    "agnostic": r"(class_)?agnostic(_nms)?",
    "max_det": r"max_(dets?|detections)",
    **{name: name for name in ("multi_label", "classes", "labels", "max_nms", "nm", "merge", "layout", "profile")},
}
BOX_OPTIONS = {"iou_thres": r"(iou|nms|overlap)(_?thr\w*)?|thr\w*", "idxs": r"idxs|labels|classes|class_ids|cls"}
"""For each option, the parameter names that are taken to mean it."""


class Callee(NamedTuple):
    offer: dict[str, Any]
    call: Callable[[dict[str, Any]], Any]
    """Takes `Case.arguments`."""


def resolve(target: str) -> Callee:
    if target in backends.entries() or target == "auto":
        return _backend(target)
    if target in libraries.LIBRARIES:
        return _library(target)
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


def _library(name: str) -> Callee:
    callee = from_function(libraries.LIBRARIES[name]())
    return callee._replace(offer=callee.offer | ({"layout": "yolov8"} if name == "ultralytics" else {}))


def _backend(name: str) -> Callee:
    callee = from_function(partial(nmsref.non_max_suppression, backend=name))
    try:
        nmsref.non_max_suppression(np.zeros((1, 1, 6), np.float32), backend=name)
        if name not in (*backends.BUILT_IN, "auto"):
            nmsref.non_max_suppression(np.zeros((1, 1, 6), np.float32), merge=True, backend=name)
    except nmsref.BackendError as error:
        if "merge" not in str(error):
            raise
        callee.offer["supports"] = tuple(option for option in callee.offer["supports"] if option != "merge")
    return callee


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

    def call(arguments: dict[str, Any]) -> Any:
        given = [(each, arguments[meaning]) for each, meaning in zip(parameters, meanings, strict=True) if meaning]
        by_position = [value for each, value in given if each.kind is each.POSITIONAL_ONLY]
        return function(
            *by_position, **{each.name: value for each, value in given if each.kind is not each.POSITIONAL_ONLY}
        )

    supports = [meaning for meaning in meanings[len(inputs) :] if meaning] + ["batch"] * (level == "head")
    return Callee({"level": level, "supports": tuple(supports)}, call)
