"""Check and time every backend and library, and rewrite docs/scoreboard.md: `python benchmarks/scoreboard.py`."""

from pathlib import Path

from nmsref.bench.contenders import backend_targets
from nmsref.bench.measure import measure
from nmsref.bench.runners import PythonRunner
from nmsref.bench.workloads import SCALING, WORKLOADS
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import PortError, PythonPort
from nmsref.ports.libraries import LIBRARIES
from nmsref.report import bench, charts

DOCS = Path(__file__).parent.parent / "docs"
COLUMNS = ["photo-yolov8", *SCALING]
CHARTED = ["numba", "torchvision", "onnxruntime", "opencv", "openvino", "powerboxes", "powerboxes-rtree", "lsnms"]
PAGE = """# Scoreboard

`python benchmarks/scoreboard.py` writes this page, from [`nmsref check`](porting.md) and
[`nmsref bench`](benchmarking.md). Libraries are called as they are and held to [our rules](rules.md), which their
authors never agreed to: a [fault](faults.md) here is a difference to know about, and may be meant.

{conformance}

Median time per call. On `photo-yolov8`, box-level libraries run behind our NumPy filter.

{speed}

![Time against box count](scoreboard.svg)

{method}
"""


def check_all():
    results = {}
    for target in [*(name for name in backend_targets(None) if name != "template"), *LIBRARIES]:
        try:
            with PythonPort(target, 10) as port:
                results[target] = check(port, Request())
        except PortError as error:
            print(error)
    return results


def cell(result):
    return bench.duration(result["median"]) if "median" in result else result["verdict"].replace("unsupported", "")


if __name__ == "__main__":
    checked = check_all()
    runners = [PythonRunner(target, None, "cpu") for target in checked]
    timed = measure(runners, {name: WORKLOADS[name] for name in COLUMNS}, {}, progress=print)
    versions = timed["machine"]["versions"] | {"opencv": timed["machine"]["versions"].get("opencv-python-headless", "")}

    findings = [
        [
            target,
            versions.get(target.partition("-")[0], "") if target in LIBRARIES else timed["nmsref"],
            result["verdict"],
            *(", ".join(each["id"] for each in result[key]) for key in ("faults", "variations")),
        ]
        for target, result in checked.items()
    ]
    speeds = [[target, *(cell(workload["results"][target]) for workload in timed["workloads"])] for target in checked]
    page = PAGE.format(
        conformance=bench.markdown_table(["contender", "version", "verdict", "faults", "variations"], findings, left=5),
        speed=bench.markdown_table(["contender", *COLUMNS], speeds),
        method=bench.method(timed).partition("; ±")[0] + ".",
    )
    (DOCS / "scoreboard.md").write_text(page, "utf-8")
    for workload in timed["workloads"]:
        results = workload["results"].items()
        workload["results"] = {name.replace("numba", "nmsref"): result for name, result in results if name in CHARTED}
    (DOCS / "scoreboard.svg").write_text(charts.scaling(timed), "utf-8")
