"""Faults in putting the output together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from nmsref.check.cases.builder import Builder, Row, cell
from nmsref.check.cases.case import Role
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.fault import Fault, Form, Needs, Weight, worded
from nmsref.check.faults.lab import Lab
from nmsref.check.faults.sample import Sample
from nmsref.check.faults.stages import REPEATS, Result, Survivors, candidate_rows, first_seen, input_rows
from nmsref.check.judge import PASSING, Verdict, judge


def _across_classes(b: Builder) -> list[Row]:
    return b.ranked([cell(number) for number in range(5)], [2, 0, 1, 0, 2])


class UnsortedOutput(Fault):
    """The survivors are not returned by falling score."""

    id, weight, rule, only_reorders = "unsorted-output", Weight.LOW, 13, True
    fix = "Return them best first."
    INPUT, BACKWARDS, RISING = "in input order", "in reverse input order", "worst first"

    def cases(self, b: Builder) -> None:
        rows = b.ranked([cell(number) for number in range(4)])
        b.add("order/arrival", [rows[2], rows[0], rows[3], rows[1]])

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(self.INPUT, self.BACKWARDS, self.RISING)

    def arrange(self, survivors: Survivors, order: str) -> None:
        if order == self.RISING:
            survivors.places = survivors.places[::-1]
        else:
            arrival = survivors.ranking.order.__getitem__
            survivors.places = sorted(survivors.places, key=arrival, reverse=order == self.BACKWARDS)


class ClassGroupedOutput(Fault):
    """The survivors are returned class by class."""

    id, weight, rule, needs, only_reorders = "class-grouped-output", Weight.LOW, 13, Needs.CLASSES, True
    fix = "Sort the joined list by falling score."
    BY_ID, AS_MET, AS_RANKED = "by class id", "as classes first occur", "by each class's best score"
    ANYHOW = "with the classes in no fixed order"

    def cases(self, b: Builder) -> None:
        b.add("order/across-classes", _across_classes(b))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(self.BY_ID, self.AS_MET, self.AS_RANKED, self.ANYHOW)

    def arrange(self, survivors: Survivors, order: str | tuple[float, ...]) -> None:
        ranking = survivors.ranking
        keys = ranking.classes[ranking.order]
        if order == self.AS_MET:
            keys = first_seen(ranking.classes)[ranking.order]
        elif order == self.AS_RANKED:
            keys = first_seen(keys)
        elif isinstance(order, tuple):
            keys = np.array([order.index(cls) if cls in order else len(order) for cls in keys.tolist()])
        survivors.places = sorted(survivors.places, key=keys.__getitem__)

    def doubts(self, sample: Sample, order: str) -> Iterator[Form | None]:
        if sample.case.options.agnostic:  # Such a port may then make one pass.
            yield None
        if order == self.ANYHOW:
            yield Form(tuple(dict.fromkeys(sample.rows[:, 5].tolist())))


class GatherMisaligned(Fault):
    """Positions in a sorted or filtered list are used on the original one."""

    id, weight, rule = "gather-misaligned", Weight.HIGH, 13
    fix = "Map them back first: order[kept], then the filter's indices."
    SORTED, FILTERED, BOTH = "sorted", "filtered", "sorted and filtered"
    COLUMNS = (("score and class", (4, 5)), ("every value", (0, 1, 2, 3, 4, 5)), ("the class", (5,)),
               ("the score", (4,)), ("the box", (0, 1, 2, 3)), ("box and class", (0, 1, 2, 3, 5)))  # fmt: skip

    def cases(self, b: Builder) -> None:
        if b.setup.has_head:
            mixed = _across_classes(b)
            b.add("order/classes-follow-boxes", [mixed[3], mixed[2], mixed[4], mixed[0]])
            faint = [Row(cell(number), b.conf / (number - 6), number % 3) for number in (10, 11)]
            b.add("order/after-filtering", [faint[0], mixed[0], faint[1], *mixed[1:3]])

    def forms(self, lab: Lab) -> Iterator[Form]:
        if not lab.setup.has_head:
            yield Form((self.SORTED, self.COLUMNS[1][1]))
            return
        for source, (words, columns) in product((self.SORTED, self.FILTERED, self.BOTH), self.COLUMNS):
            yield Form((source, columns), f"{words}, by positions in the {source} list")

    def gather(self, result: Result, form: tuple[str, tuple[int, ...]]) -> None:
        (source, columns), ranking = form, result.survivors.ranking
        places = np.array(result.survivors.places, int)
        if not len(places):
            return
        if source == self.SORTED:
            wrong = candidate_rows(ranking, places)
        else:
            wrong = input_rows(ranking, places if source == self.BOTH else ranking.order[places])
        result.rows[:, columns] = wrong[:, columns]


class ClassAlwaysZero(Fault):
    """Every detection is reported as class 0."""

    id, weight, rule, needs = "class-always-zero", Weight.HIGH, 13, Needs.HEAD
    fix = "Keep the index of the best class score, and return it with the box."

    def cases(self, b: Builder) -> None:
        b.add("classes/one-box-of-class-2", b.ranked([cell(6)], [2]))

    def gather(self, result: Result, form: None) -> None:
        result.rows[:, 5] = 0


class PaddingLeak(Fault):
    """Padding up to the cap is returned as detections."""

    id, weight, rule = "padding-leak", Weight.MEDIUM, 13
    fix = "Cut the output to the number of valid rows."
    BLANK, FIRST_CANDIDATE, FIRST_ROW = "blank rows", "the first candidate", "the first row"
    BEST, LAST = "the best detection", "the last detection"
    SHORTEST = 8
    """No port pads to fewer rows."""

    def cases(self, b: Builder) -> None:
        b.add("basic/one-box", b.ranked([cell(6)]))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return worded(self.BLANK, self.FIRST_CANDIDATE, self.FIRST_ROW, self.BEST, self.LAST)

    def pad(self, result: Result, filler: str) -> None:
        ranking = result.survivors.ranking
        cap = result.survivors.max_det or ranking.head.max_det
        count = REPEATS if cap is None else min(REPEATS, max(cap - len(result.rows), 0))
        padding = result.rows[:0]
        if filler in (self.BEST, self.LAST):
            padding = result.rows[:1] if filler == self.BEST else result.rows[-1:]
        elif filler == self.FIRST_CANDIDATE:
            padding = candidate_rows(ranking, np.arange(len(ranking.rows))[:1])
        elif filler == self.FIRST_ROW and len(ranking.head.rows):
            padding = input_rows(ranking, np.zeros(1, int))
        if padding.any():
            result.rows = np.vstack([result.rows, *[padding] * count])
        else:
            result.blanks = count

    def doubts(self, sample: Sample, filler: str) -> Iterable[None]:
        """The padding may end before max_det, and an empty result may have none."""
        return [None] if not 0 < len(sample.rows) <= self.SHORTEST else []


class _Extras(Fault):
    """A wrong answer would be right under the other rule for the extra columns."""

    weight, rule, needs = Weight.HIGH, 4, Needs.HEAD
    rules_weight_them: bool

    def probe(self, evidence: Evidence) -> Iterator[str]:
        for name, (case, answer, judgement) in evidence.outcomes.items():
            options = case.options
            if judgement.verdict is Verdict.WRONG and options.nm and options.weighted_extras == self.rules_weight_them:
                other_rule = replace(case, options=options._replace(weighted_extras=not options.weighted_extras))
                if judge(other_rule, answer).verdict in PASSING:
                    yield name


class ExtrasWeighted(_Extras):
    """The extra columns are multiplied by the objectness, which moves keypoints."""

    id, rules_weight_them = "extras-weighted", False
    fix = "Multiply only the class scores; or, to match YOLOv5, declare --profile yolov5-7."

    def cases(self, b: Builder) -> None:
        rows = [row._replace(extras=(7.5, -2)) for row in b.ranked(b.pair)]
        b.add("options/extra-columns", rows, role=Role.SCENE, nm=2)


class ExtrasUnweighted(_Extras):
    """The extra columns are not multiplied by the objectness, as YOLOv5's are."""

    id, rules_weight_them = "extras-unweighted", True
    fix = "Multiply them as the class scores are; or, to keep keypoints in place, leave out --profile."
