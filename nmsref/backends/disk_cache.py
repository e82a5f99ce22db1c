"""Numba's cache of compiled kernels, made safe to rely on."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from numba import config


@cache
def _digest() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{zlib.crc32(sources):08x}{'_checked' if config.BOUNDSCHECK else ''}"


def jit_cached(jit: Callable[..., Any], function: Any, variant: object, **options: Any) -> Any:
    """`jit(function)` for one signature, which `variant` names, cached on disk if any cache folder is writable.

    Numba names cache files after the function. That name gets a digest of every backend source, because Numba notices
    edits only in the function's own file; and the variant, because processes that add different signatures to one
    entry at the same moment can leave it pointing to the wrong code.
    """
    function = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    function.__qualname__ = f"{function.__name__}_{_digest()}_{zlib.crc32(repr(variant).encode()):08x}"
    try:
        return jit(cache=True, **options)(function)
    except RuntimeError:
        return jit(**options)(function)
