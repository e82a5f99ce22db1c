"""Rule 12. The device finds the members of each mean. The host adds them up, since not every device has float64."""

from __future__ import annotations

import numpy as np
import torch

from nmsref.backends.torch.compare import Boxes, Comparison
from nmsref.backends.torch.select import Candidates
from nmsref.backends.torch.suppress import on_device
from nmsref.options import Options


def merge_kept(
    found: Candidates, boxes: Boxes, kept: list[list[int]], options: Options
) -> tuple[torch.Tensor, list[list[int]]]:
    """The candidates' corners with those of the kept ones merged, and the positions that each image still keeps."""
    corners, scores = found.corners.cpu().numpy(), found.scores.cpu().numpy()
    threshold = float(corners.dtype.type(options.iou_thres)) if options.yolov5_quirks else options.iou_thres
    comparison = Comparison(options.overlap, threshold)
    merged = corners.copy()
    remaining = []
    for run, winners in zip(found.runs, kept, strict=True):
        if not winners or not options.merges(len(run)):
            remaining.append(winners)
            continue
        ranked = run[: options.max_nms]
        candidates = boxes.take(slice(ranked.start, ranked.stop))
        step = candidates.rows_at_once()
        supported: list[int] = []
        for first in range(0, len(winners), step):
            block = np.array(winners[first : first + step])
            overlaps = comparison.matrix(boxes.take(on_device(block, boxes.planes.device)), candidates)
            slots, members = overlaps.nonzero().cpu().numpy().T
            means, has_others = _means(corners, scores, block, slots, members + ranked.start)
            usable = has_others & np.isfinite(means).all(axis=1)
            merged[block[usable]] = means[usable]
            supported += block[has_others].tolist()
        remaining.append(supported if options.redundant else winners)
    return torch.from_numpy(merged).to(found.corners.device), remaining


@np.errstate(all="ignore")
def _means(
    corners: np.ndarray, scores: np.ndarray, winners: np.ndarray, slots: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each winner's mean, given that `members[i]` overlaps `winners[slots[i]]`, and whether any other went into it."""
    others = members != winners[slots]  # A winner counts exactly once, whether or not it overlaps itself.
    slots = np.concatenate([np.arange(len(winners)), slots[others]])
    members = np.concatenate([winners, members[others]])
    weights = scores[members].astype(np.float64)
    sums = np.column_stack([np.bincount(slots, weights * column) for column in corners[members].T])
    return sums / np.bincount(slots, weights)[:, None], np.bincount(slots) > 1
