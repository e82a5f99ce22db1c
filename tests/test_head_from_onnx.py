"""`Head.from_onnx` on small graphs. Real exports are in test_heads_ultralytics.py."""

import re
import sys

import numpy as np
import pytest

import nmsref
from nmsref import Head

onnx = pytest.importorskip("onnx")

ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
NAMES = {0: "cat", 1: "dog's bowl"}
YOLOV5 = {"stride": 32, "names": NAMES}
PROTOTYPES = (1, 32, 160, 160)
DYNAMIC = ("batch", 3, "height", "width")

LAYER = "{y} = Conv(x, w)"
SIGMOID = "{y}a = Conv(x, w)\n{y} = Sigmoid({y}a)"
SUM = "{y}a = Conv(x, w)\n{y}b = Sigmoid({y}a)\n{y} = ReduceSum({y}b)"
BOX_THEN_SIGMOID = "{y}a = Conv(x, w)\n{y}b = Sigmoid({y}a)\n{y}c = Concat<axis=1>({y}a, {y}b)\n{y} = Transpose({y}c)"
DECODED = "{y}a = Conv(x, w)\n{y}b = Exp({y}a)\n{y}c = Sigmoid({y}a)\n{y} = Concat<axis=1>({y}b, {y}c)"
NOTHING = "{y} = Identity(x)"


def ultralytics(task="detect", **more):
    return {"stride": 32, "task": task, "imgsz": [640, 640], "names": NAMES, "end2end": False, **more}


def maps(*channels, cells=(80, 40, 20)):
    return [(1, count, side, side) for side in cells for count in channels]


def typed(dtype, shape, name):
    return f"{dtype}[{', '.join(map(str, shape))}] {name}"


