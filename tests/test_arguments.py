"""An argument means the same however it is spelled: as a NumPy scalar, a 0-d array or tensor, or a list of integers."""

import inspect

import numpy as np
import pytest

import nmsref
from nmsref import compat, scenes
from nmsref.options import HeadOptions, Profile

ROWS = scenes.head(np.random.default_rng(0), "yolov5", rows=200, classes=4)[None]
PLANES = scenes.head(np.random.default_rng(0), "yolov8", rows=200, classes=4)[None]
FINISHED = np.array([[[0, 0, 9, 9, 0.9, 1], [5, 5, 9, 9, 0.8, 2], [1, 1, 9, 9, 0.7, 1], [2, 2, 9, 9, 0.6, 1]]])
BOXES, SCORES = scenes.clustered_boxes(np.random.default_rng(0), 50)
TURNED = scenes.turned(np.random.default_rng(0), BOXES)
HEAD = nmsref.Head("yolov5", num_classes=4)


def postprocess(image_size=None, **options):
    return [list(vars(each).values()) for each in nmsref.Postprocessor(HEAD, **options)(ROWS, image_size)]


def head(**fields):
    return nmsref.Head(**{"layout": "darknet-maps", "num_classes": 2, "anchors": [[(4, 5)]] * 3} | fields).to_json()


def given(function, *arguments, **fixed):
    return lambda **options: function(*arguments, **fixed | options)


# Every number is exact in float32, so that it has the same value as a tensor.
FILTERS = {"conf_thres": [0.125], "iou_thres": [0.75], "classes": [1, [0, 2]], "max_det": [2]}
FILTERS |= {"agnostic": [True], "multi_label": [True]}
SHARED = FILTERS | {
    "conf_thres": [0.125, [0.125, 0.5, 0.25, 0.75], dict.fromkeys(range(4), 0.75)],
    "max_nms": [9],
    "merge": [True],
    "check_head": [False],
    "redundant": [False],
    "profile": ["yolov5-7", Profile(8, 3, 20, "yolov5", True, True)],
    "backend": ["auto", "reference"],
    "overlap": ["ios"],
    "soft": ["linear"],
    "sigma": [0.25],
    "class_groups": [[[0, 1]]],
}
LABELS = {"labels": [[[[1, 5, 5, 2, 2]]]], "nm": [0, 1]}
ON_BOXES = {"iou_threshold": [0.25], "backend": ["auto", "reference"]}
CALLS = {
    nmsref.non_max_suppression: (
        given(nmsref.non_max_suppression, ROWS),
        SHARED | LABELS | {"return_index": [True], "layout": ["yolov8-rows"], "time_limit": [999], "rotated": [True]},
    ),
    nmsref.nms: (given(nmsref.nms, BOXES, SCORES, iou_threshold=0.5), ON_BOXES | {"overlap": ["iou", "ios"]}),
    nmsref.batched_nms: (
        given(nmsref.batched_nms, BOXES, SCORES, np.arange(50) % 2, iou_threshold=0.5),
        ON_BOXES | {"overlap": ["iou", "ios"]},
    ),
    nmsref.nms_rotated: (given(nmsref.nms_rotated, TURNED, SCORES, iou_threshold=0.5), ON_BOXES),
    nmsref.soft_nms: (
        given(nmsref.soft_nms, BOXES, SCORES),
        ON_BOXES | {"method": ["linear"], "sigma": [0.25], "score_threshold": [0.125]},
    ),
    nmsref.warm_up: (
        given(nmsref.warm_up, backend="reference"),
        {"variants": [True], "float64": [True], "backend": ["reference"]},
    ),
    nmsref.Postprocessor: (
        postprocess,
        SHARED | {"resize": ["stretch"], "image_size": [(480, 320), [(480, 320)], nmsref.Frame(9, 8, 2, 0.5, 1, 0)]},
    ),
    nmsref.Head: (
        head,
        {
            "layout": ["yolov5-maps"],
            "num_classes": [3],
            "input_size": [(320, 640)],
            "task": ["detect"],
            "strides": [(4, 8, 16)],
            "anchors": [[[(1, 2)], [(3, 4)], [(5, 6)]]],
            "xy_scale": [1.5, [1.5, 1.25, 1]],
            "logits": [False],
            "channels_last": [True],
            "coordinates": ["pixels"],
            "scale": [0.5, [0.5, 0, 0.25]],
            "names": [["cat", "dog"], {0: "cat", 1: "dog"}],
        },
    ),
    "quantised Head": (given(head, scale=0.5), {"zero_point": [3, [1, 2, 3]]}),
    "pose Head": (given(head, layout="yolov8", anchors=None, task="pose"), {"keypoint_shape": [(17, 3)]}),
    compat.yolov5_non_max_suppression: (given(compat.yolov5_non_max_suppression, ROWS), FILTERS | LABELS),
    compat.ultralytics_non_max_suppression: (
        given(compat.ultralytics_non_max_suppression, PLANES),
        FILTERS
        | {"nc": [0, 3], "max_time_img": [1], "max_nms": [9], "max_wh": [0, 8, 7680]}
        | {"rotated": [True], "end2end": [False], "return_idxs": [True]},
    ),
    "end to end": (given(compat.ultralytics_non_max_suppression, FINISHED), FILTERS | {"end2end": [True]}),
}


