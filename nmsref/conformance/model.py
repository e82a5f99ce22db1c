"""An NMS with every fault as a switch, to fit to a port's outputs. It shares nothing with the reference, on purpose.

It predicts which rows come out, not their last bits, so it works in float64. Stages are cached on the switches that
reach them, because a search changes one switch at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nmsref.conformance.case import Case

Switches = Mapping[str, Any]
Frozen = tuple[tuple[str, Any], ...]

BLANK = -2
"""In place of a row: padding."""
REPEATS = 3
"""A row that repeats until the cap is predicted this many times."""

_SELECTING = frozenset(
    {"score-obj-only", "score-cls-only", "threshold-obj-only", "separate-thresholds", "wrong-conf-param", "conf-ge"}
    | {"quantised-threshold", "forced-multi-label", "ignores-option", "drop-out-of-frame", "drop-tiny"}
    | {"cap-before-sort", "topk-before-nms", "sort-ascending", "tie-last-wins"}
)
_MEASURING = _SELECTING | (
    {"clip-before-nms", "int-truncate", "xyxy-as-xywh", "plus-one", "plus-one-intersection", "iou-epsilon", "no-clamp"}
    | {"fp16-overflow", "class-agnostic", "class-index-unsorted", "offset-collision", "offset-on-size"}
)
_SWEEPING = _MEASURING | (
    {"iou-ge", "nan-suppresses", "wrong-iou-param", "adaptive-eta", "suppressed-suppress", "early-exit"}
    | {"tie-both-dropped", "zero-area-repeat", "float32"}
)
_ALL_PAIRS = 64


class Pick(NamedTuple):
    """One output row."""

    row: int
    cls: int
    score: float
    clipped: bool = False


class Found(NamedTuple):
    """Candidates in arrival order, and the order in which they are visited."""

    rows: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    order: np.ndarray


class Head(NamedTuple):
    boxes: np.ndarray
    objectness: np.ndarray
    class_scores: np.ndarray
    products: np.ndarray


@lru_cache(512)
def read(case: Case) -> Head:
    """The first image of a case, in one form for every layout and level."""
    table, first = case.images[0], case.options.first_class_column
    if case.level == "boxes":
        own = np.arange(int(table[:, 5].max(initial=0)) + 1) == table[:, 5:6]
        scores = np.where(own, table[:, 4:5], -np.inf).astype(np.float64)
        return Head(table[:, :4].astype(np.float64), np.ones(len(table)), scores, scores)
    boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2])
    objectness = table[:, 4] if first == 5 else np.ones(len(table), table.dtype)
    scores = table[:, first : table.shape[1] - case.options.nm]
    return Head(*(each.astype(np.float64) for each in (boxes, objectness, scores, scores * objectness[:, None])))


def _reaching(stage: frozenset[str], switches: Switches) -> Frozen:
    return tuple(sorted(item for item in switches.items() if item[0] in stage))


@lru_cache(8192)
def _select(case: Case, frozen: Frozen) -> Found:
    on, head, options = dict(frozen), read(case), case.options
    ignored = on.get("ignores-option")
    conf = float(case.table.dtype.type(on.get("wrong-conf-param", options.conf_thres)))
    if steps := on.get("quantised-threshold"):
        conf = math.floor(conf * steps) / steps
    passes: Any = np.greater_equal if steps or "conf-ge" in on else np.greater

    objectness = np.broadcast_to(head.objectness[:, None], head.products.shape)
    score_form = on.get("score-obj-only") or on.get("score-cls-only")
    scores = objectness if "score-obj-only" in on else head.class_scores if score_form else head.products
    tested = head.class_scores if "separate-thresholds" in on else head.products
    tested = scores if score_form in ("filtered by itself", "objectness unused") else tested
    wanted = passes(tested, conf)
    best = head.class_scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    if {"always": True, "never": False}.get(on.get("forced-multi-label", ""), options.multi_label):
        wanted &= passes(head.class_scores, conf)
        wanted |= (best & ("threshold-obj-only" in on)) | (on.get("threshold-obj-only") == "for every class")
    else:
        wanted = best & (wanted | ("threshold-obj-only" in on))
    wanted &= passes(objectness, conf) | (score_form == "objectness unused")
    if case.level == "boxes":
        wanted = best
    if ignored != "classes":
        wanted &= options.listed(scores.shape[1])
    if "drop-tiny" in on:
        wanted &= (head.boxes[:, 2:] - head.boxes[:, :2] >= on["drop-tiny"]).all(axis=1, keepdims=True)
    if "drop-out-of-frame" in on:
        wanted &= ((head.boxes >= 0) & (head.boxes <= on["drop-out-of-frame"])).all(axis=1, keepdims=True)

    rows, classes = (each[: on.get("cap-before-sort")] for each in np.nonzero(wanted))
    scores = scores[rows, classes]
    arrival = np.arange(len(rows)) * (-1 if "tie-last-wins" in on else 1)
    order = np.lexsort((arrival, scores if "sort-ascending" in on else -scores))
    return Found(
        rows, classes, scores, order[: on.get("topk-before-nms")][: None if ignored == "max_nms" else options.max_nms]
    )


def _geometry(case: Case, found: Found, on: Switches) -> tuple[np.ndarray, np.ndarray]:
    """The boxes as the port's IoU sees them, and their groups, in visiting order."""
    boxes, classes = read(case).boxes[found.rows[found.order]], found.classes[found.order]
    if "clip-before-nms" in on:
        boxes = boxes.clip(0, on["clip-before-nms"][0])
    corner, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    match on.get("int-truncate"):
        case "corners":
            boxes = np.trunc(boxes)
        case "rounded":
            boxes = np.round(boxes)
        case "ltwh":
            boxes = np.hstack([np.trunc(corner), np.trunc(corner) + np.trunc(size + 1e-5)])
        case "centre":
            centre, half = np.trunc(corner + size / 2 + 1e-5), np.trunc(size + 1e-5) / 2
            boxes = np.hstack([centre - half, centre + half])
        case "centre and half":
            corner = np.trunc(corner + size / 2 + 1e-5) - np.trunc(size + 1e-5) // 2
            boxes = np.hstack([corner, corner + np.trunc(size + 1e-5)])
    if "xyxy-as-xywh" in on:
        boxes = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    agnostic = case.options.agnostic and on.get("ignores-option") != "agnostic"
    if agnostic or "class-agnostic" in on or "class-index-unsorted" in on:
        return boxes, np.zeros_like(classes)
    offset, half_offset = on.get("offset-collision", case.options.class_offset), "offset" in on.get("fp16-overflow", "")
    offset = boxes.max(initial=0) + 1 if offset == "max + 1" else offset
    if "offset-on-size" in on:
        anchor, by = on["offset-on-size"]
        growth = np.array([0, 0, 1, 1] if anchor == "corner" else [-0.5, -0.5, 0.5, 0.5])
        boxes, offset = boxes + classes[:, None] * (offset or by) * growth, offset or by
    if half_offset:
        boxes = boxes.astype(np.float16) + (classes[:, None] * (offset or 4096)).astype(np.float16)
        return boxes.astype(np.float64), np.zeros_like(classes)
    return (boxes + classes[:, None] * offset, np.zeros_like(classes)) if offset else (boxes, classes)


