"""`nmsref backends`."""

from __future__ import annotations

import json

from rich import box
from rich.table import Table

from nmsref import backends, files
from nmsref.cli import shared


def list_backends(json_path: shared.JsonPath = None) -> None:
    """List the backends: which can run here, what each does, and how to get the rest."""
    table = Table("backend", "status", "about", box=box.SIMPLE_HEAD, show_edge=False)
    listing = []
    for name, entry in backends.entries().items():
        problem = backends.problem(name)
        table.add_row(name, "unavailable" if problem else "ready", "\n".join(filter(None, [entry.summary, problem])))
        listing.append({"name": name, "available": problem is None, "summary": entry.summary, "problem": problem})
    shared.console().print(table)
    if json_path:
        document = {"format": "nmsref-backends", "version": 1, "backends": listing}
        files.write_text(json_path, json.dumps(document, indent=2) + "\n")
