"""Choosing the failures to show, and making them small."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from nmsref.conformance.case import Case, Setup
from nmsref.conformance.diagnose import Diagnosis
from nmsref.conformance.fit import miss, without
from nmsref.conformance.judge import FAILING
from nmsref.conformance.model import Switches
from nmsref.conformance.observe import observe
from nmsref.conformance.probes import Outcome
from nmsref.conformance.shrink import shrink

SHRINK_SECONDS = 0.3
UNEXPLAINED_SHOWN = 5


def fits(outcome: Outcome, switches: Switches, setup: Setup) -> bool:
    """Whether a wrong answer is the one that these faults predict."""
    case, answer, judgement = outcome
    if not answer.outputs or judgement.verdict != "wrong" or not switches or case.options.features:
        return False
    return not miss(case, observe(case, answer.outputs[0], setup.precision), switches)


def witnesses(
    outcomes: Mapping[str, Outcome], diagnosis: Diagnosis, setup: Setup, run: Callable[[Case], Outcome] | None = None
) -> dict[str, Outcome]:
    """A failure for each fault, by its id, and some that no fault explains, by theirs. With `run` they are shrunk."""

    def shrunk(outcome: Outcome, fault: str | None) -> Outcome:
        if run is None or outcome.case.role == "probe" or (outcome.answer.failure or "").startswith("hung"):
            return outcome

        def attempt(case: Case) -> Outcome | None:
            again = run(case)
            explained = fits(again, diagnosis.switches, setup)
            alike = explained and not fits(again, without(diagnosis.switches, fault), setup) if fault else not explained
            return again if alike and again.judgement.verdict == outcome.judgement.verdict else None

        return shrink(outcome, attempt, SHRINK_SECONDS)

    shown = {}
    for fault, names in diagnosis.confirmed.items():
        # Best is a case built for this fault, in which no other has a part.
        ranked = [
            (
                name in diagnosis.partly,
                len(diagnosis.blamed_for(name)),
                outcomes[name].case.catches != fault,
                outcomes[name].case.size,
                name,
            )
            for name in names
            if name in outcomes
        ]
        if ranked:
            best = outcomes[min(ranked)[-1]]
            shown[fault] = shrunk(best, fault) if fault in diagnosis.switches else best

    failed = [each for each in outcomes.values() if each.judgement.verdict in FAILING and each.case.role != "advisory"]
    unexplained = sorted(
        (each for each in failed if not diagnosis.blamed_for(each.case.id)), key=lambda each: each.case.size
    )
    return shown | {each.case.id: shrunk(each, None) for each in unexplained[:UNEXPLAINED_SHOWN]}
