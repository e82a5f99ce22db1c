"""`nmsref check` names the faults of ports that share no code with it, and accuses no right one."""

import random
import sys
from pathlib import Path

import pytest
from local_port import named
from port_list import MORE_PORTS, PORTS

from nmsref.check.faults import FAULTS, Weight
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import PythonPort

pytestmark = pytest.mark.ports


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


ALL_PORTS = MORE_PORTS | PORTS


@pytest.mark.parametrize("name", ALL_PORTS)
def test_a_right_port_is_not_accused(name, programs):
    result = ALL_PORTS[name].check([], programs)
    assert result["verdict"] in ("exact", "valid")
    assert not result["faults"]
    assert not result["possible"]


SLOW = ("torch_batched.py", "boxes_matrix.py", "plain_python.py")
QUICKEST = {
    fault: port for port in sorted(ALL_PORTS.values(), key=lambda each: each.file not in SLOW) for fault in port.faults
}


OF_EXTRAS = {"extras-weighted": "default", "extras-unweighted": "yolov5-7"}
"""None of the ports takes `nm`, so these are planted in `WITH_EXTRAS`. Each is a fault under one profile."""
WITH_EXTRAS = """
import numpy as np, nmsref
def detect(prediction, conf_thres, iou_thres, nm, profile):
    plain = prediction[..., : prediction.shape[2] - nm]
    options = dict(layout="yolov5", profile=profile, backend="reference", check_head=False)
    found, rows = nmsref.non_max_suppression(plain, conf_thres, iou_thres, return_index=True, **options)
    kept = [image[each] for image, each in zip(prediction, rows)]
    return [np.hstack([six, source[:, plain.shape[2] :] * WEIGHT]) for six, source in zip(found, kept)]
"""


def test_every_fault_is_planted():
    assert {*QUICKEST, *OF_EXTRAS} == set(FAULTS)


def check_with_extras(folder, weight, profile, **request):
    (folder / "port.py").write_text(WITH_EXTRAS.replace("WEIGHT", weight))
    with PythonPort(f"{folder / 'port.py'}:detect", 3) as port:
        return check(port, Request({"profile": profile}, **request))


@pytest.mark.parametrize(
    ("fault", "wrong", "right"),
    [("extras-weighted", "source[:, 4:5]", "1"), ("extras-unweighted", "1", "source[:, 4:5]")],
)
def test_extras_are_judged_by_the_profile(tmp_path, fault, wrong, right):
    assert check_with_extras(tmp_path, right, OF_EXTRAS[fault])["verdict"] == "exact"
    result = check_with_extras(tmp_path, wrong, OF_EXTRAS[fault])
    assert (named(result), result["unexplained"]) == ({fault}, [])
    wrong_cases = [case["id"] for case in result["cases"] if case["verdict"] == "wrong"]
    assert wrong_cases[0] == "options/extra-columns"
    assert all("nm" in name for name in wrong_cases[1:])
    assert check_with_extras(tmp_path, wrong, OF_EXTRAS[fault], allow=[fault])["verdict"] == "valid"


def test_extras_that_are_wrong_in_another_way_get_no_name(tmp_path):
    result = check_with_extras(tmp_path, "0.5", "default")
    assert (result["verdict"], named(result)) == ("wrong", set())
    assert result["unexplained"][0]["why"].endswith("its extra column 0 is 3.75, not 7.5")


@pytest.mark.parametrize("fault", sorted(QUICKEST))
def test_each_fault_is_named_alone(fault, programs):
    result = QUICKEST[fault].check([fault], programs)
    if FAULTS[fault].weight is Weight.VARIATION:
        assert (result["verdict"], named(result)) == ("valid", set())
        assert fault in named(result, "variations")
    else:
        assert named(result) == {fault}
        assert result["faults"][0]["witness"]["counts"]["input"] <= 12 or FAULTS[fault].is_a_cap


