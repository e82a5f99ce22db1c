"""The judge: it accepts exactly the right answers, and says what is wrong with the others."""

import re
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nmsref
from nmsref import files, reference, scenes
from nmsref.conformance import strategies, user_data
from nmsref.conformance.builder import Builder, Row, cell, shifted
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.judge import judge
from nmsref.conformance.pairs import touching
from nmsref.options import Options, resolve


def box_case(boxes, scores, classes=0, **options):
    table = np.column_stack([boxes, scores, np.broadcast_to(classes, len(scores))]).astype(np.float32)
    return Case("test", 10, "", table[None], Options(**options), "boxes")


def verdict(case, output):
    return judge(case, Answer([np.array(output, np.float64)])).verdict


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3), st.integers(0, 1)), min_size=1, max_size=4),
    st.none() | st.integers(0, 4),
    st.none() | st.integers(0, 4),
)
def test_it_agrees_with_trying_every_tie_order(rows, max_det, max_nms):
    left, scores, classes = np.array(rows).T
    boxes = np.column_stack([left, 0 * left, left + 5, 0 * left + 1]).astype(np.float32)
    case = box_case(boxes, scores, classes, iou_thres=0.45, max_det=max_det, max_nms=max_nms)
    right = set()
    for order in map(np.array, permutations(range(len(rows)))):
        if (np.diff(scores[order]) <= 0).all():
            ranked = order[:max_nms]
            right.add(tuple(ranked[reference.suppress(boxes[ranked], classes[ranked], 0.45, max_det)]))
    for length in range(len(rows) + 1):
        for output in permutations(range(len(rows)), length):
            assert (verdict(case, output) in ("exact", "valid")) == (output in right), output


@given(strategies.calls([1, 7, 33, 200]))
def test_the_reference_is_exact(call):
    prediction, options = call
    labels = options.pop("labels", None)
    outputs = nmsref.non_max_suppression(prediction, labels=labels, backend="reference", **options)
    resolved = resolve(prediction.shape, **options)
    if resolved.layout == "yolov8":
        prediction, resolved = prediction.mT, resolved._replace(layout="yolov8-rows")
    case = Case("test", 10, "", prediction, resolved, labels=labels)
    assert judge(case, Answer([each.astype(np.float64) for each in outputs])).verdict == "exact"


@given(strategies.many_boxes([0, 5, 600]))
def test_touching_finds_every_pair(drawn):
    a, b = drawn.boxes[::2], drawn.boxes
    wanted = ((a[:, None, :2] <= b[:, 2:]) & (b[:, :2] <= a[:, None, 2:])).all(axis=2)
    with np.errstate(all="ignore"):
        found = [pair for i, j in touching(a, b) for pair in zip(i, j, strict=True)]
    assert sorted(found) == list(zip(*np.nonzero(wanted), strict=True))


def test_the_band_follows_the_size_of_the_coordinates():
    def dropping_the_second(origin):
        box = (origin, 0, origin + 10, 10)
        return verdict(box_case([box, shifted(box, 0.4495)], [2, 1]), [0])

    assert (dropping_the_second(0), dropping_the_second(30_000)) == ("wrong", "valid")


@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        (lambda rows: rows[:1], 10, "row 2 .* is missing"),
        (lambda rows: rows[::-1], 8, "row 2 .* is returned before row 0"),
        (lambda rows: rows[[0, 0, 1]], 6, "more than once"),
        (lambda rows: rows * [1, 1, 1, 1, 0.5, 1], 4, "is row 0, whose score is"),
        (lambda rows: rows + np.array([3, 0, 0, 0, 0, 0]), 5, "whose corners are"),
        (lambda rows: rows + np.array([0, 0, 0, 0, 0, 1]), 6, "is not a candidate"),
    ],
)
def test_it_names_the_rule_and_the_rows(change, rule, words):
    builder = Builder(Setup())
    builder.add("test", 10, "", builder.ranked([cell(0), shifted(cell(0), 0.9), cell(5)]))
    [case] = builder.cases
    right = reference.detect(case.table[0], case.options)[0].astype(np.float64)
    judgement = judge(case, Answer([change(right)]))
    assert (judgement.verdict, judgement.rule) == ("wrong", rule)
    assert re.search(words, judgement.why)


def test_output_too_coarse_to_match_is_inconclusive():
    builder = Builder(Setup())
    rows = [Row((0.1, 0.1, 0.2, 0.2), 0.9004), Row((0.3, 0.3, 0.4, 0.4), 0.9003), Row((0.1, 0.1, 0.2, 0.21), 0.9002)]
    builder.add("test", 10, "", rows, role="scene")
    judgement = judge(builder.cases[0], Answer([np.array([[0, 0, 0, 0, 0.9, 0]])]))
    assert judgement.verdict == "inconclusive"
    assert "save more digits" in judgement.why


def test_50000_candidates():
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 50_000)
    case, kept = box_case(boxes, scores), nmsref.nms(boxes, scores, 0.45)
    assert (verdict(case, kept), verdict(case, np.delete(kept, 4000))) == ("exact", "wrong")


def in_float64(image, options):
    return reference.detect(image.astype(np.float64), options)[0]


def backwards(image, options):
    """The other tie order, among rows and among classes."""
    first, count = options.first_class_column, options.head_size(image.shape)[1]
    flipped = image[::-1].copy()
    flipped[:, first : first + count] = flipped[:, first : first + count][:, ::-1]
    rows = reference.detect(flipped, options)[0]
    rows[:, 5] = count - 1 - rows[:, 5]
    return rows


def shuffled(image, options):
    return reference.detect(np.random.default_rng(0).permutation(image), options)[0]


def normalised(image, options):
    scaled = image.copy()
    scaled[:, :4] /= 640
    rows = reference.detect(scaled, options)[0]
    rows[:, :4] *= 640
    return rows


def with_offsets(image, options):
    return reference.detect(image, options._replace(class_offset=7680))[0]


def truncated(image, options):
    rows = shuffled(image, options)
    rows[:, :4] = np.trunc(rows[:, :4])
    return rows


def printed(image, options):
    rows = in_float64(image, options)
    rows[:, :4], rows[:, 4] = rows[:, :4].round(1), rows[:, 4].round(3)
    return rows


@pytest.mark.parametrize("port", [in_float64, backwards, shuffled, normalised, with_offsets, truncated, printed])
@pytest.mark.parametrize(
    "declared",
    [{}, {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True, "max_det": 300}],
    ids=["photo", "validation"],
)
def test_no_false_alarm_on_real_heads(request, port, declared):
    folder = request.config.getoption("data")
    for path in sorted((folder / "heads").glob("yolo*.npz")) if folder else [files.SAMPLES / "astronaut.npz"]:
        layout, nm = "yolov8" if path.name.startswith(("yolov8", "yolo11")) else "yolov5", 51 * ("pose" in path.name)
        [case] = user_data.cases_from(path, Setup(supports=("nm",), layout=layout, **declared), layout, nm)
        judgement = judge(case, Answer([port(case.table[0], case.options).astype(np.float64)]))
        assert judgement.verdict in ("exact", "valid"), (path.name, judgement)
