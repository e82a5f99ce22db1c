"""Judging results that were saved elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nmsref.check import vectors
from nmsref.check.calibrate import Calibration, calibrate_saved, conventions
from nmsref.check.calibrate.echoes import echoes_in
from nmsref.check.calibrate.reach import MISREADINGS
from nmsref.check.calibrate.views import Certainty
from nmsref.check.cases import user_data
from nmsref.check.cases.builder import snapped
from nmsref.check.cases.case import Case
from nmsref.check.diagnose import Diagnosis, diagnose
from nmsref.check.faults.lab import Lab
from nmsref.check.judge import PASSING, Outcome, outcome_of
from nmsref.check.request import Request
from nmsref.check.results import Findings, summarise
from nmsref.check.setup import Setup
from nmsref.io import tensors
from nmsref.io.detections import base_name, read_detections
from nmsref.io.results import ResultFolder
from nmsref.ports.answer import Answer

OF_THE_OUTPUT = ("precision", "image_size", "resize", "output_format", "score_step", "coordinates", "input_size")
"""What may be declared after the vectors were written."""
FEWEST_AGREEING, MOST = 3, 0.8


def verify(inputs: Path, outputs: Path, request: Request) -> dict[str, Any]:
    """`inputs` is a folder of vectors, one saved head, or a folder of them whose results have the same names."""
    of_vectors = (inputs / vectors.MANIFEST).exists()
    return summarise(str(outputs), (_of_vectors if of_vectors else _of_saved_heads)(inputs, outputs, request))


def _of_vectors(inputs: Path, outputs: Path, request: Request) -> Findings:
    if inputs.resolve() == outputs.resolve():
        raise ValueError("the results must be in another folder than the vectors")
    written = vectors.read(inputs)
    answers, allow = vectors.read_answers(outputs, written.cases), [*written.allow, *request.allow]
    stated = _restated(written.setup, request.declared)
    outcomes = _judged(written.cases, answers, stated)
    calibration = calibrate_saved(stated, {*written.declared, *request.declared}, outcomes, allow)
    if not calibration.reached:
        return Findings(
            calibration, {each.case.id: each for each in calibration.outcomes}, _misread(outcomes, calibration), allow
        )
    return _diagnosed(calibration, outcomes, answers, allow)


def _restated(written: Setup, declared: Mapping[str, Any]) -> Setup:
    """The inputs are what they are, so only the output's conventions can still change."""
    stored = written.stored()
    changeable = OF_THE_OUTPUT if written.has_head else ()
    for name, value in declared.items():
        if name not in changeable and value != stored[name]:
            raise ValueError(f"the vectors were written for {name} {stored[name]}, not {value}; write them again")
    return replace(Setup.as_stated(**stored | dict(declared)), reads_unit=written.reads_unit)


def _of_saved_heads(inputs: Path, outputs: Path, request: Request) -> Findings:
    stated, unread = Setup.as_stated(supports=("nm",), **request.declared), list[str]()
    cases, answers = _saved_pairs(inputs, outputs, stated, request, unread)
    outcomes = _judged(cases, answers, stated)
    calibration = Calibration(stated, stated, set(request.declared))
    failed = [each for each in outcomes.values() if each.failed]
    echoes = [echo for each in failed[:10] for echo in echoes_in(each)]
    found = conventions.of_echoes(stated, echoes, {}, request.allow)
    if found.certainty >= Certainty.NAMED and found.setup != stated:
        calibration.adopt(found)
        calibration.settle(failed[0])
    return replace(_diagnosed(calibration, outcomes, answers, request.allow), unread=unread)


def _judged(cases: Iterable[Case], answers: Mapping[str, Answer], setup: Setup) -> dict[str, Outcome]:
    cases = (snapped(replace(case, setup=setup)) for case in cases)
    return {case.id: outcome_of(case, answers.get(case.id, Answer())) for case in cases}


def _diagnosed(
    calibration: Calibration, outcomes: dict[str, Outcome], answers: Mapping[str, Answer], allow: Sequence[str]
) -> Findings:
    if calibration.setup != calibration.stated:
        outcomes = _judged((each.case for each in outcomes.values()), answers, calibration.setup)
    diagnosis = diagnose(outcomes, Lab(calibration.setup, clip=calibration.clip))
    return Findings(calibration, {each.case.id: each for each in calibration.outcomes} | outcomes, diagnosis, allow)


def _misread(outcomes: Mapping[str, Outcome], calibration: Calibration) -> Diagnosis:
    """No box can be written for such a port now, but its answers may be right for the inputs as it reads them."""
    small = [each for each in outcomes.values() if each.answer.outputs and each.case.size <= 200]
    for fault in MISREADINGS if calibration.setup.has_head else ():
        if wiring := fault.misread(calibration.setup.wiring):
            again = [outcome_of(case.as_read_by(wiring), answer) for case, answer, _ in small]
            agreeing = [each for each in again if each.judgement.verdict in PASSING]
            telling = [each for each in agreeing if each.answer.outputs and len(each.answer.outputs[0])]
            if len(telling) >= FEWEST_AGREEING and len(agreeing) >= MOST * len(again):
                calibration.learnt = []
                return Diagnosis(confirmed={fault: [each.case.id for each in calibration.outcomes]})
    return Diagnosis()


def files_read(inputs: Path, outputs: Path) -> list[Path]:
    """What `verify` depends on, and so what no report may replace."""
    if (inputs / vectors.MANIFEST).exists():
        sources, names = vectors.own_files(inputs), vectors.case_names(inputs)
    else:
        sources = tensors.expand([inputs])
        names = [name for path in sources for name in (path.stem, path.name)]
    if not outputs.is_dir():
        return [*sources, outputs]
    folder = ResultFolder(outputs)
    return [*sources, *(path for name in names for path in folder.named(name))]


def _saved_pairs(
    inputs: Path, outputs: Path, setup: Setup, request: Request, unread: list[str]
) -> tuple[list[Case], dict[str, Answer]]:
    names, width = user_data.short_names(tensors.expand([inputs])), 6 + request.nm
    folder = ResultFolder(outputs) if outputs.is_dir() else None
    base_names = set(map(base_name, names))
    read_all = cache(lambda: read_detections(outputs, width))
    cases: list[Case] = []
    answers: dict[str, Answer] = {}
    for path, name in names.items():
        try:
            images = user_data.cases_from(path, name, setup, request.declared.get("layout"), request.nm, request.source)
            if folder:
                found = folder.results_for(path, name == path.stem, len(images), width)
            else:
                found = read_all().images(path, len(images), base_names)
        except (ValueError, OSError) as error:
            if not inputs.is_dir():
                raise
            unread.append(str(error))
            continue
        cases += images
        answers |= {case.id: Answer([rows]) for case, rows in zip(images, found or (), strict=False)}
    return cases, answers
