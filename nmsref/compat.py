"""Drop-in replacements for YOLOv5's and ultralytics' own `non_max_suppression`. docs/variants.md shows their use.

Like the originals, whose signatures they keep, they take a head as it is: nothing is refused as misread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nmsref import arrays
from nmsref.api import non_max_suppression
from nmsref.checks import check_threshold
from nmsref.integrations import torch_stand_ins
from nmsref.options import PROFILES


def yolov5_non_max_suppression(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    labels: Sequence[Any] = (),
    max_det: int = 300,
    nm: int = 0,
) -> list[Any]:
    """As YOLOv5 7.0's `utils.general.non_max_suppression`."""
    options = prediction, conf_thres, iou_thres, classes, agnostic, multi_label, labels, max_det
    return non_max_suppression(*options, nm=nm, layout="yolov5", profile="yolov5-7", check_head=False)


def ultralytics_non_max_suppression(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: float = 0.05,
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> Any:
    """As `ultralytics.utils.nms.non_max_suppression`, but `max_time_img` is ignored: no image is ever dropped."""
    if isinstance(prediction, (list, tuple)):
        prediction = arrays.prediction_in(prediction)
    if type(prediction) is not np.ndarray and arrays.recorded(prediction):
        settings = {
            "conf_thres": conf_thres, "iou_thres": iou_thres, "classes": classes, "agnostic": agnostic,
            "multi_label": multi_label, "max_det": max_det, "nc": nc, "max_nms": max_nms, "max_wh": max_wh,
            "rotated": rotated, "end2end": end2end,
        }  # fmt: skip
        return torch_stand_ins().on_batch("ultralytics_non_max_suppression", prediction, settings, return_idxs)
    if end2end or prediction.shape[-1] == 6:
        return _end_to_end(prediction, check_threshold("conf_thres", conf_thres), classes, max_det, return_idxs)
    options = prediction, conf_thres, iou_thres, classes, agnostic or not max_wh, multi_label, (), max_det, return_idxs
    profile = PROFILES["ultralytics"]._replace(class_offset=max_wh)
    nm = prediction.shape[1] - 4 - nc if nc else 0
    return non_max_suppression(*options, nm=nm, max_nms=max_nms, rotated=rotated, profile=profile, check_head=False)


def _end_to_end(prediction: Any, conf_thres: float, classes: Any, max_det: int, return_idxs: bool) -> Any:
    """A head that needs no NMS gives finished rows, best first. They are only filtered."""
    prediction = arrays.detach(prediction)
    scored = arrays.to_numpy(prediction[..., 4:6])
    wanted = scored[..., 0] > conf_thres
    if classes is not None:
        wanted &= np.isin(scored[..., 1], arrays.to_numpy(arrays.accept(classes)))
    rows = [arrays.like(np.flatnonzero(each)[:max_det], prediction) for each in wanted]
    detections = [arrays.widen(image[each]) for image, each in zip(prediction, rows, strict=True)]
    return (detections, rows) if return_idxs else detections


def patch_ultralytics() -> Callable[[], None]:
    """Make ultralytics' predictors and validators use nmsref -> a function that undoes it."""
    from ultralytics.utils import nms

    theirs, nms.non_max_suppression = nms.non_max_suppression, ultralytics_non_max_suppression
    return lambda: setattr(nms, "non_max_suppression", theirs)
