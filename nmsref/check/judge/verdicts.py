"""What the judge can say."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from nmsref.check.cases.case import Case
from nmsref.ports.answer import Answer


class Verdict(StrEnum):
    """Of several, the last in this order stands for all."""

    UNSUPPORTED = "unsupported"
    EXACT = "exact"
    VALID = "valid"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    WRONG = "wrong"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


PASSING = (Verdict.EXACT, Verdict.VALID)
FAILING = (Verdict.WRONG, Verdict.ERROR)


class Leeway(StrEnum):
    """What a `valid` answer needs to be allowed."""

    TIES = "ties"
    ROUNDING = "rounding"
    OFFSET_ROUNDING = "offset-rounding"
    ROUNDED_OUTPUT = "rounded-output"


class Aspect(Enum):
    """What a `wrong` answer gets wrong."""

    SURVIVORS = auto()
    VALUES = auto()
    ORDER = auto()
    """And nothing else: the right boxes survive, with the right values."""


class Judgement(NamedTuple):
    verdict: Verdict
    why: str = ""
    """What is wrong; or for `valid`, the `Leeway`."""
    rule: int | None = None
    image: int = 0
    rows: tuple[int, ...] = ()
    """The input rows concerned."""
    aspect: Aspect = Aspect.SURVIVORS
    advice: str = ""
    """For `inconclusive`, what would settle it."""

    def undecided(self, advice: str) -> Judgement:
        return self._replace(verdict=Verdict.INCONCLUSIVE, advice=advice)

    @property
    def in_full(self) -> str:
        return f"{self.why}; {self.advice}" if self.advice else self.why


class Outcome(NamedTuple):
    case: Case
    answer: Answer
    judgement: Judgement

    @property
    def failed(self) -> bool:
        return self.judgement.verdict in FAILING


def worst(judgements: Iterable[Judgement]) -> Judgement:
    return max(judgements, key=lambda each: each.verdict.rank)
