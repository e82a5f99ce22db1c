"""Is an output right? Equality cannot say, because ties and rounding allow many right answers.

The output is replayed instead. It is right if the candidates can be put in some order by score in which the rules give
it: its rows first among equals, then those that they suppress, then the rest. That holds exactly when it is sorted, no
two of its rows overlap, and every other candidate is overlapped by a row that scores no less, or falls past a cap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nmsref import reference
from nmsref.conformance.case import Answer, Case
from nmsref.conformance.match import (
    FLOAT_ERROR,
    FOREIGN,
    SCORE_DECIMALS,
    Match,
    as_rows,
    comparable,
    extras_agree,
    magnitudes,
    match_bits,
    match_rows,
)
from nmsref.conformance.overlaps import Overlaps, find_overlaps
from nmsref.conformance.pool import Pool, gather, tie_margin
from nmsref.conformance.rounding import REACH, hides, is_shifted, possible_roundings, rounding_step

VERDICTS = ("unsupported", "exact", "valid", "inconclusive", "error", "wrong")
"""Of several, the last in this order stands for all."""
PASSING = ("exact", "valid")
FAILING = ("wrong", "error")

COORDINATE_ULPS = 4
"""A port's own arithmetic may move each corner this far."""
KNOWN_OFFSET = 7680
"""The largest class offset in wide use, and so the coarsest rounding that one is allowed to cause."""
COMPUTED_ERROR = 1e-5
"""The relative error allowed in what takes many operations: a merged box, or a decayed score."""


class Judgement(NamedTuple):
    verdict: str
    why: str = ""
    """What is wrong, or for `valid` the variation."""
    rule: int | None = None
    image: int = 0
    rows: tuple[int, ...] = ()
    """The input rows concerned."""


def worst(judgements: list[Judgement]) -> Judgement:
    return max(judgements, key=lambda each: VERDICTS.index(each.verdict))


@np.errstate(all="ignore")
def judge(case: Case, answer: Answer, precision: float = 0.0) -> Judgement:
    if case.lacks:
        return Judgement("inconclusive" if case.required else "unsupported", case.lacks)
    if answer.outputs is None:
        return Judgement("error", answer.failure or "")
    if len(answer.outputs) == 1 < len(case.table):
        return Judgement("unsupported", "the port answers for one image only")
    if len(answer.outputs) < len(case.table):
        return Judgement("error", f"returned {len(answer.outputs)} results for {len(case.table)} images")
    return worst(
        [
            _judge_image(case, image, answer.outputs[image], precision)._replace(image=image)
            for image in range(len(case.table))
        ]
    )


def _judge_image(case: Case, image: int, output: np.ndarray, precision: float) -> Judgement:
    if nonsense := _nonsense(case, output):
        return Judgement("error", f"returned {nonsense}")
    if case.options.merge or case.options.features:
        return _judge_by_equality(case, image, output, precision)
    pool = gather(case, image)
    judgement = _judge_pool(case, pool, output, precision)
    sound = np.isfinite(case.images[image]).all() and (pool.boxes[:, 2:] >= pool.boxes[:, :2]).all()
    if judgement.verdict == "wrong" and not sound:
        advice = "but ports may differ on the non-finite or inverted values in this input; remove them to settle it"
        return judgement._replace(verdict="inconclusive", why=f"{judgement.why}; {advice}")
    return judgement


def _nonsense(case: Case, output: np.ndarray) -> str | None:
    if case.level == "boxes":
        stray = output[~((output == output.round()) & (output >= -1) & (output < case.table.shape[1]))]
        return f"{stray[0]:g}, which is not an index into {case.table.shape[1]} boxes" if len(stray) else None
    if len(output) and output.shape[1] != 6 + case.options.nm:
        return f"rows of {output.shape[1]} values, not {6 + case.options.nm}"
    stray = output[:, 5][~((output[:, 5] == output[:, 5].round()) & (np.abs(output[:, 5]) < 1e6))]
    return f"{stray[0]:g} as a class; rows must be x1, y1, x2, y2, score, class" if len(stray) else None


def _judge_pool(case: Case, pool: Pool, output: np.ndarray, precision: float) -> Judgement:
    canonical = pool.take(pool.canonical)
    if case.level == "boxes":
        kept = output.astype(np.int64)
        same_bits = np.cumsum(pool.canonical)[kept] - 1 if (kept >= 0).all() and pool.canonical[kept].all() else None
    else:
        output = output.reshape(len(output), 6 + case.options.nm)
        same_bits = match_bits(canonical, output)
    if same_bits is not None and _is_the_reference(case, canonical, same_bits):
        return Judgement("exact")

    match = Match(kept) if case.level == "boxes" else match_rows(pool, output, precision)
    if FOREIGN in match.candidates:
        return _foreign(case, pool, output, int(np.argmax(match.candidates == FOREIGN)))
    judgement = _judge_kept(case, pool, match.candidates)
    if judgement.verdict == "wrong" and match.guessed:
        second_guess = _judge_kept(case, pool, match_rows(pool, output, precision, cut_down=True).candidates)
        judgement = second_guess if second_guess.verdict == "valid" else judgement
    if judgement.verdict == "wrong":
        if match.guessed and judgement.rule in (6, 10) and case.role == "scene":
            advice = "but the output is rounded too coarsely to tell candidates apart; save more digits to settle it"
            return judgement._replace(verdict="inconclusive", why=f"{judgement.why}; {advice}")
        return judgement
    if case.required and match.step and hides(match.step, pool.boxes[match.candidates]):
        why = f"the boxes are rounded to steps of {match.step:g}, too coarse for their size"
        return Judgement("inconclusive", f"{why}; save more digits to settle it", 5)
    if match.rounded:
        return Judgement("valid", "rounded-output")
    bits_differ = case.level == "head" and same_bits is None
    return Judgement("valid", "rounding") if bits_differ and judgement.why == "ties" else judgement


