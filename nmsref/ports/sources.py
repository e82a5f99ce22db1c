"""The files that a port or a model is made of, found without running it, so that no output replaces one."""

from __future__ import annotations

import shutil
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from nmsref.ports.command import split


def of_target(target: str) -> list[Path]:
    """`target` is as for `nmsref check`."""
    if target.lower().endswith(".onnx"):
        return of_model(Path(target))
    source = target.rpartition(":")[0]
    return [Path(source)] if source.endswith(".py") else _of_module(source)


def of_command(command: str) -> list[Path]:
    """Every word that names a file, a program or a Python module, also inside `sh -c "..."` or after `--option=`."""
    found: list[Path] = []
    for word in split(command):
        for name in {word, *word.split(), word.partition("=")[2]} - {""}:
            found += [Path(shutil.which(name) or name), Path(name), *_of_module(name)]
    return [path for path in found if _is_file(path)]


def of_model(path: Path) -> list[Path]:
    """An ONNX file, and those that hold its weights."""
    found = [path]
    with suppress(Exception):  # Whoever loads it says what is wrong.
        import onnx

        weights = onnx.load(path, load_external_data=False).graph.initializer
        found += {path.parent / part.value for each in weights for part in each.external_data if part.key == "location"}
    return found


def _of_module(name: str) -> list[Path]:
    """The module's file and those of its packages."""
    found, folders = [], [str(Path.cwd()), *sys.path]
    for part in filter(str.isidentifier, name.split(".")):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            break
        if spec.origin:
            found.append(Path(spec.origin))
        folders = list(spec.submodule_search_locations or ())
    return found


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # A word may be too long for a file's name.
        return path.is_file()
    return False
