"""What calibration has learnt, in sentences and as flags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nmsref.check.calibrate.echoes import Echo
from nmsref.check.judge import Outcome
from nmsref.check.judge.rounding import rounding_in_words
from nmsref.check.setup import Setup
from nmsref.check.view import FORMAT_WORDS, Rectangle, View
from nmsref.ports.answer import Trouble

_SHORT_FLAGS = {"conf_thres": "--conf", "iou_thres": "--iou"}


def flags(fields: Mapping[str, Any]) -> list[str]:
    """The words that declare these fields of a `Setup`."""
    words = []
    for name, value in fields.items():
        in_words: Any = {"score_step": _fraction, "image_size": _size, "input_size": _size}.get(name, str)
        words += [_SHORT_FLAGS.get(name, f"--{name.replace('_', '-')}"), in_words(value)]
    return words


def _size(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _fraction(step: float) -> str:
    return str(Fraction(step).limit_denominator(1 << 16))


def call(setup: Setup) -> str:
    if not setup.has_head:
        return f"It takes {setup.level.takes}, and picks those to keep."
    takes = setup.level.takes.format(layout=setup.layout)
    if setup.shape:
        takes += f" of shape {_size(setup.shape)}"
    has_room = setup.takes("batch") and (not setup.shape or setup.shape[0] > 1)
    return f"It takes {takes}, {'in batches' if has_room else 'one image at a time'}."


def conventions(setup: Setup, echoes: Sequence[Echo], clip: Rectangle | None) -> list[str]:
    view, said = setup.view, []
    if setup.reads_unit:
        said.append("The boxes that it reads run from 0 to 1.")
    where = "in the model's pixels"
    if setup.image_size:
        where = f"for a {_size(setup.image_size)} picture ({setup.resize}): {transform(view)}"
    elif view.moves:
        where = f"not in the model's pixels: {transform(view)}"
    said.append(f"It returns {FORMAT_WORDS[view.box_format]}, {where}.")
    if clip:
        limits = zip(("x >=", "y >=", "x <=", "y <="), clip, strict=True)
        said.append(f"It clips boxes to {', '.join(f'{test} {at:g}' for test, at in limits if math.isfinite(at))}.")

    returned = np.array([each.returned for each in echoes])
    if rounding := rounding_in_words(returned[:, :4], 0):
        said.append(f"It rounds coordinates to {rounding}.")
    if view.precision > setup.precision and setup.image_size:
        said.append("It makes them whole in the model's pixels, before it scales them.")
    if setup.score_grid:
        said.append(f"It rounds scores to {_fraction(setup.score_grid.step)}.")
    elif rounding := rounding_in_words(returned[:, 4], 1):
        said.append(f"It rounds scores to {rounding}.")
    return said


def transform(view: View) -> str:
    """As `x becomes (x - 140) * 3`, for each axis that changes."""
    formulas = []
    for name, gain, pad in zip("xy", view.gain, view.pad, strict=True):
        is_shifted, is_scaled = abs(pad) > 0.01, abs(gain - 1) > 1e-4
        formula = f"{name} {'-' if pad > 0 else '+'} {abs(pad):.4g}" if is_shifted else name
        if is_scaled:
            factor = f"/ {gain:.4g}" if gain > 1 else f"* {1 / gain:.4g}"
            formula = f"({formula}) {factor}" if is_shifted else f"{formula} {factor}"
        formulas.append(f"{name} becomes {formula}" if is_shifted or is_scaled else f"{name} stays")
    return ", and ".join(formulas)


def thresholds(found: Mapping[str, float]) -> str:
    return f"It has built in: {', '.join(f'{name} {value:g}' for name, value in found.items())}."


def unreached(outcome: Outcome) -> str:
    """Why nothing can be said of a port, and what to look at."""
    case, answer, _ = outcome
    if answer.failed_by(Trouble.NONSENSE):
        return "Its answer to one plain box cannot be read, so no fault can be named."
    if answer.failure:
        what, causes = "The port fails on one plain box", ["it is called at another --level", "it needs one --shape"]
    elif answer.outputs and any(map(len, answer.outputs)):
        what = "One plain box comes back as something else"
        causes = ["its columns are not x1, y1, x2, y2, score, class", "it takes the input for corners, or for raw maps"]
    else:
        what = "One plain box does not come back"
        causes = ["it needs one --shape", "a threshold is the wrong way round, or in percent", "it loses its best box"]
    if case.setup.has_head:
        causes.insert(0, "it reads another --layout")
    return f"{what}, so no fault can be named. Likely causes: {'; '.join(causes)}."
