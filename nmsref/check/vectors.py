"""The cases as files or as a C header, for a board with no Python; and reading back what the board wrote."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmsref.check import suite
from nmsref.check.cases.case import Case, Role
from nmsref.check.diagnose import trials
from nmsref.check.faults import FAULTS
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.model import Model
from nmsref.check.setup import Setup
from nmsref.io import tensors
from nmsref.io.detections import Saved, as_saved
from nmsref.io.results import ResultFolder, agreed
from nmsref.io.text import open_text
from nmsref.io.writing import write_text, writing
from nmsref.options import Options
from nmsref.ports.answer import Answer

VERSION = 2
"""Version 1 has no conventions in its setup, no list of what was declared, and no `allow`."""
TRIALS_PER_FAULT = 2
USUAL_COLUMNS = 85
MANIFEST, TABLES, LISTING, HEADER = "manifest.json", "cases.npz", "cases.txt", "nmsref_vectors.h"
_BLOCK = 4096


class Vectors(NamedTuple):
    setup: Setup
    declared: Collection[str]
    """The fields of `setup` that were stated."""
    allow: Sequence[str]
    cases: list[Case]


def file_name(case_id: str) -> str:
    return case_id.replace("/", "--")


def build(setup: Setup, max_rows: int) -> list[Case]:
    """Every case that the port can be given and that is small enough; and trials, since nothing can be asked later."""

    def is_small_enough(case: Case) -> bool:
        rows, columns = case.table.shape[1:]
        return case.size <= max_rows and (
            bool(setup.shape) or rows * max(columns, USUAL_COLUMNS) <= max_rows * USUAL_COLUMNS
        )

    cases = [case for case in suite.build(setup) if not case.lacks and is_small_enough(case)]
    faults = [fault for fault in FAULTS.values() if fault.stages and fault.applies_to(setup)]
    planted = [(fault, Model([(fault, form)])) for fault in faults for form in islice(fault.forms(Lab(setup)), 1)]
    return [*trials.for_vectors(planted, cases, TRIALS_PER_FAULT), *cases]


def write(folder: Path, vectors: Vectors, header: bool) -> None:
    if folder.exists() and any(folder.iterdir()):
        try:
            _read_manifest(folder)
        except (ValueError, OSError):
            raise ValueError(f"{folder} holds other files than vectors; name a new or empty folder") from None
    setup, declared, allow, cases = vectors
    folder.mkdir(parents=True, exist_ok=True)
    requests = ((file_name(case.id), *setup.level.request(case.call())) for case in cases)
    if header:
        write_text(folder / HEADER, _header(requests))
    else:
        lines = []
        for name, line, values in requests:
            _write_sparse(folder / f"{name}.bin", values.tobytes())
            lines.append(f"{name} {line}\n")
        write_text(folder / LISTING, "".join(lines))

    with writing(folder / TABLES) as stream:
        tables: dict[str, Any] = {file_name(case.id): case.table for case in cases}
        np.savez_compressed(stream, **tables)
    entries = [
        {"id": c.id, "rule": c.rule, "catches": c.catches, "role": c.role, "options": c.options.stored()} for c in cases
    ]
    document = {"format": "nmsref-vectors", "version": VERSION, "setup": setup.stored()}
    document |= {"declared": sorted(declared), "allow": list(allow), "cases": entries}
    write_text(folder / MANIFEST, json.dumps(document, indent=1) + "\n")


def _write_sparse(path: Path, data: bytes) -> None:
    """A case padded to a model's shape is megabytes of zeros, which most file systems need not store."""
    with writing(path) as stream:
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


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        document = tensors.read_json(path)
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != "nmsref-vectors":
        raise ValueError(f"{path} was not written by `nmsref vectors`")
    if document.get("version") not in range(1, VERSION + 1):
        raise ValueError(f"{path} is not version 1 to {VERSION} of nmsref's vectors; a newer nmsref may read it")
    return document


def case_names(folder: Path) -> list[str]:
    return [file_name(each["id"]) for each in _read_manifest(folder)["cases"]]


def own_files(folder: Path) -> list[Path]:
    names = [MANIFEST, TABLES, LISTING, HEADER, *(f"{name}.bin" for name in case_names(folder))]
    return [folder / name for name in names]


def read(folder: Path) -> Vectors:
    document = _read_manifest(folder)
    setup, tables = Setup.as_stated(**document["setup"]), tensors.open_tensors(folder / TABLES)
    cases = []
    for each in document["cases"]:
        options: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in each["options"].items()
        }
        table, role = tables[file_name(each["id"])](), Role(each["role"])
        cases.append(Case(each["id"], each["rule"], each["catches"], table, Options(**options), setup, role))
    return Vectors(setup, document.get("declared", ()), document.get("allow", ()), cases)


def read_answers(path: Path, cases: list[Case]) -> dict[str, Answer]:
    """By case id, from a folder with a file named after each case, or from one log."""
    width = math.prod(cases[0].setup.level.row_shape)
    if path.is_dir():
        folder = ResultFolder(path)
        saved = {case.id: agreed(folder.named(file_name(case.id)), width, _first_image) for case in cases}
        found = {name: images[0] for name, images in saved.items() if images}
    else:
        logged = _read_log(path, width)
        found = {case.id: logged[name] for case in cases if (name := file_name(case.id)) in logged}
    if not found:
        raise ValueError(f"{path} has no result for any case; docs/porting.md shows what to write")
    return {name: Answer([rows if width > 1 else rows.ravel()]) for name, rows in found.items()}


def _first_image(saved: Saved) -> list[np.ndarray]:
    """A case has one image, but a port with a fixed batch may save the blank ones too."""
    images = next(iter(saved.files.values()), {})
    return [images.get(0, np.empty((0, 6)))]


def _read_log(path: Path, width: int) -> dict[str, np.ndarray]:
    """Lines `nmsref NAME VALUES...`, closed by `nmsref NAME end`, among any others."""
    results: dict[str, np.ndarray] = {}
    open_rows: list[list[float]] = []
    current = None
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            found = re.search(r"\bnmsref (\S+--\S+) (.+)", line)
            if not found:
                continue
            name, values = found[1], found[2].replace(",", " ").split()
            open_rows, current = open_rows if name == current else [], name
            try:
                if values == ["end"]:
                    results[name], current = np.array(open_rows, np.float64).reshape(-1, width), None
                else:
                    open_rows.append(np.array(values, np.float64).reshape(width).tolist())
            except ValueError:
                raise ValueError(f"{path}, line {number}: expected {width} numbers or 'end' after the name") from None
    return {name: as_saved(rows) for name, rows in results.items()}
