"""What a user could write in plain torch, the quickest way we know: no loop, and one torchvision call for the batch.

It is not exact: classes and images are kept apart by offsets, and torchvision's CUDA kernel rounds differently.
"""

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
