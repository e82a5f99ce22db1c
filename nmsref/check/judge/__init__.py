"""Is an output right? Equality cannot say, because ties and rounding allow many right answers.

Each output row is first matched with a candidate, as the port's view would show it. The candidates that it kept are
then replayed against the rules.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from nmsref import reference
from nmsref.check.cases.case import Case, Role
from nmsref.check.judge.equality import judge_by_equality
from nmsref.check.judge.foreign import describe_foreign
from nmsref.check.judge.match import FOREIGN, match_bits, match_rows
from nmsref.check.judge.pool import Pool, gather
from nmsref.check.judge.replay import is_the_reference, judge_kept
from nmsref.check.judge.rounding import hides
from nmsref.check.judge.verdicts import FAILING, PASSING, Aspect, Judgement, Leeway, Outcome, Verdict, worst
from nmsref.ports.answer import Answer

__all__ = ["FAILING", "PASSING", "Aspect", "Judgement", "Leeway", "Outcome", "Verdict", "judge", "outcome_of", "worst"]

MORE_DIGITS = "save more digits to settle it"
HIGHEST_CLASS = 1e6
MOST_FOR_THE_REFERENCE = 15_000
"""Candidates. It takes quadratic time."""


def outcome_of(case: Case, answer: Answer) -> Outcome:
    return Outcome(case, answer, judge(case, answer))


@np.errstate(all="ignore")
def judge(case: Case, answer: Answer) -> Judgement:
    if case.lacks:
        return Judgement(Verdict.INCONCLUSIVE if case.required else Verdict.UNSUPPORTED, case.lacks)
    if answer.failure:
        return Judgement(Verdict.ERROR, str(answer.failure))
    if answer.outputs is None:
        return Judgement(Verdict.INCONCLUSIVE, "no result was saved for it")
    images, answered = len(case.table), len(answer.outputs)
    if answered < images:
        return Judgement(Verdict.WRONG, f"it is given {images} images, and answers for {answered}", 13, answered)
    if any(map(len, answer.outputs[images:])):
        return Judgement(Verdict.ERROR, f"returned detections for {answered} images, and was given {images}")
    return worst(_judge_image(case, image, answer.outputs[image])._replace(image=image) for image in range(images))


def _judge_image(case: Case, image: int, output: np.ndarray) -> Judgement:
    if nonsense := _not_rows(case, output) if case.setup.has_head else _not_indices(case, output):
        return Judgement(Verdict.ERROR, f"returned {nonsense}")
    if case.options.merge or case.options.features:
        return judge_by_equality(case, image, output)
    pool = gather(case, image)
    judgement = _judge_rows(case, pool, output) if case.setup.has_head else _judge_indices(case, pool, output)
    sound = np.isfinite(case.images[image]).all() and (pool.boxes[:, 2:] >= pool.boxes[:, :2]).all()
    if judgement.verdict is Verdict.WRONG and not sound:
        return judgement.undecided(
            "but ports may differ on the non-finite or inverted values in this input; remove them to settle it"
        )
    return judgement


def _not_indices(case: Case, output: np.ndarray) -> str | None:
    count = case.table.shape[1]
    stray = output[~((output == output.round()) & (output >= -1) & (output < count))]
    return f"{stray[0]:g}, which is not an index into {count} boxes" if len(stray) else None


def _not_rows(case: Case, output: np.ndarray) -> str | None:
    if len(output) and output.shape[1] != 6 + case.options.nm:
        return f"rows of {output.shape[1]} values, not {6 + case.options.nm}"
    classes = output[:, 5]
    stray = classes[~((classes == classes.round()) & (np.abs(classes) < HIGHEST_CLASS))]
    return f"{stray[0]:g} as a class; rows must be x1, y1, x2, y2, score, class" if len(stray) else None


def _judge_indices(case: Case, pool: Pool, output: np.ndarray) -> Judgement:
    kept = output.astype(np.int64)
    if (kept < 0).any():
        return Judgement(Verdict.WRONG, f"output {np.argmax(kept < 0)} is -1, which is not a box", 13)
    if pool.canonical[kept].all():
        among_canonical = np.cumsum(pool.canonical)[kept] - 1
        if is_the_reference(case, pool.take(pool.canonical), among_canonical):
            return Judgement(Verdict.EXACT)
    return judge_kept(case, pool, kept)


def _judge_rows(case: Case, pool: Pool, output: np.ndarray) -> Judgement:
    view, output = case.setup.view, output.reshape(len(output), 6 + case.options.nm)
    shown = pool._replace(boxes=view.show(pool.boxes))
    same_bits = match_bits(shown.take(pool.canonical), output)
    if same_bits is not None and is_the_reference(case, pool.take(pool.canonical), same_bits):
        return Judgement(Verdict.EXACT)

    match_with = partial(match_rows, shown, output, view, view.error_on(pool.boxes))
    match = match_with()
    if FOREIGN in match.candidates:
        return describe_foreign(shown, output, int(np.argmax(match.candidates == FOREIGN)), view)
    judgement = judge_kept(case, pool, match.candidates)
    if judgement.verdict is Verdict.WRONG and match.guessed:
        guesses = chain([match_with(cut_down=True).candidates], _as_the_reference(case, pool, shown, output))
        second_guesses = (judge_kept(case, pool, each) for each in guesses)
        if valid := next((each for each in second_guesses if each.verdict is Verdict.VALID), None):
            judgement = valid
        elif case.role is Role.SCENE and judgement.aspect is Aspect.SURVIVORS and judgement.rule in (6, 10):
            return judgement.undecided(
                f"but the output is rounded too coarsely to tell candidates apart; {MORE_DIGITS}"
            )
    if judgement.verdict is Verdict.WRONG:
        return judgement

    if case.required and match.step and hides(match.step, view.scaled(pool.boxes[match.candidates])):
        why = f"the boxes are rounded to steps of {match.step:g}, too coarse for their size"
        return Judgement(Verdict.INCONCLUSIVE, why, 5, advice=MORE_DIGITS)
    if match.rounded:
        return Judgement(Verdict.VALID, Leeway.ROUNDED_OUTPUT)
    if same_bits is None and judgement.why is Leeway.TIES:
        return Judgement(Verdict.VALID, Leeway.ROUNDING)
    return judgement


def _as_the_reference(case: Case, pool: Pool, shown: Pool, output: np.ndarray) -> Iterator[np.ndarray]:
    """Of candidates that look alike, those that the reference keeps, if they account for every row."""
    if len(pool.rows) > MOST_FOR_THE_REFERENCE:
        return
    options, view, canonical = case.options, case.setup.view, np.flatnonzero(pool.canonical)
    ranked = canonical[reference.order(pool.scores[canonical])[: options.max_nms]]
    boxes, groups = reference.separate_classes(reference.Candidates(*pool.take(ranked)[:5]), options)
    kept = np.sort(ranked[reference.suppress(boxes, groups, options.iou_thres, options.max_det)])
    found = match_rows(shown.take(kept), output, view, view.error_on(pool.boxes)).candidates
    if FOREIGN not in found:
        yield kept[found]
