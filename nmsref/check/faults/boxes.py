"""Faults in the boxes themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nmsref.check.cases.builder import Box, Builder, Row, cell
from nmsref.check.cases.case import Case
from nmsref.check.faults.fault import TIE_BREAK, Edge, Fault, Form, Needs, Weight
from nmsref.check.faults.lab import USUAL_FRAMES, Lab, joined
from nmsref.check.faults.sample import Sample
from nmsref.check.faults.stages import Filter, Geometry, Result
from nmsref.check.view import Pair, Rectangle, clipped, from_corners, to_corners
from nmsref.check.whole_pixels import WAYS

FAR_OUT = 4000


def _far_edges(b: Builder) -> Pair:
    """Of the picture, from its own corner."""
    return b.setup.picture[2] - b.origin[0], b.setup.picture[3] - b.origin[1]


class DropOutOfFrame(Fault):
    """Boxes that cross the image's edge are discarded."""

    id, weight, rule, edge = "drop-out-of-frame", Weight.HIGH, 5, Edge.BOXES
    fix = "Keep them; clip after NMS if you need to."

    def cases(self, b: Builder) -> None:
        b.add("frame/over-the-near-edges", b.ranked([(-20, 30, 25, 70), (120, -15, 160, 35), cell(12)]))
        for size in sorted(USUAL_FRAMES):
            b.add(f"frame/over-{size}", b.ranked([(size - 30, 30, size + 25, 70), cell(12)]))
        bottom = _far_edges(b)[1]
        b.add("frame/over-the-bottom", b.ranked([(30, bottom - 30, 70, bottom + 25), cell(0)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        def edge(box: Callable[[float], Box]) -> float | None:
            return lab.gauge(lambda b, far: b.add("gauge/edge", [Row(box(far), b.score(1))]), 100, FAR_OUT, 0.25)

        right, bottom = edge(lambda x: (x - 40, 20, x, 60)), edge(lambda y: (20, y - 40, 60, y))
        if right and bottom and not any(lab.setup.view.pad):
            yield Form((0, 0, right, bottom), lab.frame_words((0, 0, right, bottom)))
        yield from lab.frames

    def filter(self, tests: Filter, frame: Rectangle) -> None:
        boxes = tests.head.boxes
        tests.others.append((boxes == clipped(boxes, frame)).all(axis=1, keepdims=True))


class DropTiny(Fault):
    """Very small or empty boxes are discarded."""

    id, weight, rule, edge = "drop-tiny", Weight.LOW, 5, Edge.BOXES
    fix = "Remove the size filter."
    EMPTY = 1e-30

    class Limit(NamedTuple):
        least: Pair
        frame: Rectangle | None = None
        """Sizes are taken after clipping to this."""
        of_area: bool = False

    def cases(self, b: Builder) -> None:
        for size in (0.6, 1.6):
            b.add(f"frame/box-{size}-wide", b.ranked([(50.2, 50, 50.2 + size, 80), cell(12)]))
        right = _far_edges(b)[0]
        outside = [(-90, 20, -30, 70), (-50, 120, 0.6, 170), (right + 30, 20, right + 90, 70)]
        b.add("frame/wholly-outside", b.ranked([*outside, cell(12)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        def least(box: Callable[[float], Box], high: float) -> float | None:
            def build(b: Builder, value: float) -> Case:
                return b.add("gauge/size", [Row(box(value), b.score(1))])

            return lab.gauge(build, 0.06, high, 0.01)

        side = least(lambda width: (40, 40, 40 + width, 240), 60)
        area = least(lambda area: (40, 40, 40 + area**0.5, 40 + area**0.5), 3600)
        if area:
            yield Form(self.Limit((area, 1), of_area=True), f"an area under {area:g}")
        limits = [((self.EMPTY, self.EMPTY), "an empty box", False)]
        for (x, y), _, where in lab.pixels:
            for form in lab.constants(side and round(side / x, 1), [] if side else [1, 2], "a side under {:g}"):
                limits.append(((form.value * x, form.value * y), joined(form.words, where), form.guessed))
        yield from (Form(self.Limit(each), words, guessed) for each, words, guessed in limits)
        for frame in lab.frames[:3]:
            for each, words, guessed in limits:
                yield Form(self.Limit(each, frame.value), f"{words}, once clipped", guessed)

    def filter(self, tests: Filter, limit: Limit) -> None:
        boxes = tests.head.boxes if limit.frame is None else clipped(tests.head.boxes, limit.frame)
        sides = boxes[:, 2:] - boxes[:, :2]
        if limit.of_area:
            tests.others.append(sides.prod(axis=1, keepdims=True) >= limit.least[0])
        else:
            tests.others.append((sides >= limit.least).all(axis=1, keepdims=True))

    def doubts(self, sample: Sample, limit: Limit) -> Iterable[Form]:
        """A side that is exactly the limit may go either way."""
        return [Form(limit._replace(least=(limit.least[0] * f, limit.least[1] * f))) for f in (1.0001, 0.9999)]


class ClipAfterNms(Fault):
    """Output boxes are clipped to the image."""

    id, weight, rule, needs = "clip-after-nms", Weight.LOW, 5, Needs.HEAD
    fix = "Clip only to the picture, and declare that with --image-size; or leave clipping to the caller."

    def forms(self, lab: Lab) -> Iterable[Form]:
        return lab.frames

    def show(self, result: Result, frame: Rectangle) -> None:
        result.rows = np.hstack([clipped(result.rows[:, :4], frame), result.rows[:, 4:]])


class ClipBeforeNms(Fault):
    """Boxes are clipped to the image before their IoU is taken."""

    id, weight, rule, edge = "clip-before-nms", Weight.MEDIUM, 5, Edge.BOXES
    fix = "Clip after NMS, if at all."
    price = Fault.price + TIE_BREAK
    """Where nothing is suppressed, only the clipping is known."""

    def cases(self, b: Builder) -> None:
        b.add("frame/alike-once-clipped-at-0", b.ranked([(-230, 20, 20, 50), (-3, 20, 21, 50)]))
        b.add("frame/alike-once-clipped-at-640", b.ranked([(620, 20, 870, 50), (619, 20, 643, 50)]))
        bottom = _far_edges(b)[1]
        over = [(20, bottom - 20, 50, bottom + 230), (20, bottom - 21, 50, bottom + 3)]
        b.add("frame/alike-once-clipped-at-the-bottom", b.ranked(over))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for shown in (True, False) if lab.clip else (False,):
            yield from (frame._replace(value=(frame.value, shown)) for frame in lab.frames)

    def place(self, geometry: Geometry, form: tuple[Rectangle, bool]) -> None:
        geometry.boxes = clipped(geometry.boxes, form[0])

    def show(self, result: Result, form: tuple[Rectangle, bool]) -> None:
        frame, shown = form
        if shown:
            result.rows = np.hstack([clipped(result.rows[:, :4], frame), result.rows[:, 4:]])


class ClampSlides(Fault):
    """A corner is clamped to the image and the size is kept, so a box over the edge slides."""

    id, weight, rule, edge = "clamp-slides", Weight.MEDIUM, 5, Edge.BOXES
    fix = "Clip both corners, after NMS, and take the size from them."

    def cases(self, b: Builder) -> None:
        b.add("frame/together-once-slid", b.ranked([(-50, 20, 10, 70), (3, 22, 65, 70)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for corner in dict.fromkeys([lab.setup.picture[:2], (0.0, 0.0)]):
            yield from (Form((corner, False), "after NMS"), Form((corner, True), "before NMS"))

    def place(self, geometry: Geometry, form: tuple[Pair, bool]) -> None:
        corner, before_nms = form
        if before_nms:
            geometry.boxes = self._slid(geometry.boxes, corner)

    def gather(self, result: Result, form: tuple[Pair, bool]) -> None:
        if result.survivors.ranking.head.case.setup.has_head:
            result.rows = np.hstack([self._slid(result.rows[:, :4], form[0]), result.rows[:, 4:]])

    def _slid(self, boxes: np.ndarray, corner: Pair) -> np.ndarray:
        return boxes + np.tile(np.maximum(corner - boxes[:, :2], 0), 2)


class IntTruncate(Fault):
    """Coordinates become integers before IoU is taken."""

    id, weight, rule, edge = "int-truncate", Weight.MEDIUM, 9, Edge.BOXES
    fix = "Keep floats until the end (in OpenCV, Rect2d and not Rect)."
    FLOAT_ERROR = 2e-4

    class Way(NamedTuple):
        convert: Callable[..., np.ndarray]
        whole: Callable[[np.ndarray], np.ndarray]
        gain: Pair
        pad: Pair
        bias: float = 1e-5

    def cases(self, b: Builder) -> None:
        # Truncation joins the first pair and parts the second.
        b.add("iou/fractions-apart", b.ranked([(4.02, 4.02, 6.02, 6.02), (4.97, 4.97, 6.99, 6.99)]))
        b.add("iou/fractions-together", b.ranked([(3.97, 3.97, 6.97, 6.97), (4.02, 4.02, 7.01, 7.01)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        for gain, pad, where in lab.pixels:
            yield from (
                Form(self.Way(convert, whole, gain, pad), joined(words, where)) for convert, whole, words in WAYS
            )

    def place(self, geometry: Geometry, way: Way) -> None:
        pad, gain = np.array(way.pad * 2), np.array(way.gain * 2)
        whole = way.convert(
            (geometry.boxes - pad) / gain, lambda values: way.whole(values + way.bias * np.sign(values))
        )
        geometry.boxes = whole * gain + pad

    def doubts(self, sample: Sample, way: Way) -> Iterable[Form]:
        """A whole number may have come out just under itself."""
        return [Form(way._replace(bias=bias)) for bias in (0, self.FLOAT_ERROR, -self.FLOAT_ERROR)]


class XyxyAsXywh(Fault):
    """x2, y2 are read as width and height, so boxes far from the origin swell."""

    id, weight, rule, edge = "xyxy-as-xywh", Weight.HIGH, 9, Edge.BOXES
    fix = (
        "Pass x1, y1, x2 - x1, y2 - y1 to a function that takes sizes, such as NMSBoxes. "
        "If it is such a function that you check, declare that with --output-format xywh."
    )

    def cases(self, b: Builder) -> None:
        b.add("iou/far-from-the-origin", b.ranked([(250, 260, 260, 270), (265, 260, 275, 270)]))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(pad, where) for _, pad, where in lab.pixels]

    def place(self, geometry: Geometry, origin: Pair) -> None:
        geometry.boxes = to_corners(geometry.boxes - (0, 0, *origin), "xywh")


class CentreAsCorner(Fault):
    """The overlap is taken with cx, cy as the top-left corner, though the boxes that are returned are right."""

    id, weight, rule, edge = "centre-as-corner", Weight.HIGH, 9, Edge.BOXES
    fix = "Subtract half the size from the centre before suppression, as you do for the output."

    def cases(self, b: Builder) -> None:
        # The smaller box lies in the larger one's corner, and moves out of it.
        side = 200 * (b.iou + 0.2 * (1 - b.iou)) ** 0.5
        b.add("iou/unequal-sizes", b.ranked([(20, 20, 220, 220), (20, 20, 20 + side, 20 + side)]))

    def place(self, geometry: Geometry, form: None) -> None:
        geometry.boxes = to_corners(from_corners(geometry.boxes, "cxcywh"), "xywh")
