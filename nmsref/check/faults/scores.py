"""Faults in reading the head, in scores, and in choosing the candidates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from nmsref.check.cases.builder import BOX, Builder, Row, cell
from nmsref.check.cases.case import Case, Role
from nmsref.check.cases.scenes import COCO_CLASSES, LVIS_CLASSES, full_rows
from nmsref.check.cases.user_data import DATA
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.fault import TIE_BREAK, Edge, Fault, Form, Needs, Weight, worded
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.sample import Sample
from nmsref.check.faults.stages import NO_TEST, Filter, Head, Test
from nmsref.check.setup import Wiring

VALIDATION_CONF = 0.001
ALWAYS = np.inf
"""A value that passes any test."""


def _sure(b: Builder) -> Row:
    """A row that passes any test, so that the output is never empty."""
    return Row(cell(4), b.score(0.9))


def _in_a_branch_of_its_own(sample: Sample, form: Form | None) -> list[Any]:
    """Many ports choose the classes for multi_label in other lines, which may test the product as they should."""
    return [form] if sample.case.options.multi_label else []


class Misreading(Fault):
    """Calibration finds these, by writing a box the way that such a port would read it."""

    weight, rule, needs = Weight.HIGH, 4, Needs.HEAD
    CASE = "calibrate/in-its-layout"

    def misread(self, wiring: Wiring) -> Wiring | None:
        """How such a port takes a head; None if it cannot be misread in this way."""
        raise NotImplementedError

    def probe(self, evidence: Evidence) -> Iterator[str]:
        for outcome in evidence.built_for(self):
            if outcome.failed:
                yield outcome.case.id
                yield from (name for name in evidence.outcomes if name.startswith(DATA) and evidence.failed(name))


class ObjectnessAssumed(Misreading):
    """Class 0 is read as objectness, which this layout does not have."""

    id = "objectness-assumed"
    fix = "Take the class scores from the fifth value on, and multiply them by nothing."

    def misread(self, wiring: Wiring) -> Wiring | None:
        return None if wiring.has_objectness else wiring._replace(has_objectness=True)


class NotTransposed(Misreading):
    """A channel-first head is reshaped to rows, and not transposed."""

    id = "not-transposed"
    fix = "Transpose it: value c of box i is at c * boxes + i."

    def misread(self, wiring: Wiring) -> Wiring | None:
        return wiring._replace(reshaped=True) if wiring.channels_first else None


class ScoreObjOnly(Fault):
    """The score is the objectness alone."""

    id, weight, rule, needs = "score-obj-only", Weight.HIGH, 4, Needs.OBJECTNESS
    fix = "Multiply it by the class score."

    def cases(self, b: Builder) -> None:
        better = Row(b.pair[0], b.score(0.5), objectness=b.score(0.55))
        b.add("score/objectness-misleads", [better, Row(b.pair[1], b.score(0.4), objectness=0.99)])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False, "the product is tested"), Form(True, "the product is not tested")]

    def filter(self, tests: Filter, untested: bool) -> None:
        head = tests.head
        tests.scores = head.objectness
        if untested:
            offered = tests.best | (head.class_scores > head.conf_thres)
            tests.score.values = np.where(offered, ALWAYS, NO_TEST)

    def doubts(self, sample: Sample, untested: bool) -> Iterable[Form]:
        return _in_a_branch_of_its_own(sample, Form(False))


class ScoreClsOnly(Fault):
    """The score is the class score alone."""

    id, weight, rule, needs = "score-cls-only", Weight.HIGH, 4, Needs.OBJECTNESS
    fix = "Multiply it by the objectness."
    PRODUCT, APART, UNUSED = "the product is tested", "the product is not tested", "the objectness is not used at all"

    def cases(self, b: Builder) -> None:
        better = Row(b.pair[0], b.score(0.5), objectness=0.99)
        b.add("score/class-misleads", [better, Row(b.pair[1], b.score(0.4), objectness=b.score(0.42))])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(self.PRODUCT, self.APART, self.UNUSED)

    def filter(self, tests: Filter, form: str) -> None:
        tests.scores = tests.head.class_scores
        if form != self.PRODUCT:
            tests.score.values = tests.scores
        if form == self.UNUSED:
            tests.objectness.threshold = NO_TEST

    def doubts(self, sample: Sample, form: str) -> Iterable[Form]:
        return _in_a_branch_of_its_own(sample, Form(self.PRODUCT))


class ThresholdObjOnly(Fault):
    """Only objectness is tested against conf_thres."""

    id, weight, rule, needs, edge = "threshold-obj-only", Weight.HIGH, 6, Needs.OBJECTNESS, Edge.SCORES
    fix = "Also require objectness * class score > conf_thres."

    def cases(self, b: Builder) -> None:
        b.add("conf/weak-class", [Row(BOX, 0.3 * b.conf, objectness=b.score(0.8)), _sure(b)])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False), Form(True, "with multi_label, every class comes back")]

    def filter(self, tests: Filter, every_class: bool) -> None:
        tests.score.values = np.where(tests.best | every_class, ALWAYS, tests.score.values)

    def doubts(self, sample: Sample, every_class: bool) -> Iterable[None]:
        return _in_a_branch_of_its_own(sample, None)


class ObjectnessFloor(Fault):
    """Objectness has to reach a fixed floor, however low conf_thres is."""

    id, weight, rule, needs, edge = "objectness-floor", Weight.MEDIUM, 2, Needs.OBJECTNESS, Edge.SCORES
    fix = "Test the objectness against conf_thres, and against nothing else."

    def cases(self, b: Builder) -> None:
        conf = b.if_taken("conf_thres", VALIDATION_CONF)
        ladder = [conf + (1 - conf) * share for share in (0.0032, 0.0173, 0.0411, 0.0873, 0.1731, 0.3517, 0.7123)]
        rows = [Row(cell(number), 0.999 * each, objectness=each) for number, each in enumerate(ladder)]
        b.add("conf/faint-objectness", rows, conf_thres=conf)

    def forms(self, lab: Lab) -> Iterable[Form]:
        conf = VALIDATION_CONF if lab.setup.takes("conf_thres") else None
        measured = lab.least_score(lambda score: Row(BOX, score, objectness=score), conf)
        return lab.constants(measured, (0.1, 0.01, 0.05, 0.25, 0.3, 0.4, 0.5))

    def filter(self, tests: Filter, floor: float) -> None:
        tests.others.append(tests.head.objectness > floor)


class SeparateThresholds(Fault):
    """Objectness and class score are each tested on their own, and not just their product."""

    id, weight, rule, needs, edge = "separate-thresholds", Weight.HIGH, 6, Needs.OBJECTNESS, Edge.SCORES
    fix = "Require objectness * class score > conf_thres, and drop the other thresholds."
    GIVEN = None
    """In place of a constant: conf_thres."""

    def cases(self, b: Builder) -> None:
        b.add("conf/weak-product", [Row(BOX, 0.81 * b.conf, objectness=0.9 * b.conf**0.5), _sure(b)])
        ladder = [b.conf + (1 - b.conf) * share for share in (0.0213, 0.1137, 0.2371, 0.4129, 0.6317)]
        b.add("conf/class-ladder", [Row(cell(number), score, objectness=1) for number, score in enumerate(ladder)])
        b.add("conf/both-ladder", [Row(cell(n), each**2, objectness=each) for n, each in enumerate(ladder)])

    def forms(self, lab: Lab) -> Iterator[Form]:
        yield Form((self.GIVEN, self.GIVEN, NO_TEST))
        objectness, class_score = lab.least_objectness, lab.least_class_score
        if objectness is None or class_score is None:
            usual = [(0.4, 0.2), (0.4, 0.25), (0.45, 0.5), (0.5, 0.25), (0.5, 0.5)]
            yield from (self._form(*each, NO_TEST)._replace(guessed=True) for each in usual)
            return

        # Along this line both pass on their own, down to the product of the two thresholds.
        def row(score: float) -> Row:
            power = min(math.log(score) / math.log(objectness * class_score), 0.98)
            return Row(BOX, (objectness * class_score) ** power, objectness=objectness**power)

        product_threshold = lab.least_score(row) or NO_TEST
        seconds = self._readings(class_score, lab)
        if lab.setup.takes("conf_thres"):  # A constant may lie under conf_thres.
            seconds += filter(None, [lab.least_score(lambda score: Row(BOX, score, objectness=1), VALIDATION_CONF)])
        for thresholds in product(self._readings(objectness, lab), seconds, self._readings(product_threshold, lab)):
            if thresholds[1] != thresholds[2]:  # Otherwise the class score's test adds nothing to the product's.
                yield self._form(*thresholds)

    def _readings(self, measured: float, lab: Lab) -> list[float | None]:
        if measured != lab.setup.conf_thres:
            return [measured]
        return [self.GIVEN, measured] if lab.setup.takes("conf_thres") else [self.GIVEN]

    def _form(self, *thresholds: float | None) -> Form:
        named = zip(("objectness", "class score", "product"), thresholds, strict=True)
        words = [f"{name} > {'conf_thres' if each is None else each}" for name, each in named if each != NO_TEST]
        return Form(thresholds, ", ".join(words))

    def filter(self, tests: Filter, thresholds: tuple[float | None, ...]) -> None:
        head = tests.head
        objectness, class_score, score = (head.conf_thres if each is None else each for each in thresholds)
        tests.objectness.threshold, tests.score = objectness, Test(head.class_scores, class_score)
        tests.others.append(head.products() > score)


class WrongConfParam(Fault):
    """conf_thres is ignored in favour of a constant."""

    id, weight, rule, needs, edge = "wrong-conf-param", Weight.HIGH, 6, Needs.HEAD, Edge.SCORES
    fix = "Pass the argument through, or declare the constant with --conf."

    def cases(self, b: Builder) -> None:
        rows = [Row(cell(n), score, objectness=1) for n, score in enumerate([0.913, 0.537, 0.347, 0.113, 0.023])]
        for threshold in (0.05, 0.6):
            b.add(f"conf/at-{threshold}", rows, conf_thres=threshold)

    def forms(self, lab: Lab) -> Iterable[Form]:
        return lab.constants(lab.least_class_score or lab.least_objectness, (0.25, 0.5, 0.4, 0.3, 0.1))

    def read(self, head: Head, constant: float) -> None:
        head.conf_thres = constant


class ThresholdsSwapped(Fault):
    """The score and IoU thresholds are passed in each other's place."""

    id, weight, rule, needs, edge = "thresholds-swapped", Weight.HIGH, 6, Needs.HEAD, Edge.BOXES
    fix = "Swap the two arguments. In NMSBoxes the score threshold comes first."

    def cases(self, b: Builder) -> None:
        between = Row(cell(0), (b.conf + b.iou) / 2, objectness=1)
        b.add("conf/between-the-thresholds", [between, _sure(b)])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False), Form(True, "in the call that suppresses; conf_thres is applied before it")]

    def read(self, head: Head, filtered_before: bool) -> None:
        head.conf_thres, head.iou_thres = head.iou_thres, head.conf_thres
        if filtered_before:
            head.conf_thres = max(head.conf_thres, head.iou_thres)


