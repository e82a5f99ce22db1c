"""Every rule in order, for one image of a model's raw outputs. It takes no shortcut: every row is decoded."""

from __future__ import annotations

import numpy as np

from nmsref.detections import Detections
from nmsref.heads.resize import Frame, mask_sampling
from nmsref.options import Options
from nmsref.reference import decode, restore
from nmsref.reference.suppress import detect


def postprocess(
    image: decode.Image, options: Options, input_size: tuple[int, int], frame: Frame | None
) -> tuple[Detections, np.ndarray]:
    """The image's detections, and the same as one array, (n, 6 + nm)."""
    reading = image.reading
    table = decode.table(image, np.arange(reading.rows))  # rules 21 to 24
    if reading.finished:
        found, rows = decode.filter_finished(table, reading.class_count, options)  # rule 26
    else:
        found, rows = detect(table, options._replace(nm=int(options.rotated)))  # rules 2 to 13
    found = np.hstack([found[:, :6], decode.extras(image, rows, options.weighted_extras)])  # rule 25
    found = restore.restore(found, reading, frame)  # rule 27

    masks = None
    if reading.prototypes is not None:  # rule 28
        masks = restore.masks(found, decode.prototypes(image), mask_sampling(frame, input_size, reading.prototype_size))
    return restore.as_detections(found, rows, reading, masks), found  # rule 29
