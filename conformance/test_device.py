"""The cuda backend with data on a GPU. In the simulator, those tests that mean anything there run on small inputs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import assert_same, assert_same_results, expected

import nmsref
from nmsref import arrays, backends, scenes
from nmsref.bench.workloads import VALIDATION


@pytest.fixture(autouse=True)
def _cuda():
    if problem := backends.problem("cuda"):
        pytest.skip(problem)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def put(torch):
    return partial(torch.tensor, device="cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def heads(max_boxes):
    def make(images, layout="yolov5"):
        rows, classes = (8400, 80) if max_boxes > 8400 else (min(max_boxes, 40), 3)
        return np.stack([scenes.head(np.random.default_rng(seed), layout, rows, classes) for seed in range(images)])

    return make


def detect(prediction, backend="cuda", **options):
    results = nmsref.non_max_suppression(prediction, return_index=True, backend=backend, **options)
    for each in (*results[0], *results[1]):
        assert (type(each), each.device) == (type(prediction), prediction.device)
    return [[arrays.to_numpy(each) for each in part] for part in results]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["yolov5", "yolov8"])
def test_half_precision(torch, put, heads, dtype, layout):
    tensor = put(heads(2, layout)).to(getattr(torch, dtype))
    options = VALIDATION | {"layout": layout, "nm": 1}
    assert_same_results(detect(tensor, **options), expected(arrays.to_numpy(tensor), **options))


def test_every_float16_value_is_widened_exactly(max_boxes):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:: 1 if max_boxes > 8400 else 128]
    prediction = np.concatenate([np.ones(5, np.float16), values])[None, None]
    [found] = nmsref.non_max_suppression(prediction, layout="yolov8-rows", nm=len(values), backend="cuda")
    assert_same(found[0, 6:], values.astype(np.float32))


def test_float64_is_refused():
    with pytest.raises(nmsref.BackendError, match="does not take float64"):
        nmsref.non_max_suppression(np.zeros((1, 1, 6)), backend="cuda")


def test_views_and_labels(put, heads):
    prediction, labels = heads(3), [[[1, 50, 50, 20, 20]], []]
    view = put(prediction).requires_grad_()[::2, 1::2]
    assert_same_results(detect(view), expected(prediction[::2, 1::2]))
    assert_same_results(detect(view, labels=labels), expected(prediction[::2, 1::2], labels))


@pytest.mark.parametrize(
    "options", [{}, {"max_det": 1000}, {"merge": True, "max_nms": 150_000, "max_det": 3000}], ids=str
)
def test_200000_candidates(put, max_boxes, options):
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), min(max_boxes, 200_000))
    prediction = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, np.ones_like(scores)])[None]
    wanted = detect(prediction, "numba", conf_thres=0.0, **options)
    assert_same_results(detect(put(prediction), conf_thres=0.0, **options), wanted, "merge" in options)
    assert_same(
        arrays.to_numpy(nmsref.nms(put(boxes), put(scores), 0.5, backend="cuda")), nmsref.nms(boxes, scores, 0.5)
    )


def test_more_candidates_than_were_allowed_for(max_boxes):
    shape = (3, 20_000, 85) if max_boxes > 8400 else (3, 10, 9)
    prediction = np.random.default_rng(0).random(shape, np.float32)
    options = {"conf_thres": 0.0, "multi_label": True, "max_det": 5}
    assert_same_results(detect(prediction, **options), detect(prediction, "numba", **options))


@pytest.mark.parametrize("options", [VALIDATION, VALIDATION | {"max_det": None}, VALIDATION | {"merge": True}], ids=str)
def test_repeated_runs_agree(put, heads, max_boxes, options):
    prediction = heads(8 if max_boxes > 8400 else 2)
    tensor, wanted = put(prediction), detect(prediction, "numba", **options)
    for _ in range(200 if max_boxes > 8400 else 1):
        assert_same_results(detect(tensor, **options), wanted, "merge" in options)


@pytest.mark.parametrize("options", [{}, VALIDATION | {"merge": True, "classes": [0, 1]}], ids=str)
def test_at_most_three_launches_and_one_read_back(monkeypatch, put, heads, options):
    from nmsref.backends.cuda import launch, memory

    calls, stream = [], launch.SimulatedStream if launch.SIMULATED else launch.Stream
    for name in ("launch", "read"):
        original = getattr(stream, name)
        monkeypatch.setattr(stream, name, lambda *a, name=name, original=original: calls.append(name) or original(*a))
    monkeypatch.setattr(memory.HostMemory, "split", lambda *_: [])  # Copying results to the host is no read-back.
    cap = 10 if launch.SIMULATED else 1000
    nmsref.non_max_suppression(
        put(heads(2)[:, : 16 if launch.SIMULATED else None]), **options | {"max_det": cap}, backend="cuda"
    )
    assert calls == ["launch"] * (3 if options else 2) + ["read"]


@pytest.mark.usefixtures("gpu")
def test_side_streams_in_threads(torch, put, heads):
    prediction = heads(2)
    source, wanted = put(prediction), expected(prediction)
    torch.cuda.synchronize()

    def on_own_stream(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(source)
            torch.cuda._sleep(20_000_000)  # Work on any other stream would see the zeros.
            return detect(late.copy_(source))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(on_own_stream, range(12)):
            assert_same_results(found, wanted)


@pytest.mark.usefixtures("gpu")
def test_auto_and_the_torch_backend(torch, put, heads):
    prediction = heads(2)
    assert nmsref.dispatch.choose("auto", (), put(prediction)) is backends.load("cuda")
    for backend, dtype in [("auto", np.float32), ("auto", np.float64), ("torch", np.float32), ("numba", np.float32)]:
        typed = prediction.astype(dtype)
        assert_same_results(detect(put(typed), backend, **VALIDATION), expected(typed, **VALIDATION))


@pytest.mark.usefixtures("gpu")
def test_cupy(heads):
    cupy = pytest.importorskip("cupy")
    prediction, (boxes, scores) = heads(2), scenes.clustered_boxes(np.random.default_rng(0), 5000)
    classes, labels = np.arange(5000, dtype=np.int32) % 3, [[[1, 50, 50, 20, 20]], []]
    with cupy.cuda.Stream(non_blocking=True):
        for backend in ("auto", "numba", "torch"):
            assert_same_results(detect(cupy.asarray(prediction), backend, labels=labels), expected(prediction, labels))
        assert_same_results(detect(cupy.asarray(prediction)[:, ::-1]), expected(prediction[:, ::-1]))
        kept = nmsref.batched_nms(*map(cupy.asarray, (boxes, scores, classes)), 0.5)
        assert_same(kept.get(), nmsref.batched_nms(boxes, scores, classes, 0.5))
