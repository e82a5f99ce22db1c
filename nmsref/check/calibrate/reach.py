"""Finding the way of calling a port in which one plain box comes back: its level, layout and shape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.calibrate.echoes import echo_of
from nmsref.check.cases import general, plain
from nmsref.check.cases.builder import Builder
from nmsref.check.faults import FAULTS, Fault
from nmsref.check.faults.calls import HardcodedShape
from nmsref.check.faults.lab import Ask
from nmsref.check.faults.scores import Misreading
from nmsref.check.judge import Outcome
from nmsref.check.setup import Setup, layouts_for
from nmsref.ports.answer import Trouble
from nmsref.ports.levels import Offer

MISREADINGS = [fault for fault in FAULTS.values() if isinstance(fault, Misreading)]
ONE_IMAGE = "one_image"
"""Among what is declared: the port is not to be given batches."""


class Reached(NamedTuple):
    stated: Setup
    declared: Collection[str]
    setup: Setup
    outcome: Outcome
    """Of the plain box."""
    failures: list[Outcome]
    """A box as the port should have taken it, if it needs one shape or a misreading."""


class _Attempt(NamedTuple):
    stated: Setup
    declared: Collection[str]
    setup: Setup
    misreading: Misreading | None = None

    @property
    def needs_a_shape(self) -> bool:
        return self.setup.shape != self.stated.shape


class _Merit(NamedTuple):
    comes_back: bool = False
    has_its_class: bool = False
    has_its_score: bool = False
    also_from_a_later_row: bool = False


def reach(offers: Sequence[Offer], declared: Mapping[str, Any], ask: Ask) -> Reached:
    """The first attempt that is answered perfectly; or else the best, or the first."""
    tried: list[tuple[_Merit, _Attempt, Outcome]] = []
    for attempt in _attempts(offers, declared):
        outcome = ask(plain.first(Builder(attempt.setup)))
        merit = _merit(outcome, ask)
        would_name_a_fault = attempt.misreading or attempt.needs_a_shape
        if attempt.setup.reads_one_class and any(each[0].comes_back for each in tried):
            break  # In class 0, a port that reports no other would look better than it is.
        is_needed = all(merit) or not any(each[0].also_from_a_later_row for each in tried)
        if not would_name_a_fault or (merit.also_from_a_later_row and is_needed):
            tried.append((merit, attempt, outcome))
        if all(merit) or outcome.answer.failed_by(Trouble.HUNG):
            break
    # If nothing comes back, a result that cannot be read is the likeliest to have held the box.
    _, best, outcome = max(tried, key=lambda each: (each[0], _is_unreadable(each[1], each[2], tried[0][1])))

    def as_it_should_be(setup: Setup, fault: Fault, name: str) -> Outcome:
        return ask(replace(plain.later(Builder(setup)), id=name, catches=fault.id, rule=fault.rule))

    failures = []
    if best.misreading:
        failures.append(as_it_should_be(replace(best.setup, misreading=None), best.misreading, Misreading.CASE))
    if best.needs_a_shape:
        failures.append(as_it_should_be(replace(best.setup, shape=None), HardcodedShape(), HardcodedShape.CASE))
    return Reached(best.stated, best.declared, best.setup, outcome, failures)


def _is_unreadable(attempt: _Attempt, outcome: Outcome, likeliest: _Attempt) -> bool:
    return attempt.setup.level is likeliest.setup.level and outcome.answer.failed_by(Trouble.NONSENSE)


def _merit(outcome: Outcome, ask: Ask) -> _Merit:
    echo, setup = echo_of(outcome), outcome.case.setup
    if echo is None:
        return _Merit()
    later = echo_of(ask(plain.later(Builder(setup)))) if setup.has_head else echo
    is_alike = later is not None and np.allclose(later.returned, echo.returned)
    return _Merit(True, echo.has_its_class, echo.has_its_score, is_alike)


def _attempts(offers: Sequence[Offer], declared: Mapping[str, Any]) -> Iterator[_Attempt]:
    """The plainest first."""
    usual = [attempt for offer in _chosen(offers, declared) for attempt in _in_each_layout(offer, declared)]
    general.first(Builder(usual[0].setup))  # It refuses what is declared, if nothing could fail under it.
    yield from usual
    heads = [each for each in usual if each.setup.has_head]
    shaped = [
        each._replace(setup=replace(each.setup, shape=shape)) for each in heads for shape in _usual_shapes(each.setup)
    ]
    yield from shaped
    for fault in MISREADINGS:
        for each in [*heads, *shaped]:
            if wiring := fault.misread(each.setup.wiring):
                yield each._replace(setup=replace(each.setup, misreading=wiring), misreading=fault)
    for each in [*heads, *shaped]:
        yield each._replace(setup=replace(each.setup, reads_unit=not each.setup.reads_unit))
    for each in heads:
        yield each._replace(setup=replace(each.setup, reads_one_class=True))


def _chosen(offers: Sequence[Offer], declared: Mapping[str, Any]) -> list[Offer]:
    if "level" not in declared:
        return list(offers)
    chosen = [offer for offer in offers if offer.level.name == declared["level"]]
    if not chosen:
        levels = ", ".join(offer.level.name for offer in offers)
        raise ValueError(f"the port cannot be called at --level {declared['level']}; it may be one of {levels}")
    return chosen


def _in_each_layout(offer: Offer, declared: Mapping[str, Any]) -> Iterator[_Attempt]:
    fields = {**offer.baked_in, **{name: value for name, value in declared.items() if name not in ("level", ONE_IMAGE)}}
    # What is baked in cannot be varied, even if the port takes it as an argument.
    fixed = {*declared, "batch"} if declared.get(ONE_IMAGE) else set(declared)
    stated = Setup.as_stated(offer.level, supports=[each for each in offer.supports if each not in fixed], **fields)
    layouts = layouts_for(stated.shape, offer.level)
    if "layout" in fields and stated.layout in offer.level.layouts:
        layouts = [stated.layout]
    for layout in layouts or [stated.layout]:
        yield _Attempt(stated, set(fields), replace(stated, layout=layout))


def _usual_shapes(setup: Setup) -> list[tuple[int, ...]]:
    """That of a COCO model with this input size, unless a shape is declared."""
    if setup.shape:
        return []
    cells = sum((setup.input_size[0] // stride) * (setup.input_size[1] // stride) for stride in (8, 16, 32))
    rows, columns = (3 * cells, 85) if setup.has_objectness else (cells, 84)
    return [(1, columns, rows) if setup.wiring.channels_first else (1, rows, columns)]
