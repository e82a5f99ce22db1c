"""ultralytics models with random weights, built from their configs, and a dataset of noise. Nothing is downloaded."""

import contextlib
import os
from unittest import mock

import numpy as np

os.environ["YOLO_OFFLINE"] = "true"


def model(config, size=160):
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    detector = YOLO(config)
    # Untrained activations fade to nothing, and every score would tie. Fitting the normalisation to noise revives them.
    for module in detector.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        detector.model.train()(torch.rand(8, 3, size, size))
        for name, weights in detector.model.model[-1].named_parameters():
            if "cv3" in name and name.endswith(".2.weight"):
                weights *= 5
    detector.model.eval()
    return detector


def exported(detector, folder, **settings):
    """The path of the ONNX file that ultralytics makes in this folder. Simplifying would install a package."""
    with contextlib.chdir(folder):
        return folder / detector.export(format="onnx", simplify=False, verbose=False, **settings)


def dataset(folder, count, size):
    import cv2

    mock.patch("ultralytics.data.utils.check_font").start()  # It would download one.
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for number in range(count):
        picture = np.random.default_rng(number).integers(255, size=(size, size, 3), dtype=np.uint8)
        cv2.imwrite(str(folder / "images" / f"{number}.png"), picture)
        (folder / "labels" / f"{number}.txt").write_text("0 0.5 0.5 0.3 0.3\n")
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images\nval: images\nnc: 80\n")
    return str(folder / "data.yaml")
