"""The familiar form: torch ops around `torchvision.ops.nms`, on whichever device holds the input."""

from __future__ import annotations

import torch
import torchvision

from nmsref.backends.base import Backend, round_down
from nmsref.options import Options

MERGE_PAIRS = 1 << 21
"""Pairs of boxes compared at once when merging, which bounds the memory."""


class TorchBackend(Backend):
    arrays = "torch"

    def detect(self, prediction: torch.Tensor, options: Options) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        results = [_detect(image.T if options.layout == "yolov8" else image, options) for image in prediction]
        return [detections for detections, _ in results], [rows for _, rows in results]

    def nms(
        self, boxes: torch.Tensor, scores: torch.Tensor, iou_thres: float, classes: torch.Tensor | None
    ) -> torch.Tensor:
        # Descending order puts NaN first. Adding 0 turns -0.0 into 0.0, which radix sorts would tell apart.
        scored = (~scores.isnan()).nonzero()[:, 0]
        ranked = scored[(scores[scored] + 0).argsort(descending=True, stable=True)]
        return ranked[_suppress(boxes[ranked], None if classes is None else classes[ranked], iou_thres)]


def _detect(table: torch.Tensor, options: Options) -> tuple[torch.Tensor, torch.Tensor]:
    found, rows = _select(table, options)
    ranked = found[:, 4].argsort(descending=True, stable=True)[: options.max_nms]
    candidates, rows = found[ranked], rows[ranked]

    boxes, groups = candidates[:, :4], None
    if options.class_offset and not options.agnostic:
        boxes = boxes + candidates[:, 5:6] * options.class_offset
    elif not options.agnostic:
        groups = candidates[:, 5]
    kept = _suppress(boxes, groups, options.iou_thres)[: options.max_det]

    detections = candidates[kept]
    if options.merges(len(found)) and len(kept):
        parts = [_merge(candidates, boxes, groups, part, options) for part in kept.split(MERGE_PAIRS // len(boxes) + 1)]
        detections[:, :4] = torch.cat([merged for merged, _ in parts])
        if options.redundant:
            supported = torch.cat([supported for _, supported in parts])
            detections, kept = detections[supported], kept[supported]
    return detections, rows[kept]


def _select(table: torch.Tensor, options: Options) -> tuple[torch.Tensor, torch.Tensor]:
    """The candidates of one image as output rows, and the input row of each."""
    first = options.first_class_column
    class_count = table.shape[1] - first - options.nm
    if options.layout == "yolov5":
        rows = (table[:, 4] > options.conf_thres).nonzero()[:, 0]
        table = table[rows]
        values = table[:, 5:] * table[:, 4:5]
    else:
        best = table[:, 4 : 4 + class_count].amax(1)
        rows = (~(best <= options.conf_thres)).nonzero()[:, 0]  # A NaN may hide a class that passes.
        table = table[rows]
        values = table[:, 4:]

    scores = values[:, :class_count]
    if options.multi_label:
        row, cls = (scores > options.conf_thres).nonzero(as_tuple=True)
    else:
        best, cls = scores.max(1)
        row = (best > options.conf_thres).nonzero()[:, 0]
        cls = cls[row]
    if options.classes is not None:
        wanted = torch.tensor([c for c in options.classes if c < class_count], dtype=cls.dtype, device=cls.device)
        listed = torch.isin(cls, wanted)
        row, cls = row[listed], cls[listed]

    centre, half = table[row, :2], table[row, 2:4] / 2
    columns = [centre - half, centre + half, scores[row, cls, None], cls[:, None].to(table.dtype)]
    return torch.cat([*columns, values[row, class_count:]], 1), rows[row]


def _suppress(boxes: torch.Tensor, groups: torch.Tensor | None, iou_thres: float) -> torch.Tensor:
    """Greedy suppression of ranked boxes -> the positions kept, ascending."""
    # torchvision compares in float64 on the CPU and in float32 on CUDA; rounded down, both mean the same.
    threshold = round_down(iou_thres) if boxes.dtype == torch.float32 else iou_thres
    priority = torch.arange(len(boxes), 0, -1, dtype=boxes.dtype, device=boxes.device)
    if groups is None or not len(boxes):
        return torchvision.ops.nms(boxes, priority, threshold)
    # torchvision's batched_nms shifts classes apart, which rounds the corners. One call per class is exact.
    grouped, positions = groups.sort(stable=True)
    sizes = grouped.unique_consecutive(return_counts=True)[1].tolist()
    kept = [
        part[torchvision.ops.nms(boxes[part], priority[: len(part)], threshold)] if len(part) > 1 else part
        for part in positions.split(sizes)
    ]
    return torch.cat(kept).sort().values


def _merge(
    candidates: torch.Tensor, boxes: torch.Tensor, groups: torch.Tensor | None, kept: torch.Tensor, options: Options
) -> tuple[torch.Tensor, torch.Tensor]:
    """The merged boxes for `kept`, and whether any other candidate went into each."""
    exact = options.yolov5_quirks or boxes.dtype == torch.float64
    members = torchvision.ops.box_iou(boxes[kept], boxes) > (
        options.iou_thres if exact else round_down(options.iou_thres)
    )
    if groups is not None:
        members &= groups[kept, None] == groups
    members[torch.arange(len(kept), device=kept.device), kept] = True
    slot, member = members.nonzero(as_tuple=True)

    weights = candidates[member, 4:5].double()
    terms = torch.cat([weights * candidates[member, :4], weights], 1)
    sums = terms.new_zeros(len(kept), 5).index_add_(0, slot, terms)
    mean = sums[:, :4] / sums[:, 4:]
    supported = members.sum(1) > 1
    usable = supported[:, None] & mean.isfinite().all(1, keepdim=True)
    return torch.where(usable, mean.to(boxes.dtype), candidates[kept, :4]), supported