class ConfGe(Fault):
    """A score equal to conf_thres passes."""

    id, weight, rule, needs, edge = "conf-ge", Weight.LOW, 6, Needs.HEAD, Edge.SCORES
    fix = "Compare with >, not >=."

    def cases(self, b: Builder) -> None:
        role = Role.FIT if np.float32(b.conf) == np.float64(b.conf) else Role.SCENE
        b.add("conf/equal-to-threshold", [Row(BOX, b.conf, objectness=1), _sure(b)], role=role)
        if b.setup.has_objectness:
            for name, score in [("objectness", b.conf / 2), ("both", b.conf)]:
                b.add(f"conf/{name}-equal-to-threshold", [Row(BOX, score, objectness=b.conf), _sure(b)], role=role)

    def forms(self, lab: Lab) -> Iterator[Form]:
        yield Form((True, True))
        if lab.setup.has_objectness:
            yield from (
                Form((False, True), "in the test of the score"),
                Form((True, False), "in the test of objectness"),
            )

    def filter(self, tests: Filter, inclusive: tuple[bool, bool]) -> None:
        tests.objectness.inclusive, tests.score.inclusive = inclusive


class QuantisedThreshold(Fault):
    """Scores just under conf_thres pass, as if it were rounded down to 8 bits."""

    id, weight, rule, needs, edge = "quantised-threshold", Weight.LOW, 6, Needs.HEAD, Edge.SCORES
    fix = "Compare dequantised scores, or use q > floor(conf_thres / scale + zero_point)."
    price = Fault.price + TIE_BREAK
    """On a threshold that 8 bits hold, it is only conf-ge."""
    A_LITTLE = 1e-4

    def cases(self, b: Builder) -> None:
        conf = b.if_taken("conf_thres", 0.3)
        for name, score in [("just-under", conf - 1e-4), ("well-under", conf * 0.9), ("just-over", conf + 1e-4)]:
            b.add(f"conf/{name}", [Row(BOX, score, objectness=1), _sure(b)], conf_thres=conf)
        ladder = [Row(cell(n), max(conf - 0.00047 * 1.5**n, 0), objectness=1) for n in range(8)]
        b.add("conf/ladder-under", [*ladder, Row(cell(12), b.score(0.9))], conf_thres=conf)

    def forms(self, lab: Lab) -> Iterable[Form]:
        for steps, less in product((255, 256, 127, 128, 100), (0, self.A_LITTLE, 0.5)):
            yield Form((steps, less), f"in steps of 1/{steps}")

    def filter(self, tests: Filter, form: tuple[int, float]) -> None:
        """The step itself may pass too; and if the scores are rounded to the nearest, so does half a step less."""
        steps, less = form
        for test in (tests.objectness, tests.score):
            if test.threshold != NO_TEST:
                test.threshold = (math.floor(test.threshold * steps) - less) / steps


