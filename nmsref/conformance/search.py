"""Looking for failures beyond the fixed cases. A case's id holds all that is needed to build it again."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nmsref import scenes
from nmsref.conformance.builder import Builder
from nmsref.conformance.case import Case, Setup
from nmsref.conformance.cases import scene

ARRANGEMENTS = ("clustered", "lattice", "chain", "identical", "log-uniform", "text-lines", "few-huge")


class _TimeIsUp(KeyboardInterrupt):
    """Hypothesis lets only this kind of exception end a run at once."""


def build(setup: Setup, name: str) -> Case:
    """The case `search/ARRANGEMENT/COUNT/SEED`."""
    try:
        _, arrangement, count, seed = name.split("/")
        rng = np.random.default_rng(int(seed))
        boxes = scenes.ARRANGEMENTS[arrangement](rng, int(count))
    except (ValueError, KeyError):
        raise ValueError(f"{name!r} is not a search case; those are search/ARRANGEMENT/COUNT/SEED") from None
    builder = Builder(setup)
    choices: dict[str, list[Any]] = {
        "iou_thres": [0.5, 0.3, 0.7, 0.1, 0.9],
        "agnostic": [False, True],
        "multi_label": [False, True],
        "max_det": [300, 2, 9],
    }
    options = {
        option: values[rng.integers(len(values))] for option, values in choices.items() if option in setup.supports
    }
    classes = int(rng.choice([1, 3, 20])) if setup.level == "head" or "idxs" in setup.supports else 1
    rows = scene(builder, rng, boxes * rng.choice([1, 1, 0.25, 4]) + rng.choice([0, 100, -50]), classes)
    if rng.random() < 0.3:
        rows = [row._replace(score=builder.score(round(row.score * 4) / 5)) for row in rows]
    builder.add(name, 10, "anything", rows, role="scene", **options)
    return builder.cases[0]


def search(setup: Setup, seconds: float, is_news: Callable[[Case], bool]) -> Case | None:
    """The simplest case found in the time for which `is_news` holds."""
    import hypothesis
    from hypothesis import strategies as st

    deadline, found = time.monotonic() + seconds, list[Case]()

    @hypothesis.settings(
        max_examples=10**8,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.sampled_from(ARRANGEMENTS), st.integers(1, 30) | st.integers(1, 400), st.integers(0, 2**31))
    def conforms(arrangement: str, count: int, seed: int) -> None:
        if time.monotonic() > deadline:
            raise _TimeIsUp
        case = build(setup, f"search/{arrangement}/{count}/{seed}")
        if not case.lacks and is_news(case):
            found.append(case)
            raise AssertionError

    with suppress(_TimeIsUp, AssertionError, hypothesis.errors.Flaky):
        conforms()
    return min(found, key=lambda case: case.size, default=None)
