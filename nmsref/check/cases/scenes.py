"""Cases drawn from a seed, so that a fault that nobody has listed still changes something."""

from __future__ import annotations

from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from nmsref import scenes
from nmsref.check.cases.builder import ANYTHING, USUAL_CLASSES, Builder, Row, cell
from nmsref.check.cases.case import Case, Role

ARRANGEMENTS = ("clustered", "lattice", "chain", "identical", "log-uniform", "text-lines", "few-huge")
SEARCH = "search/"
RANDOM_SCENES = 42
MOST_FITTED = 12
"""The fault model is fitted to scenes of up to this many rows."""
COCO_CLASSES, LVIS_CLASSES = 80, 1203
LARGE_COUNTS = (350, 1500, 6000, 12_000)

_CHOICES: dict[str, list[Any]] = {
    "conf_thres": [0.25, 0.001, 0.1, 0.5, 0.75],
    "iou_thres": [0.5, 0.3, 0.7, 0.1, 0.9],
    "agnostic": [False, True],
    "multi_label": [False, True],
    "max_det": [300, 300, 1, 2, 9],
    "max_nms": [None, None, 1, 5, 20],
    "classes": [None, None, [0], [1, 2]],
}
_PAIRED: dict[str, Any] = {
    "conf_thres": 0.55,
    "iou_thres": 0.2,
    "agnostic": True,
    "multi_label": True,
    "classes": [0, 2],
    "max_det": 5,
    "max_nms": 14,
    "nm": 2,
    "labels": [[[2, 120, 110, 50, 60]]],
    "merge": True,
    "overlap": "diou",
    "class_groups": [[0, 2]],
    "soft": "gaussian",
}
"""For each option, a value that changes the answer to the scene of pairs."""


def full_rows(b: Builder) -> int:
    """The rows of a real head, for a 640-pixel input."""
    return b.row_room(25200 if b.setup.has_objectness else 8400)


def scene(b: Builder, rng: np.random.Generator, boxes: np.ndarray, class_count: int) -> list[Row]:
    """Rows for `boxes` in which neighbours tend to share a class, and scores are easy to tell apart."""
    class_count = min(class_count, b.class_room(class_count)) if b.setup.has_classes else 1
    place = boxes[:, :2].sum(axis=1).argsort().argsort() * 2 * class_count // max(len(boxes), 1)
    classes = np.where(rng.random(len(boxes)) < 0.8, place, rng.integers(99, size=len(boxes))) % class_count
    rows = b.ranked([tuple(box) for box in boxes.tolist()], classes.tolist())
    return [rows[index] for index in rng.permutation(len(rows))]


def _lifelike(b: Builder, rng: np.random.Generator, rows: list[Row], class_count: int) -> list[Row]:
    """With second classes, an objectness of their own, and some rows under the threshold."""
    class_count, varied = min(class_count, b.class_room(class_count)), []
    for row in rows:
        score = row.score if rng.random() < 0.85 else b.conf * rng.uniform(0.1, 0.95)
        second = {int(rng.integers(class_count)): score * rng.uniform(0.3, 0.95)}
        second.pop(row.cls, None)
        varied.append(row._replace(score=score, objectness=score ** rng.uniform(0, 1), others=second))
    return varied if b.setup.has_head else rows


def add_all(b: Builder) -> None:
    b.aim(10, ANYTHING)
    _at_each_scale(b)
    _pairs_of_options(b)
    for seed in range(RANDOM_SCENES):
        count = (3, 6, 9, 25, 60, 140)[seed % 6]
        _add_random(b, f"random/{seed}", ARRANGEMENTS[seed % len(ARRANGEMENTS)], count, seed)
    if b.setup.has_head:
        _real_heads(b)
    b.aim(10, "a second code path for large inputs")
    rng = np.random.default_rng(2)
    for count in LARGE_COUNTS:
        boxes = scenes.clustered_boxes(rng, count, per_object=count / 12, spacing=70)[0] - 40
        b.add(f"size/{count}-in-clusters", scene(b, rng, boxes, USUAL_CLASSES), role=Role.SCENE)
        b.amend(series="clusters")


def searched(b: Builder, name: str) -> Case:
    """The case `search/ARRANGEMENT/COUNT/SEED`. Its id holds all that is needed to build it."""
    try:
        _, arrangement, count, seed = name.split("/")
        return _add_random(b, name, arrangement, int(count), int(seed))
    except (ValueError, KeyError):
        raise ValueError(f"{name!r} is not a search case; those are search/ARRANGEMENT/COUNT/SEED") from None


