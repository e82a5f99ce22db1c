"""Cutting a failing case down to the few rows that matter."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from nmsref.conformance.case import Case
from nmsref.conformance.pool import gather
from nmsref.conformance.probes import Outcome


def shrink(outcome: Outcome, attempt: Callable[[Case], Outcome | None], seconds: float) -> Outcome:
    """The smallest failure found in the time. `attempt` runs a case, and gives None unless it fails in the same way."""
    case, image = outcome.case, outcome.judgement.image
    deadline = time.monotonic() + seconds
    rows = np.flatnonzero(case.table[image].any(axis=1))

    def fails_on(some: np.ndarray) -> bool:
        nonlocal outcome, rows
        smaller = (
            attempt(case.with_rows(image, some)) if 0 < len(some) < len(rows) and time.monotonic() < deadline else None
        )
        if smaller:
            outcome, rows = smaller, some
        return bool(smaller)

    if not fails_on(np.intersect1d(rows, outcome.judgement.rows)):
        fails_on(np.intersect1d(rows, gather(case, image).rows))
    step = len(rows)
    while step > 1:
        step, start = (step + 1) // 2, 0
        while start < len(rows) and time.monotonic() < deadline:
            start += 0 if fails_on(np.delete(rows, np.s_[start : start + step])) else step
    return outcome