def _iou(a: np.ndarray, b: np.ndarray, on: Switches) -> np.ndarray:
    """For corners along the first axis."""
    half = on.get("fp16-overflow", "")
    if "iou" in half:
        a, b = a.astype(np.float16), b.astype(np.float16)
    where, epsilon = on.get("iou-epsilon", ("", 0))
    one = on.get("plus-one", 0)
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    sides += (one or on.get("plus-one-intersection", 0)) + epsilon * (where == "sides")
    sides = {None: np.maximum(sides, 0), "product": sides, "absolute": np.abs(sides)}[on.get("no-clamp")]
    areas = [(box[2] - box[0] + one) * (box[3] - box[1] + one) for box in (a, b)] + [sides[0] * sides[1]]
    first, second, shared = (area.astype(np.float16) for area in areas) if half == "areas" else areas
    union = first + second - shared
    return shared / (np.maximum(union, epsilon) if where == "floor" else union + epsilon * (where == "union"))


@lru_cache(8192)
def _measure(case: Case, frozen: Frozen) -> Callable[[int], np.ndarray]:
    """A function from a position in visiting order to its IoU with every position; -1 outside its group."""
    on = dict(frozen)
    boxes, groups = _geometry(case, _select(case, _reaching(_SELECTING, on)), on)
    corners = np.ascontiguousarray(boxes.T)
    if len(boxes) <= _ALL_PAIRS:
        return np.where(groups[:, None] == groups, _iou(corners[:, :, None], corners[:, None], on), -1).__getitem__
    return lambda place: np.where(groups == groups[place], _iou(corners[:, place, None], corners, on), -1)