def _judge_kept(case: Case, pool: Pool, kept: np.ndarray) -> Judgement:
    """`valid` under the strictest reading that allows these candidates, or else `wrong`."""
    margin, failures = tie_margin(case, pool.scores), {}
    for variation, overlaps in _readings(case, pool, kept):
        if broken := _replay(case, pool, pool.scores, margin, kept, overlaps):
            failures[variation] = broken
        elif case.role == "boundary" and 2 * len(kept) == len(pool.rows):
            why = "every pair whose IoU equals the threshold was suppressed, which rounding cannot explain"
            return Judgement("wrong", why, 10, rows=(0, 1))
        else:
            return Judgement("valid", variation)
    return failures["rounding"]


def _is_the_reference(case: Case, pool: Pool, kept: np.ndarray) -> bool:
    """The replay with no freedom: the reference's order and its arithmetic."""
    ranks = np.empty(len(pool.rows))
    ranks[reference.order(pool.scores)] = -np.arange(len(ranks))
    strict = pool._replace(required=pool.canonical)
    overlaps = partial(find_overlaps, case.options, strict, kept, None)
    return _replay(case, strict, ranks, np.zeros(len(ranks)), kept, overlaps) is None


def _readings(case: Case, pool: Pool, kept: np.ndarray) -> Iterator[tuple[str, Callable[[], Overlaps]]]:
    """Ever more lenient ways to decide which boxes overlap, each with the name of the variation that it allows."""
    yield "ties", partial(find_overlaps, case.options, pool, kept, None)
    reach = np.nan_to_num(np.abs(pool.boxes).max(axis=1, initial=0), posinf=0)
    play = COORDINATE_ULPS * np.spacing(reach.astype(np.float32)).astype(np.float64)
    yield "rounding", partial(find_overlaps, case.options, pool, kept, play)
    if not case.options.agnostic and pool.classes.any() and reach.max() > 2:
        shifted = (np.abs(pool.classes) * KNOWN_OFFSET + reach).astype(np.float32)
        yield "offset-rounding", partial(find_overlaps, case.options, pool, kept, play + np.spacing(shifted) / 2)


def _replay(
    case: Case, pool: Pool, scores: np.ndarray, margin: np.ndarray, kept: np.ndarray, find: Callable[[], Overlaps]
) -> Judgement | None:
    """The first rule that `kept` breaks, if any."""
    options = case.options

    def wrong(rule: int, why: str, *involved: int) -> Judgement:
        names = [
            f"row {pool.rows[each]} (score {pool.scores[each]:.4g}, class {pool.classes[each]})" for each in involved
        ]
        return Judgement("wrong", why.format(*names), rule, rows=tuple(int(pool.rows[each]) for each in involved))

    times_returned = np.bincount(pool.units[kept], minlength=pool.units.max(initial=0) + 1)
    repeated = kept[times_returned[pool.units[kept]] > 1]
    if len(repeated):
        return wrong(6, "{} is returned more than once", repeated[0])
    if options.max_det is not None and len(kept) > options.max_det:
        return wrong(11, f"{len(kept)} detections are returned, but max_det is {options.max_det}")
    overlaps = find()
    if overlaps.clash:
        a, b = overlaps.clash
        overlap = reference.iou(pool.boxes[a], pool.boxes[b : b + 1])[0]
        return wrong(10, f"{{}} and {{}} are both kept, but their IoU is {overlap:.6g} > {options.iou_thres:g}", a, b)
    kept_scores = scores[kept]
    early = np.flatnonzero(kept_scores[1:] > np.minimum.accumulate(kept_scores)[:-1] + margin[kept[1:]])
    if len(early):
        return wrong(8, "{} is returned before {}", kept[early[0]], kept[early[0] + 1])

    beater_scores = np.append(kept_scores, np.nan)[overlaps.first_beater]
    settled_units = times_returned > 0
    settled_units[pool.units[beater_scores >= scores - margin]] = True
    settled = settled_units[pool.units]
    missing = pool.required & ~settled
    if len(kept) == options.max_det:
        missing &= scores > (scores[kept[-1]] if len(kept) else np.inf) + margin

    # One candidate per unit, for counting.
    counted = (np.diff(pool.units, prepend=-1) != 0) & (pool.required | (times_returned[pool.units] > 0))
    if options.max_nms is not None and counted.sum() > options.max_nms:
        cut = np.sort(scores[counted])[-options.max_nms] if options.max_nms else np.inf
        above, tied = scores > cut + margin, np.abs(scores - cut) <= margin
        places = options.max_nms - (counted & above).sum()
        late = kept[~above[kept]]
        extra = late[~tied[late] | (np.arange(len(late)) >= places)]
        if len(extra):
            return wrong(8, f"{{}} is kept, but is not among the best {options.max_nms} candidates (max_nms)", extra[0])
        missing &= above | (tied & ((counted & tied & settled).sum() < places))

    if not missing.any():
        return None
    lost = np.flatnonzero(missing)[scores[missing].argmax()]
    if overlaps.first_beater[lost] < len(kept):
        return wrong(10, "{} is dropped in favour of the worse {}", lost, kept[overlaps.first_beater[lost]])
    why = f"{{}} is missing, but no kept box of its group overlaps it by more than {options.iou_thres:g}"
    return wrong(10, why, lost)


