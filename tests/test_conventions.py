"""A right port passes whatever its conventions, once they are declared; and the flags that are offered settle it."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from local_port import check_function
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
