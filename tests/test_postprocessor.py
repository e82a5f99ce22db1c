"""`Head` and `Postprocessor` as objects: what they accept, what they refuse, and how they are stored and shared."""

import dataclasses
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref import Frame, Head, Postprocessor, dispatch, scenes

ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
EVERY_FIELD = Head(
    "darknet-maps",
    num_classes=2,
    input_size=(320, 416),
    strides=(32, 16),
    anchors=[[(81, 82), (135, 169.5)], [(23, 27)]],
    xy_scale=[1.05, 1.1],
    logits=True,
    channels_last=True,
    scale=[0.1, None],
    zero_point=[-3, None],
    names=["cat", "Bär"],
)
POSE = Head("yolov8", num_classes=1, task="pose", keypoint_shape=(17, 3), coordinates="unit")
ROWS = Head("yolov8-rows", num_classes=4)


def assert_same_detections(found, wanted):
    np.testing.assert_equal(list(map(vars, found)), list(map(vars, wanted)))


def rows(seed=0, images=1):
    rng = np.random.default_rng(seed)
    return np.stack([scenes.head(rng, "yolov8-rows", rows=300, classes=4) for _ in range(images)])


def maps(*channels, sizes=(80, 40, 20)):
    return [(1, count, size, size) for size in sizes for count in channels]


@pytest.mark.parametrize("head", [EVERY_FIELD, POSE])
def test_a_head_is_a_value(head, tmp_path):
    head.save(tmp_path / "head.json")
    copies = Head.load(tmp_path / "head.json"), Head.from_json(head.to_json()), pickle.loads(pickle.dumps(head))
    assert {head, *copies, dataclasses.replace(head)} == {head}
    assert dataclasses.replace(head, input_size=(64, 64)) != head
    with pytest.raises(AttributeError):
        head.num_classes = 3


