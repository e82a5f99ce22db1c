"""PyTorch: candidates of the whole batch in one table, and torchvision's nms on each (image, class) group."""

import os

import torch
import torchvision

FLAGS = {*os.environ.get("PORT_FAULTS", "").split(",")}


def half_nms(boxes, threshold):
    """What replaces torchvision's kernel, which has no half precision on the CPU. The boxes are sorted."""
    boxes = boxes.half()
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    removed = torch.zeros(len(boxes), dtype=torch.bool)
    for n in range(len(boxes)):
        if not removed[n]:
            inter = (boxes[n, 2:].minimum(boxes[:, 2:]) - boxes[n, :2].maximum(boxes[:, :2])).clamp(min=0).prod(1)
            removed[n + 1 :] |= (inter / (areas[n] + areas - inter) > threshold)[n + 1 :]
    return ~removed


def detect(
    prediction, conf_thres, iou_thres, classes=None, agnostic=False, multi_label=False, max_det=None, max_nms=None
):
    head = torch.as_tensor(prediction)
    if "mutates-input" not in FLAGS:
        head = head.clone()
    centre, half = head[..., :2].clone(), head[..., 2:4] / 2
    head[..., :2], head[..., 2:4] = centre - half, centre + half
    scores = head[..., 5:] if "score-cls-only" in FLAGS else head[..., 5:] * head[..., 4:5]
    compare = torch.ge if "conf-ge" in FLAGS else torch.gt
    mask = compare(head[..., 4:5], conf_thres) & compare(scores, conf_thres)
    if not (multi_label or "forced-multi-label" in FLAGS):
        mask &= torch.zeros_like(mask).scatter_(2, scores.argmax(2, keepdim=True), True)
    if classes is not None:
        mask &= torch.isin(torch.arange(mask.shape[2]), torch.as_tensor(classes, dtype=torch.long))

    conf, rank = scores[mask].sort(descending=True, stable=True)
    image, anchor, cls = mask.nonzero()[rank].unbind(1)
    if max_nms is not None and "ignores-option" not in FLAGS:
        best = torch.cat([torch.where(image == b)[0][:max_nms] for b in range(len(head))])
        conf, image, anchor, cls = conf[best], image[best], anchor[best], cls[best]
    boxes = head[image, anchor, :4]
    if "clip-before-nms" in FLAGS:
        boxes = torchvision.ops.clip_boxes_to_image(boxes, (1280, 1280))
    key = torch.zeros_like(cls) if agnostic or "class-agnostic" in FLAGS else cls
    if "batch-crosstalk" not in FLAGS:
        key = key + image * mask.shape[2]
    tested = torchvision.ops.box_convert(boxes, "xywh", "xyxy") if "xyxy-as-xywh" in FLAGS else boxes
    keep = torch.zeros(len(conf), dtype=torch.bool)
    for value in key.unique():
        group = torch.where(key == value)[0]
        if "topk-before-nms" in FLAGS:
            group = group[:4096]
        if "fp16-overflow" in FLAGS:
            keep[group] = half_nms(tested[group], iou_thres)
        else:
            keep[group[torchvision.ops.nms(tested[group], conf[group], iou_thres)]] = True

    table = torch.cat((boxes, conf[:, None], cls[:, None].to(conf.dtype)), 1)
    output = [table[keep & (image == b)][:max_det] for b in range(len(head))]
    if "hidden-max-det" in FLAGS:
        output = [rows[:500] for rows in output]
    if "padding-leak" in FLAGS:
        size = min(max_det or 100, 100)
        output = [torch.cat((rows, rows.new_zeros(max(size - len(rows), 0), 6))) for rows in output]
    if "empty-not-array" in FLAGS:
        output = [rows if len(rows) else None for rows in output]
    return output
