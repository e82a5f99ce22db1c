"""The cuda backend with data on a GPU. In the simulator, those tests that mean anything there run on small inputs."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import raw_heads
from support import assert_same, assert_same_results, expected, fields

import nmsref
from nmsref import arrays, backends, reference, scenes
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
    options = {"layout": "yolov8-rows", "nm": len(values), "check_head": False}
    [found] = nmsref.non_max_suppression(prediction, backend="cuda", **options)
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


@pytest.mark.parametrize("arrangement", scenes.ARRANGEMENTS)
@pytest.mark.parametrize(("threshold", "overlap"), [(0.45, "iou"), (0.0, "iou"), (0.9, "diou"), (0.6, "ios")])
def test_the_index_of_kept_boxes(max_boxes, arrangement, threshold, overlap):
    """Many chunks, in which most candidates meet the kept ones only through the grid."""
    rng, count = np.random.default_rng(4), min(max_boxes, 40_000)
    boxes, scores = scenes.ARRANGEMENTS[arrangement](rng, count).astype(np.float32), rng.random(count, np.float32)
    given = boxes, scores, rng.choice([-1, 2**40, 2**41], count, p=[0.8, 0.1, 0.1]), threshold
    assert_same(
        nmsref.batched_nms(*given, overlap=overlap, backend="cuda"), nmsref.batched_nms(*given, overlap=overlap)
    )


@pytest.mark.parametrize("scale", [2.0**-75, 2.0**-74, 2.0**-52, 1.0, 2.0**62])
@pytest.mark.parametrize("threshold", [0.1, 0.45, 0.9])
def test_the_index_at_every_scale(max_boxes, scale, threshold):
    """Pairs in different chunks, about as far apart as the threshold allows."""
    rng, pairs = np.random.default_rng(5), min(max_boxes, 6000)
    size, corner = 2 ** rng.uniform(0, 1.9, (pairs, 2)), rng.uniform(-300, 300, (pairs, 2))
    reach = (
        rng.choice([0.3, 1.0, 1.5], (pairs, 1)) * rng.choice([-1, 1], (pairs, 1)) * (1 - threshold) / (1 + threshold)
    )
    moved = corner + np.eye(2)[rng.integers(2, size=pairs)] * size * reach
    boxes = (np.vstack([np.hstack([each, each + size]) for each in (corner, moved)]) * scale).astype(np.float32)
    scores = np.linspace(1, 0, 2 * pairs, dtype=np.float32)
    wanted = reference.nms(boxes, scores, threshold)
    assert len(wanted) < 2 * pairs
    assert_same(nmsref.nms(boxes, scores, threshold, backend="cuda"), wanted)


def test_the_index_where_areas_underflow(max_boxes):
    """Areas and intersection all round to the least float, so boxes that are far apart have an IoU of 1."""
    pairs = min(max_boxes, 6000)
    better = np.arange(pairs)[:, None] * [8, 0, 8, 0] + [3, 0, 4.9, 1.5]
    boxes = (np.vstack([better, better + np.array([1.15, 0, 1.15, 0])]) * 2.0**-75).astype(np.float32)
    assert_same(nmsref.nms(boxes, np.linspace(1, 0, 2 * pairs), 0.99, backend="reference"), np.arange(pairs))
    assert_same(nmsref.nms(boxes, np.linspace(1, 0, 2 * pairs, dtype="f"), 0.99, backend="cuda"), np.arange(pairs))


@pytest.mark.parametrize("chains", [1, 40])
def test_chains_with_falling_scores(max_boxes, chains):
    count = min(max_boxes, 20_000)
    link, chain = np.divmod(np.arange(count), min(chains, count // 16))
    boxes = (link[:, None] * [3, 0, 3, 0] + chain[:, None] * [0, 20, 0, 20] + [0, 0, 12, 10]).astype(np.float32)
    kept = nmsref.nms(boxes, np.linspace(1, 0.1, count, dtype=np.float32), 0.45, backend="cuda")
    assert_same(kept, np.flatnonzero(link % 2 == 0))


def hard_heads(max_boxes):
    """Of one shape: nothing; a photo; every score passing; and every score passing with only the worst box apart."""
    rows, classes = (3000, 40) if max_boxes > 8400 else (14, 3)
    rng = np.random.default_rng(6)
    photo = scenes.head(rng, "yolov8-rows", rows, classes, objects=4)
    dense = np.hstack([photo[:, :4], rng.uniform(0.3, 1, (rows, classes))]).astype(np.float32)
    piled = dense.copy()
    piled[:, :4], piled[-1, :2], piled[-1, 4:] = 50, 500, 0.26
    return [np.stack([image, image[::-1]]) for image in (0 * photo, photo, dense, piled)]


def assert_padded(result, prediction, **options):
    wanted = nmsref.non_max_suppression(prediction, layout="yolov8-rows", backend="numba", **options)
    padded, counts = map(arrays.to_numpy, result)
    assert counts.tolist() == list(map(len, wanted))
    for slots, table in zip(padded, wanted, strict=True):
        assert_same(slots[: len(table)], table, "merge" in options)
        assert not slots[len(table) :].any()


PADDED_OPTIONS = [
    {"max_det": 9},
    {"max_det": 100, "multi_label": True},
    {"max_det": 100, "multi_label": True, "conf_thres": 0.001},
    {"max_det": 5000, "multi_label": True},
    {"max_det": 9, "multi_label": True, "max_nms": 30, "merge": True, "conf_thres": 0.001, "classes": [0, 2]},
]


def postprocessor(prediction, backend="cuda", **options):
    head = nmsref.Head("yolov8-rows", num_classes=prediction.shape[2] - 4)
    return nmsref.Postprocessor(head, backend=backend, **options)


@pytest.mark.parametrize("options", PADDED_OPTIONS, ids=str)
def test_padded_has_no_cap_on_candidates(max_boxes, options):
    if max_boxes < 8400:  # The simulator's sizes are so small that these caps take the paths of the large ones.
        options = options | {"max_det": {9: 2, 100: 7, 5000: 20}[options["max_det"]]}
    for prediction in hard_heads(max_boxes):
        assert_padded(postprocessor(prediction, **options).padded(prediction), prediction, **options)


def test_a_finished_row_with_no_class():
    rows = np.array([[[0, 0, 5, 5, 0.9, 1]], [[0, 0, 5, 5, 0.9, 1.5]]], np.float32)
    post = nmsref.Postprocessor(nmsref.Head("end2end", num_classes=3), max_det=2, backend="cuda")
    with pytest.raises(ValueError, match="not a whole number from 0 to 2"):
        post(rows)
    padded, counts = post.padded(rows)
    assert (counts.tolist(), padded[1].any()) == ([1, -1], False)


def test_outputs_of_different_types_and_long_tables():
    """The strides' scores differ in encoding, and the thresholds and frames need more than one page."""
    raw = raw_heads.build("yolov8-maps", size=raw_heads.TINY._replace(classes=600, objects=2), images=3, split=0)
    raw.outputs[0] = raw.outputs[0].astype(np.float16)
    options = {"conf_thres": np.linspace(0.1, 0.5, 600), "class_groups": [[0, 599]]}
    sizes = [(20, 30), (40, 30), (64, 64)]
    found = nmsref.Postprocessor(raw.head, backend="cuda", **options)(raw.outputs, sizes)
    for actual, (wanted, _) in zip(found, raw_heads.expected(raw, sizes, **options), strict=True):
        assert len(wanted.rows)
        np.testing.assert_equal(vars(actual), vars(wanted))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("options", PADDED_OPTIONS, ids=str)
