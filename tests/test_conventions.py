"""A right port passes whatever its conventions, once they are declared; and the flags that are offered settle it."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from local_port import check_function, named
from port_list import declared_by

import nmsref

PICTURES = [(1080, 1920), (720, 1280), (600, 800), (1920, 1080), (375, 500), (1333, 1001), (427, 639), (2160, 3840)]
ROUNDINGS = {
    "none": lambda b: b,
    "round": np.round,
    "cut": np.trunc,
    "two decimals": lambda b: b.round(2),
    "%g": lambda b: np.array([float(f"{each:g}") for each in b.ravel()]).reshape(b.shape),
}


def right(prediction, conf_thres, iou_thres, **options):
    return nmsref.non_max_suppression(prediction, conf_thres, iou_thres, layout="yolov5", check_head=False, **options)


@dataclass
class Talker:
    """Rescales as people write it, with nothing from nmsref."""

    picture: tuple
    resize: str
    side: int
    padding: str
    clip_less: int | None
    box_format: str
    rounding: str
    whole_first: bool
    reads_unit: bool

    @classmethod
    def draw(cls, rng):
        choices = [
            PICTURES,
            ["letterbox", "letterbox", "letterbox-top-left", "stretch"],
            [640, 640, 640, 416, 320],
            ["exact", "rounded", "cut"],
            [None, 0, 1],
            ["xyxy", "xyxy", "xywh", "cxcywh"],
            list(ROUNDINGS),
            [False, False, False, True],
            [False, False, True],
        ]
        return cls(*map(rng.choice, choices))

    def flags(self):
        return [
            *["--image-size", "x".join(map(str, self.picture)), "--resize", self.resize],
            *["--input-size", str(self.side), "--output-format", self.box_format],
            *["--coordinates", "unit" if self.reads_unit else "pixels"],
        ]

    def __call__(self, prediction, conf_thres, iou_thres):
        if self.reads_unit:
            prediction = np.concatenate([prediction[..., :4] * self.side, prediction[..., 4:]], axis=2)
        return [np.hstack([self.boxes(rows[:, :4]), rows[:, 4:]]) for rows in right(prediction, conf_thres, iou_thres)]

    def boxes(self, boxes):
        size = np.array(self.picture[::-1])
        gain = self.side / size if self.resize == "stretch" else np.full(2, self.side / size.max())
        pad = (self.side - size * gain).round(6) / 2 * (self.resize == "letterbox")
        pad = {"exact": pad, "rounded": np.round(pad - 0.1), "cut": np.floor(pad)}[self.padding]
        boxes = np.floor(boxes) if self.whole_first else boxes
        boxes = (boxes - np.float32([*pad, *pad])) / np.float32([*gain, *gain])
        if self.clip_less is not None:
            boxes = boxes.clip(0, np.tile(size - self.clip_less, 2))
        near, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        formats = {"xyxy": boxes, "xywh": np.hstack([near, sides]), "cxcywh": np.hstack([near + sides / 2, sides])}
        return ROUNDINGS[self.rounding](formats[self.box_format])


def failures(result):
    return [(case["id"], case["why"]) for case in result["cases"] if case["verdict"] in ("wrong", "error")][:3]


@pytest.mark.parametrize("seed", range(8))
def test_a_right_port_in_any_frame(seed):
    talker = Talker.draw(random.Random(seed))
    declared = check_function(talker, **declared_by(talker.flags()))
    assert declared["verdict"] in ("exact", "valid"), (talker, failures(declared))
    found = check_function(talker)
    assert (found["verdict"], failures(found)) == ("inconclusive", []), talker
    assert check_function(talker, **declared_by(found["flags"]))["verdict"] in ("exact", "valid"), talker


def changed(change):
    return lambda p, conf, iou: [np.hstack([change(rows[:, :4]), rows[:, 4:]]) for rows in right(p, conf, iou)]


def in_8_bits(whole):
    return lambda p, conf, iou: right(np.dstack([p[..., :4], whole(p[..., 4:] * 255) / 255]), conf, iou)


@pytest.mark.parametrize(
    ("port", "flags"),
    [
        (changed(lambda b: 2 * b), "--image-size 1280x1280"),
        (changed(lambda b: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]])), "--output-format xywh"),
        (changed(lambda b: b / 640), "--coordinates unit"),
        (changed(lambda b: np.trunc((b - [0, 140, 0, 140]) * 3)), "--image-size 1080x1920"),
        (in_8_bits(np.round), "--score-step 1/255"),
        (in_8_bits(np.floor), "--score-step 1/255"),
        (lambda prediction: right(prediction, 0.35, 0.6), "--conf 0.35 --iou 0.6"),
    ],
)
def test_the_flags_that_are_offered(port, flags):
    result = check_function(port)
    assert (result["verdict"], " ".join(result["flags"]), failures(result)) == ("inconclusive", flags, [])
    assert check_function(port, **declared_by(flags.split()))["verdict"] in ("exact", "valid")


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        (lambda b: b + 1, ""),
        (lambda b: b.round() + 1, ""),
        (lambda b: b * 3, "--image-size 1080x1920 --resize letterbox"),
        (lambda b: (b - [0, 137, 0, 137]) * 3, "--image-size 1080x1920 --resize letterbox"),
        (lambda b: np.trunc((b - [0, 141, 0, 141]) * 3), "--image-size 1080x1920 --resize letterbox"),
        (lambda b: (np.floor(b) - [0, 139, 0, 139]) * 3, "--image-size 1080x1920 --resize letterbox"),
        (
            lambda b: np.trunc(b * [2, 1.125, 2, 1.125]) + np.array([0, 2, 0, 2]),
            "--image-size 720x1280 --resize stretch",
        ),
        (lambda b: b, "--output-format xywh"),
        (lambda b: b, "--image-size 1280x1280"),
    ],
)
def test_boxes_that_are_not_where_they_are_said_to_be(change, flags):
    result = check_function(changed(change), **declared_by(flags.split()))
    assert (result["verdict"], named(result)) == ("wrong", set())


@pytest.mark.parametrize(
    ("change", "untrue"),
    [
        (lambda b: (b * 3 - [0, 140, 0, 140]).clip(0, [1920, 1080] * 2), "from 0 to 1"),
        (lambda b: np.abs(b - [0, 140, 0, 140]) * 3, "clips"),
        (lambda b: (b - [0, 140, 0, 140]) * 3 + np.sin(np.nan_to_num(b)) * 4, "x +"),
    ],
)
def test_nothing_untrue_is_learnt_from_wrong_boxes(change, untrue):
    result = check_function(changed(change), image_size=(1080, 1920))
    assert result["verdict"] == "wrong"
    assert untrue not in " ".join(result["learnt"])


def test_boxes_that_look_alike_once_clipped_and_rounded():
    def port(prediction, conf, iou):
        found = changed(lambda b: np.trunc((b - [0, 140, 0, 140]) * 3).clip(0, [1920, 1080] * 2))(prediction, conf, iou)
        return [rows.round(2) for rows in found]

    assert check_function(port, image_size=(1080, 1920))["verdict"] == "valid"


def test_only_the_wrong_edges_of_a_clip_are_shown():
    port = changed(lambda b: ((b - [0, 140, 0, 140]) * 3).clip(0, [1080, 1920] * 2))
    [fault] = check_function(port, image_size=(1080, 1920))["faults"]
    assert (fault["id"], fault["form"]) == ("clip-after-nms", "x at 0 and 1080, y at 0 and 1920")
    assert fault["witness"]["actual"][0][2] == 360


def test_clipping_is_a_fault_unless_it_is_meant():
    port = changed(lambda b: np.trunc(b.clip(0, 639)))
    [fault] = check_function(port)["faults"]
    assert (fault["id"], fault["form"]) == ("clip-after-nms", "at 0 and 639")
    assert check_function(port, allow=["clip-after-nms"])["verdict"] == "valid"
    assert check_function(port, image_size=(640, 640))["verdict"] == "valid"
