"""Lesion proposals from one radiograph's channel-first YOLOv8 head, as a dictionary of arrays."""

import os

import numpy as np

MODEL_SIDE = 640


def enabled(name: str) -> bool:
    return name in os.environ.get("PORT_FAULTS", "").split(",")


def as_anchor_rows(head: np.ndarray) -> np.ndarray:
    if enabled("single-class-squeeze"):
        head = np.squeeze(head)
    channels, anchors = head.shape
    if enabled("not-transposed"):
        return head.reshape(anchors, channels)
    if enabled("layout-guess") and channels > anchors:
        return head
    return head.T


def jaccard(one: np.ndarray, many: np.ndarray) -> np.ndarray:
    pixel = 1 if enabled("plus-one") else 0
    width = np.maximum(np.minimum(one[2], many[2]) - np.maximum(one[0], many[0]) + pixel, 0)
    height = np.maximum(np.minimum(one[3], many[3]) - np.maximum(one[1], many[1]) + pixel, 0)
    own, others = ((box[2] - box[0] + pixel) * (box[3] - box[1] + pixel) for box in (one, many))
    common = width * height
    if enabled("odd-dice-overlap"):
        return 2 * common / (own + others)
    union = own + others - common
    if enabled("iou-epsilon"):
        union = union + 1e-5
    return common / union


def select(boxes: np.ndarray, labels: np.ndarray, limit: float) -> np.ndarray:
    """Positions of the boxes that stay, given boxes in falling order of score."""
    chosen = []
    for label in np.unique(labels):
        pending = np.flatnonzero(labels == label)
        while len(pending):
            best, pending = pending[0], pending[1:]
            chosen.append(best)
            overlap = jaccard(boxes[best], boxes[pending].T).astype(float)
            distinct = overlap <= limit if enabled("nan-suppresses") else ~(overlap > limit)
            pending = pending[distinct]
    return np.sort(np.array(chosen, dtype=int))


@np.errstate(all="ignore")
def propose_lesions(output: np.ndarray, score_threshold: float = 0.25, nms_threshold: float = 0.45) -> dict:
    if enabled("thresholds-swapped"):
        score_threshold, nms_threshold = nms_threshold, score_threshold
    rows = as_anchor_rows(np.asarray(output, dtype=np.promote_types(output.dtype, np.float32)))
    findings = rows[:, 5:] * rows[:, 4:5] if enabled("objectness-assumed") else rows[:, 4:]
    scores, labels = findings.max(axis=1), findings.argmax(axis=1)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])

    wanted = scores > rows.dtype.type(score_threshold)
    if enabled("odd-relative-to-best") and wanted.any():
        wanted &= scores >= 0.6 * scores[wanted].max()
    if enabled("drop-tiny"):
        wanted &= (rows[:, 2] >= 3) & (rows[:, 3] >= 3)
    index = np.flatnonzero(wanted)
    if enabled("fails-on-empty"):
        index = np.stack(list(index))
    index = index[np.argsort(-scores[index], kind="stable")]
    if enabled("clip-before-nms"):
        boxes = boxes.clip(0, MODEL_SIDE)
    index = index[select(boxes[index], labels[index], nms_threshold)]
    boxes, scores, labels = boxes[index], scores[index], labels[index]

    if enabled("class-always-zero"):
        labels = np.zeros_like(labels)
    if enabled("odd-safety-margin"):
        margin = 0.05 * (boxes[:, 2:] - boxes[:, :2])
        boxes = boxes + np.hstack([-margin, margin])
    if enabled("as-detector-plate"):  # 2500 x 2048, stretched
        boxes = boxes * (np.array([2048, 2500, 2048, 2500]) / MODEL_SIDE)
    if enabled("as-unit"):
        boxes = boxes / MODEL_SIDE
    if enabled("as-cxcywh"):
        boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    return {"boxes": boxes, "scores": scores, "labels": labels}
