"""What a probe has to go on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nmsref.check.faults.fault import Fault
from nmsref.check.faults.model import Model
from nmsref.check.faults.sample import Sample, samples_of
from nmsref.check.judge import Outcome, Verdict


@dataclass(frozen=True)
class Evidence:
    outcomes: Mapping[str, Outcome]
    """By case id; only those that ran."""
    model: Model
    """The faults that are confirmed so far."""

    def built_for(self, fault: Fault) -> list[Outcome]:
        return [each for each in self.outcomes.values() if each.case.catches == fault.id]

    def verdict(self, name: str) -> Verdict | None:
        return self.outcomes[name].judgement.verdict if name in self.outcomes else None

    def failed(self, name: str) -> bool:
        return name in self.outcomes and self.outcomes[name].failed

    def outputs(self, name: str) -> list[np.ndarray] | None:
        return self.outcomes[name].answer.outputs if name in self.outcomes else None

    def count(self, name: str) -> int | None:
        """Of the first image's detections."""
        outputs = self.outputs(name)
        return len(outputs[0]) if outputs else None

    def sample(self, name: str) -> Sample | None:
        return next(iter(samples_of(self.outcomes[name])), None) if name in self.outcomes else None

    def differs(self, name: str, twin: str) -> bool:
        """Whether a case failed, and was answered otherwise than its twin, which has the same boxes.

        It shows nothing if the twin's answer is unexplained, or if the confirmed faults explain both.
        """
        own, other, sample = self.outputs(name), self.outputs(twin), self.sample(twin)
        if not other or not sample or not self.failed(name) or (sample.failed and not sample.fits(self.model)):
            return False
        if (own_sample := self.sample(name)) and self.model.forms and own_sample.fits(self.model):
            return False
        return not own or not alike(own[0], other[0])


def alike(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, equal_nan=True)
