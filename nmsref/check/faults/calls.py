"""Faults of shapes, batches and side effects. The model has none of these, so probes compare the port with itself."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from nmsref.check.cases.builder import FEWEST_ROWS, Builder, Row, cell, moved
from nmsref.check.cases.case import Case, Role
from nmsref.check.cases.general import FIRST
from nmsref.check.faults.evidence import Evidence, alike
from nmsref.check.faults.fault import Fault, Needs, Weight
from nmsref.check.faults.model import Model
from nmsref.check.judge import Outcome
from nmsref.ports.answer import Remark

FEW_BOXES = 50
NOTHING_FOUND = "basic/nothing-found"
ORDINARY, ONE_CLASS, FEW_ROWS = "shape/ordinary", "shape/one-class", "shape/fewer-rows-than-columns"
ONE_BOX, ONE_ROW = "shape/ordinary-one-box", "shape/one-row"
THREE_IMAGES, SLOW_MACHINE, LONG_BATCH = "batch/three-images", "batch/slow-machine", "batch/long-with-empty-images"
ALONE = [f"batch/image-{number}-alone" for number in range(3)]


def _three_boxes(b: Builder) -> list[Row]:
    return b.ranked([cell(0), cell(6), cell(12)])


class _Remarked(Fault):
    rule = 13
    remark: Remark

    def probe(self, evidence: Evidence) -> Iterator[str]:
        """One case is enough: the others' rows may show other faults."""
        outcomes = [*evidence.built_for(self), *evidence.outcomes.values()]
        yield from islice((each.case.id for each in outcomes if self.remark in each.answer.remarks), 1)


class EmptyNotArray(_Remarked):
    """None is returned when nothing is found."""

    id, weight, remark = "empty-not-array", Weight.LOW, Remark.RETURNED_NONE
    fix = "Return shape (0, 6)."

    def cases(self, b: Builder) -> None:
        b.add(NOTHING_FOUND, [], role=Role.PROBE)


class FailsOnEmpty(Fault):
    """An input with no candidates makes the port fail."""

    id, weight, rule = "fails-on-empty", Weight.MEDIUM, 13
    fix = "Return an empty result before anything that needs a first box."

    def probe(self, evidence: Evidence) -> Iterator[str]:
        outcome, squeezed = evidence.outcomes.get(NOTHING_FOUND), evidence.outcomes.get(ONE_CLASS)
        if not outcome or not outcome.answer.failure or not evidence.outputs(FIRST):
            return
        if squeezed and squeezed.answer.failure:  # Then no candidates may be squeezed as one class is.
            return
        for name, other in evidence.outcomes.items():
            if other.answer.failed_by(outcome.answer.failure.kind) and 0 in _detection_counts(
                other.case, evidence.model
            ):
                yield name


def _detection_counts(case: Case, model: Model) -> list[int]:
    """For each image of a case that is not large."""
    if case.size > FEW_BOXES or case.options.features:
        return []
    return [len(model.predict(case, image).sources) for image in range(len(case.table))]


class MutatesInput(_Remarked):
    """The input is written to, so a second call differs."""

    id, weight, remark = "mutates-input", Weight.MEDIUM, Remark.WROTE_TO_INPUT
    fix = "Copy the rows before multiplying or converting them."

    def cases(self, b: Builder) -> None:
        b.add("basic/input-untouched", b.ranked([*b.pair, cell(12)])[::-1], role=Role.PROBE)


class HardcodedShape(Fault):
    """Only one input shape is read correctly."""

    id, weight, rule, needs = "hardcoded-shape", Weight.MEDIUM, 13, Needs.HEAD
    fix = "Take the sizes from the input, or declare the shape with --shape."
    CASE = "shape/not-the-usual-one"
    """Calibration adds it, if the port turns out to need one shape."""

    def probe(self, evidence: Evidence) -> Iterator[str]:
        yield from (each.case.id for each in evidence.built_for(self) if each.failed)


