"""`nmsref bench`. Planted delays are far larger than any noise; no test has a speed target."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from port_list import BACKENDS, build_c

from nmsref import reference, scenes
from nmsref.bench import recommend
from nmsref.bench.workloads import WORKLOADS
from nmsref.cli import bench as bench_command
from nmsref.report import bench as report
from nmsref.report import html

STORED = Path(__file__).parent / "stored" / "bench-1.json"
PORTS = """
import time, nmsref
def right(p): return nmsref.non_max_suppression(p, backend="reference")
def slow(p): time.sleep(0.03); return right(p)
def slower(p): time.sleep(0.12); return right(p)
def fast_and_wrong(p): return [p[0, :0, :6]]
def broken(p): raise KeyError("<b>")
def boxes(boxes, scores, iou): return nmsref.nms(boxes, scores, iou, backend="reference")
"""


@pytest.fixture
def bench(command, monkeypatch):
    monkeypatch.setattr(bench_command, "SCALING", ["boxes-100"])
    Path("ports.py").write_text(PORTS)
    np.save("head.npy", scenes.head(np.random.default_rng(0), rows=300, classes=4)[None])

    def run(*options):
        outcome = command(
            "bench", "head.npy", "--backend", "reference", "--seconds", 0.05, "--json", "r.json", *options
        )
        return outcome, json.loads(Path("r.json").read_text())

    return run


@pytest.fixture
def stored():
    return json.loads(STORED.read_text())


def test_delays_rank_and_wrong_answers_are_refused(bench):
    names = ["slower", "fast_and_wrong", "slow", "broken", "boxes"]
    outcome, result = bench(*(word for name in names for word in ("--target", f"ports.py:{name}")), "--html", "r.html")
    assert outcome.status == 0
    assert [each["name"] for each in result["ranking"]][2:] == ["ports.py:slow", "ports.py:slower"]
    results = result["workloads"][0]["results"]
    assert results["ports.py:slow"]["median"] >= 0.03
    assert [results[f"ports.py:{name}"]["verdict"] for name in ("fast_and_wrong", "broken")] == ["wrong", "error"]
    assert "median" not in results["ports.py:fast_and_wrong"]
    assert "is missing" in outcome.out
    assert "KeyError: &#39;&lt;b&gt;&#39;" in Path("r.html").read_text()


@pytest.mark.ports
def test_a_program_is_timed_by_its_own_clock(bench, tmp_path):
    program = str(build_c(BACKENDS / "c" / "nms.c", tmp_path))
    _, result = bench("--cmd", program, "--goal", "memory")
    assert result["recommended"] == program


def test_a_regression_fails(bench):
    bench("--target", "ports.py:slow", "--target", "ports.py:right")
    shutil.move("r.json", "old.json")
    Path("ports.py").write_text(PORTS.replace("0.03", "0.3"))
    outcome, result = bench("--target", "ports.py:slow", "--target", "ports.py:right", "--baseline", "old.json")
    assert outcome.status == 1
    assert "ports.py:slow" in [each["name"] for each in result["regressions"]]


def test_a_slower_machine_is_no_regression(stored):
    slower = copy.deepcopy(stored)
    for result in (each for workload in slower["workloads"] for each in report.timed(workload).values()):
        result["median"], result["median_interval"] = (
            3 * result["median"],
            [3 * end for end in result["median_interval"]],
        )
    assert recommend.regressions(slower, stored) == []


def test_too_close_to_call(stored):
    assert recommend.recommend(stored, "latency")["recommended"] == "numba"
    for workload in stored["workloads"]:
        workload["results"]["reference"] = workload["results"]["numba"]
    choice = recommend.recommend(stored, "latency")
    assert (choice["recommended"], set(choice["too_close"])) == (None, {"numba", "reference"})
    assert "too close to call" in report.markdown(stored | choice)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("photo", 7, 300), ("validation", 1000, 15_000), ("validation-yolov8", 800, 3600)]
)
def test_workloads_have_as_many_candidates_as_real_heads(name, low, high):
    workload = WORKLOADS[name]()
    for case in map(workload.case, range(len(workload.inputs))):
        assert low <= len(reference.candidates(case.table[0], case.options).scores) <= high


@pytest.mark.ports
@pytest.mark.parametrize("width", [360, 1200])
def test_pages_in_a_browser(command, stored, tmp_path, width):
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    Path("bench.html").write_text(html.bench_page(stored), "utf-8")
    Path("port.py").write_text(
        "import nmsref\ndef f(p, c, i): return nmsref.non_max_suppression(p, c, i, agnostic=True, backend='reference')"
    )
    command("check", "port.py:f", "--html", "check.html")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for name in ("bench.html", "check.html"):
            page.goto((tmp_path / name).as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["width"] > 200 for chart in page.locator("svg").all())
            assert page.locator("svg").count() >= 2
        assert len(requests) == 2
