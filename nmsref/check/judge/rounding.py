"""The ways in which a right port may round the boxes that it returns.

A port rounds every box in the same way, so one `Rounding` has to explain a whole output. A tolerance wide enough for
all of them at once would also let through boxes that were rounded and then moved.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nmsref.check.view import EPSILON, BoxFormat, View, to_corners

MOST_DECIMALS = 6
SIGNIFICANT_DIGITS = (4, 5, 6)
"""`%g` and C++ streams print 6. With more, the rounding is within float error."""
MOST_STEPS = 2
"""No rounding moves a corner by more steps than this."""
HALF_PRECISION_STEPS = 1.5
"""In float16 the centre, the size and their sum are each rounded."""
STEPS_PER_BOX, STEPS_PER_PICTURE = 4, 16
"""With fewer steps across the usual box, or up to the largest coordinate, an output does not show where boxes are."""
UNLIKELY_CUTS = 4
"""This many different whole numbers do not all lose a step to float error."""

Test = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From true and returned boxes, (n, 4), and their float error, (n, 1), to whether each value fits. All are in steps."""


class Rounding(NamedTuple):
    step: float
    test: Test

    def explains(self, true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
        """For each pair of boxes, whether this rounding can turn the true one into the returned one."""
        fitting = self.test(true / self.step, returned / self.step, error[:, None] / self.step)
        return np.all(fitting, axis=1)


def possible_roundings(boxes: np.ndarray, view: View, rotated: bool = False) -> list[Rounding]:
    """What may have been done to `boxes`, going by their digits and by the view's precision."""
    of_corners: list[Test] = [_each_value, _corner_and_size]
    of_centres: list[Test] = [partial(_centre_and_size, np.trunc), partial(_centre_and_size, np.round)]
    if rotated:
        of_corners, of_centres = [_each_value], []
    elif view.clip is not None:
        of_corners.append(_clipped_size)
    steps = sorted({_decimal_step(boxes, 0), view.precision} - {0.0})
    tests = [(step, test) for step in steps for test in (*of_corners, *of_centres)]
    if 1 not in steps and _decimal_step(2 * boxes, 0) == 1:  # Half of a whole size, or of a sum of whole corners.
        tests += [(1.0, test) for test in (of_corners + of_centres if view.box_format == "cxcywh" else of_centres)]
    if view.box_format == "xyxy":
        roundings = [Rounding(step, test) for step, test in tests]
    else:
        roundings = [Rounding(step, partial(_as_corners, view.box_format, test)) for step, test in tests]
        roundings += [Rounding(step, _each_value_of_rounded_corners) for step in steps]
    if _in_half_precision(boxes):
        step = float(_half_spacing(boxes).max(initial=_half_spacing(np.zeros(1))[0]))
        roundings.append(Rounding(step, partial(_half_precision, step)))
    if digits := _significant_digits(boxes):
        step = float(_last_digit(boxes, digits).max(initial=EPSILON))
        roundings.append(Rounding(step, partial(_to_digits, step, digits)))
    return roundings


def hides(step: float, boxes: np.ndarray) -> bool:
    """Whether rounding to `step` leaves too little of these corner boxes to judge them by."""
    longer_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    return bool(np.median(longer_sides) < STEPS_PER_BOX * step or np.abs(boxes).max() < STEPS_PER_PICTURE * step)


def is_shifted(roundings: list[Rounding], true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> bool:
    """Whether every value is off by one whole step, which `roundings` explain only with the help of float error.

    That can leave a whole number just under itself, to be cut down by a step. It does not do so to many.
    """
    step = min(each.step for each in roundings)
    whole_step = np.abs(np.abs(returned - true) - step) <= error[:, None]
    if step <= 2 * error.max() or not whole_step.all():
        return False
    if any(each.explains(true, returned, np.zeros(len(true))).all() for each in roundings):
        return False
    return bool((returned > true).all()) or len(np.unique(true)) >= UNLIKELY_CUTS


def rounding_step(values: np.ndarray, fewest_decimals: int) -> np.ndarray:
    """How far rounding may have moved each of `values`, going by the digits that all of them have."""
    steps = np.full(values.shape, _decimal_step(values, fewest_decimals))
    if digits := _significant_digits(values):
        steps = np.maximum(steps, _last_digit(values, digits))
    return np.maximum(steps, _half_spacing(values)) if _in_half_precision(values) else steps


@np.errstate(all="ignore")
def rounding_in_words(values: np.ndarray, fewest_decimals: int) -> str:
    """Empty if they are not rounded."""
    step = _decimal_step(values, fewest_decimals)
    if step == 1:
        return "whole numbers"
    if (values.astype(np.float16) == values).all():
        return "float16"
    if step >= 1e-4:
        digits = round(-np.log10(step))
        return "1 decimal" if digits == 1 else f"{digits} decimals"
    digits = _significant_digits(values)
    return f"{digits} significant digits" if digits else ""


def _all(test: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> bool:
    """Whether every finite value passes. The first few settle it for most outputs, which may have millions."""
    return all(test(some[np.isfinite(some)]).all() for some in (values[:100], values))


def _is_multiple(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return np.abs(values - np.round(values / step) * step) <= EPSILON * np.abs(values)


def _decimal_step(values: np.ndarray, fewest_decimals: int) -> float:
    """The largest power of ten that all of `values` are multiples of, or 0."""
    steps = (10.0**-decimals for decimals in range(fewest_decimals, MOST_DECIMALS + 1))
    return next((step for step in steps if _all(partial(_is_multiple, step=step), values)), 0.0)


def _significant_digits(values: np.ndarray) -> int | None:
    def suffice(digits: int) -> bool:
        return _all(lambda some: (some == 0) | _is_multiple(some, _last_digit(some, digits)), values)

    return next(filter(suffice, SIGNIFICANT_DIGITS), None)


def _last_digit(values: np.ndarray, digits: int) -> np.ndarray:
    """What the last of this many significant digits is worth in each value."""
    return np.nan_to_num(10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits), posinf=0)


def _in_half_precision(values: np.ndarray) -> bool:
    """Whether they are float16 values, or the shortest decimals for them, which NumPy and pandas print."""

    def is_printed(some: np.ndarray) -> np.ndarray:
        distinct = np.unique(some.astype(np.float32))
        return distinct.astype(np.float16).astype(str).astype(np.float32) == distinct

    return _all(lambda some: some.astype(np.float16) == some, values) or _all(is_printed, values)


def _half_spacing(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.spacing(np.abs(values).astype(np.float16)), posinf=0).astype(np.float64)


def _each_value(true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Each is rounded up or down."""
    return (np.abs(returned - true) < 1 + error) | _cut_or_rounded(true, returned, error)


def _corner_and_size(true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The far corner is a rounded corner plus a rounded size, as in OpenCV's `Rect`."""
    true_size, returned_size = true[:, 2:] - true[:, :2], returned[:, 2:] - returned[:, :2]
    return _cut_or_rounded(true[:, :2], returned[:, :2], error) & (np.abs(returned_size - true_size) < 1 + error)


def _clipped_size(true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The same, clipped afterwards: a far corner has lost its share of both roundings, whatever the near one shows."""
    lost = true[:, 2:] - returned[:, 2:]
    return _cut_or_rounded(true[:, :2], returned[:, :2], error) & (-error <= lost) & (lost < MOST_STEPS + error)


def _as_corners(
    box_format: BoxFormat, test: Test, true: np.ndarray, returned: np.ndarray, error: np.ndarray
) -> np.ndarray:
    return test(to_corners(true, box_format), to_corners(returned, box_format), 2 * error)


def _each_value_of_rounded_corners(true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    """A size is rounded itself, or is the difference of rounded corners; and a centre may be half of their sum, cut."""
    return (true - 1.5 - error < returned) & (returned < true + 1 + error)


def _cut_or_rounded(true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    most_added = np.where(true < 0, 1.5, 0.5)  # `(int)(x + 0.5)` moves a negative number that far.
    return (true - 1 - error < returned) & (returned <= true + most_added + error)


def _centre_and_size(
    whole: Callable[[np.ndarray], np.ndarray], true: np.ndarray, returned: np.ndarray, error: np.ndarray
) -> np.ndarray:
    """The centre and the size are made whole, and half an odd size goes either way."""
    centre, size = (true[:, :2] + true[:, 2:]) / 2, true[:, 2:] - true[:, :2]
    low, high = whole(centre - error), whole(centre + error)
    short, long = whole(size - error) / 2, whole(size + error) / 2
    least, most = np.hstack([low - long, low + short]), np.hstack([high - short, high + long])
    return (least - 0.5 - error <= returned) & (returned <= most + 0.5 + error)


def _half_precision(step: float, true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    """float16's own step depends on the largest value along each axis of a box."""
    largest = np.maximum(np.abs(true[:, :2]), np.abs(true[:, 2:]))
    largest = np.maximum(largest, np.abs(true[:, 2:] - true[:, :2]))
    own_step = np.tile(_half_spacing(largest * step), 2) / step
    return np.abs(returned - true) <= HALF_PRECISION_STEPS * own_step + error


def _to_digits(step: float, digits: int, true: np.ndarray, returned: np.ndarray, error: np.ndarray) -> np.ndarray:
    return np.abs(returned - true) <= _last_digit(true * step, digits) / step / 2 + error
