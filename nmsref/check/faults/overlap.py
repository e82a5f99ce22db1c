"""Faults in the IoU, and in comparing it with the threshold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from nmsref.check.cases.builder import BOX, Box, Builder, cell, moved, shifted
from nmsref.check.cases.case import Case, Role
from nmsref.check.faults.fault import TIE_BREAK, Edge, Fault, Form, Weight, worded
from nmsref.check.faults.lab import Lab, joined
from nmsref.check.faults.model import CLOSE_CALL
from nmsref.check.faults.sample import Sample
from nmsref.check.faults.stages import Formula, Geometry, Head, Loop, Step
from nmsref.check.view import Pair

IN_UNIT = "in coordinates from 0 to 1"


def _along_sides(pair: Sequence[float]) -> np.ndarray:
    return np.array(pair)[:, None, None]


class IouGe(Fault):
    """An IoU equal to the threshold suppresses."""

    id, weight, rule, edge = "iou-ge", Weight.LOW, 10, Edge.BOXES
    fix = "Suppress on >, not >=."
    PAIRS = 20

    def cases(self, b: Builder) -> None:
        thresholds = [0.5, 0.25] if b.setup.takes("iou_thres") else [b.iou]
        for threshold in thresholds:
            if 0 < threshold < 1 and Fraction(threshold).denominator <= 16:  # float32 holds it exactly.
                self._at(b, threshold)
        b.add("iou/apart-at-threshold-0", b.ranked([cell(0), cell(1), cell(2)]), iou_thres=0.0)

    def _at(self, b: Builder, threshold: float) -> None:
        ratio, rng, boxes = Fraction(threshold), np.random.default_rng(0), list[Any]()
        for number in range(self.PAIRS):
            x, y = 60 * (number % 5) + rng.integers(1, 9), 70 * (number // 5) + rng.integers(1, 9)
            unit, height = rng.integers(16 // ratio.denominator, 48 // ratio.denominator + 1), rng.integers(9, 55)
            boxes += [(x, y, x + unit * part, y + height) for part in (ratio.denominator, ratio.numerator)]
        b.add(f"iou/equal-to-{threshold}", b.ranked(boxes), role=Role.BOUNDARY, iou_thres=threshold)

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False), Form(True, "seen at a threshold of 0 only")]

    def loop(self, loop: Loop, at_0_only: bool) -> None:
        beats = loop.beats
        if not at_0_only or loop.threshold == 0:
            loop.beats = lambda overlaps: beats(overlaps) | (overlaps == loop.threshold)


class _AddsOne(Fault):
    weight, rule, edge = Weight.MEDIUM, 9, Edge.BOXES
    fix = "Remove each + 1 from the IoU."

    def forms(self, lab: Lab) -> Iterable[Form]:
        height, width = lab.setup.input_size
        return [*(Form(gain, where) for gain, _, where in lab.pixels), Form((width, height), IN_UNIT, guessed=True)]

    def measure(self, formula: Formula, one: Pair) -> None:
        shared_sides, extra = formula.shared_sides, _along_sides(one)
        formula.shared_sides = lambda a, b: shared_sides(a, b) + extra


class PlusOne(_AddsOne):
    """1 is added to widths and heights, as for inclusive pixel coordinates."""

    id = "plus-one"

    def cases(self, b: Builder) -> None:
        for size, share in product((9.6, 4.4, 2.2, 0.01), (0.9, 0.5)):
            box = (size / 2, size / 2, 1.5 * size, 1.5 * size)
            b.add(f"iou/size-{size}-at-{share}-of-threshold", b.ranked([box, shifted(box, share * b.iou)]))

    def measure(self, formula: Formula, one: Pair) -> None:
        super().measure(formula, one)
        winner_sides, loser_sides, extra = formula.winner_sides, formula.loser_sides, _along_sides(one)
        formula.winner_sides = lambda box: winner_sides(box) + extra
        formula.loser_sides = lambda box: loser_sides(box) + extra


class PlusOneIntersection(_AddsOne):
    """1 is added to the sides of the intersection, but not of the areas."""

    id = "plus-one-intersection"

    def cases(self, b: Builder) -> None:
        box = (40.3, 50.6, 70.1, 82.4)
        b.add("iou/nearly-at-threshold", b.ranked([box, shifted(box, 0.94 * b.iou)]))


class IouEpsilon(Fault):
    """An epsilon in the IoU distorts it for small boxes in 0..1 coordinates."""

    id, weight, rule, edge = "iou-epsilon", Weight.LOW, 9, Edge.BOXES
    fix = "Remove it: 0 / 0 is NaN, which fails > as it should."
    price = Fault.price + TIE_BREAK
    """A tiny one turns an IoU that equals the threshold into a close call, which would explain iou-ge too."""
    UNION, FLOOR, SIDES = "added to the union", "as the least union", "added to the overlap's sides"

    def cases(self, b: Builder) -> None:
        speck = (1e-4, 1e-4, 3.5e-4, 3.5e-4)  # One pixel of a 4,000-pixel picture, in 0..1 coordinates.
        ious = {"well-over": b.over, "over": 1.004 * b.iou, "under": 0.985 * b.iou, "at-0.49": 0.49, "at-0.245": 0.245}
        for name, iou in ious.items():
            b.add(f"iou/normalised-speck-{name}", b.ranked([speck, shifted(speck, iou)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        def build(b: Builder, exponent: float) -> Case:
            """A pair whose union is this power of ten."""
            side = (10**exponent * (1 + b.over) / 2) ** 0.5
            return b.add("gauge/epsilon", b.ranked([(0, 0, side, side), shifted((0, 0, side, side), b.over)]))

        b, exponent = Builder(lab.setup), lab.gauge(build, -14, 1, 0.001)
        if exponent is not None and b.iou:
            for where, factor in [(self.UNION, b.over / b.iou - 1), (self.FLOOR, b.over / b.iou)]:
                epsilon = float(f"{factor * 10**exponent:.2g}")
                if epsilon < 1:
                    yield Form((where, epsilon), f"{epsilon:g} {where}")
        usual = [(self.UNION, each) for each in (1e-7, 1e-5, 1e-6, 1e-8, 1e-9, 1e-4, 1e-3)]
        usual += [(self.FLOOR, each) for each in (1e-5, 1e-6, 1e-7, 1e-8, 1e-9)] + [(self.SIDES, 1e-5)]
        yield from (Form(each, f"{each[1]:g} {each[0]}", guessed=True) for each in usual)
        height, width = lab.setup.input_size
        for where, epsilon in [*usual, (self.UNION, 1e-16)]:
            in_pixels = epsilon * (width if where == self.SIDES else width * height)
            if in_pixels < 1 or (lab.setup.reads_unit and epsilon <= 1e-5):
                yield Form((where, in_pixels), f"{epsilon:g} {where}, {IN_UNIT}", guessed=True)

    def measure(self, formula: Formula, form: tuple[str, float]) -> None:
        where, epsilon = form
        union, shared_sides = formula.union, formula.shared_sides
        if where == self.SIDES:
            formula.shared_sides = lambda a, b: shared_sides(a, b) + epsilon
        elif where == self.FLOOR:
            formula.union = lambda areas, shared: np.maximum(union(areas, shared), epsilon)
        else:
            formula.union = lambda areas, shared: union(areas, shared) + epsilon


class NoClamp(Fault):
    """The overlap's sides are not clamped, so diagonal neighbours seem to overlap."""

    id, weight, rule, edge = "no-clamp", Weight.HIGH, 9, Edge.BOXES
    fix = "Take max(0, ...) of its width and of its height before multiplying."

    def cases(self, b: Builder) -> None:
        box: Box = (20, 20, 50, 50)
        for name, step in [("touching", 57), ("near", 54), ("far", 67.5)]:
            b.add(f"iou/diagonal-{name}", b.ranked([box, moved(box, step)]))
        b.add("iou/diagonal-specks", b.ranked([(20, 20, 21.1, 21.1), (22.2, 22.2, 23.3, 23.3)]))
        b.add("iou/side-by-side", b.ranked([box, (78, 20, 108, 50)]))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(np.positive), Form(np.abs, "their absolute values are taken")]

    def measure(self, formula: Formula, clamp: Step) -> None:
        formula.clamp = clamp


