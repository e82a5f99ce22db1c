"""The subcommands. Each parses its options, calls the library and hands the result to a report."""

from __future__ import annotations

from typing import Annotated

import typer

import nmsref
from nmsref.cli import backends, bench, check, export, run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(run.run)
app.command()(check.check)
app.command()(check.verify)
app.command()(check.vectors)
app.command()(bench.bench)
app.command()(export.export)
app.command("backends")(backends.list_backends)
app.command()(backends.warm_up)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"nmsref {nmsref.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """YOLO's non-maximum suppression: exact, fast, and the same on every backend."""
