"""`Postprocessor` on every backend against the reference, for every layout, type, channel order and task."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
import raw_heads
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, dtypes, fields

import nmsref
from nmsref import arrays, backends
from nmsref.heads.layouts import LAYOUTS
from nmsref.heads.resize import RESIZES
from nmsref.options import complete, resolve_for_head

SMALL_ROWS, FULL_ROWS = 756, 25_200
seeds = st.integers(0, 2**32 - 1)


def stored_types(backend, layout):
    """The types that outputs can have here."""
    absent = set()
    if not find_spec("torch"):
        absent.add("bfloat16")
    if LAYOUTS[layout].on_grid or "float64" not in dtypes(backend):
        absent.add("float64")
    return [dtype for dtype in raw_heads.DTYPES if dtype not in absent]


def lacking(backend, raw, conf_thres=0.25, iou_thres=0.45, resize=None, **options):
    """The features that this call needs and the backend has not."""
    reading = raw.head.read([output.shape for output in raw.outputs], list(map(arrays.dtype_name, raw.outputs)))
    resolved = complete(resolve_for_head(raw.head, conf_thres, iou_thres, options), reading)
    return sorted(set(resolved.features) - set(backends.load(backend).features))


@cache
def kinds(backend, *, tasks=("detect", "segment", "pose", "obb"), suppressed=False):
    """The layouts and tasks that the backend has the features for."""
    return st.sampled_from(
        [
            (layout, task)
            for layout, task in raw_heads.KINDS
            if task in tasks
            and not (suppressed and LAYOUTS[layout].finished)
            and not lacking(backend, raw_heads.build(layout, task))
        ]
    )


def needs(backend, feature):
    if feature not in backends.load(backend).features:
        pytest.skip(f"{backend} lacks {feature}")


def draw_raw(draws, backend, max_boxes, kind):
    layout, task = draws.draw(kind)
    return raw_heads.build(
        layout,
        task,
        draws.draw(st.sampled_from(stored_types(backend, layout))),
        channels_last=draws.draw(st.booleans()),
        size=draws.draw(st.sampled_from([raw_heads.TINY, raw_heads.SMALL][: 1 + (max_boxes >= SMALL_ROWS)])),
        images=draws.draw(st.integers(1, 2)),
        seed=draws.draw(seeds),
    )


def image_sizes(raw):
    """None, one size or `Frame`, or one for each image. They are near the input's size, so that masks stay small."""
    height, width = raw.head.input_size
    size = st.tuples(st.integers(1, height * 3 // 2), st.integers(1, width * 3 // 2))
    gain, pad = st.sampled_from([0.7, 1.0, 1.25]), st.sampled_from([-3.0, 0.0, 2.5, 8.0])
    frame = st.builds(lambda size, *rest: nmsref.Frame(*size, *rest), size, gain, gain, pad, pad)
    images = len(raw.outputs[0])
    return st.none() | size | frame | st.lists(size | frame, min_size=images, max_size=images)


def common_options(raw):
    """What any head takes."""
    return st.fixed_dictionaries(
        {
            "conf_thres": st.sampled_from([0.25, 0.02, 0.6]),
            "iou_thres": st.sampled_from([0.4517, 0.7019, 0.1013]),
            "max_det": st.sampled_from([20, 3]),
            "resize": st.sampled_from([each for each in RESIZES if (raw.head.task, each) != ("obb", "stretch")]),
        },
        optional={
            "classes": st.sampled_from([[0, 2], [1], []]),
            "max_nms": st.sampled_from([5, 40]),
            "profile": st.sampled_from(["yolov5-7", "ultralytics"]),
        },
    )


def assert_as_the_reference(backend, raw, image_size=None, **options):
    """Both calls, bit for bit. (The last bit of `exp` may show in one value of about 500 million: rule 23.)"""
    wanted = raw_heads.expected(raw, image_size, **options)
    post = nmsref.Postprocessor(raw.head, backend=backend, **options)
    for found, (detections, _) in zip(post(raw.outputs, image_size), wanted, strict=True):
        for name, actual, right in zip(vars(found), fields(found), fields(detections), strict=True):
            assert (actual is None) == (right is None), name
            if right is not None:
                assert type(actual) is type(raw.outputs[0]), name
                assert_same(arrays.to_numpy(actual), right)

    padded, counts = map(arrays.to_numpy, post.padded(raw.outputs, image_size))
    assert_same(counts, np.array([len(table) for _, table in wanted], np.int64))
    for slots, (_, table) in zip(padded, wanted, strict=True):
        assert_same(slots, np.pad(table, [(0, options["max_det"] - len(table)), (0, 0)]))
    return [detections for detections, _ in wanted]


@pytest.mark.parametrize(("layout", "task"), raw_heads.KINDS)
def test_every_layout_and_task(backend, max_boxes, layout, task):
    """Every type in both channel orders; but an emulated backend gets one pair, which differs from kind to kind."""
    if lacks := lacking(backend, raw_heads.build(layout, task)):
        pytest.skip(f"{backend} lacks {lacks[0]}")
    pairs = [(dtype, channels_last) for channels_last in (False, True) for dtype in stored_types(backend, layout)]
    if max_boxes < SMALL_ROWS:
        pairs = [pairs[raw_heads.KINDS.index((layout, task)) % len(pairs)]]
    for seed, (dtype, channels_last) in enumerate(pairs):
        raw = raw_heads.build(layout, task, dtype, channels_last=channels_last, seed=seed)
        [found] = assert_as_the_reference(backend, raw, (27, 50), max_det=10)
        assert len(found.rows) > 0


@given(st.data())
def test_any_head(backend, max_boxes, draws):
    raw = draw_raw(draws, backend, max_boxes, kinds(backend))
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **draws.draw(common_options(raw)))


@given(st.data())
def test_masks(backend, max_boxes, draws):
    raw = draw_raw(draws, backend, max_boxes, kinds(backend, tasks=("segment",)))
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **draws.draw(common_options(raw)))


