"""The fixed cases. Each is built for the port's own thresholds, and tries to isolate one mistake.

Unless that is the point, boxes are of class 0, over 2 pixels wide and inside a 300-pixel frame, and IoUs and scores
are well clear of the thresholds. Then one fault does not hide the next.
"""

from __future__ import annotations

from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from nmsref import scenes
from nmsref.conformance.builder import Box, Builder, Row, cell, shifted
from nmsref.conformance.case import Case, Setup

LADDER = (0, 64, 100, 200, 300, 500, 1024, 2048, 3000, 4096, 5000, 8192, 10_000)
"""Common limits on the number of candidates."""

_A: Box = (20.4, 30.7, 80.9, 100.2)
_NAN, _INF = float("nan"), float("inf")


def build(setup: Setup) -> list[Case]:
    """Every case, in the order in which to run them: large ones last, ascending."""
    builder = Builder(setup)
    for group in (basic, _order, _iou, _suppression, _classes, _frame, _ties, _odd_input, _scenes, _variants):
        group(builder)
    if setup.level == "head":
        for group in (_scores, _options, _shapes):
            group(builder)
    _sizes(builder)
    return builder.cases


def basic(b: Builder) -> None:
    rows = b.ranked([cell(number) for number in range(4)])
    b.add("basic/apart", 13, "a port that cannot be reached at all", rows)
    # A port that returns nothing would pass every case.
    if b.cases[-1].lacks:
        raise ValueError(f"--shape is too small: the simplest case has {len(rows)} boxes")
    if b.head and (b.setup.max_det == 0 or np.float32(b.score(0)) <= np.float32(b.conf)):
        raise ValueError("no box could be detected; lower --conf, or raise --max-det")
    b.add("basic/input-untouched", 13, "mutates-input", rows[:2], role="probe")
    b.add("basic/nothing-found", 13, "empty-not-array", [], role="probe")


def _order(b: Builder) -> None:
    rows = b.ranked([cell(number) for number in range(4)])
    b.add("order/arrival", 8, "unsorted-output", [rows[2], rows[0], rows[3], rows[1]])
    pair = b.ranked([_A, shifted(_A, b.over)])
    b.add("order/best-wins", 8, "sort-ascending", pair)
    b.add("order/best-wins-from-behind", 8, "a port that does not sort", pair[::-1])
    mixed = b.ranked([cell(number) for number in range(5)], [2, 0, 1, 0, 2])
    b.add("order/across-classes", 8, "class-grouped-output", mixed)
    if b.head:
        faint = [Row(cell(number), b.conf / (number - 6), number % 3) for number in (10, 11)]
        b.add("order/after-filtering", 13, "gather-misaligned", [faint[0], mixed[0], faint[1], *mixed[1:3]])
        b.add("order/classes-follow-boxes", 13, "gather-misaligned", [mixed[3], mixed[2], mixed[4], mixed[0]])
    else:
        signed = [Row(cell(number), score) for number, score in enumerate([-0.5, 0.0, 0.5, -3])]
        b.add("order/scores-of-any-sign", 8, "drops-nonpositive-scores", signed, role="advisory")


