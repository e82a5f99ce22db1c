"""Time raw maps, masks and awkward heads beside their peers.

With no pattern, record results/heads.json and rewrite the table in docs/speed.md. With patterns, only print those rows.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import NamedTuple

import head_inputs
import head_peers
import numpy as np
import torch
from harness import PASSES
from head_inputs import CLASSES, MASKS, PICTURE
from table import HERE, splice

import nmsref
from nmsref.bench import machine
from nmsref.report.bench import duration, markdown_table

THRESHOLDS = (0.25, 0.001)
IOU_THRES = 0.45
MAX_DET = 300
"""As in validation. With no cap, the peers' quadratic suppression would hide the cost of decoding."""
ORDERS = {"first": False, "last": True}
EDGEFIRST_TARGETS = {0.25: 3, 0.001: 5}
TARGETS = {"numpy-onnxruntime": 5, "masks": 10, "float16": 0.8, "per-class": 0.6, "slice": 0.5, "labels": 0.5}
LIBRARIES = ("edgefirst-decoder", "numba", "numpy", "onnxruntime", "torch", "ultralytics")

SECONDS_PER_TURN = 0.08
FEWEST_ROUNDS = 3

REFERENCE_TOLERANCE = 2 * np.finfo(np.float32).eps
"""Relative. Rule 23 allows one step for the last bit of `exp`, and restoring may round it to another."""
PIXEL_TOLERANCE = 0.01
SCORE_TOLERANCE = 1e-4
UNMATCHED_SHARE = 0.01
"""Of a row's detections. A peer's rounding, or its order among equal scores, may change a few."""
UNEQUAL_PIXEL_SHARE = 0.001
"""Of the pixels that our masks set."""


class Contender(NamedTuple):
    call: Callable
    inputs: list
    """The call's one argument, for each picture."""

    def answers(self):
        return [self.call(each) for each in self.inputs]


class Contest(NamedTuple):
    """One row, its answers already checked."""

    ours: Contender
    on_tensors: Contender
    peer: Contender
    reading: Contender
    """Only reads the scores that decide which rows pass."""


class Row(NamedTuple):
    peer: str
    target: float | None
    contest: Callable[..., Contest]
    """Takes the folder of real heads, or None."""


def rows():
    """Name -> `Row`."""
    table = {}
    for order, conf in product(ORDERS, THRESHOLDS):
        contest = partial(on_maps, head_peers.edgefirst, "yolov8", "int8", ORDERS[order], conf)
        table[f"yolov8-int8-{order}-{conf}"] = Row("edgefirst-decoder", EDGEFIRST_TARGETS[conf], contest)
    for family, dtype, order, conf in product(["yolov8", "yolov5"], ["int8", "float32"], ORDERS, THRESHOLDS):
        name, target = f"{family}-{dtype}-{order}-{conf}", TARGETS["numpy-onnxruntime"]
        if name in table:  # Its target is against edgefirst-decoder, which is not always the faster peer.
            name, target = f"{name}-numpy", None
        contest = partial(on_maps, head_peers.numpy_onnxruntime, family, dtype, ORDERS[order], conf)
        table[name] = Row("numpy-onnxruntime", target, contest)
    table["masks-float32-first"] = Row("ultralytics", TARGETS["masks"], partial(masks, "float32", False))
    table["masks-int8-last"] = Row("ultralytics", None, partial(masks, "int8", True))
    for kind, contest in {"float16": float16, "per-class": per_class, "labels": with_labels}.items():
        for family, conf in product(["yolov5", "yolov8"], THRESHOLDS):
            table[f"{kind}-{family}-{conf}"] = Row("the plain call", TARGETS[kind], partial(contest, family, conf))
    for (kept, columns), conf in product([(85, 117), (25, 85)], THRESHOLDS):
        contest = partial(column_slice, kept, columns, conf)
        table[f"slice-{kept}-of-{columns}-{conf}"] = Row("the plain call", TARGETS["slice"], contest)
    return table


def on_maps(make_peer, family, dtype, channels_last, conf, data):
    maps = head_inputs.maps(family, dtype, channels_last, data)
    _, ours, on_tensors = _postprocessor(maps, conf, MAX_DET)
    peer = Contender(*make_peer(maps, conf, IOU_THRES, MAX_DET))
    if make_peer is head_peers.edgefirst:
        wanted = [_preferring_last_class(ours.call, outputs, channels_last) for outputs in maps.inputs]
    else:
        wanted = [(found.boxes, found.scores, found.classes) for [found] in ours.answers()]
    unmatched, total = sum(map(_unmatched, wanted, peer.answers())), sum(len(boxes) for boxes, _, _ in wanted)
    assert unmatched <= UNMATCHED_SHARE * total, f"the peer differs in {unmatched} of {total} detections"
    return Contest(ours, on_tensors, peer, _reading([_scores_in_maps(maps.head, each) for each in maps.inputs]))


