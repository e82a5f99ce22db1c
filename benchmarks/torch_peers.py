"""What a user could write in plain torch, the quickest way we know: no loop, and one torchvision call for the batch.

It is not exact: classes and images are kept apart by offsets, and torchvision's CUDA kernel rounds differently.
"""

import math

import torch
import torchvision

OFFSET = 7680


def _suppress(images, image, corners, scores, classes, iou_thres, max_det):
    table = torch.cat([corners, scores[:, None], classes[:, None].to(scores.dtype)], 1)
    if images == 1:
        return [table[torchvision.ops.nms(corners.add(table[:, 5:], alpha=OFFSET), scores, iou_thres)[:max_det]]]
    apart = torch.stack([classes, image, classes, image], 1)
    kept = torchvision.ops.nms(corners.add(apart, alpha=OFFSET), scores, iou_thres)
    image, by_image = image[kept].sort(stable=True)
    counts = torch.bincount(image, minlength=images).tolist()
    parts = table[kept[by_image]].split(counts)
    return [
        part if max_det is None or count <= max_det else part[:max_det]
        for part, count in zip(parts, counts, strict=True)
    ]


def one_call(conf_thres=0.25, iou_thres=0.45, multi_label=False, max_det=None, layout="yolov5"):
    def detect(prediction):
        if layout == "yolov5":
            image, row = (prediction[..., 4] > conf_thres).nonzero(as_tuple=True)
            table = prediction[image, row]
            scores = table[:, 5:] * table[:, 4:5]
            if multi_label:
                row, classes = (scores > conf_thres).nonzero(as_tuple=True)
                scores = scores[row, classes]
            else:
                scores, classes = scores.max(1)
                row = (scores > conf_thres).nonzero()[:, 0]
                scores, classes = scores[row], classes[row]
            boxes, image = table[row, :4], image[row] if len(prediction) > 1 else None
        elif multi_label:
            image, classes, row = (prediction[:, 4:] > conf_thres).nonzero(as_tuple=True)
            boxes, scores = prediction[image, :4, row], prediction[:, 4:][image, classes, row]
        else:
            scores, classes = prediction[:, 4:].max(1)
            image, row = (scores > conf_thres).nonzero(as_tuple=True)
            boxes, scores, classes = prediction[image, :4, row], scores[image, row], classes[image, row]
        centre, size = boxes.chunk(2, 1)
        corners = torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], 1)
        return _suppress(len(prediction), image, corners, scores, classes, iou_thres, max_det)

    return detect


def call_per_image(**options):
    """With many candidates in a batch this is the quicker, because torchvision's time is quadratic in them."""
    detect = one_call(**options)
    return lambda prediction: [detect(image[None])[0] for image in prediction]


def yolov8_maps(head, image_size, conf_thres=0.25, iou_thres=0.45, max_det=300):
    """One image's raw maps, then its prototypes if it has any -> detections in the stretched picture, and masks.

    Only the rows that pass are decoded.
    """
    (height, width), classes = head.input_size, head.num_classes
    cells = [
        ((x + 0.5) * stride, (y + 0.5) * stride) * 2 + (-stride, -stride, stride, stride)
        for stride in head.strides
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cells, size = torch.tensor(cells, device=device), torch.tensor(image_size[::-1] * 2, device=device)
    gain, least_logit = size / torch.tensor([width, height] * 2, device=device), math.log(conf_thres / (1 - conf_thres))
    numbers, zero = torch.arange(16.0, device=device), torch.zeros(4, device=device)
    ys, xs = (torch.arange(side, device=device) for side in image_size)

    def detect(*outputs):
        table = torch.cat([each[0].flatten(1) for each in outputs[: len(head.strides)]], 1)
        logits, best = table[64 : 64 + classes].max(0)
        rows = (logits > least_logit).nonzero()[:, 0]
        table, cell, best = table[:, rows].T.float(), cells[rows], best[rows]
        corners = torch.addcmul(cell[:, :4], table[:, :64].unflatten(1, (4, 16)).softmax(2) @ numbers, cell[:, 4:])
        scores = logits[rows].float().sigmoid()
        kept = torchvision.ops.nms(corners.add(best[:, None], alpha=OFFSET), scores, iou_thres)[:max_det]
        boxes, masks = (corners[kept] * gain).clamp(zero, size), None
        if head.task == "segment":
            prototypes = outputs[-1][0].float()
            small = (table[kept, 64 + classes :] @ prototypes.flatten(1)).unflatten(1, prototypes.shape[1:])
            x1, y1, x2, y2 = boxes[:, :, None].unbind(1)
            masks = torch.nn.functional.interpolate(small[None], image_size, mode="bilinear")[0] > 0
            masks &= ((y1 <= ys) & (ys < y2))[:, :, None]
            masks &= ((x1 <= xs) & (xs < x2))[:, None]
        return boxes, scores[kept], best[kept], masks

    return detect