@lru_cache(8192)
def _sweep(case: Case, frozen: Frozen) -> list[int]:
    """The positions kept, in visiting order."""
    on = dict(frozen)
    found = _select(case, _reaching(_SELECTING, on))
    overlaps, classes, count = _measure(case, _reaching(_MEASURING, on)), found.classes[found.order], len(found.order)
    threshold = on.get("wrong-iou-param", case.options.iou_thres)
    threshold = case.options.conf_thres if threshold == "conf_thres" else threshold

    def over(values: np.ndarray, limit: float) -> np.ndarray:
        values = values.astype(np.float32).astype(np.float64) if "float32" in on else values
        hits = values >= limit if on.get("iou-ge") is True or ("iou-ge" in on and not limit) else values > limit
        return hits | np.isnan(values) if "nan-suppresses" in on else hits

    eta, eta_scope, eta_when = on.get("adaptive-eta", (1, "image", "after"))
    exit_test, exit_scope = on.get("early-exit", (None, "image"))
    visits = np.arange(count)
    if order := on.get("class-index-unsorted"):
        unsorted = found.classes[:count]
        visits = np.argsort(unsorted if order == "by id" else _first_seen(unsorted), kind="stable")

    alive, closest = np.ones(count, bool), np.full(count, -1.0)
    boxes = read(case).boxes[found.rows[found.order]]
    repeats = np.append(False, (boxes[1:] == boxes[:-1]).all(axis=1) & (classes[1:] == classes[:-1]))
    limits: dict[int, float] = {}
    stopped, twice_dropped = set(), np.zeros(count, bool)
    for place in visits.tolist():
        if not alive[place] and ("suppressed-suppress" not in on or repeats[place]):
            continue
        eta_key, exit_key = (classes[place] if scope == "class" else 0 for scope in (eta_scope, exit_scope))
        if exit_key in stopped:
            continue
        limit = limits.get(eta_key, threshold)
        if eta_when == "before" and closest[place] > limit:  # OpenCV tests with the threshold of the loser's turn.
            alive[place] = False
            continue
        values, later = overlaps(place), np.s_[place + 1 :]
        if "zero-area-repeat" in on and not over(values[place], limit):
            return [*np.flatnonzero(alive[:place]).tolist(), *[place] * REPEATS]
        hits = over(values[later], limit) & alive[later]
        if exit_test and not (hits if exit_test == "over" else (values[later] > 0) & alive[later]).any():
            stopped.add(exit_key)
        if "tie-both-dropped" in on:
            twice_dropped[place] = (hits & (found.scores[found.order[later]] == found.scores[found.order[place]])).any()
        alive[later] &= ~hits
        if eta < 1:
            limits[eta_key], closest = limit * eta if limit > 0.5 else limit, np.fmax(closest, values)
    return np.flatnonzero(alive & ~twice_dropped).tolist()


def _first_seen(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _arrange(case: Case, found: Found, kept: list[int], on: Switches) -> list[int]:
    """The kept positions, capped and in output order."""
    classes = found.classes[found.order].tolist()
    if on.get("sort-ascending") == "output sorted again":
        kept = sorted(kept, key=lambda place: -found.scores[found.order[place]])
    cap = None if on.get("ignores-option") == "max_det" else case.options.max_det
    scope = on.get("cap-scope")
    if scope == "per class" and cap is not None and len(kept) > cap:
        allowed = {place for cls in set(classes) for place in [each for each in kept if classes[each] == cls][:cap]}
    else:
        allowed = set((sorted(kept, key=classes.__getitem__) if scope == "class order" else kept)[:cap])
    kept = [place for place in kept if place in allowed][: on.get("hidden-max-det")]

    if "unsorted-output" in on:
        kept = sorted(kept, key=found.order.__getitem__)
    if grouping := on.get("class-grouped-output"):
        keys = {
            "by id": classes,
            "as met": _first_seen(found.classes)[found.order],
            "as ranked": _first_seen(np.array(classes)),
        }
        kept = sorted(kept, key=keys[grouping].__getitem__)
    return kept


@np.errstate(all="ignore")
def predict(case: Case, on: Switches) -> list[Pick]:
    """What a port with these faults returns for the first image of a case."""
    found, head = _select(case, _reaching(_SELECTING, on)), read(case)
    kept = _arrange(case, found, _sweep(case, _reaching(_SWEEPING, on)), on)

    def candidate(index: int) -> Pick:
        return Pick(int(found.rows[index]), int(found.classes[index]), float(found.scores[index]))

    def input_row(row: int) -> Pick:
        row = min(row, len(head.boxes) - 1)
        cls = int(head.class_scores[row].argmax())
        scores = (
            head.objectness[row]
            if "score-obj-only" in on
            else (head.class_scores if "score-cls-only" in on else head.products)[row, cls]
        )
        return Pick(row, cls, float(scores))

    picks = [candidate(found.order[place]) for place in kept]
    if "gather-misaligned" in on:
        source, columns = on["gather-misaligned"]
        for slot, (place, right) in enumerate(zip(kept, picks, strict=True)):
            wrong = (
                candidate(place)
                if source == "sorted"
                else input_row(place if source == "both" else int(found.order[place]))
            )
            box, cls, score = (wrong if name in columns else right for name in ("box", "class", "score"))
            picks[slot] = Pick(box.row, cls.cls, score.score)

    frame, shown = on.get("clip-before-nms", (None, False))
    if frame := on.get("clip-after-nms", frame if shown else None):
        outside = ((head.boxes < -2) | (head.boxes > frame + 2)).any(axis=1)
        picks = [pick._replace(clipped=bool(outside[pick.row])) for pick in picks]

    if (filler := on.get("padding-leak")) and len(head.boxes):
        fillers = {"first row": [input_row(0)], "first candidate": [candidate(0)] if len(found.rows) else []}
        padding = (fillers | {"best": picks[:1], "last": picks[-1:]}).get(filler) or [Pick(BLANK, 0, 0.0)]
        picks += padding * min(REPEATS, (case.options.max_det or math.inf) - len(picks))  # type: ignore[operator]
    return picks
