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
from nmsref.conformance.match import FOREIGN, as_rows, match_bits, match_rows, rounding_step
from nmsref.conformance.pairs import touching
from nmsref.conformance.pool import Pool, gather, tie_margin

VERDICTS = ("unsupported", "exact", "valid", "inconclusive", "error", "wrong")
"""Of several, the last in this order stands for all."""
PASSING = ("exact", "valid")
FAILING = ("wrong", "error")

COORDINATE_ULPS = 4
"""A port's own arithmetic may move each corner this far."""
KNOWN_OFFSET = 7680
"""The largest class offset in wide use, and so the coarsest rounding that one is allowed to cause."""


class Judgement(NamedTuple):
    verdict: str
    why: str = ""
    """What is wrong, or for `valid` the variation."""
    rule: int | None = None
    image: int = 0
    rows: tuple[int, ...] = ()
    """The input rows concerned."""


class Overlaps(NamedTuple):
    first_beater: np.ndarray
    """For each candidate, the first output row that may suppress it; the number of rows if none may."""
    clash: tuple[int, int] | None
    """Two output rows that certainly overlap."""


def worst(judgements: list[Judgement]) -> Judgement:
    return max(judgements, key=lambda each: VERDICTS.index(each.verdict))


@np.errstate(all="ignore")
def judge(case: Case, answer: Answer, precision: float = 0.0) -> Judgement:
    if case.lacks:
        return Judgement("unsupported", case.lacks)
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
        return _judge_by_equality(case, image, output)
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
    if case.level == "boxes":
        kept, rounded, guessed = output.astype(np.int64), False, False
        same_bits = np.cumsum(pool.canonical)[kept] - 1 if (kept >= 0).all() and pool.canonical[kept].all() else None
    else:
        output = output.reshape(len(output), 6 + case.options.nm)
        same_bits = match_bits(pool.take(pool.canonical), output)
    if same_bits is not None and _is_the_reference(case, pool.take(pool.canonical), same_bits):
        return Judgement("exact")
    if case.level == "head":
        kept, rounded, guessed = match_rows(pool, output, precision)

    if (kept == FOREIGN).any():
        return _foreign(case, pool, output, int(np.argmax(kept == FOREIGN)))
    for variation, overlaps in _readings(case, pool, kept):
        broken = _replay(case, pool, pool.scores, tie_margin(case, pool.scores), kept, overlaps)
        if broken is None:
            break
        if variation == "rounding":
            judgement = broken
    else:
        if guessed and judgement.rule == 10 and case.role == "scene":
            advice = "but the output is rounded too coarsely to tell candidates apart; save more digits to settle it"
            return judgement._replace(verdict="inconclusive", why=f"{judgement.why}; {advice}")
        return judgement

    if case.role == "boundary" and 2 * len(kept) == len(pool.rows):
        why = "every pair whose IoU equals the threshold was suppressed, which rounding cannot explain"
        return Judgement("wrong", why, 10, rows=(0, 1))
    bits_differ = case.level == "head" and same_bits is None
    return Judgement(
        "valid", "rounded-output" if rounded else "rounding" if bits_differ and variation == "ties" else variation
    )


def _is_the_reference(case: Case, pool: Pool, kept: np.ndarray) -> bool:
    """The replay with no freedom: the reference's order and its arithmetic."""
    ranks = np.empty(len(pool.rows))
    ranks[reference.order(pool.scores)] = -np.arange(len(ranks))
    strict = pool._replace(required=pool.canonical)
    overlaps = partial(_overlaps, case, strict, kept, None)
    return _replay(case, strict, ranks, np.zeros(len(ranks)), kept, overlaps) is None