def _iou(b: Builder) -> None:
    for threshold in (0.3, 0.7):
        boxes = [cell(2 * number, 23.9) for number in range(9)]
        ladder = [(box, shifted(box, iou)) for box, iou in zip(boxes, np.arange(0.13, 0.9, 0.0875), strict=True)]
        for name, part in [("low", ladder[:5]), ("high", ladder[4:])]:
            rows = b.ranked([box for pair in part for box in pair])
            b.add(f"iou/{name}-overlaps-at-{threshold}", 10, "wrong-iou-param", rows, iou_thres=threshold)
    for name, iou in [
        ("just-over", b.iou + 0.03 * (1 - b.iou)),
        ("just-under", 0.96 * b.iou),
        ("slight", 0.05 * b.iou),
    ]:
        b.add(f"iou/{name}", 10, "wrong-iou-param", b.ranked([_A, shifted(_A, iou)]))
    for threshold in sorted({0.5, 0.25} if "iou_thres" in b.setup.supports else {b.iou}):
        _boundary(b, threshold)
    b.add("iou/apart-at-threshold-0", 10, "iou-ge", b.ranked([cell(0), cell(1), cell(2)]), iou_thres=0.0)

    for name, gap in [("near", 0.8), ("far", 1.25)]:
        b.add(
            f"iou/diagonal-{name}", 9, "no-clamp", b.ranked([(20, 20, 50, 50), _moved((20, 20, 50, 50), 30 + 30 * gap)])
        )
    b.add("iou/diagonal-touching", 9, "no-clamp", b.ranked([(20, 20, 50, 50), _moved((20, 20, 50, 50), 57)]))
    b.add("iou/side-by-side", 9, "no-clamp", b.ranked([(20, 20, 50, 50), (78, 20, 108, 50)]))
    b.add("iou/far-from-the-origin", 9, "xyxy-as-xywh", b.ranked([(250, 260, 260, 270), (265, 260, 275, 270)]))
    inner = (100, 100, 100 + 120 * b.under**0.5, 100 + 120 * b.under**0.5)
    b.add("iou/one-inside-another", 9, "overlap over the smaller box", b.ranked([(100, 100, 220, 220), inner]))

    for size in (0.01, 2.2, 4.4, 9.6):
        box = (size / 2, size / 2, 1.5 * size, 1.5 * size)
        for share in (0.5, 0.9):
            b.add(
                f"iou/size-{size}-at-{share}-of-threshold", 9, "plus-one", b.ranked([box, shifted(box, share * b.iou)])
            )
    # Truncation joins the first pair and parts the second.
    b.add("iou/fractions-apart", 9, "int-truncate", b.ranked([(4.02, 4.02, 6.02, 6.02), (4.97, 4.97, 6.99, 6.99)]))
    b.add("iou/fractions-together", 9, "int-truncate", b.ranked([(3.97, 3.97, 6.97, 6.97), (4.02, 4.02, 7.01, 7.01)]))
    speck = (1e-4, 1e-4, 3.5e-4, 3.5e-4)  # One pixel of a 4,000-pixel picture, in 0..1 coordinates.
    for name, iou in [
        ("over", 1.004 * b.iou),
        ("under", 0.985 * b.iou),
        ("well-over", b.over),
        ("at-0.49", 0.49),
        ("at-0.245", 0.245),
    ]:
        b.add(f"iou/normalised-speck-{name}", 9, "iou-epsilon", b.ranked([speck, shifted(speck, iou)]))
    for size in (230, 290):
        large = (2, 3, size, size)
        b.add(f"iou/size-{size}", 1, "fp16-overflow", b.ranked([large, (4, 5, size - 3, size - 2)]))


def _moved(box: Box, step: float) -> Box:
    return box[0] + step, box[1] + step, box[2] + step, box[3] + step


