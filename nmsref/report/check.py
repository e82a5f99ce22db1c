"""The result of a check in the terminal, and the sentences that the page shares with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from nmsref.check.judge import FAILING, Verdict
from nmsref.io.text import printable

COLOURS = {
    Verdict.EXACT: "green",
    Verdict.VALID: "green",
    Verdict.WRONG: "red",
    Verdict.ERROR: "red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.UNSUPPORTED: "yellow",
}
MEANINGS = {
    Verdict.EXACT: "bit for bit the reference",
    Verdict.VALID: "right, apart from tie order or rounding",
    Verdict.WRONG: "it breaks the rules",
    Verdict.ERROR: "it crashed, hung or returned nonsense",
    Verdict.INCONCLUSIVE: "the results do not settle it",
    Verdict.UNSUPPORTED: "no case could be run",
}
ROWS = 6
REASONS_SHOWN = 6
INDENT = 3

Document = Mapping[str, Any]


def number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def options(witness: Document) -> str:
    return ", ".join(f"{name}={value}" for name, value in witness["options"].items())


def effect(finding: Document) -> str:
    data = finding["data"]
    return f"On your data it changes {data['changed']:,} of {data['detections']:,} detections."


def meaning(result: Document) -> str:
    """Of the verdict."""
    if result["faults"]:
        return ", ".join(fault["id"] for fault in result["faults"])
    if result["verdict"] == Verdict.VALID and result["allowed"]:
        return "right, apart from what is allowed"
    if result["verdict"] == Verdict.INCONCLUSIVE and result["flags"] and not _others_undecided(result):
        return "the NMS is sound, but its conventions were not declared"
    return MEANINGS[result["verdict"]]


def _others_undecided(result: Document) -> bool:
    return result["counts"].get(Verdict.INCONCLUSIVE, 0) > 1 or bool(result["unread"])


def declaration(result: Document) -> str:
    return f"If this is not what you meant, it is a bug. If it is, declare it: {' '.join(result['flags'])}"


def totals(result: Document) -> str:
    return ", ".join(f"{result['counts'][verdict]} {verdict}" for verdict in MEANINGS if verdict in result["counts"])


def unexplained(result: Document) -> str:
    count = sum(case["verdict"] in FAILING and not case["faults"] for case in result["cases"])
    return f"{count} failure{'s' if count > 1 else ''} that no known fault explains"


def left_out(result: Document) -> Iterator[str]:
    """One line for all the options that the port lacks, and one for each other reason that cases were not judged."""
    lacking = [case for case in result["cases"] if case["verdict"] == Verdict.UNSUPPORTED and case["needs"]]
    if lacking:
        names = sorted({name for case in lacking for name in case["needs"]})
        yield f"Not tested, since it does not take {', '.join(names)}: {len(lacking)} cases."
    for verdict in (Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED):
        reasons: dict[str, list[str]] = {}
        for case in result["cases"]:
            is_told_above = case in lacking or (result["flags"] and case["id"] == "calibrate/conventions")
            if case["verdict"] == verdict and not is_told_above:
                reasons.setdefault(case["why"], []).append(case["id"])
        for why, names in list(reasons.items())[:REASONS_SHOWN]:
            yield f"{verdict.capitalize()}: {why} ({names[0] if len(names) == 1 else f'{len(names)} cases'})"


def witness_rows(witness: Document) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """The headings, and each input row's label and cells."""
    more = {name: witness[key] for name, key in [("objectness", "objectness"), ("angle", "angles")] if witness[key]}
    rows = zip(witness["rows"], witness["input"], *more.values(), strict=True)
    cells = [(f"row {row}", list(map(number, [*values, *others]))) for row, values, *others in rows]
    return [*witness["columns"], "score", "class", *more], cells


