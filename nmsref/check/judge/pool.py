"""Every candidate that a right port might have found, rounding and ties allowed for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nmsref import reference
from nmsref.check.cases.case import Case

SCORE_ULPS = 4
"""Computed scores this close count as tied."""


class Pool(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    extras: np.ndarray
    rows: np.ndarray
    offers: np.ndarray
    """Which offer of rule 6 each is. Classes that tie for a row's best are alternatives, and share one. Both rise."""
    required: np.ndarray
    """False if a right port may do without this candidate's offer."""
    canonical: np.ndarray
    """True for the reference's own candidates."""

    def by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """The first candidate of each input row that has any; and for each candidate, which of those rows it is in."""
        starts_a_row = np.diff(self.rows, prepend=-1) != 0
        return np.flatnonzero(starts_a_row), np.cumsum(starts_a_row) - 1

    def take(self, index: np.ndarray) -> Pool:
        if index.dtype == bool and index.all():
            return self
        return Pool(*(field[index] for field in self))


def tie_margin(case: Case, scores: np.ndarray) -> np.ndarray:
    if not case.options.rows_layout.has_objectness or not case.setup.has_head:  # These scores are given, not computed.
        return np.zeros(len(scores))
    return np.nan_to_num(SCORE_ULPS * np.spacing(np.abs(scores)), posinf=0).astype(np.float64)


def gather(case: Case, image: int) -> Pool:
    table, options = case.images[image], case.options
    if not case.setup.has_head:
        rows = np.arange(len(table))
        scored = ~np.isnan(table[:, 4])
        return Pool(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), table[:, 6:], rows, rows, scored, scored)

    class_count, conf = options.head_size(table.shape)[1], table.dtype.type(options.conf_thres)
    slack = SCORE_ULPS * np.spacing(conf)
    found = reference.candidates(
        table, options._replace(conf_thres=max(float(conf - slack), 0.0), multi_label=True, classes=None)
    )
    strict = reference.candidates(table, options)
    canonical = np.isin(found.rows * class_count + found.classes, strict.rows * class_count + strict.classes)

    # At the threshold, a port may fall either way if the threshold or the product had to be rounded.
    factors = table[found.rows, options.first_class_column + found.classes].astype(np.float64)
    product = factors * table[found.rows, 4] if options.rows_layout.has_objectness else factors
    doubtful = (np.abs(found.scores - conf) <= slack) & (
        (product != found.scores) | (float(conf) != options.conf_thres)
    )
    possible = doubtful | (found.scores > conf)

    offers = np.arange(len(found.rows))
    if not options.multi_label:
        offers = np.unique(found.rows, return_inverse=True)[1]
        best = np.zeros(len(offers), table.dtype)
        np.maximum.at(best, offers, found.scores)
        possible &= found.scores >= best[offers] - tie_margin(case, best[offers])
    listed = options.listed(class_count)[found.classes]
    required = np.isin(offers, offers[canonical]) & ~np.isin(offers, offers[possible & (doubtful | ~listed)])
    return Pool(*found, offers, required, canonical).take(possible & listed)
