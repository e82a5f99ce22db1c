"""Rules 2 to 8 and 13: from a batch to its ranked candidates, and from those kept to output rows."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import torch

from nmsref.options import Options


class Candidates(NamedTuple):
    """The candidates of a batch, image after image and best first. A source is an input row that may offer some."""

    corners: torch.Tensor
    scores: torch.Tensor
    classes: torch.Tensor
    sources: torch.Tensor
    """For each candidate, its place in `source_rows` and `source_extras`."""
    source_rows: torch.Tensor
    source_extras: torch.Tensor
    runs: list[range]
    """The positions of each image's candidates."""

    def output(self, corners: torch.Tensor, kept: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The detections at these positions, and the input row of each."""
        sources = self.sources[kept]
        detections = torch.column_stack([corners, self.scores, self.classes.to(corners.dtype)])[kept]
        if self.source_extras.shape[1]:
            detections = torch.cat([detections, self.source_extras[sources]], 1)
        return detections, self.source_rows[sources]


def select_ranked(prediction: torch.Tensor, options: Options) -> Candidates:
    class_count = options.head_size(prediction.shape)[1]
    table = options.rows_layout.as_rows(prediction)
    images, rows = _may_offer(table, class_count, options).nonzero(as_tuple=True)
    table = table[images, rows]
    class_scores, extras = table[:, options.first_class_column :].split([class_count, options.nm], 1)
    if options.rows_layout.has_objectness:
        class_scores = class_scores * table[:, 4:5]
        if options.weighted_extras and options.nm:
            extras = extras * table[:, 4:5]

    sources, classes, scores = _offers(class_scores, options)
    scores, order = scores.sort(descending=True, stable=True)
    runs = [range(len(order))]
    if len(prediction) > 1:
        images, by_image = images[sources[order]].sort(stable=True)
        scores, order = scores[by_image], order[by_image]
        starts = torch.searchsorted(images, torch.arange(len(prediction) + 1, device=images.device))
        runs = [range(start, stop) for start, stop in pairwise(starts.tolist())]
    sources = sources[order]
    corners = _corners(table, options)[sources]
    return Candidates(corners, scores, classes[order], sources, rows, extras, runs)


def _may_offer(table: torch.Tensor, class_count: int, options: Options) -> torch.Tensor:
    """Rule 2. With no objectness, the best score rules out most rows as cheaply."""
    if options.rows_layout.has_objectness:
        return table[:, :, 4] > options.conf_thres
    best = table[:, :, 4 : 4 + class_count].amax(2)
    if options.multi_label:
        return ~(best <= options.conf_thres)  # A NaN may hide a class that passes.
    return best > options.conf_thres


def _offers(scores: torch.Tensor, options: Options) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Rules 6, 7 and 16: the row, class and score of each candidate, in row then class order."""
    thresholds = _thresholds(scores, options)
    if options.multi_label:
        rows, classes = (scores > (options.conf_thres if thresholds is None else thresholds)).nonzero(as_tuple=True)
        return rows, classes, scores[rows, classes]
    best, classes = scores.max(1)  # torch promises the first of equal maxima, and NaN if there is one.
    [rows] = (best > (options.conf_thres if thresholds is None else thresholds[classes])).nonzero(as_tuple=True)
    return rows, classes[rows], best[rows]


def _thresholds(scores: torch.Tensor, options: Options) -> torch.Tensor | None:
    """`Options.thresholds`, beside the scores."""
    thresholds = options.thresholds(scores.shape[1])
    if thresholds is None:
        return None
    return torch.tensor(thresholds.tolist(), dtype=scores.dtype, device=scores.device)


def _corners(table: torch.Tensor, options: Options) -> torch.Tensor:
    if options.corners:
        return table[:, :4]
    centre, half = table[:, :2], table[:, 2:4] * 0.5
    return torch.cat([centre - half, centre + half], 1)
