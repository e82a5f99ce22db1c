"""Record a pytest-benchmark run and rewrite its table in docs/speed.md: `python benchmarks/table.py RUN.json`."""

import json
import re
import sys
from pathlib import Path

from nmsref.bench.machine import versions

HERE = Path(__file__).parent
TARGETS = {
    "cpu": {
        "photo": 3,
        "photo-yolov8": 2,
        "validation": 8,
        "validation-yolov8": 5,
        "crowd": 30,
        "batch": 1.6,
        "boxes-100": 1,
        "boxes-1000": 4,
        "boxes-10000": 10,
        "boxes-200000": 15,
    },
    "gpu": {
        "photo": 3,
        "photo-yolov8": 3,
        "validation": 5,
        "validation-yolov8": 5,
        "photos-32": 20,
        "batch": 20,
        "boxes-10000": 2,
        "boxes-100000": 2,
    },
}


def summarise(run, card=None):
    """Microseconds per call: the median of each pass, then the best pass."""
    times = {}
    for entry in run["benchmarks"]:
        row, contender = times.setdefault(entry["group"], {}), entry["extra_info"]["contender"]
        microseconds = round(entry["stats"]["median"] / entry["extra_info"]["calls"] * 1e6, 2)
        row[contender] = min(microseconds, row.get(contender, microseconds))
    cpu, python = run["machine_info"]["cpu"], run["machine_info"]["python_version"]
    machine = f"{cpu.get('brand_raw', cpu['arch'])}, {cpu['count']} cores, Python {python}"
    return {
        "version": 1,
        "device": "gpu" if card else "cpu",
        "machine": f"{card}; host {machine}" if card else machine,
        "libraries": versions(),
        "microseconds": times,
    }


def markdown(results):
    cpu = results["device"] == "cpu"
    aside = "on tensors, µs" if cpu else "ratio to `torch-offsets`"
    rows = [
        ["workload", "nmsref, µs", "peer", "peer, µs", "ratio", "target", aside],
        ["---", "--:", "---", *["--:"] * 4],
    ]
    for name, row in results["microseconds"].items():
        peer = min(row.keys() - {"nmsref", "nmsref-tensors", "torch-offsets"}, key=row.get)
        ratio, target = row[peer] / row["nmsref"], TARGETS[results["device"]].get(name.removesuffix("-real"))
        goal = f"{target}x" + " (missed)" * (ratio < target) if target else ""
        aside = f"{row['nmsref-tensors']:,.1f}" if "nmsref-tensors" in row else ""
        aside = f"{row['torch-offsets'] / row['nmsref']:.1f}x" if "torch-offsets" in row else aside
        rows.append([name, f"{row['nmsref']:,.1f}", peer, f"{row[peer]:,.1f}", f"{ratio:.1f}x", goal, aside])
    versions = ", ".join(f"{name} {number}" for name, number in results["libraries"].items())
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", f"Measured on {results['machine']}; {versions}."])


def splice(page, marker, text):
    """Replace what lies between `<!-- marker -->` and `<!-- /marker -->`."""
    between = rf"(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)"
    page.write_text(re.sub(between, lambda _: text + "\n", page.read_text("utf-8"), flags=re.S), "utf-8")


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())
    results = summarise(results) if "benchmarks" in results else results  # gpu.py writes a summary itself.
    (HERE / "results" / f"{results['device']}.json").write_text(json.dumps(results, indent=1) + "\n")
    splice(HERE.parent / "docs" / "speed.md", results["device"], markdown(results))
    print(markdown(results))
