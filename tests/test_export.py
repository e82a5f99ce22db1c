"""`nmsref export`: the graph gives the reference's bits, alone and after a model."""

import numpy as np
import pytest
from hypothesis import assume, given

import nmsref
from nmsref import scenes
from nmsref.backends import onnx_graph
from nmsref.conformance import strategies
from nmsref.options import resolve

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@given(strategies.calls([1, 7, 33, 300]))
def test_the_graph_is_exact(call):
    prediction, options = call
    options = options | {"merge": False, "labels": None}
    assume(0 not in (options.get("max_det"), options.get("max_nms")))
    wanted = nmsref.non_max_suppression(prediction, backend="reference", **options)
    del options["labels"]
    model = onnx_graph.pipeline_model(resolve(prediction.shape, **options))
    detections, images = onnx_graph.session(model.SerializeToString()).run(None, {"head": prediction})
    np.testing.assert_array_equal(detections, np.concatenate(wanted))
    assert images.tolist() == [image for image, rows in enumerate(wanted) for _ in rows]


@pytest.mark.parametrize(
    "options",
    [[], ["--layout", "yolov8", "--conf", 0.3, "--iou", 0.6, "--max-det", 50, "--multi-label", "--shape", "1x12x900"]],
)
def test_it_passes_check_with_nothing_declared(command, options):
    assert command("export", "nms.onnx", *options).status == 0
    assert command("check", "nms.onnx", "--strict").status == 0


@pytest.mark.parametrize(("opset", "element"), [(12, 1), (13, 10), (20, 1)])
def test_appended_to_a_model(command, opset, element):
    text = f"""<ir_version: 8, opset_import: ["": {opset}]>
    net (float[b, 500, 8] x) => ({"float" if element == 1 else "float16"}[b, 8, 500] output0, float[b, 500, 8] masks) {{
        masks = Neg(x)
        turned = Transpose<perm = [0, 2, 1]>(x)
        output0 = Cast<to = {element}>(turned)
    }}"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    assert "say its layout" in command("export", "full.onnx", "--model", "net.onnx").err
    assert command("export", "full.onnx", "--model", "net.onnx", "--layout", "yolov8").status == 0
    rows = scenes.head(np.random.default_rng(0), "yolov8-rows", 500, 4)[None]
    detections, _, masks = onnx_graph.session("full.onnx").run(None, {"x": rows})
    [wanted] = nmsref.non_max_suppression(rows.astype("f2" if element == 10 else "f4"), layout="yolov8-rows")
    np.testing.assert_array_equal(detections, wanted)
    np.testing.assert_array_equal(masks, -rows)
    assert "already ends in NMS" in command("export", "again.onnx", "--model", "full.onnx").err
