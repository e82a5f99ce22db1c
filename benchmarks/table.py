"""Record a pytest-benchmark run and rewrite the table in docs/speed.md: `python benchmarks/table.py RUN.json`."""

import json
import re
import sys
from importlib.metadata import distributions
from pathlib import Path

HERE = Path(__file__).parent
LIBRARIES = {"numpy", "numba", "torch", "torchvision", "onnxruntime", "opencv-python-headless", "powerboxes", "lsnms"}
TARGETS = {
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
}


def summarise(run):
    """Microseconds per call: the median of each pass, then the best pass."""
    times = {}
    for entry in run["benchmarks"]:
        row, contender = times.setdefault(entry["group"], {}), entry["extra_info"]["contender"]
        microseconds = round(entry["stats"]["median"] / entry["extra_info"]["calls"] * 1e6, 2)
        row[contender] = min(microseconds, row.get(contender, microseconds))
    cpu, python = run["machine_info"]["cpu"], run["machine_info"]["python_version"]
    return {
        "version": 1,
        "machine": f"{cpu['brand_raw']}, {cpu['count']} cores, Python {python}",
        "libraries": dict(sorted((each.name, each.version) for each in distributions() if each.name in LIBRARIES)),
        "microseconds": dict(
            sorted(times.items(), key=lambda item: list(TARGETS).index(item[0].removesuffix("-real")))
        ),
    }


def markdown(results):
    lines = [
        "| workload | nmsref, µs | on tensors, µs | fastest peer | peer, µs | ratio | target |",
        "|---|--:|--:|---|--:|--:|--:|",
    ]
    for name, row in results["microseconds"].items():
        peer = min(row.keys() - {"nmsref", "nmsref-tensors"}, key=row.get)
        ratio, target = row[peer] / row["nmsref"], TARGETS[name.removesuffix("-real")]
        tensors = f"{row['nmsref-tensors']:,.1f}" if "nmsref-tensors" in row else ""
        goal = f"{target}x" + " (missed)" * (ratio < target)
        lines.append(
            f"| {name} | {row['nmsref']:,.1f} | {tensors} | {peer} | {row[peer]:,.1f} | {ratio:.1f}x | {goal} |"
        )
    versions = ", ".join(f"{name} {version}" for name, version in results["libraries"].items())
    return "\n".join([*lines, "", f"Measured on {results['machine']}; {versions}."])


def splice(page, marker, text):
    """Replace what lies between `<!-- marker -->` and `<!-- /marker -->`."""
    between = rf"(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)"
    page.write_text(re.sub(between, lambda _: text + "\n", page.read_text("utf-8"), flags=re.S), "utf-8")


if __name__ == "__main__":
    results = summarise(json.loads(Path(sys.argv[1]).read_text()))
    (HERE / "results").mkdir(exist_ok=True)
    (HERE / "results" / "cpu.json").write_text(json.dumps(results, indent=1) + "\n")
    splice(HERE.parent / "docs" / "speed.md", "cpu", markdown(results))
    print(markdown(results))
