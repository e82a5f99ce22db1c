"""The judge: it accepts exactly the right answers, and says what is wrong with the others."""

import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import strategies
from hypothesis import given, settings
from hypothesis import strategies as st

import nmsref
from nmsref import reference, scenes
from nmsref.check import suite
from nmsref.check.cases import scenes as drawn
from nmsref.check.cases import user_data
from nmsref.check.cases.builder import Builder, Row, cell, shifted
from nmsref.check.cases.case import Case, Role
from nmsref.check.judge import judge, pairs
from nmsref.check.judge.overlaps import find_overlaps
from nmsref.check.judge.pairs import touching
from nmsref.check.judge.pool import gather
from nmsref.check.setup import Setup
from nmsref.io.tensors import SAMPLES
from nmsref.options import Options, resolve
from nmsref.ports.answer import Answer
from nmsref.ports.levels import BOXES


def box_case(boxes, scores, classes=0, **options):
    table = np.column_stack([boxes, scores, np.broadcast_to(classes, len(scores))]).astype(np.float32)
    return Case("test", 10, "", table[None], Options(**options), Setup(BOXES))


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


@pytest.mark.parametrize("arrangement", scenes.ARRANGEMENTS)
@pytest.mark.parametrize("options", [{}, {"agnostic": True}, {"class_offset": 7680}])
@np.errstate(all="ignore")
def test_no_overlap_is_passed_over(arrangement, options):
    rng = np.random.default_rng(0)
    boxes = scenes.ARRANGEMENTS[arrangement](rng, 150)
    table = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], rng.random((150, 3))])
    for threshold in (0, 0.1, 0.45, 0.8):
        resolved = Options(0.2, threshold, layout="yolov8-rows", multi_label=True, **options)
        pool = gather(Case("test", 10, "", table[None].astype(np.float32), resolved), 0)
        corners, groups = reference.separate_classes(reference.Candidates(*pool[:5]), resolved)
        order = reference.order(pool.scores)
        kept = order[reference.suppress(corners[order], groups[order], threshold)]
        ious = reference.iou(corners[kept].T[:, :, None], corners).astype(np.float64)
        beats = (ious > threshold) & (groups[kept, None] == groups)
        found = find_overlaps(resolved, pool, kept, None)
        assert found.clash is None
        np.testing.assert_array_equal(found.first_beater, np.where(beats.any(axis=0), beats.argmax(axis=0), len(kept)))


def test_the_judges_work_does_not_grow_with_the_classes(monkeypatch):
    """A box that is a candidate in 40 classes is measured against its neighbours once."""
    rng, compared = np.random.default_rng(0), []
    table = np.hstack([rng.uniform(0, 640, (1500, 2)), rng.uniform(10, 200, (1500, 2)), rng.random((1500, 40))])
    touch = pairs._touch
    monkeypatch.setattr(pairs, "_touch", lambda a, b: compared.append((found := touch(a, b)).size) or found)
    work = []
    for columns in (5, 44):
        head = table[None, :, :columns].astype(np.float32)
        [rows] = nmsref.non_max_suppression(head, 0.001, 0.6, multi_label=True, layout="yolov8-rows")
        rows[:, :4] = rows[:, :4].round(1)
        case = Case("test", 10, "", head, Options(0.001, 0.6, multi_label=True, layout="yolov8-rows"))
        assert verdict(case, rows) == "valid"
        work.append(sum(compared))
        compared.clear()
    assert work[1] < 2 * work[0]


