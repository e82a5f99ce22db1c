"""Hypothesis strategies for NMS inputs.

Small inputs are drawn value by value, so they shrink well. Large ones come from a drawn seed and arrangement.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from nmsref import reference
from nmsref.options import LAYOUTS, PROFILES
from nmsref.scenes import ARRANGEMENTS

iou_thresholds = st.sampled_from([0.5, 0.45, 0.6, 0.25, 1 / 3, 0.2, 0.7, 0.0, 1.0, 1e-9, 0.999]) | st.floats(0, 1)
conf_thresholds = st.sampled_from([0.25, 0.1, 0.001, 0.5, 0.0, 1.0])
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


class Boxes(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


@st.composite
@np.errstate(all="ignore")
def thresholds_for(draw: st.DrawFn, boxes: np.ndarray) -> float:
    """Any threshold; or the IoU of two of `boxes`, or the double just below it."""
    overlaps = np.array([reference.iou(box, boxes) for box in boxes[:12]], np.float64)
    between = overlaps[(overlaps > 0) & (overlaps < 1)]
    if not len(between) or draw(st.booleans()):
        return draw(iou_thresholds)
    overlap = between[draw(st.integers(0, len(between) - 1))]
    return float(np.nextafter(overlap, 0) if draw(st.booleans()) else overlap)


@st.composite
def small_boxes(draw: st.DrawFn, dtypes: Sequence[str] = ("float32",)) -> Boxes:
    """A few boxes on a coarse lattice with coarse scores: ties, exact thresholds, chains and empty boxes abound."""
    row = st.tuples(*[st.integers(0, 4)] * 2, *[st.integers(-1, 6)] * 2, st.integers(-1, 4), st.integers(0, 2))
    table = np.array(draw(st.lists(row, max_size=12)), np.int64).reshape(-1, 6)
    dtype = draw(st.sampled_from(dtypes))
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    return Boxes(boxes.astype(dtype), (table[:, 4] / 4).astype(dtype), table[:, 5])


@st.composite
def many_boxes(draw: st.DrawFn, sizes: Sequence[int], dtypes: Sequence[str] = ("float32",)) -> Boxes:
    """One of `sizes` boxes in any arrangement, at any scale from underflow to overflow, with odd scores and classes."""
    rng, count, dtype = draw(generators), draw(st.sampled_from(sizes)), draw(st.sampled_from(dtypes))
    extreme = 1 if dtype == "float32" else 8
    scale = draw(
        st.sampled_from([1, 1, 1, 1 / 640, 2.0 ** (-72 * extreme), 2.0 ** (-60 * extreme), 2.0 ** (58 * extreme)])
    )
    scores = rng.random(count)
    scores = draw(
        st.sampled_from(
            [
                scores,
                np.round(scores * 8) / 8,
                np.ones(count),
                np.sort(scores),
                0.5 + scores * 1e-9,
                rng.normal(0, 1, count) * 10.0 ** rng.integers(-40, 30, count),
                rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5], count),
            ]
        )
    )
    ids = draw(st.sampled_from([range(3), [0], range(80), range(0, 1203, 7), [5, 133], [-1, 2**31, 2**32, 2**62]]))
    with np.errstate(over="ignore"):
        boxes = (ARRANGEMENTS[draw(st.sampled_from(list(ARRANGEMENTS)))](rng, count) * scale).astype(dtype)
    return Boxes(boxes, scores.astype(draw(st.sampled_from(dtypes))), rng.choice(np.array(ids), count))


@st.composite
@np.errstate(all="ignore")
def calls(
    draw: st.DrawFn, sizes: Sequence[int], dtypes: Sequence[str] = ("float32",)
) -> tuple[np.ndarray, dict[str, Any]]:
    """A prediction with one of `sizes` rows, and keyword arguments for `non_max_suppression`."""
    rng, count = draw(generators), draw(st.sampled_from(sizes))
    batch = draw(st.sampled_from([1, 1, 2, 3]))
    class_count = draw(
        st.sampled_from([c for c in (1, 2, 3, 15, 16, 17, 33, 65, 80) if c * count <= 4 * max(sizes) + 80])
    )
    nm = draw(st.sampled_from([0, 0, 1, 5]))

    arrange = ARRANGEMENTS[draw(st.sampled_from(["lattice", "clustered", *ARRANGEMENTS]))]
    corners = np.stack([arrange(rng, count) for _ in range(batch)]) * draw(st.sampled_from([1, 1, 1, 1 / 640, 40]))
    scores = rng.random((batch, count, 1 + class_count)) ** draw(st.sampled_from([1, 0.2, 8]))
    if draw(st.booleans()):
        scores = rng.choice([0, 0.1, 0.25, 0.5, 0.75, 1], scores.shape)
    scores[..., 1:] *= rng.random(scores[..., 1:].shape) < draw(st.sampled_from([1, 0.3, 0.03]))
    if draw(st.integers(0, 4)) == 4:
        odd = rng.random(scores.shape) < 0.3 / (1 + class_count)
        scores[odd] = rng.choice([np.nan, np.inf, -np.inf, -1, 7], odd.sum())
    centres, sizes_ = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
    table = np.concatenate([centres, sizes_, scores, rng.normal(0, 3, (batch, count, nm))], axis=2)

    layout = draw(st.sampled_from(LAYOUTS))
    table = table if layout == "yolov5" else np.delete(table, 4, axis=2)
    prediction = np.ascontiguousarray(table.mT if layout == "yolov8" else table, draw(st.sampled_from(dtypes)))

    label = st.tuples(st.integers(0, class_count - 1), *[st.sampled_from([2.0, 3.0, 4.0, 5.1])] * 4)
    caps = st.sampled_from([0, 1, 2, 5, 30, 70, 300]) | st.integers(0, count + 1)
    optional = {
        "conf_thres": conf_thresholds,
        "iou_thres": iou_thresholds,
        "classes": st.lists(st.integers(0, min(class_count, 4)), max_size=4),
        "agnostic": st.booleans(),
        "labels": st.lists(st.lists(label, max_size=3), min_size=batch, max_size=batch),
        "max_det": caps,
        "max_nms": caps,
        "redundant": st.booleans(),
        "profile": st.sampled_from(list(PROFILES)),
    }
    options = {name: draw(values) for name, values in optional.items() if draw(st.integers(0, 2)) == 2}
    options["check_head"] = False  # Some scores are no probabilities, and any shape may come up.
    merge = draw(st.integers(0, 3)) == 3
    return prediction, {"layout": layout, "nm": nm, "multi_label": draw(st.booleans()), "merge": merge, **options}
