"""Charts of a benchmark, as SVG."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nmsref.io.text import printable
from nmsref.report.bench import duration, timed
from nmsref.report.check import Document

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "nmsref", "text.parse_math": False, "font.size": 10}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False}
_COLOURS = [
    "#0b62c4",
    "#e08a00",
    "#1a7f37",
    "#c62828",
    "#8250df",
    "#00838f",
    "#8d6e63",
    "#d63384",
    "#59636e",
    "#9e9d24",
]


@contextmanager
def _chart(height: float, svg: io.StringIO) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((5.4, height), layout="constrained")
        yield figure.add_subplot()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def _finish(svg: io.StringIO) -> str:
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _label(name: str) -> str:
    return printable(name if len(name) <= 22 else f"…{name[-21:]}")


def _log_axis(axis: Any, label: Any) -> None:
    from matplotlib import ticker

    axis.set_major_locator(ticker.LogLocator(numticks=6))
    axis.set_major_formatter(lambda value, _: label(value))
    axis.set_minor_locator(ticker.NullLocator())
    axis.grid(color="0.9")


def latency(workload: Document) -> str:
    """Each contender's median, on a line that reaches to its p99."""
    results, svg = timed(workload), io.StringIO()
    with _chart(0.7 + 0.32 * len(results), svg) as axes:
        for place, result in enumerate(results.values()):
            axes.plot([result["median"], result["p99"]], [place] * 2, color=_COLOURS[0], marker="o", markevery=[0])
            axes.annotate(
                duration(result["median"]), (result["p99"], place), (7, 0), textcoords="offset points", va="center"
            )
        low, high = min(each["median"] for each in results.values()), max(each["p99"] for each in results.values())
        axes.set(xscale="log", xlim=(low / 3, high * 3 * (high / low) ** 0.2), ylim=(len(results) - 0.5, -0.5))
        axes.set_yticks(range(len(results)), map(_label, results))
        _log_axis(axes.xaxis, duration)
    return _finish(svg)


def scaling(document: Document) -> str | None:
    """Time against the number of boxes."""
    lines: dict[str, list[tuple[int, float]]] = {}
    for workload in sorted((each for each in document["workloads"] if each["boxes"]), key=lambda each: each["boxes"]):
        for name, result in timed(workload).items():
            lines.setdefault(name, []).append((workload["boxes"], result["median"]))
    if not any(len(points) > 1 for points in lines.values()):
        return None
    svg = io.StringIO()
    with _chart(3.8, svg) as axes:
        ordered = sorted(lines.items(), key=lambda item: (len(item[1]), -item[1][-1][1]))
        handles = [
            axes.plot(
                *zip(*points, strict=True),
                marker="o",
                markersize=4,
                color=_COLOURS[(len(ordered) - 1 - place) % len(_COLOURS)],
            )[0]
            for place, (_, points) in enumerate(ordered)
        ]
        axes.set(xscale="log", yscale="log", xlabel="boxes", ylabel="median time of nms")
        _log_axis(axes.xaxis, lambda value: f"{value:,.0f}")
        _log_axis(axes.yaxis, duration)
        axes.legend(
            handles,
            [_label(name) for name, _ in ordered],
            frameon=False,
            fontsize=9,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
        )
    return _finish(svg)
