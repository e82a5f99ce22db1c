"""Known-failure lists. A new failure, an unexpected pass and a stale entry all count against a run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmsref.check.judge import FAILING, PASSING, Verdict
from nmsref.io.text import open_text
from nmsref.io.writing import write_text

HEADER = "# nmsref known failures, version 1"


def read(path: Path) -> list[str]:
    """The lines of a list. Any other file is refused, since updating it would delete what it holds."""
    with open_text(path) as stream:
        lines = [line.rstrip("\n") for line in stream]
    if lines and lines[0].startswith(HEADER[:-1]):
        if lines[0].strip() != HEADER:
            raise ValueError(f"{path} is from a newer nmsref ({lines[0].strip('# ')}); upgrade to read it")
    elif any(_entry(line) and not re.match(r"[a-z]+/", _entry(line)) for line in lines):
        raise ValueError(f"{path} is not a list of known failures, which starts with {HEADER!r}")
    return lines


def _entry(line: str) -> str:
    """A line without its comment."""
    return f" {line}".partition(" #")[0].strip()


def _spelling(name: str) -> str:
    """A case id as an entry. A file's name may hold what would start a comment, or end in a space."""
    return re.sub(r"(?<= )#", r"\\#", re.sub(r"(?<=\s)$", r"\\", name))


def _failures(result: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    failing = (*FAILING, Verdict.VALID) if strict else FAILING
    return {case["id"]: case for case in result["cases"] if case["verdict"] in failing}


def compare(path: Path, result: Mapping[str, Any], strict: bool = False, partial: bool = False) -> dict[str, list[str]]:
    """How a result departs from the list. If it is `partial`, cases that it lacks are not stale."""
    return _changes(read(path), result, strict, partial)


def _changes(lines: list[str], result: Mapping[str, Any], strict: bool, partial: bool) -> dict[str, list[str]]:
    verdicts = {case["id"]: case["verdict"] for case in result["cases"]}
    ids = {_spelling(name): name for name in verdicts}
    listed = dict.fromkeys(ids.get(entry, entry) for entry in map(_entry, lines) if entry)
    failures = _failures(result, strict)
    return {
        "new": [name for name in failures if name not in listed],
        "passing": [name for name in listed if name not in failures and verdicts.get(name) in PASSING],
        "stale": [name for name in listed if name not in verdicts and not partial],
    }


def update(path: Path, result: Mapping[str, Any], strict: bool = False, partial: bool = False) -> None:
    """Make the list match the result. Comments, and entries for cases that were not run, stay."""
    lines = (read(path) if path.exists() else []) or [HEADER]
    changes, failures = _changes(lines, result, strict, partial), _failures(result, strict)
    gone = {*map(_spelling, changes["passing"]), *changes["stale"]}
    lines = [line for line in lines if _entry(line) not in gone]
    for name in changes["new"]:
        lines.append(f"{_spelling(name)}  # {', '.join(failures[name]['faults']) or failures[name]['verdict']}")
    write_text(path, "\n".join(lines) + "\n")
