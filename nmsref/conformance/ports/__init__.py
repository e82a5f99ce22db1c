"""Ways to reach someone's NMS. Each runs in a child process, so that a crash or a hang is a finding."""

from nmsref.conformance.ports.command import CommandPort
from nmsref.conformance.ports.port import Port, PortError
from nmsref.conformance.ports.python import PythonPort

__all__ = ["CommandPort", "Port", "PortError", "PythonPort"]
