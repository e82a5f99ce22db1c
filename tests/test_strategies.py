"""The strategies reach the situations that the properties are there for."""

import numpy as np
import pytest
import strategies
from hypothesis import Phase, find, settings
from hypothesis import strategies as st

from nmsref import reference


def overlaps(boxes):
    with np.errstate(all="ignore"):
        return np.array([reference.iou(box, boxes) for box in boxes]).reshape(len(boxes), len(boxes)).astype(float)


def tie_decides(boxes, scores, threshold):
    backwards = len(boxes) - 1 - reference.nms(boxes[::-1], scores[::-1], threshold)
    return set(backwards) != set(reference.nms(boxes, scores, threshold))


def exactly_at_threshold(boxes, scores, threshold):
    return 0 < threshold < 1 and (overlaps(boxes) == threshold).any()


def chain(boxes, scores, threshold):
    """A box is kept although a better (but suppressed) one overlaps it."""
    kept = reference.nms(boxes, scores, threshold)
    return ((overlaps(boxes) > threshold) & (scores[:, None] > scores))[:, kept].any()


def degenerate(boxes, scores, threshold):
    return np.isnan(overlaps(boxes)).any()


@pytest.mark.parametrize("situation", [tie_decides, exactly_at_threshold, chain, degenerate])
@pytest.mark.parametrize("inputs", [strategies.small_boxes(), strategies.many_boxes([65])], ids=["small", "many"])
def test_reached(inputs, situation):
    drawn, threshold = find(
        inputs.flatmap(lambda drawn: st.tuples(st.just(drawn), strategies.thresholds_for(drawn.boxes))),
        lambda pair: situation(pair[0].boxes, pair[0].scores, pair[1]),
        settings=settings(max_examples=400, phases=[Phase.generate]),
    )
    assert situation(drawn.boxes, drawn.scores, threshold)
