"""An NMS in which faults can be planted. A search changes one fault at a time, so stages are cached."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.cases.case import Case
from nmsref.check.faults.fault import STAGES, Effects, Fault, Form
from nmsref.check.faults.stages import (
    NO_TEST,
    Filter,
    Formula,
    Geometry,
    Head,
    Loop,
    Ranking,
    Result,
    Survivors,
    Test,
    candidate_rows,
)

CLOSE_CALL = 1e-3
"""An IoU that is this near the threshold, as a share of it, may go either way in a port."""
FEW_ROWS = 64
MOST_PAIRS = 20_000_000

Planted = tuple[tuple[Effects, Any], ...]

_TO_RANKING = frozenset(STAGES[: STAGES.index("rank") + 1])
_TO_WINNERS = frozenset(STAGES[: STAGES.index("loop") + 1])


class TooLarge(Exception):
    """The prediction would take too long."""


class Prediction(NamedTuple):
    rows: np.ndarray
    """x1, y1, x2, y2, score, class, with corners in the model's pixels."""
    sources: tuple[int, ...]
    """For each, the input row that suppression kept."""
    blanks: int
    has_ties: bool
    has_close_call: bool


class Model:
    """Some faults, each in one form."""

    def __init__(self, forms: Iterable[tuple[Effects, Form]] = ()) -> None:
        self.forms: dict[Effects, Form] = dict(forms)
        """In the order in which they were added."""
        in_turn = sorted(self.forms, key=lambda each: each.turn)
        self.planted: Planted = tuple((each, self.forms[each].value) for each in in_turn)
        self._to_ranking = _within(self.planted, _TO_RANKING)
        self._to_winners = _within(self.planted, _TO_WINNERS)

    def __repr__(self) -> str:
        return repr(self.planted)

    @property
    def faults(self) -> list[Fault]:
        return [each for each in self.forms if isinstance(each, Fault)]

    def having(self, effects: Effects, form: Form | None) -> Model:
        """With this form of a fault; or, for None, without the fault."""
        if form is None:
            return Model(item for item in self.forms.items() if item[0] is not effects)
        return Model([*self.forms.items(), (effects, form)])

    @np.errstate(all="ignore")
    def predict(self, case: Case, image: int = 0) -> Prediction:
        ranking, has_ties = _rank(case, image, self._to_ranking)
        winners, has_close_call = _suppress(case, image, self._to_winners)
        if winners is None:
            raise TooLarge
        survivors = Survivors(ranking, winners, winners, ranking.head.max_det)
        _apply("cap", survivors, self.planted)
        survivors.places = survivors.places[: survivors.max_det]
        _apply("arrange", survivors, self.planted)

        candidates = ranking.order[survivors.places]
        result = Result(survivors, candidate_rows(ranking, candidates))
        for stage in ("gather", "show", "pad"):
            _apply(stage, result, self.planted)
        sources = tuple(ranking.head.rows[ranking.rows[candidates]].tolist())
        return Prediction(result.rows, sources, result.blanks, has_ties, has_close_call)


def _within(planted: Planted, stages: frozenset[str]) -> Planted:
    return tuple(item for item in planted if item[0].stages & stages)


def _apply(stage: str, subject: Any, planted: Planted) -> None:
    for effects, value in planted:
        if stage in effects.stages:
            getattr(effects, stage)(subject, value)


@lru_cache(1024)
def read(case: Case, image: int) -> Head:
    """In one form for every layout and level."""
    table, options = case.images[image], case.options
    rows = np.arange(len(table)) if len(table) <= FEW_ROWS else np.flatnonzero(table.any(axis=1))
    boxes, table = case.corners(image)[rows].astype(np.float64), table[rows].astype(np.float64)
    objectness, conf_thres = np.ones((len(rows), 1)), options.conf_thres
    if case.setup.has_head:
        class_scores = table[:, options.first_class_column : table.shape[1] - options.nm]
        if options.rows_layout.has_objectness:
            objectness = table[:, 4:5]
    else:
        own_class = np.arange(int(table[:, 5].max(initial=0)) + 1) == table[:, 5:6]
        class_scores, conf_thres = np.where(own_class, table[:, 4:5], NO_TEST), NO_TEST
    listed = None if options.classes is None else options.listed(class_scores.shape[1])
    return Head(
        case, rows, boxes, objectness, class_scores, conf_thres, options.iou_thres, options.agnostic,
        options.multi_label, listed, options.max_det, options.max_nms,
    )  # fmt: skip


