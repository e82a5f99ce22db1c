"""What earlier calls leave behind in a port can look like any fault. A true one shows in a new process too."""

from __future__ import annotations

from dataclasses import replace

from nmsref.check.cases.case import Role
from nmsref.check.diagnose import Diagnosis, Outcomes
from nmsref.check.faults.evidence import alike
from nmsref.check.faults.model import Model
from nmsref.check.faults.sample import samples_of
from nmsref.check.judge import Outcome
from nmsref.ports import Port

CASES_PER_FAULT = 2


def first_stale(outcomes: Outcomes, port: Port) -> str | None:
    """A small failed case that gets another answer from a new process, after other calls than before."""
    failed = [each for each in outcomes.values() if each.failed and each.case.role is Role.FIT and samples_of(each)]
    failed = [each for each in failed if not Model().predict(each.case).has_ties]  # Ties may go any way each time.
    if failed:
        port.forget()
    return next((each.case.id for each in reversed(failed) if is_answered_otherwise(each, port)), None)


def borne_out(diagnosis: Diagnosis, outcomes: Outcomes, port: Port) -> Diagnosis:
    """Only the faults whose cases are answered alike when each is the port's first call."""

    def recurs(name: str) -> bool:
        port.forget()
        return not is_answered_otherwise(outcomes[name], port)

    confirmed = diagnosis.confirmed.items()
    true = {fault: names for fault, names in confirmed if all(map(recurs, names[:CASES_PER_FAULT]))}
    return replace(diagnosis, confirmed=true, possible={})


def is_answered_otherwise(outcome: Outcome, port: Port) -> bool:
    """A call that fails shows nothing: a new process may be slow to warm up."""
    before = outcome.answer.outputs
    if before is None:
        return False
    now = port.run(outcome.case.call()).outputs
    return now is not None and (len(now) != len(before) or not all(map(alike, before, now)))
