"""Importing a port's file, without letting its neighbours stand in for installed packages."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any


def import_file(path: Path) -> ModuleType:
    """It can import what lies in its folder, beside its outermost package, and in the working folder."""
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").exists() and root != root.parent:
        root, packages = root.parent, [root.name, *packages]
    name = ".".join([*packages, f"port_{path.stem}"])  # Within its package, so that relative imports work.
    sys.meta_path.append(_Neighbours([path.parent, root, Path.cwd()], name))
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Neighbours(MetaPathFinder):
    """Is asked last, and answers only the port's own modules.

    Being last is not enough: a library that tries `import triton` must not get the port's `triton.py`.
    """

    def __init__(self, folders: list[Path], port: str) -> None:
        self._folders = [str(folder) for folder in folders]
        self._own = {_top(port)}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None or _importer(sys._getframe(1)) not in self._own:
            return None
        spec = PathFinder.find_spec(name, self._folders)
        if spec:
            self._own.add(name)
        return spec


def _importer(frame: FrameType | None) -> str:
    """The package whose code asks for an import."""
    while frame:
        package = _top(frame.f_globals.get("__name__", ""))
        if package not in ("importlib", "_frozen_importlib"):
            return package
        frame = frame.f_back
    return ""


def _top(module: str) -> str:
    return module.partition(".")[0]