def _readings(case: Case, pool: Pool, kept: np.ndarray) -> Iterator[tuple[str, Callable[[], Overlaps]]]:
    """Ever more lenient ways to decide which boxes overlap, each with the name of the variation that it allows."""
    yield "ties", partial(_overlaps, case, pool, kept, None)
    reach = np.nan_to_num(np.abs(pool.boxes).max(axis=1, initial=0), posinf=0)
    play = COORDINATE_ULPS * np.spacing(reach.astype(np.float32)).astype(np.float64)
    yield "rounding", partial(_overlaps, case, pool, kept, play)
    if not case.options.agnostic and pool.classes.any() and reach.max() > 2:
        shifted = (np.abs(pool.classes) * KNOWN_OFFSET + reach).astype(np.float32)
        yield "offset-rounding", partial(_overlaps, case, pool, kept, play + np.spacing(shifted) / 2)


def _overlaps(case: Case, pool: Pool, kept: np.ndarray, play: np.ndarray | None) -> Overlaps:
    """By the reference's arithmetic; or, given each box's `play`, wherever moving its corners that far could matter."""
    threshold = case.options.iou_thres
    candidates = reference.Candidates(*pool[:5])
    boxes, groups = reference.separate_classes(
        candidates, case.options._replace(class_offset=0) if play is not None else case.options
    )
    bounds = boxes if play is None else boxes + play[:, None] * [-1, -1, 1, 1]
    slot_of = np.full(len(boxes), -1)
    slot_of[kept] = np.arange(len(kept))
    first_beater = np.full(len(boxes), len(kept))
    for slot, other in touching(bounds[kept], bounds):
        meet = (groups[kept[slot]] == groups[other]) & (kept[slot] != other)
        slot, other = slot[meet], other[meet]
        winner = kept[slot]
        if play is None:
            low = high = reference.iou(boxes[winner].T, boxes[other]).astype(np.float64)
        else:
            low, high = _iou_range(boxes[winner], boxes[other], np.maximum(play[winner], play[other]))
        for pair in np.flatnonzero((low > threshold) & (slot < slot_of[other]))[:1]:
            return Overlaps(first_beater, (int(winner[pair]), int(other[pair])))
        np.minimum.at(first_beater, other[high > threshold], slot[high > threshold])
    return Overlaps(first_beater, None)


def _iou_range(a: np.ndarray, b: np.ndarray, play: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, slack = a.astype(np.float64), b.astype(np.float64), 2 * play[:, None]
    shared = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])

    def iou(sign: int) -> np.ndarray:
        intersection = np.maximum(shared + sign * slack, 0).prod(axis=1)
        # What the boxes do not share moves the other way.
        rest = sum(np.maximum(box[:, 2:] - box[:, :2] - sign * slack, 0).prod(axis=1) for box in (a, b))
        return intersection / np.maximum(rest - intersection, intersection) * (1 + sign * 1e-6)

    solid = (a[:, 2:] > a[:, :2]).all(axis=1) & (b[:, 2:] > b[:, :2]).all(axis=1)
    return iou(-1), np.minimum(iou(1), 1) * solid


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

    units, first, counts = np.unique(pool.units[kept], return_index=True, return_counts=True)
    for repeated in first[counts > 1][:1]:
        return wrong(6, "{} is returned more than once", kept[repeated])
    if options.max_det is not None and len(kept) > options.max_det:
        return wrong(11, f"{len(kept)} detections are returned, but max_det is {options.max_det}")
    overlaps = find()
    if overlaps.clash:
        a, b = overlaps.clash
        overlap = reference.iou(pool.boxes[a], pool.boxes[b : b + 1])[0]
        return wrong(10, f"{{}} and {{}} are both kept, but their IoU is {overlap:.6g} > {options.iou_thres:g}", a, b)
    for slot in np.flatnonzero(scores[kept[1:]] > np.minimum.accumulate(scores[kept])[:-1] + margin[kept[1:]])[:1]:
        return wrong(8, "{} is returned before {}", kept[slot], kept[slot + 1])

    beater_scores = np.append(scores[kept], np.nan)[overlaps.first_beater]
    settled = np.isin(pool.units, np.concatenate([units, pool.units[beater_scores >= scores - margin]]))
    missing = pool.required & ~settled
    if len(kept) == options.max_det:
        missing &= scores > (scores[kept[-1]] if len(kept) else np.inf) + margin

    # One candidate per unit, for counting.
    counted = np.zeros(len(scores), bool)
    counted[np.unique(pool.units, return_index=True)[1]] = True
    counted &= pool.required | np.isin(pool.units, units)
    if options.max_nms is not None and counted.sum() > options.max_nms:
        cut = np.sort(scores[counted])[-options.max_nms] if options.max_nms else np.inf
        above, tied = scores > cut + margin, np.abs(scores - cut) <= margin
        places = options.max_nms - (counted & above).sum()
        late = kept[~above[kept]]
        for extra in late[~tied[late] | (np.arange(len(late)) >= places)][:1]:
            return wrong(8, f"{{}} is kept, but is not among the best {options.max_nms} candidates (max_nms)", extra)
        missing &= above | (tied & ((counted & tied & settled).sum() < places))

    for lost in np.flatnonzero(missing)[np.argsort(-scores[missing])[:1]]:
        if overlaps.first_beater[lost] < len(kept):
            return wrong(10, "{} is dropped in favour of the worse {}", lost, kept[overlaps.first_beater[lost]])
        return wrong(
            10, f"{{}} is missing, but no kept box of its group overlaps it by more than {options.iou_thres:g}", lost
        )
    return None