class LayoutGuess(Fault):
    """The layout is guessed from the shape, wrongly when there are few rows."""

    id, weight, rule, needs = "layout-guess", Weight.MEDIUM, 13, Needs.HEAD
    fix = "Be told the layout."
    SIX_ROWS, SEVEN_ROWS, MANY_COLUMNS = "shape/six-rows", "shape/seven-rows", "shape/more-columns-than-rows"

    def cases(self, b: Builder) -> None:
        if not b.setup.shape:
            for name, row_count in [(FEW_ROWS, 4), (self.SIX_ROWS, 6), (self.SEVEN_ROWS, 7), (ORDINARY, FEWEST_ROWS)]:
                b.add(name, _three_boxes(b), role=Role.PROBE, row_count=row_count)
            b.add(self.MANY_COLUMNS, _three_boxes(b), role=Role.PROBE, row_count=FEWEST_ROWS, class_count=FEWEST_ROWS)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        """Few rows alone can upset a port that divides them up, so more columns have to upset it too."""
        names = (FEW_ROWS, self.MANY_COLUMNS, self.SIX_ROWS, self.SEVEN_ROWS)
        upset = [name for name in names if evidence.differs(name, ORDINARY)]
        compares_the_axes = FEW_ROWS in upset and self.MANY_COLUMNS in upset
        if compares_the_axes or upset == [self.SIX_ROWS]:  # Six columns are what an end-to-end model gives.
            yield from upset
        if compares_the_axes and evidence.differs(ONE_ROW, ONE_BOX):
            yield ONE_ROW


class SingleClassSqueeze(Fault):
    """One class, or one row, breaks the port."""

    id, weight, rule, needs = "single-class-squeeze", Weight.MEDIUM, 13, Needs.HEAD
    fix = "Index or squeeze the batch axis only."

    def cases(self, b: Builder) -> None:
        if not b.setup.shape:
            b.add(ONE_CLASS, _three_boxes(b), role=Role.PROBE, class_count=1)
            b.add(ONE_BOX, [_three_boxes(b)[0]._replace(place=FEWEST_ROWS - 1)], role=Role.PROBE)  # The last row too.
            b.add(ONE_ROW, _three_boxes(b)[:1], role=Role.PROBE, row_count=1)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        if evidence.differs(ONE_CLASS, ORDINARY):
            yield ONE_CLASS
            if failure := evidence.outcomes[ONE_CLASS].answer.failure:  # One candidate may be squeezed in the same way.
                yield from (name for name, each in evidence.outcomes.items() if each.answer.failed_by(failure.kind))
        if evidence.differs(ONE_ROW, ONE_BOX) and not evidence.differs(FEW_ROWS, ORDINARY):
            yield ONE_ROW


def _three_images(b: Builder) -> list[list[Row]]:
    """The second has the first's boxes with lower scores, and one of its own."""
    first, third = (b.ranked([cell(n), cell(n + 1), cell(9 + n)], [n % 3, 1, (n + 2) % 3]) for n in (0, 4))
    second = [row._replace(box=moved(row.box, 1.5), score=row.score - 0.02 * (1 - b.conf)) for row in first]
    return [first, [*second, Row(cell(20), b.score(0.95))], third]


def _failed_batches(evidence: Evidence) -> Iterator[str]:
    return (name for name, each in evidence.outcomes.items() if len(each.case.table) > 1 and each.failed)


def _images_lost(outcome: Outcome) -> list[int]:
    """Those that have boxes, and no detections."""
    case, outputs = outcome.case, outcome.answer.outputs
    if outputs is None:
        return []
    answered = {image for image, rows in enumerate(outputs) if len(rows) and (rows[:, 4] > 0).any()}
    return [image for image, table in enumerate(case.table) if table.any() and image not in answered]


class BatchCrosstalk(Fault):
    """An image's result depends on the others in its batch."""

    id, weight, rule, needs = "batch-crosstalk", Weight.HIGH, 13, Needs.HEAD
    fix = "Check the stride between images, and suppress within each one."

    def cases(self, b: Builder) -> None:
        b.add(THREE_IMAGES, *_three_images(b), role=Role.PROBE)
        for name, image in zip(ALONE, _three_images(b), strict=True):
            b.add(name, image, role=Role.PROBE)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        together, alone = evidence.outputs(THREE_IMAGES), [evidence.outputs(name) for name in ALONE]
        if not together or not evidence.failed(THREE_IMAGES):
            return
        lost = _images_lost(evidence.outcomes[THREE_IMAGES])
        for image, (rows, own) in enumerate(zip(together, alone, strict=False)):
            if own and image not in lost and not alike(rows, own[0]):
                yield from _failed_batches(evidence)


