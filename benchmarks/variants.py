"""Time the variants, awkward inputs and ultralytics' post-processing beside peers, and rewrite docs/speed.md."""

import multiprocessing
import os
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import powerboxes
import supervision
import torch
import torchvision
from table import HERE, splice

import nmsref
from nmsref import compat, scenes
from nmsref.bench.contenders import bind
from nmsref.bench.workloads import Workload
from nmsref.report.bench import duration, markdown_table

sys.path.insert(0, str(HERE.parent / "tests"))
from tiny_models import dataset, model
from ultralytics.utils.metrics import batch_probiou
from ultralytics.utils.nms import TorchNMS


def best(calls, seconds=0.3):
    """The first call's result, and the least time that any of `calls`, taken in turn, needs."""
    times, results, stop = [], [], time.perf_counter() + seconds
    while not times or time.perf_counter() < stop:
        start = time.perf_counter()
        results.append(calls[len(times) % len(calls)]())
        times.append(time.perf_counter() - start)
        del results[1:]
    return results[0], min(times)


def greedy(overlaps, scores, threshold):
    alive, kept, over = np.ones(len(scores), bool), [], (overlaps > threshold).numpy()
    for index in np.argsort(-scores):
        if alive[index]:
            kept.append(index)
            alive &= ~over[index]
    return kept


def contests(boxes, scores, rng):
    """Name -> our call, the peer's name, and its call. Each returns the indices kept."""
    whole, turned, tensor = boxes.round(), scenes.turned(rng, boxes), torch.from_numpy
    sized = np.hstack([whole[:, :2], whole[:, 2:] - whole[:, :2]]).astype(np.int32)
    rectangles = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in turned.tolist()]
    in_degrees, wide_scores = turned * [1, 1, 1, 1, 180 / np.pi], scores.astype(np.float64)
    found = supervision.Detections(boxes, confidence=scores, tracker_id=np.arange(len(boxes)))
    head = np.column_stack([turned[:, :4], scores, turned[:, 4]]).T[None].copy()
    oriented = {"rotated": True, "profile": "ultralytics", "max_det": len(boxes), "return_index": True}
    return {
        "IoS": (
            lambda: nmsref.nms(boxes, scores, 0.5, overlap="ios"),
            "supervision",
            lambda: found.with_nms(0.5, True, supervision.OverlapMetric.IOS).tracker_id,
        ),
        "DIoU": (
            lambda: nmsref.nms(boxes, scores, 0.5, overlap="diou"),
            "torchvision",
            lambda: greedy(torchvision.ops.distance_box_iou(tensor(boxes), tensor(boxes)), scores, 0.5),
        ),
        "soft, gaussian": (
            lambda: nmsref.soft_nms(whole, scores)[0],
            "OpenCV",
            lambda: cv2.dnn.softNMSBoxes(sized, scores, 0.001, 0.3, method=2)[1],
        ),
        "soft, linear": (
            lambda: nmsref.soft_nms(whole, scores, method="linear")[0],
            "OpenCV",
            lambda: cv2.dnn.softNMSBoxes(sized, scores, 0.001, 0.3, method=1)[1],
        ),
        "rotated": (
            lambda: nmsref.nms_rotated(turned, scores, 0.5),
            "OpenCV",
            lambda: cv2.dnn.NMSBoxesRotated(rectangles, scores, 0.0, 0.5),
        ),
        "rotated ": (
            lambda: nmsref.nms_rotated(turned, scores, 0.5),
            "powerboxes",
            lambda: powerboxes.rtree_rotated_nms(in_degrees, wide_scores, 0.5, 0.0),
        ),
        "rotated, probIoU": (
            lambda: nmsref.non_max_suppression(head, 0.0, 0.5, **oriented)[1][0],
            "ultralytics",
            lambda: TorchNMS.fast_nms(tensor(turned), tensor(scores), 0.5, iou_func=batch_probiou),
        ),
    }


def variants():
    rng, rows = np.random.default_rng(0), []
    for count, target in [(1000, 3), (10_000, 10)]:
        turns = [contests(*scenes.clustered_boxes(rng, count), rng) for _ in range(4)]
        for name, (first, peer, _) in turns[0].items():
            first()
            (ours, our_time), (theirs, their_time) = (best([turn[name][side] for turn in turns]) for side in (0, 2))
            # OpenCV also drops any rotated box that lies inside another, so powerboxes vouches for that answer.
            differences = len(set(ours.tolist()) ^ set(np.asarray(theirs).tolist()))
            assert differences <= len(ours) / 100 or (name, peer) == ("rotated", "OpenCV"), name
            ratio = their_time / our_time
            goal = "" if peer == "powerboxes" else f"{target}x" + " (missed)" * (ratio < target)
            rows.append(
                [name.strip(), peer, f"{count:,}", duration(our_time), duration(their_time), f"{ratio:,.0f}x", goal]
            )
    return markdown_table(["variant", "peer", "boxes", "nmsref", "peer", "ratio", "target"], rows, left=2)


def awkward_input(name, count):
    rng = np.random.default_rng(count)
    with np.errstate(all="ignore"):
        boxes = scenes.ARRANGEMENTS.get(name, scenes.ARRANGEMENTS["clustered"])(rng, count)
        boxes = boxes if name == "map" else boxes.astype(np.float32)
    scores = np.ones(count, np.float32) if name == "equal scores" else rng.random(count, np.float32)
    classes = rng.integers(1203, size=count) << 40 * (name == "huge class ids") if "class" in name else None
    return boxes, scores, classes, {"threshold 0": 0.0, "threshold 1": 1.0}.get(name, 0.45)