class ForcedMultiLabel(Fault):
    """The number of classes that a row yields does not follow multi_label."""

    id, weight, rule, needs = "forced-multi-label", Weight.MEDIUM, 6, Needs.HEAD
    fix = "Take only each row's best class, unless multi_label is set; or declare it with --multi-label."

    def cases(self, b: Builder) -> None:
        rows = b.ranked([BOX, cell(12)])
        rows[0] = rows[0]._replace(cls=1, others={2: b.score(0.3)})
        b.add("conf/second-class", rows)
        b.add("conf/second-class-unsuppressed", rows, iou_thres=1.0)
        b.add("options/multi-label", _two_classes(b), multi_label=True)

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(True, "every class, always"), Form(False, "only the best, always")]

    def read(self, head: Head, multi_label: bool) -> None:
        head.multi_label = multi_label


def _two_classes(b: Builder) -> list[Row]:
    return [Row(BOX, b.score(0.8), 2, others={0: b.score(0.4)}), Row(cell(12), b.score(0.6), 1)]


class IgnoresOption(Fault):
    """An option that the port takes has no effect."""

    id, weight, rule, needs = "ignores-option", Weight.MEDIUM, 7, Needs.HEAD
    fix = "Apply it, or take it out of the signature."

    def cases(self, b: Builder) -> None:
        b.add("options/agnostic", b.ranked(b.pair, [0, 1]), agnostic=True)
        b.add("options/classes", _two_classes(b), classes=[0, 1])
        b.add("options/max-det", b.ranked([*b.pair, cell(12), cell(13), cell(14)])[::-1], max_det=2)
        b.add("options/max-nms", b.ranked([*b.pair, cell(12), cell(13)])[::-1], max_nms=3)

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(*filter(lab.setup.takes, ("agnostic", "classes", "max_det", "max_nms")))

    def read(self, head: Head, option: str) -> None:
        field, unset = {"agnostic": ("agnostic", False), "classes": ("listed", None)}.get(option, (option, None))
        setattr(head, field, unset)


