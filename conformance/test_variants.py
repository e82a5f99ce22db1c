"""The variants: every backend against the reference, and the reference against other people's code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import generators, iou_thresholds
from support import assert_same, assert_same_results, box_inputs, calls, detect, expected

import nmsref
from nmsref import arrays, backends, reference, scenes
from nmsref.options import LAYOUTS, as_asked, resolve

measures = st.sampled_from(["diou", "ios"])
methods = st.sampled_from(["gaussian", "linear"])
# Rotated overlaps agree to about 1e-12, so these keep clear of the ratios that whole numbers give.
odd_thresholds = st.sampled_from([0.0, 0.1013, 0.4517, 0.7019, 1.0])


def needs(backend, feature):
    if feature not in backends.load(backend).features:
        pytest.skip(f"{backend} lacks {feature}")


@pytest.mark.parametrize("ids", [[0, 1, 2], [-5, 2**40, 7], [0.0, 1.0, 2.0]], ids=str)
def test_soft_and_rotated_suppression_within_classes(backend, ids):
    """The result is that of each class on its own, put in order."""
    needs(backend, "soft")
    rng = np.random.default_rng(0)
    boxes, scores = scenes.clustered_boxes(rng, 600)
    turned, classes = scenes.turned(rng, boxes), rng.choice(ids, len(scores))
    each_class = [np.flatnonzero(classes == cls) for cls in ids]

    wanted = np.concatenate([own[nmsref.nms_rotated(turned[own], scores[own], 0.3)] for own in each_class])
    kept = nmsref.nms_rotated(turned, scores, 0.3, idxs=classes, backend=backend)
    assert kept.tolist() == sorted(wanted, key=lambda index: (-scores[index], index))
    assert len(kept) > len(nmsref.nms_rotated(turned, scores, 0.3))

    wanted_scores = np.zeros_like(scores)
    for own in each_class:
        picked, decayed = nmsref.soft_nms(boxes[own], scores[own])
        wanted_scores[own[picked]] = decayed
    picked, decayed = nmsref.soft_nms(boxes, scores, idxs=classes.tolist(), backend=backend)
    assert sorted(picked) == np.flatnonzero(wanted_scores).tolist()
    np.testing.assert_allclose(decayed, wanted_scores[picked], rtol=1e-6)
    assert (np.diff(decayed) <= 0).all()


def test_class_ids_that_do_not_fit_the_boxes():
    with pytest.raises(ValueError, match="idxs must have shape"):
        nmsref.nms_rotated(np.ones((2, 5)), np.ones(2), 0.5, idxs=[0])
    with pytest.raises(ValueError, match="idxs must hold whole numbers"):
        nmsref.soft_nms(np.ones((2, 4)), np.ones(2), idxs=[0, 0.5])


def test_a_backend_that_lacks_a_variant_says_so(backend):
    prediction = np.ones((1, 2, 8), np.float32)
    asking = {"overlap": {"overlap": "ios"}, "rotated": {"rotated": True}, "soft": {"soft": "linear"}}
    asking |= {"class_thres": {"conf_thres": {1: 0.5}}, "class_groups": {"class_groups": [[0, 1]]}}
    for feature, options in asking.items():
        if feature in backends.load(backend).features:
            assert len(detect(backend, prediction, **options)[0][0]) == 1
        else:
            with pytest.raises(nmsref.BackendError, match=f"lacks {as_asked(feature)}"):
                detect(backend, prediction, **options)


@given(st.data(), iou_thresholds, measures)
def test_overlap_on_boxes(backend, max_boxes, draws, threshold, overlap):
    needs(backend, "overlap")
    boxes, scores, classes = draws.draw(box_inputs(backend, max_boxes))
    wanted = reference.nms(boxes, scores, threshold, None, overlap)
    assert_same(nmsref.nms(boxes, scores, threshold, overlap=overlap, backend=backend), wanted)
    wanted = reference.nms(boxes, scores, threshold, classes, overlap)
    assert_same(nmsref.batched_nms(boxes, scores, classes, threshold, overlap=overlap, backend=backend), wanted)


@given(st.data(), measures)
def test_overlap_in_the_pipeline(backend, max_boxes, draws, overlap):
    needs(backend, "overlap")
    prediction, options = draws.draw(calls(backend, max_boxes))
    options["overlap"] = overlap
    assert_same_results(detect(backend, prediction, **options), expected(prediction, **options), options["merge"])


@given(st.data(), generators)
def test_thresholds_and_groups_by_class(backend, max_boxes, draws, rng):
    needs(backend, "class_groups")
    prediction, options = draws.draw(calls(backend, max_boxes))
    count = resolve(prediction.shape, nm=options["nm"], layout=options["layout"]).head_size(prediction.shape)[1]
    options["conf_thres"] = rng.choice([0.1, 0.25, 0.5], count)
    options["class_groups"] = np.array_split(rng.permutation(count)[: rng.integers(count + 1)], 2)
    assert_same_results(detect(backend, prediction, **options), expected(prediction, **options), options["merge"])


@given(st.data())
def test_boxes_given_as_corners(backend, max_boxes, draws):
    needs(backend, "corners")
    prediction, given_options = draws.draw(calls(backend, max_boxes))
    given_options.pop("labels", None)
    options = resolve(prediction.shape, **given_options)._replace(corners=True)
    table = prediction.mT if options.layout == "yolov8" else prediction
    with np.errstate(all="ignore"):
        table[..., 2:4] += table[..., :2]
    chosen = backends.load(backend)
    found = chosen.detect(arrays.convert(prediction, chosen.arrays), options)
    wanted = backends.load("reference").detect(prediction, options)
    assert_same_results([list(map(arrays.to_numpy, part)) for part in found], wanted, options.merge)
    if not options.merge:
        for image, detections, rows in zip(table, *wanted, strict=True):
            assert_same(detections[:, :4], arrays.widen(image[rows, :4]))


@given(st.data(), methods, iou_thresholds, st.sampled_from([0.0, 0.001, 0.25]))
def test_soft_nms(backend, max_boxes, draws, method, threshold, floor):
    needs(backend, "soft")
    boxes, scores, _ = draws.draw(box_inputs(backend, min(max_boxes, 500)))
    options = {"method": method, "iou_threshold": threshold, "score_threshold": floor}
    with np.errstate(all="ignore"):
        kept, decayed = nmsref.soft_nms(boxes, scores, **options, backend=backend)
    wanted, wanted_scores = nmsref.soft_nms(boxes, scores, **options, backend="reference")
    assert_same(kept, wanted)
    np.testing.assert_allclose(decayed, wanted_scores, rtol=1e-6, atol=1e-44)
    assert (decayed[1:] <= decayed[:-1]).all()


@given(st.data(), methods, st.sampled_from(["iou", "ios", "diou"]))
def test_soft_in_the_pipeline(backend, max_boxes, draws, method, overlap):
    needs(backend, "soft")
    prediction, options = draws.draw(calls(backend, min(max_boxes, 257)))
    options |= {"soft": method, "merge": False, "overlap": overlap}
    (found, rows), (wanted, wanted_rows) = detect(backend, prediction, **options), expected(prediction, **options)
    np.testing.assert_equal(rows, wanted_rows)
    for actual, right in zip(found, wanted, strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-6)


@given(generators, st.sampled_from(list(scenes.ARRANGEMENTS)), st.sampled_from([0, 1, 9, 60, 400]), odd_thresholds)
def test_nms_rotated(backend, rng, arrangement, count, threshold):
    needs(backend, "rotated")
    with np.errstate(all="ignore"):
        boxes = scenes.turned(rng, scenes.ARRANGEMENTS[arrangement](rng, count)).astype(np.float32)
    scores = rng.random(count, np.float32).round(2)
    wanted = nmsref.nms_rotated(boxes, scores, threshold, backend="reference")
    assert_same(nmsref.nms_rotated(boxes, scores, threshold, backend=backend), wanted)


def oriented_head(rng, layout, scale=1):
    table = scenes.head(rng, "yolov5" if layout == "yolov5" else "yolov8-rows", rows=300, classes=4, objects=6)
    table = np.column_stack([table, rng.normal(0.4, 0.25, len(table))]).astype(np.float32)
    table[:, :4] *= scale
    return (table.T if layout == "yolov8" else table)[None].copy()


@given(generators, st.sampled_from(LAYOUTS), st.sampled_from(["default", "ultralytics"]), odd_thresholds, st.booleans())
def test_rotated_heads(backend, rng, layout, profile, threshold, agnostic):
    needs(backend, "rotated")
    prediction = oriented_head(rng, layout, rng.choice([1, 1, 1 / 640]))
    options = {"rotated": True, "layout": layout, "profile": profile, "iou_thres": threshold, "agnostic": agnostic}
    options |= {
        "conf_thres": 0.02,
        "multi_label": True,
        "max_det": rng.choice([5, 300]),
        "max_nms": rng.choice([40, 9999]),
    }
    assert_same_results(detect(backend, prediction, **options), expected(prediction, **options))


def assert_probiou_is_exact(backend, boxes, scores, threshold):
    prediction = np.column_stack([boxes[:, :4], scores, boxes[:, 4]]).T[None].copy()
    options = {"rotated": True, "profile": "ultralytics", "conf_thres": 0, "iou_thres": threshold, "max_det": 9999}
    wanted = expected(prediction, **options)
    assert_same_results(detect(backend, prediction, **options), wanted)
    return len(wanted[0][0])


@pytest.mark.parametrize("scale", [1e-200, 1e-7, 1e-4, 1e-3, 1e-2, 1])
@pytest.mark.parametrize("threshold", [0.0, 0.4517, 0.9013, 1.0])
def test_probiou_on_any_scale(backend, max_boxes, scale, threshold):
    """Its epsilons let small boxes suppress others far away, so that on 0..1 coordinates most are neighbours."""
    needs(backend, "rotated")
    rng = np.random.default_rng(0)
    boxes, scores = scenes.clustered_boxes(rng, min(500, max_boxes), per_object=3)
    boxes = scenes.turned(rng, boxes).astype(np.float64)
    boxes[:, :4] *= scale
    boxes[:40, 2] *= rng.choice([0, -1, 1e-3, 1e-6, np.nan, np.inf], 40)
    assert_probiou_is_exact(backend, boxes, scores, threshold)


@pytest.mark.parametrize("threshold", [0.1013, 0.7019])
@pytest.mark.parametrize("unlike", [1, 30])
def test_probiou_of_pairs_at_the_edge_of_reach(backend, threshold, unlike):
    """Pairs of every size, just near enough to reach the threshold: what an index misses."""
    needs(backend, "rotated")
    rng = np.random.default_rng(0)
    for size in np.geomspace(1e-4, 3, 25):
        first = np.array([0, 0, size, size * rng.uniform(0.05, 1), rng.choice([0, 1.0])])
        seconds = np.tile(first * [1, 1, unlike, unlike, 1], (600, 1))
        seconds[:, 0] = np.geomspace(1e-5, 1e3, len(seconds))
        reaching = seconds[reference.variants.probiou(first, seconds) >= threshold]
        if len(reaching):
            assert assert_probiou_is_exact(backend, np.array([first, reaching[-1]]), [0.9, 0.8], threshold) == 1


@pytest.mark.parametrize("threshold", [0.3, 0.7])
def test_rotated_heads_agree_with_ultralytics(threshold):
    theirs = pytest.importorskip("ultralytics.utils.nms").non_max_suppression
    import torch

    for seed in range(10):
        head = torch.from_numpy(oriented_head(np.random.default_rng(seed), "yolov8"))
        [wanted] = theirs(head.clone(), 0.02, threshold, nc=4, rotated=True)
        assert torch.equal(
            nmsref.non_max_suppression(head, 0.02, threshold, rotated=True, profile="ultralytics")[0], wanted
        )


def test_rotated_overlap_agrees_with_shapely():
    shapely = pytest.importorskip("shapely")

    def outline(x, y, width, height, angle):
        upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return shapely.affinity.rotate(upright, angle, use_radians=True)

    rng, box = np.random.default_rng(0), np.array([10, 20, 8, 4, 0.3])
    same, contained, quarter_turn = box, box * [1, 1, 0.5, 0.5, 1], [10, 20, 4, 8, 0.3 + np.pi / 2]
    touching = box + np.array([8 * np.cos(0.3), 8 * np.sin(0.3), 0, 0, 0])
    near_parallel = [box + np.array([0.5, 0.2, 0, 0, 10.0**-power]) for power in range(1, 16)]
    others = np.vstack([same, contained, quarter_turn, touching, near_parallel, box + rng.uniform(-3, 3, (300, 5))])
    first = outline(*box)
    wanted = [1, 0.25, 1, 0] + [
        first.intersection(each).area / first.union(each).area for each in (outline(*row) for row in others[4:])
    ]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(reference.polygon_iou(box, others), wanted, atol=1e-12)
    for other, overlap in zip(others, wanted, strict=True):  # The kernel's overlap, seen through its decisions.
        counts = [
            len(nmsref.nms_rotated([box, other], [2.0, 1.0], np.clip(overlap + step, 0, 1))) for step in (-1e-9, 1e-9)
        ]
        assert counts == [1 if overlap > 1e-9 else 2, 2]


def test_ios_agrees_with_supervision():
    supervision = pytest.importorskip("supervision")
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 800, spacing=50)
    detections = supervision.Detections(boxes, confidence=scores, tracker_id=np.arange(800))
    wanted = detections.with_nms(0.6, class_agnostic=True, overlap_metric=supervision.OverlapMetric.IOS).tracker_id
    assert sorted(nmsref.nms(boxes, scores, 0.6, overlap="ios")) == wanted.tolist()


def test_diou_agrees_with_torchvision():
    ops = pytest.importorskip("torchvision.ops")
    import torch

    boxes, _ = scenes.clustered_boxes(np.random.default_rng(0), 200, spacing=30)
    wanted = ops.distance_box_iou(torch.from_numpy(boxes), torch.from_numpy(boxes))
    np.testing.assert_allclose([reference.diou(box, boxes) for box in boxes], wanted, atol=1e-6)


@pytest.mark.parametrize(("method", "code"), [("linear", 1), ("gaussian", 2)])
def test_soft_nms_agrees_with_opencv(method, code):
    cv2 = pytest.importorskip("cv2")
    boxes, scores = scenes.clustered_boxes(np.random.default_rng(0), 300)
    boxes = boxes.round()  # OpenCV takes whole pixels.
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    wanted_scores, wanted = cv2.dnn.softNMSBoxes(sized, scores, 0.01, 0.3013, sigma=0.5, method=code)
    kept, decayed = nmsref.soft_nms(boxes, scores, method=method, iou_threshold=0.3013, score_threshold=0.01)
    assert kept.tolist() == wanted.tolist()
    np.testing.assert_allclose(decayed, wanted_scores, rtol=1e-5)
