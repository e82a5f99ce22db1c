"""However a runtime lays out and types its outputs, the result is the reference's, and nothing around them is read."""

import dataclasses

import numpy as np
import pytest
import raw_heads
from hypothesis import given
from hypothesis import strategies as st
from test_heads import SMALL_ROWS, assert_as_the_reference, common_options, kinds, seeds

import nmsref
from nmsref.heads.layouts import LAYOUTS

LOUD = 100
"""What lies between and around the items. As a score or as a code, it would be the best."""


def scattered(array, rng):
    """An equal array whose axes are stored in any order, and may be padded, spaced or reversed."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 1, 1, 2, -1], array.ndim)
    padding = rng.choice([0, 0, 3], array.ndim)
    shape = (np.array(array.shape) * np.abs(steps) + padding)[order]
    whole = np.full(shape, LOUD, array.dtype).transpose(np.argsort(order))
    view = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, array.shape))]
    view[...] = array
    return view


def unaligned(array, rng):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def in_records(array, rng):
    """Its strides are no multiples of its item's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def byte_swapped(array, rng):
    return array.astype(array.dtype.newbyteorder())


def options_for(draws, raw):
    multi_label = not LAYOUTS[raw.head.layout].finished and draws.draw(st.booleans())
    return draws.draw(common_options(raw)) | {"multi_label": multi_label}


@given(st.data(), seeds, st.sampled_from([scattered, scattered, scattered, unaligned, in_records, byte_swapped]))
def test_any_order_in_memory(backend, max_boxes, draws, seed, arrange):
    if max_boxes < SMALL_ROWS:
        pytest.skip("too large")
    (layout, task), dtype = draws.draw(kinds(backend)), draws.draw(st.sampled_from(["float32", "int8", "float16"]))
    size = raw_heads.SMALL._replace(classes=draws.draw(st.sampled_from([1, 2, 17, 70])))
    raw, rng = raw_heads.build(layout, task, dtype, size=size, images=2, seed=seed), np.random.default_rng(seed)
    raw = raw._replace(outputs=[arrange(output, rng) for output in raw.outputs])
    assert_as_the_reference(backend, raw, (90, 160), **options_for(draws, raw))


@given(st.data(), seeds)
def test_each_output_in_a_type_of_its_own(backend, draws, seed):
    layout = draws.draw(st.sampled_from([name for name, each in LAYOUTS.items() if each.on_grid]))
    task = draws.draw(st.sampled_from([task for task in LAYOUTS[layout].tasks if task != "obb"]))
    typed = [raw_heads.build(layout, task, dtype, seed=seed) for dtype in ("float32", "float16", "int8", "uint16")]
    chosen = [draws.draw(st.sampled_from(typed)) for _ in typed[0].outputs]
    scales = [raw.head.scale and raw.head.scale[number] for number, raw in enumerate(chosen)]
    zero_points = [raw.head.scale and raw.head.zero_point[number] for number, raw in enumerate(chosen)]
    head = dataclasses.replace(typed[0].head, scale=scales, zero_point=zero_points)
    raw = raw_heads.Raw(head, [raw.outputs[number] for number, raw in enumerate(chosen)])
    assert_as_the_reference(backend, raw, (90, 160), **options_for(draws, raw))


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "yolov8-rows"])
@pytest.mark.parametrize("logits", [False, True])
def test_scores_that_differ_raw_but_round_to_one(backend, layout, logits):
    """The lowest class wins, though its raw number is not the largest."""
    table = np.full((1, 3, LAYOUTS[layout].first_class_column + 40), -9.0 * logits, np.float32)
    table[0, :, :4], scores = [5, 5, 2, 2], table[0, :, -40:]
    below = np.nextafter(np.float32(0.875), np.float32(0))
    table[0, :, 4:-40] = 0.65  # Times this, 0.875 and the number below it round alike.
    scores[0, [2, 30]] = (20, 25) if logits else (below, 0.875)
    scores[1, [35, 36]] = (1e-9, 2e-9) if logits else (below, 0.875)
    scores[2, [7, 8]] = 0.8, 0.9
    raw = raw_heads.Raw(nmsref.Head(layout, num_classes=40, logits=logits), [LAYOUTS[layout].as_rows(table).copy()])
    [found] = assert_as_the_reference(backend, raw, iou_thres=1.0, max_det=3)
    rounds = logits or layout == "yolov5"
    assert found.classes[found.rows.argsort()].tolist() == ([2, 35, 8] if rounds else [30, 36, 8])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("multi_label", [False, True])
def test_hundreds_of_classes(backend, max_boxes, channels_last, multi_label):
    if max_boxes < SMALL_ROWS:
        pytest.skip("too large")
    size = raw_heads.SMALL._replace(classes=1203, objects=30)
    raw = raw_heads.build("yolov8-maps", dtype="int8", size=size, channels_last=channels_last, logits=True)
    [found] = assert_as_the_reference(backend, raw, conf_thres=0.02, multi_label=multi_label, max_det=300)
    assert found.classes.max() > 1000


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_thresholds_beyond_the_codes(backend, dtype, channels_last):
    """These codes stand for logits from -2 to 2, so every score is between 0.11 and 0.89."""
    codes = np.iinfo(dtype)
    described = {"scale": 4 / (codes.max - codes.min), "zero_point": (codes.min + codes.max + 1) // 2, "logits": True}
    head = nmsref.Head(
        "yolov8-maps", num_classes=2, input_size=(8, 24), strides=[8], channels_last=channels_last, **described
    )
    maps = np.full((1, 6, 1, 3), codes.min, dtype)
    maps[0, 5, 0, 1] = codes.max
    raw = raw_heads.Raw(head, [maps.transpose(0, 2, 3, 1).copy() if channels_last else maps])
    for conf_thres, count in [(0, 3), (0.1, 3), (0.12, 1), (0.87, 1), (0.9, 0), (1, 0)]:
        [found] = assert_as_the_reference(backend, raw, conf_thres=conf_thres, iou_thres=1.0, max_det=3)
        assert len(found) == count


def test_a_step_so_large_that_the_threshold_is_lost_beside_the_zero_point(backend):
    codes = np.full((1, 8, 6), -128, np.int8)
    codes[0, 0, 4] = 100
    head = nmsref.Head("yolov8-rows", num_classes=2, logits=True, scale=1e15, zero_point=100)
    [found] = assert_as_the_reference(backend, raw_heads.Raw(head, [codes]), max_det=3)
    assert found.scores.tolist() == [0.5]
