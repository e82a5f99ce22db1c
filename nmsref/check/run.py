"""Putting a port that can be asked through the three stages."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nmsref.check import suite
from nmsref.check.calibrate import CONVENTIONS, Calibration, calibrate
from nmsref.check.cases import plain, scenes, user_data
from nmsref.check.cases.builder import Builder
from nmsref.check.cases.case import Case
from nmsref.check.diagnose import Diagnosis, afresh, diagnose
from nmsref.check.faults import FAULTS
from nmsref.check.faults.calls import HardcodedShape, KeepsState
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.model import Model
from nmsref.check.judge import Outcome, outcome_of
from nmsref.check.request import Request
from nmsref.check.results import Findings, summarise
from nmsref.ports import Port
from nmsref.ports.answer import Answer

PATIENCE = 10
"""A large case is run unless the smaller ones suggest that it would take more than this many time limits."""
MOST_HANGS = 8
MOST_SEARCHED = 400
"""Boxes in a scene of a search."""

Progress = Callable[[str, int, int], None]


def check(port: Port, request: Request, progress: Progress = lambda *_: None) -> dict[str, Any]:
    """The result, as the document that docs/reports.md describes. `port` has been entered."""
    run = Run(port, request)
    for number, outcome in enumerate(run.outcomes(), 1):
        progress(outcome.case.id, number, len(run.cases))
    progress("diagnosing", len(run.cases), len(run.cases))
    return run.result()


class Run:
    """It calibrates when it is made. Then take `outcomes`, and then the `result`."""

    def __init__(self, port: Port, request: Request) -> None:
        self.port, self.request, self._flushes = port, request, False
        self.calibration = self._calibrate()
        self.unread: list[str] = []
        self.cases = self._cases()
        self._outcomes = {each.case.id: each for each in self.calibration.outcomes}

    def ask(self, case: Case, expected_seconds: float = 0) -> Outcome:
        if not case.lacks and self.port.hangs >= MOST_HANGS:
            case = _not_run(case, f"the port has hung {MOST_HANGS} times")
        if self._flushes and not case.lacks:
            self.port.run(replace(case, table=np.zeros_like(case.table), labels=None).call())
        return outcome_of(case, Answer() if case.lacks else self.port.run(case.call(), expected_seconds))

    def _calibrate(self) -> Calibration:
        """It sends the same boxes again and again, which misleads it about a port that remembers its last call."""
        port, request = self.port, self.request
        calibration = calibrate(port.offers, request.declared, self.ask, request.allow)
        box = plain.first(Builder(replace(calibration.setup, reads_unit=calibration.stated.reads_unit)))
        if calibration.reached and afresh.is_answered_otherwise(self.ask(box), port):
            port.forget()
            self._flushes = True
            calibration = calibrate(port.offers, request.declared, self.ask, request.allow)
            self._flushes = False
        return calibration

    def outcomes(self) -> Iterator[Outcome]:
        """A case that is left out for the port's slowness is `inconclusive`: a cap could hide behind it."""
        yield from self.calibration.outcomes
        paces: dict[str, float] = {}  # For each series, the last case's seconds per pair of boxes.
        for case in self.cases:
            if case.id in self._outcomes:
                continue
            expected = paces.get(case.series, 0) * case.size**2
            if not self.calibration.reached:
                case = _not_run(case, "one plain box has failed")
            elif expected > PATIENCE * self.port.timeout:
                cure = f"--timeout {math.ceil(2 * expected / PATIENCE)} allows that"
                case = _not_run(case, f"it would take the port about {expected:.0f} s; {cure}")
            start = time.perf_counter()
            outcome = self._outcomes[case.id] = self.ask(case, expected)
            if case.series and not outcome.case.lacks:
                paces[case.series] = (outcome.answer.seconds or time.perf_counter() - start) / case.size**2
            yield outcome

    def result(self) -> dict[str, Any]:
        calibration, outcomes, only = self.calibration, self._outcomes, tuple(self.request.only)
        diagnosis = Diagnosis()
        if calibration.reached:
            diagnosis = self._diagnose()
            if found := self._search(diagnosis):
                outcomes[found.case.id] = found
        if only:  # Whatever is asked for rests on the calibration.
            kept = {each.case.id for each in calibration.outcomes} - {HardcodedShape.CASE}
            outcomes = {name: each for name, each in outcomes.items() if name.startswith(only) or name in kept}
        findings = Findings(calibration, outcomes, diagnosis, self.request.allow, self.unread)
        return summarise(self.port.name, findings, self.ask)

    def _diagnose(self) -> Diagnosis:
        ran = {name: each for name, each in self._outcomes.items() if not each.case.lacks}
        lab = Lab(self.calibration.setup, self.ask, self.calibration.clip)
        evidence, keeps_state = Evidence(ran, Model()), FAULTS[KeepsState.id]
        stale = afresh.first_stale(ran, self.port)
        if not stale and not KeepsState.is_unrepeatable(evidence):
            return diagnose(ran, lab)

        # What one call leaves behind spoils the next. An empty call in between may let the other faults show.
        self._flushes = True
        batches = [name for name, each in ran.items() if len(each.case.table) > 1]  # Nothing comes between images.
        again = {name: self.ask(each.case) for name, each in ran.items() if name not in (*batches, CONVENTIONS)}
        cleared = afresh.borne_out(diagnose(again, lab), again, self.port)
        shown = [*keeps_state.probe(evidence), *filter(None, [stale]), *filter(evidence.failed, batches)]
        self._outcomes |= {name: each for name, each in again.items() if name not in shown}
        others = {fault: [name for name in names if name not in shown] for fault, names in cleared.confirmed.items()}
        others.pop(keeps_state, None)
        return replace(cleared, confirmed={keeps_state: shown} | others)

    def _cases(self) -> list[Case]:
        setup, request = self.calibration.setup, self.request
        cases = suite.build(setup)
        cases += [scenes.searched(Builder(setup), name) for name in request.only if name.startswith(scenes.SEARCH)]
        reads_one_layout = len(setup.level.layouts) > 1 and setup.layout != "yolov5"
        layout = setup.layout if reads_one_layout else request.declared.get("layout")
        for path, name in user_data.short_names(request.data).items():
            try:
                cases += user_data.cases_from(path, name, setup, layout, request.nm, request.source)
            except (ValueError, OSError) as error:
                self.unread.append(str(error))
        for name in request.only:
            if not any(each.case.id.startswith(name) for each in self.calibration.outcomes):
                cases = _requiring(cases, name)
        return cases

    def _search(self, diagnosis: Diagnosis) -> Outcome | None:
        """A failure that the faults do not explain, in scenes that no run has had."""
        rng, deadline = np.random.default_rng(), time.monotonic() + self.request.search_seconds
        while time.monotonic() < deadline:
            count = round(MOST_SEARCHED ** rng.random())
            name = f"{scenes.SEARCH}{rng.choice(scenes.ARRANGEMENTS)}/{count}/{rng.integers(2**31)}"
            outcome = self.ask(scenes.searched(Builder(self.calibration.setup), name))
            if outcome.failed and not diagnosis.explains(outcome):
                return outcome
        return None


def _not_run(case: Case, why: str) -> Case:
    return case if case.lacks else replace(case, lacks=f"not run: {why}", required=True)


def _requiring(cases: list[Case], name: str) -> list[Case]:
    """The user has asked for the cases whose ids start with `name`, so at least one of them has to be judged."""
    named = [case for case in cases if case.id.startswith(name)]
    if not named:
        raise ValueError(f"no case is called {name!r}; --json lists them all")
    if not all(case.lacks for case in named):
        return cases
    return [replace(case, required=True) if case in named else case for case in cases]
