"""The host code, against a stand-in for the driver that records what it is asked. CPU tensors play a GPU's."""

import ctypes
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import nmsref
from nmsref import scenes

if not numba.config.ENABLE_CUDASIM:
    pytest.skip("needs NUMBA_ENABLE_CUDASIM=1", allow_module_level=True)
torch = pytest.importorskip("torch")

from nmsref.backends.cuda import boxes, interpreter, mailbox, memory, pipeline, simulator  # noqa: E402

STREAM = 77
HEAD = nmsref.Head("yolov5", num_classes=3)
PHOTOS = np.stack([scenes.head(np.random.default_rng(seed), rows=14, classes=3, objects=1) for seed in range(2)])
BUSY = {"conf_thres": 0.01, "multi_label": True}


def lend(tensor):
    """Let simulated kernels touch it, for as long as it lives."""
    if tensor.numel():
        memory_of_tensor = (ctypes.c_uint8 * tensor.nbytes).from_address(tensor.data_ptr())
        interpreter.allocations[tensor.data_ptr()] = np.frombuffer(memory_of_tensor, np.uint8)
        weakref.finalize(tensor, interpreter.allocations.pop, tensor.data_ptr())
    return tensor


class CpuTensors(memory.TorchMemory):
    def __init__(self):
        super().__init__(0)
        self._new = {name: lambda *shape, new=new: lend(new(*shape).fill_(77)) for name, new in self._new.items()}
        self.scratch = self._new["uint8"]

    def _device(self, index):
        return "cpu"

    def stream(self):
        return STREAM


@pytest.fixture
def calls(monkeypatch):
    """The kernels that are launched, and the names of the driver's other functions, but for asking the context."""
    recorded, tensors = [], CpuTensors()

    def recording(name, function):
        def record(*arguments):
            if name == "cuLaunchKernel":
                assert arguments[8] == STREAM
            recorded.append(arguments[0].function.__name__ if name == "cuLaunchKernel" else name)
            return function(*arguments)

        return record

    for name in vars(simulator.Driver):
        if name.startswith("cu") and name != "cuCtxGetCurrent":
            monkeypatch.setattr(simulator.driver, name, recording(name, getattr(simulator.driver, name)))
    for module in (pipeline, boxes):
        monkeypatch.setattr(module, "memory_for", lambda _: tensors)
    return recorded


def photos():
    return lend(torch.tensor(PHOTOS))


@pytest.mark.parametrize(
    ("options", "suppression"),
    [
        ({"max_det": 5, "conf_thres": [0.2, 0.3, 0.25]}, ["suppress_alone"]),
        ({"max_det": 5, "merge": True}, ["suppress_alone", "merge"]),
        ({"max_det": 5, **BUSY}, ["rank_best_chunk", "compare_chunk", "settle_chunk", "suppress_alone"]),
        (
            {"max_det": 20, "max_nms": 24, **BUSY},
            ["sort_runs", *["merge_runs"] * 2, *["compare_chunk", "settle_chunk"] * 2],
        ),
    ],
    ids=["photo", "merge", "validation", "crowd"],
)
def test_padded_only_launches(calls, options, suppression):
    """From the first call on: no wait, no copy, and no memory but the framework's."""
    padded, counts = nmsref.Postprocessor(HEAD, backend="cuda", **options).padded(photos(), [(480, 640), (99, 50)])
    assert calls == ["begin", "select", *suppression, "emit_padded"]
    wanted = nmsref.Postprocessor(HEAD, backend="reference", **options).padded(PHOTOS, [(480, 640), (99, 50)])
    assert counts.tolist() == wanted[1].tolist()
    assert counts.min() > 0
    np.testing.assert_allclose(padded, wanted[0], rtol=1e-5 * ("merge" in options))


def test_the_eager_call_is_the_same_work_and_one_wait(calls):
    post, prediction = nmsref.Postprocessor(HEAD, max_det=5, backend="cuda"), photos()
    nmsref.non_max_suppression(prediction, max_det=4, backend="cuda")
    calls.clear()
    post(prediction)
    assert calls == ["begin", "select", "suppress_alone", "cuStreamSynchronize", "emit"]