def _boundary(b: Builder, threshold: float) -> None:
    """Pairs exactly at the threshold. One that is not exact in float32 may go either way, so it gets no case."""
    ratio = Fraction(threshold)
    if 0 < ratio < 1 and ratio.denominator <= 16:
        rng, boxes = np.random.default_rng(0), list[Any]()
        for number in range(20):
            x, y = 60 * (number % 5) + rng.integers(1, 9), 70 * (number // 5) + rng.integers(1, 9)
            unit, height = rng.integers(16 // ratio.denominator, 48 // ratio.denominator + 1), rng.integers(9, 55)
            boxes += [(x, y, x + unit * part, y + height) for part in (ratio.denominator, ratio.numerator)]
        b.add(f"iou/equal-to-{threshold}", 10, "iou-ge", b.ranked(boxes), role="boundary", iou_thres=threshold)


def _chain(b: Builder, length: int) -> list[Box]:
    """Each box overlaps its neighbours, and no other."""
    boxes = [(2.3, 3.1, 62.3, 43.1)]
    for _ in range(length - 1):
        boxes.append(shifted(boxes[-1], b.iou + 0.22 * (1 - b.iou)))
    return boxes


def _suppression(b: Builder) -> None:
    b.add("suppress/chain", 10, "suppressed-suppress", b.ranked(_chain(b, 3)))
    b.add("suppress/long-chain", 10, "suppressed-suppress", b.ranked(_chain(b, 9)))
    b.add(
        "suppress/cluster",
        10,
        "a winner that removes one box only",
        b.ranked([shifted(_A, 1 - step / 99) for step in range(5)]),
    )
    pair = [cell(12), shifted(cell(12), b.over)]
    b.add("suppress/after-a-lone-winner", 10, "early-exit", b.ranked([cell(0), *pair]))
    b.add("suppress/after-a-touching-winner", 10, "early-exit", b.ranked([shifted(cell(12), 0.05 * b.iou), *pair]))
    b.add("suppress/after-another-class", 10, "early-exit", b.ranked([cell(0), *pair], [1, 0, 0]))
    b.add("suppress/before-a-lone-loser", 10, "early-exit", b.ranked([*pair, cell(0)]))
    high = 0.8 if "iou_thres" in b.setup.supports else b.iou
    for lone, classes in [(0, None), (1, None), (8, None), (8, [1] * 8 + [0, 0])]:
        boxes = [*map(cell, range(6, 6 + lone)), (0, 0, 50, 40), (0, 0, 50 * 0.97 * high, 40)]
        name = f"suppress/threshold-after-{lone}-kept{'-of-another-class' * bool(classes)}"
        b.add(name, 10, "adaptive-eta", b.ranked(boxes, classes), iou_thres=high)
    points = [(40, 40, 40, 40), (200, 120, 200, 120)]
    b.add("suppress/two-empty-boxes", 10, "nan-suppresses", b.ranked([cell(20), *points]))
    b.add("suppress/two-lines", 10, "nan-suppresses", b.ranked([(0, 10, 0, 40), (0, 60, 0, 90)]))
    b.add("suppress/empty-winner", 10, "zero-area-repeat", b.ranked([(0, 10, 0, 40), cell(2), cell(4)]))


def _classes(b: Builder) -> None:
    pair = [_A, shifted(_A, b.over)]
    b.add("classes/overlap-freely", 10, "class-agnostic", b.ranked(pair, [0, 1]))
    b.add("classes/overlap-freely-reversed", 10, "class-agnostic", b.ranked(pair, [2, 0]))
    for name, classes in [("falling", [2, 1, 0]), ("rising", [0, 1, 2]), ("mixed", [1, 0, 1])]:
        rows = b.ranked(_chain(b, 3), classes)
        b.add(f"classes/chain-{name}", 10, "class-index-unsorted", rows)
        b.add(f"classes/chain-{name}-shuffled", 10, "class-index-unsorted", [rows[1], rows[0], rows[2]])
    for cls in (1, 40):
        b.add(f"classes/apart-in-class-{cls}", 10, "offset-on-size", b.ranked([cell(0), cell(1), cell(7)], [cls] * 3))
        b.add(f"classes/together-in-class-{cls}", 10, "fp16-overflow", b.ranked(pair, [cls] * 2))
    for offset in (4096, 7680):
        b.add(f"classes/{offset}-pixels-apart", 10, "offset-collision", b.ranked([_moved(_A, offset), _A], [0, 1]))
    b.add("classes/huge-boxes", 10, "offset-collision", b.ranked([(0, 0, 60_000, 60_000)] * 2, [0, 1]))
    b.add("classes/negative-corners", 10, "offset-collision", b.ranked([(-900, -900, 20, 20)] * 2, [0, 1]))
    close = [
        box
        for n in range(20)
        for box in (cell(n, 9 + n / 7), shifted(cell(n, 9 + n / 7), b.iou * (1 + (-1) ** n / 2000)))
    ]
    b.add("classes/close-calls-in-class-79", 10, "offset-rounding", b.ranked(close, [79] * 40), role="scene")


def _frame(b: Builder) -> None:
    b.add(
        "frame/over-the-near-edges",
        5,
        "drop-out-of-frame",
        b.ranked([(-20, 30, 25, 70), (120, -15, 160, 35), cell(12)]),
    )
    for edge in (320, 416, 640, 1280):
        b.add(f"frame/over-{edge}", 5, "drop-out-of-frame", b.ranked([(edge - 30, 30, edge + 25, 70), cell(12)]))
    b.add("frame/alike-once-clipped-at-0", 5, "clip-before-nms", b.ranked([(-230, 20, 20, 50), (-3, 20, 21, 50)]))
    b.add("frame/alike-once-clipped-at-640", 5, "clip-before-nms", b.ranked([(620, 20, 870, 50), (619, 20, 643, 50)]))
    for size in (0.6, 1.6):
        b.add(f"frame/box-{size}-wide", 5, "drop-tiny", b.ranked([(50.2, 50, 50.2 + size, 80), cell(12)]))


def _ties(b: Builder) -> None:
    def tied(pairs: int) -> list[Row]:
        return [Row(box, b.score(0.5)) for n in range(pairs) for box in (cell(n), shifted(cell(n), b.over))]

    b.add("ties/overlapping-pair", 8, "tie-both-dropped", tied(1))
    b.add("ties/few", 8, "tie-last-wins", tied(2), role="probe")
    many = [row._replace(score=b.score(0.3 + 0.2 * (number // 2 % 3))) for number, row in enumerate(tied(25))]
    many = [many[n] for n in np.random.default_rng(0).permutation(len(many))]
    b.add("ties/many", 8, "tie-unstable", many, role="probe")
    if b.head:
        b.add(
            "ties/between-classes", 6, "class-tie", [Row(_A, b.score(0.5), 0, others={2: b.score(0.5)})], role="probe"
        )
    fifths = [box for n in range(6) for box in ((50 * n, 8, 50 * n + 40, 40), (50 * n, 8, 50 * n + 24, 40))]
    b.add("ties/three-fifths-at-0.6", 10, "threshold-precision", b.ranked(fifths), role="probe", iou_thres=0.6)


def _odd_input(b: Builder) -> None:
    b.add("odd/inverted-box", 10, "flipped-normalised", b.ranked([_A, (_A[2], _A[3], _A[0], _A[1])]), role="advisory")
    rows = b.ranked([cell(0), cell(1), cell(2)])
    b.add("odd/nan-score", 6, "nan-crash", [rows[0], Row(cell(3), _NAN, objectness=0.9), *rows[1:]], role="advisory")
    b.add("odd/nan-objectness", 2, "nan-crash", [rows[0], Row(cell(3), _NAN), *rows[1:]], role="advisory")
    for name, value in [("nan", _NAN), ("infinite", _INF)]:
        odd = b.ranked([(5, 5, value, 9), _A, shifted(_A, b.over), cell(12)])
        b.add(
            f"odd/{name}-corner", 10, "a non-finite box that removes others, or stops suppression", odd, role="advisory"
        )


def scene(b: Builder, rng: np.random.Generator, boxes: np.ndarray, class_count: int) -> list[Row]:
    """Rows for `boxes` in which neighbours tend to share a class, and scores are easy to tell apart."""
    place = boxes[:, :2].sum(axis=1).argsort().argsort() * 2 * class_count // max(len(boxes), 1)
    classes = np.where(rng.random(len(boxes)) < 0.8, place, rng.integers(99, size=len(boxes))) % class_count
    rows = b.ranked([tuple(box) for box in boxes.tolist()], classes.tolist())
    return [rows[index] for index in rng.permutation(len(rows))]


def _scenes(b: Builder) -> None:
    """Clusters like a detector's, so that a fault that nobody listed still changes something."""
    rng = np.random.default_rng(1)
    classes = 3 if b.head or "idxs" in b.setup.supports else 1
    for name, scale, origin in [
        ("normalised", 1 / 640, 0.1),
        ("small", 0.07, 3),
        ("medium", 0.25, 12),
        ("photo", 0.8, 50),
        ("wide", 5, 300),
        ("around-the-origin", 1, -80),
        ("aerial", 0.5, 9000),
    ]:
        # Rounded to whole pixels, boxes in 0..1 can be told apart only by score, and two digits hold few scores.
        for number, count in enumerate([7, 10, 12, 45 if name == "normalised" else 150]):
            boxes = scenes.clustered_boxes(rng, count, per_object=4, spacing=45)[0] + 30
            boxes += rng.normal(0, 3, boxes.shape)
            rows = scene(b, rng, boxes * scale + origin, classes if number % 2 and scale > 0.1 else 1)
            b.add(f"scene/{name}-{count}", 10, "anything", rows, role="fit" if count < 20 else "scene")


def _scores(b: Builder) -> None:
    conf, sure = b.conf, Row(cell(4), b.score(0.9))
    b.add(
        "conf/equal-to-threshold",
        6,
        "conf-ge",
        [Row(_A, conf, objectness=1), sure],
        role="fit" if np.float32(conf) == np.float64(conf) else "scene",
    )
    other = 0.3 if "conf_thres" in b.setup.supports else conf
    for name, score in [("just-under", other - 1e-4), ("well-under", other * 0.9), ("just-over", other + 1e-4)]:
        b.add(f"conf/{name}", 6, "quantised-threshold", [Row(_A, score, objectness=1), sure], conf_thres=other)
    for threshold in (0.05, 0.6):
        rows = [Row(cell(n), score, objectness=1) for n, score in enumerate([0.913, 0.537, 0.347, 0.113, 0.023])]
        b.add(f"conf/at-{threshold}", 6, "wrong-conf-param", rows, conf_thres=threshold)
    second = b.ranked([_A, cell(12)])
    second[0] = second[0]._replace(cls=1, others={2: b.score(0.3)})
    b.add("conf/second-class", 6, "forced-multi-label", second)
    b.add("conf/second-class-unsuppressed", 6, "forced-multi-label", second, iou_thres=1.0)
    if b.objectness:
        root = conf**0.5
        b.add("conf/weak-class", 6, "threshold-obj-only", [Row(_A, 0.3 * conf, objectness=b.score(0.8)), sure])
        b.add(
            "conf/weak-objectness",
            2,
            "a filter on the class score alone",
            [Row(_A, 0.7 * conf, objectness=0.75 * conf), sure],
        )
        b.add("conf/weak-product", 6, "separate-thresholds", [Row(_A, 0.81 * conf, objectness=0.9 * root), sure])
        crossed = [
            Row(_A, b.score(0.5), objectness=b.score(0.55)),
            Row(shifted(_A, b.over), b.score(0.4), objectness=0.99),
        ]
        b.add("score/objectness-misleads", 4, "score-obj-only", crossed)
        crossed = [crossed[0]._replace(objectness=0.99), crossed[1]._replace(objectness=b.score(0.42))]
        b.add("score/class-misleads", 4, "score-cls-only", crossed)


def _options(b: Builder) -> None:
    pair = [_A, shifted(_A, b.over)]
    b.add("options/agnostic", 10, "ignores-option", b.ranked(pair, [0, 1]), agnostic=True)
    both = [Row(_A, b.score(0.8), 2, others={0: b.score(0.4)}), Row(cell(12), b.score(0.6), 1)]
    b.add("options/multi-label", 6, "forced-multi-label", both, multi_label=True)
    b.add("options/classes", 7, "ignores-option", both, classes=[0, 1])
    b.add("options/no-classes", 7, "an empty list taken for no filter", both, role="scene", classes=[])
    mixed = b.ranked([cell(number) for number in range(7)], [2, 1, 2, 0, 0, 0, 0])
    b.add("options/max-det-over-classes", 11, "cap-scope", mixed, max_det=3)
    b.add("options/max-det", 11, "ignores-option", b.ranked([*pair, cell(12), cell(13), cell(14)])[::-1], max_det=2)
    b.add("options/max-nms", 8, "ignores-option", b.ranked([*pair, cell(12), cell(13)])[::-1], max_nms=3)
    b.add(
        "options/labels",
        3,
        "labels",
        b.ranked(pair),
        role="scene",
        labels=[[[0, 51, 65, 60, 70], [1, 200, 200, 30, 30]]],
    )
    b.add(
        "options/extra-columns",
        4,
        "extras-weighted, or extras-unweighted",
        [row._replace(extras=(7.5, -2)) for row in b.ranked(pair)],
        role="scene",
        nm=2,
    )
    b.add("options/merge", 12, "merging", b.ranked([*pair, cell(12)]), role="scene", merge=True)


def _variants(b: Builder) -> None:
    nested = b.ranked([(20, 20, 220, 220), (30, 30, 70, 70), (210, 100, 290, 180)])
    b.add(
        "variants/ios", 15, "a union in place of the smaller area", nested, role="scene", overlap="ios", iou_thres=0.5
    )
    spread = b.ranked([cell(0), shifted(cell(0), 0.52), cell(12), shifted(cell(12), 0.7)])
    b.add("variants/diou", 15, "no penalty for distance", spread, role="scene", overlap="diou", iou_thres=0.5)
    if not b.head:
        return
    mixed = [Row(cell(0), 0.813), Row(cell(1), 0.613, 1), Row(cell(2), 0.513, 2)]
    b.add("variants/threshold-per-class", 16, "one threshold for all", mixed, role="scene", conf_thres={1: 0.7, 2: 0.4})
    stacked = b.ranked([_A, shifted(_A, b.over), _A], [2, 0, 1])
    b.add("variants/class-groups", 17, "groups ignored, or all joined", stacked, role="scene", class_groups=[[0, 2]])
    bar = (20.3, 95.4, 180.9, 106.1)
    turned = [row._replace(extras=(angle,)) for row, angle in zip(b.ranked([bar] * 3), (0.7, -0.7, 0.71), strict=True)]
    b.add("variants/rotated", 18, "upright bounds, or degrees", turned, role="scene", rotated=True, nm=1)
    along = 25 * np.array([np.cos(0.7), np.sin(0.7)] * 2)
    in_line = [row._replace(extras=(0.7,)) for row in b.ranked([bar, tuple(bar + along)])]
    catches = "an angle that turns the other way, or from the other side"
    b.add("variants/rotated-in-line", 18, catches, in_line, role="scene", rotated=True, nm=1)
    for method in ("gaussian", "linear"):
        rows = b.ranked([cell(0), shifted(cell(0), 0.52), cell(12), cell(13)])
        b.add(
            f"variants/soft-{method}",
            20,
            "no new order after decaying",
            rows,
            role="scene",
            soft=method,
            conf_thres=0.05,
        )


def _shapes(b: Builder) -> None:
    """Each case has a twin with the same boxes in an ordinary shape, so that the port is compared with itself."""
    rows = b.ranked([cell(0), cell(6), cell(12)])
    if not b.setup.shape:
        b.add("shape/ordinary", 13, "the twin of the other shapes", rows, role="probe")
        b.add("shape/one-class", 13, "single-class-squeeze", rows, role="probe", class_count=1)
        b.add("shape/fewer-rows-than-columns", 13, "layout-guess", rows, role="probe", row_count=4)
        b.add("shape/six-rows", 13, "layout-guess", rows, role="probe", row_count=6)
        b.add("shape/ordinary-one-box", 13, "the twin of shape/one-row", rows[:1], role="probe")
        b.add("shape/one-row", 13, "single-class-squeeze", rows[:1], role="probe", row_count=1)
    images = [b.ranked([cell(n), cell(n + 1), cell(9 + n)], [n % 3, 1, (n + 2) % 3]) for n in (0, 1, 4)]
    images[1] = [row._replace(box=_moved(row.box, 1.5), score=row.score - 0.02) for row in images[0]]
    b.add("batch/three-images", 13, "batch-crosstalk", *images, role="probe")
    b.add("batch/slow-machine", 14, "time-limit-drop", *images, role="probe")
    for number, image in enumerate(images):
        b.add(f"batch/image-{number}-alone", 13, "the twin of batch/three-images", image, role="probe")


def _sizes(b: Builder) -> None:
    rng = np.random.default_rng(2)
    classes = 3 if b.head or "idxs" in b.setup.supports else 1
    for survivors, count in [(120, 350), (600, 1500), (1100, 6000), (3200, 12_000)]:
        side = int(survivors**0.5) + 1
        corners = np.stack(np.divmod(np.arange(survivors), side), axis=1) * 290 / side + 3
        rows = b.ranked([(x, y, x + 170 / side, y + 170 / side) for x, y in corners.tolist()])
        b.add(
            f"size/{survivors}-survivors",
            11,
            "hidden-max-det",
            [rows[n] for n in rng.permutation(survivors)],
            role="size",
        )

        # Each rung is copies of one box. A limit on candidates shows as the loss of the last rungs.
        rungs = list(enumerate(pairwise([*(edge for edge in LADDER if edge < count), count])))
        for name, catches, sign in [("best", "topk-before-nms", -1), ("worst", "cap-before-sort", 1)]:
            shares = [
                (rung, 0.5 + sign * (rung - 6 + (n - start) / 1e5) / 13)
                for rung, (start, stop) in rungs
                for n in range(start, stop)
            ]
            rows = [Row(cell(2 * rung), b.score(share)) for rung, share in shares]
            b.add(f"size/{count}-candidates-{name}-first", 8, catches, rows, role="size")

        boxes = scenes.clustered_boxes(rng, count, per_object=count / 12, spacing=70)[0] - 40
        b.add(
            f"size/{count}-in-clusters",
            10,
            "a second code path for large inputs",
            scene(b, rng, boxes, classes),
            role="scene",
        )
