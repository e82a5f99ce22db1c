"""`nmsref check` names the faults of ports that share no code with it, and accuses no right one."""

import random

import pytest
from port_list import PORTS, check_port, draw_faults

from nmsref.conformance.faults import FAULTS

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


def test_every_fault_is_planted():
    assert set(QUICKEST) == set(FAULTS)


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