def test_a_captured_graph_outlives_its_postprocessor(torch, put, max_boxes, options):
    predictions = hard_heads(max_boxes)
    static, post = put(predictions[0]), postprocessor(predictions[0], "auto", **options)
    nmsref.nms(static[0, :2, :4], static[0, :2, 4], 0.5)  # Only the GPU is warm: this Postprocessor is not.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = post.padded(static)
    del post
    gc.collect()
    for prediction in [*predictions, *predictions[::-1]]:
        static.copy_(put(prediction))
        torch.full((1 << 24,), -1, device="cuda")  # Whatever was freed is overwritten.
        graph.replay()
        assert_padded(result, prediction, **options)


@pytest.mark.usefixtures("gpu")
def test_padded_returns_while_the_gpu_is_busy(torch, put, max_boxes):
    prediction = hard_heads(max_boxes)[2]
    tensor, post = put(prediction), postprocessor(prediction, max_det=100, multi_label=True)
    post.padded(tensor)
    torch.cuda._sleep(500_000_000)
    result = post.padded(tensor)
    assert not torch.cuda.current_stream().query()
    assert_padded(result, prediction, max_det=100, multi_label=True)


@pytest.mark.usefixtures("gpu")
def test_one_postprocessor_in_many_threads_and_streams(torch, put, max_boxes):
    predictions, options = hard_heads(max_boxes)[:3], {"max_det": 50, "conf_thres": 0.01}
    tensors, post = list(map(put, predictions)), postprocessor(predictions[0], **options)
    torch.cuda.synchronize()

    def work(turn):
        with torch.cuda.stream(torch.cuda.Stream() if turn % 2 else torch.cuda.default_stream()):
            results = [(post.padded(tensors[turn % 3]), post(tensors[turn % 3])) for _ in range(30)]
            for padded, found in results:
                assert_padded(padded, predictions[turn % 3], **options)
                for slots, count, each in zip(*padded, found, strict=True):
                    assert torch.equal(slots[:count, :4], each.boxes)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))