def test_version_1_of_the_file_stays_as_it_is():
    stored = Path(__file__).parent / "stored" / "head-1.json"
    assert Head.load(stored) == EVERY_FIELD
    assert EVERY_FIELD.to_json() == stored.read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not a saved Head"),
        ("{", "cannot load a Head from"),
        ('{"format": "nmsref-head", "version": 2}', "version 2"),
        ('{"format": "nmsref-head", "version": 1, "layout": "yolov8"}', "lacks the field 'num_classes'"),
        ('{"format": "nmsref-head", "version": 1, "classes": 3}', "no field 'classes'"),
    ],
)
def test_files_that_are_not_heads(tmp_path, text, message):
    (tmp_path / "head.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        Head.load(tmp_path / "head.json")


def test_a_head_takes_what_runtimes_and_configurations_give():
    given = {"strides": np.float32([8, 16, 32]), "anchors": np.reshape(ANCHORS, (3, 3, 2)), "names": {1: "b", 0: "a"}}
    given |= {"scale": [np.float32(0.5), 0.0], "zero_point": np.array([3.0, 0.0]), "num_classes": np.int64(2)}
    plain = {"num_classes": 2, "anchors": ANCHORS, "names": ["a", "b"], "scale": [0.5, None], "zero_point": [3, 0]}
    assert Head("yolov5-maps", **given).to_json() == Head("yolov5-maps", **plain).to_json()


@pytest.mark.parametrize(
    ("layout", "described", "message"),
    [
        ("yolo", {}, "unknown layout"),
        ("yolov8", {"num_classes": 0}, "num_classes"),
        ("yolov8", {"num_classes": 2.5}, "num_classes must be a whole"),
        ("yolov8", {"input_size": 640}, r"input_size must be \(height, width\)"),
        ("yolov8", {"task": "classify"}, "unknown task"),
        ("yolox", {"task": "obb"}, "has no task 'obb'"),
        ("yolov8", {"task": "pose"}, "needs keypoint_shape"),
        ("yolov8", {"task": "pose", "keypoint_shape": (3, 17)}, "needs keypoint_shape"),
        ("yolov8", {"keypoint_shape": (17, 3)}, "needs task='pose'"),
        ("yolov5-maps", {}, "needs anchors"),
        ("yolov5", {"anchors": ANCHORS}, "uses no anchors"),
        ("yolov5-maps", {"anchors": ANCHORS[:2]}, "anchors needs an entry for each of 3"),
        ("yolov5-maps", {"anchors": np.reshape(ANCHORS, (9, 2))}, "anchors needs an entry for each of 3"),
        ("yolov5-maps", {"anchors": [[1, 2, 3]] * 3}, "pairs"),
        ("yolov5-maps", {"anchors": ANCHORS, "xy_scale": 2}, "uses no xy_scale"),
        ("darknet-maps", {"anchors": ANCHORS, "xy_scale": [1, 1]}, "xy_scale needs an entry"),
        ("yolox", {"coordinates": "unit"}, "leave coordinates out"),
        ("yolox", {"strides": [8, 8]}, "strides must be"),
        ("yolov8", {"scale": -1}, "scale must be finite and above 0"),
        ("yolov8", {"scale": np.nan}, "scale must be finite and above 0"),
        ("yolov8", {"zero_point": 3}, "needs a scale"),
        ("yolov8", {"logits": "no"}, "logits must be True or False"),
        ("yolov8", {"names": ["one"]}, "names has 1 entries"),
    ],
)
def test_heads_that_make_no_sense(layout, described, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Head(layout, **{"num_classes": 80} | described)


@pytest.mark.parametrize(
    ("layout", "described", "shapes", "message"),
    [
        ("yolov8", {}, [], "outputs is empty"),
        ("yolov8", {}, [(84, 8400)], r"output\[None\]"),
        ("yolov8", {}, [(1, 8400, 84)], "check num_classes, task and layout"),
        ("yolov5", {}, [(1, 8400, 84)], r"should have \[4 box \+ 1 objectness \+ 80 scores\]"),
        ("yolov5", {}, [(1, 300, 6)], "check num_classes, task and layout"),
        ("yolov8", {"num_classes": 1}, [(1, 56, 8400)], "task"),
        ("yolov8", {}, [(1, 116, 8400), (1, 32, 160, 160)], "task='segment'"),
        ("yolov8", {"task": "segment"}, [(1, 116, 8400)], "prototypes"),
        ("yolov8", {"task": "segment"}, [(1, 116, 8400), (1, 160, 160, 32)], "channels_last"),
        ("yolov8", {"task": "segment"}, [(1, 116, 5040), (1, 32, 96, 160)], "input_size"),
        ("yolov5", {}, maps(255), "for maps choose another layout"),
        ("boxes-scores", {}, [(1, 8400, 4), (1, 8000, 80)], "number of rows"),
        ("boxes-scores", {}, [(1, 8400, 4), (2, 8400, 80)], "batch"),
        ("yolov8-maps", {}, [(1, 84, 8400)], "for rows choose another layout"),
        ("yolov8-maps", {}, maps(144, sizes=(80, 40)), "strides"),
        ("yolov8-maps", {}, maps(144, sizes=(40, 20, 10)), "input_size"),
        ("yolov8-maps", {"channels_last": True}, maps(144), "channels_last"),
        ("yolov8-maps", {"num_classes": 20}, maps(144), "num_classes"),
        ("yolov8-maps", {}, maps(176), "task"),
        ("yolov8-maps", {}, [(1, 144, 80, 80), *maps(84, sizes=(40, 20))], "box channels"),
        ("yolov8-maps", {"num_classes": 32, "task": "segment"}, [*maps(32, 32, 64), (1, 32, 160, 160)], "told apart"),
        ("yolov5-maps", {"anchors": ANCHORS}, maps(256), "3 anchors"),
        ("yolov5-maps", {"anchors": ANCHORS}, [(1, 4, size, size, 85) for size in (80, 40, 20)], "3 anchors"),
        ("yolox", {}, [(1, 3549, 85)], "8400 rows"),
        ("yolox", {"input_size": (8, 8)}, [(1, 3, 85)], "two strides"),
    ],
)
def test_shapes_that_do_not_fit(layout, described, shapes, message):
    post = Postprocessor(Head(layout, **{"num_classes": 80} | described))
    with pytest.raises(ValueError, match=message):
        post([np.broadcast_to(np.float32(0), shape) for shape in shapes])


@pytest.mark.parametrize(
    ("layout", "described", "dtype", "message"),
    [
        ("yolov5", {}, "int8", "needs its scale"),
        ("yolov5", {"scale": 0.1}, "int32", "must be one of"),
        ("yolov5", {"scale": 0.1}, "float32", "the Head has a scale for it"),
        ("yolov5", {"scale": [0.1, 0.1]}, "int8", "2 values for 1 outputs"),
        ("yolov5", {"scale": 0.1, "zero_point": 128}, "int8", "zero_point of 128"),
        ("yolov5", {"scale": 2.5}, "uint8", "cannot hold scores"),
        ("yolox", {}, "float64", "convert the float64"),
    ],
)
def test_types_that_do_not_fit(layout, described, dtype, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Postprocessor(Head(layout, num_classes=1, **described))(np.zeros((1, 8400, 6), dtype))


def test_maps_that_cannot_be_negative_are_not_assumed_to_be_logits():
    """Rockchip's exports apply the sigmoid. A second one would make every cell a detection."""
    head, outputs = Head("yolov8-maps", num_classes=80, scale=1 / 255, zero_point=-128), maps(64, 80, 1)
    with pytest.raises(ValueError, match="logits=False"):
        head.read(outputs, ["int8"] * 9)
    for logits in (False, True):
        assert dataclasses.replace(head, logits=logits).read(outputs, ["int8"] * 9).logits is logits


def test_outputs_in_any_order_are_told_apart_by_their_shapes():
    shapes = [*maps(64, 80, 1, 32), (1, 32, 160, 160)]
    shuffled = [shapes[place] for place in np.random.default_rng(0).permutation(len(shapes))]
    reading = Head("yolov8-maps", num_classes=80, task="segment").read(shuffled, ["float32"] * len(shapes))
    fields = [field for level in reading.levels for field in (level.box, level.scores, level.extras)]
    assert [shuffled[field.output] for field in [*fields, reading.prototypes]] == [*maps(64, 80, 32), shapes[-1]]


def test_one_scale_applies_to_the_integer_outputs_only():
    post = Postprocessor(Head("boxes-scores", num_classes=1, scale=1 / 128))
    [found] = post([np.float32([[[1, 2, 3, 4]]]), np.int8([[[96]]])])
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[1, 2, 3, 4]], [0.75])


@pytest.mark.parametrize(
    ("head", "options", "message"),
    [
        ("yolov8", {}, "must be a nmsref.Head"),
        (ROWS, {"layout": "yolov8"}, "give it to the Head"),
        (ROWS, {"nm": 32}, "task"),
        (ROWS, {"rotated": True}, "task='obb'"),
        (ROWS, {"return_index": True}, "Detections.rows"),
        (ROWS, {"maxdet": 3}, "no option 'maxdet'.*max_det"),
        (ROWS, {"conf_thres": [0.1, 0.2]}, "each of the 4 classes"),
        (ROWS, {"resize": "crop"}, "unknown resize"),
        (ROWS, {"backend": "fast"}, "unknown backend"),
        (Head("end2end", num_classes=2), {"multi_label": True}, "multi_label cannot apply"),
        (Head("yolov8", num_classes=2, task="obb"), {"resize": "stretch"}, "stretch"),
    ],
)
def test_options_that_are_refused(head, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Postprocessor(head, **options)


def test_padded_needs_a_cap():
    with pytest.raises(ValueError, match="set max_det"):
        Postprocessor(ROWS).padded(rows())
    assert Postprocessor(ROWS, profile="ultralytics").padded(rows())[0].shape == (1, 300, 6)


@pytest.mark.parametrize(
    "image_size",
    [640, (480, 640, 3), (0, 640), (480.5, 640), "big", [], [(4, 4)] * 3, Frame(4, 4, 0, 1, 0, 0)],
    ids=str,
)
def test_image_sizes_that_are_refused(image_size):
    with pytest.raises((TypeError, ValueError), match="image_size"):
        Postprocessor(ROWS)(rows(images=2), image_size)


def test_image_sizes_in_any_container():
    post, outputs, size = Postprocessor(ROWS), rows(images=2), [333, 500]
    wanted = post(outputs, (333, 500))
    for given in (size, [size], np.array(size), np.array([size, size]), [tuple(size), np.float32(size)]):
        assert_same_detections(post(outputs, given), wanted)
    size[0] = 100
    assert post(outputs, size)[0].boxes.max(axis=0)[3] <= 100


@pytest.mark.parametrize("outputs", [{"output0": rows()}, [rows(), None], rows().tolist()], ids=type)
def test_outputs_that_are_not_arrays(outputs):
    with pytest.raises(TypeError, match="outputs must be"):
        Postprocessor(ROWS)(outputs)


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "yolov8-rows"])
@pytest.mark.parametrize(
    "options", [{}, {"merge": True, "agnostic": True}, {"soft": "gaussian"}, {"overlap": "ios", "multi_label": True}]
)
def test_decoded_heads_give_what_non_max_suppression_gives(layout, options):
    prediction = scenes.head(np.random.default_rng(0), layout, rows=300, classes=4)[None]
    [wanted], [wanted_rows] = nmsref.non_max_suppression(prediction, layout=layout, return_index=True, **options)
    [found] = Postprocessor(Head(layout, num_classes=4), **options)(prediction)
    np.testing.assert_equal(np.column_stack([found.boxes, found.scores, found.classes]), wanted)
    assert found.rows.tolist() == wanted_rows.tolist() != []