@pytest.fixture
def model(tmp_path):
    """Save a graph. Output n is made by `nodes[n % len(nodes)]`, which need not give it the declared shape."""

    def save(shapes, metadata=None, nodes=(NOTHING,), picture=(1, 3, 640, 640), dtype="float", weights=""):
        outputs = ", ".join(typed(dtype, shape, f"y{number}") for number, shape in enumerate(shapes))
        body = "\n".join(nodes[number % len(nodes)].format(y=f"y{number}") for number in range(len(shapes)))
        graph = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]>'
            f"net ({typed('float', picture, 'x')}) => ({outputs}) <float[1, 1, 1, 1] w = {{1}}{weights}> {{ {body} }}"
        )
        onnx.helper.set_model_props(graph, {key: str(value) for key, value in (metadata or {}).items()})
        onnx.save(graph, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def assert_asks(path, arguments, *mentions, **fields):
    call = f"Head.from_onnx(path, {', '.join(f'{name}=...' for name in arguments.split())})"
    with pytest.raises(ValueError, match=re.escape(call)) as raised:
        Head.from_onnx(path, **fields)
    assert [text for text in (str(path), *mentions) if text not in str(raised.value)] == []


@pytest.mark.parametrize(
    ("shapes", "metadata", "layout", "fields"),
    [
        ([(1, 6, 8400)], ultralytics(), "yolov8", {}),
        ([(8, 8400, 6)], ultralytics(), "yolov8-rows", {}),
        ([(1, 6, 34000)], ultralytics(), "yolov8", {"strides": (4, 8, 16, 32)}),
        ([(1, 6, 8500)], ultralytics(stride=64), "yolov8", {"strides": (8, 16, 32, 64)}),
        ([(1, 6, 6400)], ultralytics(), "yolov8", {}),
        ([(1, 38, 8400), PROTOTYPES], ultralytics("segment"), "yolov8", {"task": "segment"}),
        ([(1, 7, 8400)], ultralytics("obb"), "yolov8", {"task": "obb"}),
        ([(1, 18, 8400)], ultralytics("pose", kpt_shape=[6, 2]), "yolov8", {"task": "pose", "keypoint_shape": (6, 2)}),
        ([(1, 300, 6)], ultralytics(end2end=True), "end2end", {}),
        ([(1, 8400, 6)], ultralytics(end2end=True), "end2end", {}),
        ([(1, 300, 6)], ultralytics(args={"nms": True}), "end2end", {}),
        ([(1, 300, 6)], {"task": "detect", "names": NAMES}, "end2end", {}),
        (maps(66), ultralytics(), "yolov8-maps", {}),
        (maps(4, 2, cells=(20, 40, 80)), ultralytics(end2end=True), "yolov8-maps", {}),
        (maps(66, cells=(160, 80, 40, 20)), ultralytics(), "yolov8-maps", {"strides": (4, 8, 16, 32)}),
        ([(1, side, side, 66) for side in (80, 40, 20)], ultralytics(), "yolov8-maps", {"channels_last": True}),
        ([*maps(64, 2, 32), PROTOTYPES], ultralytics("segment"), "yolov8-maps", {"task": "segment"}),
        ([(1, 25200, 7)], YOLOV5, "yolov5", {}),
        ([(1, 25500, 7)], {"stride": 64, "names": list(NAMES.values())}, "yolov5", {"strides": (8, 16, 32, 64)}),
        ([(1, 25200, 39), PROTOTYPES], YOLOV5, "yolov5", {"task": "segment"}),
    ],
)
def test_metadata(model, shapes, metadata, layout, fields):
    assert Head.from_onnx(model(shapes, metadata)) == Head(layout, num_classes=2, names=NAMES, **fields)


@pytest.mark.parametrize(
    ("shapes", "head"),
    [
        ([(1, 84, 8400)], Head("yolov8", num_classes=80)),
        ([(1, 5, 8400)], Head("yolov8", num_classes=1)),
        ([(1, 8400, 84)], Head("yolov8-rows", num_classes=80)),
        ([(1, 25200, 85)], Head("yolov5", num_classes=80)),
        ([(1, 25200, 6)], Head("yolov5", num_classes=1)),
        ([PROTOTYPES, (1, 39, 8400)], Head("yolov8", num_classes=3, task="segment")),
        ([(1, 8400, 4), (1, 8400, 7)], Head("boxes-scores", num_classes=7)),
        (maps(144), Head("yolov8-maps", num_classes=80)),
        (maps(64, 3), Head("yolov8-maps", num_classes=3)),
        (maps(85), Head("yolox", num_classes=80)),
    ],
)
def test_shapes_with_one_reading(model, shapes, head):
    assert Head.from_onnx(model(shapes)) == head


@pytest.mark.parametrize(
    ("shapes", "arguments", "mention", "answer"),
    [
        ([(1, 116, 8400)], "task num_classes", "num_classes=112", {"num_classes": 112}),
        ([(1, 56, 8400)], "task num_classes", "keypoint_shape=(17, 3)", {"keypoint_shape": (17, 3)}),
        ([(1, 20, 8400)], "task num_classes", "task='obb', num_classes=15", {"task": "obb"}),
        ([(1, 8400, 85)], "layout", "layout='yolox'", {"layout": "yolov5"}),
        ([(1, 300, 6)], "num_classes", "layout='end2end'", {"num_classes": 3}),
        (maps(255), "layout anchors", "darknet-maps", {"layout": "yolov5-maps", "anchors": ANCHORS}),
    ],
)
def test_shapes_with_several_readings(model, shapes, arguments, mention, answer):
    path = model(shapes)
    assert_asks(path, arguments, mention)
    head = Head.from_onnx(path, **answer)
    assert head == Head(**vars(head) | answer)
    assert head.read(shapes, ["float32"] * len(shapes)).class_count == head.num_classes


def test_spare_channels_are_not_taken_for_keypoints_or_an_angle(model):
    assert_asks(model([(1, 56, 8400)]), "task keypoint_shape", num_classes=1)
    assert_asks(model([(1, 20, 8400)]), "task", num_classes=15)
    assert_asks(model([(1, 68, 8400)]), "keypoint_shape", task="pose")
    assert_asks(model([(1, 17, 8400)]), "keypoint_shape", task="pose")
    assert_asks(model([(1, 116, 8400)]), "layout", "check those, task", num_classes=80)


@pytest.mark.parametrize("shapes", [maps(21), [(1, 3, side, side, 7) for side in (80, 40, 20)]])
def test_anchors_are_asked_for(model, shapes):
    path = model(shapes, YOLOV5)
    assert_asks(path, "anchors")
    assert Head.from_onnx(path, anchors=ANCHORS) == Head("yolov5-maps", num_classes=2, names=NAMES, anchors=ANCHORS)


def test_fields_override_the_file(model):
    path = model([(1, 7, 8400)], ultralytics("obb"))
    assert Head.from_onnx(path, names=["a", "b"]).names == ("a", "b")
    assert Head.from_onnx(path, task="detect", num_classes=3) == Head("yolov8", num_classes=3)
    assert Head.from_onnx(str(path), task=None, coordinates="unit", logits=True) == Head(
        "yolov8", num_classes=2, names=NAMES, task="obb", coordinates="unit", logits=True
    )


def test_wrong_fields(model):
    path = model([(1, 84, 8400)])
    with pytest.raises(TypeError, match="no field 'classes'"):
        Head.from_onnx(path, classes=80)
    with pytest.raises(ValueError, match=r"layout.*yolov9"):
        Head.from_onnx(path, layout="yolov9")
    with pytest.raises(ValueError, match="a row has 8400 channels"):
        Head.from_onnx(path, layout="yolov5", num_classes=80)


@pytest.mark.parametrize("picture", [(1, 3, 384, 640), (1, 384, 640, 3), ("batch", 1, 384, 640)])
def test_a_fixed_input_outranks_the_metadata(model, picture):
    assert Head.from_onnx(model([(1, 6, 5040)], ultralytics(), picture=picture)).input_size == (384, 640)


def test_prototypes_that_fit_either_order_of_axes_have_the_inputs(model):
    shapes = [(1, 116, 336), (1, 32, 32, 32)]
    assert not Head.from_onnx(model(shapes, picture=(1, 3, 128, 128))).channels_last
    assert Head.from_onnx(model(shapes, picture=(1, 128, 128, 3))).channels_last


@pytest.mark.parametrize("shape", [("batch", 6, "anchors"), ("batch", "columns", "anchors")])
def test_a_dynamic_model_with_metadata(model, shape):
    path = model([shape], ultralytics(imgsz=[384, 640], stride=64), ["{y} = Reshape(x, x)"], DYNAMIC)
    described = {"num_classes": 2, "names": NAMES, "strides": (8, 16, 32, 64)}
    assert Head.from_onnx(path) == Head("yolov8", input_size=(384, 640), **described)
    assert Head.from_onnx(path, input_size=(64, 128)) == Head("yolov8", input_size=(64, 128), **described)


def test_a_dynamic_model_without_metadata(model):
    nodes = ["{y} = Reshape(x, x)"]
    path = model([("batch", 84, "anchors")], None, nodes, DYNAMIC)
    assert_asks(path, "input_size")
    assert Head.from_onnx(path, input_size=(320, 320)) == Head("yolov8", num_classes=80, input_size=(320, 320))
    path = model([("batch", "a", "b")], None, nodes, DYNAMIC)
    assert_asks(path, "layout num_classes task strides", input_size=(320, 320))


def test_dynamic_maps_get_their_sizes_from_the_graph(model):
    nodes = [f"{{y}} = Conv<strides=[{stride}, {stride}]>(x, k)" for stride in (16, 32)]
    kernel = f", float[66, 3, 1, 1] k = {{{', '.join('0' * 198)}}}"
    path = model([("batch", "c", f"h{n}", f"w{n}") for n in (0, 1)], ultralytics(), nodes, DYNAMIC, weights=kernel)
    assert Head.from_onnx(path) == Head("yolov8-maps", num_classes=2, names=NAMES, strides=(16, 32))


@pytest.mark.parametrize(
    ("shapes", "nodes", "head"),
    [
        (maps(64, 3, 1), [LAYER, SIGMOID, SUM], Head("yolov8-maps", num_classes=3, logits=False)),
        (maps(4, 80, 1), [LAYER, SIGMOID, SUM], Head("yolov8-maps", num_classes=80, logits=False)),
        (maps(4, 1, 80), [LAYER], Head("yolox", num_classes=80)),
        (maps(85), [BOX_THEN_SIGMOID], Head("yolox", num_classes=80, logits=False)),
        (maps(255), [SIGMOID], Head("yolov5-maps", num_classes=80, logits=False, anchors=ANCHORS)),
        ([(1, 8400, 85)], [BOX_THEN_SIGMOID], Head("yolox", num_classes=80)),
        ([(1, 8400, 85)], [LAYER], Head("yolox", num_classes=80, logits=True)),
        ([(1, 8400, 85)], [DECODED], Head("yolov5", num_classes=80)),
    ],
)
def test_the_last_nodes_show_what_is_left_to_do(model, shapes, nodes, head):
    assert Head.from_onnx(model(shapes, None, nodes), anchors=head.anchors) == head


def test_dynamic_quantisation_does_not_look_like_decoding(model):
    nodes = (
        "a = Sigmoid(x)\ncodes, step, zero = DynamicQuantizeLinear(a)\n"
        "b = ConvInteger(codes, w)\nc = Cast<to=1>(b)\n{y} = Mul(c, step)"
    )
    assert_asks(model([(1, 8400, 85)], None, [nodes]), "layout")


def test_scores_that_were_worked_on_after_their_sigmoid(model):
    path = model(maps(64, 2), ultralytics(), [LAYER, SUM])
    assert_asks(path, "logits")
    assert Head.from_onnx(path, logits=False).logits is False


def test_class_ids_for_every_cell(model):
    assert_asks(model([(1, 25200, 6)], None, ["{y} = ArgMax(x)"]), "layout num_classes", "end2end")


def test_half_precision(model):
    assert Head.from_onnx(model([(1, 84, 8400)], dtype="float16")) == Head("yolov8", num_classes=80)


def test_quantised_outputs(model):
    nodes = [
        "{y}a = Conv(x, w)\n{y} = QuantizeLinear({y}a, coarse, middle)",
        "{y}a = Sigmoid(x)\n{y}s = Constant<value=float {{0.00390625}}>()\n"
        "{y}b = QuantizeLinear({y}a, {y}s, lowest)\n{y} = Identity({y}b)",
    ]
    weights = ", float coarse = {0.25}, int8 middle = {3}, int8 lowest = {-128}"
    head = Head.from_onnx(model(maps(64, 2), ultralytics(), nodes, dtype="int8", weights=weights))
    assert (head.scale, head.zero_point, head.logits) == ((0.25, 1 / 256) * 3, (3, -128) * 3, False)

    outputs = [np.full(shape, -128, np.int8) for shape in maps(64, 2)]
    outputs[5][0, 1, 10, 10] = 64
    [found] = nmsref.Postprocessor(head, backend="reference")(outputs)
    assert (found.scores.tolist(), found.classes.tolist()) == ([0.75], [1])


def test_a_float_model_that_an_accelerator_will_quantise_and_transpose(model):
    path = model([(1, 144, side, side) for side in (80, 40, 20)])
    stored = {"scale": (0.1, 0.2, 0.3), "zero_point": (1, 2, 3), "channels_last": True}
    assert Head.from_onnx(path, **stored) == Head("yolov8-maps", num_classes=80, **stored)


def test_quantised_outputs_with_no_usable_scale(model):
    nodes = ["{y} = QuantizeLinear(x, step)"]
    path = model(maps(144), None, nodes, dtype="uint8", weights=", float[2] step = {0.5, 0.25}")
    assert_asks(path, "scale zero_point")
    assert Head.from_onnx(path, scale=0.5, zero_point=9) == Head("yolov8-maps", num_classes=80, scale=0.5, zero_point=9)
    with pytest.raises(ValueError, match="cannot hold scores"):
        Head.from_onnx(model([(1, 84, 8400)], None, nodes, dtype="uint8", weights=", float step = {2.5}"))


def test_external_weights_are_not_read(model):
    path = model(maps(144), None, ["{y} = QuantizeLinear(x, step)"], dtype="uint8", weights=", float step = {0.5}")
    graph = onnx.load(path)
    graph.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.float32(0.5), "step"))
    onnx.save(graph, path, save_as_external_data=True, location="weights", size_threshold=0)
    path.with_name("weights").unlink()
    assert_asks(path, "scale zero_point")


