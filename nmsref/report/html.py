"""Self-contained HTML pages."""

from __future__ import annotations

from typing import Any

import numpy as np

from nmsref.report import bench, charts, check
from nmsref.report.check import Document

SIZE = 300


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("nmsref.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(values)


def check_page(result: Document) -> str:
    return render("check.html", result=result, text=check, drawing=drawing)


def bench_page(result: Document) -> str:
    return render("bench.html", result=result, text=bench, charts=charts)


def drawing(witness: Document) -> dict[str, Any]:
    """The witness's boxes scaled to one frame. A box that only one of the two outputs has is marked."""
    parts = {name: np.array(witness[name] or [], np.float64).reshape(-1, 6) for name in ("input", "expected", "actual")}
    parts = {name: rows[np.isfinite(rows).all(axis=1)] for name, rows in parts.items()}
    corners = np.vstack([rows[:, :4] for rows in parts.values()]).reshape(-1, 2)
    low, high = (corners.min(axis=0), corners.max(axis=0)) if len(corners) else (np.zeros(2), np.ones(2))
    scale = (SIZE - 40) / (max(high - low) or 1)
    height = max(60, (high - low)[1] * scale + 40)
    margin = (np.array([SIZE, height]) - (high - low) * scale) / 2

    def shapes(name: str, others: np.ndarray) -> list[dict[str, Any]]:
        found = []
        for position, row in enumerate(parts[name]):
            (x1, y1), (x2, y2) = np.sort((row[:4].reshape(2, 2) - low) * scale + margin, axis=0).round(1).tolist()
            shared = np.isclose(others, row, rtol=1e-3, atol=[1.5 / scale] * 4 + [0.006, 0]).all(axis=1).any()
            label = f"{position + 1}. {row[4]:.2f} c{row[5]:.0f}" if len(parts[name]) <= 8 else ""
            # Alternate corners, so that the labels of boxes on one spot stay apart.
            label_y = y1 - 4 if position % 2 == 0 else y2 + 12
            found.append(
                {
                    "x": x1,
                    "y": y1,
                    "width": max(x2 - x1, 1.5),
                    "height": max(y2 - y1, 1.5),
                    "label": label,
                    "label_x": min(x1, SIZE - 70),
                    "label_y": label_y,
                    "odd": not shared,
                }
            )
        return found

    return {
        "box": f"0 0 {SIZE} {height:.0f}",
        "input": shapes("input", parts["input"]),
        "expected": shapes("expected", parts["actual"]),
        "actual": shapes("actual", parts["expected"]),
    }
