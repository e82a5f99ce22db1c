"""A witness as rows of numbers: its input, the right output and the port's, all in the model's pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nmsref import backends, reference
from nmsref.check.cases.case import Case
from nmsref.check.judge import PASSING, Outcome, Verdict
from nmsref.io.detections import json_numbers

ROWS_SHOWN = 60
FEW_CANDIDATES = 15_000
"""The reference takes quadratic time. On more, the rows that a witness expects come from the `numba` backend."""
_OPTIONS = (
    "conf_thres",
    "iou_thres",
    "agnostic",
    "multi_label",
    "classes",
    "max_det",
    "max_nms",
    "nm",
    "merge",
    "soft",
)


class _Rows(NamedTuple):
    numbers: np.ndarray
    """Of the input rows."""
    inputs: np.ndarray
    objectness: np.ndarray | None
    expected: np.ndarray
    actual: np.ndarray | None


@np.errstate(all="ignore")
def witness(outcome: Outcome) -> dict[str, Any]:
    case, answer, judgement = outcome
    image, options = judgement.image, case.options
    has_output = answer.outputs is not None and image < len(answer.outputs) and judgement.verdict is not Verdict.ERROR
    output = answer.outputs[image] if answer.outputs and has_output else None
    numbers, inputs, objectness, expected, actual = (_of_head if case.setup.has_head else _of_boxes)(
        case, image, output
    )

    # Of many rows, those that the verdict names come first.
    shown = np.sort(np.argsort(~np.isin(numbers, judgement.rows), kind="stable")[:ROWS_SHOWN])
    given = {name: getattr(options, name) for name in (_OPTIONS if case.setup.has_head else ["iou_thres"])}
    why = "" if judgement.verdict in PASSING else judgement.in_full
    return {
        "case": case.id,
        "why": f"in image {image} of {len(case.table)}, {why}" if why and has_output and len(case.table) > 1 else why,
        "options": {name: value for name, value in given.items() if value or name.endswith("thres") or value == ()},
        "counts": {"input": len(inputs), "expected": len(expected), "actual": None if actual is None else len(actual)},
        "columns": ["cx", "cy", "w", "h"] if options.rotated else ["x1", "y1", "x2", "y2"],
        "rows": numbers[shown].tolist(),
        "objectness": None if objectness is None else json_numbers(objectness[shown]),
        "angles": json_numbers(case.images[image, numbers[shown], -1]) if options.rotated else None,
        "input": json_numbers(inputs[shown]),
        "expected": json_numbers(expected[:ROWS_SHOWN, :6]),
        "actual": None if actual is None else json_numbers(actual[:ROWS_SHOWN, :6]),
    }


def _of_boxes(case: Case, image: int, output: np.ndarray | None) -> _Rows:
    table, options = case.images[image], case.options
    nms: Any = reference.nms if len(table) <= FEW_CANDIDATES else backends.load("numba").nms
    classes = None if options.agnostic else table[:, 5].astype(np.int64)
    expected = table[nms(table[:, :4], table[:, 4], options.iou_thres, classes, overlap=options.overlap)]
    actual = None if output is None else np.vstack([table, np.zeros(6)])[output.astype(int)]
    return _Rows(np.arange(len(table)), table, None, expected, actual)


def _of_head(case: Case, image: int, output: np.ndarray | None) -> _Rows:
    table, options, view = case.images[image], case.options, case.setup.view
    # Rows under the threshold are shown too, unless there are many.
    everything = options._replace(conf_thres=0.0, multi_label=True, classes=None, class_thres=None)
    found = reference.candidates(table, everything if case.size <= ROWS_SHOWN else options)
    inputs = np.column_stack([found.boxes[:, :4], found.scores, found.classes])
    objectness = table[found.rows, 4] if options.rows_layout.has_objectness else None
    backend = backends.load("reference" if len(found.rows) <= FEW_CANDIDATES else "numba")
    expected = backend.detect(table[None], options)[0][0]
    if not view.is_plain:
        expected = np.hstack([view.unscaled(view.corners(expected[:, :4])), expected[:, 4:]])
        output = None if output is None else np.hstack([view.read(output[:, :4]), output[:, 4:]])
    return _Rows(found.rows, inputs, objectness, expected, output)