class DropsImages(Fault):
    """A batch is accepted, but some of its images get no answer, or an empty one."""

    id, weight, rule, needs = "drops-images", Weight.HIGH, 13, Needs.HEAD
    fix = "Answer for every image, also after an empty one. A port for one image should raise, or get --one-image."
    IMAGES = 34
    AS_ONE_IMAGE = "batch/the-long-as-one-image"
    TWINS = ("batch/first-of-the-long-alone", "batch/last-of-the-long-alone")

    def cases(self, b: Builder) -> None:
        """No two images overlap, and each box would pass any threshold."""
        count = b.setup.shape[0] if b.setup.shape and b.setup.shape[0] > 1 else self.IMAGES
        boxes = [(9.3 + 48 * (n % 6), 7.6 + 48 * (n // 6 % 6)) for n in range(count)]
        images = [[Row((x, y, x + 27.4, y + 30.2), b.score(1.1 - n / count / 20))] for n, (x, y) in enumerate(boxes)]
        b.add(LONG_BATCH, *(image if n % 5 != 2 else [] for n, image in enumerate(images)), role=Role.PROBE)
        b.add(self.AS_ONE_IMAGE, [row for [row] in images], role=Role.SCENE)
        b.add("batch/empty-first", [], images[0], role=Role.PROBE)
        for name, image in zip(self.TWINS, (images[0], images[-1]), strict=True):
            b.add(name, image, role=Role.PROBE)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        batches = [*evidence.built_for(self), *filter(None, [evidence.outcomes.get(THREE_IMAGES)])]
        alone = filter(None, map(evidence.outcomes.get, (*ALONE, *self.TWINS)))
        if any(each.answer.outputs is None or _images_lost(each) for each in alone):  # Then it is not the batch.
            return
        together = evidence.sample(self.AS_ONE_IMAGE)
        loses_boxes_anyway = together is not None and together.gap(evidence.model).survivors > 0
        for outcome in batches:
            outputs = outcome.answer.outputs
            has_lost = _images_lost(outcome) and not (outcome.case.id == LONG_BATCH and loses_boxes_anyway)
            if outputs is not None and (has_lost or len(outputs) < len(outcome.case.table)):
                yield from _failed_batches(evidence)


class TimeLimitDrop(Fault):
    """Images after a deadline silently come back empty."""

    id, weight, rule, needs = "time-limit-drop", Weight.HIGH, 14, Needs.HEAD
    fix = "Remove the deadline, or raise an error."

    def cases(self, b: Builder) -> None:
        b.add(SLOW_MACHINE, *_three_images(b), role=Role.PROBE)
        b.amend(slow_clock=True)

    def probe(self, evidence: Evidence) -> Iterator[str]:
        slow, usual = (evidence.outcomes.get(name) for name in (SLOW_MACHINE, THREE_IMAGES))
        if slow and usual and usual.answer.outputs and len(_images_lost(slow)) > len(_images_lost(usual)):
            yield SLOW_MACHINE


class KeepsState(Fault):
    """An answer depends on earlier calls: the same input gets another answer the second time."""

    id, weight, rule = "keeps-state", Weight.HIGH, 13
    fix = "Clear every buffer and counter at the start of each call."
    AGAIN = "again/"
    """A case that is run once more has this before its id."""
    REPEATED = (FIRST, "scene/photo-12", "basic/one-box")

    @classmethod
    def is_unrepeatable(cls, evidence: Evidence) -> bool:
        """Not only after the largest case. Then comparing the port with itself shows nothing else."""
        return any(name != cls.AGAIN + FIRST for name in cls().probe(evidence))

    def probe(self, evidence: Evidence) -> Iterator[str]:
        for outcome in evidence.built_for(self):
            again, first = outcome.answer.outputs, evidence.outputs(outcome.case.id.removeprefix(self.AGAIN))
            if again and first and not alike(again[0], first[0]):
                yield outcome.case.id
