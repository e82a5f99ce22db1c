"""Judging merging and the variants, whose cases have no ties and are clear of rounding, so that one answer is right."""

from __future__ import annotations

import numpy as np

from nmsref import reference
from nmsref.check.cases.case import Case
from nmsref.check.judge.foreign import listed
from nmsref.check.judge.match import SCORE_DECIMALS, comparable, extras_agree, magnitudes
from nmsref.check.judge.rounding import is_shifted, possible_roundings, rounding_step
from nmsref.check.judge.verdicts import Aspect, Judgement, Leeway, Verdict
from nmsref.check.view import FLOAT_ERROR

COMPUTED_ERROR = 1e-5
"""The relative error allowed in what takes many operations: a merged box, or a decayed score."""


def judge_by_equality(case: Case, image: int, output: np.ndarray) -> Judgement:
    table, options = case.images[image], case.options
    if case.setup.has_head:
        wanted = reference.detect(table, options)[0]
        wanted[:, :4] = case.setup.view.show(wanted[:, :4])
        return _compare_rows(case, output, wanted.astype(np.float64))
    classes = None if options.agnostic else table[:, 5]
    kept = reference.nms(table[:, :4], table[:, 4], options.iou_thres, classes, options.overlap)
    if np.array_equal(output, kept):
        return Judgement(Verdict.EXACT)
    return Judgement(Verdict.WRONG, f"the indices are not {kept.tolist()}", case.rule)


def _compare_rows(case: Case, output: np.ndarray, wanted: np.ndarray) -> Judgement:
    options, view = case.options, case.setup.view
    if len(output) != len(wanted):
        why = f"{len(output)} rows are returned, but the rules give {len(wanted)}"
        return Judgement(Verdict.WRONG, why, case.rule)
    output = output.reshape(wanted.shape)

    boxes, true_boxes = comparable(output[:, :4]), comparable(wanted[:, :4])
    error = (COMPUTED_ERROR if options.merge else FLOAT_ERROR) * magnitudes(wanted[:, :4]) + view.error
    close_boxes = np.abs(boxes - true_boxes).max(axis=1) <= error
    readings = [close_boxes]
    if not close_boxes.all():
        for rounding in possible_roundings(output[:, :4], view, rotated=options.rotated):
            if not is_shifted([rounding], true_boxes, boxes, error):
                readings.append(rounding.explains(true_boxes, boxes, error))
    score_error = (COMPUTED_ERROR if options.soft else FLOAT_ERROR) * magnitudes(wanted[:, 4:5])
    score_off = np.abs(comparable(output[:, 4]) - comparable(wanted[:, 4])) - score_error
    agreements = {
        "class": output[:, 5] == wanted[:, 5],
        "score": score_off <= rounding_step(output[:, 4], SCORE_DECIMALS),
        "box": max(readings, key=np.count_nonzero),
        "angle" if options.rotated else "extra columns": extras_agree(output[:, 6:], wanted[:, 6:]),
    }
    for part, agrees in agreements.items():
        if not agrees.all():
            row = int(agrees.argmin())
            why = f"output {row} ({listed(output[row])}) has the wrong {part}: it should be {listed(wanted[row])}"
            return Judgement(Verdict.WRONG, why, case.rule, aspect=Aspect.VALUES)
    if not close_boxes.all() or (score_off > 0).any():
        return Judgement(Verdict.VALID, Leeway.ROUNDED_OUTPUT)
    exact_from = 4 if options.merge else 0
    if np.array_equal(output[:, exact_from:], wanted[:, exact_from:], equal_nan=True):
        return Judgement(Verdict.EXACT)
    return Judgement(Verdict.VALID, Leeway.ROUNDING)
