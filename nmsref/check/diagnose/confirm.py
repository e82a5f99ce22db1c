"""From a fitted model to the faults that may be named: the port has to side with each of them every time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nmsref.check.cases.case import Role
from nmsref.check.diagnose import trials
from nmsref.check.diagnose.fit import Search
from nmsref.check.faults import FAULTS, Fault, Form
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.model import Model
from nmsref.check.faults.sample import TOO_LARGE, Sample, samples_of

ROUNDS = 5
MOST_FITTED = 40
"""Boxes in a case that every form is tried on."""
FEWEST_TRIALS, FEWEST_LARGE_TRIALS, FEWEST_SAVED = 3, 1, 2
"""How often the port must have sided with a fault."""

Fitted = Callable[[], list[Sample]]
"""The samples to fit, with the trials so far."""


@dataclass
class Findings:
    model: Model = field(default_factory=Model)
    """The best fit. It may hold faults that only stand in for something unknown."""
    confirmed: dict[Fault, str] = field(default_factory=dict)
    """Each with its form in words, as far as that is known."""
    possible: list[Fault] = field(default_factory=list)
    """Nothing speaks against these, and too little for them."""


class Inquiry:
    """Fitting proposes, trials test, and what the trials show goes into the next fit."""

    def __init__(self, samples: Sequence[Sample], lab: Lab) -> None:
        self.samples, self.lab = list(samples), lab
        faults = [fault for fault in FAULTS.values() if fault.stages and fault.applies_to(lab.setup)]
        self.search = Search({fault: list(dict.fromkeys(fault.forms(lab))) for fault in faults})
        self.trials: dict[Fault, list[Sample]] = {fault: [] for fault in faults}
        self._tried: set[tuple[Fault, Form]] = set()
        self._at_edges: set[Sample] = set()

    def run(self) -> Findings:
        """Every fault is fitted to the small cases. Then, if those make sense, the caps are to the large ones."""
        large = [each for each in self.samples if each.case.role is Role.SIZE]
        model = self._settle(Model(), list(self.trials), self._small, granted=large)
        caps = [fault for fault in self.trials if fault.is_a_cap]
        if caps and any(each.failed for each in large) and self._explains_most(model, granted=large):
            self.search = Search(self.search.forms)
            model = self._settle(model, caps, lambda: [*self._large(model), *self._small()])
        return self._findings(model)

    def _settle(self, start: Model, free: list[Fault], fitted: Fitted, granted: Sequence[Sample] = ()) -> Model:
        """Fit the `free` faults and test them, until none is refuted. -> the model in which most are borne out."""
        models, dropped = [start], set[Fault]()
        for _ in range(ROUNDS):
            start = Model((fault, form) for fault, form in models[-1].forms.items() if fault not in dropped)
            model = self.search.fit(fitted(), start, [fault for fault in free if fault not in dropped])
            self._test(model)
            refuted = [fault for fault in model.faults if fault in free and self._is_refuted(fault, model)]
            has_settled = model.planted == models[-1].planted or not self.lab.ask
            models.append(model)
            if not refuted:
                break
            if has_settled:  # The trials have taught it nothing, so look for another explanation.
                dropped.update(refuted)
        return max(reversed(models[1:]), key=lambda model: len(self._standing(model, granted)))

    def _large(self, model: Model) -> list[Sample]:
        """Those that the model can predict in reasonable time."""
        return [each for each in self._with_trials() if each.case.role is Role.SIZE and each.gap(model) != TOO_LARGE]

    def _with_trials(self) -> list[Sample]:
        return [*self.samples, *(each for drawn in self.trials.values() for each in drawn)]

    def _test(self, model: Model) -> None:
        ask = self.lab.ask
        for fault in model.faults:
            if ask and (fault, model.forms[fault]) not in self._tried:
                self._tried.add((fault, model.forms[fault]))
                deciding, at_edges = (
                    [sample for case in cases for sample in samples_of(ask(case))]
                    for cases in trials.draw(fault, model, self._with_trials())
                )
                self.trials[fault] += deciding + at_edges
                self._at_edges.update(at_edges)

    def _evidence(self, fault: Fault, model: Model) -> list[Sample]:
        """The samples that must all fit, if this fault is true."""
        if self.lab.ask:
            return self.trials[fault]
        # Nothing more can be asked. In place of trials at its edges, every ordinary case has to fit.
        ordinary = [each for each in self.samples if each.case.role is Role.FIT and each.is_ordinary]
        return [*trials.deciding(self.samples, fault, model), *(ordinary if fault.edge else ())]

    def _is_refuted(self, fault: Fault, model: Model) -> bool:
        without = model.having(fault, None)
        fitted = (each for each in self.samples if each.case.role is Role.FIT and each.is_ordinary)
        if any(not each.fits(model) and each.fits(without) for each in fitted):
            return True
        return not all(each.fits(model) for each in self._evidence(fault, model))

    def _is_supported(self, fault: Fault, model: Model) -> bool:
        without = model.having(fault, None)
        # On an answer that is right, a fault would only be undoing another that the model has overdone.
        support = {each for each in self._evidence(fault, model) if each.failed and not each.fits(without)}
        if any(each.case.role is Role.SIZE for each in support):
            return len(support) >= FEWEST_LARGE_TRIALS
        if self.lab.ask and fault.edge and model.forms[fault].guessed and not support & self._at_edges:
            return False  # Nothing has shown that the port's constant is this one.
        return len(support) >= (FEWEST_TRIALS if self.lab.ask else FEWEST_SAVED)

    def _explains_most(self, model: Model, granted: Sequence[Sample] = ()) -> bool:
        """Without its refuted faults, and with the `granted` samples taken as explained."""
        sound = Model((fault, model.forms[fault]) for fault in model.faults if not self._is_refuted(fault, model))
        failed = [
            each for each in self.samples if each.failed and each.case.role in (Role.FIT, Role.BOUNDARY, Role.SIZE)
        ]
        return 2 * sum(each in granted or each.fits(sound) for each in failed) >= len(failed)

    def _standing(self, model: Model, granted: Sequence[Sample] = ()) -> list[Fault]:
        if not self._explains_most(model, granted):
            return []
        return [each for each in model.faults if not self._is_refuted(each, model) and self._is_supported(each, model)]

    def _findings(self, model: Model) -> Findings:
        standing = [fault for fault in self._standing(model) if not self._has_a_double(fault, model)]
        standing = [fault for fault in standing if not self._leans_on_a_guess(fault, model)]
        unrefuted = [fault for fault in model.faults if not self._is_refuted(fault, model)]
        makes_sense = unrefuted == model.faults or self._explains_most(model)
        possible = [fault for fault in unrefuted if makes_sense and fault not in standing]
        return Findings(model, {fault: self._form_in_words(fault, model) for fault in standing}, possible)

    def _leans_on_a_guess(self, fault: Fault, model: Model) -> bool:
        """Whether the cases that were built for it fit only thanks to faults that no trial has borne out."""
        tested = [each for each in model.faults if self._is_refuted(each, model) or self._is_supported(each, model)]
        without_guesses = Model((each, model.forms[each]) for each in tested)
        own = [each for each in self.samples if each.case.catches == fault.id and each.is_small and each.is_ordinary]
        return bool(self.lab.ask) and any(each.fits(model) and not each.fits(without_guesses) for each in own)

    def _has_a_double(self, fault: Fault, model: Model) -> bool:
        """Whether another fault explains the same answers, so that naming this one would be a guess."""
        return not fault.is_a_cap and bool(self.search.stand_ins(self._small(), model, fault, self.trials.keys()))

    def _small(self) -> list[Sample]:
        fitted = [each for each in self._with_trials() if each.case.role in (Role.FIT, Role.BOUNDARY)]
        return [each for each in fitted if each.case.size <= MOST_FITTED]

    def _form_in_words(self, fault: Fault, model: Model) -> str:
        """Only if no form that is put otherwise fits as well."""
        form = model.forms[fault]
        fitting = [
            each for each in self._with_trials() if each.is_small or (fault.is_a_cap and each.case.role is Role.SIZE)
        ]
        fitting = sorted((each for each in fitting if each.fits(model)), key=lambda each: each.case.catches != fault.id)
        for other in self.search.forms[fault]:
            is_a_rival = not other.words.startswith(form.words) and (form.guessed or not other.guessed)
            if is_a_rival and all(each.fits(model.having(fault, other)) for each in fitting):
                return ""
        return f"about {form.words}" if form.guessed and form.words[:1].isdigit() else form.words
