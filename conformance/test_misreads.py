"""A head that is read as something else gives an error that names the option, on every backend."""

import numpy as np
import pytest
import raw_heads

import nmsref
from nmsref import Head, MisreadError, Postprocessor, scenes

GRID_ROWS = 8400


def photo(layout, rows=GRID_ROWS, classes=80):
    return scenes.head(np.random.default_rng(0), layout, rows, classes, objects=3)[None]


def in_units(prediction):
    prediction = prediction.copy()
    prediction[..., :4] /= 640
    return prediction


def as_logits(prediction, less=0.0):
    prediction = prediction.copy()
    scores = prediction[..., 4:].clip(1e-6, 1 - 1e-6)
    prediction[..., 4:] = np.log(scores / (1 - scores)) - less
    return prediction


def end_to_end(class_count, rows=300, scored=300):
    rng, table = np.random.default_rng(0), np.zeros((1, rows, 6), np.float32)
    corners = np.sort(rng.uniform(0, 640, (scored, 2, 2)), axis=1).reshape(scored, 4)
    table[0, :scored] = np.column_stack([corners, 0.9 ** np.arange(1, scored + 1), np.arange(scored) % class_count])
    return table


def with_keypoints(prediction):
    return np.concatenate([prediction, np.full((*prediction.shape[:2], 51), 235, np.float32)], axis=2)


def undecoded():
    raw = raw_heads.build("yolox", size=raw_heads.SMALL, split=2, logits=False)
    return raw.outputs[0]


MISREAD = {
    "pose without nm": (lambda: with_keypoints(photo("yolov8-rows", 60, 1)), {"layout": "yolov8-rows"}, "nm="),
    "logits": (lambda: as_logits(photo("yolov8-rows", 600, 3)), {"layout": "yolov8-rows"}, "logits=True"),
    "logits below 0": (lambda: as_logits(photo("yolov5", 60, 3), less=9), {}, "logits=True"),
    "yolov5 as ultralytics": (lambda: photo("yolov5", 25200), {"profile": "ultralytics"}, "layout"),
    "the same in units": (lambda: in_units(photo("yolov5", 25200)), {"profile": "ultralytics"}, "layout"),
    "rows with no layout": (lambda: photo("yolov8-rows"), {}, "'yolov8-rows'"),
    "rows of 20 classes": (lambda: photo("yolov8-rows", classes=20), {}, "'yolov8-rows'"),
    "rows of 2 classes": (lambda: photo("yolov8-rows", 2100, classes=2), {}, "'yolov8-rows'"),
    "rows as yolov5": (lambda: photo("yolov8-rows"), {"layout": "yolov5"}, "'yolov8-rows'"),
    "yolov5 as rows": (lambda: photo("yolov5", 25200), {"layout": "yolov8-rows"}, "'yolov5'"),
    "rows as planes": (lambda: in_units(photo("yolov8-rows")), {"layout": "yolov8"}, "'yolov8-rows'"),
    "planes as rows": (lambda: photo("yolov8"), {"layout": "yolov8-rows"}, "'yolov8'"),
    "a small input": (lambda: in_units(photo("yolov8-rows", 189)).mT, {}, "'yolov8'"),
    "a small input of 3 classes": (lambda: photo("yolov8", 189, 3), {}, "layout="),
    "end to end": (lambda: end_to_end(80), {}, "end2end"),
    "end to end, 2 classes": (lambda: end_to_end(2), {}, "end2end"),
    "end to end, 1 class": (lambda: end_to_end(1), {}, "end2end"),
    "end to end, padded": (lambda: end_to_end(2, rows=50, scored=2), {}, "end2end"),
    "end to end as yolov5": (lambda: end_to_end(2, 50, 50), {"layout": "yolov5"}, "end2end"),
    "end to end as ultralytics": (lambda: in_units(end_to_end(2)), {"profile": "ultralytics"}, "end2end"),
    "undecoded": (undecoded, {}, "yolox"),
}


def fitting(prediction, max_boxes):
    if prediction.size > 60 * max_boxes:
        pytest.skip("too large")
    return prediction


@pytest.mark.parametrize("name", MISREAD)
def test_a_misread_prediction_is_refused_unless_it_is_meant(backend, max_boxes, name):
    build, options, cure = MISREAD[name]
    prediction = fitting(build(), max_boxes)
    for _ in ("prepared", "remembered"):
        with pytest.raises(MisreadError, match=cure) as refusal:
            nmsref.non_max_suppression(prediction, backend=backend, **options)
    assert "check_head=False" in str(refusal.value)
    assert len(nmsref.non_max_suppression(prediction, backend=backend, check_head=False, max_det=3, **options)) == 1


def one_sure_class():
    prediction = photo("yolov5", 300, 1)
    prediction[..., 5] = 1
    return prediction


def background():
    """As from YOLOX on an empty picture."""
    prediction = photo("yolov5", 2100, 3)
    prediction[..., 4], prediction[..., 5:] = 1e-4, 0.4
    return prediction


