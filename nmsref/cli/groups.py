"""Groups of options, which typer does not have. A group is a dataclass whose fields are options."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each of a command's parameters whose type is a dataclass into one option for each field."""
    own = _parameters(command)
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if dataclasses.is_dataclass(each.annotation)
    }
    fields = {name: _parameters(group) for name, group in groups.items()}

    def with_options(**given: Any) -> None:
        made = {name: group(**{field: given.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**made, **given)

    parameters = {name: each for name, each in own.items() if name not in groups}
    for options in fields.values():
        parameters |= options
    with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
    vars(with_options)["__signature__"] = inspect.Signature(list(parameters.values()))
    with_options.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return with_options


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return {
        name: each.replace(kind=each.KEYWORD_ONLY, annotation=hints[name])
        for name, each in inspect.signature(function).parameters.items()
    }
