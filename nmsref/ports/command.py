"""Any program, through the protocol in docs/protocol.md."""

from __future__ import annotations

import math
import re
import shlex
import sys

import numpy as np

from nmsref.ports.answer import MOST_ROWS, Answer
from nmsref.ports.child import Child
from nmsref.ports.levels import LEVELS, Call, Offer
from nmsref.ports.port import Port


def split(command: str) -> list[str]:
    """A command's words, as a POSIX shell finds them; but on Windows a backslash is a part of a path."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


class CommandPort(Port):
    def __init__(self, command: str, timeout: float) -> None:
        if not command.strip():
            raise ValueError("--cmd is empty")
        super().__init__(command, split(command), timeout)

    def _greet(self, child: Child) -> list[Offer]:
        name, features = _line(child, r"nmsref 1 (head|boxes)((?: +\w+)*)", "nmsref 1 head ...")
        level = LEVELS[name]
        if unknown := set(features.split()) - set(level.features):
            raise ValueError(f"the unknown feature {min(unknown)!r}; choose from {', '.join(level.features)}")
        return [Offer(level, tuple(features.split()))]

    def _ask(self, child: Child, call: Call) -> Answer:
        line, values = call.level.request(call)
        child.requests.write(line.encode() + b"\n")
        child.requests.write(values.data)
        child.requests.flush()
        outputs, seconds = [], 0.0
        for _ in call.batch:
            count, time = _line(child, r"(\d{1,18}) +([\d.]+(?:e[-+]?\d+)?)", "COUNT SECONDS")
            if int(count) > MOST_ROWS:
                raise ValueError(f"a count of {count} detections")
            shape = (int(count), *call.level.row_shape)
            with np.errstate(invalid="ignore"):
                outputs.append(np.frombuffer(child.read(4 * math.prod(shape)), "<f4").reshape(shape).astype(np.float64))
            seconds += float(time)
        return Answer(outputs, seconds=seconds)


def _line(child: Child, pattern: str, expected: str) -> tuple[str, ...]:
    line = child.replies.readline(300)
    if not line:
        raise EOFError
    found = re.fullmatch(pattern, line.decode("ascii", "replace").strip())
    if not found:
        raise ValueError(f"{line[:60]!r} where the line '{expected}' was due; logs belong on standard error")
    return found.groups()
