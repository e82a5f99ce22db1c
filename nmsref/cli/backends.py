"""`nmsref backends` and `nmsref warm-up`."""

from __future__ import annotations

import json
from typing import Annotated

from rich import box
from rich.table import Table
from typer import Option

import nmsref
from nmsref import backends
from nmsref.cli import shared
from nmsref.cli.groups import with_groups
from nmsref.cli.head import HeadFlags
from nmsref.cli.wording import errors_in_flags
from nmsref.io.writing import write_text


def list_backends(json_path: shared.JsonPath = None) -> None:
    """List the backends: which can run here, what each does, and how to get the rest."""
    table = Table("backend", "status", "variants", "about", box=box.SIMPLE_HEAD, show_edge=False)
    listing = []
    for name, entry in backends.entries().items():
        problem = backends.problem(name)
        features = () if problem else backends.load(name).features
        table.add_row(
            name,
            "unavailable" if problem else "ready",
            ", ".join(features),
            "\n".join(filter(None, [entry.summary, problem])),
        )
        listing.append(
            {
                "name": name,
                "available": problem is None,
                "features": features,
                "summary": entry.summary,
                "problem": problem,
            }
        )
    if json_path:
        document = {"format": "nmsref-backends", "version": 1, "backends": listing}
        write_text(json_path, json.dumps(document, indent=2) + "\n")
    shared.console_beside(json_path).print(table)


@with_groups
def warm_up(
    head_flags: HeadFlags,
    multi_label: shared.MultiLabel = False,
    variants: Annotated[bool, Option("--variants", help="Also merging, rotated boxes and the other variants.")] = False,
    float64: Annotated[bool, Option("--float64", help="Also for float64 input.")] = False,
    backend: shared.BackendName = "auto",
) -> None:
    """Compile the kernels into the cache now, so that no later process has to. With a Head, only those for it."""
    post = None
    if head_flags.stored or head_flags.fields:
        with errors_in_flags():
            post = nmsref.Postprocessor(head_flags.build(), multi_label=multi_label, backend=backend)
    with shared.console(stderr=True).status("compiling"):
        nmsref.warm_up(post, variants=variants, float64=float64, backend=backend)
