"""Numba's cache of compiled kernels, made safe to rely on."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import config


@cache
def _digest() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{zlib.crc32(sources):08x}{'_checked' if config.BOUNDSCHECK else ''}"


def jit_cached(jit: Callable[..., Any], function: Any, **options: Any) -> Any:
    """`jit(function)`, cached on disk if any cache folder is writable.

    Numba only notices edits to the function's own file, so its name gets a digest of every backend source.
    """
    function.__qualname__ = f"{function.__name__}_{_digest()}"
    try:
        return jit(cache=True, **options)(function)
    except RuntimeError:
        return jit(**options)(function)
