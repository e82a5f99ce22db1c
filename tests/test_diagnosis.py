"""`nmsref check` names the faults of ports that share no code with it, and accuses no right one."""

import random

import pytest
from port_list import PORTS, check_port, draw_faults

from nmsref.check.faults import FAULTS
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import PythonPort

pytestmark = pytest.mark.ports


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


def named(result, key="faults"):
    return {finding["id"] for finding in result[key]}


@pytest.mark.parametrize("port", PORTS)
def test_a_right_port_is_not_accused(port, programs):
    result = check_port(port, [], programs)
    assert result["verdict"] in ("exact", "valid")
    assert not result["faults"]
    assert not result["possible"]


QUICKEST = {
    fault: name
    for name in sorted(PORTS, key=lambda name: name not in ("torch_batched.py", "boxes_matrix.py"))
    for fault in PORTS[name]["faults"]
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
    assert [case["id"] for case in result["cases"] if case["verdict"] == "wrong"] == ["options/extra-columns"]
    assert check_with_extras(tmp_path, wrong, OF_EXTRAS[fault], allow=[fault])["verdict"] == "valid"


def test_extras_that_are_wrong_in_another_way_get_no_name(tmp_path):
    result = check_with_extras(tmp_path, "0.5", "default")
    assert (result["verdict"], named(result)) == ("wrong", set())
    assert result["unexplained"][0]["why"].endswith("its extra column 0 is 3.75, not 7.5")


@pytest.mark.parametrize("fault", sorted(QUICKEST))
def test_each_fault_is_named_alone(fault, programs):
    result = check_port(QUICKEST[fault], [fault], programs)
    if FAULTS[fault].weight == "variation":
        assert (result["verdict"], named(result)) == ("valid", set())
        assert fault in named(result, "variations")
    else:
        assert named(result) == {fault}
        assert result["faults"][0]["witness"]["counts"]["input"] <= 12 or fault.endswith(("-det", "-nms", "-sort"))


@pytest.mark.parametrize("port", [name for name in PORTS if "ignores-option" in PORTS[name]["faults"]])
def test_whichever_option_is_ignored(port, programs):
    """Each of these ports ignores another: `max_det`, `agnostic`, `classes` and `max_nms`."""
    assert named(check_port(port, ["ignores-option"], programs)) == {"ignores-option"}


def test_four_faults_at_once(programs):
    rng, right, false = random.Random(1), 0, 0
    for port in PORTS:
        planted = set(draw_faults(port, rng, 4))
        found = named(check_port(port, sorted(planted), programs))
        right, false = right + len(found & planted), false + len(found - planted)
    assert right >= 0.9 * 4 * len(PORTS)
    assert false < 0.05 * (right + false)