class Fp16Overflow(Fault):
    """Areas or class offsets are computed in float16, and overflow."""

    id, weight, rule = "fp16-overflow", Weight.HIGH, 1
    fix = "Widen to float32 before any arithmetic."
    IOU, AREAS, OFFSET, BOTH = "the IoU", "the areas", "the class offset", "the class offset and the IoU"
    PRODUCTS = "the areas, though not their sum"

    def cases(self, b: Builder) -> None:
        for size in (290, 230):
            b.add(f"iou/size-{size}", b.ranked([(2, 3, size, size), (4, 5, size - 3, size - 2)]))
        for cls in (1, 40):
            b.add(f"classes/together-in-class-{cls}", b.ranked(b.pair, [cls] * 2))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for gain, _, where in lab.pixels:
            yield from (Form((each, gain), joined(each, where)) for each in (self.IOU, self.AREAS, self.PRODUCTS))
        yield from (Form((each, (1.0, 1.0)), each) for each in (self.OFFSET, self.BOTH))

    def place(self, geometry: Geometry, form: tuple[str, Pair]) -> None:
        if form[0] in (self.OFFSET, self.BOTH):
            geometry.offset = geometry.offset or 4096
            geometry.apply_offset(np.float16)

    def measure(self, formula: Formula, form: tuple[str, Pair]) -> None:
        (where, gain), area = form, formula.area
        if where == self.AREAS:
            formula.area = lambda sides: (area(sides) / np.prod(gain)).astype(np.float16)
        elif where == self.PRODUCTS:
            pixel = _along_sides(gain)
            formula.area = lambda sides: area((sides / pixel).astype(np.float16)).astype(np.float64)
        elif where != self.OFFSET:
            formula.corners = lambda box: (box / _along_sides(gain * 2)).astype(np.float16)
            formula.area = lambda sides: area(sides).astype(np.float16)