def _foreign(case: Case, pool: Pool, output: np.ndarray, position: int) -> Judgement:
    """Say how an output row differs from the nearest candidate."""
    if case.level == "boxes":
        return Judgement("wrong", f"output {position} is -1, which is not a box", 13)
    row, known = output[position], as_rows(pool)
    shown = f"output {position} ({', '.join(f'{value:.6g}' for value in row[:6])})"
    off = np.nan_to_num(np.abs(known[:, :4] - row[:4]).max(axis=1), nan=np.inf)
    reach = 2 * rounding_step(output[:, :4], 0).max() + 1e-5 * np.abs(row[:4]).max()
    for same in np.flatnonzero((off <= reach) & (known[:, 5] == row[5]))[:1]:
        rows = (int(pool.rows[same]),)
        if np.isclose(known[same, 4], row[4], rtol=1e-5):
            return Judgement("wrong", f"{shown} is row {rows[0]}, but its extra columns differ", 4, rows=rows)
        return Judgement("wrong", f"{shown} is row {rows[0]}, whose score is {known[same, 4]:.6g}", 4, rows=rows)
    for same in np.flatnonzero(np.isclose(known[:, 4], row[4], rtol=1e-6, atol=0) & (known[:, 5] == row[5]))[:1]:
        corners = ", ".join(f"{value:.6g}" for value in known[same, :4])
        why = f"{shown} has the score of row {pool.rows[same]}, whose corners are {corners}"
        return Judgement("wrong", why, 5, rows=(int(pool.rows[same]),))
    return Judgement("wrong", f"{shown} is not a candidate: no row passes the thresholds with that box and class", 6)


def _judge_by_equality(case: Case, image: int, output: np.ndarray) -> Judgement:
    """For merging and the variants, whose cases have no ties and are clear of rounding."""
    table, options = case.images[image], case.options
    if case.level == "boxes":
        kept = reference.nms(table[:, :4], table[:, 4], options.iou_thres, table[:, 5], options.overlap)
        right = np.array_equal(output, kept)
        return Judgement("exact") if right else Judgement("wrong", f"the indices are not {kept.tolist()}", case.rule)
    wanted = reference.detect(table, options)[0]
    if len(output) != len(wanted) or not np.allclose(
        output, wanted, rtol=1e-5, atol=2 * rounding_step(output[:, :4], 0).max(initial=0)
    ):
        return Judgement("wrong", f"the {len(output)} rows differ from the reference's {len(wanted)}", case.rule)
    return Judgement("exact") if np.array_equal(output[:, 4:], wanted[:, 4:]) else Judgement("valid", "rounding")
