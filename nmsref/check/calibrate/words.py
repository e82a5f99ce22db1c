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

_FLAGS = {"conf_thres": "--conf", "iou_thres": "--iou"}


def flags(fields: Mapping[str, Any]) -> list[str]:
    found = []
    for name, value in fields.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        found.append(
            f"no {flag}" if value is None else f"{flag} {_step(value) if name == 'score_step' else _text(value)}"
        )
    return found


def _text(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _step(step: float) -> str:
    return str(Fraction(step).limit_denominator(1 << 16))


def call(setup: Setup) -> str:
    if not setup.has_head:
        return f"It takes {setup.level.takes}, and picks those to keep."
    takes = setup.level.takes.format(layout=setup.layout)
    if setup.shape:
        takes += f" of shape {_text(setup.shape)}"
    has_room = setup.takes("batch") and (not setup.shape or setup.shape[0] > 1)
    return f"It takes {takes}, {'in batches' if has_room else 'one image at a time'}."


def conventions(setup: Setup, echoes: Sequence[Echo], clip: Rectangle | None) -> list[str]:
    view, said = setup.view, []
    if setup.reads_unit:
        said.append("The boxes that it reads run from 0 to 1.")
    where = "in the model's pixels"
    if setup.image_size:
        where = f"for a {_text(setup.image_size)} picture ({setup.resize}): {transform(view)}"
    elif view.moves:
        where = f"in other coordinates: {transform(view)}"
    said.append(f"It returns {FORMAT_WORDS[view.box_format]}, {where}.")
    if clip:
        limits = [
            f"{name} {'>=' if low else '<='} {value:g}"
            for name, low, value in zip("xyxy", (1, 1, 0, 0), clip, strict=True)
            if math.isfinite(value)
        ]
        said.append(f"It clips them: {', '.join(limits)}.")
    returned = np.array([each.returned for each in echoes])
    if rounding := rounding_in_words(returned[:, :4], 0):
        said.append(f"It rounds them to {rounding}.")
    if view.precision > setup.precision and view.moves:
        said.append("They are whole in the model's pixels before they are scaled.")
    if setup.score_grid:
        said.append(f"It rounds scores to {_step(setup.score_grid.step)}.")
    elif rounding := rounding_in_words(returned[:, 4], 1):
        said.append(f"It rounds scores to {rounding}.")
    return said


def transform(view: View) -> str:
    axes = [
        f"{name} is {'scaled by ' + format(1 / gain, '.4g') if abs(gain - 1) > 1e-4 else 'not scaled'}"
        + (f" after {-pad:+.4g}" if abs(pad) > 1e-2 else "")
        for name, gain, pad in zip("xy", view.gain, view.pad, strict=True)
    ]
    if axes[0][1:] == axes[1][1:]:
        return f"each axis{axes[0][1:]}"
    return " and ".join(axes)


def thresholds(found: Mapping[str, float]) -> str:
    return f"It has built in: {', '.join(f'{name} {value:g}' for name, value in found.items())}."


def unreached(outcome: Outcome) -> str:
    """Why nothing can be said of a port, and what to look at."""
    case, answer, _ = outcome
    if answer.failure:
        what, causes = "The port fails on one plain box", ["it is called at another --level", "it needs one --shape"]
    elif answer.outputs and any(map(len, answer.outputs)):
        what = "One plain box comes back as something else"
        causes = ["the columns are in another order than x1, y1, x2, y2, score, class", "it decodes raw maps"]
    else:
        what = "One plain box does not come back"
        causes = [
            "it needs one --shape",
            "a threshold is the wrong way round, or in percent",
            "it keeps only some classes",
        ]
    if case.setup.has_head:
        causes.insert(0, "it reads another --layout")
    return f"{what}, so no fault can be named. Likely causes: {'; '.join(causes)}."
