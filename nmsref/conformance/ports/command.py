"""Any program, through the protocol in docs/protocol.md."""

from __future__ import annotations

import re
import shlex
import sys
from typing import Any

import numpy as np

from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.ports.child import Child
from nmsref.conformance.ports.port import Port

FEATURES = {
    "head": ("batch", "conf_thres", "iou_thres", "agnostic", "multi_label", "max_det"),
    "boxes": ("iou_thres", "idxs"),
}
MOST_ROWS = 2_000_000


def request(arguments: dict[str, Any], setup: Setup) -> tuple[str, np.ndarray]:
    """A request's line, and the values that follow it."""
    if setup.level == "boxes":
        parts = [arguments[name].ravel() for name in ("boxes", "scores", *["idxs"] * ("idxs" in setup.supports))]
        return f"boxes {len(arguments['scores'])} {arguments['iou_thres']!r}", np.concatenate(parts).astype("<f4")
    words = [*arguments["prediction"].shape, arguments["conf_thres"], arguments["iou_thres"]]
    words += [int(arguments[name]) for name in ("agnostic", "multi_label", "max_det")]
    return " ".join(["head", *map(str, words)]), arguments["prediction"].astype("<f4", copy=False).ravel()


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

    def _greet(self, child: Child) -> dict[str, Any]:
        level, features = _line(child, r"nmsref 1 (head|boxes)((?: +\w+)*)", "nmsref 1 head ...")
        if unknown := set(features.split()) - set(FEATURES[level]):
            raise ValueError(f"the unknown feature {min(unknown)!r}; choose from {', '.join(FEATURES[level])}")
        return {"level": level, "supports": tuple(features.split())}

    def _ask(self, child: Child, case: Case, setup: Setup) -> Answer:
        arguments = case.arguments(setup)
        line, values = request(arguments, setup)
        child.requests.write(line.encode() + b"\n")
        child.requests.write(values.data)
        child.requests.flush()
        outputs, seconds = [], 0.0
        for _ in range(len(arguments["prediction"]) if setup.level == "head" else 1):
            count, time = _line(child, r"(\d{1,18}) +([\d.]+(?:e[-+]?\d+)?)", "COUNT SECONDS")
            if int(count) > MOST_ROWS:
                raise ValueError(f"a count of {count} detections")
            shape = (int(count), 6) if setup.level == "head" else (int(count),)
            with np.errstate(invalid="ignore"):
                outputs.append(
                    np.frombuffer(child.read(4 * int(np.prod(shape))), "<f4").reshape(shape).astype(np.float64)
                )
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
