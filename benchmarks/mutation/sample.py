"""Seeded inputs that decide whether a mutant is wrong. They share no code with the checker's cases.

Only a difference that the rules forbid may count. So no two candidates have the same score, boxes are finite and
have an area, and an input is left out if its answer depends on the precision of the arithmetic.
"""

import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np

import nmsref

from . import trial

INPUTS_PER_SUBJECT = 300
ROW_RANGES = [(0, 3), (4, 30), (31, 200), (201, 1000), (1001, 4000)]
ROW_RANGE_SHARES = [0.12, 0.45, 0.33, 0.07, 0.03]
CLASS_COUNTS = [1, 1, 2, 3, 5, 10, 20, 80, 100]
BATCH_SIZES = [1, 1, 1, 2, 3, 5]
IMAGE_SIDES = [1, 32, 320, 640, 640, 1920, 10_000]  # A side of 1 stands for normalised coordinates.
IMAGE_ORIGINS = [0, 0, 0, 0, -0.5, -2, 3]  # In image sides.
ROWS_PER_CLUSTER = [1, 3, 8, 30]
USUAL_THRESHOLDS = [0.001, 0.01, 0.1, 0.25, 0.3, 0.45, 0.5, 0.6, 0.7, 0.75, 0.9]
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.001, 0.9
HIGHEST_CAP = 1000

# How often each of these comes up.
WHOLE_NUMBER_SHARE = 0.25
EMPTY_IMAGE_SHARE = 0.15
ON_THRESHOLD_SHARE = 0.1  # Images with one score that is exactly conf_thres.
STRAY_CLASS_SHARE = 0.25
SECOND_CLASS_SHARE = 0.3
NEGATIVE_SCORES_SHARE = 0.15
OPTION_SHARE = 0.35
IDXS_SHARE = 0.5


class Subject(NamedTuple):
    name: str  # Its file in subjects/, without ".py".
    layout: str | None  # None for a box-level port.
    options: tuple


SUBJECTS = [
    Subject("vectorised", "yolov5", ("classes", "agnostic", "multi_label", "max_det", "max_nms")),
    Subject("loops", "yolov5", ("agnostic", "max_det")),
    Subject("per_class", "yolov8", ("max_det",)),
    Subject("box_level", None, ("idxs",)),
]


def save_sample(subject, seed, path):
    """Write the subject's cases to `path`, one pickle after another."""
    with path.open("wb") as file:
        for case in cases(subject, seed):
            pickle.dump(case, file)