def _foreign(case: Case, pool: Pool, output: np.ndarray, position: int) -> Judgement:
    """Say how an output row differs from the nearest candidate."""
    if case.level == "boxes":
        return Judgement("wrong", f"output {position} is -1, which is not a box", 13)
    row = output[position]
    pool = pool.take(pool.classes == row[5])
    known, shown = as_rows(pool), f"output {position} ({_listed(row[:6])})"
    off = np.nan_to_num(np.abs(known[:, :4] - row[:4]).max(axis=1), nan=np.inf)
    near = off <= REACH * rounding_step(output[:, :4], 0)[position].max() + COMPUTED_ERROR * np.abs(row[:4]).max()
    same_score = np.abs(known[:, 4] - row[4]) <= FLOAT_ERROR * abs(row[4])
    like_score = same_score | (np.abs(known[:, 4] - row[4]) <= rounding_step(output[:, 4], SCORE_DECIMALS)[position])
    alike = next((each for each in (near & like_score, near, same_score) if each.any()), None)
    if alike is None:
        why = f"{shown} is not a candidate: no row passes the thresholds with that box and class"
        return Judgement("wrong", why, 6)

    nearest = np.flatnonzero(alike)[off[alike].argmin()]
    true, rows = known[nearest], (int(pool.rows[nearest]),)
    if not like_score[nearest]:
        why = f"{shown} is row {rows[0]}, whose score is {true[4]:.6g}"
        if np.isclose(row[4], true[4].round(1)):
            why += f"; a score needs {SCORE_DECIMALS} decimals"
        return Judgement("wrong", why, 4, rows=rows)
    agrees = extras_agree(row[6:, None], true[6:, None])
    if near[nearest] and not agrees.all():
        extra = int(agrees.argmin())
        difference = f"its extra column {extra} is {row[6 + extra]:.6g}, not {true[6 + extra]:.6g}"
        return Judgement("wrong", f"{shown} is row {rows[0]}, but {difference}", 4, rows=rows)
    why = f"{shown} has the score of row {rows[0]}, whose corners are {_listed(true[:4])}"
    return Judgement("wrong", why, 5, rows=rows)


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.6g}" for value in values)


def _judge_by_equality(case: Case, image: int, output: np.ndarray, precision: float) -> Judgement:
    """For merging and the variants, whose cases have no ties and are clear of rounding."""
    table, options = case.images[image], case.options
    if case.level == "boxes":
        kept = reference.nms(table[:, :4], table[:, 4], options.iou_thres, table[:, 5], options.overlap)
        right = np.array_equal(output, kept)
        return Judgement("exact") if right else Judgement("wrong", f"the indices are not {kept.tolist()}", case.rule)
    wanted = reference.detect(table, options)[0].astype(np.float64)
    if len(output) != len(wanted):
        return Judgement("wrong", f"{len(output)} rows are returned, but the rules give {len(wanted)}", case.rule)
    output = output.reshape(wanted.shape)

    boxes, true_boxes = comparable(output[:, :4]), comparable(wanted[:, :4])
    error = (COMPUTED_ERROR if options.merge else FLOAT_ERROR) * magnitudes(wanted[:, :4])
    close_boxes = np.abs(boxes - true_boxes).max(axis=1) <= error
    readings = [close_boxes]
    if not close_boxes.all():
        for rounding in possible_roundings(output[:, :4], precision, corners=not options.rotated):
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
            why = f"output {row} ({_listed(output[row])}) has the wrong {part}: it should be {_listed(wanted[row])}"
            return Judgement("wrong", why, case.rule)
    if not close_boxes.all() or (score_off > 0).any():
        return Judgement("valid", "rounded-output")
    exact_from = 4 if options.merge else 0
    same_bits = np.array_equal(output[:, exact_from:], wanted[:, exact_from:], equal_nan=True)
    return Judgement("exact") if same_bits else Judgement("valid", "rounding")