def test_a_call_that_recurs_is_replayed_and_reads_the_new_input(calls, monkeypatch):
    scratch, prediction = lend(torch.empty(1 << 16, dtype=torch.uint8)), photos()
    monkeypatch.setattr(pipeline.memory_for(prediction), "scratch", lambda _: scratch)  # As an allocator would.
    monkeypatch.setattr(mailbox, "MOST_REMEMBERED", 3)
    post, reference = (nmsref.Postprocessor(HEAD, backend=backend) for backend in ("cuda", "reference"))
    for size in [(90, 90)] * 3 + [(50, 60), (60, 50), (70, 70), *[(90, 90)] * 3]:
        prediction.copy_(prediction.roll(3, 1))
        before = len(calls)
        assert post(prediction, size)[1].boxes.tolist() == reference(prediction, size)[1].boxes.tolist()
        assert post(prediction, size)[1].rows.tolist() == reference(prediction, size)[1].rows.tolist()
    assert calls[before:] == ["cuGraphLaunch", "cuStreamSynchronize", "emit"] * 2
    assert calls.count("cuGraphExecDestroy") >= 3


def test_results_hold_only_themselves_and_nothing_else_is_held(calls):
    prediction, post = photos(), nmsref.Postprocessor(HEAD, max_det=5, backend="cuda")
    post(prediction)
    gc.collect()
    before = set(interpreter.allocations)
    results = [
        *post.padded(prediction),
        *(field for found in post(prediction) for field in [*vars(found).values()][:4]),
    ]
    for part in nmsref.non_max_suppression(prediction, backend="cuda", return_index=True):
        results += part
    results.append(nmsref.nms(prediction[0, :, :4], prediction[0, :, 4], 0.5, backend="cuda"))
    assert all(0 < each.nbytes == each.untyped_storage().nbytes() for each in results)
    assert set(interpreter.allocations) - before == {each.data_ptr() for each in results}


@pytest.mark.parametrize("function", ["cuLaunchKernel", "cuStreamSynchronize"])
def test_another_thread_may_call_at_any_moment(calls, monkeypatch, function):
    """Whenever this thread enters the driver, which releases the GIL, another makes a whole call on an empty image."""
    post, prediction, empty = nmsref.Postprocessor(HEAD, backend="cuda"), photos(), lend(0 * photos())
    original, own_thread, interruptions = getattr(simulator.driver, function), threading.current_thread(), []

    def interrupted(*arguments):
        if threading.current_thread() is own_thread:
            with ThreadPoolExecutor(1) as pool:
                interruptions.append(len(pool.submit(post, empty).result()[0].rows))
        return original(*arguments)

    post(prediction)
    monkeypatch.setattr(simulator.driver, function, interrupted)
    for found, wanted in zip(post(prediction), nmsref.Postprocessor(HEAD, backend="reference")(PHOTOS), strict=True):
        assert found.boxes.tolist() == wanted.boxes.tolist() != []
    assert set(interruptions) == {0}


def test_another_gpus_context_is_put_back(calls, monkeypatch):
    monkeypatch.setattr(simulator.driver, "cuCtxGetCurrent", lambda: (0, 2))
    for name in ("cuCtxPushCurrent", "cuCtxPopCurrent"):
        monkeypatch.setattr(simulator.driver, name, lambda *_, name=name: calls.append(name) or (0,), raising=False)
    nmsref.Postprocessor(HEAD, max_det=5, backend="cuda").padded(photos())
    assert (calls[:2], calls[-2:]) == (["cuCtxPushCurrent", "begin"], ["emit_padded", "cuCtxPopCurrent"])


def test_capturing_a_call_that_waits_points_to_padded(calls, monkeypatch):
    def cuStreamSynchronize(stream):
        return [SimpleNamespace(name="CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")]

    monkeypatch.setattr(simulator.driver, "cuStreamSynchronize", cuStreamSynchronize)
    with pytest.raises(nmsref.BackendError, match=r"use Postprocessor\.padded"):
        nmsref.non_max_suppression(photos(), backend="cuda")