@pytest.mark.parametrize(
    ("shapes", "metadata", "nodes", "reason"),
    [
        ([(1, 2)], ultralytics("classify"), NOTHING, "its task is 'classify'"),
        ([(1, 1000)], None, NOTHING, "3 axes or more"),
        ([(1, 300, 6)], ultralytics(head="RTDETRDecoder"), NOTHING, "RT-DETR"),
        ([(1, 300, 6)], ultralytics(description="Ultralytics rt-detr-l model"), NOTHING, "RT-DETR"),
        ([(1, 300, 6)], None, "{y} = GridSample(x, x)", "RT-DETR"),
        ([(1, 300, 84)], None, NOTHING, "nothing fits"),
        ([(1, 300, 4), (1, 300, 80)], None, NOTHING, "nothing fits"),
        ([(1, 6, 8400)], ultralytics(end2end=True), NOTHING, "nothing fits"),
        ([(1, 66, 8400)], ultralytics(), NOTHING, "nothing fits"),
        ([(1, 25200, 7)], YOLOV5, LAYER, "nothing fits"),
        (maps(21), YOLOV5, DECODED, "nothing fits"),
        (maps(6), ultralytics(), "{y}a = Sigmoid(x)\n{y} = Concat<axis=1>({y}a, x)", "nothing fits"),
        ([(1, 6, 8400)], ultralytics(args={"name": "rk3588", "quantize": 8}), NOTHING, "coordinates=..."),
    ],
)
def test_what_would_be_misread_is_refused(model, shapes, metadata, nodes, reason):
    with pytest.raises(ValueError, match=re.escape(reason)):
        Head.from_onnx(model(shapes, metadata, [nodes]))


def test_our_own_export_is_refused(model, command):
    path = model([(1, 6, 8400)], ultralytics(), ["{y} = Abs(x)"], picture=(1, 6, 8400))
    assert command("export", "whole.onnx", "--model", path, "--layout", "yolov8").status == 0
    with pytest.raises(ValueError, match="nmsref exported it"):
        Head.from_onnx("whole.onnx")


def test_metadata_is_not_run(model, tmp_path):
    marker = tmp_path / "ran"
    path = model([(1, 84, 8400)], {"names": f"[open({str(marker)!r}, 'w').close()]"})
    assert Head.from_onnx(path) == Head("yolov8", num_classes=80)
    assert not marker.exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 weights", b'{"format": "nmsref-head"}'])
def test_a_file_that_is_no_model(tmp_path, content):
    (tmp_path / "best.pt").write_bytes(content)
    with pytest.raises(ValueError, match=r"best\.pt: it is not an ONNX model"):
        Head.from_onnx(tmp_path / "best.pt")


def test_without_onnx(model, monkeypatch):
    path = model([(1, 84, 8400)])
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(nmsref.BackendError, match=r"needs the package onnx.*\[onnx\] extra"):
        Head.from_onnx(path)
