"""The cuda backend beside the best plain torch on the same card: inputs on the device, each call synchronised."""

from dataclasses import replace
from functools import partial

import harness
import numpy as np
import pytest
import raw_heads

import nmsref
from nmsref import backends, scenes
from nmsref.bench.workloads import WORKLOADS, Workload

MAX_DET = 300
"""For heads, but not for the crowd. A captured graph needs a cap, so every contender gets it."""
CROWD_MAX_DET = 3000


def _classes(count):
    rng = np.random.default_rng(count)
    return Workload([(*scenes.clustered_boxes(rng, count), rng.integers(80, size=count)) for _ in range(2)], {})


def _chain(count):
    """Scores fall along it, so each verdict hangs on the one before."""
    boxes, scores = scenes.ARRANGEMENTS["chain"](None, count), np.linspace(1, 0.1, count)
    return Workload([((boxes + shift).astype(np.float32), scores.astype(np.float32)) for shift in (0, 64)], {})


GPU_WORKLOADS = WORKLOADS | {"classes-1000000": partial(_classes, 1_000_000), "chain-20000": partial(_chain, 20_000)}
BOX_LEVEL = ("boxes", "classes", "chain")


def contenders(name):
    if name.startswith(BOX_LEVEL):
        return ["nmsref", "torchvision"]
    peer = "torch-per-image" if name == "batch" else "torch"
    return ["nmsref", "nmsref-postprocessor", "nmsref-graph", "nmsref-torch-backend", peer]


@pytest.fixture
def torch():
    if problem := backends.problem("cuda"):
        pytest.skip(problem)
    return pytest.importorskip("torch")


def on_boxes(contender, backend):
    import torchvision

    library = torchvision.ops if contender == "torchvision" else nmsref
    options = {} if contender == "torchvision" else {"backend": backend}
    return lambda *inputs: (library.nms if len(inputs) == 2 else library.batched_nms)(*inputs, 0.45, **options)


def on_heads(torch, contender, shape, options):
    """The function that is timed, and one that turns its result into a table for each image."""
    import torch_peers

    if contender in ("torch", "torch-per-image"):
        return (torch_peers.one_call if contender == "torch" else torch_peers.call_per_image)(**options), list
    if contender in ("nmsref", "nmsref-torch-backend"):
        return partial(
            nmsref.non_max_suppression, **options, backend="cuda" if contender == "nmsref" else "torch"
        ), list

    layout = options.pop("layout", "yolov5")
    head = nmsref.Head(layout, num_classes=shape[2] - 5 if layout == "yolov5" else shape[1] - 4)
    post = nmsref.Postprocessor(head, **options, backend="cuda")
    if contender == "nmsref-postprocessor":
        return post, lambda found: [torch.column_stack([each.boxes, each.scores, each.classes]) for each in found]

    return replayed(torch, post.padded), lambda result: [table[:count] for table, count in zip(*result, strict=True)]


def replayed(torch, function):
    """`function` as a CUDA graph for each input."""
    graphs = {}

    def replay(*inputs):
        if id(inputs[0]) not in graphs:
            function(*inputs)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                graphs[id(inputs[0])] = graph, function(*inputs)
        graph, result = graphs[id(inputs[0])]
        graph.replay()
        return result

    return replay if torch.cuda.is_available() else function


def synchronised(torch, function, inputs):
    """`function`, waiting for the GPU. It is warm on every input."""
    synchronise = torch.cuda.current_stream().synchronize if torch.cuda.is_available() else lambda: None

    def call(*arguments):
        result = function(*arguments)
        synchronise()
        return result

    for each in inputs:
        call(*each)
    return call


def put(torch, inputs):
    return [
        [torch.tensor(array, device="cuda" if torch.cuda.is_available() else "cpu") for array in each]
        for each in inputs
    ]


@pytest.mark.parametrize(("name", "turn", "contender"), harness.runs(GPU_WORKLOADS, contenders))
def test_speed(benchmark, request, torch, name, turn, contender):
    workload, _ = harness.load(request, name, GPU_WORKLOADS)
    inputs = put(torch, workload.inputs)
    if name.startswith(BOX_LEVEL):
        function, tidy = on_boxes(contender, "cuda"), lambda kept: kept
        answer = on_boxes("nmsref", "numba")(*workload.inputs[0])
    else:
        options = workload.options | {"max_det": CROWD_MAX_DET if name == "crowd" else MAX_DET}
        answer = nmsref.non_max_suppression(*workload.inputs[0], **options, backend="numba")
        function, tidy = on_heads(torch, contender, inputs[0][0].shape, options)
    call = synchronised(torch, function, inputs)
    # The answer is the numba backend's, which the suite holds to the reference. That would take hours on 1,000,000.
    harness.check_and_time(benchmark, name, contender, call, inputs, lambda: answer, tidy)


def maps_contenders(name):
    return ["nmsref-postprocessor", "torch"] if name == "masks" else ["nmsref-postprocessor", "nmsref-graph", "torch"]


@pytest.mark.parametrize(("name", "turn", "contender"), harness.runs(["maps", "masks"], maps_contenders))
def test_speed_on_raw_maps(benchmark, torch, max_boxes, name, turn, contender):
    """YOLOv8's float16 maps, to detections in a frame of 1920 x 1080."""
    import torch_peers

    size, frame = raw_heads.FULL._replace(objects=5), (1080, 1920)
    if max_boxes < 1000:  # A rehearsal.
        size, frame = raw_heads.TINY._replace(bins=16, objects=1), (40, 60)
    form = {"size": size, "split": 0, "logits": True, "one_bin": False}
    task = "segment" if name == "masks" else "detect"
    raws = [raw_heads.build("yolov8-maps", task, "float16", seed=seed, **form) for seed in range(4)]
    head = replace(raws[0].head, strides=size.strides)
    # The maps by rising stride, then the prototypes, which have the fewest channels.
    inputs = put(torch, [sorted(raw.outputs, key=lambda each: (-each.shape[1], -each.size)) for raw in raws])

    post = nmsref.Postprocessor(head, max_det=MAX_DET, resize="stretch", backend="cuda")
    [wanted] = nmsref.Postprocessor(head, resize="stretch", backend="reference")(inputs[0], frame)
    function, boxes_and_masks = {
        "nmsref-postprocessor": (lambda *outputs: post(outputs, frame)[0], lambda found: (found.boxes, found.masks)),
        "nmsref-graph": (
            replayed(torch, lambda *outputs: post.padded(outputs, frame)),
            lambda padded: (padded[0][0, : padded[1][0], :4], None),
        ),
        "torch": (torch_peers.yolov8_maps(head, frame), lambda found: (found[0], found[3])),
    }[contender]
    call = synchronised(torch, function, inputs)
    boxes, masks = boxes_and_masks(call(*inputs[0]))
    torch.testing.assert_close(boxes, wanted.boxes, rtol=0, atol=0.01)
    assert name != "masks" or (masks == wanted.masks).float().mean() > 0.999
    harness.time(benchmark, name, contender, call, inputs)