@given(st.data(), st.booleans(), st.booleans())
def test_multi_label_and_agnostic(backend, max_boxes, draws, multi_label, agnostic):
    raw = draw_raw(draws, backend, max_boxes, kinds(backend, suppressed=True))
    options = draws.draw(common_options(raw)) | {"multi_label": multi_label or not agnostic, "agnostic": agnostic}
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **options)


@given(st.data(), seeds)
def test_thresholds_by_class(backend, max_boxes, draws, seed):
    needs(backend, "class_thres")
    raw = draw_raw(draws, backend, max_boxes, kinds(backend))
    options = draws.draw(common_options(raw))
    options["conf_thres"] = np.random.default_rng(seed).choice([0.05, 0.4, 0.8], raw.head.num_classes)
    options["multi_label"] = raw.head.layout != "end2end" and draws.draw(st.booleans())
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **options)


@given(st.data(), st.sampled_from([[[0, 1]], [[2, 0]], [[0, 1, 2]]]), st.booleans())
def test_groups_of_classes(backend, max_boxes, draws, groups, multi_label):
    needs(backend, "class_groups")
    raw = draw_raw(draws, backend, max_boxes, kinds(backend, suppressed=True))
    options = draws.draw(common_options(raw)) | {"class_groups": groups, "multi_label": multi_label}
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **options)


@given(st.data())
def test_a_threshold_at_a_score_and_just_under_it(backend, max_boxes, draws):
    """A shortcut that compares raw codes or logits must draw the line where the decoded scores do."""
    raw = draw_raw(draws, backend, max_boxes, kinds(backend, tasks=("detect",)))
    scores = raw_heads.expected(raw, conf_thres=0.02, iou_thres=1.0)[0][0].scores
    score = draws.draw(st.sampled_from([*scores[scores <= 1][:20], np.float32(0.5)]))
    for threshold in (score, np.nextafter(score, score.dtype.type(0))):
        assert_as_the_reference(backend, raw, conf_thres=float(threshold), iou_thres=1.0, max_det=20)


@given(st.data(), seeds)
def test_values_that_are_not_finite(backend, max_boxes, draws, seed):
    layout, task = draws.draw(kinds(backend, tasks=("detect", "pose"), suppressed=True))
    raw, rng = raw_heads.build(layout, task, seed=seed), np.random.default_rng(seed)
    for output in raw.outputs:
        spoilt = rng.random(output.shape) < 0.05
        output[spoilt] = rng.choice([np.nan, np.inf, -np.inf, 200, -200], spoilt.sum())
    options = draws.draw(common_options(raw)) | {"multi_label": draws.draw(st.booleans()), "check_head": False}
    assert_as_the_reference(backend, raw, draws.draw(image_sizes(raw)), **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "conf_thres"), [("float32", 0.25), ("int8", 0.001)])
def test_full_size(backend, max_boxes, layout, dtype, conf_thres):
    if max_boxes < FULL_ROWS:
        pytest.skip("too large")
    task = "segment" if "segment" in LAYOUTS[layout].tasks and conf_thres == 0.25 else "detect"
    raw = raw_heads.build(layout, task, dtype, size=raw_heads.FULL, images=2)
    if lacks := lacking(backend, raw):
        pytest.skip(f"{backend} lacks {lacks[0]}")
    found = assert_as_the_reference(backend, raw, [(1080, 1920), (333, 500)], conf_thres=conf_thres, max_det=40)
    assert min(len(each.rows) for each in found) >= 10


@pytest.mark.parametrize("layout", ["yolov5", "yolov5-maps"])
@pytest.mark.parametrize(("images", "conf_thres"), [(0, 0.25), (2, 1.0)])
def test_nothing_to_find(backend, layout, images, conf_thres):
    for task in ("segment", "pose"):
        raw = raw_heads.build(layout, task, images=images, logits=False)
        found = assert_as_the_reference(backend, raw, (20, 30), conf_thres=conf_thres, max_det=4)
        assert [len(each.rows) for each in found] == [0] * images
