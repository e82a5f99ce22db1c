"""The result of a benchmark as tables: for the terminal, Markdown and the HTML page."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

from nmsref.io.text import printable
from nmsref.report.check import Document


class Sheet(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[str]]
    notes: list[str]


def duration(seconds: float) -> str:
    unit, scale = ("µs", 1e6) if seconds < 0.9995e-3 else ("ms", 1e3) if seconds < 0.9995 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def _with_interval(result: Document, key: str) -> str:
    low, high = result[f"{key}_interval"]
    return duration(result[key]) + f" ±{50 * (high - low) / result[key]:.0f}%" * (result["calls"] > 2)


def timed(workload: Document) -> dict[str, Document]:
    """The contenders that were right and so were timed, quickest first."""
    results = {name: result for name, result in workload["results"].items() if "median" in result}
    return dict(sorted(results.items(), key=lambda item: item[1]["median"]))


def sheets(document: Document) -> Iterator[Sheet]:
    unavailable = {each["name"]: each["unavailable"] for each in document["contenders"] if "unavailable" in each}
    for workload in document["workloads"]:
        results = timed(workload)
        best = min((result["median"] for result in results.values()), default=1)
        rows = [
            [
                name,
                _with_interval(result, "median"),
                _with_interval(result, "p99") if result["calls"] >= 100 else f"(n={result['calls']})",
                f"{result['throughput']:,.{0 if result['throughput'] > 10 else 1}f}",
                f"{result['median'] / best:,.1f}x",
                result["verdict"],
            ]
            for name, result in results.items()
        ]
        notes = [
            f"{name}: {result['verdict']}: {result['why']}"
            for name, result in workload["results"].items()
            if name not in results and name not in unavailable
        ]
        for name, result in results.items():
            if "gpu" in result:
                notes.append(
                    f"{name}: "
                    + ", ".join(f"{step.replace('_', ' ')} {duration(time)}" for step, time in result["gpu"].items())
                )
        yield Sheet(
            workload["name"],
            ["contender", "median", "p99", "calls/s" if workload["boxes"] else "images/s", "vs best", "answer"],
            rows,
            notes,
        )

    rows = [
        [
            each["name"],
            duration(each["cold_start"]),
            duration(each["first_start"]),
            f"{each['peak_memory'] / 1e6:,.0f} MB" if each["peak_memory"] else "",
            each["needs"],
        ]
        for each in document["contenders"]
        if "cold_start" in each
    ]
    notes = [f"{name}: {reason}" for name, reason in unavailable.items()]
    yield Sheet("start-up", ["contender", "cold start", "first start", "peak memory", "install"], rows, notes)


def advice(document: Document) -> list[str]:
    """The recommendation, the code to use, and any regressions."""
    goal, ranking = document["goal"], document["ranking"]
    if not ranking:
        lines = ["Nothing can be recommended: no contender was right on every workload."]
    elif document["too_close"]:
        lines = [f"For {goal}, it is too close to call between {' and '.join(document['too_close'])}."]
    else:
        runner_up = f" Next is {ranking[1]['name']}, at {ranking[1]['relative']:.1f}x the cost." if ranking[1:] else ""
        lines = [f"For {goal}, use {document['recommended']}.{runner_up}"]
    return lines + [
        f"Regression: {each['name']} on {each['workload']}: {each['why']}." for each in document.get("regressions", ())
    ]


def code(document: Document) -> str | None:
    """The call to make, if the best contender is a backend."""
    backends = {each["name"]: each["backend"] for each in document["contenders"]}
    if not document["ranking"] or not (backend := backends[document["ranking"][0]["name"]]):
        return None
    counted = [each for each in document["workloads"] if each["counts"]]
    if counted[0]["boxes"]:
        return f"nmsref.nms(boxes, scores, iou_threshold, backend={backend!r})"
    options = counted[0]["options"] if len(counted) == 1 else {}
    arguments = "".join(f"{name}={value!r}, " for name, value in options.items())
    return f"nmsref.non_max_suppression(prediction, {arguments}backend={backend!r})"


def method(document: Document) -> str:
    machine = document["machine"]
    hardware = ", ".join([machine["cpu"], f"{machine['cores']} cores", *machine["gpus"], machine["system"]])
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return (
        f"{hardware}. Python {machine['python']}, nmsref {document['nmsref']}, {versions}. "
        f"Inputs rotate and are on the {'GPU' if document['device'] == 'cuda' else 'host'}; contenders take turns; "
        "± is a 95% interval. A first start includes compiling, if nothing was cached."
    )


def show(console: Console, document: Document) -> None:
    for sheet in sheets(document):
        columns = (
            Column(head, justify="right" if position else "left", overflow="fold")
            for position, head in enumerate(sheet.heads)
        )
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        console.print(sheet.title, style="bold")
        console.print(*[table] * bool(sheet.rows), *map(printable, sheet.notes), sep="\n", end="\n" * bool(sheet.notes))
        console.print()
    console.print(method(document), style="dim")
    console.print(*map(printable, advice(document)), sep="\n", style="bold", soft_wrap=True)
    if line := code(document):
        console.print(f"    {line}", style="green", soft_wrap=True)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))


def markdown_table(heads: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    rule = ["---" if position < left else "--:" for position in range(len(heads))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, rule, *([*map(_escaped, row)] for row in rows)])


def markdown(document: Document) -> str:
    parts = ["# NMS benchmark", *map(_escaped, advice(document))]
    if line := code(document):
        parts.append(f"```python\n{line}\n```")
    for sheet in sheets(document):
        parts += [f"## {_escaped(sheet.title)}", *[markdown_table(sheet.heads, sheet.rows)] * bool(sheet.rows)]
        parts += ["\n".join(f"- {_escaped(note)}" for note in sheet.notes)] * bool(sheet.notes)
    return "\n\n".join([*parts, "## Method", _escaped(method(document))]) + "\n"
