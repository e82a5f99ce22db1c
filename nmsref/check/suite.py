"""Every case for one port, in the order in which to run them."""

from __future__ import annotations

from dataclasses import replace

from nmsref.check.cases import general, plain, scenes
from nmsref.check.cases.builder import Builder
from nmsref.check.cases.case import Case, Role
from nmsref.check.faults import FAULTS
from nmsref.check.faults.calls import KeepsState
from nmsref.check.setup import Setup

MOST_ROWS, MOST_BOXES = 2000, 200
"""A case with more is large."""


def build(setup: Setup) -> list[Case]:
    """Large cases come late, ascending, since they may upset a port. Last, some early ones are repeated."""
    builder = Builder(setup)
    general.first(builder)
    plain.add_all(builder)
    for fault in FAULTS.values():
        if fault.applies_to(setup):
            builder.aim(fault.rule, fault.id)
            fault.cases(builder)
    general.add_all(builder)
    scenes.add_all(builder)
    small = [case for case in builder.cases if not _is_large(case)]
    large = sorted(filter(_is_large, builder.cases), key=lambda case: case.size)
    repeated = [case for name in KeepsState.REPEATED for case in small if case.id == name]
    again = [replace(each, id=KeepsState.AGAIN + each.id, catches=KeepsState.id, role=Role.PROBE) for each in repeated]
    return [*small, *large, *again]


def _is_large(case: Case) -> bool:
    return case.table.shape[1] > MOST_ROWS or case.size > MOST_BOXES
