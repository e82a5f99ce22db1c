"""From a function's signature to the ways in which it might be called."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from nmsref.ports.levels import BOXES, DETS, HEAD, LEVELS, NO_CAP, TAKES_NONE, Level, Offer

CAPS = ("max_det", "max_nms")


class Way(NamedTuple):
    offer: Offer
    bind: Callable[[Mapping[str, Any]], Callable[..., Any]]
    """From a call's settings to a function of the level's arrays."""


def ways_to_call(function: Callable[..., Any]) -> list[Way]:
    """One for each level that the parameters allow, the likeliest first. Only a trial can tell which is right."""
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not parameters:
        raise TypeError("the function names no parameters; wrap it in one that does")
    if parameters[0].name == "self":
        raise TypeError("a method needs its object: make one in the file, and name it as in port.py:detector.method")
    likeliest = _guess([each.name.lower() for each in parameters])
    ways, objections = [], []
    for level in sorted(LEVELS.values(), key=lambda each: _unlikeness(each, likeliest)):
        try:
            ways.append(_way(function, parameters, level))
        except TypeError as objection:
            objections.append(objection)
    # Nearly any function can be read as one of boxes and scores. That would only hide what is missing.
    if not any(way.offer.level.input_count == likeliest.input_count for way in ways):
        raise objections[0]
    return ways


def _guess(names: list[str]) -> Level:
    first, second = [*names, ""][:2]
    if re.fullmatch(r"s|\w*(scores?|confs|confidences|probs)\w*", second) and "thr" not in second:
        return BOXES
    if "box" in first and second and "thr" not in second:
        return BOXES
    return DETS if re.search("det|box", first) and len(names) <= 2 else HEAD


def _unlikeness(level: Level, likeliest: Level) -> tuple[bool, bool]:
    return level.input_count != likeliest.input_count, level.returns_indices != likeliest.returns_indices


def _way(function: Callable[..., Any], parameters: list[Parameter], level: Level) -> Way:
    if len(parameters) < level.input_count:
        raise TypeError(f"at level {level.name} a function takes {level.input_count} arrays")
    options = parameters[level.input_count :]
    meanings = _meanings(options, level)

    optional_caps = [each.name for each in options if meanings.get(each.name) in CAPS and each.default is None]

    # Options go by position for as long as none is left out, since some functions take no keywords.
    by_position: list[str] = []
    for parameter in options:
        if parameter.name not in meanings or parameter.kind is parameter.KEYWORD_ONLY:
            break
        by_position.append(parameter.name)

    def bind(settings: Mapping[str, Any]) -> Callable[..., Any]:
        named = {name: settings[option] for name, option in meanings.items()}
        named |= {name: None for name in optional_caps if named[name] == NO_CAP}
        leading = [named.pop(name) for name in by_position]
        return lambda *arrays: function(*arrays, *leading, **named)

    supports = [*meanings.values(), *level.always]
    if any(meanings[name] == "max_det" for name in optional_caps):
        supports.append(TAKES_NONE)
    return Way(Offer(level, tuple(supports)), bind)


def _meanings(parameters: list[Parameter], level: Level) -> dict[str, str]:
    """For each parameter that is given something, the option."""
    meanings = {each.name: option for each in parameters if (option := _option_named(each, level))}
    unnamed_thresholds = [option for option in level.thresholds if option not in meanings.values()]
    for parameter in parameters[: len(level.thresholds)]:
        may_be_threshold = parameter.default is parameter.empty or isinstance(parameter.default, float)
        if parameter.name not in meanings and may_be_threshold and unnamed_thresholds:
            meanings[parameter.name] = unnamed_thresholds.pop(0)
    for parameter in parameters:
        if parameter.name not in meanings and parameter.default is parameter.empty:
            known = ", ".join(level.parameters)
            raise TypeError(
                f"nothing is known to pass as {parameter.name!r}; give it a default, or name one of {known}"
            )
    return meanings


def _option_named(parameter: Parameter, level: Level) -> str | None:
    if parameter.name == "overlap" and not isinstance(parameter.default, str):  # A threshold, not the measure.
        return None
    names = (option for option, pattern in level.parameters.items() if re.fullmatch(pattern, parameter.name.lower()))
    return next(names, None)
