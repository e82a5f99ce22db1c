"""The library's errors name keyword arguments. This puts them in the words of the command line."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nmsref.errors import BackendError
from nmsref.heads.head import Head
from nmsref.options import DEFAULTS

_FLAGS = {
    name: "--" + name.replace("_", "-")
    for name in (*inspect.signature(Head).parameters, *DEFAULTS, "image_size", "resize", "backend")
}
_FLAGS |= {"conf_thres": "--conf", "iou_thres": "--iou", "classes": "--class", "class_groups": "--group"}
_FLAGS |= {"logits": "--sigmoid"}

_PHRASES = {
    r": Head\.from_onnx\(.*\)$": "",
    r"say its layout": "give layout",
    r"Head's arguments": "the flags",
    r"(use|read them with) a Postprocessor whose Head has|give the Head\b|\bone with(?= \w+=)": "give",
    r"a Postprocessor, whose Head has a layout": "a --layout",
    r"the Head's (?=\w+_)": "",
    r"the Head has a scale": "there is a --scale",
    r"set its scale and zero_point to None": "leave out --scale and --zero-point, or make them 1 and 0",
    r", got None$": "",
    r"the Head needs": "give",
    r"\(height, width\)": "height x width",
}
"""Advice that is about Python's objects, and what stands in its place."""

_NAME = rf"(?<![\w./\\'-])(?:{'|'.join(_FLAGS)})(?![\w/\\-]|\.\w)"
"""An argument's name, unless it is part of a flag, a path or a quotation."""
_SETTING = re.compile(rf"({_NAME})=('[^']*'|\([^)]*\)|\[[^]]*\]|\w+(?:\.\d+)?|)")
_NAMES = re.compile(rf"{_NAME}(?:(?:, | and | or ){_NAME})*")
_BEFORE_AN_ARGUMENT = re.compile(
    r"\b(check( outputs,)?|(give|set)( its)?|[Pp]ass|leave|needs( a)?|unknown|uses no|combined with|with a|each of) $"
)
_AFTER_AN_ARGUMENT = re.compile(r" ('|must |has \d|needs |cannot )")


def in_flags(message: str) -> str:
    """`message` with `--num-classes` for `num_classes`, `--no-sigmoid` for `logits=False`, and so on."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return _NAMES.sub(_as_flags, _SETTING.sub(_as_setting, message))


@contextmanager
def errors_in_flags() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, BackendError) as error:
        raise ValueError(in_flags(str(error))) from error


def _as_setting(found: re.Match[str]) -> str:
    flag, value = _FLAGS[found[1]], found[2].strip("'")
    if re.fullmatch(r"[(\[][\d, ]+[)\]]", value):
        value = ",".join(re.findall(r"\d+", value))
    if value == "False":
        return flag.replace("--", "--no-", 1)
    return flag if value in ("True", "") else f"{flag} {value}"


def _as_flags(found: re.Match[str]) -> str:
    """Many names, such as "scale", are also English. Those count only beside words that speak of an argument."""
    are_arguments = (
        re.search(r"_|\bnm\b", found[0])
        or _BEFORE_AN_ARGUMENT.search(found.string, 0, found.start())
        or _AFTER_AN_ARGUMENT.match(found.string, found.end())
    )
    return re.sub(_NAME, lambda name: _FLAGS[name[0]], found[0]) if are_arguments else found[0]
