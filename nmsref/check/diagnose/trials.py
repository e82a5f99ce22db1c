"""Fresh cases that put one proposed fault to the test."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice, permutations
from typing import Any, NamedTuple

import numpy as np

from nmsref.check.cases.builder import snapped
from nmsref.check.cases.case import Case, Role
from nmsref.check.diagnose.shrink import shrink
from nmsref.check.faults import Fault
from nmsref.check.faults.fault import Edge
from nmsref.check.faults.model import Model, TooLarge
from nmsref.check.faults.sample import Sample

SEEDS, TRIALS, LARGE_TRIALS, EDGES = 8, 10, 2, 8
DRAWS_PER_TRIAL = 8
HALVINGS = 6
"""An edge is placed to within a 64th of the way to it."""
REACHES = (1.0, 4.0, 16.0, 64.0)
"""How far boxes are walked, until the model changes its answer."""
LARGEST_SEED = 200
SMALL_SIDE = 3.3
OTHER_THRESHOLDS = {"iou_thres": (0.2, 0.35, 0.55, 0.65, 0.8), "conf_thres": (0.05, 0.15, 0.35, 0.55)}

Walk = Callable[[float], Case]
"""A case that changes steadily, from as it is at 0."""


class Trials(NamedTuple):
    deciding: list[Case]
    """And a few neighbours, on which the fault may not matter. A port that does more than the fault shows there."""
    at_edges: list[Case]


def decides(case: Case, image: int, model: Model, without: Model) -> bool:
    """Whether a port that is `model` would be told from one that is `without`, whatever either leaves open."""
    try:
        return not any(Sample.predicted(case, one, image).fits(other) for one, other in permutations((model, without)))
    except TooLarge:
        return False


def deciding(samples: Sequence[Sample], fault: Fault, model: Model) -> list[Sample]:
    """Those on which the fault matters. An extreme case counts only for a fault that no ordinary one shows."""
    without = model.having(fault, None)
    usable = [each for each in samples if each.case.role is not Role.ADVISORY and not each.case.labels]
    usable = [each for each in usable if len(each.case.live_rows(each.image))]
    for group in (
        [each for each in usable if each.is_small or each.case.role is Role.BOUNDARY],
        [each for each in usable if each.case.size <= LARGEST_SEED and not fault.is_a_cap],
        [each for each in usable if each.case.role is Role.SIZE],
    ):
        if found := [each for each in group if decides(each.case, each.image, model, without)]:
            return [each for each in found if each.is_ordinary] or found
    return []


def draw(fault: Fault, model: Model, samples: Sequence[Sample], count: int = TRIALS) -> Trials:
    """Variations of the samples on which the fault matters: some on which it still does, and some at its edges."""
    rng = np.random.default_rng(zlib.crc32(f"{fault.id} {len(samples)}".encode()))
    without = model.having(fault, None)
    seeds = _seeds(fault, model, without, deciding(samples, fault, model), rng)
    if not seeds:
        return Trials([], [])
    is_large = seeds[0].size > LARGEST_SEED or seeds[0].role is Role.SIZE
    count = LARGE_TRIALS if is_large else count
    variations = (_vary(seed, rng) for seed in islice(cycle(seeds), count * DRAWS_PER_TRIAL))
    trials = list(islice((case for case in variations if decides(case, 0, model, without)), count))
    edges: list[Case] = []
    small_seeds = [seed for seed in seeds if seed.role is Role.FIT]
    neighbours = [_in_other_classes(_vary(seed, rng), rng) for seed in small_seeds[: count // 2]]
    if fault.edge and not is_large:
        walks = (_at_an_edge(case, model, fault.edge, rng) for case in islice(cycle(trials or seeds), 4 * EDGES))
        edges = [case for pair in islice(filter(None, walks), min(EDGES, count)) for case in pair]
    return Trials(_named([*trials, *neighbours], fault, "trial"), _named(edges, fault, "edge"))


def _named(cases: list[Case], fault: Fault, kind: str) -> list[Case]:
    return [replace(case, id=f"{kind}/{fault.id}-{number}", catches=fault.id) for number, case in enumerate(cases)]


def _seeds(fault: Fault, model: Model, without: Model, found: list[Sample], rng: np.random.Generator) -> list[Case]:
    if found and found[0].case.role is Role.SIZE:
        return [min(found, key=lambda each: each.case.size).case]
    own = [each for each in found if each.case.catches == fault.id]
    others = [found[index] for index in rng.permutation(len(found)) if found[index] not in own]
    return [_smallest(each, model, without) for each in [*own[: SEEDS // 2], *others][:SEEDS]]


def _smallest(sample: Sample, model: Model, without: Model) -> Case:
    """So that whatever else the port does has little to act on. One detection stays: some ports fail with none."""
    if sample.case.role is Role.BOUNDARY:
        return sample.case
    alone = replace(sample.case.with_rows(sample.image, sample.case.live_rows(sample.image)), role=Role.FIT)
    least = min(len(model.predict(alone).sources), 1)
    return shrink(alone, 0, lambda case: decides(case, 0, model, without) and len(model.predict(case).sources) >= least)


def _vary(case: Case, rng: np.random.Generator) -> Case:
    """Each change is made only sometimes, since some faults need an exact tie or a particular row."""

    def sometimes(share: float = 0.5) -> bool:
        return bool(rng.random() < share)

    corners = case.corners().astype(np.float64)
    live = corners[case.live_rows()]
    step = 2.0 ** np.floor(np.log2(np.abs(live).max() / 16 + 1e-30))  # Moving by a power of two keeps ties exact.
    if case.role in (Role.SIZE, Role.BOUNDARY):
        return case.with_corners(corners + np.tile(step * rng.integers(0, 3, 2) + rng.integers(1, 9, 2), 2))
    if sometimes(0.3):
        corners = corners[:, [1, 0, 3, 2]]
    if sometimes():
        corners = corners * np.tile(rng.uniform(0.75, 1.3, 2), 2)
    if sometimes():
        corners = corners + _jitter(corners, rng, 0.05)
    corners = corners + np.tile(step * rng.integers(-1, 3, 2), 2)
    case = case.with_corners(corners)

    if sometimes():
        case = _rescored(case, rng.uniform(0.85, 1.1, (case.table.shape[1], 2)))
    if sometimes(0.4):
        case = _reclassed(case, rng)
    if sometimes(0.4):
        table, rows = case.table.copy(), case.live_rows()
        table[0, rows] = table[0, rng.permutation(rows)]
        case = replace(case, table=table)
    for option, values in OTHER_THRESHOLDS.items():
        if case.setup.takes(option) and sometimes(0.3):
            other: dict[str, Any] = {option: float(rng.choice(values))}
            case = replace(case, options=case.options._replace(**other))
    return case


def _jitter(corners: np.ndarray, rng: np.random.Generator, share: float) -> np.ndarray:
    """A move for each corner of up to `share` of its box's size."""
    return np.tile(corners[:, 2:] - corners[:, :2], 2) * rng.uniform(-share, share, corners.shape)


