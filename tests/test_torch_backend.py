"""The `torch` backend on every device that is here. The conformance suite runs it on the CPU only."""

import numpy as np
import pytest

import nmsref
from nmsref import reference, scenes
from nmsref.bench.workloads import VALIDATION

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from nmsref.backends.torch import compare, suppress  # noqa: E402

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


class Recording(TorchDispatchMode):
    """Counts the operations that are not views, and notes their results' dtypes and largest size."""

    def __init__(self):
        super().__init__()
        self.count, self.largest, self.dtypes = 0, 0, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.count += not func.is_view
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
            self.dtypes.add(result.dtype)
        return result


@pytest.fixture
def device_sizes(monkeypatch):
    """Work in an accelerator's sizes on the CPU too."""
    monkeypatch.setattr(suppress, "CPU_WINDOW", suppress.DEVICE_WINDOW)
    monkeypatch.setattr(compare, "CPU_PAIRS", compare.DEVICE_PAIRS)


@pytest.fixture
def tiny_sizes(monkeypatch):
    """Make small inputs cross the edges of windows and blocks."""
    for name in ("CPU_WINDOW", "DEVICE_WINDOW", "MANY_KEPT"):
        monkeypatch.setattr(suppress, name, 21)
    for name in ("CPU_PAIRS", "DEVICE_PAIRS"):
        monkeypatch.setattr(compare, name, 1000)


def heads(images, layout="yolov5", rows=300, classes=4):
    return np.stack([scenes.head(np.random.default_rng(seed), layout, rows, classes) for seed in range(images)])


def assert_detects(prediction, device, **options):
    tensor = torch.tensor(prediction, device=device)
    found, rows = nmsref.non_max_suppression(tensor, return_index=True, backend="torch", **options)
    wanted, wanted_rows = nmsref.non_max_suppression(prediction, return_index=True, backend="reference", **options)
    assert {each.device for each in found + rows} == {tensor.device}
    assert [each.tolist() for each in rows] == [each.tolist() for each in wanted_rows]
    for actual, right in zip(found, wanted, strict=True):
        tolerance = 1e-6 if options.get("merge") else 0
        np.testing.assert_allclose(actual.cpu().numpy(), right, rtol=tolerance, strict=True)


def kept(device, *arrays, threshold, **options):
    function = nmsref.nms if len(arrays) == 2 else nmsref.batched_nms
    tensors = [torch.tensor(array, device=device) for array in arrays]
    return function(*tensors, threshold, backend="torch", **options).tolist()


@pytest.mark.parametrize(
    ("boxes", "dtype", "threshold"),
    [([[0, 0, 11.9, 58.6], [0, 0, 5.95, 58.6]], np.float32, 0.5), ([[0, 0, 20, 1], [0, 0, 9, 1]], np.float64, 0.45)],
)
def test_pairs_that_torchvision_gets_wrong_on_cuda(device, boxes, dtype, threshold):
    assert kept(device, np.array(boxes, dtype), np.array([0.9, 0.8], dtype), threshold=threshold) == [0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("overlap", ["iou", "diou", "ios"])
@pytest.mark.parametrize("arrangement", scenes.ARRANGEMENTS)
def test_overlaps_have_the_reference_s_bits(device, arrangement, overlap, dtype):
    with np.errstate(all="ignore"):
        boxes = scenes.ARRANGEMENTS[arrangement](np.random.default_rng(0), 100).astype(dtype)
        wanted = np.stack([reference.MEASURES[overlap](box, boxes) for box in boxes])
    planes = compare.Boxes.of(torch.tensor(boxes, device=device), None).planes
    np.testing.assert_array_equal(compare.measure(overlap, planes[:, :, None], planes[:, None]).cpu(), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 20, 5000])
