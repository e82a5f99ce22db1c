"""Starting the ports in tests/ports, which share no code with nmsref, with chosen faults switched on."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from unittest import mock

from nmsref.check.faults import FAULTS
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import CommandPort, PythonPort

FOLDER = Path(__file__).parent / "ports"
BACKENDS = FOLDER.parent.parent / "backends"
PORTS = {port["file"]: port for port in json.loads((FOLDER / "ports.json").read_text())}


def build_c(source, folder):
    program = Path(folder) / source.stem
    if not program.exists():
        flags = ["-O2", "-ffp-contract=off", "-I", BACKENDS / "c"]
        subprocess.run(["cc", *flags, source, BACKENDS / "c" / "serve.c", "-lm", "-o", program], check=True)
    return program


def check_port(name, faults, folder, **request):
    """The result of `nmsref check`. `folder` keeps compiled programs."""
    source = FOLDER / name
    if source.suffix == ".py":
        port = PythonPort(f"{source}:{PORTS[name]['function']}", 3)
    else:
        words = (
            [build_c(source, folder)]
            if source.suffix == ".c"
            else ["node", BACKENDS / "javascript" / "serve.mjs", source]
        )
        port = CommandPort(shlex.join(map(str, words)), 3)
    declared = {"layout": PORTS[name]["layout"]} if "layout" in PORTS[name] else {}
    with mock.patch.dict(os.environ, PORT_FAULTS=",".join(faults)), port:
        return check(port, Request(declared, **request))


def draw_faults(name, rng, count):
    """Faults of this port, not variations, that can be on together."""
    port = PORTS[name]
    choices = [fault for fault in port["faults"] if FAULTS[fault].weight != "variation"]
    while True:
        faults = rng.sample(choices, count)
        if all(len(set(group) & set(faults)) < 2 for group in port["exclusive"]):
            return faults
