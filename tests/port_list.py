"""Starting ports that share no code with nmsref, with chosen switches on. A folder's ports.json lists them.

A switch is a fault, a convention, or an odd behaviour: one that is wrong, and is in no catalogue.
"""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from nmsref.check.faults import FAULTS, Weight
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.cli.port_flags import PortFlags
from nmsref.ports import CommandPort, PythonPort

TESTS = Path(__file__).parent
BACKENDS = TESTS.parent / "backends"
NUMERIC_FLAGS = {"conf": float, "iou": float, "precision": float, "max_det": int}


def build_c(source, folder):
    program = Path(folder) / source.stem
    if not program.exists():
        flags = ["-O2", "-ffp-contract=off", "-I", BACKENDS / "c"]
        subprocess.run(["cc", *flags, source, BACKENDS / "c" / "serve.c", "-lm", "-o", program], check=True)
    return program


def declared_by(flags):
    """What flags, each with its value, declare."""
    given = {flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    numbers = {name: kind(given[name]) for name, kind in NUMERIC_FLAGS.items() if name in given}
    return PortFlags(**given | numbers).declared()


@dataclass
class SwitchedPort:
    folder: Path
    file: str
    faults: list
    exclusive: list
    function: str = ""
    flags: list = field(default_factory=list)
    """Those that it always needs."""
    odd: list = field(default_factory=list)
    conventions: dict = field(default_factory=dict)
    """For each, the flags that declare it."""

    @property
    def name(self):
        return f"{self.file}:{self.function}" if self.function else self.file

    def check(self, switches, programs, flags=None, **request):
        """The result of `nmsref check`. `programs` is a folder for what is compiled."""
        source = self.folder / self.file
        if self.function:
            port = PythonPort(f"{source}:{self.function}", 3)
        elif source.suffix == ".c":
            port = CommandPort(shlex.quote(str(build_c(source, programs))), 3)
        else:
            port = CommandPort(shlex.join(["node", str(BACKENDS / "javascript" / "serve.mjs"), str(source)]), 3)
        declared = declared_by(self.flags_for(switches) if flags is None else flags)
        with mock.patch.dict(os.environ, PORT_FAULTS=",".join(switches)), port:
            return check(port, Request(declared, **request))

    def flags_for(self, switches):
        return [*self.flags, *(word for switch in switches for word in self.conventions.get(switch, ()))]

    def can_have(self, switches):
        return all(len(set(group) & set(switches)) < 2 for group in self.exclusive)

    def draw_faults(self, rng, count, beside=()):
        """Faults, not variations, that can be on together."""
        choices = [fault for fault in self.faults if FAULTS[fault].weight is not Weight.VARIATION]
        while True:
            faults = rng.sample(choices, count)
            if self.can_have([*faults, *beside]):
                return faults


def load(folder):
    ports = (SwitchedPort(folder, **entry) for entry in json.loads((folder / "ports.json").read_text()))
    return {port.name: port for port in ports}


PORTS = load(TESTS / "ports")
MORE_PORTS = load(TESTS / "more_ports")
"""These have conventions, odd behaviours, and other ways of being called."""
