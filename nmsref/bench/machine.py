"""What a benchmark ran on, and what each contender needs."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from importlib.metadata import distributions, version
from typing import Any

import cpuinfo

from nmsref import backends
from nmsref.bench.runners import CommandRunner, Runner
from nmsref.ports import targets

LIBRARIES = {"numpy", "numba", "numba-cuda", "torch", "torchvision", "onnxruntime", "openvino", "opencv-python"}
LIBRARIES |= {"opencv-python-headless", "powerboxes", "lsnms", "supervision", "ultralytics"}


def versions() -> dict[str, str]:
    return {name: version(name) for name in sorted({each.name for each in distributions()} & LIBRARIES)}


def describe() -> dict[str, Any]:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    cards = subprocess.run(query, capture_output=True, text=True) if shutil.which(query[0]) else None
    return {
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "cores": os.cpu_count(),
        "gpus": cards.stdout.splitlines() if cards and not cards.returncode else [],
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": versions(),
    }


def about(runner: Runner) -> dict[str, Any]:
    """`backend` is the name to pass to nmsref's functions, if the contender is one of its backends."""
    backend = None if isinstance(runner, CommandRunner) else targets.backend_named(runner.target)
    extra = backends.entries()[backend].extra if backend and backend != "auto" else None
    needs = f"nmsref[{extra}]" if extra else "nmsref" if backend in backends.BUILT_IN else ""
    return {"backend": backend, "needs": needs}