def test_decoded_heads_reach_the_backend_as_they_are(monkeypatch):
    backend, seen, prediction = nmsref.backends.load("reference"), [], rows()
    detect = backend.detect
    monkeypatch.setattr(backend, "detect", lambda given, options: seen.append(given) or detect(given, options))
    Postprocessor(ROWS, backend="reference")(prediction)
    assert np.shares_memory(seen[0], prediction)


def test_any_memory_layout_is_read_and_none_is_written():
    post = Postprocessor(Head("yolov8-maps", num_classes=3, input_size=(32, 48), strides=[8]))
    output = np.random.default_rng(0).normal(size=(2, 19, 4, 6)).astype(np.float32)
    output.flags.writeable = False
    wanted = post(output)
    backwards = np.flip(np.flip(output).copy())
    for other in (np.asfortranarray(output), backwards, output.repeat(2, axis=3)[..., ::2], output.astype(">f4")):
        assert_same_detections(post(other), wanted)
    assert len(wanted[1].rows) > 3


@pytest.mark.parametrize("name", ["boxes", "scores", "classes", "rows", "keypoints"])
def test_each_result_owns_only_its_own_memory(name):
    """Whoever keeps one array keeps nothing else of the call."""
    head = Head("yolov8-rows", num_classes=2, task="pose", keypoint_shape=(1, 2))
    post, outputs = Postprocessor(head, 0.0, 1.0), np.tile(rows(images=2), (1, 20, 1))
    post(outputs, (333, 500))
    tracemalloc.start()
    field = getattr(post(outputs, (333, 500))[0], name)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert field.flags.c_contiguous
    assert 10_000 < field.nbytes <= held < 1.2 * field.nbytes


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    head, prototypes = Head("yolov8-rows", num_classes=2, task="segment"), np.ones((1, 2, 8, 8), np.float32)
    [wanted] = Postprocessor(head, 0.01)([rows(), prototypes], (33, 50))
    [found] = Postprocessor(head, 0.01)([torch.tensor(rows(), requires_grad=True), torch.tensor(prototypes)], (33, 50))
    for tensor, array in zip([*vars(found).values()][:5], [*vars(wanted).values()][:5], strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        assert tensor.untyped_storage().nbytes() == array.nbytes > 0
    with pytest.raises(ValueError, match="one framework"):
        Postprocessor(head)([torch.tensor(rows()), prototypes])


def test_a_runner_is_prepared_once_and_only_so_many_are_kept(monkeypatch):
    prepared, prepare = [], dispatch._prepare
    monkeypatch.setattr(dispatch, "_prepare", lambda *given: prepared.append(1) or prepare(*given))
    dispatch._slot.cache_clear()
    post = Postprocessor(ROWS)
    post(rows(0))
    post([rows(1)], (333, 500))
    assert len(prepared) == 1
    for count in range(dispatch.MOST_PREPARED):
        post(rows()[:, :count])
    post(rows())
    assert len(prepared) == dispatch.MOST_PREPARED + 2


def test_a_postprocessor_is_pickled_and_shared_by_threads():
    post = Postprocessor(ROWS, {1: 0.5}, 0.6, resize="stretch", max_det=5)
    calls = [(rows(seed)[:, : 200 + seed], (300 + seed, 500)) for seed in range(64)]
    wanted = [post(*call) for call in calls]
    copy = pickle.loads(pickle.dumps(post))
    with ThreadPoolExecutor(4) as pool:
        for found, right in zip(pool.map(lambda call: copy(*call), calls * 2), wanted * 2, strict=True):
            assert_same_detections(found, right)


def test_the_length_of_detections_is_their_number():
    rows = np.array([[[5, 5, 4, 4, 0.9], [50, 50, 4, 4, 0.8]], [[0] * 5] * 2], np.float32)
    assert list(map(len, Postprocessor(Head("yolov8-rows", num_classes=1))(rows))) == [2, 0]


def test_setting_an_option_afterwards_is_an_error():
    with pytest.raises(AttributeError, match="conf_thres"):
        Postprocessor(Head("yolov8", num_classes=1)).conf_thres = 0.9


@pytest.mark.parametrize(("layout", "rows", "columns"), [("yolov8-rows", 5040, 5), ("yolov5", 3 * 5040, 6)])
def test_rows_of_another_input_size_are_not_restored(layout, rows, columns):
    outputs = np.zeros((1, rows, columns), np.float32)
    with pytest.raises(ValueError, match=f"{rows} rows come from an input of another size than 640 x 640"):
        Postprocessor(Head(layout, num_classes=1))(outputs, (1080, 1920))
    with pytest.raises(ValueError, match="set the Head's input_size"):
        Postprocessor(Head(layout, num_classes=1, coordinates="unit"))(outputs)
    assert len(Postprocessor(Head(layout, num_classes=1))(outputs)) == 1
    assert len(Postprocessor(Head(layout, num_classes=1))(outputs[:, :1000], (1080, 1920))) == 1
    assert len(Postprocessor(Head(layout, num_classes=1, input_size=(384, 640)))(outputs, (1080, 1920))) == 1


def test_a_pickle_of_another_version_is_refused():
    pickled = pickle.dumps(Postprocessor(Head("yolov8", num_classes=1)))
    with pytest.raises(ValueError, match="Postprocessor is of version 2"):
        pickle.loads(pickled.replace(b'{"version": 1', b'{"version": 2'))
