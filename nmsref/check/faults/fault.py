"""What a fault is."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from nmsref.check.cases.builder import Builder
from nmsref.check.setup import Setup

if TYPE_CHECKING:
    from nmsref.check.faults.evidence import Evidence
    from nmsref.check.faults.lab import Lab
    from nmsref.check.faults.sample import Sample
    from nmsref.check.faults.stages import Filter, Formula, Geometry, Head, Loop, Ranking, Result, Survivors


TIE_BREAK = 0.05
"""Added to the price of a fault that says more than another which can look the same."""


class Weight(StrEnum):
    """Model-labelled."""

    HIGH = "high"
    """It changes ordinary results."""
    MEDIUM = "medium"
    """It needs particular data."""
    LOW = "low"
    """A boundary or an ordering."""
    VARIATION = "variation"
    """Allowed, and only reported."""


class Needs(Enum):
    """Which ports can have a fault."""

    NOTHING = auto()
    CLASSES = auto()
    HEAD = auto()
    OBJECTNESS = auto()


class Edge(Enum):
    """A fault that moves a threshold is confirmed only if the port changes its answer just where the model does."""

    BOXES = auto()
    SCORES = auto()


class Form(NamedTuple):
    """One way of making a mistake."""

    value: Any = None
    """What the fault's effects are given. It must be hashable."""
    words: str = ""
    guessed: bool = False
    """It holds a usual constant, and not one that was measured."""


def worded(*words: str) -> list[Form]:
    """Forms that are told apart by their words."""
    return [Form(each, each) for each in words]


class Effects:
    """One method for each stage of the model, in order. Each may change what it is given; see stages.py."""

    made: ClassVar[list[type]] = []

    def __init_subclass__(cls) -> None:
        cls.turn = len(Effects.made)
        """Within a stage, effects apply in the order in which their classes were written."""
        cls.stages = frozenset(name for name in STAGES if getattr(cls, name) is not getattr(Effects, name))
        Effects.made.append(cls)

    turn: ClassVar[int]
    stages: ClassVar[frozenset[str]]

    def read(self, head: Head, form: Any) -> None: ...
    def filter(self, tests: Filter, form: Any) -> None: ...
    def rank(self, ranking: Ranking, form: Any) -> None: ...
    def place(self, geometry: Geometry, form: Any) -> None: ...
    def measure(self, formula: Formula, form: Any) -> None: ...
    def loop(self, loop: Loop, form: Any) -> None: ...
    def cap(self, survivors: Survivors, form: Any) -> None: ...
    def arrange(self, survivors: Survivors, form: Any) -> None: ...
    def gather(self, result: Result, form: Any) -> None: ...
    def show(self, result: Result, form: Any) -> None: ...
    def pad(self, result: Result, form: Any) -> None: ...

    def doubts(self, sample: Sample, form: Any) -> Iterable[Form | None]:
        """Other forms that the port may seem to have on this sample. None is for not having the fault at all."""
        return ()


STAGES = ("read", "filter", "rank", "place", "measure", "loop", "cap", "arrange", "gather", "show", "pad")


class Fault(Effects):
    """A subclass with an `id` is in the catalogue. Its docstring says, to users, what the port does.

    It is found either through its effects on the model, or by its `probe`.
    """

    catalogue: ClassVar[list[Fault]] = []

    id: ClassVar[str]
    weight: ClassVar[Weight]
    rule: ClassVar[int]
    fix: ClassVar[str]
    needs: ClassVar[Needs] = Needs.NOTHING
    edge: ClassVar[Edge | None] = None
    is_a_cap: ClassVar[bool] = False
    """It shows only on large cases."""
    only_reorders: ClassVar[bool] = False
    price: ClassVar[float] = 0.4
    """What it must gain in a fit to be proposed. Of two explanations, the cheaper wins."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "id" in vars(cls):
            Fault.catalogue.append(cls())

    def __repr__(self) -> str:
        return self.id

    @property
    def what(self) -> str:
        return str(self.__doc__)

    def applies_to(self, setup: Setup) -> bool:
        has = {Needs.CLASSES: setup.has_classes, Needs.HEAD: setup.has_head, Needs.OBJECTNESS: setup.has_objectness}
        return has.get(self.needs, True)

    def cases(self, b: Builder) -> None:
        """Add the cases that expose it, the most telling first."""

    def forms(self, lab: Lab) -> Iterable[Form]:
        """Those that this port might have, the likeliest first."""
        return [Form()]

    def probe(self, evidence: Evidence) -> Iterable[str]:
        """The ids of the cases that show it."""
        return ()