@pytest.mark.parametrize("name", [name for name, port in PORTS.items() if "ignores-option" in port.faults])
def test_whichever_option_is_ignored(name, programs):
    """Each of these ports ignores another: `max_det`, `agnostic`, `classes` and `max_nms`."""
    assert named(PORTS[name].check(["ignores-option"], programs)) == {"ignores-option"}


def test_four_faults_at_once(programs):
    rng, right = random.Random(1), 0
    for port in PORTS.values():
        planted = port.draw_faults(rng, 4)
        found = named(port.check(planted, programs))
        assert found <= set(planted), (port.name, planted)
        right += len(found)
    assert right >= 0.9 * 4 * len(PORTS)


ODD = {odd: port for port in MORE_PORTS.values() for odd in port.odd}


@pytest.mark.parametrize("odd", ODD)
def test_what_is_in_no_catalogue_gets_no_name(odd, programs):
    result = ODD[odd].check([odd], programs)
    assert (result["verdict"], named(result)) == ("wrong", set())
    assert result["unexplained"]


@pytest.mark.parametrize(
    ("name", "switches"),
    [
        ("batched_head.py:non_max_suppression", ["centre-as-corner", "as-cxcywh", "as-letterbox", "as-unit"]),
        ("detector_class.py:detector.postprocess", ["class-agnostic", "as-xywh", "as-unit-frame", "as-whole-pixels"]),
        ("detector_class.py:detect_rows", ["class-agnostic", "keeps-state"]),
        ("one_image.py:decode", ["int-truncate", "clip-before-nms", "as-camera", "as-rect"]),
        ("indices.py:nms_dets", ["unsorted-output", "no-suppression"]),
    ],
)
def test_faults_are_named_through_conventions_that_are_not_declared(name, switches, programs):
    port = MORE_PORTS[name]
    assert named(port.check(switches, programs, port.flags)) == set(switches) & set(FAULTS)


REMEMBERS_THE_LOWEST = """
import nmsref
lowest = 1
def suppress(boxes, scores, iou_thres):
    global lowest
    lowest = min(lowest, max(iou_thres, 0.1))
    return nmsref.nms(boxes, scores, lowest, backend="reference")
"""


def test_what_earlier_calls_leave_behind_is_not_taken_for_a_fault(tmp_path):
    """After one call with a low threshold, it acts just as if that were built in."""
    (tmp_path / "port.py").write_text(REMEMBERS_THE_LOWEST)
    with PythonPort(f"{tmp_path / 'port.py'}:suppress", 3) as port:
        assert named(check(port, Request())) == {"keeps-state"}


SKIPS_WHAT_IT_HAS_SEEN = """
import numpy as np, nmsref
seen = set()
def detect(prediction, conf_thres, iou_thres):
    global seen
    options = dict(layout="yolov5", backend="reference", check_head=False)
    [rows] = nmsref.non_max_suppression(prediction, conf_thres, iou_thres, agnostic=True, **options)
    is_new, seen = [row.tobytes() not in seen for row in rows], {row.tobytes() for row in rows}
    return rows[is_new] * np.float32([2, 2, 2, 2, 1, 1])
"""


def test_state_does_not_mislead_calibration(tmp_path):
    (tmp_path / "port.py").write_text(SKIPS_WHAT_IT_HAS_SEEN)
    with PythonPort(f"{tmp_path / 'port.py'}:detect", 3) as port:
        result = check(port, Request())
    assert (named(result), result["unexplained"]) == ({"keeps-state", "class-agnostic"}, [])
    assert result["flags"] == ["--image-size", "1280x1280"]


@pytest.mark.skipif(sys.platform == "win32", reason="the mutants run under Unix's resource limits")
def test_mutants_of_right_ports_fail(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    from mutation.__main__ import measure

    totals = measure(40, seed=1)
    assert (totals.differing >= 35, totals.survivors) == (True, [])
