"""Judging results that were saved elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmsref import files
from nmsref.conformance import user_data, vectors
from nmsref.conformance.case import Answer, Case, Setup
from nmsref.conformance.diagnose import diagnose
from nmsref.conformance.judge import Judgement, judge
from nmsref.conformance.probes import Outcome
from nmsref.conformance.results import summarise
from nmsref.conformance.witnesses import witnesses


def verify(
    inputs: Path, outputs: Path, declared: dict[str, Any], nm: int = 0, allow: Sequence[str] = ()
) -> dict[str, Any]:
    """`inputs` is a folder of vectors, one saved head, or a folder of them whose results have the same names."""
    if (inputs / vectors.MANIFEST).exists():
        if inputs.resolve() == outputs.resolve():
            raise ValueError("the results must be in another folder than the vectors")
        setup, cases = vectors.read(inputs)
        setup = replace(setup, precision=declared.get("precision", setup.precision))
        answers = vectors.read_answers(outputs, cases)
    else:
        setup, cases, answers = _saved_pairs(inputs, outputs, declared, nm)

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
    return summarise(str(outputs), setup, outcomes, diagnosis, witnesses(outcomes, diagnosis, setup), allow)


def _saved_pairs(
    inputs: Path, outputs: Path, declared: dict[str, Any], nm: int
) -> tuple[Setup, list[Case], dict[str, Answer]]:
    if inputs.is_dir():
        saved = {each.stem: each for each in sorted(outputs.iterdir())}
        pairs = [
            (each, saved.get(each.stem)) for each in sorted(inputs.iterdir()) if each.suffix.lower() in (".npy", ".npz")
        ]
        if not pairs:
            raise ValueError(f"{inputs} holds neither vectors nor .npy or .npz files")
    else:
        pairs = [(inputs, outputs)]
    setup = Setup(supports=("nm",), **declared)
    cases: list[Case] = []
    answers: dict[str, Answer] = {}
    for source, result in pairs:
        images = user_data.cases_from(source, setup, declared.get("layout"), nm)
        cases += images
        if result:
            found = files.read_detections(result, 6 + nm)
            if len(found) != len(images):
                raise ValueError(f"{source} has {len(images)} images, but {result} has results for {len(found)}")
            answers |= {case.id: Answer([rows]) for case, rows in zip(images, found, strict=True)}
    return setup, cases, answers