def _score_columns(case: Case) -> slice:
    if not case.setup.has_head:
        return np.s_[4:5]
    return np.s_[case.options.first_class_column : case.table.shape[2] - case.options.nm]


def _rescored(case: Case, factors: np.ndarray) -> Case:
    """For each row, `factors` has one for its class scores and one for its objectness."""
    table, columns = case.table.copy(), _score_columns(case)
    table[0, :, columns] = _scaled_within_1(table[0, :, columns], factors[:, :1])
    if case.setup.has_objectness:
        table[0, :, 4] = _scaled_within_1(table[0, :, 4], factors[:, 1])
    return snapped(replace(case, table=table))


def _scaled_within_1(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    scaled = scores * factors
    return np.where(scaled > 1, 2 - scaled, scaled)


def _reclassed(case: Case, rng: np.random.Generator) -> Case:
    table = case.table.copy()
    if case.setup.has_head:
        columns = np.arange(table.shape[2])[_score_columns(case)]
        table[..., columns] = table[..., rng.permutation(columns)]
    elif case.setup.has_classes:
        table[..., 5] = rng.permutation(int(table[..., 5].max()) + 3)[table[..., 5].astype(int)]
    return replace(case, table=table)


def _in_other_classes(case: Case, rng: np.random.Generator) -> Case:
    """Each row in a class of its own drawing."""
    table, rows = case.table.copy(), case.live_rows()
    if case.setup.has_head:
        columns = _score_columns(case)
        for row, shift in zip(rows, rng.integers(3, size=len(rows)), strict=True):
            table[0, row, columns] = np.roll(table[0, row, columns], shift)
    elif case.setup.has_classes:
        table[0, rows, 5] = rng.integers(3, size=len(rows))
    return replace(case, table=table)


def _at_an_edge(case: Case, model: Model, edge: Edge, rng: np.random.Generator) -> list[Case]:
    """Two cases that are nearly the same, and yet on which the model keeps different rows; or none."""
    if case.role is Role.BOUNDARY:
        case = replace(case.with_rows(0, np.arange(2)), role=Role.FIT)
    part_way = _walk_of_boxes(case, rng) if edge is Edge.BOXES else _walk_of_scores(case, rng)

    def kept(share: float) -> list[int]:
        return sorted(model.predict(part_way(share)).sources)

    at_first, low = kept(0), 0.0
    high = next((each for each in (REACHES if edge is Edge.BOXES else [1.0]) if kept(each) != at_first), None)
    if high is None:
        return []
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if kept(middle) == at_first else (low, middle)
    margin = high - low  # Leaves room for the port's rounding.
    return [part_way(low - margin), part_way(high + margin)]


def _walk_of_scores(case: Case, rng: np.random.Generator) -> Walk:
    factors = np.exp(rng.uniform(-1.2, 1.2, (case.table.shape[1], 2)))
    return lambda share: _rescored(case, factors**share)


def _walk_of_boxes(case: Case, rng: np.random.Generator) -> Walk:
    """Sometimes on small boxes, or from tiny ones to those: a rule that goes by pixels, and not by IoU, shows there."""
    corners, origin = case.corners().astype(np.float64), np.array(case.setup.picture[:2] * 2)
    least_side = np.diff(corners[case.live_rows()].reshape(-1, 2, 2), axis=1).min()
    if least_side > 0 and rng.random() < 0.4:
        zoom = SMALL_SIDE / least_side
        if zoom > SMALL_SIDE:
            return lambda share: case.with_corners((corners - origin) * zoom ** min(share, 1) + origin)
        corners = (corners - origin) * min(zoom, 1) + origin
    sizes = np.tile(corners[:, 2:] - corners[:, :2], 2)
    reshaping, move = _jitter(corners, rng, 0.3), sizes * np.tile(rng.uniform(-0.5, 0.5, (len(corners), 2)), 2)
    return lambda share: case.with_corners(corners + min(share, 1) * reshaping + share * move)


def for_vectors(faults: Sequence[tuple[Fault, Model]], cases: Sequence[Case], count: int) -> Iterator[Case]:
    """Trials that are drawn before any answer is known, each fault being planted alone."""
    for fault, model in faults:
        own = [Sample.predicted(case, model) for case in cases if case.catches == fault.id and case.role is Role.FIT]
        yield from chain(*draw(fault, model, own, count))