def peer_time(peer, boxes, scores, classes, threshold, kept, limit):
    """Seconds, infinity if it takes over `limit`, or None if it fails or keeps another number of boxes than `kept`."""
    parts = [np.s_[:]] if classes is None else [classes == each for each in np.unique(classes)]
    shift = min(np.nanmin(boxes), 0) * (peer == "lsnms")
    call, inputs = bind(
        peer, Workload([(boxes[part] - shift, scores[part]) for part in parts], {"iou_thres": threshold})
    )
    context = multiprocessing.get_context("fork")
    seconds = context.Value("d", 0)

    def run():
        os.close(2)  # Some peers panic on NaN.
        found, took = best([lambda: [call(*each) for each in inputs]], 0.1)
        seconds.value = took * (abs(sum(map(len, found)) - kept) <= kept / 100)

    child = context.Process(target=run)
    child.start()
    child.join(limit + 0.2)
    child.kill()
    return np.inf if child.exitcode is None else seconds.value or None


def awkward():
    rows = []
    for name in [*scenes.ARRANGEMENTS, "equal scores", "threshold 0", "threshold 1", "1,203 classes", "huge class ids"]:
        times = []
        for count in (20_000, 200_000, 100_000):
            *_, classes, threshold = given = awkward_input(name, count)
            function, arguments = (nmsref.nms, given[:2]) if classes is None else (nmsref.batched_nms, given[:3])
            kept = len(function(*arguments, threshold))
            times.append(best([lambda f=function, a=arguments, t=threshold: f(*a, t)], 0.3)[1])
        limit = max(1, 20 * times[2])
        peers = {peer: peer_time(peer, *given, kept, limit) for peer in ("onnxruntime", "lsnms", "powerboxes-rtree")}
        fastest = min(seconds for seconds in [*peers.values(), np.inf] if seconds)
        ratio = f"{fastest / times[2]:,.1f}x" if fastest < np.inf else f"over {limit / times[2]:,.0f}x"
        rows.append([name, duration(times[0]), duration(times[1]), f"{times[1] / times[0]:.0f}x", ratio])
    return markdown_table(
        ["input", "20,000 boxes", "200,000", "growth (at most 25x)", "lead at 100,000 (at least 5x)"], rows
    )


def oriented_head(name, count):
    rng = np.random.default_rng(count)
    boxes, scores = scenes.clustered_boxes(rng, count)
    turned = scenes.turned(rng, boxes)
    if name == "0..1, clustered":
        turned[:, :4] /= boxes.max()
    elif name == "0..1, scattered":
        turned[:, :2], turned[:, 2:4] = rng.random((count, 2)), rng.uniform(0.01, 0.08, (count, 2))
    return np.column_stack([turned[:, :4], scores, turned[:, 4]]).T[None].astype(np.float32, order="C")


def probiou_growth():
    rows = []
    for name in ("pixels", "0..1, clustered", "0..1, scattered"):
        times = []
        for count in (3000, 30_000):
            options = {"rotated": True, "profile": "ultralytics", "max_det": count}
            call = partial(nmsref.non_max_suppression, oriented_head(name, count), 0.0, **options)
            call()
            times.append(best([call])[1])
        rows.append([name, *map(duration, times), f"{times[1] / times[0]:.0f}x"])
    return markdown_table(["probIoU, coordinates", "3,000 boxes", "30,000", "growth (at most 25x)"], rows)


def floods():
    scattered = np.random.default_rng(0).random((1, 4 + 1203, 8400), np.float32)
    scattered[:, :2] *= 640
    scattered[:, 2:4] *= 100
    piled = scattered.copy()
    piled[:, :4] = 50
    rows = []
    for name, head, options in [
        ("scattered", scattered, {}),
        ("scattered, ultralytics profile", scattered, {"profile": "ultralytics"}),
        ("all on one spot, agnostic", piled, {"agnostic": True}),
    ]:
        call = partial(nmsref.non_max_suppression, head, 0.0, multi_label=True, max_det=300, layout="yolov8", **options)
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([name, duration(best([call])[1]), f"{peak / 1e6:.0f} MB", f"{peak / head.nbytes:.1f}x"])
    return markdown_table(["10 million candidates", "time", "extra memory", "of the input (at most 2x)"], rows)


def write_growth():
    tables = probiou_growth() + "\n\n" + floods()
    splice(HERE.parent / "docs" / "speed.md", "growth", tables)
    print(tables)


def inside_ultralytics():
    detector, times = model("yolo11n.yaml", 320), {}
    pictures = list(np.random.default_rng(0).integers(255, size=(8, 320, 320, 3), dtype=np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        data, quiet = dataset(Path(folder), 8, 320), {"imgsz": 320, "verbose": False, "project": folder}
        for side in ("theirs", "ours"):
            undo = compat.patch_ultralytics() if side == "ours" else None
            predictions = [detector.predict(each, conf=0.05, **quiet)[0].speed for each in pictures * 2]
            validations = [detector.val(data=data, plots=False, workers=0, **quiet).speed for _ in range(2)]
            times[side] = [min(each["postprocess"] for each in speeds) / 1e3 for speeds in (predictions, validations)]
        undo()
    rows = [
        [name, duration(ours), duration(theirs)]
        for name, ours, theirs in zip(["predict", "val"], times["ours"], times["theirs"], strict=True)
    ]
    return markdown_table(["ultralytics", "with nmsref", "as it is"], rows)


if __name__ == "__main__":
    tables = "\n\n".join(reversed([awkward(), variants()])) + "\n\n" + inside_ultralytics()
    splice(HERE.parent / "docs" / "speed.md", "variants", tables)
    print(tables)
    write_growth()
