"""The pictures that a model was given."""

from __future__ import annotations

from pathlib import Path

import numpy as np


def read_picture(path: Path) -> np.ndarray:
    """(height, width, 3) uint8 RGB, turned upright by its EXIF orientation, as OpenCV and ultralytics read it."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            upright = ImageOps.exif_transpose(stored)
            if upright.mode.startswith("I;16"):  # Pillow would clip 16-bit grey, and not scale it.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a picture ({error})") from error
