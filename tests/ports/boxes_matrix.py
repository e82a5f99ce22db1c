"""Box level: build the whole matrix of overlaps, then sweep its rows."""

import os

import numpy as np

CHOSEN = set(os.environ.get("PORT_FAULTS", "").split(","))


def pairwise_iou(a, b):
    if "fp16-overflow" in CHOSEN:
        a, b = a.astype(np.float16), b.astype(np.float16)
    intersection = 1
    for low, high in (0, 2), (1, 3):
        span = np.minimum.outer(a[:, high], b[:, high]) - np.maximum.outer(a[:, low], b[:, low])
        intersection = intersection * np.clip(span + 1 if "plus-one-intersection" in CHOSEN else span, 0, None)
    union = np.add.outer(np.prod(a[:, 2:] - a[:, :2], axis=1), np.prod(b[:, 2:] - b[:, :2], axis=1)) - intersection
    if "iou-epsilon" in CHOSEN:
        union += 1e-5
    return (intersection / union).astype(np.float64)


def nms(boxes, scores, iou_threshold):
    if "nan-crash" in CHOSEN and np.isnan(scores).any():
        raise ValueError("scores cannot be ordered")
    if "flipped-normalised" in CHOSEN:
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    valid = scores == scores
    if "drop-tiny" in CHOSEN:
        valid &= (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)
    index = np.flatnonzero(valid)
    if "cap-before-sort" in CHOSEN:
        index = index[:1024]
    index = index[np.argsort(-scores[index], kind="heapsort" if "tie-unstable" in CHOSEN else "stable")]
    ranked, values = boxes[index], scores[index]

    exceeds = np.greater_equal if "iou-ge" in CHOSEN else np.greater
    clash = np.zeros((len(index), len(index)), bool)
    with np.errstate(all="ignore"):
        for top in range(0, len(index), 256):  # in strips, to bound the temporaries
            clash[top : top + 256] = exceeds(pairwise_iou(ranked[top : top + 256], ranked), iou_threshold)
    if "tie-both-dropped" in CHOSEN:
        clash &= values[:, None] >= values
        np.fill_diagonal(clash, False)
    else:
        clash = np.triu(clash, 1)

    if "suppressed-suppress" in CHOSEN:
        dead = clash.any(axis=0)
    else:
        dead = np.zeros(len(index), bool)
        for r, line in enumerate(clash):
            if not dead[r]:
                dead |= line
                dead[r] = (line & clash[:, r]).any()  # only equal scores can clash both ways
    survivors = np.flatnonzero(~dead) if "gather-misaligned" in CHOSEN else index[~dead]
    return np.sort(survivors) if "unsorted-output" in CHOSEN else survivors
