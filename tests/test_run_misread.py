"""`nmsref run` refuses what it would misread, in the words of its flags, and those flags put it right."""

import re
from functools import cache

import numpy as np
import pytest
import raw_heads

from nmsref.cli.wording import in_flags

SIZE = raw_heads.FULL._replace(input_size=(320, 320), objects=6)
KEYWORDS = re.compile(r"\w=|[a-z]_[a-z]|Postprocessor")


@cache
def raw(layout, task="detect", size=SIZE, dtype="float32", **choices):
    choices = {"logits": False, "unit": False, "split": 0, "one_bin": False} | choices
    return raw_heads.build(layout, task, dtype, size=size, **choices)


def one(*kind, **choices):
    """The first output that holds boxes."""
    return lambda: [min(raw(*kind, **choices).outputs, key=np.ndim)]


def coarse():
    return [(raw("yolov8").outputs[0] / 2.5 - 128).round().clip(-128, 127).astype(np.int8)]


def small_map():
    return [min(raw("yolov5-maps", size=raw_heads.FULL, logits=True).outputs, key=np.size)]


CASES = {
    "pose": (one("yolov8", "pose"), "--layout yolov8", "--nm|--task"),
    "segmentation": (one("yolov8", "segment"), "--layout yolov8", "--nm|--task"),
    "logits": (one("yolov8", logits=True), "--layout yolov8", "--sigmoid"),
    "yolov5 as ultralytics": (one("yolov5"), "--profile ultralytics", "--layout"),
    "rows with no layout": (one("yolov8-rows", size=raw_heads.FULL), "", "--layout"),
    "rows as yolov8": (one("yolov8-rows"), "--layout yolov8", "--layout"),
    "few boxes": (one("yolov8", size=SIZE._replace(input_size=(96, 96))), "", "--layout"),
    "end to end": (one("end2end"), "", "--layout.* end2end"),
    "end to end, two classes": (one("end2end", size=SIZE._replace(classes=2)), "", "--layout end2end"),
    "all maps": (lambda: raw("yolov8-maps").outputs, "", "--layout|--key"),
    "one map": (small_map, "", "--layout"),
    "one map of logits": (small_map, "--sigmoid", "--layout"),
    "one map with no batch axis": (lambda: [small_map()[0][0]], "--sigmoid", "--layout"),
    "undecoded yolox": (one("yolox", split=2), "", "--layout yolox"),
    "coarse step": (coarse, "--layout yolov8 --scale 2.5 --zero-point -128", "--scale"),
}


@pytest.mark.parametrize("restoring", ["", "--image-size 1080x1920 --input-size 320"], ids=["plain", "head"])
@pytest.mark.parametrize("case", CASES)
def test_a_misread_names_the_flag(command, case, restoring):
    outputs, words, advice = CASES[case]
    np.savez("in.npz", **dict(zip("abc", outputs(), strict=False)))
    if case in ("rows with no layout", "few boxes"):
        restoring = restoring.replace("320", "96" if case == "few boxes" else "640")
    outcome = command("run", "in.npz", "--backend", "reference", *words.split(), *restoring.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert re.search(advice, outcome.err)
    assert not KEYWORDS.search(outcome.err)


@pytest.mark.parametrize(("layout", "choices"), [("end2end", {}), ("yolox", {"split": 2}), ("yolov8-rows", {})])
def test_the_advised_layout_is_enough(command, layout, choices):
    given = raw(layout, size=raw_heads.FULL, **choices)
    np.save("in.npy", given.outputs[0])
    assert command("run", "in.npy", "--backend", "reference", "--layout", layout, "--out", "out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["detections/0"], raw_heads.expected(given)[0][1])


def test_an_image_size_needs_the_right_input_size(command):
    np.save("in.npy", raw("yolov8").outputs[0])
    outcome = command("run", "in.npy", "--backend", "reference", "--layout", "yolov8", "--image-size", "90x200")
    assert "set --input-size" in outcome.err


@pytest.mark.parametrize("words", ["--no-sigmoid", "--no-check-head", "--no-check-head --names a"])
def test_those_who_mean_it_can_say_so(command, words):
    np.save("in.npy", np.array([[50, 50, 20, 20, 1, 235]], np.float32))
    assert "235.000" in command("run", "in.npy", "--backend", "reference", *words.split()).out


@pytest.mark.parametrize("words", [["bench"], ["check", "reference", "--data"]])
def test_other_commands_refuse_a_map_too(command, words):
    np.save("map.npy", small_map()[0])
    outcome = command(*words, "map.npy", "--sigmoid")
    assert outcome.status == 2
    assert "is that of a map" in outcome.out + outcome.err


def test_a_batch_of_rows_in_a_list_is_no_map(command):
    np.save("in.npy", [np.tile(raw("yolov5").outputs[0], (2, 1, 1))])
    assert "image 1" in command("run", "in.npy", "--backend", "reference").out


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        ("give the Head logits=False; or else logits=True", "give --no-sigmoid; or else --sigmoid"),
        ("check layout and num_classes", "check --layout and --num-classes"),
        ("fit task='pose', keypoint_shape=(17, 3)", "fit --task pose, --keypoint-shape 17,3"),
        ("Pass anchors: Head.from_onnx(path, anchors=...)", "Pass --anchors"),
        ("conf_thres must be one number", "--conf must be one number"),
        ("the scores are logits, and 3 anchors", None),
        ("runs/max_det/input_size.npy has 'nm'; give --nm", None),
    ],
)
def test_arguments_become_flags_and_other_words_stay(python, flags):
    assert in_flags(python) == (flags or python)


def test_the_sigmoid_is_neither_advised_nor_taken_for_probabilities(command):
    pose = np.random.default_rng(0).random((1, 56, 400), np.float32)
    pose[:, :4] *= 640
    pose[:, 5:] *= 235
    np.save("pose.npy", pose)
    advice = command("run", "pose.npy", "--layout", "yolov8").err
    assert ("--nm" in advice, "give --sigmoid" in advice) == (True, False)
    refused = command("run", "pose.npy", "--layout", "yolov8", "--sigmoid")
    assert (refused.status, "leave out --sigmoid" in refused.err) == (2, True)
    assert command("run", "pose.npy", "--layout", "yolov8", "--sigmoid", "--no-check-head").status == 0