def masks(dtype, channels_last, data):
    maps = head_inputs.segment_maps(dtype, channels_last, data)
    post, ours, on_tensors = _postprocessor(maps, THRESHOLDS[0], MASKS)
    peer = Contender(*head_peers.ultralytics_masks(maps, post))
    for outputs, arguments in zip(ours.inputs, peer.inputs, strict=True):
        [found] = ours.call(outputs)
        in_picture = (found.boxes[:, 2:] > found.boxes[:, :2]).all(axis=1).sum()
        assert in_picture == MASKS, f"only {in_picture} boxes lie in the picture"
        unequal = np.count_nonzero(found.masks != peer.call(arguments).numpy())
        assert unequal <= UNEQUAL_PIXEL_SHARE * found.masks.sum(), f"the peer differs in {unequal} pixels"
    return Contest(ours, on_tensors, peer, _reading([_scores_in_maps(maps.head, each) for each in maps.inputs]))


def float16(family, conf, data):
    halves = [prediction.astype(np.float16) for prediction in head_inputs.decoded(family, data)]
    return _against_plain(family, conf, halves, [half.astype(np.float32) for half in halves])


def per_class(family, conf, data):
    heads = head_inputs.decoded(family, data)
    return _against_plain(family, conf, heads, heads, conf_thres=head_inputs.class_thresholds(conf))


def with_labels(family, conf, data):
    heads = head_inputs.decoded(family, data)
    return _against_plain(family, conf, heads, heads, labels=head_inputs.labels())


def column_slice(kept, columns, conf, data):
    views = head_inputs.column_slices(kept, columns, data)
    return _against_plain("yolov5", conf, views, [view.copy() for view in views])


def _postprocessor(maps, conf, max_det):
    """A `Postprocessor`, and its checked contenders on arrays and on tensors."""
    make = partial(nmsref.Postprocessor, maps.head, conf, IOU_THRES, max_det=max_det)
    post, reference = make(), make(backend="reference")
    ours = Contender(lambda outputs: post(outputs, PICTURE), maps.inputs)
    on_tensors = ours._replace(inputs=[list(map(torch.from_numpy, outputs)) for outputs in maps.inputs])
    for outputs, tensors in zip(ours.inputs, on_tensors.inputs, strict=True):
        [wanted] = reference(outputs, PICTURE)
        for [found] in ours.call(outputs), ours.call(tensors):
            np.testing.assert_array_equal(found.rows, wanted.rows)
            np.testing.assert_array_equal(found.classes, wanted.classes)
            np.testing.assert_allclose(found.scores, wanted.scores, REFERENCE_TOLERANCE)
            np.testing.assert_allclose(found.boxes, wanted.boxes, 0, REFERENCE_TOLERANCE * max(PICTURE))
            assert wanted.masks is None or np.array_equal(found.masks, wanted.masks)
    return post, ours, on_tensors


def _against_plain(family, conf, heads, plain_heads, **options):
    """`non_max_suppression` on `heads` with `options`, against the same on `plain_heads` without."""
    plain = partial(nmsref.non_max_suppression, conf_thres=conf, iou_thres=IOU_THRES, max_det=MAX_DET, layout=family)
    ours, peer = Contender(partial(plain, **options), heads), Contender(plain, plain_heads)
    if "labels" in options:
        options["labels"] = list(map(torch.from_numpy, options["labels"]))
    on_tensors = Contender(partial(plain, **options), list(map(torch.from_numpy, heads)))
    for call, inputs in ours, on_tensors, peer:
        for prediction in inputs:
            np.testing.assert_array_equal(call(prediction)[0], call(prediction, backend="reference")[0])
    scores = [[prediction[..., 4] if family == "yolov5" else prediction[:, 4:]] for prediction in heads]
    return Contest(ours, on_tensors, peer, _reading(scores))


def _preferring_last_class(call, outputs, channels_last):
    """Our answer, had the last of a cell's equal best classes won and not the first: edgefirst-decoder's choice."""
    outputs = list(outputs)
    outputs[1::2] = [np.flip(scores, 3 if channels_last else 1).copy() for scores in outputs[1::2]]
    [found] = call(outputs)
    return found.boxes, found.scores, CLASSES - 1 - found.classes


