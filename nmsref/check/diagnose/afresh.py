"""What earlier calls leave behind in a port can look like any fault. A true one shows in a new process too."""

from __future__ import annotations

from dataclasses import replace

from nmsref.check.diagnose import Diagnosis, Outcomes
from nmsref.check.faults import FAULTS
from nmsref.check.faults.calls import KeepsState
from nmsref.check.faults.evidence import alike
from nmsref.check.judge import Outcome
from nmsref.ports import Port

CASES_PER_FAULT = 2


def borne_out(diagnosis: Diagnosis, outcomes: Outcomes, port: Port) -> Diagnosis:
    """Starting a port can take seconds, so each case gets a process of its own only once state has shown."""
    keeps_state = FAULTS[KeepsState.id]
    shown = {fault: names[:CASES_PER_FAULT] for fault, names in diagnosis.confirmed.items() if fault is not keeps_state}

    def changes_when_alone(name: str) -> bool:
        port.forget()
        return _is_answered_otherwise(outcomes[name], port)

    if keeps_state not in diagnosis.confirmed:
        modelled = [names[0] for fault, names in shown.items() if fault in diagnosis.model.forms]
        if not modelled:
            return diagnosis
        port.forget()
        if not any(_is_answered_otherwise(outcomes[name], port) for name in modelled):
            return diagnosis

    impostors = [fault for fault, names in shown.items() if any(map(changes_when_alone, names))]
    confirmed = {fault: names for fault, names in diagnosis.confirmed.items() if fault not in impostors}
    stale = [*confirmed.pop(keeps_state, ()), *(name for fault in impostors for name in diagnosis.confirmed[fault])]
    if stale:
        confirmed = {keeps_state: list(dict.fromkeys(stale))} | confirmed
    return replace(diagnosis, confirmed=confirmed, possible={})


def _is_answered_otherwise(outcome: Outcome, port: Port) -> bool:
    """A call that fails shows nothing: a new process may be slow to warm up."""
    before = outcome.answer.outputs
    if before is None:
        return False
    now = port.run(outcome.case.call()).outputs
    return now is not None and (len(now) != len(before) or not all(map(alike, before, now)))