def test_a_class_has_only_its_own_offsets_rounding():
    """In class 79 an offset blurs corners by 1/32 pixel. That excuses nothing in class 0, on the same two rows."""
    builder, box = Builder(Setup(multi_label=True)), (10, 10, 30, 30)
    builder.add("test", [Row(box, 0.9, others={79: 0.8}), Row(shifted(box, 0.449), 0.7, others={79: 0.6})])
    [case] = builder.cases
    right = reference.detect(case.table[0], case.options)[0]
    assert (verdict(case, right[[0, 1, 2]]), verdict(case, right[[0, 1, 3]])) == ("valid", "wrong")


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
        (lambda rows: rows + np.array([0, 0, 0, 0, 0, 1]), 6, "is row 0, whose class is 0"),
        (lambda rows: rows * [2, 2, 2, 2, 0.5, 1], 6, "is not a candidate"),
    ],
)
def test_it_names_the_rule_and_the_rows(change, rule, words):
    builder = Builder(Setup())
    builder.add("test", builder.ranked([cell(0), shifted(cell(0), 0.9), cell(5)]))
    [case] = builder.cases
    right = reference.detect(case.table[0], case.options)[0].astype(np.float64)
    judgement = judge(case, Answer([change(right)]))
    assert (judgement.verdict, judgement.rule) == ("wrong", rule)
    assert re.search(words, judgement.why)


def test_output_too_coarse_to_match_is_inconclusive():
    builder = Builder(Setup())
    rows = [Row((0.1, 0.1, 0.2, 0.2), 0.9004), Row((0.3, 0.3, 0.4, 0.4), 0.9003), Row((0.1, 0.1, 0.2, 0.21), 0.9002)]
    builder.add("test", rows, role=Role.SCENE)
    judgement = judge(builder.cases[0], Answer([np.array([[0, 0, 0, 0, 0.9, 0]])]))
    assert judgement.verdict == "inconclusive"
    assert "save more digits" in judgement.in_full


def scene(scale=1.0, count=60, **fields):
    """A case like a user's, and its right output."""
    rng, builder = np.random.default_rng(0), Builder(Setup(**fields))
    builder.add("test", drawn.scene(builder, rng, scenes.clustered_boxes(rng, count, 4)[0] * scale, 3))
    case = replace(builder.cases[0], role=Role.SCENE, required=True)
    return case, reference.detect(case.table[0], case.options)[0].astype(np.float64)


def with_precision(case, step):
    return replace(case, setup=Setup.as_stated(precision=step))


def with_boxes(rows, change):
    return np.hstack([np.float32(change(rows[:, :4])), rows[:, 4:]])


def as_rect(near, size):
    return lambda b: np.hstack([near(b[:, :2]), near(b[:, :2]) + size(b[:, 2:] - b[:, :2])])


def from_whole_centres(boxes, whole=np.trunc):
    """As the Python samples for Darknet do."""
    centre, size = whole((boxes[:, :2] + boxes[:, 2:]) / 2), whole(boxes[:, 2:] - boxes[:, :2])
    return np.hstack([np.trunc(centre - size / 2), np.trunc(centre - size / 2) + size])


def in_half_precision(boxes):
    centre, size = np.float16((boxes[:, :2] + boxes[:, 2:]) / 2), np.float16(boxes[:, 2:] - boxes[:, :2])
    return np.hstack([centre - size / 2, centre + size / 2])


WHOLE_PIXELS = {
    "round": np.round,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "add a half": lambda b: np.trunc(b + 0.5),
    "outwards": lambda b: np.hstack([np.floor(b[:, :2]), np.ceil(b[:, 2:])]),
    "rect": as_rect(np.trunc, np.trunc),
    "rounded rect": as_rect(np.round, np.round),
    "covering rect": as_rect(np.floor, np.ceil),
    "centres": from_whole_centres,
    "centres and halves": lambda b: (
        np.tile(np.trunc((b[:, :2] + b[:, 2:]) / 2), 2)
        + np.tile(np.trunc(b[:, 2:] - b[:, :2]), 2) * [-0.5, -0.5, 0.5, 0.5]
    ),
    "rounded centres": lambda b: from_whole_centres(b, np.round),
}


@pytest.mark.parametrize("change", [*WHOLE_PIXELS.values(), np.float16, in_half_precision, lambda b: b.round(2)])
@pytest.mark.parametrize("scale", [1, 5])
def test_rounded_boxes_are_valid(change, scale):
    case, right = scene(scale)
    assert judge(case, Answer([with_boxes(right, change)]))[:2] == ("valid", "rounded-output")


