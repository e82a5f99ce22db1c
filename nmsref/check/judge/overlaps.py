"""Which kept boxes overlap which candidates, for the judge."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nmsref import reference
from nmsref.check.judge.pairs import Members, touching
from nmsref.check.judge.pool import Pool
from nmsref.options import Options

THRESHOLD_MARGIN = 0.9
THICK = 200
"""On boxes with sides this many times their slack, the slack changes an IoU by less than `THRESHOLD_MARGIN` allows."""
SMALLEST_SIDE = 1e-15
"""Below this an area loses digits in float32."""


class Overlaps(NamedTuple):
    first_beater: np.ndarray
    """For each candidate, the first output row that may suppress it; the number of rows if none may."""
    clash: tuple[int, int] | None
    """Two kept candidates that certainly overlap. If there are any, `first_beater` is unfinished."""


def find_overlaps(options: Options, pool: Pool, kept: np.ndarray, slack: np.ndarray | None) -> Overlaps:
    """By the reference's arithmetic; or, given each box's `slack`, wherever moving its corners that far could matter.

    With `multi_label` one box is a candidate in many classes. So each pair of boxes is measured once, and the result
    is then applied in each group in which one of them is kept. A box in a group is a cell.
    """
    if not len(kept):
        return Overlaps(np.zeros(len(pool.rows), np.int64), None)
    options = options if slack is None else options._replace(class_offset=0)
    corners, groups = reference.separate_classes(reference.Candidates(*pool[:5]), options)
    if options.class_offset:  # It makes each class of a row another box.
        firsts = box_of = np.arange(len(corners))
    else:
        firsts, box_of = pool.by_row()
    boxes = corners[firsts]
    widest_slack = None if slack is None else np.maximum.reduceat(slack, firsts)

    group_count = int(groups.max() - groups.min()) + 1
    groups = groups - groups.min()
    cells, kept_groups = box_of * group_count + groups, groups[kept]
    first_beater = np.full(len(boxes) * group_count, len(kept))
    last_slot = np.full(len(first_beater), -1)
    np.maximum.at(last_slot, cells[kept], np.arange(len(kept)))
    cell_slack = np.zeros(0 if slack is None else len(first_beater))
    if slack is not None:
        cell_slack[cells] = slack

    threshold, slots = options.iou_thres, Members.by_number(box_of[kept])
    winners, cores = box_of[kept[slots.firsts]], _cores(boxes, threshold, widest_slack)
    for winner, other in touching(cores[winners], cores):
        ours = winners[winner]
        pair_slack = None if widest_slack is None else np.maximum(widest_slack[ours], widest_slack[other])
        low, high = _iou_range(boxes[ours], boxes[other], pair_slack)
        near = high > threshold
        winner, ours, other, surely_near = winner[near], ours[near], other[near], low[near] > threshold

        for pair, slot in slots.of(winner):
            cell, surely = other[pair] * group_count + kept_groups[slot], surely_near[pair]
            if slack is not None and not surely.all():  # These cells may have less slack than their boxes' widest.
                maybe, again = surely.copy(), np.flatnonzero(~surely)
                own_slack = np.maximum(slack[kept[slot[again]]], cell_slack[cell[again]])
                low, high = _iou_range(boxes[ours[pair[again]]], boxes[other[pair[again]]], own_slack)
                surely[again], maybe[again] = low > threshold, high > threshold
                cell, slot, surely = cell[maybe], slot[maybe], surely[maybe]
            clashes = np.flatnonzero(surely & (slot < last_slot[cell]))
            if len(clashes):
                clash = int(kept[slot[clashes[0]]]), int(kept[last_slot[cell[clashes[0]]]])
                return Overlaps(first_beater[cells], clash)
            np.minimum.at(first_beater, cell, slot)
    return Overlaps(first_beater[cells], None)


def _cores(boxes: np.ndarray, threshold: float, slack: np.ndarray | None) -> np.ndarray:
    """Rectangles that touch wherever the boxes' IoU may be above the threshold.

    Along each axis, two boxes with an IoU above t share more than t / (1 + t) of the sum of their lengths.
    """
    boxes = boxes.astype(np.float64)
    slack = np.zeros(len(boxes)) if slack is None else slack
    sizes, lower = boxes[:, 2:] - boxes[:, :2], THRESHOLD_MARGIN * threshold
    thick = (sizes.min(axis=1) > THICK * slack + SMALLEST_SIDE) & np.isfinite(sizes).all(axis=1)
    inset = np.where(thick[:, None], sizes * lower / (1 + lower), 0) - slack[:, None]
    return boxes + np.hstack([inset, -inset])


def _iou_range(a: np.ndarray, b: np.ndarray, slack: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each pair's IoU can be."""
    if slack is None:
        exact = reference.iou(a.T, b).astype(np.float64)
        return exact, exact
    first, second, stretch = a.T.astype(np.float64, order="C"), b.T.astype(np.float64, order="C"), 2 * slack
    sizes = first[2:] - first[:2], second[2:] - second[:2]
    shared = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])

    def iou(sign: int) -> np.ndarray:
        intersection = np.maximum(shared + sign * stretch, 0).prod(axis=0)
        # What the boxes do not share moves the other way.
        areas = sum(np.maximum(size - sign * stretch, 0).prod(axis=0) for size in sizes)
        return intersection / np.maximum(areas - intersection, intersection) * (1 + sign * 1e-6)

    solid = (sizes[0] > 0).all(axis=0) & (sizes[1] > 0).all(axis=0)
    return iou(-1), np.minimum(iou(1), 1) * solid
