"""The rules in plain NumPy, written to be read and ported. No kernel shares this arithmetic.

decode.py    a model's raw outputs -> rows of boxes and scores     docs/heads.md
suppress.py  rows -> detections                                    docs/rules.md
variants.py  rotated boxes and soft suppression                    docs/variants.md
restore.py   detections -> the picture's pixels, and masks         docs/heads.md
pipeline.py  all of them, in order
"""

from nmsref.reference.pipeline import postprocess
from nmsref.reference.suppress import (
    MEASURES,
    Candidates,
    candidates,
    detect,
    diou,
    iou,
    nms,
    order,
    separate_classes,
    suppress,
)
from nmsref.reference.variants import polygon_iou

__all__ = [
    "MEASURES",
    "Candidates",
    "candidates",
    "detect",
    "diou",
    "iou",
    "nms",
    "order",
    "polygon_iou",
    "postprocess",
    "separate_classes",
    "suppress",
]
