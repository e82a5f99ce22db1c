"""Faults and variations that are read straight from a few cases, most by comparing the port with itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nmsref.conformance.case import Answer, Case
from nmsref.conformance.judge import FAILING, PASSING, Judgement, judge
from nmsref.conformance.model import Pick, Switches, predict


class Outcome(NamedTuple):
    case: Case
    answer: Answer
    judgement: Judgement


Outcomes = Mapping[str, Outcome]
"""By case id; only those that ran."""


def _outputs(outcomes: Outcomes, name: str) -> list[np.ndarray] | None:
    return outcomes[name].answer.outputs if name in outcomes else None


def _same(first: list[np.ndarray] | None, second: list[np.ndarray]) -> bool:
    return (
        first is not None
        and len(first) >= len(second)
        and all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-4, equal_nan=True)
            for a, b in zip(first, second, strict=False)
        )
    )


def _differs(outcomes: Outcomes, name: str, *twins: str) -> bool:
    """Whether case `name` failed, and not in the way that its twins did."""
    alone = [_outputs(outcomes, twin) for twin in twins]
    if name not in outcomes or outcomes[name].judgement.verdict not in FAILING or None in alone:
        return False
    return not _same(_outputs(outcomes, name), [each[0] for each in alone if each])


def _only_the_weighting_is_wrong(outcome: Outcome, precision: float) -> bool:
    """Whether a wrong answer would be right under the other rule for extras."""
    case, answer, judgement = outcome
    if judgement.verdict != "wrong" or not case.options.nm:
        return False
    other_rule = case.options._replace(weighted_extras=not case.options.weighted_extras)
    return judge(replace(case, options=other_rule), answer, precision).verdict in PASSING


def direct_faults(outcomes: Outcomes, precision: float) -> Iterator[tuple[str, str]]:
    """Each fault with a case that shows it."""
    for name, outcome in outcomes.items():
        if _only_the_weighting_is_wrong(outcome, precision):
            yield "extras-unweighted" if outcome.case.options.weighted_extras else "extras-weighted", name

    for fault, name in [("mutates-input", "basic/input-untouched"), ("empty-not-array", "basic/nothing-found")]:
        if name in outcomes and fault in outcomes[name].answer.remarks:
            yield fault, name

    if "shape/not-the-usual-one" in outcomes:  # It is only run on a port that turned out to need one shape.
        yield "hardcoded-shape", "shape/not-the-usual-one"
    guesses = [
        name
        for name in ("shape/fewer-rows-than-columns", "shape/six-rows")
        if _differs(outcomes, name, "shape/ordinary")
    ]
    yield from (("layout-guess", name) for name in guesses)
    if _differs(outcomes, "shape/one-class", "shape/ordinary"):
        yield "single-class-squeeze", "shape/one-class"
        if failure := outcomes["shape/one-class"].answer.failure:  # One candidate may be squeezed as one class is.
            yield from (
                ("single-class-squeeze", name) for name, each in outcomes.items() if each.answer.failure == failure
            )
    if _differs(outcomes, "shape/one-row", "shape/ordinary-one-box"):
        yield "layout-guess" if "shape/fewer-rows-than-columns" in guesses else "single-class-squeeze", "shape/one-row"

    if _outputs(outcomes, "basic/apart") and "basic/nothing-found" in outcomes:
        failure, squeezed = outcomes["basic/nothing-found"].answer.failure, outcomes.get("shape/one-class")
        if failure and not (squeezed and squeezed.answer.failure):
            yield "fails-on-empty", "basic/nothing-found"

    alone = [f"batch/image-{number}-alone" for number in range(3)]
    batch, slow = _outputs(outcomes, "batch/three-images"), _outputs(outcomes, "batch/slow-machine")
    if batch and _differs(outcomes, "batch/three-images", *alone):
        dropped = all(not len(each) for each in batch[1:]) and slow is not None and not _same(slow, batch)
        yield "time-limit-drop" if dropped else "batch-crosstalk", "batch/three-images"
    if batch and slow and len(slow[-1]) < len(batch[-1]):
        yield "time-limit-drop", "batch/slow-machine"

    hung = [name for name, outcome in outcomes.items() if (outcome.answer.failure or "").startswith("hung")]
    if "suppress/empty-winner" in hung and "basic/apart" not in hung:
        yield from (("zero-area-repeat", name) for name in hung if name.startswith(("suppress/", "odd/")))


def variations(outcomes: Outcomes, seen: Mapping[Case, list[Pick]], switches: Switches) -> Iterator[tuple[str, str]]:
    """Each variation with a case that shows it. The fitted faults are allowed for."""

    def rows(name: str, **more: bool) -> tuple[list[int], list[int]] | None:
        if name not in outcomes or (case := outcomes[name].case) not in seen:
            return None
        modelled = predict(case, {**switches, **{key.replace("_", "-"): on for key, on in more.items()}})
        return [pick.row for pick in seen[case]], [pick.row for pick in modelled]

    def departs(name: str, **more: bool) -> bool:
        return (both := rows(name, **more)) is not None and set(both[0]) != set(both[1])

    # An unstable sort may favour the last row in one case by chance, so that must hold in each that is reordered.
    reordered = [name for name in ("ties/few", "ties/many") if (both := rows(name)) and both[0] != both[1]]
    last_wins = all(departs(name) and not departs(name, tie_last_wins=True) for name in reordered)
    for name in reordered:
        yield "tie-last-wins" if last_wins else "tie-unstable", name

    def verdict(name: str) -> str | None:
        return outcomes[name].judgement.verdict if name in outcomes else None

    def count(name: str) -> int | None:
        outputs = _outputs(outcomes, name)
        return len(outputs[0]) if outputs else None

    if verdict("ties/between-classes") == "valid" and outcomes["ties/between-classes"].answer.outputs[0][0, 5]:  # type: ignore[index]
        yield "class-tie", "ties/between-classes"
    if verdict("ties/three-fifths-at-0.6") == "valid" and count("ties/three-fifths-at-0.6") != 6:
        yield "threshold-precision", "ties/three-fifths-at-0.6"
    for name, outcome in outcomes.items():
        if outcome.judgement[:2] == ("valid", "offset-rounding"):
            yield "offset-rounding", name
    if departs("odd/inverted-box") and count("odd/inverted-box") == 1:
        yield "flipped-normalised", "odd/inverted-box"
    yield from (("nan-crash", name) for name in ("odd/nan-score", "odd/nan-objectness") if verdict(name) == "error")
    if departs("order/scores-of-any-sign") and count("order/scores-of-any-sign") in (1, 2):
        yield "drops-nonpositive-scores", "order/scores-of-any-sign"
