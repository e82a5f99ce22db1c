"""Finding the way of calling a port in which one plain box comes back: its level, layout and shape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nmsref.check.calibrate.echoes import echo_of
from nmsref.check.cases import general, plain
from nmsref.check.cases.builder import Builder
from nmsref.check.faults import FAULTS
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
PERFECT = (True, True, True)


class Reached(NamedTuple):
    stated: Setup
    declared: Collection[str]
    setup: Setup
    outcome: Outcome
    """Of the plain box."""
    failures: list[Outcome]
    """The same box as the port should have taken it, if it needs a shape or a misreading."""


class _Attempt(NamedTuple):
    stated: Setup
    declared: Collection[str]
    setup: Setup
    misreading: Misreading | None = None


def reach(offers: Sequence[Offer], declared: Mapping[str, Any], ask: Ask) -> Reached:
    """The first attempt that is answered perfectly; or else the best, or the first."""
    tried: list[tuple[_Attempt, Outcome]] = []
    for attempt in _attempts(offers, declared):
        outcome = ask(plain.first(Builder(attempt.setup)))
        is_far_fetched = attempt.misreading or attempt.setup.shape != attempt.stated.shape
        if not tried or not is_far_fetched or _merit(outcome)[1:] != (False, False):
            tried.append((attempt, outcome))
        if _merit(outcome) == PERFECT or outcome.answer.failed_by(Trouble.HUNG):
            break
    (stated, names, setup, misreading), outcome = max(tried, key=lambda each: _merit(each[1]))

    failures = []
    for fault, needed, without in [
        (misreading, misreading is not None, replace(setup, misreading=None)),
        (FAULTS[HardcodedShape.id], setup.shape != stated.shape, replace(setup, shape=None)),
    ]:
        if needed:
            case = plain.first(Builder(without), fault.case_id)  # type: ignore[union-attr]
            failures.append(ask(replace(case, catches=fault.id, rule=fault.rule)))  # type: ignore[union-attr]
    return Reached(stated, names, setup, outcome, failures)


def _merit(outcome: Outcome) -> tuple[bool, bool, bool]:
    echo = echo_of(outcome)
    return (False, False, False) if echo is None else (True, echo.has_its_class, echo.has_its_score)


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