def test_ties_zeros_and_nans_among_scores(device, count, dtype):
    """CUDA sorts short and long lists with different kernels."""
    rng = np.random.default_rng(0)
    boxes = scenes.clustered_boxes(rng, count)[0].astype(dtype)
    scores = rng.choice(np.array([0.0, -0.0, np.nan, -np.nan, 1, -1, np.inf, -np.inf, 1e-40], dtype), count)
    classes = rng.integers(0, 3, count).astype(np.uint8)
    assert kept(device, boxes, scores, threshold=0.5) == nmsref.nms(boxes, scores, 0.5).tolist()
    wanted = nmsref.batched_nms(boxes, scores, classes, 0.5)
    assert kept(device, boxes, scores, classes, threshold=0.5) == wanted.tolist()


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("layout", ["yolov5", "yolov8"])
def test_ties_nans_and_the_threshold_among_classes(device, layout, multi_label):
    rng = np.random.default_rng(0)
    prediction = heads(2, layout, rows=100, classes=600)
    scores = prediction[:, 4:] if layout == "yolov8" else prediction[..., 4:]
    scores[:] = rng.choice([0, 0.1, 1, np.nan], scores.shape, p=[0.9, 0.095, 0.004, 0.001])
    if layout == "yolov5":
        prediction[:, ::2, 4] = 1
    assert_detects(prediction, device, conf_thres=0.1, layout=layout, multi_label=multi_label)


@pytest.mark.usefixtures("tiny_sizes")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conf_thres": 1.0, "merge": True},
        {"max_det": 0},
        {"max_det": 15, "max_nms": 50, "nm": 1},
        {"max_det": 40, "max_nms": 150, "classes": [0, 2]},
        {"agnostic": True, "overlap": "diou"},
        {"conf_thres": [0.01, 0.5, 0.1, 0.3], "class_groups": [[0, 3]], "multi_label": False},
        {"merge": True, "max_nms": 100, "overlap": "ios"},
        {"merge": True, "redundant": False, "profile": "yolov5-7", "class_groups": [[1, 2]]},
    ],
    ids=str,
)
def test_batches_across_windows(device, options):
    prediction = heads(5)
    prediction[1, 3:] = prediction[2] = 0  # Short and empty images among the long ones.
    assert_detects(prediction, device, **{"conf_thres": 0.01, "multi_label": True} | options)


def test_autocast_changes_nothing(device):
    with torch.autocast(device):
        assert_detects(heads(2), device, merge=True, **VALIDATION)


def test_float32_input_needs_no_float64_on_the_device(device):
    tensor = torch.tensor(heads(2), device=device)
    with Recording() as recording:
        nmsref.non_max_suppression(tensor, merge=True, classes=[0, 1], backend="torch")
    assert torch.float64 not in recording.dtypes


@pytest.mark.usefixtures("device_sizes")
def test_operations_do_not_grow_with_classes_or_photos(device):
    for prediction, options in [(heads(1, rows=8400, classes=80), VALIDATION), (heads(16), {})]:
        tensor = torch.tensor(prediction, device=device)
        with Recording() as recording:
            nmsref.non_max_suppression(tensor, backend="torch", **options)
        assert recording.count < 80


@pytest.mark.usefixtures("device_sizes")
def test_a_chain_takes_no_round_per_link(device):
    boxes = scenes.ARRANGEMENTS["chain"](np.random.default_rng(0), 6000).astype(np.float32)
    with Recording() as recording:
        assert kept(device, boxes, -boxes[:, 0], threshold=0.5) == list(range(0, 6000, 2))
    assert recording.count < 100


def test_memory_is_bounded_and_the_cap_stops_the_work(device):
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 200_000)
    prediction = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, np.ones_like(scores)])[None]
    with Recording() as recording:
        assert_detects(prediction, device, conf_thres=0.0, max_det=50, merge=True)
    assert recording.largest <= 2 * compare.DEVICE_PAIRS
    assert recording.count < 1000


@pytest.mark.parametrize("name", ["torch", "numba", "auto"])
@pytest.mark.parametrize("images", [1, 3])
@pytest.mark.parametrize("options", [{}, {"max_det": 2}, {"merge": True}], ids=str)
def test_each_result_owns_only_its_own_memory(device, name, images, options):
    tensor = torch.tensor(heads(images), device=device)
    found, rows = nmsref.non_max_suppression(tensor, return_index=True, backend=name, **options)
    indices = nmsref.nms(tensor[0, :, :4].cumsum(1), tensor[0, :, 4], 0.3, backend=name)
    for result in [*found, *rows, indices]:
        assert result.untyped_storage().nbytes() == result.nbytes > 0
