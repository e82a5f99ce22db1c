"""The cases as files or as a C header, for a board with no Python; and reading back what the board wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nmsref import files, tensors
from nmsref.conformance import cases as fixed
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.ports.command import request
from nmsref.options import Options

VERSION = 1
MANIFEST = "manifest.json"
_BLOCK = 4096


def file_name(case: Case) -> str:
    return case.id.replace("/", "--")


def write(folder: Path, setup: Setup, max_rows: int, header: bool) -> int:
    """Write every case that the port can be given and that has at most `max_rows` rows; return how many."""
    if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise ValueError(f"{folder} holds other files; name a new or empty folder")
    cases = [case for case in fixed.build(setup) if not case.lacks and case.size <= max_rows]
    folder.mkdir(parents=True, exist_ok=True)
    requests = ((file_name(case), *request(case.arguments(setup), setup)) for case in cases)
    if header:
        files.write_text(folder / "nmsref_vectors.h", _header(requests))
    else:
        lines = []
        for name, line, values in requests:
            _write_sparse(folder / f"{name}.bin", values.tobytes())
            lines.append(f"{name} {line}\n")
        files.write_text(folder / "cases.txt", "".join(lines))

    with files.replacing(folder / "cases.npz") as temporary, temporary.open("wb") as stream:
        tables: dict[str, Any] = {file_name(case): case.table for case in cases}
        np.savez_compressed(stream, **tables)
    entries = [
        {"id": c.id, "rule": c.rule, "catches": c.catches, "role": c.role, "options": c.options.stored()} for c in cases
    ]
    document = {"format": "nmsref-vectors", "version": VERSION, "setup": asdict(setup), "cases": entries}
    files.write_text(folder / MANIFEST, json.dumps(document, indent=1) + "\n")
    return len(cases)


def _write_sparse(path: Path, data: bytes) -> None:
    """A case padded to a model's shape is megabytes of zeros, which most file systems need not store."""
    with files.replacing(path) as temporary, temporary.open("wb") as stream:
        for start in range(0, len(data), _BLOCK):
            if data[start : start + _BLOCK].strip(b"\0"):
                stream.seek(start)
                stream.write(data[start : start + _BLOCK])
        stream.truncate(len(data))


def _header(requests: Iterator[tuple[str, str, np.ndarray]]) -> str:
    entries, words, largest = [], list[int](), 1
    for name, line, values in requests:
        bits = values.view("<u4")
        places = np.flatnonzero(bits)
        level, *numbers = line.split()
        fields = numbers[1:] if level == "head" else [numbers[0], "4", "0", numbers[1], "1", "0", numbers[0]]
        entries.append(f'    {{"{name}", {", ".join(fields)}, {len(values)}, {len(words) // 2}, {len(places)}}},')
        words += np.column_stack([places, bits[places]]).ravel().tolist()
        largest = max(largest, len(values))
    table = ",\n".join("    " + ", ".join(map(str, words[start : start + 10])) for start in range(0, len(words), 10))
    template = (Path(__file__).parent / "vectors.h.in").read_text()
    for marker, text in {
        "VERSION": VERSION,
        "COUNT": len(entries),
        "LARGEST": largest,
        "CASES": "\n".join(entries),
        "WORDS": table,
    }.items():
        template = template.replace(f"@{marker}@", str(text))
    return template


def read(folder: Path) -> tuple[Setup, list[Case]]:
    document = json.loads((folder / MANIFEST).read_text("utf-8-sig"))
    if document.get("format") != "nmsref-vectors" or document.get("version") != VERSION:
        raise ValueError(
            f"{folder / MANIFEST} is not version {VERSION} of nmsref's vectors; a newer nmsref may read it"
        )
    fields: dict[str, Any] = {
        name: tuple(each) if isinstance(each, list) else each for name, each in document["setup"].items()
    }
    setup = Setup(**fields)
    tables = tensors.open_tensors(folder / "cases.npz")
    return setup, [
        Case(
            each["id"],
            each["rule"],
            each["catches"],
            tables[each["id"].replace("/", "--")](),
            Options(**each["options"]),
            setup.level,
            each["role"],
        )
        for each in document["cases"]
    ]


def read_answers(path: Path, cases: list[Case]) -> dict[str, Answer]:
    """By case id, from a folder with a file named after each case, or from one log."""
    width = 6 if cases[0].level == "head" else 1
    if path.is_dir():
        saved = {each.stem: each for each in sorted(path.iterdir())}
        found = {
            case.id: files.read_detections(saved[name], width)[0]
            for case in cases
            if (name := file_name(case)) in saved
        }
    else:
        logged = _read_log(path, width)
        found = {case.id: logged[name] for case in cases if (name := file_name(case)) in logged}
    if not found:
        raise ValueError(f"{path} has no result for any case; docs/porting.md shows what to write")
    return {name: Answer([rows if width > 1 else rows.ravel()]) for name, rows in found.items()}


def _read_log(path: Path, width: int) -> dict[str, np.ndarray]:
    """Lines `nmsref NAME VALUES...`, closed by `nmsref NAME end`, among any others."""
    results: dict[str, np.ndarray] = {}
    open_rows: list[list[float]] = []
    current, data = None, path.read_bytes()
    for number, line in enumerate(data.decode(json.detect_encoding(data), "replace").splitlines(), 1):
        if found := re.search(r"\bnmsref (\S+--\S+) (.+)", line):
            name, values = found[1], found[2].replace(",", " ").split()
            open_rows, current = open_rows if name == current else [], name
            try:
                if values == ["end"]:
                    results[name], current = np.array(open_rows, np.float64).reshape(-1, width), None
                else:
                    open_rows.append(np.array(values, np.float64).reshape(width).tolist())
            except ValueError:
                raise ValueError(f"{path}, line {number}: expected {width} numbers or 'end' after the name") from None
    return {name: files.as_saved(rows) for name, rows in results.items()}