@lru_cache(4096)
def _rank(case: Case, image: int, planted: Planted) -> tuple[Ranking, bool]:
    """The ranking, and whether it has ties."""
    head = replace(read(case, image))
    _apply("read", head, planted)

    products = head.products()
    best = head.class_scores.argmax(axis=1)[:, None] == np.arange(products.shape[1])
    objectness = Test(head.objectness, head.conf_thres if case.setup.has_objectness else NO_TEST)
    tests = Filter(head, products, best, objectness, Test(products, head.conf_thres))
    _apply("filter", tests, planted)
    wanted = np.broadcast_to(tests.score.passed() & tests.objectness.passed(), products.shape)
    for other in (*tests.others, None if head.multi_label else best, head.listed):
        if other is not None:
            wanted = wanted & other

    rows, classes = np.nonzero(wanted)
    scores_by_row = np.broadcast_to(tests.scores, products.shape)
    scores = scores_by_row[rows, classes]
    ranking = Ranking(head, scores_by_row, rows, classes, scores, np.argsort(-scores, kind="stable"))
    ranked = scores[ranking.order]
    has_ties = bool((ranked[:-1] - ranked[1:] <= 1e-6 * np.abs(ranked[1:])).any())
    _apply("rank", ranking, planted)
    ranking.order = ranking.order[: head.max_nms]
    return ranking, has_ties


@lru_cache(4096)
def _suppress(case: Case, image: int, planted: Planted) -> tuple[list[int] | None, bool]:
    """The places kept, or None if that takes too long; and whether any IoU was a close call."""
    ranking, _ = _rank(case, image, _within(planted, _TO_RANKING))
    classes = ranking.classes[ranking.order]
    groups = np.zeros_like(classes) if ranking.head.agnostic else classes
    boxes = ranking.head.boxes[ranking.rows[ranking.order]]
    geometry = Geometry(ranking, boxes, classes, groups, case.options.class_offset, np.arange(len(boxes)))
    _apply("place", geometry, planted)
    if geometry.offset:
        geometry.apply_offset()

    formula = Formula()
    _apply("measure", formula, planted)
    overlaps = _Overlaps(geometry, formula)
    loop = Loop(geometry, overlaps)
    _apply("loop", loop, planted)
    try:
        return loop.run(), overlaps.has_close_call
    except TooLarge:
        return None, False


class _Overlaps:
    """From a place to its IoU with every place. Few boxes are all measured at once."""

    def __init__(self, geometry: Geometry, formula: Formula) -> None:
        self._corners, self._groups, self._formula = np.ascontiguousarray(geometry.boxes.T), geometry.groups, formula
        self._threshold = geometry.ranking.head.iou_thres
        self.has_close_call, self._pairs = False, 0
        self._all: np.ndarray | None = None

    def __call__(self, place: int) -> np.ndarray:
        if len(self._groups) > FEW_ROWS:
            return self._measure(np.s_[place : place + 1])[0]
        if self._all is None:
            self._all = self._measure(np.s_[:])
        return self._all[place]

    def _measure(self, places: slice) -> np.ndarray:
        overlaps = self._formula.iou(self._corners[:, places, None], self._corners[:, None])
        overlaps = np.where(self._groups[places, None] == self._groups, overlaps, -1)
        if not self.has_close_call:
            self.has_close_call = bool((np.abs(overlaps - self._threshold) < CLOSE_CALL * self._threshold).any())
        self._pairs += overlaps.size
        if self._pairs > MOST_PAIRS:
            raise TooLarge
        return overlaps