def _at_each_scale(b: Builder) -> None:
    rng = np.random.default_rng(1)
    for name, scale, origin in [
        ("normalised", 1 / 640, 0.1),
        ("small", 0.07, 3),
        ("medium", 0.25, 12),
        ("photo", 0.8, 50),
        ("wide", 5, 300),
        ("around-the-origin", 1, -80),
        ("aerial", 0.5, 9000),
    ]:
        # Rounded to whole pixels, boxes in 0..1 can be told apart only by score, and two digits hold few scores.
        for number, count in enumerate([7, 10, 12, 45 if name == "normalised" else 150]):
            boxes = scenes.clustered_boxes(rng, count, per_object=4, spacing=45)[0] + 30
            boxes += rng.normal(0, 3, boxes.shape)
            rows = scene(b, rng, boxes * scale + origin, USUAL_CLASSES if number % 2 and scale > 0.1 else 1)
            b.add(f"scene/{name}-{count}", rows, role=Role.FIT if count <= MOST_FITTED else Role.SCENE)


def _add_random(b: Builder, name: str, arrangement: str, count: int, seed: int) -> Case:
    rng = np.random.default_rng(seed)
    drawn = {option: values[rng.integers(len(values))] for option, values in _CHOICES.items()}
    options = {option: value for option, value in drawn.items() if b.setup.takes(option)}
    class_count = int(rng.choice([1, 3, 20]))
    images = []
    for _ in range(rng.choice([1, 1, 3]) if b.setup.takes("batch") and not b.setup.shape else 1):
        boxes = scenes.ARRANGEMENTS[arrangement](rng, count)
        if arrangement == "lattice":  # No two empty boxes: what some ports make of those would fill the report.
            boxes = (boxes + np.array([0, 0, 1, 1])) * 8
        elif arrangement == "chain":  # Neighbours must stay apart when they are rounded to whole pixels.
            boxes = boxes * 4
        rows = scene(b, rng, boxes * rng.choice([1, 1, 0.5, 3]) + rng.choice([0, 100, -50]), class_count)
        if arrangement == "clustered" and rng.random() < 0.5:
            images.append([row._replace(score=b.score(round(row.score * 4) / 5)) for row in rows])
        else:
            images.append(_lifelike(b, rng, rows, class_count))
    return b.add(name, *images, role=Role.FIT if count <= MOST_FITTED else Role.SCENE, **options)


def _pairs_of_options(b: Builder) -> None:
    rng = np.random.default_rng(3)
    boxes = scenes.clustered_boxes(rng, 30, per_object=4, spacing=70)[0] + 40
    rows = _lifelike(b, rng, scene(b, rng, boxes, USUAL_CLASSES), USUAL_CLASSES)
    for pair in combinations([name for name in (*_PAIRED, "batch") if b.setup.takes(name)], 2):
        options = {name: _PAIRED[name] for name in pair if name in _PAIRED}
        image = [row._replace(extras=(place, -1.5)) for place, row in enumerate(rows)] if "nm" in pair else rows
        images = [image[::2], image] if "batch" in pair else [image]
        if "labels" in pair:
            options["labels"] = options["labels"] * len(images)
        with suppress(ValueError):  # The two cannot be combined.
            b.add(f"pairs/{'-and-'.join(pair)}".replace("_", "-"), *images, role=Role.SCENE, **options)


def _real_heads(b: Builder) -> None:
    rng, layout = np.random.default_rng(4), "yolov5" if b.setup.has_objectness else "yolov8-rows"
    rows, classes = full_rows(b), b.class_room(COCO_CLASSES)
    b.aim(6, "a limit on rows or classes that real heads exceed")
    last = b.ranked([*b.pair, cell(12)], [classes - 1, classes - 1, 0])
    b.add(
        "real/last-rows-and-classes", [row._replace(place=rows - 1 - n) for n, row in enumerate(last)], role=Role.SCENE
    )
    if not b.setup.shape:
        many = scenes.clustered_boxes(rng, 60, per_object=3, spacing=60)[0] + 30
        spread = [row._replace(cls=LVIS_CLASSES - 1 - 63 * row.cls) for row in scene(b, rng, many, 20)]
        b.add("real/1203-classes", spread, role=Role.SCENE)

    b.aim(10, ANYTHING)
    if b.conf >= 0.01:  # Below that, every row is a candidate.
        b.add_table("real/photo", scenes.head(rng, layout, rows, classes)[None], Role.SCENE)
    if b.setup.takes("conf_thres"):
        wanted: dict[str, Any] = {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True, "max_det": 300}
        options = {name: value for name, value in wanted.items() if b.setup.takes(name)}
        head = scenes.head(rng, layout, min(rows, 1200), classes, objects=4)
        b.add_table("real/validation", head[None], Role.SCENE, **options)
