"""The errors that are nmsref's own. Bad arguments raise ValueError or TypeError."""

from typing import Any


class BackendError(RuntimeError):
    """A backend cannot run on this machine, or cannot do what was asked of it."""


class TimeLimitError(TimeoutError):
    """`time_limit` ran out. `finished` is what the call would have returned for the images already done."""

    def __init__(self, message: str, finished: Any = None) -> None:
        super().__init__(message)
        self.finished = finished


class MisreadError(ValueError):
    """The input does not look like what the options say that it is. `check_head=False` takes it as it is."""