@pytest.mark.parametrize("moved", [[1, 1, 1, 1], [-1, -1, -1, -1], [1, 0, 1, 0], [0, 0, 1, 1], [0, 0, -1, -1]])
@pytest.mark.parametrize(("decimals", "precision"), [(0, 0), (0, 1), (1, 0)])
def test_rounded_and_then_moved_is_wrong(moved, decimals, precision):
    case, right = scene()
    rows = with_boxes(right, lambda b: b.round(decimals) + np.array(moved) / 10**decimals)
    judgement = judge(with_precision(case, precision), Answer([rows]))
    assert (judgement.verdict, judgement.rule) == ("wrong", 5)
    assert "whose corners are" in judgement.why


@pytest.mark.parametrize(
    ("box", "moved", "wanted"),
    [
        ((10, 10, 50, 50), 1, "wrong"),
        ((10, 20, 50, 80), -1, "wrong"),
        ((10, 20, 50, 80), [0, -1, 0, 0], "valid"),
        ((-5, -10, 35, 60), 1, "valid"),  # A corner from (int)(x + 0.5), and its size.
        ((100, 120, 201, 221), -1, "valid"),  # A whole centre, less half an odd size.
    ],
)
def test_whole_corners_moved_by_one(box, moved, wanted):
    """One may have been computed as 19.999998 and cut down, but not all four."""
    builder = Builder(Setup())
    builder.add("test", [Row(box, 0.9)])
    right = reference.detect(builder.cases[0].table[0], builder.cases[0].options)[0]
    assert verdict(builder.cases[0], with_boxes(right, lambda b: b + moved)) == wanted


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (np.zeros_like, "inconclusive"),
        (np.round, "inconclusive"),
        (lambda b: b.round(1), "inconclusive"),
        (lambda b: b.round(3), "valid"),
        (np.float16, "valid"),
        (lambda b: 0 * b + 2, "wrong"),
    ],
)
def test_rounding_on_coordinates_from_0_to_1(change, wanted):
    case, right = scene(1 / 640)
    assert verdict(case, with_boxes(right, change)) == wanted


@pytest.mark.parametrize(("box", "decimals"), [((0.12, 0.13, 0.87, 0.92), 1), ((500.2, 300.3, 501.9, 302.4), 0)])
def test_too_coarse_for_the_picture_or_for_the_box(box, decimals):
    builder = Builder(Setup())
    builder.add("test", [Row(box, 0.9)])
    rows = [[*np.round(box, decimals), 0.9, 0]]
    case = builder.cases[0]
    assert (verdict(case, rows), verdict(replace(case, required=True), rows)) == ("valid", "inconclusive")


def test_one_rounding_must_explain_every_box():
    builder = Builder(Setup())
    builder.add("test", [Row((10.2, 10.2, 50.2, 50.2), 0.9), Row((110.7, 10.7, 150.6, 50.6), 0.8)])
    up, as_a_rect = [[11, 11, 51, 51, 0.9, 0], [111, 11, 151, 51, 0.8, 0]], [110, 10, 149, 49, 0.8, 0]
    outputs = [up, [[10, 10, 50, 50, 0.9, 0], as_a_rect], [up[0], as_a_rect]]
    assert [verdict(builder.cases[0], rows) for rows in outputs] == ["valid", "valid", "wrong"]


def test_twins_that_both_survive_are_two_rows():
    builder = Builder(Setup(iou_thres=1.0))
    builder.add("test", [Row(cell(3), 0.9)] * 3)
    [case] = builder.cases
    right = reference.detect(case.table[0], case.options)[0]
    assert (verdict(case, right), verdict(case, with_boxes(right, np.round))) == ("exact", "valid")


@pytest.mark.parametrize("style", ["{:f}", "{:g}", "{:.4g}", "{:.3f}", "{:e}", "half"])
@pytest.mark.parametrize("conf_thres", [0.25, 0.001])
def test_every_case_is_right_however_it_is_printed(style, conf_thres):
    for case in suite.build(Setup(conf_thres=conf_thres)):
        if not case.lacks and case.size <= 1500 and case.role != "advisory":
            [rows] = nmsref.non_max_suppression(case.table, conf_thres, layout="yolov5")
            texts = [str(np.float16(value)) if style == "half" else style.format(value) for value in rows.ravel()]
            judgement = judge(case, Answer([np.float32(texts).reshape(-1, 6).astype(np.float64)]))
            assert judgement.verdict in ("exact", "valid"), (case.id, judgement)


