"""An ONNX graph as a port, run by ONNX Runtime. docs/porting.md lists the inputs and outputs that are understood."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nmsref.backends import onnx_graph
from nmsref.heads.onnx_file import OWN_METADATA
from nmsref.options import PROFILES
from nmsref.ports.levels import BOXES, HEAD, Offer
from nmsref.ports.signatures import Way

FREE_AXIS = 12_000
"""The size given to an axis that the graph leaves open, if it fixes another."""
_SCALARS = {"conf_thres": "conf|score", "iou_thres": "iou|nms", "max_det": "max|top"}
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_TYPES |= {"tensor(int64)": np.int64, "tensor(int32)": np.int32}  # type: ignore[dict-item]


def load(path: Path) -> Way:
    """What the graph offers, and how to call it."""
    session = onnx_graph.session(str(path.resolve(strict=True)))
    inputs = session.get_inputs()
    takes_boxes = inputs[0].shape[-1:] == [4]
    if not takes_boxes and len(inputs[0].shape) != 3:
        raise ValueError(
            f"the first input has shape {inputs[0].shape}; cut the graph so that it starts at the head's output"
        )
    level = BOXES if takes_boxes else HEAD
    meanings = ["boxes", "scores"] if takes_boxes else ["prediction"]
    for each in inputs[len(meanings) :]:
        meaning = next((option for option, pattern in _SCALARS.items() if re.search(pattern, each.name.lower())), None)
        if meaning is None:
            raise ValueError(
                f"nothing is known to pass as the input {each.name!r}; name it after {', '.join(_SCALARS)}"
            )
        meanings.append(meaning)

    images, *sizes = (size if isinstance(size, int) else None for size in inputs[0].shape)
    options = [each for each in meanings if each in level.parameters]
    supports = (*options, *(level.always if images != 1 else ()))
    baked_in: dict[str, Any] = {}
    if not takes_boxes and any(sizes):
        baked_in["shape"] = (images or 1, *(size or FREE_AXIS for size in sizes))
    if recorded := session.get_modelmeta().custom_metadata_map.get(OWN_METADATA):
        baked_in |= _baked_in(json.loads(recorded))

    def call(settings: Mapping[str, Any], *arrays: np.ndarray) -> Any:
        arguments = {"max_det": 1 << 30, "conf_thres": -np.inf, **settings} | dict(zip(meanings, arrays, strict=False))
        feed = {}
        for each, meaning in zip(inputs, meanings, strict=True):
            value = np.asarray(arguments[meaning], _TYPES[each.type])
            feed[each.name] = value.reshape((1,) * (len(each.shape) - value.ndim) + value.shape)
        outputs = session.run(None, feed)
        if takes_boxes:
            return outputs[0][:, -1] if outputs[0].ndim == 2 else outputs[0]
        return _per_image(outputs, len(arguments["prediction"]))

    return Way(Offer(level, supports, baked_in), lambda settings: partial(call, settings))


def _baked_in(options: dict[str, Any]) -> dict[str, Any]:
    """What `nmsref export` recorded, as fields of a `Setup`."""
    if options["nm"] or options["classes"] is not None:
        raise ValueError("the cases do not cover a graph with extra columns or a class filter; export it without them")
    departures = options["class_offset"], options["yolov5_quirks"]
    profile = next(name for name, each in PROFILES.items() if (each.class_offset, each.yolov5_quirks) == departures)
    names = ("layout", "conf_thres", "iou_thres", "agnostic", "multi_label", "max_det", "max_nms")
    return {name: options[name] for name in names} | {"profile": profile}


def _per_image(outputs: list[np.ndarray], images: int) -> list[np.ndarray]:
    rows = next(each for each in outputs if each.dtype.kind == "f")
    numbers = next((each.ravel() for each in outputs if each.dtype.kind == "i"), None)
    if rows.ndim == 3:
        return list(rows) if numbers is None else [each[:count] for each, count in zip(rows, numbers, strict=True)]
    if numbers is None and rows.shape[1] == 7:
        numbers, rows = rows[:, 0], rows[:, 1:]
    return [rows] if numbers is None else [rows[numbers == image] for image in range(images)]
