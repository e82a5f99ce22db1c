"""Checks of single arguments. Each takes the argument's name, for its error, and returns a plain Python value."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeVar

Choice = TypeVar("Choice", bound=str)


def plain(value: Any) -> Any:
    """An array, a tensor or one of their scalars as Python's own lists, numbers and strings."""
    return value.tolist() if hasattr(value, "tolist") else value


def check_choice(name: str, value: Any, choices: tuple[Choice, ...]) -> Choice:
    value = plain(value)
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
    return value


def check_flag(name: str, value: Any) -> bool:
    if isinstance(plain(value), str):  # "false" would count as true.
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def check_positive(name: str, value: Any) -> float:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return float(value)


def check_threshold(name: str, value: Any) -> float:
    """`value` as a float in 0..1."""
    try:
        if 0 <= value <= 1:
            return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be one number between 0 and 1, got {value!r}") from None
    raise ValueError(f"{name} must be between 0 and 1, got {value!r}")


def check_count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must be 0 or more, got {count}")
    return count


def check_class_ids(name: str, classes: Any) -> tuple[int, ...]:
    """One id or several, sorted and once each."""
    values = plain(classes)
    values = values if isinstance(values, Iterable) else [values]
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in map(plain, values))
    return tuple(sorted({check_count(f"each of {name}", value) for value in whole}))