def as_tensor(value):
    return value if isinstance(value, str) else pytest.importorskip("torch").tensor(value)


def as_scalar(value):
    return np.float32(value) if isinstance(value, float) else np.array(value)[()]


def respelled(value, spell):
    """`value` with `spell` applied to each number, flag and name in it."""
    if isinstance(value, dict):
        return {key if spell is np.array else spell(key): spell(item) for key, item in value.items()}
    if hasattr(value, "_fields"):
        return type(value)(*map(spell, value))
    if isinstance(value, (list, tuple)):
        return type(value)(respelled(item, spell) for item in value)
    return spell(value)


@pytest.mark.parametrize("spell", [np.array, as_scalar, as_tensor], ids=["0-d array", "scalar", "0-d tensor"])
@pytest.mark.parametrize("name", CALLS, ids=lambda name: getattr(name, "__name__", name))
def test_options_as_arrays_of_one_value(name, spell):
    call, options = CALLS[name]
    failed = []
    for option, values in options.items():
        for value in values:
            wanted, spelled = call(**{option: value}), respelled(value, spell)
            try:
                for _ in ("prepared", "remembered"):
                    np.testing.assert_equal(call(**{option: spelled}), wanted)
            except Exception as error:
                failed.append(f"{option}={spelled!r}: {error!r}")
    assert not failed, "\n".join(failed)


def test_every_option_is_tried():
    data = {"prediction", "boxes", "scores", "idxs", "head", "options", "postprocessor", "outputs"}
    tried = {name: set(options) for name, (_, options) in CALLS.items()}
    tried[nmsref.Head] |= tried["quantised Head"] | tried["pose Head"]
    for function in filter(callable, CALLS):
        assert set(inspect.signature(function).parameters) - data <= tried[function]
    assert set(HeadOptions.__annotations__) <= tried[nmsref.Postprocessor]


@pytest.mark.parametrize("option", ["max_det", "conf_thres", "profile"])
@pytest.mark.parametrize("spell", [np.array, as_tensor])
def test_an_option_that_changes_in_place_is_read_again(option, spell):
    held = spell(1)
    value = Profile(max_det=held) if option == "profile" else held
    counts = [len(nmsref.non_max_suppression(ROWS, **{option: value})[0])]
    held -= 1
    counts.append(len(nmsref.non_max_suppression(ROWS, **{option: value})[0]))
    assert counts[0] != counts[1]


def test_a_frame_that_changes_in_place_is_read_again():
    frame = nmsref.Frame(900, 900, 1, 1, as_tensor(0), 0)
    postprocess(frame)
    frame.pad_x.add_(5)
    np.testing.assert_equal(postprocess(frame), postprocess(frame._replace(pad_x=5)))


WHOLE_BOXES, WHOLE_SCORES = [[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10]], [1, 3, 2]
WHOLE_ROWS = [[[5, 5, 10, 10, 1, 1, 0], [5, 5, 10, 9, 1, 1, 0], [25, 5, 10, 10, 1, 0, 1]]]


@pytest.mark.parametrize(
    ("function", "lists", "others"),
    [
        (nmsref.nms, [WHOLE_BOXES, WHOLE_SCORES], [0.5]),
        (nmsref.nms, [tuple(map(tuple, WHOLE_BOXES)), range(3)], [0.5]),
        (nmsref.nms, [WHOLE_BOXES, [1, 2**70, 2]], [0.5]),
        (nmsref.batched_nms, [WHOLE_BOXES, WHOLE_SCORES, [0, 0, 1]], [0.5]),
        (nmsref.nms_rotated, [[[*box, 1] for box in WHOLE_BOXES], WHOLE_SCORES], [0.5]),
        (nmsref.soft_nms, [WHOLE_BOXES, WHOLE_SCORES], []),
        (nmsref.non_max_suppression, [WHOLE_ROWS], []),
        (compat.yolov5_non_max_suppression, [WHOLE_ROWS], []),
        (compat.ultralytics_non_max_suppression, [np.array(WHOLE_ROWS).mT.tolist()], []),
        (compat.ultralytics_non_max_suppression, [[[[0, 0, 9, 9, 1, 2]]]], []),
    ],
)
def test_lists_of_whole_numbers_are_read_as_floats(function, lists, others):
    found = function(*lists, *others)
    wanted = function(*(np.array(each, float).tolist() for each in lists), *others)
    assert len(wanted)
    for actual, right in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(actual, right, strict=True)


@pytest.mark.parametrize("boxes", [np.int8(WHOLE_BOXES), list(np.int8(WHOLE_BOXES)), [[np.int8(1)] * 4] * 3])
def test_integers_that_have_a_dtype_may_be_quantised(boxes):
    with pytest.raises(TypeError, match="scale and zero point"):
        nmsref.nms(boxes, WHOLE_SCORES, 0.5)
