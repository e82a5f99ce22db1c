"""Each workload on nmsref and on its peers. An answer is checked before it is timed."""

import harness
import numba
import peers
import pytest
from table import TARGETS

from nmsref.bench.contenders import bind

BOX_PEERS = ["torchvision", "onnxruntime", "opencv", "powerboxes", "powerboxes-rtree", "lsnms"]


def contenders(name):
    if name == "batch":
        return ["nmsref", "nmsref-one-core"]
    if not name.startswith("boxes"):
        return ["nmsref", "nmsref-tensors", "numpy-onnxruntime", "torch-backend"]
    quadratic = ["torchvision", "onnxruntime", "opencv", "powerboxes"] if name == "boxes-200000" else []
    return ["nmsref", "nmsref-tensors", *(peer for peer in BOX_PEERS if peer not in quadratic)]


def prepare(contender, workload):
    """The call to time, and its inputs in the contender's own types."""
    if contender in BOX_PEERS:
        return bind(contender, workload)
    if contender == "numpy-onnxruntime":
        return peers.numpy_onnxruntime(**workload.options), workload.inputs
    if contender in ("nmsref", "nmsref-one-core"):
        return harness.ours(workload), workload.inputs
    import torch

    call = harness.ours(workload, backend="torch" if contender == "torch-backend" else "auto")
    return call, [tuple(map(torch.from_numpy, each)) for each in workload.inputs]


@pytest.mark.parametrize(("name", "turn", "contender"), harness.runs(TARGETS["cpu"], contenders))
def test_speed(benchmark, request, monkeypatch, name, turn, contender):
    workload, answer = harness.load(request, name)
    try:
        call, inputs = prepare(contender, workload)
    except ImportError as error:
        pytest.skip(str(error))
    if contender == "nmsref-one-core":
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    harness.check_and_time(benchmark, name, contender, call, inputs, answer)
