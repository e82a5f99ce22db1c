"""Measuring a port's constants, so that a fault's form is the port's own and not a guess."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nmsref.check.cases.builder import BOX, Box, Builder, Row, shifted
from nmsref.check.cases.case import Case
from nmsref.check.faults.fault import Form
from nmsref.check.faults.sample import Sample, samples_of
from nmsref.check.judge import Outcome
from nmsref.check.setup import Setup
from nmsref.check.view import Pair, Rectangle

Ask = Callable[[Case], Outcome]

THRESHOLD_ERROR = 0.004
"""What a port's other habits, such as whole pixels or 8-bit scores, may add to a measured threshold."""
USUAL_FRAMES = (640, 1280, 416, 320)


@dataclass
class Lab:
    setup: Setup
    ask: Ask | None = None
    """None if the port is elsewhere, and only its answers are here."""
    clip: Rectangle | None = None
    """What its output was seen to be clipped to, in the model's pixels."""
    samples: Iterable[Sample] = ()

    def gauge(self, build: Callable[[Builder, float], Case], low: float, high: float, error: float) -> float | None:
        """The value at which the number of detections changes, or the roundest within `error` of it.

        An `error` of 0 asks for whole numbers, and gives the last that is answered as `low` is.
        """

        def count(value: float) -> int | None:
            case = build(Builder(self.setup), value)
            samples = samples_of(self.ask(case)) if self.ask and not case.lacks else []
            return len(np.unique(samples[0].rows[samples[0].rows[:, 4] > 0], axis=0)) if samples else None

        at_low = count(low)
        if at_low is None or count(high) in (at_low, None):
            return None
        while high - low > (error / 2 or 1):
            middle = (low + high) / 2 if error else (low + high) // 2
            low, high = (middle, high) if count(middle) == at_low else (low, middle)
        return roundest(low - error, high + error) if error else int(low)

    def least_score(self, build: Callable[[float], Row], conf_thres: float | None = None) -> float | None:
        """The lowest value at which a lone row comes back."""
        conf = self.setup.conf_thres if conf_thres is None else conf_thres
        grid_step = self.setup.score_grid.step if self.setup.score_grid else 0
        error = max(THRESHOLD_ERROR, grid_step)
        return self.gauge(
            lambda b, value: b.add("gauge/score", [build(value)], conf_thres=conf), 2 * error, 0.995, error
        )

    @cached_property
    def least_class_score(self) -> float | None:
        return self.least_score(lambda score: Row(BOX, score, objectness=1))

    @cached_property
    def least_objectness(self) -> float | None:
        return self.least_score(lambda score: Row(BOX, score, objectness=score)) if self.setup.has_objectness else None

    @cached_property
    def iou_thresholds(self) -> list[float]:
        """As three kinds of pair show it. A fault of geometry spoils some of them."""
        side = 280

        def from_a_corner(iou: float) -> Box:
            return 0, 0, side * iou, side

        def centred(iou: float) -> Box:
            return side * (1 - iou) / 2, 0, side * (1 + iou) / 2, side

        def measured(second: Callable[[float], Box]) -> float | None:
            def build(b: Builder, iou: float) -> Case:
                return b.add("gauge/iou", b.ranked([(0, 0, side, side), second(iou)]))

            return self.gauge(build, 0.02, 0.99, THRESHOLD_ERROR)

        found = map(measured, (from_a_corner, centred, lambda iou: shifted((0, 0, side, side), iou)))
        return [each for each in found if each is not None]

    def constants(self, measured: float | None, usual: Iterable[float], words: str = "{:g}") -> list[Form]:
        """The measured one, then the usual ones."""
        forms = [] if measured is None else [Form(measured, words.format(measured))]
        return forms + [Form(each, words.format(each), guessed=True) for each in usual if each != measured]

    @cached_property
    def frames(self) -> list[Form]:
        """Rectangles that the port might hold its boxes within."""
        left, top, right, bottom = self.setup.picture
        gain_x, gain_y = self.setup.view.gain
        seen = [] if self.clip is None else [self.clip]
        usual = [
            (left, top, right, bottom),
            (left, top, right - gain_x, bottom - gain_y),
            (left, top, math.inf, math.inf),
        ]
        usual += [(0, 0, size - less, size - less) for size in USUAL_FRAMES for less in (0, 1)]
        usual.append((0, 0, math.inf, math.inf))
        return [Form(each, self.frame_words(each), each not in seen) for each in dict.fromkeys([*seen, *usual])]

    def frame_words(self, frame: Rectangle) -> str:
        x1, y1, x2, y2 = (self.setup.view.scaled(np.array(frame, np.float64)).round(2) + 0.0).tolist()
        if math.isinf(x2) and math.isinf(y2):
            return "at the left and top only"
        if (x1, x2) == (y1, y2):
            return f"at {x1:g} and {x2:g}"
        return f"x at {x1:g} and {x2:g}, y at {y1:g} and {y2:g}"

    @property
    def pixels(self) -> list[tuple[Pair, Pair, str]]:
        """The coordinates in which the port might suppress: what 1 is worth, where 0 is, and words for them."""
        view = self.setup.view
        spaces = [((1.0, 1.0), (0.0, 0.0), "")]
        if view.moves:
            spaces.append((view.gain, view.pad, "after rescaling"))
        return spaces


def roundest(low: float, high: float) -> float:
    """The number between them that a person is likeliest to have written."""
    middle = (low + high) / 2
    powers = [10.0**exponent for exponent in range(6, -9, -1)]
    binary = [2.0**exponent for exponent in range(20, 5, -1)]
    for step in sorted([*powers, *(power / 2 for power in powers), *binary], reverse=True):
        if low <= (nearest := round(round(middle / step) * step, 9)) <= high:
            return nearest
    return middle


def joined(*words: str) -> str:
    return ", ".join(filter(None, words))
