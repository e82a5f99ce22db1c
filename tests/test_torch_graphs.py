"""Tracing, compiling and exporting: each graph must give the eager answer on inputs that it was not made from."""

import io
import re
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref import compat, scenes
from nmsref.options import Profile

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

import nmsref.integrations.torch_ops  # noqa: E402 - it makes `Detections` a tree, whichever test runs first

on_each_device = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Wrapped(torch.nn.Module):
    """A function as a module that returns a flat tuple, which every tool accepts."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return tuple(each for each in tree_leaves(self.function(x)) if each is not None)


def trace(module, x):
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        return torch.jit.trace(module, x)


def compiled(module, x, backend="aot_eager", **options):
    function = torch.compile(module, fullgraph=True, backend=backend, **options)
    function(x)
    return function


def exported(module, x, **options):
    return torch.export.export(module, (x,), **options).module()


TOOLS = {
    "trace": trace,
    "compile": compiled,
    "dynamic": partial(compiled, dynamic=True),
    "export": partial(exported, strict=False),
    "strict": partial(exported, strict=True),
}
with_each_tool = pytest.mark.parametrize("tool", TOOLS.values(), ids=list(TOOLS))


def head(seed, device="cpu", images=2, rows=200):
    """A YOLOv5 head of 4 classes."""
    rng = np.random.default_rng(seed)
    tables = [scenes.head(rng, rows=rows, classes=4, objects=3 + 2 * seed) for _ in range(images)]
    return torch.tensor(np.stack(tables), device=device)


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert not any(each.requires_grad for each in found)


def assert_follows(graph, module, *inputs):
    """The graph gives the eager answer on each input, and those answers differ."""
    answers = [module(x) for x in inputs]
    for x, answer in zip(inputs, answers, strict=True):
        assert_same(graph(x), answer)
    assert answers[0][0].tolist() != answers[1][0].tolist()


def boxes(x):
    return torch.cat([x[0, :, :2], x[0, :, :2] + x[0, :, 2:4]], 1), x[0, :, 4]


def as_yolov8(x):
    return torch.cat([x[..., :4], x[..., 5:] * x[..., 4:5]], 2).mT


def with_tensors_as_settings(x):
    """Each depends on the input, so a frozen one would show."""
    level = x[0, :, 4].detach().sort().values[-30]
    labels = [torch.cat([x[0, :2, 4:5] * 0, x[0, :2, :4]], 1), x[1, :0, :5]]
    return nmsref.non_max_suppression(x, {1: level}, level * 0.5, x[0, 0, 5:].topk(3).indices, labels=labels)


def with_prototypes(x):
    return [x, (x[:, :64, :2] - 300).mT.reshape(-1, 2, 8, 8)]


DETECT = nmsref.Postprocessor(nmsref.Head("yolov5", num_classes=4), {1: 0.1}, classes=[0, 1, 3], max_det=20)
POSE = nmsref.Postprocessor(nmsref.Head("yolov5", num_classes=2, task="pose", keypoint_shape=(1, 2)), max_det=20)
OBB = nmsref.Postprocessor(nmsref.Head("yolov5", num_classes=3, task="obb"))
SEGMENT = nmsref.Postprocessor(nmsref.Head("yolov5", num_classes=2, task="segment"), max_det=20, resize="stretch")

CALLS = {
    "nms": lambda x: nmsref.nms(*boxes(x), 0.5),
    "batched_nms": lambda x: nmsref.batched_nms(*boxes(x), x[0, :, 5:].argmax(1), 0.5, overlap="ios", backend="torch"),
    "nms_rotated": lambda x: nmsref.nms_rotated(x[0, :, :5], x[0, :, 4], 0.5),
    "soft_nms": lambda x: nmsref.soft_nms(boxes(x)[0], x[0, :, 4].double(), sigma=float("inf")),
    "by_class": lambda x: [
        nmsref.nms_rotated(x[0, :, :5], x[0, :, 4], 0.1, idxs=x[0, :, 5:].argmax(1)),
        nmsref.soft_nms(*boxes(x), idxs=x[0, :, 5:].argmax(1)),
    ],
    "non_max_suppression": lambda x: nmsref.non_max_suppression((x, None), return_index=True),
    "nothing_found": lambda x: [x[0, 0].detach() * 1, nmsref.non_max_suppression(x, 1.0, return_index=True)],
    "options": lambda x: nmsref.non_max_suppression(
        x.half(), [0.1, 0.2, 0.3], classes=range(2), nm=1, class_groups=[[0, 1]], profile=Profile(64, 5), time_limit=60
    ),
    "rotated": lambda x: nmsref.non_max_suppression(x.double(), rotated=True, labels=[[[1, 5.5, 5, 2, 2]], []]),
    "tensor_settings": with_tensors_as_settings,
    "yolov5": lambda x: compat.yolov5_non_max_suppression(x, nm=2),
    "ultralytics": lambda x: compat.ultralytics_non_max_suppression(as_yolov8(x), nc=3, return_idxs=True),
    "end_to_end": lambda x: compat.ultralytics_non_max_suppression(x[..., :6]),
    "padded": lambda x: DETECT.padded(x),
    "padded_sizes": lambda x: POSE.padded([x], [(480, 640), [100, 50]]),
    "padded_frames": lambda x: DETECT.padded(x, [nmsref.Frame(300, 400, 1.5, 1.25, 2, 0.5), (100, 50)]),
    "padded_size_tensor": lambda x: SEGMENT.padded(with_prototypes(x), x[:, 0, :2].abs().long() + 100),
    "detect": lambda x: DETECT(x, (480, 640)),
    "pose": lambda x: POSE(x.double()),
    "obb": lambda x: OBB(x, nmsref.Frame(300, 400, 1.5, 1.5, 2, 0)),
    "segment": lambda x: SEGMENT(with_prototypes(x), [(48, 64), (30, 20)]),
    "segment_frame": lambda x: SEGMENT(with_prototypes(x), nmsref.Frame(64, 32, 10.0, 10.0, x[0, 0, 0].detach(), 0)),
}


@on_each_device
@with_each_tool
@pytest.mark.parametrize("call", CALLS)
def test_a_graph_gives_the_eager_answer(call, tool, device):
    module = Wrapped(CALLS[call])
    first, *others = (head(seed, device).requires_grad_() for seed in range(3))
    assert_follows(tool(module, first), module, *others)


def test_scores_may_be_a_list_of_whole_numbers():
    module = Wrapped(lambda x: nmsref.nms(boxes(x)[0], list(range(200)), 0.5))
    assert_follows(exported(module, head(0)), module, head(1), head(2))


def together(*calls):
    return Wrapped(lambda x: [CALLS[call](x) for call in calls])


@on_each_device
@pytest.mark.parametrize(
    "tool",
    [
        lambda module, _: torch.compile(module, backend="eager"),
        lambda module, x: make_fx(module)(x),
        lambda module, x: make_fx(module, pre_dispatch=True)(x),
        partial(compiled, backend="inductor"),
    ],
    ids=["graph-breaks", "make_fx", "pre-dispatch", "inductor"],
)
def test_other_ways_to_make_a_graph(tool, device):
    module = together("non_max_suppression", "nothing_found", "nms", "soft_nms", "padded", "segment")
    assert_follows(tool(module, head(0, device)), module, head(1, device), head(2, device))


class OperatorCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "nmsref":
            self.calls.append((func, args))
        return func(*args, **kwargs or {})


@on_each_device
def test_opcheck_and_that_eager_calls_use_no_operator(device):
    x = head(0, device)
    module = together(*CALLS)
    graph = make_fx(module)(x)
    with OperatorCalls() as seen:
        module(x)
        assert seen.calls == []
        graph(x)
    operators = dict(seen.calls)
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("nmsref::")}
    assert {operator.name() for operator in operators} == registered
    for operator, arguments in operators.items():
        torch.library.opcheck(operator, arguments)
    for operator, arguments in seen.calls:
        with_gradient = tree_map_only(
            torch.Tensor, lambda x: x.clone().requires_grad_(x.is_floating_point()), arguments
        )
        torch.library.opcheck(operator, with_gradient, test_utils=("test_faketensor", "test_autograd_registration"))


@on_each_device
@pytest.mark.parametrize("tool", ["trace", "dynamic", "export", "strict"])
def test_padded_takes_any_batch_rows_and_picture(tool, device):
    class Model(torch.nn.Module):
        def forward(self, x, picture):
            return DETECT.padded(x, picture.shape)

    example, model = (head(0, device), torch.empty(480, 640)), Model()
    if tool == "trace":
        graph = trace(model, example)
    elif tool == "dynamic":
        graph = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
        graph(*example)
    else:
        free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
        graph = torch.export.export(model, example, dynamic_shapes=(free, free), strict=tool == "strict").module()
    inputs = head(1, device, images=5, rows=333), torch.empty(100, 50)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(graph(*inputs), model(*inputs))


def test_a_list_of_results_takes_any_number_of_rows():
    module = together("non_max_suppression", "nms", "detect")
    graph = exported(module, head(0), dynamic_shapes=({1: torch.export.Dim("rows")},))
    assert_follows(graph, module, head(1, rows=333), head(2, rows=50))


@pytest.mark.parametrize("call", ["non_max_suppression", "ultralytics", "detect"])
def test_a_list_of_results_fixes_the_batch_size(call):
    module, larger = Wrapped(CALLS[call]), head(1, images=3)
    with pytest.raises(RuntimeError, match=r"traced on a batch of 2 .* got a batch of 3"):
        trace(module, head(0))(larger)
    assert_same(compiled(module, head(0))(larger), module(larger))


def test_compiled_code_follows_its_settings():
    def function(x, conf_thres, max_det, classes, post):
        return [*nmsref.non_max_suppression(x, conf_thres, classes=classes, max_det=max_det), *post.padded(x)]

    graph, x = torch.compile(function, fullgraph=True, backend="eager"), head(2)
    for settings in [
        (0.1, 3, [0], DETECT),
        (0.7, 4, [1, 2], DETECT),
        (0.5, 1, [2, 3], POSE),
        (np.float32(0.2), np.int64(2), np.array([1, 2]), POSE),
        (np.float32(0.7), np.int64(3), np.array([0, 2]), POSE),
    ]:
        assert_same(graph(x, *settings), function(x, *settings))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: nmsref.non_max_suppression(x, nm=x[0, 0, 0].long()), "nm sets the shape of the result"),
        (lambda x: nmsref.non_max_suppression(x, 25), "conf_thres must be between 0 and 1"),
        (lambda x: nmsref.non_max_suppression(x, float("nan")), "conf_thres must be one number"),
        (lambda x: nmsref.non_max_suppression(x, object()), "a torch graph can hold numbers"),
        (lambda x: nmsref.non_max_suppression(x[0]), "must have 3 axes"),
        (lambda x: DETECT.padded(x[..., :8]), "do not fit layout"),
        (lambda x: OBB.padded(x), "set max_det"),
    ],
)
def test_exporting_a_bad_call_says_what_to_change(call, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        exported(Wrapped(call), head(0), strict=False)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("recorded_first", [False, True])
@pytest.mark.parametrize("call", ["nms", "padded"])
def test_the_onnx_exporters_point_to_nmsref_export(call, recorded_first, dynamo):
    pytest.importorskip("onnxscript" if dynamo else "onnx")
    model, x = Wrapped(CALLS[call]).eval(), head(0)
    if recorded_first:
        model = torch.export.export(model, (x,)) if dynamo else trace(model, x)
    with pytest.raises(RuntimeError, match="nmsref export"):
        torch.onnx.export(model, (x,), None if dynamo else io.BytesIO(), dynamo=dynamo)


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


def test_saved_graphs_load_in_a_new_process(tmp_path):
    module, x = together("non_max_suppression", "tensor_settings", "padded_sizes", "segment"), head(1)
    trace(module, head(0)).save(tmp_path / "traced.pt")
    torch.export.save(torch.export.export(module, (head(0),)), tmp_path / "exported.pt2")
    torch.save((x, module(x)), tmp_path / "answer.pt")
    code = """if True:
        import sys, torch, nmsref.integrations.torch_ops
        x, answer = torch.load(sys.argv[1] + "/answer.pt")
        traced, exported = torch.jit.load(sys.argv[1] + "/traced.pt"), torch.export.load(sys.argv[1] + "/exported.pt2")
        torch.testing.assert_close([traced(x), exported.module()(x)], [answer, answer], rtol=0, atol=0)
    """
    run_python(code, tmp_path)


@pytest.mark.parametrize("imports", ["torch, nmsref", "nmsref, torch"])
def test_compiling_can_be_the_first_call(imports):
    code = f"""if True:
        import {imports}
        find = torch.compile(lambda x: nmsref.non_max_suppression(x)[0], fullgraph=True, backend="aot_eager")
        assert [len(find(torch.full((1, 3, 6), value))) for value in (1.0, 0.0)] == [1, 0]
    """
    run_python(code)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_padded_is_replayed_in_a_cuda_graph():
    from torch._dynamo.utils import counters

    counters.clear()
    module = Wrapped(lambda x: DETECT.padded(x * 1.01, (480, 640)))
    graph = torch.compile(module, fullgraph=True, mode="reduce-overhead")
    assert_follows(graph, module, *(head(seed, "cuda") for seed in range(5)))
    assert counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("call", ["padded_size_tensor", "non_max_suppression"])
def test_what_the_host_reads_stays_out_of_cuda_graphs(call):
    module = Wrapped(CALLS[call])
    graph = torch.compile(module, fullgraph=True, mode="reduce-overhead")
    assert_follows(graph, module, *(head(seed, "cuda") for seed in range(5)))


@pytest.mark.ports
@pytest.mark.parametrize("tool", ["trace", "compile", "export"])
def test_an_ultralytics_model_and_nmsref_in_one_module(tool):
    pytest.importorskip("ultralytics")
    from tiny_models import model

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = model("yolo11n.yaml", 64).model
            head = nmsref.Head("yolov8", num_classes=80, input_size=(64, 64))
            self.post = nmsref.Postprocessor(head, 0.01, max_det=30)

        def forward(self, pictures):
            outputs = self.network(pictures)
            return *nmsref.non_max_suppression(outputs, 0.01, layout="yolov8"), *self.post.padded(outputs[0], (48, 64))

    detector, (first, *others) = Detector().eval(), torch.rand(3, 1, 3, 64, 64)
    detector(first)  # ultralytics makes its grid of anchors on the first call.
    graph = torch.jit.trace(detector, first) if tool == "trace" else TOOLS[tool](detector, first)
    for pictures in others:
        wanted = detector(pictures)
        assert len(wanted[0]) > 3
        torch.testing.assert_close(graph(pictures), wanted, rtol=1e-3, atol=1e-3)


def test_the_manual_s_examples(monkeypatch, tmp_path):
    """They are fenced as `py`, because test_docs.py also runs where there is no torch."""
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parent.parent / "docs" / "torch.md").read_text("utf-8")
    examples = re.findall(r"```py\n(.*?)```", page, re.S)
    assert examples
    exec("\n".join(examples), {"__name__": __name__})


def stored_graphs_calls(x):
    """What tests/stored/graph-1.txt is the TorchScript of."""
    kept = nmsref.nms(*boxes(x), 0.5), nmsref.batched_nms(*boxes(x), x[0, :, 5:].argmax(1), 0.3, overlap="diou")
    found = nmsref.non_max_suppression(x, {1: 0.1}, classes=[0, 1], profile="yolov5-7")
    return *kept, *found, *DETECT.padded(x, (480, 640)), POSE(x, nmsref.Frame(90, 90, 2, 2, 1, 1))[1].keypoints


def test_a_graph_of_version_1_still_runs():
    code = (Path(__file__).parent / "stored" / "graph-1.txt").read_text("utf-8")
    assert_follows(torch.jit.CompilationUnit(code).stored_graphs_calls, stored_graphs_calls, head(1), head(2))
    with pytest.raises(RuntimeError, match="operators of version 2, and this nmsref reads 1"):
        torch.jit.CompilationUnit(code.replace('"(1,{', '"(2,{')).stored_graphs_calls(head(1))


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_that_returns_detections_can_be_saved(strict):
    class Detector(torch.nn.Module):
        def forward(self, x):
            return POSE(x)

    torch.export.save(torch.export.export(Detector(), (head(0),), strict=strict), saved := io.BytesIO())
    saved.seek(0)
    for found, wanted in zip(torch.export.load(saved).module()(head(1)), POSE(head(1)), strict=True):
        torch.testing.assert_close(vars(found), vars(wanted), rtol=0, atol=0)