@pytest.mark.parametrize("change", [lambda rows: rows * [1, 1, 1, 1, -1], lambda rows: rows[:, [0, 1, 3, 2, 4]]])
def test_a_case_shows_which_way_boxes_turn(change):
    [case] = [each for each in VARIANTS if each.id == "variants/rotated-in-line"]
    boxes, scores = case.table[0, :2, [0, 1, 2, 3, -1]].T, case.table[0, :2, 4]
    assert [len(nmsref.nms_rotated(each, scores, 0.45)) for each in (boxes, change(boxes))] == [1, 2]


def test_look_alikes_that_were_paired_badly_are_not_called_repeats():
    builder, boxes = Builder(Setup()), np.array([[1.5, -1, 2.5, 0.5], [2.25, 0.75, 3.25, 2.25], [2.5, 0.75, 2.75, 1.5]])
    builder.add("test", [Row(box, 0.9, objectness=1) for box in boxes], role=Role.SCENE)
    rows = np.hstack([WHOLE_PIXELS["rect"](boxes), [[0.9, 0]] * 3])
    assert verdict(builder.cases[0], rows) in ("valid", "inconclusive")


def test_a_declared_step_need_not_start_at_zero():
    case, right = scene()
    rows = with_boxes(right, lambda b: np.round((b - 0.37) / 2.7) * 2.7 + 0.37)
    assert [verdict(with_precision(case, step), rows) for step in (0, 2.7, 100)] == ["wrong", "valid", "inconclusive"]


def test_nan_is_not_zero():
    builder = Builder(Setup())
    builder.add("test", [Row((0, 20, 50, 80), 0.9)])
    assert verdict(builder.cases[0], [[np.nan, 20, 50, 80, 0.9, 0]]) == "wrong"


VARIANT_OPTIONS = (
    "overlap",
    "rotated",
    "soft",
    "class_thres",
    "class_groups",
    "merge",
    "nm",
    "conf_thres",
    "iou_thres",
)
VARIANTS = [
    each
    for each in suite.build(Setup(supports=VARIANT_OPTIONS))
    if (each.options.features or each.options.merge) and each.id.startswith(("variants/", "options/"))
]


@pytest.mark.parametrize("case", VARIANTS, ids=lambda case: case.id)
def test_each_column_of_a_variant_has_its_own_tolerance(case):
    right = reference.detect(case.table[0], case.options)[0].astype(np.float64)
    assert verdict(case, right) == "exact"
    changes = [("box", np.s_[:4], 1), ("box", np.s_[:4], -1), ("box", 2, 0.3), ("score", 4, -0.05), ("class", 5, 1)]
    for part, columns, step in changes + [("angle", 6, -0.05)] * case.options.rotated:
        rows = right.copy()
        rows[:, columns] += step
        judgement = judge(case, Answer([rows]))
        assert judgement.verdict == "wrong"
        assert f"has the wrong {part}" in judgement.why
    rounded = np.hstack([right[:, :4].round(), right[:, 4:].round(3)])
    assert judge(case, Answer([rounded]))[:2] == ("valid", "rounded-output")
    assert verdict(case, with_boxes(right, lambda b: np.nextafter(np.float32(b), np.float32(0)))) == (
        "exact" if case.options.merge else "valid"
    )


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
    for path in sorted((folder / "heads").glob("yolo*.npz")) if folder else [SAMPLES / "astronaut.npz"]:
        layout, nm = "yolov8" if path.name.startswith(("yolov8", "yolo11")) else "yolov5", 51 * ("pose" in path.name)
        [case] = user_data.cases_from(path, "", Setup(supports=("nm",), layout=layout, **declared), layout, nm)
        judgement = judge(case, Answer([port(case.table[0], case.options).astype(np.float64)]))
        assert judgement.verdict in ("exact", "valid"), (path.name, judgement)
