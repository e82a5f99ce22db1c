"""Judging results that were saved elsewhere."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nmsref.conformance import user_data, vectors
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.check import Request
from nmsref.conformance.diagnose import diagnose
from nmsref.conformance.judge import Judgement, judge
from nmsref.conformance.probes import Outcome
from nmsref.conformance.results import summarise
from nmsref.conformance.witnesses import witnesses
from nmsref.io import tensors
from nmsref.io.detections import base_name, read_detections
from nmsref.io.results import ResultFolder


def verify(inputs: Path, outputs: Path, request: Request) -> dict[str, Any]:
    """`inputs` is a folder of vectors, one saved head, or a folder of them whose results have the same names."""
    unread: list[str] = []
    if (inputs / vectors.MANIFEST).exists():
        if inputs.resolve() == outputs.resolve():
            raise ValueError("the results must be in another folder than the vectors")
        setup, cases = vectors.read(inputs)
        setup = replace(setup, precision=request.declared.get("precision", setup.precision))
        answers = vectors.read_answers(outputs, cases)
    else:
        setup = Setup(supports=("nm",), **request.declared)
        cases, answers = _saved_pairs(inputs, outputs, setup, request, unread)

    outcomes = {}
    for case in cases:
        answer = answers.get(case.id, Answer())
        judgement = (
            judge(case, answer, setup.precision)
            if answer.outputs
            else Judgement("inconclusive", "no result was saved for it")
        )
        outcomes[case.id] = Outcome(case, answer, judgement)
    diagnosis = diagnose(outcomes, setup.precision)
    return summarise(
        str(outputs), setup, outcomes, diagnosis, witnesses(outcomes, diagnosis, setup), request.allow, unread=unread
    )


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