class AreaOverflow(Fault):
    """Areas are taken in int32, which overflows on very large boxes."""

    id, weight, rule = "area-overflow", Weight.LOW, 1
    fix = "Take areas in floating point, or in 64 bits."
    WHOLE = ("nothing", "areas", "sides")
    """What becomes a whole number on the way."""
    SUMS_TOO, PRODUCTS, OWN_AREAS = "every area and their sum", "every area", "the boxes' areas, and not the shared one"

    def cases(self, b: Builder) -> None:
        for size in (50_000, 40_000, 64_000):
            b.add(f"iou/size-{size}", b.ranked([(0, 0, size, size), (0, 0, size, round(size * b.over))]))
            b.add(f"iou/size-{size}-apart", b.ranked([(0, 0, size, size), (0, 0, size, round(size * 0.9 * b.iou))]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        reaches = (self.SUMS_TOO, self.PRODUCTS, self.OWN_AREAS)
        for (gain, _, where), whole, wraps in product(lab.pixels, self.WHOLE, reaches):
            yield Form((gain, whole, wraps), where)

    def measure(self, formula: Formula, form: tuple[Pair, str, str]) -> None:
        (gain, whole, wraps), area, union = form, formula.area, formula.union
        pixel, span = _along_sides(gain), 2.0**32 * gain[0] * gain[1]

        def wrapped(values: np.ndarray) -> np.ndarray:
            return values - span * np.floor(values / span + 0.5)

        def unwrapped(sides: np.ndarray) -> np.ndarray:
            areas = area(np.trunc(sides / pixel + 1e-6) * pixel if whole == "sides" else sides)
            return np.trunc(areas / pixel.prod()) * pixel.prod() if whole == "areas" else areas

        if wraps == self.OWN_AREAS:
            formula.area, formula.own_area = unwrapped, wrapped
        else:
            formula.area = lambda sides: wrapped(unwrapped(sides))
        if wraps == self.SUMS_TOO:
            formula.union = lambda areas, shared: wrapped(union(areas, shared))


class NanSuppresses(Fault):
    """Two empty boxes suppress each other at any distance."""

    id, weight, rule = "nan-suppresses", Weight.LOW, 10
    fix = (
        "Their IoU is 0 / 0, and NaN fails `iou <= threshold`: write the test for staying as `not (iou > threshold)`, "
        "and remove the winner by its index. If you call OpenCV's NMSBoxes, the cause is inside it, where two empty "
        "boxes have an IoU of 1: accept that with --allow nan-suppresses."
    )

    def cases(self, b: Builder) -> None:
        b.add("suppress/two-empty-boxes", b.ranked([cell(20), (40, 40, 40, 40), (200, 120, 200, 120)]))
        b.add("suppress/two-lines", b.ranked([(0, 10, 0, 40), (0, 60, 0, 90)]))

    def loop(self, loop: Loop, form: None) -> None:
        beats = loop.beats
        loop.beats = lambda overlaps: beats(overlaps) | np.isnan(overlaps)

    def doubts(self, sample: Sample, form: None) -> Iterable[None]:
        """An IoU of 1 is not above a threshold of 1."""
        return [None] if sample.case.options.iou_thres == 1 else []


class WrongIouParam(Fault):
    """iou_thres is ignored in favour of another value."""

    id, weight, rule, edge = "wrong-iou-param", Weight.HIGH, 10, Edge.BOXES
    fix = "Pass it through, or declare the constant with --iou."
    CONF = "conf_thres"

    def cases(self, b: Builder) -> None:
        boxes = [cell(2 * number, 23.9) for number in range(9)]
        ladder = [(box, shifted(box, iou)) for box, iou in zip(boxes, np.arange(0.13, 0.9, 0.0875), strict=True)]
        for threshold in dict.fromkeys(b.if_taken("iou_thres", each) for each in (0.3, 0.7)):
            for name, part in [("low", ladder[:5]), ("high", ladder[4:])]:
                rows = b.ranked([box for pair in part for box in pair])
                b.add(f"iou/{name}-overlaps-at-{threshold}", rows, iou_thres=threshold)
        ious = {"just-over": b.iou + 0.03 * (1 - b.iou), "just-under": 0.96 * b.iou, "slight": 0.05 * b.iou}
        for name, iou in ious.items():
            b.add(f"iou/{name}", b.ranked([BOX, shifted(BOX, iou)]))
        small = (30.4, 40.3, 32.6, 42.5)  # They share less area than the threshold, too.
        b.add("iou/slight-on-small-boxes", b.ranked([small, shifted(small, 0.05 * b.iou)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        yield from (Form(each, f"{each:g}") for each in dict.fromkeys(lab.iou_thresholds))
        if lab.setup.has_head:
            yield from worded(self.CONF)
        rounder = (round(each * 20) / 20 for each in lab.iou_thresholds)  # Another fault may shift what is measured.
        usual = dict.fromkeys([*rounder, 0.5, 0.0, 0.45, 0.3, 0.4, 0.6, 0.7])
        yield from lab.constants(None, [each for each in usual if each not in lab.iou_thresholds])

    def read(self, head: Head, value: Any) -> None:
        head.iou_thres = head.case.options.conf_thres if value == self.CONF else value


class AdaptiveEta(Fault):
    """The IoU threshold shrinks after each kept box."""

    id, weight, rule, edge = "adaptive-eta", Weight.LOW, 10, Edge.BOXES
    fix = "Set eta to 1."
    FLOOR = 0.5
    """It shrinks only while it is above this."""
    HIGH = 0.8
    USUAL = (0.9, 0.7, 0.8, 0.95, 0.99, 0.5)

    def cases(self, b: Builder) -> None:
        high = b.if_taken("iou_thres", self.HIGH)
        for lone, classes in [(8, None), (1, None), (0, None), (8, [1] * 8 + [0, 0])]:
            boxes = [*map(cell, range(6, 6 + lone)), (0, 0, 50, 40), (0, 0, 50 * 0.97 * high, 40)]
            name = f"suppress/threshold-after-{lone}-kept" + ("-of-another-class" if classes else "")
            b.add(name, b.ranked(boxes, classes), iou_thres=high)

    def forms(self, lab: Lab) -> Iterator[Form]:
        high = Builder(lab.setup).if_taken("iou_thres", self.HIGH)

        def build(b: Builder, share: float) -> Case:
            """One box is kept before this pair."""
            boxes = [(20, 200, 60, 240), (0, 0, 290, 150), (0, 0, 290 * share * high, 150)]
            return b.add("gauge/eta", b.ranked(boxes), iou_thres=high)

        shrunk = lab.gauge(build, 0.2, 0.998, 0.0005) if high > self.FLOOR else None
        measured = [shrunk**0.5, shrunk] if shrunk else []  # It may have shrunk for the pair's own winner too.
        values = dict.fromkeys(round(each, digits) for digits in (2, 3) for each in measured)
        etas = [Form(each, f"eta {each:g}") for each in values]
        etas += lab.constants(None, [each for each in self.USUAL if each not in values], "eta {:g}")
        for eta, per_class, late in product(etas, (False, True), (True, False)):
            yield eta._replace(value=(eta.value, per_class, late))

    def loop(self, loop: Loop, form: tuple[float, bool, bool]) -> None:
        """`late` is OpenCV's way: a box is tested against all kept ones, with the threshold of its own turn."""
        (eta, per_class, late), take_turn, first = form, loop.take_turn, loop.threshold
        thresholds: dict[int, float] = {}
        closest = np.full(len(loop.alive), -1.0)

        def adaptive_turn(place: int) -> None:
            group = loop.geometry.classes[place] if per_class else 0
            loop.threshold = thresholds.get(group, first)
            if late and closest[place] > loop.threshold:
                loop.alive[place] = False
            take_turn(place)
            if loop.alive[place]:
                np.fmax(closest, loop.overlaps(place), out=closest)
                thresholds[group] = loop.threshold * eta if loop.threshold > self.FLOOR else loop.threshold

        loop.take_turn = adaptive_turn

    def doubts(self, sample: Sample, form: tuple[float, bool, bool]) -> Iterable[Form]:
        """An IoU may be a close call at any of the later thresholds."""
        return [Form((form[0] * (1 + sign * CLOSE_CALL), *form[1:])) for sign in (1, -1)]
