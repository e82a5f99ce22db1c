"""Small cases that aim at a rule, and at no fault that has a name."""

from __future__ import annotations

import math

import numpy as np

from nmsref.check.cases.builder import BOX, Builder, Row, cell, shifted
from nmsref.check.cases.case import Case, Role
from nmsref.ports.levels import TAKES_NONE

FIRST = "basic/apart"


def first(b: Builder) -> Case:
    b.aim(13, "a port that cannot be reached at all")
    case = b.add(FIRST, b.ranked([cell(number) for number in range(4)]))
    # A port that returns nothing would pass every case.
    if case.lacks:
        raise ValueError(f"--shape is too small: the simplest case has {case.size} boxes")
    if b.setup.has_head and (b.setup.max_det == 0 or np.float32(b.score(0)) <= np.float32(b.conf)):
        raise ValueError("no box could be detected; lower --conf, or raise --max-det")
    return case


def add_all(b: Builder) -> None:
    _suppression(b)
    _measures(b)
    if b.setup.has_head:
        _scores(b)
        _options(b)
        _variants(b)


def _suppression(b: Builder) -> None:
    b.aim(8, "a port that does not sort")
    b.add("order/best-wins-from-behind", b.ranked(b.pair)[::-1])
    b.aim(9, "overlap over the smaller box")
    inner = (100, 100, 100 + 120 * b.under**0.5, 100 + 120 * b.under**0.5)
    b.add("iou/one-inside-another", b.ranked([(100, 100, 220, 220), inner]))
    b.aim(10, "a winner that removes one box only")
    b.add("suppress/cluster", b.ranked([shifted(BOX, 1 - step / 99) for step in range(5)]))
    b.aim(10, "an IoU of 1 that is treated apart")
    b.add("suppress/copies", b.ranked([BOX, BOX]))
    b.add("suppress/copies-at-threshold-1", b.ranked([(20, 30, 80, 110)] * 2), role=Role.SCENE, iou_thres=1.0)
    b.aim(10, "a non-finite box that removes others, or stops suppression")
    for name, value in [("nan", math.nan), ("infinite", math.inf)]:
        b.add(f"odd/{name}-corner", b.ranked([(5, 5, value, 9), *b.pair, cell(12)]), role=Role.ADVISORY)


def _scores(b: Builder) -> None:
    b.aim(6, "a score of exactly 1")
    b.add("conf/score-of-one", [Row(cell(12), b.score(0.5)), Row(BOX, 1.0), Row(b.pair[1], b.score(0.9))])
    if b.setup.has_objectness:
        b.aim(2, "a filter on the class score alone")
        b.add("conf/weak-objectness", [Row(BOX, 0.7 * b.conf, objectness=0.75 * b.conf), Row(cell(4), b.score(0.9))])


def _options(b: Builder) -> None:
    b.aim(7, "an empty list taken for no filter")
    b.add("options/no-classes", b.ranked([BOX, cell(12)], [2, 1]), role=Role.SCENE, classes=[])
    if b.setup.takes(TAKES_NONE) and b.setup.takes("max_det"):
        b.aim(11, "no cap, taken for a number")
        b.add("options/no-max-det", b.ranked([*b.pair, cell(12)]), role=Role.SCENE, max_det=None)
    b.aim(6, "another test of the score with multi_label")
    at_threshold = [Row(BOX, b.score(0.5), objectness=1, others={1: b.conf, 2: 0.97 * b.conf})]
    b.add("options/multi-label-at-threshold", at_threshold, role=Role.SCENE, multi_label=True)
    b.aim(3, "labels")
    b.add("options/labels", b.ranked(b.pair), role=Role.SCENE, labels=[[[0, 51, 65, 60, 70], [1, 200, 200, 30, 30]]])
    b.aim(12, "merging")
    b.add("options/merge", b.ranked([*b.pair, cell(12)]), role=Role.SCENE, merge=True)


def _measures(b: Builder) -> None:
    b.aim(15, "a union in place of the smaller area")
    nested = b.ranked([(20, 20, 220, 220), (30, 30, 70, 70), (210, 100, 290, 180)])
    b.add("variants/ios", nested, role=Role.SCENE, overlap="ios", iou_thres=0.5)
    b.aim(15, "no penalty for distance")
    spread = b.ranked([cell(0), shifted(cell(0), 0.52), cell(12), shifted(cell(12), 0.7)])
    b.add("variants/diou", spread, role=Role.SCENE, overlap="diou", iou_thres=0.5)


def _variants(b: Builder) -> None:
    b.aim(16, "one threshold for all")
    mixed = [Row(cell(0), 0.813), Row(cell(1), 0.613, 1), Row(cell(2), 0.513, 2)]
    b.add("variants/threshold-per-class", mixed, role=Role.SCENE, conf_thres={1: 0.7, 2: 0.4})
    b.aim(17, "groups ignored, or all joined")
    b.add("variants/class-groups", b.ranked([*b.pair, BOX], [2, 0, 1]), role=Role.SCENE, class_groups=[[0, 2]])

    b.aim(18, "upright bounds, or degrees")
    bar = (20.3, 95.4, 180.9, 106.1)
    turned = [row._replace(extras=(angle,)) for row, angle in zip(b.ranked([bar] * 3), (0.7, -0.7, 0.71), strict=True)]
    b.add("variants/rotated", turned, role=Role.SCENE, rotated=True, nm=1)
    b.aim(18, "an angle that turns the other way, or from the other side")
    along = 25 * np.array([np.cos(0.7), np.sin(0.7)] * 2)
    in_line = [row._replace(extras=(0.7,)) for row in b.ranked([bar, tuple(bar + along)])]
    b.add("variants/rotated-in-line", in_line, role=Role.SCENE, rotated=True, nm=1)

    b.aim(20, "no new order after decaying")
    rows = b.ranked([cell(0), shifted(cell(0), 0.52), cell(12), cell(13)])
    for method in ("gaussian", "linear"):
        b.add(f"variants/soft-{method}", rows, role=Role.SCENE, soft=method, conf_thres=0.05)
