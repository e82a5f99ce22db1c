"""`nmsref export`: the graph gives the reference's bits, alone and after a model."""

import inspect
import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import strategies
from hypothesis import assume, given

import nmsref
from nmsref import scenes
from nmsref.backends import onnx_graph
from nmsref.heads.onnx_file import OWN_METADATA
from nmsref.integrations.export import export
from nmsref.options import Options, resolve

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

STORED = Path(__file__).parent / "stored"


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


@pytest.mark.parametrize(("profile", "keypoint"), [("default", [110, 90]), ("yolov5-7", [55, 45])])
def test_only_the_yolov5_profiles_multiply_extras_by_objectness(command, profile, keypoint):
    assert command("export", "nms.onnx", "--nm", 2, "--profile", profile).status == 0
    session = onnx_graph.session("nms.onnx")
    detections, _ = session.run(None, {"head": np.float32([[[100, 100, 50, 50, 0.5, 1, 110, 90]]])})
    assert detections.tolist() == [[75, 75, 125, 125, 0.5, 0, *keypoint]]
    assert json.loads(session.get_modelmeta().custom_metadata_map[OWN_METADATA])["version"] == 2


def test_version_1_of_an_exported_graph(command):
    """As the first release wrote them. Never regenerate these."""
    assert command("check", STORED / "export-1.onnx", "--strict").status == 0
    # This one multiplies its extras by the objectness under the default profile, and is not accused of it.
    outcome = command("check", STORED / "export-1-extras.onnx")
    assert outcome.status == 2
    assert "do not cover a graph with extra columns" in outcome.err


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


HEAD = scenes.head(np.random.default_rng(0), rows=400, classes=4, objects=40)[None]
HEAD[..., 5:] = np.random.default_rng(0).random((400, 4))
CHANGES = {
    "conf_thres": [{"conf_thres": 0.5}, {"conf_thres": [0.1, 0.9, 0.5, 0.5]}, {"conf_thres": {1: 0.9}}],
    "iou_thres": [{"iou_thres": 0.9}],
    "classes": [{"classes": [1]}],
    "agnostic": [{"agnostic": True}],
    "multi_label": [{"multi_label": True}],
    "labels": [{"labels": [[[1, 5, 5, 2, 2]]]}],
    "max_det": [{"max_det": 2}],
    "return_index": [{"return_index": True}],
    "nm": [{"nm": 1}],
    "layout": [{"layout": "yolov8-rows"}],
    "merge": [{"merge": True}],
    "redundant": [{"redundant": False}, {"redundant": False, "merge": True}],
    "max_nms": [{"max_nms": 3}],
    "time_limit": [{"time_limit": 99}],
    "profile": [{"profile": "yolov5-7"}, {"profile": "ultralytics", "layout": "yolov5", "rotated": True}],
    "backend": [{"backend": "reference"}],
    "overlap": [{"overlap": "ios"}, {"overlap": "diou"}],
    "rotated": [{"rotated": True}],
    "soft": [{"soft": "linear"}],
    "sigma": [{"sigma": 0.1}, {"sigma": 0.1, "soft": "gaussian"}],
    "class_groups": [{"class_groups": [[0, 1]]}],
    "check_head": [{"check_head": False}],
}
"""For each option, calls that use it. If a call cannot be exported, its last option is the reason."""
OPTIONS = list(inspect.signature(nmsref.non_max_suppression).parameters)[1:]


@pytest.mark.parametrize("route", ["alone", "with a shape", "after a model"])
@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_is_exported_or_refused_by_name(tmp_path, option, route):
    path, model = tmp_path / "nms.onnx", tmp_path / "net.onnx"
    text = """<ir_version: 8, opset_import: ["": 17]>
    net (float[1, 400, 9] head) => (float[1, 400, 9] same) { same = Identity(head) }"""
    onnx.save(onnx.parser.parse_model(text), model)
    where = {"alone": {}, "with a shape": {"shape": HEAD.shape}, "after a model": {"model": model}}[route]
    for options in CHANGES[option]:
        try:
            export(path, **where, **options)
        except ValueError as error:
            refusal = str(error)
        else:
            detections, _ = onnx_graph.session(str(path)).run(None, {"head": HEAD})
            [wanted] = nmsref.non_max_suppression(HEAD, **{"backend": "reference"} | options)
            np.testing.assert_array_equal(detections, wanted)
            path.unlink()
            continue
        assert list(options)[-1] in refusal
        assert "cannot be exported" in refusal
        assert not path.exists()


def test_an_option_that_the_graph_has_never_heard_of_is_refused():
    fields = [*Options._fields, "novelty"]
    later = namedtuple("Later", fields, defaults=[*Options(), False])
    with pytest.raises(ValueError, match="novelty cannot be exported"):
        onnx_graph.pipeline_model(later(novelty=True))
    with pytest.raises(ValueError, match="corners cannot be exported"):
        onnx_graph.pipeline_model(Options(corners=True))


@pytest.mark.parametrize("option", [option for option in OPTIONS if option not in ("backend", "return_index")])
def test_the_onnxruntime_backend_has_every_option_or_refuses_it_by_name(option):
    for options in CHANGES[option]:
        try:
            found = nmsref.non_max_suppression(HEAD, backend="onnxruntime", **options)
        except nmsref.BackendError as error:
            refusal = str(error)
        else:
            wanted = nmsref.non_max_suppression(HEAD, backend="reference", **options)
            np.testing.assert_allclose(found, wanted, rtol=1e-6 if "merge" in options else 0)
            continue
        assert list(options)[-1] in refusal
