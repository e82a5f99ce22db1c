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
        "validation": 9,
        "validation-yolov8": 5,
        "crowd": 45,
        "batch": 1.6,
        "boxes-100": 1.5,
        "boxes-1000": 10,
        "boxes-10000": 10,
        "boxes-200000": 15,
    },
    "gpu": {
        "photo": 10,
        "photo-yolov8": 10,
        "photos-32": 8,
        "validation": 6,
        "validation-yolov8": 6,
        "boxes-1000": 2,
        "classes-1000000": 20,
        "chain-20000": 1,
    },
    "graph": {"photo": 25, "photo-yolov8": 25},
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


def _peer(row):
    return min((contender for contender in row if not contender.startswith("nmsref")), key=row.get)


def _target(kind, name, ratio):
    target = TARGETS[kind].get(name.removesuffix("-real"))
    return f"{target}x" + " (missed)" * (ratio < target) if target else ""


def _cpu_rows(times):
    yield ["workload", "nmsref, µs", "peer", "peer, µs", "ratio", "target", "on tensors, µs"]
    yield ["---", "--:", "---", *["--:"] * 4]
    for name, row in times.items():
        peer = "nmsref-one-core" if "nmsref-one-core" in row else _peer(row)
        ratio, tensors = row[peer] / row["nmsref"], f"{row['nmsref-tensors']:,.1f}" if "nmsref-tensors" in row else ""
        ours, theirs = f"{row['nmsref']:,.1f}", f"{row[peer]:,.1f}"
        yield [name, ours, peer, theirs, f"{ratio:.1f}x", _target("cpu", name, ratio), tensors]


def _gpu_rows(times):
    ours = {"nmsref": "eager", "nmsref-graph": "in a graph", "nmsref-postprocessor": "`Postprocessor`"}
    ours["nmsref-torch-backend"] = "`torch` backend"
    yield ["workload, µs", "plain torch", *ours.values()]
    yield ["---", *["--:"] * 5]
    for name, row in times.items():
        peer = row[_peer(row)]
        yield [name, f"{peer:,.0f}", *(f"{row[c]:,.0f} ({peer / row[c]:.1f}x)" if c in row else "" for c in ours)]


def gpu_targets(results):
    """A line for each target, with the ratio that was measured."""
    for name, row in results["microseconds"].items():
        for kind, contender in ("gpu", "nmsref"), ("graph", "nmsref-graph"):
            if contender in row and (target := _target(kind, name, ratio := row[_peer(row)] / row[contender])):
                yield f"{name}, {contender}: {ratio:.1f}x, against a target of {target}"


def markdown(results):
    rows = (_cpu_rows if results["device"] == "cpu" else _gpu_rows)(results["microseconds"])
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