@pytest.mark.usefixtures("gpu")
def test_calls_that_recur_at_one_address_read_what_is_there_now(put):
    """They are replayed as graphs, and there are more of them than are remembered."""
    rng = np.random.default_rng(7)
    boxes, scores = map(put, scenes.clustered_boxes(rng, 5000))
    for count in range(100, 5000, 60):
        for _ in range(12):
            scores.copy_(put(rng.random(5000, np.float32)))
            wanted = nmsref.nms(boxes[:count].cpu(), scores[:count].cpu(), 0.5).tolist()
            assert nmsref.nms(boxes[:count], scores[:count], 0.5).tolist() == wanted


@pytest.mark.usefixtures("gpu")
def test_a_result_holds_nothing_but_itself(put, heads):
    boxes, scores = map(put, scenes.clustered_boxes(np.random.default_rng(0), 5000))
    results = [nmsref.nms(boxes, scores, 0.5), *chain(*nmsref.non_max_suppression(put(heads(3)), return_index=True))]
    for task in ("segment", "pose"):
        raw = raw_heads.build("yolov8-maps", task, images=2)
        post, outputs = nmsref.Postprocessor(raw.head, max_det=9), list(map(put, raw.outputs))
        results += [
            *post.padded(outputs),
            *(field for field in chain(*map(fields, post(outputs))) if field is not None),
        ]
    assert [each.untyped_storage().nbytes() for each in results] == [each.nbytes for each in results]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("framework", ["torch", "cupy"])
@pytest.mark.parametrize(("layout", "task"), raw_heads.KINDS)
def test_heads_on_the_device(put, framework, layout, task):
    """In place, from views with gaps. Rotated boxes have no kernel, and go by way of the CPU."""
    put = put if framework == "torch" else pytest.importorskip("cupy").asarray
    for seed, dtype in enumerate(["float16", "int8"]):
        raw = raw_heads.build(layout, task, dtype, size=raw_heads.SMALL, images=35 * seed + 1, seed=seed)
        outputs = [put(np.repeat(output, 2, axis=-1))[..., ::2] for output in raw.outputs]
        found = nmsref.Postprocessor(raw.head)(outputs, (150, 111))
        for actual, (wanted, _) in zip(found, raw_heads.expected(raw, (150, 111)), strict=True):
            assert {type(field) for field in fields(actual)} <= {type(outputs[0]), type(None)}
            np.testing.assert_equal(
                [each if each is None else arrays.to_numpy(each) for each in fields(actual)], fields(wanted)
            )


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


@pytest.mark.usefixtures("gpu")
def test_the_manuals_examples():
    """They are fenced as `py`, because test_docs.py runs where there is no GPU."""
    examples = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[1] / "docs" / "gpu.md").read_text("utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.usefixtures("gpu")
def test_a_graph_captured_by_cupy(max_boxes):
    cupy, predictions = pytest.importorskip("cupy"), hard_heads(max_boxes)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        static, post = cupy.asarray(predictions[0]), postprocessor(predictions[0], "auto", max_det=50)
        post.padded(static)
        stream.begin_capture()
        result = post.padded(static)
        graph = stream.end_capture()
        bystanders = [cupy.zeros(4096, "uint8") for _ in range(200)]  # They take whatever the pool has free.
        for prediction in predictions:
            static.set(prediction)
            graph.launch()
            assert_padded(result, prediction, max_det=50)
        assert not cupy.stack(bystanders).any()