def _unmatched(ours, theirs):
    """How many detections of either answer are not in the other."""
    (boxes, scores, classes), (their_boxes, their_scores, their_classes) = ours, theirs
    same = (np.abs(boxes[:, None] - their_boxes) <= PIXEL_TOLERANCE).all(axis=2)
    same &= np.isclose(scores[:, None], their_scores, SCORE_TOLERANCE, 0) & (classes[:, None] == their_classes)
    return np.count_nonzero(~same.any(axis=1)) + np.count_nonzero(~same.any(axis=0))


def _scores_in_maps(head, outputs):
    """Views of YOLOv8's class scores, or of YOLOv5's objectness."""
    if head.layout == "yolov8-maps":
        return outputs[1 :: 3 if head.task == "segment" else 2]
    objectness = slice(4, None, 5 + CLASSES)
    return [output[..., objectness] if head.channels_last else output[:, objectness] for output in outputs]


def _reading(scores):
    # NumPy compares float16 in software. As scores are not negative, their bits have the same order.
    scores = [[part.view(np.int16) if part.dtype == np.float16 else part for part in parts] for parts in scores]
    return Contender(lambda parts: [part.max() for part in parts], scores)


def median_seconds(contender):
    """Per call. A round is one call on each input."""
    rounds, stop = [], time.perf_counter() + SECONDS_PER_TURN
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < stop:
        start = time.perf_counter()
        for each in contender.inputs:
            contender.call(each)
        rounds.append(time.perf_counter() - start)
    return statistics.median(rounds) / len(contender.inputs)


def measure(contest):
    """Microseconds per call for each field of `contest`. They take turns, and each one's best median counts."""
    passes = np.array([[median_seconds(contender) for contender in contest] for _ in range(PASSES)])
    return dict(zip(contest._fields, (passes.min(axis=0) * 1e6).round(2).tolist(), strict=True))


def markdown(table, microseconds):
    lines = []
    for name, times in microseconds.items():
        peer, target, _ = table[name]
        ratio = times["peer"] / times["ours"]
        goal = "" if target is None else f"{target}x (missed)" if ratio < target else f"{target}x"
        shown = {contender: duration(each / 1e6) for contender, each in times.items()}
        lines.append(
            [name, peer, shown["ours"], shown["peer"], f"{ratio:.2f}x", goal, shown["on_tensors"], shown["reading"]]
        )
    titles = ["work", "against", "nmsref", "peer", "ratio", "target", "on tensors", "reading the scores"]
    return markdown_table(titles, lines, left=2)


def record(text, microseconds, data):
    host = machine.describe()
    libraries = {name: version(name) for name in LIBRARIES}
    results = {
        "version": 1,
        "machine": f"{host['cpu']}, {host['cores']} cores, Python {host['python']}",
        "libraries": libraries,
        "inputs": "real" if data else "synthetic",
        "microseconds": microseconds,
    }
    (HERE / "results" / "heads.json").write_text(json.dumps(results, indent=1) + "\n")
    versions = ", ".join(f"{name} {number}" for name, number in libraries.items())
    footer = f"Measured with {results['inputs']} heads on {results['machine']}; {versions}."
    splice(HERE.parent / "docs" / "speed.md", "heads", f"{text}\n\n{footer}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default_data = os.environ.get("NMSREF_DATA") or None
    parser.add_argument("--data", type=Path, default=default_data, metavar="FOLDER", help="see docs/development.md")
    parser.add_argument("patterns", nargs="*", metavar="NAME_PATTERN", help="part of a row's name; * and ? are wild")
    arguments, table = parser.parse_args(), rows()

    def matching(pattern):
        return [name for name in table if fnmatch(name, f"*{pattern}*")]

    if unknown := [pattern for pattern in arguments.patterns if not matching(pattern)]:
        parser.error(f"no row matches {', '.join(unknown)}; the rows are {', '.join(table)}")
    microseconds = {}
    for name in dict.fromkeys(name for pattern in arguments.patterns or ["*"] for name in matching(pattern)):
        try:
            microseconds[name] = measure(table[name].contest(arguments.data))
        except AssertionError as error:
            error.add_note(f"in the row {name}")
            raise
    text = markdown(table, microseconds)
    print(text)
    if not arguments.patterns:
        record(text, microseconds, arguments.data)


if __name__ == "__main__":
    main()