PLAUSIBLE = {
    "decoded YOLOX": lambda: photo("yolov5"),
    "decoded YOLOX in units": lambda: in_units(photo("yolov5")),
    "79 classes": lambda: photo("yolov5", 25200, 79),
    "more classes than rows": lambda: photo("yolov5", 40, 200),
    "one class, whose score is 1": one_sure_class,
    "background": background,
    "noise": lambda: np.random.default_rng(0).random((1, 84, 6), np.float32),
    "zeros": lambda: np.zeros((1, GRID_ROWS, 85), np.float32),
    "zeros of 6 columns": lambda: np.zeros((1, 50, 6), np.float32),
    "copies of one row": lambda: np.tile(np.float32([50, 50, 100, 100, 0.9, 1]), (1, 100, 1)),
    "a tiny box among zeros": lambda: np.pad(np.float32([[[2, 2, 2, 2, 0.9, 0.8]]]), [(0, 0), (0, 8399), (0, 79)]),
    "just over 1": lambda: np.float32([[[5, 5, 2, 2, 1.02, 1.02]]]),
}


@pytest.mark.parametrize("name", PLAUSIBLE)
def test_a_plausible_prediction_is_taken(backend, max_boxes, name):
    prediction = fitting(PLAUSIBLE[name](), max_boxes)
    np.testing.assert_equal(
        nmsref.non_max_suppression(prediction, backend=backend),
        nmsref.non_max_suppression(prediction, backend="reference", check_head=False),
    )


def test_errors_point_to_what_would_fit():
    with pytest.raises(ValueError, match="needs a Postprocessor"):
        nmsref.non_max_suppression(end_to_end(2), layout="end2end")
    raw = raw_heads.build("yolov8-maps", channels_last=True)
    with pytest.raises(ValueError, match="would with channels_last=True"):
        Postprocessor(Head(**vars(raw.head) | {"channels_last": False}))(raw.outputs)


def test_a_profile_states_its_layout():
    prediction = photo("yolov8")
    assert len(nmsref.non_max_suppression(prediction, profile="ultralytics")[0]) > 0


def test_every_image_of_every_call_is_checked(backend):
    prediction = np.float32([[[5, 5, 2, 2, 1, 0.9]]] * 2)
    nmsref.non_max_suppression(prediction, backend=backend)
    prediction[1, 0, 5] = 3
    for options in [{}, {"labels": [[[0, 1, 1, 2, 2]], []]}, {"time_limit": 99}]:
        with pytest.raises(MisreadError, match="best score"):
            nmsref.non_max_suppression(prediction, backend=backend, **options)


def test_only_one_of_several_outputs_of_rows_is_never_used_alone():
    strides = np.split(photo("yolov5", 63), [48, 60], axis=1)
    with pytest.raises(MisreadError, match="concatenate"):
        nmsref.non_max_suppression(strides)
    with pytest.raises(ValueError, match="yolov5-maps"):
        nmsref.non_max_suppression([np.zeros((1, 255, cells, cells), np.float32) for cells in (8, 4, 2)])
    with_prototypes = strides[0], np.zeros((1, 32, 8, 8)), strides
    np.testing.assert_equal(nmsref.non_max_suppression(with_prototypes), nmsref.non_max_suppression(strides[0]))


@pytest.mark.parametrize(
    ("layout", "has_logits", "said", "cure"),
    [
        ("yolov8", True, None, "logits=True"),
        ("yolov5-maps", True, False, "logits=True"),
        ("yolov8-maps", False, None, "logits=False"),
        ("yolov8", False, True, "leave out logits=True"),
        ("end2end", False, True, "leave out logits=True"),
    ],
)
def test_a_head_that_is_wrong_about_logits(backend, layout, has_logits, said, cure):
    raw = raw_heads.build(layout, logits=has_logits, unit=False)
    head = Head(**vars(raw.head) | {"logits": said})
    with pytest.raises(MisreadError, match=cure):
        Postprocessor(head, backend=backend)(raw.outputs)
    assert len(Postprocessor(head, backend=backend, check_head=False)(raw.outputs)) == 1


def test_real_heads_are_taken_as_they_are_and_in_no_other_way(data):
    for path in sorted((data / "heads").glob("yolo*.npz")):
        prediction, nm = np.load(path)["prediction"], 51 * ("pose" in path.name)
        right = "yolov5" if "yolov5" in path.name else "yolov8"
        assert nmsref.non_max_suppression(prediction, layout=right, nm=nm)
        wrong = [(prediction.mT, right, nm)]
        if right == "yolov8":
            wrong += [(prediction.mT, None, 0), (prediction.mT[..., :30], None, 0)]
        for view, layout, extras in wrong:
            with pytest.raises(MisreadError):
                nmsref.non_max_suppression(view, layout=layout, nm=extras)
