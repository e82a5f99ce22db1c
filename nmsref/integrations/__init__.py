"""nmsref inside other frameworks. Importing this package imports none of them."""

from typing import Any


def torch_stand_ins() -> Any:
    """The module that stands in for the public functions while torch records them. The first use imports it."""
    from nmsref.integrations import torch_calls

    return torch_calls
