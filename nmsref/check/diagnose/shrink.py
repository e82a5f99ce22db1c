"""Cutting a case down to the few rows that matter."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nmsref.check.cases.case import Case

MOST_ATTEMPTS, MOST_ROWS = 60, 8000
"""Shrinking stops after this many smaller cases, or this many rows in all of them."""


def shrink(case: Case, image: int, still_shows: Callable[[Case], bool], hint: Sequence[int] = ()) -> Case:
    """The smallest part of one image for which `still_shows` holds; or `case`. The rows of `hint` are tried first."""
    smallest, rows = case, case.live_rows(image)
    attempts = rows_tried = 0

    def shows_on(some: np.ndarray) -> bool:
        nonlocal smallest, rows, attempts, rows_tried
        is_smaller = 0 < len(some) < len(rows) or (len(some) > 0 and len(smallest.table) > 1)
        if not is_smaller or attempts >= MOST_ATTEMPTS or rows_tried + len(some) > MOST_ROWS:
            return False
        attempts, rows_tried = attempts + 1, rows_tried + len(some)
        smaller = case.with_rows(image, some)
        if not still_shows(smaller):
            return False
        smallest, rows = smaller, some
        return True

    if not shows_on(np.intersect1d(rows, hint).astype(int)) and len(case.table) > 1 and not shows_on(rows):
        return case
    step = len(rows)
    while step > 1 and attempts < MOST_ATTEMPTS:
        step, start = (step + 1) // 2, 0
        while start < len(rows):
            if not shows_on(np.delete(rows, np.s_[start : start + step])):
                start += step
    return smallest
