"""Judging results that were saved elsewhere."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from nmsref import files, tensors
from nmsref.conformance import user_data, vectors
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.check import Request
from nmsref.conformance.diagnose import diagnose
from nmsref.conformance.judge import Judgement, judge
from nmsref.conformance.probes import Outcome
from nmsref.conformance.results import summarise
from nmsref.conformance.witnesses import witnesses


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


def _saved_pairs(
    inputs: Path, outputs: Path, setup: Setup, request: Request, unread: list[str]
) -> tuple[list[Case], dict[str, Answer]]:
    saved = {each.stem: each for each in sorted(outputs.iterdir())} if outputs.is_dir() else {inputs.stem: outputs}
    cases: list[Case] = []
    answers: dict[str, Answer] = {}
    for path in tensors.expand([inputs]):
        try:
            images = user_data.cases_from(path, setup, request.declared.get("layout"), request.nm, request.source)
            found = files.read_detections(saved[path.stem], 6 + request.nm) if path.stem in saved else None
            if found is not None and len(found) != len(images):
                raise ValueError(
                    f"{path} has {len(images)} images, but {saved[path.stem]} has results for {len(found)}"
                )
        except (ValueError, OSError) as error:
            if not inputs.is_dir():
                raise
            unread.append(str(error))
            continue
        cases += images
        answers |= {case.id: Answer([rows]) for case, rows in zip(images, found or (), strict=False)}
    return cases, answers
