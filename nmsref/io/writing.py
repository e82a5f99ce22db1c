"""Writing a file whole or not at all, and never over an input."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_SOURCE_SUFFIXES = (
    ".py",
    ".c",
    ".h",
    ".cc",
    ".cpp",
    ".hpp",
    ".cu",
    ".js",
    ".mjs",
    ".ts",
    ".rs",
    ".go",
    ".java",
    ".cs",
    ".sh",
)
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe")
"""Of scripts, and of programs for Linux, Windows and macOS."""


def protect(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, outputs that would be lost or would replace an input."""
    read = set(map(_identity, inputs))
    written = set()
    for output in filter(None, outputs):
        if output.is_dir():
            raise ValueError(f"{output} is a folder; name a file for the output")
        if _identity(output) in read:
            raise ValueError(f"{output} is also an input; choose another name for the output")
        if _is_stream(output):
            continue
        if _is_program(output):  # A port may use more files than it names.
            raise ValueError(f"{output} is a program or its source; choose another name for the output")
        if _identity(output) in written:
            raise ValueError(f"{output} is named for two outputs; give each its own file")
        written.add(_identity(output))


def _is_program(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return path.suffix.lower() in _SOURCE_SUFFIXES or stream.read(4).startswith(_PROGRAM_STARTS)


def is_standard_output(path: Path | None) -> bool:
    return path is not None and _own_descriptor(path) == 1


def _identity(path: Path) -> object:
    """The same for every name of one file: links, and other spellings where case is ignored."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A seekable stream whose bytes reach `path` only if the block succeeds."""
    try:
        with _sending(path) if _is_stream(path) else _replacing(path) as stream:
            yield stream
    except OSError as error:
        if not error.errno:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # Not the temporary file's name.


def write_text(path: Path, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def _is_stream(path: Path) -> bool:
    """Whether `path` is to be written into, not replaced: a pipe, a device, or where this process prints."""
    return path.exists() and (not path.is_file() or _own_descriptor(path) is not None)


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _sending(path: Path) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as finished:
        yield finished
        finished.seek(0)
        sys.stdout.flush()
        descriptor = _own_descriptor(path)  # Opening /dev/stdout again would empty a file that it is appending to.
        with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as destination:
            shutil.copyfileobj(finished, destination)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A link stays a link, and a file keeps its owner and permissions."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.open("r+b").close()  # A file that may not be written may not be replaced either.
    # Nobody else can enter this folder, so the file stays private until it has its permissions.
    with tempfile.TemporaryDirectory(prefix=".nmsref-", dir=target.parent) as folder:
        temporary = Path(folder) / "unfinished"
        with temporary.open("wb") as stream:
            yield stream
        if target.exists():
            _copy_access(target, temporary)
        temporary.replace(target)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    shutil.copystat(old, new)  # Access lists too.
    os.utime(new)
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only root may give a file away.
            os.chown(new, status.st_uid, -1)
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:  # What the old group was allowed must not pass to ours.
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