def differs(target, sample_path):
    """Whether the port "file.py:function" gives a wrong answer, raises or hangs on any input of a saved sample."""
    command = [sys.executable, trial.__file__, target, str(sample_path)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread would count against the memory limit.
    return subprocess.run(command, env=environment, capture_output=True).returncode != 0


def cases(subject, seed):
    """Pairs of keyword arguments and the reference's answer, smallest first."""
    rng = np.random.default_rng([seed, *subject.name.encode()])
    found = []
    while len(found) < INPUTS_PER_SUBJECT:
        arguments = head_arguments(rng, subject) if subject.layout else box_arguments(rng)
        expected = reference(subject, arguments, np.float32)
        if trial.same_answer(reference(subject, arguments, np.float64), expected):
            found.append((arguments, expected))
    return sorted(found, key=lambda case: sum(map(np.size, case[0].values())))


def reference(subject, arguments, dtype):
    if subject.layout:
        arguments = arguments | {"prediction": arguments["prediction"].astype(dtype)}
        return nmsref.non_max_suppression(**arguments, layout=subject.layout, backend="reference", check_head=False)
    boxes, scores = arguments["boxes"].astype(dtype), arguments["scores"].astype(dtype)
    if arguments["idxs"] is None:
        return nmsref.nms(boxes, scores, arguments["iou_threshold"], backend="reference")
    return nmsref.batched_nms(boxes, scores, arguments["idxs"], arguments["iou_threshold"], backend="reference")


def box_arguments(rng):
    rows = row_count(rng)
    boxes, labels = scene(rng, rows, rng.choice(CLASS_COUNTS))
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    scores = (rng.permutation(rows) + rng.uniform(0.1, 0.9, rows)) / rows  # Each has a slot of its own: no ties.
    if rng.random() < NEGATIVE_SCORES_SHARE:
        scores = 20 * scores - 10
    return {
        "boxes": np.hstack([centres - halves, centres + halves]).astype(np.float32),
        "scores": scores.astype(np.float32),
        "iou_threshold": threshold(rng),
        "idxs": labels if rng.random() < IDXS_SHARE else None,
    }


def head_arguments(rng, subject):
    rows, class_count, conf_thres = row_count(rng), rng.choice(CLASS_COUNTS), threshold(rng)
    images = [image(rng, subject.layout, rows, class_count, conf_thres) for _ in range(rng.choice(BATCH_SIZES))]
    options = head_options(rng, rows, class_count)
    arguments = {"prediction": np.stack(images), "conf_thres": conf_thres, "iou_thres": threshold(rng)}
    return arguments | {name: options[name] for name in subject.options}


def head_options(rng, rows, class_count):
    """Each option is on or off by itself, so they come up both alone and together."""
    off = {"classes": None, "agnostic": False, "multi_label": False, "max_det": None, "max_nms": None}
    on = {
        "classes": rng.permutation(class_count)[: rng.integers(class_count + 1)].tolist(),
        "agnostic": True,
        "multi_label": True,
        "max_det": cap(rng, rows),
        "max_nms": cap(rng, rows),
    }
    return {name: on[name] if rng.random() < OPTION_SHARE else off[name] for name in off}


def image(rng, layout, rows, class_count, conf_thres):
    boxes, labels = scene(rng, rows, class_count)
    scores = class_scores(rng, labels, class_count)
    if rng.random() < EMPTY_IMAGE_SHARE:
        scores *= 0.9 * conf_thres
    objectness = confidences(rng, (rows, 1))
    if rows and rng.random() < ON_THRESHOLD_SHARE:
        row = rng.integers(rows)
        objectness[row], scores[row, labels[row]] = 1, conf_thres
    if layout == "yolov8":
        clear_ties(scores, 1)
        return np.ascontiguousarray(np.hstack([boxes, scores]).T, dtype=np.float32)
    clear_ties(scores, objectness)
    return np.hstack([boxes, objectness, scores]).astype(np.float32)


def scene(rng, rows, class_count):
    """Clusters of boxes as `cx, cy, w, h`, and the class of each box."""
    side = rng.choice(IMAGE_SIDES)
    clusters = 1 + rows // rng.choice(ROWS_PER_CLUSTER)
    centres = side * (rng.choice(IMAGE_ORIGINS, 2) + rng.random((clusters, 2)))
    sizes = side * log_uniform(rng, 0.004, 0.6, (clusters, 1)) * log_uniform(rng, 0.4, 2.5, (clusters, 2))
    cluster = rng.integers(clusters, size=rows)
    spread = log_uniform(rng, 0.02, 0.6, (clusters, 1))[cluster]
    centres = centres[cluster] + sizes[cluster] * rng.normal(0, spread, (rows, 2))
    sizes = sizes[cluster] * rng.lognormal(0, spread, (rows, 2))
    if side > 1 and rng.random() < WHOLE_NUMBER_SHARE:
        sizes = np.ceil(sizes)
        centres = np.round(centres) + sizes % 2 / 2  # This makes the corners whole too.
    labels = rng.integers(class_count, size=clusters)[cluster]
    strays = rng.random(rows) < STRAY_CLASS_SHARE
    return np.hstack([centres, sizes]), np.where(strays, rng.integers(class_count, size=rows), labels)


def class_scores(rng, labels, class_count):
    """A faint score for every class, a real one for each row's label, and in some rows one for a second class."""
    rows = len(labels)
    scores = rng.uniform(0, LOWEST_THRESHOLD, (rows, class_count)).astype(np.float32)
    doubled = np.flatnonzero(rng.random(rows) < SECOND_CLASS_SHARE)
    scores[doubled, rng.integers(class_count, size=len(doubled))] = confidences(rng, len(doubled))
    scores[np.arange(rows), labels] = confidences(rng, rows)
    return scores


def confidences(rng, shape):
    """Numbers between 0 and 1, which lean high in some calls and low in others."""
    return (rng.random(shape) ** log_uniform(rng, 0.1, 3)).astype(np.float32)


def clear_ties(scores, objectness):
    """Set to 0 each class score whose final score is the same as another's."""
    final = scores * objectness
    values, counts = np.unique(final[final >= LOWEST_THRESHOLD], return_counts=True)
    scores[np.isin(final, values[counts > 1])] = 0


def row_count(rng):
    fewest, most = rng.choice(ROW_RANGES, p=ROW_RANGE_SHARES)
    return int(rng.integers(fewest, most + 1))


def threshold(rng):
    """A usual threshold or an arbitrary one, equally often."""
    return float(rng.choice([rng.choice(USUAL_THRESHOLDS), rng.uniform(LOWEST_THRESHOLD, HIGHEST_THRESHOLD)]))


def cap(rng, rows):
    return int(log_uniform(rng, 1, min(rows + 2, HIGHEST_CAP)))


def log_uniform(rng, low, high, shape=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))
