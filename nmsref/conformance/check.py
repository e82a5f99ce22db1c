"""Putting a port through the cases, and finding out what is wrong with it."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nmsref.conformance import cases as fixed
from nmsref.conformance import search, user_data
from nmsref.conformance.builder import Builder
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.diagnose import diagnose
from nmsref.conformance.faults import FAULTS
from nmsref.conformance.judge import FAILING, judge
from nmsref.conformance.observe import observe
from nmsref.conformance.ports import Port
from nmsref.conformance.probes import Outcome
from nmsref.conformance.results import summarise
from nmsref.conformance.witnesses import fits, witnesses
from nmsref.io.tensors import Source
from nmsref.options import LAYOUTS

USUAL_SHAPES = {"yolov5": (1, 25200, 85), "yolov8": (1, 84, 8400), "yolov8-rows": (1, 8400, 84)}
PATIENCE = 10
"""A large case is run unless the smaller ones suggest that it would take more than this many time limits."""
MOST_HANGS = 8

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Request:
    """What the user asks of a check."""

    declared: dict[str, Any] = field(default_factory=dict)
    """Fields of `Setup` that the user states, because the port has them baked in."""
    allow: Sequence[str] = ()
    only: Sequence[str] = ()
    """Case ids, or their beginnings. The diagnosis still uses every fixed case."""
    data: Sequence[Path] = ()
    nm: int = 0
    search_seconds: float = 0
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        if unknown := set(self.allow) - set(FAULTS):
            raise ValueError(f"unknown fault {min(unknown)!r}: choose from {', '.join(FAULTS)}")


def check(port: Port, request: Request, progress: Progress = lambda *_: None) -> dict[str, Any]:
    """The result, as the document that docs/reports.md describes. `port` has been entered."""
    declared = _declared(port, request)
    setup = _calibrate(port, declared, "layout" in request.declared or "layout" in port.offer)
    cases = fixed.build(setup) + [search.build(setup, name) for name in request.only if name.startswith("search/")]
    layout = setup.layout if setup.layout != "yolov5" else request.declared.get("layout")
    unread = []
    for path, name in user_data.short_names(request.data).items():
        try:
            cases += user_data.cases_from(path, name, setup, layout, request.nm, request.source)
        except (ValueError, OSError) as error:
            unread.append(str(error))
    for name in request.only:
        cases = _requiring(cases, name)

    def run(case: Case, expected_seconds: float = 0) -> Outcome:
        answer = Answer() if case.lacks else port.run(case, setup, expected_seconds)
        return Outcome(case, answer, judge(case, answer, setup.precision))

    outcomes = {}
    for number, outcome in enumerate(_run_in_time(cases, run, port)):
        outcomes[outcome.case.id] = outcome
        progress(outcome.case.id, number + 1, len(cases))
    progress("diagnosing", len(cases), len(cases))
    if setup.shape != declared.shape:
        probe = replace(
            _first_case(replace(setup, shape=None)),
            id="shape/not-the-usual-one",
            role="probe",
            catches="hardcoded-shape",
        )
        answer = port.run(probe, replace(setup, shape=None))
        outcomes[probe.id] = Outcome(probe, answer, judge(probe, answer))
    diagnosis = diagnose({name: each for name, each in outcomes.items() if not each.case.lacks}, setup.precision)

    if request.search_seconds:
        progress("searching", len(cases), len(cases))

        def is_news(case: Case) -> bool:
            outcome = run(case)
            return outcome.judgement.verdict in FAILING and not fits(outcome, diagnosis.switches, setup)

        if found := search.search(setup, request.search_seconds, is_news):
            outcomes[found.id] = run(found)

    if request.only:
        outcomes = {name: each for name, each in outcomes.items() if name.startswith(tuple(request.only))}
    shown = witnesses(outcomes, diagnosis, setup, run)
    notes = [f"The port reads the {setup.layout} layout; --layout says so."] * (setup.layout != declared.layout)
    return summarise(port.name, setup, outcomes, diagnosis, shown, request.allow, notes, unread)


def _declared(port: Port, request: Request) -> Setup:
    """What is baked in cannot be varied, even if the port takes it as an argument."""
    setup = Setup(**port.offer | request.declared)
    return replace(setup, supports=tuple(name for name in setup.supports if name not in request.declared))


def _first_case(setup: Setup) -> Case:
    builder = Builder(setup)
    fixed.basic(builder)
    return builder.cases[0]


def _calibrate(port: Port, declared: Setup, layout_known: bool) -> Setup:
    """The first layout and shape in which the port makes sense of four separate boxes, or else the best."""
    if declared.level == "boxes":
        return declared
    layouts = [declared.layout] if layout_known else [each for each in LAYOUTS if _has_classes(declared.shape, each)]
    setups = [replace(declared, layout=layout) for layout in layouts]
    if not declared.shape:
        setups = [each for setup in setups for each in (setup, replace(setup, shape=USUAL_SHAPES[setup.layout]))]
    best, most = declared, 0
    for setup in setups:
        case = _first_case(setup)
        answer = port.run(case, setup)
        if port.hangs:
            break
        readable = answer.outputs and judge(case, answer).verdict != "error"
        picks = observe(case, answer.outputs[0], setup.precision) if answer.outputs and readable else []
        recognised = len({pick.row for pick in picks if pick.row >= 0 and pick.cls == 0 and 0 < pick.score <= 1})
        if recognised > most:
            best, most = setup, recognised
        if most == case.size:
            break
    return best


def _has_classes(shape: tuple[int, ...] | None, layout: str) -> bool:
    """Whether `shape` looks like a head in `layout`: more rows than columns, and room for a class."""
    if shape is None:
        return True
    rows, columns = shape[:0:-1] if layout == "yolov8" else shape[1:]
    return rows >= columns > 4 + (layout == "yolov5")


def _requiring(cases: list[Case], name: str) -> list[Case]:
    """The user has asked for the cases whose ids start with `name`, so at least one of them has to be judged."""
    named = [case for case in cases if case.id.startswith(name)]
    if not named:
        raise ValueError(f"no case is called {name!r}; --json lists them all")
    if not all(case.lacks for case in named):
        return cases
    return [replace(case, required=True) if case in named else case for case in cases]


def _run_in_time(cases: list[Case], run: Callable[[Case, float], Outcome], port: Port) -> Iterator[Outcome]:
    """A case that is left out for the port's slowness is `inconclusive`: a cap could hide behind it."""
    costs: dict[str, float] = {}  # For each family of large cases, the last one's seconds per pair of boxes.
    for case in cases:
        family = re.sub(r"\d+", "", case.id) if case.id.startswith("size/") else ""
        expected = costs.get(family, 0) * case.size**2
        if not case.lacks and port.hangs >= MOST_HANGS:
            case = replace(case, lacks=f"not run: the port has hung {MOST_HANGS} times", required=True)
        elif not case.lacks and expected > PATIENCE * port.timeout:
            cure = f"--timeout {math.ceil(2 * expected / PATIENCE)} allows that"
            case = replace(case, lacks=f"not run: it would take the port about {expected:.0f} s; {cure}", required=True)
        start = time.perf_counter()
        outcome = run(case, expected)
        if family and not case.lacks:
            costs[family] = (outcome.answer.seconds or time.perf_counter() - start) / case.size**2
        yield outcome
