"""The cases that calibration reads: one box each, so that no fault of suppression can disturb them."""

from __future__ import annotations

from dataclasses import replace

from nmsref.check.cases.builder import Box, Builder, Row, moved
from nmsref.check.cases.case import Case, Role

_INSIDE: list[Box] = [
    (153.73325, 161.21288, 201.37874, 232.94281),
    (241.18771, 147.62854, 298.86261, 189.45119),
    (146.29174, 252.57719, 187.64488, 297.13946),
    (262.41448, 236.88517, 294.52923, 291.36526),
    (177.96979, 194.33455, 271.07897, 262.71184),
    (209.54773, 171.79696, 236.22289, 218.08239),
    (164.47768, 213.16181, 283.69573, 244.58394),
]
"""Within a 320-pixel input, and within what a 16:9 picture fills of a 640-pixel one.

They have all the digits that float32 holds, so any rounding shows.
"""
_MARGIN = 145
_CORNER_STEP = 138.6
_LATER_ROW, _ROWS_AROUND_IT = 11, 64
_NEAR: Box = (-970.3, -850.6, 200.4, 210.7)
_FAR: Box = (190.2, 180.9, 3000.6, 2600.3)
_HUGE: Box = (190.2, 180.9, 52_000.6, 47_000.3)

HUGE = "calibrate/huge-box"
NEAR, FAR = "calibrate/over-the-near-edges", "calibrate/over-the-far-edges"
INSIDE = [f"calibrate/box-{number}" for number in range(len(_INSIDE))]
IN_THE_CORNER = [f"calibrate/corner-box-{number}" for number in range(len(_INSIDE))]
"""The same, nearer the origin, for a picture that fills only that corner of a small input."""


def first(b: Builder) -> Case:
    return _add(b, INSIDE[0], 0, _INSIDE[0])


def later(b: Builder) -> Case:
    """The same box in another row, which only a port that has the right strides finds."""
    row = _row(b, 0, _INSIDE[0])._replace(place=min(_LATER_ROW, b.row_room(_LATER_ROW + 1) - 1))
    return b.add("calibrate/later-row", [row], role=Role.PROBE, row_count=b.row_room(_ROWS_AROUND_IT))


def doubled(case: Case) -> Case:
    """With its box twice, for a port that cannot take a lone candidate. One of them survives."""
    table, [row] = case.table.copy(), case.live_rows()
    table[0, (row + 1) % table.shape[1]] = table[0, row]
    return replace(case, table=table)


def add_all(b: Builder) -> list[Case]:
    cases = [_add(b, name, number, box) for number, (name, box) in enumerate(zip(INSIDE, _INSIDE, strict=True))]
    if b.setup.has_head:
        for number, (name, box) in enumerate(zip(IN_THE_CORNER, _INSIDE, strict=True)):
            cases.append(b.add(name, [_row(b, number, box)._replace(box=moved(box, -_CORNER_STEP))], role=Role.PROBE))
        cases += [_add(b, NEAR, 0, _NEAR), _add(b, FAR, 1, _FAR), _add(b, HUGE, 2, _HUGE)]
    return cases


def batch(b: Builder) -> Case:
    rows = [_row(b, number, _INSIDE[number]) for number in range(4)]
    return b.add("calibrate/batch", rows[:2], rows[2:], role=Role.PROBE)


def _add(b: Builder, name: str, number: int, box: Box) -> Case:
    b.aim(5, "a convention that is not the declared one")
    return b.add(name, [_row(b, number, box)], role=Role.PROBE)


def _row(b: Builder, number: int, box: Box) -> Row:
    """A score that passes any likely threshold. Class 1 shows whether a column is taken for objectness."""
    share = (0.9237143, 0.8813571, 0.9491827, 0.8569319, 0.9047653, 0.9623481, 0.8351297)[number]
    score = b.conf + (1 - b.conf) * share
    cls = 1 if b.setup.has_head and b.class_room(2) > 1 and not b.setup.reads_one_class else 0
    x, y = (min(origin, _MARGIN) for origin in b.origin)  # Only a wider padding moves the box.
    return Row((box[0] - x, box[1] - y, box[2] - x, box[3] - y), score, cls, objectness=score**0.75)
