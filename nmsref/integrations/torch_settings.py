"""The settings of a call, as the arguments of a torch operator: a Python literal, and the tensors among them.

A saved graph then holds all that it needs. In the literal, `...` stands for the next tensor, so a threshold or labels
that are tensors stay inputs of the graph. Saved graphs contain this text, so it has a version, which also
covers the operators' schemas.

torch.compile reads the functions that encode, so they keep to simple Python.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from nmsref.heads.resize import Frame
from nmsref.options import Profile, ProfileName

VERSION = 1

_NOT_FINITE = {"inf": "1e999", "-inf": "-1e999", "nan": "'nan'"}
"""Python has no literal for these. No setting may be NaN, and a string is refused as surely."""


def encode(settings: dict[str, Any]) -> tuple[str, list[torch.Tensor]]:
    tensors: list[torch.Tensor] = []
    return _literal((VERSION, settings), tensors), tensors


def decode(text: str, tensors: list[torch.Tensor]) -> dict[str, Any]:
    """The settings, with tuples for lists. Calls share the result, so it must not be changed."""
    return _filled(_parsed(text), iter(tensors)) if tensors else _parsed(text)


def decode_profile(profile: Any) -> ProfileName | Profile:
    return Profile(*profile) if isinstance(profile, tuple) else profile


def encode_image_size(image_size: Any) -> tuple[list[int], Any]:
    """Pairs of whole numbers as one flat list, in which they may be symbols; or else what to put in the settings."""
    per_image = isinstance(image_size, (list, tuple)) and any(isinstance(item, (list, tuple)) for item in image_size)
    each = list(image_size) if per_image else [image_size]
    if all(_is_whole_pair(size) for size in each):
        return [number for size in each for number in size], None
    named = [size._asdict() if isinstance(size, Frame) else size for size in each]
    return [], named if per_image else named[0]


def decode_image_size(sizes: list[int], rest: Any) -> Any:
    return list(zip(sizes[::2], sizes[1::2], strict=True)) if sizes else _with_frames(rest)


def _is_whole_pair(size: Any) -> bool:
    return isinstance(size, (list, tuple)) and len(size) == 2 and all(isinstance(n, (int, torch.SymInt)) for n in size)


def _with_frames(value: Any) -> Any:
    if isinstance(value, dict):
        return Frame(**{name: _with_frames(item) for name, item in value.items()})
    if isinstance(value, tuple):
        return tuple(map(_with_frames, value))
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _literal(value: Any, tensors: list[torch.Tensor]) -> str:
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, (np.ndarray, np.generic)):
        # To torch.compile, a NumPy array is an input like any tensor.
        return _literal(torch.as_tensor(value) if torch.compiler.is_dynamo_compiling() else value.tolist(), tensors)
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return "..."
    if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        text = repr(guard_scalar(value))  # The guard makes torch compile again for another value.
        return _NOT_FINITE.get(text, text)
    if isinstance(value, (dict, Mapping)):
        items = [_literal(key, tensors) + ": " + _literal(item, tensors) for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if not isinstance(value, (list, tuple, range, set)) and not hasattr(value, "__iter__"):
        raise TypeError(f"a torch graph can hold numbers, strings, lists, dicts and tensors as settings; got {value!r}")
    return "(" + "".join([_literal(item, tensors) + "," for item in value]) + ")"


@lru_cache(256)
def _parsed(text: str) -> dict[str, Any]:
    version, settings = ast.literal_eval(text)
    if version != VERSION:
        raise ValueError(f"this graph holds nmsref operators of version {version}, and this nmsref reads {VERSION}")
    return settings


def _filled(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(value, dict):
        return {_filled(key, tensors): _filled(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_filled(item, tensors) for item in value)
    return next(tensors).detach() if value is ... else value
