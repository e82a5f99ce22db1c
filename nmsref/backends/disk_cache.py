"""Numba's cache of compiled kernels, made safe to rely on. Whatever goes wrong with it costs a compile, and no more.

Numba chooses the folder, and turns kernels into bytes and back. The files are read and written here: Numba's own have
no checksum, and share an index that processes writing at the same moment can leave pointing to the wrong code.
"""

import hashlib
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba


def _digest(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


_SOURCES = _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))
"""Taken on import, so that it describes the code that is loaded even if the package is upgraded meanwhile."""

_OUR_FILE = re.compile(
    r"\w+\.\w+_(?P<sources>[0-9a-f]{8})(_checked)?_[0-9a-f]{8}"  # The module, and the name that `jit_cached` gives.
    r"-\d+\.py\d+[a-z]*"  # Numba adds the line and the version of Python.
    r"\.([0-9a-f]+\.nbc|nbi)(\.tmp\.[0-9a-f]+)?"  # Release 0.1.0 also had indexes and temporary files.
)

_CHECKSUM_BYTES = hashlib.sha256().digest_size

Key = tuple[Any, ...]
"""Numba's name for an entry: the signature, the processor, and digests of the function's bytecode and closure."""


def jit_cached(jit: Callable[..., Any], function: Any, variant: object, **options: Any) -> Any:
    """`jit(function)` for one signature and closure, which `variant` names, cached on disk if a folder is writable.

    Numba names cache files after the function. That name gets a digest of every backend source, because Numba notices
    edits only in the function's own file; and what else tells one compile of the function from another.
    """
    function = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    checked = "_checked" if numba.config.BOUNDSCHECK else ""
    function.__qualname__ = f"{function.__name__}_{_SOURCES}{checked}_{_digest(repr(variant).encode())}"
    try:
        dispatcher = jit(cache=True, **options)(function)
        cache = dispatcher._cache
        cache._cache_file = _Files(cache._cache_file)
    except (RuntimeError, OSError, AttributeError):  # No folder is writable, or this Numba's cache is built otherwise.
        return jit(**options)(function)
    # A kernel that does not load is compiled, and saving it then replaces the bad file.
    cache.load_overload = _ignoring(Exception, cache.load_overload)
    cache.save_overload = _ignoring(OSError, cache.save_overload)
    return dispatcher


def _ignoring(errors: type[Exception], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but returning None where it would raise one of `errors`."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except errors:
            return None

    return call


class _Files:
    """Stands in for Numba's `IndexDataCacheFile`. Each entry is one file: a checksum, then the pickled kernel."""

    def __init__(self, original: Any) -> None:
        self._stem = Path(original._index_path)
        self._source_stamp, self._pickled = original._source_stamp, original._dump

    def load(self, key: Key) -> Any:
        """The kernel, or None if its file is damaged or stale. Damaged machine code would run without complaint."""
        stored = self._path(key).read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(content) if checksum == self._checksum(key, content) else None

    def save(self, key: Key, kernel: Any) -> None:
        path, content = self._path(key), self._pickled(kernel)
        _remove_old_entries(path.parent)
        path.unlink(missing_ok=True)
        with path.open("xb") as file:  # No two processes write one file, and half a file fails its checksum.
            file.write(self._checksum(key, content) + content)

    def _path(self, key: Key) -> Path:
        return self._stem.with_suffix(f".{_digest(_target(key).encode())}.nbc")

    def _checksum(self, key: Key, content: bytes) -> bytes:
        """It also covers what the content was made for, so a whole file in the wrong place fails too."""
        purpose = self._stem.name, self._source_stamp, _target(key)
        return hashlib.sha256(repr(purpose).encode() + content).digest()


def _target(key: Key) -> str:
    """What an entry is compiled for.

    The key's digest of the closure is left out. It differs in every process if the closure holds a compiled function,
    and the variant stands for it.
    """
    signature, processor, *_ = key
    return repr((numba.__version__, signature, processor))


def _remove_old_entries(folder: Path) -> None:
    """Remove what other sources of nmsref compiled. Numba has a folder for each installed copy of the package."""
    for path in folder.glob("*.nb*"):
        ours = _OUR_FILE.fullmatch(path.name)
        if ours and ours["sources"] != _SOURCES:
            with suppress(OSError):  # Another process was quicker, or another user owns it.
                path.unlink()
