"""Choosing the failures to show, and making them small."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from nmsref.check.cases.case import Case, Role
from nmsref.check.diagnose import Diagnosis, Outcomes
from nmsref.check.diagnose.shrink import shrink
from nmsref.check.faults import Fault
from nmsref.check.faults.lab import Ask
from nmsref.check.faults.model import Model, Prediction, TooLarge
from nmsref.check.faults.sample import Sample, samples_of
from nmsref.check.judge import Outcome
from nmsref.check.judge.foreign import listed
from nmsref.ports.answer import Trouble

UNEXPLAINED_SHOWN = 5


def of_fault(fault: Fault, outcomes: Outcomes, diagnosis: Diagnosis, ask: Ask | None) -> Outcome | None:
    """Best is a case that was built for this fault, and in which no other has a part."""

    def drawbacks(outcome: Outcome) -> tuple[bool, bool, bool, int]:
        case, is_own = outcome.case, outcome.case.catches == fault.id
        others = len(diagnosis.blamed_for(case.id)) > 1
        return case.id in diagnosis.partly, others, not is_own, 0 if is_own and not fault.is_a_cap else case.size

    showing = [outcomes[name] for name in diagnosis.confirmed[fault] if name in outcomes]
    if not showing:
        return None
    best, model = min(showing, key=drawbacks), diagnosis.model
    if fault not in model.forms or not samples_of(best):
        return best
    without = model.having(fault, None)

    def shows_it(outcome: Outcome) -> bool:
        return any(each.fits(model) and not each.fits(without) for each in samples_of(outcome))

    if ask and best.case.role is Role.BOUNDARY:
        pair = best.case.with_rows(0, np.arange(2))
        best = again if shows_it(again := ask(pair)) else best
    elif ask and not fault.is_a_cap:
        best = _shrunk(best, ask, shows_it)
    return _about(best, model, without)


def of_unexplained(failures: Iterable[Outcome], diagnosis: Diagnosis, ask: Ask | None) -> list[Outcome]:
    """Small ones, and of different kinds where there are several."""
    kinds: dict[tuple[object, ...], list[Outcome]] = {}
    for outcome in sorted(failures, key=lambda each: each.case.size):
        verdict, rule, failure = outcome.judgement.verdict, outcome.judgement.rule, outcome.answer.failure
        kinds.setdefault((verdict, rule, failure and failure.kind), []).append(outcome)
    ranked = sorted(
        ((place, each) for kind in kinds.values() for place, each in enumerate(kind)), key=lambda pair: pair[0]
    )
    chosen = [outcome for _, outcome in ranked[:UNEXPLAINED_SHOWN]]
    return [_shrunk(each, ask, lambda again: not diagnosis.explains(again)) if ask else each for each in chosen]


def _shrunk(outcome: Outcome, ask: Ask, is_alike: Callable[[Outcome], bool]) -> Outcome:
    if outcome.case.role is Role.PROBE or outcome.answer.failed_by(Trouble.HUNG):
        return outcome
    smallest = outcome

    def still_shows(case: Case) -> bool:
        nonlocal smallest
        again = ask(case)
        if again.judgement.verdict is not outcome.judgement.verdict or not is_alike(again):
            return False
        smallest = again
        return True

    image = min(outcome.judgement.image, len(outcome.case.table) - 1)
    shrink(outcome.case, image, still_shows, outcome.judgement.rows)
    return smallest


def _about(outcome: Outcome, model: Model, without: Model) -> Outcome:
    """The judge speaks of the first thing that is wrong. If other faults have a part, that may be theirs."""
    case, image = outcome.case, outcome.judgement.image
    try:
        if Sample.predicted(case, without, image).fits(Model()):
            return outcome
        difference = _difference(without.predict(case, image), model.predict(case, image))
    except TooLarge:
        return outcome
    return outcome._replace(judgement=outcome.judgement._replace(why=f"its other faults aside, {difference}"))


def _difference(before: Prediction, after: Prediction) -> str:
    lost, added = (list(Counter(a.sources) - Counter(b.sources)) for a, b in [(before, after), (after, before)])
    if lost and added:
        return f"row {added[0]} is returned in place of row {lost[0]}"
    if lost or added:
        return f"row {lost[0]} is missing" if lost else f"row {added[0]} is returned, and should not be"
    if before.sources != after.sources:
        early, late = next((a, b) for a, b in zip(after.sources, before.sources, strict=True) if a != b)
        return f"row {early} is returned before row {late}"
    for source, right, wrong in zip(before.sources, before.rows, after.rows, strict=False):
        if not np.array_equal(right, wrong):
            return f"row {source} is returned as ({listed(wrong)}), and not as ({listed(right)})"
    return "rows that are no detections follow the last one"
