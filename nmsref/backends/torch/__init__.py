"""The `torch` backend: plain torch operations, on whichever device holds the input.

On an accelerator the cost is the number of operations and of copies to the host, so a batch goes through each stage
as one list of candidates. Every operation rounds once: none is fused, and none is a matrix product.
"""

from __future__ import annotations

from itertools import chain

import torch

from nmsref.backends.base import Backend
from nmsref.backends.torch.compare import Boxes, Comparison
from nmsref.backends.torch.merge import merge_kept
from nmsref.backends.torch.select import Candidates, select_ranked
from nmsref.backends.torch.suppress import on_device, suppress_runs
from nmsref.options import Options


class TorchBackend(Backend):
    arrays = "torch"
    features = ("overlap", "class_thres", "class_groups", "corners")

    def detect(self, prediction: torch.Tensor, options: Options) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        if not len(prediction):
            return [], []
        found = select_ranked(prediction, options)
        boxes = _separate_classes(found, options)
        ranked = [run[: options.max_nms] for run in found.runs]
        kept = suppress_runs(boxes, ranked, Comparison(options.overlap, options.iou_thres), options.max_det)

        corners = found.corners
        if options.merge:
            corners, kept = merge_kept(found, boxes, kept, options)
        detections, rows = found.output(corners, on_device(list(chain(*kept)), prediction.device))
        if len(prediction) == 1:
            return [detections], [rows]
        # Copies, because a view would keep the whole batch alive, and `torch.save` would write all of it.
        counts = [len(each) for each in kept]
        return list(torch.split_with_sizes_copy(detections, counts)), list(torch.split_with_sizes_copy(rows, counts))

    def nms(
        self,
        boxes: torch.Tensor,
        scores: torch.Tensor,
        iou_thres: float,
        classes: torch.Tensor | None,
        overlap: str = "iou",
    ) -> torch.Tensor:
        # Devices differ in where they sort NaN. Adding 0 turns -0.0 into 0.0, which radix sorts would tell apart.
        [scored] = (scores == scores).nonzero(as_tuple=True)
        ranked = scored[(scores[scored] + 0).argsort(descending=True, stable=True)]
        compared = Boxes.of(boxes[ranked], None if classes is None else classes.long()[ranked])
        [kept] = suppress_runs(compared, [range(len(ranked))], Comparison(overlap, iou_thres), None)
        return ranked[on_device(kept, ranked.device)]


def _separate_classes(found: Candidates, options: Options) -> Boxes:
    """The boxes that suppression compares."""
    if options.agnostic:
        return Boxes.of(found.corners, None)
    groups = found.classes
    if options.class_groups:
        groups = on_device(options.class_groups, groups.device)[groups]
    if options.class_offset:
        return Boxes.of(found.corners + groups.to(found.corners.dtype)[:, None] * options.class_offset, None)
    return Boxes.of(found.corners, groups)