def show(console: Console, result: Document) -> None:
    report = _Report(console)
    verdict = Verdict(result["verdict"])
    headline = f"{result['target']}: {verdict} ({meaning(result)})"
    report.say(headline, f"bold {COLOURS[verdict]}")
    report.say(f"Cases: {totals(result)}")
    if result["learnt"]:
        report.heading("What was learnt")
        for line in result["learnt"]:
            report.say(line, indent=INDENT)
        if result["flags"]:
            report.say(declaration(result), "bold yellow", INDENT)
    elif result["flags"]:
        report.say(declaration(result), "bold yellow")
    report.faults(result["faults"])
    if result["unexplained"]:
        report.heading(unexplained(result), "bold red")
        for position, witness in enumerate(result["unexplained"]):
            report.witness(witness, gap_before=position > 0)
    report.remarks(result)
    if result["faults"] or result["unexplained"]:  # The first line has scrolled away.
        console.print()
        report.say(headline, f"bold {COLOURS[verdict]}")


class _Report:
    def __init__(self, console: Console) -> None:
        self.console = console

    def say(self, text: str, style: str = "", indent: int = 0) -> None:
        self.console.print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False))

    def heading(self, text: str, style: str = "bold") -> None:
        self.console.print()
        self.say(text, style)

    def table(self, *columns: Column) -> Table:
        return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))

    def faults(self, faults: list[Document]) -> None:
        if not faults:
            return
        columns = Column("", no_wrap=True), Column("fault", style="red", no_wrap=True), Column("weight", no_wrap=True)
        table = self.table(*columns, Column("cases", justify="right", no_wrap=True), Column("what the port does"))
        for position, fault in enumerate(faults, 1):
            table.add_row(f"{position}.", fault["id"], fault["weight"], str(len(fault["cases"])), fault["what"])
        self.console.print()
        self.console.print(table)
        for position, fault in enumerate(faults, 1):
            form = f": {fault['form']}" if fault["form"] else ""
            self.heading(f"{position}. {fault['id']}{form}  (rule {fault['rule']})", "bold red")
            self.say(f"Fix: {fault['fix']}", "green", INDENT)
            if "data" in fault:
                self.say(effect(fault), "bold", INDENT)
            if fault["witness"]:
                self.witness(fault["witness"])

    def witness(self, witness: Document, gap_before: bool = False) -> None:
        if gap_before:
            self.console.print()
        if witness["why"]:
            self.say(witness["why"], indent=INDENT)
        self.say(f"--case {witness['case']}  ({options(witness)})", "dim", INDENT)
        counts = witness["counts"]
        if counts["input"] > 2 * ROWS:
            self.say(", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None), "", INDENT)
            return
        headings, inputs = witness_rows(witness)
        table = self.table(Column(""), *(Column(each, justify="right") for each in headings))
        for label, cells in inputs:
            table.add_row(label, *cells)
        for name, style in [("expected", "green"), ("actual", "red")]:
            for values in (witness[name] or [])[:ROWS]:
                table.add_row(name, *map(number, values), style=style)
            if counts[name] == 0:
                table.add_row(name, "nothing", style=style)
            elif (counts[name] or 0) > ROWS:
                table.add_row(name, f"{counts[name] - ROWS:,} more", style=style)
        self.console.print(Padding(table, (0, 0, 0, INDENT), expand=False))

    def remarks(self, result: Document) -> None:
        lines = []
        for heading, key in [("Not confirmed", "possible"), ("Allowed", "allowed"), ("Variation", "variations")]:
            lines += [(f"{heading}: {finding['id']}. {finding['what']}", "") for finding in result[key]]
        lines += [(note, "") for note in result["notes"]]
        lines += [(line, "dim") for line in left_out(result)]
        lines += [(f"Not read: {problem}", "red") for problem in result["unread"]]
        for kind, names in result.get("known_failures", {}).items():
            if names:
                lines.append((f"Known failures, {kind}: {', '.join(names)}. --update-known rewrites the list.", "red"))
        if lines:
            self.console.print()
        for text, style in lines:
            self.say(text, style)
