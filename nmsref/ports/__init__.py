"""Ways to reach someone's NMS. Each runs in a child process, so that a crash or a hang is a finding."""

from nmsref.ports.command import CommandPort
from nmsref.ports.port import Port, PortError
from nmsref.ports.python import PythonPort

__all__ = ["CommandPort", "Port", "PortError", "PythonPort"]