class FirstClassesOnly(Fault):
    """Only the first classes are read."""

    id, weight, rule, needs = "first-classes-only", Weight.HIGH, 6, Needs.HEAD
    fix = "Take the number of classes from the input, or declare the model's shape with --shape."

    def cases(self, b: Builder) -> None:
        for count in dict.fromkeys(b.class_room(each) for each in (COCO_CLASSES, 300, LVIS_CLASSES)):
            classes = [count - 1, count * 3 // 4, count // 2, count // 3, count // 6, count // 12, 0]
            b.add(f"classes/up-to-{count}", b.ranked([cell(number) for number in range(len(classes))], classes))

    def forms(self, lab: Lab) -> Iterable[Form]:
        def build(b: Builder, count: float) -> Case:
            return b.add("gauge/class", [Row(BOX, b.score(1), int(count) - 1)])

        measured = lab.gauge(build, 1, Builder(lab.setup).class_room(LVIS_CLASSES), 0)
        return lab.constants(measured, (80, 20, 256, 1), "the first {}")

    def read(self, head: Head, count: int) -> None:
        head.class_scores = np.where(np.arange(head.class_scores.shape[1]) < count, head.class_scores, NO_TEST)


class FirstRowsOnly(Fault):
    """Only the first rows are read."""

    id, weight, rule, needs = "first-rows-only", Weight.HIGH, 6, Needs.HEAD
    fix = "Take the number of rows from the input, or declare the model's shape with --shape."

    def cases(self, b: Builder) -> None:
        last = full_rows(b) - 1
        places = sorted({last, *(int(last * share) for share in (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.02)), 0})
        rows = b.ranked([cell(number) for number in range(len(places))])
        b.add("rows/up-to-the-last", [row._replace(place=place) for row, place in zip(rows, places, strict=True)])

    def forms(self, lab: Lab) -> Iterable[Form]:
        rows = full_rows(Builder(lab.setup))

        def build(b: Builder, count: float) -> Case:
            return b.add("gauge/row", [Row(BOX, b.score(1), place=int(count) - 1)], row_count=rows)

        return lab.constants(lab.gauge(build, 1, rows, 0), (8400, 6300, 16384, 19200, 6400, 2100), "the first {}")

    def read(self, head: Head, count: int) -> None:
        head.class_scores = np.where(head.rows[:, None] < count, head.class_scores, NO_TEST)
