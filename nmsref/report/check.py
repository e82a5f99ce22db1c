"""The result of a check in the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from nmsref.conformance.judge import FAILING
from nmsref.io.text import printable

COLOURS = {
    "exact": "green",
    "valid": "green",
    "wrong": "red",
    "error": "red",
    "inconclusive": "yellow",
    "unsupported": "yellow",
}
MEANINGS = {
    "exact": "bit for bit the reference",
    "valid": "right, apart from tie order or rounding",
    "wrong": "it breaks the rules",
    "error": "it crashed, hung or returned nonsense",
    "inconclusive": "the results do not settle it",
    "unsupported": "no case could be run",
}
ROWS = 6

Document = Mapping[str, Any]


def number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def options(witness: Document) -> str:
    return ", ".join(f"{name}={value}" for name, value in witness["options"].items())


def effect(finding: Document) -> str:
    data = finding["data"]
    return f"On your data it changes {data['changed']:,} of {data['detections']:,} detections."


def totals(result: Document) -> str:
    return ", ".join(f"{result['counts'][verdict]} {verdict}" for verdict in MEANINGS if verdict in result["counts"])


def unexplained(result: Document) -> int:
    return sum(case["verdict"] in FAILING and not case["faults"] for case in result["cases"])


def left_out(result: Document, verdict: str) -> dict[str, list[str]]:
    """The cases with this verdict, by reason."""
    reasons: dict[str, list[str]] = {}
    for case in result["cases"]:
        if case["verdict"] == verdict:
            reasons.setdefault(case["why"], []).append(case["id"])
    return reasons


def show(console: Console, result: Document) -> None:
    def say(text: str, indent: int = 0, style: str = "") -> None:
        console.print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False))

    def show_witness(witness: Document) -> None:
        if witness["why"]:
            say(witness["why"], 3)
        say(f"--case {witness['case']}  ({options(witness)})", 3, "dim")
        if witness["counts"]["input"] <= 2 * ROWS:
            console.print(Padding(_table(witness), (0, 0, 0, 3), expand=False))
        else:
            say(", ".join(f"{count:,} {name}" for name, count in witness["counts"].items() if count is not None), 3)

    for position, fault in enumerate(result["faults"], 1):
        form = f"; {fault['form']}" if fault["form"] else ""
        say(f"{position}. {fault['id']}  ({fault['weight']}, rule {fault['rule']}{form})", style="bold red")
        say(fault["what"], 3)
        say(f"Fix: {fault['fix']}", 3, "green")
        if "data" in fault:
            say(effect(fault), 3, "bold")
        if fault["witness"]:
            show_witness(fault["witness"])
        console.print()

    if result["unexplained"]:
        say(f"Failures that no known fault explains: {unexplained(result)}", style="bold red")
        for witness in result["unexplained"]:
            show_witness(witness)
            console.print()
    for heading, key in [("Possible", "possible"), ("Allowed", "allowed"), ("Variation", "variations")]:
        for finding in result[key]:
            say(f"{heading}: {finding['id']}. {finding['what']}")
    for verdict in ("inconclusive", "unsupported"):
        for why, names in list(left_out(result, verdict).items())[:10]:
            say(
                f"{verdict.capitalize()}: {why} ({names[0] if len(names) == 1 else f'{len(names)} cases'})", style="dim"
            )
    for note in result["notes"]:
        say(note)
    for problem in result["unread"]:
        say(f"Not read: {problem}", style="red")
    for kind, names in result.get("known_failures", {}).items():
        if names:
            say(f"Known failures, {kind}: {', '.join(names)}. --update-known rewrites the list.", style="red")

    verdict, faults = result["verdict"], ", ".join(fault["id"] for fault in result["faults"])
    say(f"{result['target']}: {verdict} ({faults or MEANINGS[verdict]})", style=f"bold {COLOURS[verdict]}")
    say(f"Cases: {totals(result)}")


def _table(witness: Document) -> Table:
    heads = ["", "x1", "y1", "x2", "y2", "score", "class", *["objectness"] * bool(witness["objectness"])]
    table = Table(
        *(Column(head, justify="right" if head else "left") for head in heads),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 0, 0, 1),
    )
    for row, values, objectness in zip_longest(witness["rows"], witness["input"], witness["objectness"] or ()):
        table.add_row(f"row {row}", *map(number, values), *[number(objectness or 0)] * (objectness is not None))
    for name, style in [("expected", "green"), ("actual", "red")]:
        for values in (witness[name] or [])[:ROWS]:
            table.add_row(name, *map(number, values), style=style)
        if (count := witness["counts"][name]) is not None and not 0 < count <= ROWS:
            table.add_row(name, f"{count - ROWS:,} more" if count else "nothing", style=style)
    return table
