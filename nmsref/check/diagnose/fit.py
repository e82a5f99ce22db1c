"""Searching for the faults under which the model answers as the port did. The result is only a proposal."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nmsref.check.faults import Fault, Form
from nmsref.check.faults.model import Model, TooLarge
from nmsref.check.faults.sample import Sample

SCREENED, OWN_SCREENED = 14, 5
"""Every form is first tried on this many of the unexplained samples, and on some of those built for its fault."""
SHORTLIST, FORMS_SHORTLISTED = 24, 4
RESTART_PREDICTIONS, MOST_PREDICTIONS = 25_000, 50_000
"""After this many, the search starts again no more, or looks for nothing new. Counting work, every run ends alike."""
BOXES_PER_PREDICTION = 12
"""A larger case counts as several."""
NOTHING, SPOILING = 1e-6, 0.01

Step = tuple[Fault, Form | None]


class Search:
    def __init__(self, forms: Mapping[Fault, Sequence[Form]]) -> None:
        self.forms = forms
        self._predictions = 0

    def fit(self, samples: Sequence[Sample], start: Model, free: Collection[Fault]) -> Model:
        """Change the `free` faults. While samples stay unexplained, one may stand in for others: ban each in turn."""
        model = self._descend(samples, start, free)
        tried: set[Fault] = set()
        while self._predictions < RESTART_PREDICTIONS and not all(sample.fits(model) for sample in samples):
            # The fault that is added last explains least, so it is the likeliest impostor.
            suspects = [fault for fault in reversed(model.faults) if fault in free and fault not in tried]
            if not suspects:
                break
            tried.add(suspects[0])
            others = [fault for fault in free if fault is not suspects[0]]
            rival = self._descend(samples, model.having(suspects[0], None), others)
            if set(rival.faults) - set(model.faults):
                rival = self._descend(samples, rival, free)
            if _cost(samples, rival) < _cost(samples, model) - NOTHING:
                model = rival
        for fault in model.faults:
            if fault in free:
                model = min([model, *self.stand_ins(samples, model, fault, free)], key=_price)
        return model

    def stand_ins(self, samples: Sequence[Sample], model: Model, fault: Fault, free: Collection[Fault]) -> list[Model]:
        """The models with another fault in place of this one that fit every sample that it fits, at no higher price."""
        without = model.having(fault, None)
        fitting = sorted((each for each in samples if each.fits(model)), key=lambda each: each.fits(without))
        others = [each for each in free if each not in model.forms and each.price <= fault.price]
        trials = (without.having(other, form) for other in others for form in self.forms[other])
        if not fitting or fitting[0].fits(without):
            return []
        return [trial for trial in trials if all(each.fits(trial) for each in fitting)]

    def _descend(self, samples: Sequence[Sample], model: Model, free: Collection[Fault]) -> Model:
        """Take the best single step (add, alter or remove a fault) until none helps."""
        shortlist: list[Step] = []
        is_fresh = False
        while True:
            removals: list[Step] = [(fault, None) for fault in model.faults if fault in free]
            if better := self._best(samples, model, removals + shortlist):
                model, is_fresh = better, False
            elif is_fresh or self._predictions >= MOST_PREDICTIONS:
                return model
            else:
                shortlist, is_fresh = self._shortlist(samples, model, free), True

    def _shortlist(self, samples: Sequence[Sample], model: Model, free: Collection[Fault]) -> list[Step]:
        """The steps that gain most on a few of the unexplained samples, in the catalogue's order."""
        unexplained = [sample for sample in samples if not sample.fits(model)]
        explained = [sample for sample in samples if sample.fits(model)]
        spread = _spread(unexplained, SCREENED)
        gains: list[tuple[float, Step]] = []
        for fault in free:
            own = _spread([each for each in unexplained if each.case.catches == fault.id], OWN_SCREENED)
            sound = _spread([each for each in explained if each.case.catches == fault.id], OWN_SCREENED)
            before = {sample: self._rough_cost(sample, model) for sample in [*own, *spread]}
            scored: list[tuple[float, Step]] = []
            for form in self.forms[fault] if before else ():
                trial = model.having(fault, form)
                gain = sum(max(cost - self._rough_cost(sample, trial), 0) for sample, cost in before.items())
                if gain and own:  # Of forms that gain alike, those that spoil nothing come first.
                    gain -= SPOILING * sum(self._rough_cost(sample, trial) > 0 for sample in sound)
                scored.append((gain - fault.price / 10, (fault, form)))
            gains += _highest(scored, FORMS_SHORTLISTED)
        return [step for _, step in _highest(gains, SHORTLIST)]

    def _count(self, sample: Sample) -> None:
        self._predictions += 1 + sample.case.size // BOXES_PER_PREDICTION

    def _rough_cost(self, sample: Sample, model: Model) -> float:
        """With nothing left open, which is quicker."""
        self._count(sample)
        try:
            return sample.gap_to(model.predict(sample.case, sample.image)).cost
        except TooLarge:
            return sample.gap(model).cost

    def _best(self, samples: Sequence[Sample], model: Model, steps: list[Step]) -> Model | None:
        # Unexplained samples first, so that a step is dropped as soon as what is left to gain is too little.
        ordered = sorted(samples, key=lambda sample: (sample.fits(model), sample.case.size))
        best, best_cost = None, _cost(samples, model) - NOTHING
        for fault, form in steps:
            trial = model.having(fault, form)
            cost = _price(trial)
            for sample in ordered:
                if cost >= best_cost:
                    break
                cost += sample.gap(trial).cost
                self._count(sample)
            if cost < best_cost:
                best, best_cost = trial, cost - NOTHING
        return best


def _cost(samples: Sequence[Sample], model: Model) -> float:
    return sum(sample.gap(model).cost for sample in samples) + _price(model)


def _price(model: Model) -> float:
    return sum(fault.price for fault in model.faults)


def _spread(samples: list[Sample], count: int) -> list[Sample]:
    return [
        samples[index] for index in np.unique(np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int))
    ]


def _highest(scored: list[tuple[float, Step]], count: int) -> list[tuple[float, Step]]:
    """Those that gain most, if they gain at all, in the order that they were in."""
    best = sorted(range(len(scored)), key=lambda index: -round(scored[index][0], 6))[:count]
    return [scored[index] for index in sorted(best) if scored[index][0] > NOTHING]
