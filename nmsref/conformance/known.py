"""Known-failure lists. A new failure, an unexpected pass and a stale entry all count against a run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmsref import files
from nmsref.conformance.judge import FAILING, PASSING

HEADER = "# nmsref known failures, version 1"


def read(path: Path) -> dict[str, str]:
    """Each case id, with the comment on its line."""
    lines = path.read_text("utf-8-sig").splitlines()
    if lines and lines[0].startswith(HEADER[:-1]) and lines[0].strip() != HEADER:
        raise ValueError(f"{path} is from a newer nmsref ({lines[0].strip('# ')}); upgrade to read it")
    parts = (f" {line}".partition(" #") for line in lines)
    return {name.strip(): comment.strip() for name, _, comment in parts if name.strip()}


def _failures(result: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    return {case["id"]: case for case in result["cases"] if case["verdict"] in (*FAILING, *["valid"] * strict)}


def compare(path: Path, result: Mapping[str, Any], strict: bool = False, partial: bool = False) -> dict[str, list[str]]:
    """How a result departs from the list. If it is `partial`, cases that it lacks are not stale."""
    listed, failures = read(path), _failures(result, strict)
    verdicts = {case["id"]: case["verdict"] for case in result["cases"]}
    return {
        "new": [name for name in failures if name not in listed],
        "passing": [name for name in listed if name not in failures and verdicts.get(name) in PASSING],
        "stale": [name for name in listed if name not in verdicts and not partial],
    }


def update(path: Path, result: Mapping[str, Any], strict: bool = False, partial: bool = False) -> None:
    """Make the list match the result. Comments, and entries for cases that were not run, stay."""
    lines = path.read_text("utf-8-sig").splitlines() if path.exists() else [HEADER]
    changes = compare(path, result, strict, partial) if path.exists() else {"new": list(_failures(result, strict))}
    gone, failures = {*changes.get("passing", ()), *changes.get("stale", ())}, _failures(result, strict)
    lines = [line for line in lines if f" {line}".partition(" #")[0].strip() not in gone]
    lines += [
        f"{name}  # {', '.join(failures[name]['faults']) or failures[name]['verdict']}" for name in changes["new"]
    ]
    files.write_text(path, "\n".join(lines) + "\n")
