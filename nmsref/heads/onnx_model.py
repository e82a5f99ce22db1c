"""`Head.from_onnx`: try every Head that agrees with what is stated, and accept one only if no other fits as well.

What is stated comes from the caller, then the model's input, then its metadata.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from nmsref.checks import check_choice
from nmsref.heads.head import Head
from nmsref.heads.layouts import LAYOUTS, TASKS, Layout, cell_count
from nmsref.heads.misread import COCO_CLASSES
from nmsref.heads.onnx_file import OWN_METADATA, OnnxFile, Origin, Shape, Tensor
from nmsref.heads.outputs import INTEGERS, USUAL_BINS
from nmsref.heads.reading import BoxForm, Reading
from nmsref.heads.resize import check_size

Fields = dict[str, Any]
"""Arguments of `Head`."""

COCO_KEYPOINTS = (17, 3)
USUAL_ANCHORS = 3
MOST_LISTED = 6

PYRAMIDS = [tuple(2**level for level in range(finest, coarsest + 1)) for finest in (3, 2, 4) for coarsest in (5, 6, 7)]
"""The strides of models whose maps run from P2, P3 or P4 to P5, P6 or P7. The usual ones come first."""

SELECTING_OPERATORS = {"ArgMax", "TopK", "NonMaxSuppression"}
"""A graph needs one of these to output class ids."""

CONVERTERS_ARGUMENTS = {"name", "keras", "fraction"}
"""ultralytics records these, and not `dynamic`, on the way to RKNN or TensorFlow, for which it may scale boxes."""

_SEARCHED = ("layout", "task", "num_classes", "keypoint_shape", "strides", "channels_last", "anchors")
_NEVER_DECIDED = ("anchors", "keypoint_shape")


def head_from_onnx(path: Path, given: Fields) -> Head:
    known = [field.name for field in dataclasses.fields(Head)]
    if unknown := set(given) - set(known):
        raise TypeError(f"a Head has no field {min(unknown)!r}: choose from {', '.join(known)}")
    given = {name: value for name, value in given.items() if value is not None}
    for name, choices in [("layout", tuple(LAYOUTS)), ("task", TASKS)]:
        if name in given:
            check_choice(name, given[name], choices)
    try:
        return _in_either_order(OnnxFile(path), given)
    except ValueError as error:
        raise ValueError(f"cannot make a Head from {path}: {error}") from None


def _in_either_order(file: OnnxFile, given: Fields) -> Head:
    """An accelerator may give its maps in another order of axes than the model that it was compiled from."""
    if "channels_last" in given:
        with suppress(ValueError):
            head = _Search(file, {name: value for name, value in given.items() if name != "channels_last"}).head()
            return dataclasses.replace(head, channels_last=given["channels_last"])
    return _Search(file, given).head()


def _ask(reason: str, *names: str) -> ValueError:
    arguments = ", ".join(f"{name}=..." for name in names)
    return ValueError(f"{reason}. Pass what the file does not say: Head.from_onnx(path, {arguments})")


def _refuse_other_models(file: OnnxFile, given: Fields) -> None:
    metadata = file.metadata
    if OWN_METADATA in metadata:
        raise ValueError("nmsref exported it, so it outputs detections already; use the model that it was made from")
    if metadata.get("task", "detect") not in TASKS and "task" not in given:
        raise ValueError(f"its task is {metadata['task']!r}, and a Head's is one of {', '.join(TASKS)}")
    described = f"{metadata.get('head')} {metadata.get('description')}".lower().replace("-", "")
    if ("rtdetr" in described or "GridSample" in file.operators) and "layout" not in given:
        raise ValueError(
            "it looks like RT-DETR, whose boxes no YOLO layout describes; "
            "if its outputs do follow one, pass layout and coordinates"
        )
    arguments = set(_export_arguments(metadata))
    if arguments & CONVERTERS_ARGUMENTS and "dynamic" not in arguments and "coordinates" not in given:
        raise _ask("it was made on the way to another format, so its boxes may be in 'pixels' or 'unit'", "coordinates")


def _stated(file: OnnxFile, given: Fields) -> Fields:
    """The fields that need no search. Metadata that the caller contradicts is dropped."""
    metadata, stated = file.metadata, dict(given)
    if "input_size" not in stated:
        size = metadata.get("imgsz") if None in file.input_size else file.input_size
        if size is None:
            raise _ask("neither its input nor its metadata fixes the (height, width) of the input", "input_size")
        stated["input_size"] = (size, size) if isinstance(size, int) else size
    stated["input_size"] = check_size("input_size", stated["input_size"])

    names = stated.get("names", metadata.get("names"))
    if isinstance(names, Sized) and not isinstance(names, str) and len(names):
        stated.setdefault("num_classes", len(names))
        if stated["num_classes"] == len(names):
            stated["names"] = names
    if "keypoint_shape" in stated:
        stated.setdefault("task", "pose")
    if "task" in metadata:
        stated.setdefault("task", metadata["task"])
    if stated.get("task") == "pose" and "kpt_shape" in metadata:
        stated.setdefault("keypoint_shape", metadata["kpt_shape"])
    return stated


def _export_arguments(metadata: Fields) -> Fields:
    arguments = metadata.get("args")
    return arguments if isinstance(arguments, dict) else {}


def _exporters_layouts(metadata: Fields) -> tuple[str, ...]:
    """What a model with this metadata can output, whole or cut short. An exporter's own layout comes first."""
    if metadata.get("end2end") is True or _export_arguments(metadata).get("nms") is True:
        return "end2end", "yolov8-maps"  # Cut anywhere between, its rows may hold corners.
    if {"task", "names"} <= set(metadata):  # ultralytics, which did not always record end2end
        return "yolov8", "yolov8-rows", "yolov8-maps", *(() if "end2end" in metadata else ("end2end",))
    if {"stride", "names"} <= set(metadata):  # YOLOv5, and its forks
        return "yolov5", "yolov5-maps", "yolov8", "yolov8-rows", "yolov8-maps", "end2end"
    return tuple(LAYOUTS)


class _Search:
    def __init__(self, file: OnnxFile, given: Fields) -> None:
        _refuse_other_models(file, given)
        self.file, self.stated = file, _stated(file, given)
        self.outputs = file.outputs(self.stated["input_size"])
        self.layouts = (given["layout"],) if "layout" in given else _exporters_layouts(file.metadata)
        self.sizes = {size for output in self.outputs for size in output.shape[1:] if size}
        self.in_words = ", ".join(str(output.shape).replace("None", "?") for output in self.outputs)

    def head(self) -> Head:
        if any(len(output.shape) in (1, 2) for output in self.outputs):
            raise ValueError(f"its outputs are of shape {self.in_words}, and each of a head's has 3 axes or more")
        if not all(map(_can_be_filled, self.outputs)):
            return self._unchecked()
        head = Head(**self.stated | self._only(self._candidates()))
        shapes = self._shapes(head)
        reading = dataclasses.replace(head, scale=None, zero_point=None).read(shapes, ["float32"] * len(shapes))
        head = dataclasses.replace(head, **self._quantisation(), **self._logits(reading))
        if "scale" not in self.stated:  # If it is, the outputs may be quantised only once the model is compiled.
            head.read(shapes, [output.dtype for output in self.outputs])
        return head

    def _unchecked(self) -> Head:
        """With no shapes to try, the statements must do. A `Postprocessor` checks them against the real outputs."""
        fields = dict(self.stated)
        ranks = sorted(len(output.shape) for output in self.outputs)
        if ranks in ([3], [3, 4]) and {"stride", "names"} <= set(self.file.metadata):
            if self.layouts[0] == "end2end" or not self.file.operators & SELECTING_OPERATORS:
                fields.setdefault("layout", self.layouts[0])
            fields.setdefault("task", "segment" if 4 in ranks else "detect")
            fields.setdefault("strides", self._pyramids()[0])
        needed = ["layout", "num_classes", "task", "strides"]
        if 3 not in ranks and any({Origin.SIGMOID, Origin.FORMULA} & set(each.origins) for each in self.outputs):
            needed.append("logits")
        if missing := [name for name in needed if name not in fields]:
            raise _ask(f"its outputs, {self.in_words}, have too few axes of a fixed size", *missing)
        return Head(**fields | self._quantisation())

    def _candidates(self) -> list[Fields]:
        """The values of the searched fields in every Head that fits."""
        fitting = [fields for fields in self._proposals() if self._fits(fields)]
        if not fitting and "num_classes" in self.stated and ("layout" in self.stated or "task" in self.file.metadata):
            # Rows need not be those of a grid if the caller or the exporter vouches for the layout.
            vouched = (self.layouts[0], self._strides(LAYOUTS[self.layouts[0]])[0])
            proposals = [fields for fields in self._proposals() if (fields["layout"], fields["strides"]) == vouched]
            fitting = [fields for fields in proposals if self._fits(fields, any_rows=True)]
        if not fitting:
            raise self._why_none_fits()
        # Prototypes such as (B, 32, 32, 32) fit either order of axes, and then have the input's.
        as_input = [fields for fields in fitting if fields["channels_last"] == self.file.channels_last]
        return as_input or fitting

    def _proposals(self) -> Iterator[Fields]:
        stated = self.stated
        has_maps = any(len(output.shape) == 4 for output in self.outputs)
        orders = [stated["channels_last"]] if "channels_last" in stated else [False, True] if has_maps else [False]
        tasks = [stated["task"]] if "task" in stated else TASKS
        for name, task, channels_last in product(self.layouts, tasks, orders):
            layout = LAYOUTS[name]
            if task not in layout.tasks or ("anchors" in stated and not layout.has_anchors):
                continue
            keypoint_shape = stated.get("keypoint_shape", COCO_KEYPOINTS) if task == "pose" else None
            extras = self._extra_counts(task, keypoint_shape)
            for strides in self._strides(layout):
                anchors = stated.get("anchors", self._stand_in_anchors(strides)) if layout.has_anchors else None
                for num_classes in self._class_counts(layout, extras):
                    values = name, task, num_classes, keypoint_shape, strides, channels_last, anchors
                    yield dict(zip(_SEARCHED, values, strict=True))

    def _pyramids(self) -> list[tuple[int, ...]]:
        """Those that end at the metadata's stride, if any does."""
        return [strides for strides in PYRAMIDS if strides[-1] == self.file.metadata.get("stride")] or PYRAMIDS

    def _strides(self, layout: Layout) -> Sequence[Any]:
        if "strides" in self.stated:
            return [tuple(self.stated["strides"])]
        rows_tell = not layout.finished and not any(None in each.shape[1:] for each in self.outputs)
        return self._pyramids() if rows_tell else self._pyramids()[:1]

    def _stand_in_anchors(self, strides: Sequence[int]) -> list[Any]:
        count = next((output.shape[1] for output in self.outputs if len(output.shape) == 5), None)
        return [[(1, 1)] * (count or USUAL_ANCHORS)] * len(strides)

    def _extra_counts(self, task: str, keypoint_shape: Any) -> set[int]:
        """How many extras may share an output with the scores."""
        if task == "segment":
            maps = [output.shape for output in self.outputs if len(output.shape) == 4]
            return {0, *(shape[axis] or 0 for shape in maps for axis in (1, 3))}
        return {0, math.prod(keypoint_shape) if keypoint_shape else int(task == "obb")}

    def _class_counts(self, layout: Layout, extras: set[int]) -> list[int]:
        """What the other channels may leave of any axis. `Head.read` sorts out which of these fit."""
        if "num_classes" in self.stated or layout.finished:
            return [self.stated.get("num_classes", COCO_CLASSES)]
        boxes = [4 * bins for bins in USUAL_BINS] if layout.form is BoxForm.SIDES else [layout.first_class_column]
        anchors = (1, 2, 3, 4, 5) if layout.has_anchors else (1,)
        channels = {size // count for size in self.sizes for count in anchors if size % count == 0}
        counts = {size - box - extra for size in channels for box in (0, *boxes) for extra in extras}
        return sorted(count for count in counts if count > 0)

    def _shapes(self, head: Head) -> list[tuple[int, ...]]:
        return [_filled(output.shape, head) for output in self.outputs]

    def _read(self, fields: Fields) -> tuple[Head, Reading]:
        head = Head(**fields, input_size=self.stated["input_size"])
        return head, head.read(self._shapes(head), ["float32"] * len(self.outputs))

    def _fits(self, fields: Fields, any_rows: bool = False) -> bool:
        try:
            head, reading = self._read(fields)
        except ValueError:
            return False
        if "layout" not in self.stated and not _graph_agrees(reading, self.outputs):
            return False
        if reading.finished:
            if self.layouts[0] == "end2end" or self.file.operators & SELECTING_OPERATORS:
                return True
            return not any(_covers_grid(reading.rows, head.input_size, strides, True) for strides in PYRAMIDS)
        if reading.on_grid or any_rows:
            return True
        return _covers_grid(reading.rows, head.input_size, head.strides, reading.has_objectness)

    def _why_none_fits(self) -> ValueError:
        stated = {name: self.stated[name] for name in _SEARCHED if name in self.stated}
        if stated.get("task") == "pose" and "keypoint_shape" not in stated:
            return _ask("its task is 'pose'", "keypoint_shape")
        if {"layout", "num_classes"} <= set(stated):
            self._read(stated)  # It raises the layout's own reason.
        known = _as_arguments(self.stated, ["input_size", *_SEARCHED[:-1]])
        return _ask(
            f"nothing fits its graph and its outputs of shape {self.in_words} with {known}; check those, task, "
            "keypoint_shape and strides. With a layout and num_classes, the error says what is amiss",
            *([name for name in ("layout", "num_classes") if name not in stated] or ["strides"]),
        )

    def _only(self, candidates: list[Fields]) -> Fields:
        """The one reading, or the error that asks for what would leave only one."""
        if "num_classes" not in self.stated:
            coco = [each for each in candidates if each["num_classes"] == COCO_CLASSES and _shapes_can_show(each)]
            candidates = [each for each in coco if not LAYOUTS[each["layout"]].finished] or candidates
        first = candidates[0]
        open_fields = {name for name in _SEARCHED[:-1] if any(each[name] != first[name] for each in candidates[1:])}
        open_fields |= {name for name in _NEVER_DECIDED if all(each[name] is not None for each in candidates)}
        if not all(map(_shapes_can_show, candidates)):
            open_fields.add("task")
        if any(LAYOUTS[each["layout"]].finished for each in candidates):
            open_fields.add("num_classes")
        if any(each["keypoint_shape"] is None for each in candidates):
            open_fields.discard("keypoint_shape")
        missing = [name for name in _SEARCHED if name in open_fields and name not in self.stated]
        if not missing:
            return first

        listed = [self._as_candidate(each, missing) for each in candidates[:MOST_LISTED]]
        more = f"; and {len(candidates) - MOST_LISTED} more" if len(candidates) > MOST_LISTED else ""
        raise _ask(f"outputs of shape {self.in_words} fit {'; or '.join(listed)}{more}", *missing)

    def _as_candidate(self, fields: Fields, missing: list[str]) -> str:
        """Stand-ins are not shown, as they might be taken for findings."""
        stand_ins = ["anchors", *(["num_classes"] if LAYOUTS[fields["layout"]].finished else [])]
        shown = fields | {name: ... for name in stand_ins if name not in self.stated and fields[name] is not None}
        always = ["layout", "task", "num_classes", "keypoint_shape", *(["anchors"] if shown["anchors"] is ... else [])]
        return _as_arguments(shown, [name for name in _SEARCHED if name in always or name in missing])

    def _logits(self, reading: Reading) -> Fields:
        """`logits`, where the graph shows that it is not the default."""
        if "logits" in self.stated or reading.finished:
            return {}
        origins = {_origin_of_scores(level.scores.output, level.box.output, self.outputs) for level in reading.levels}
        has_maps = all(len(output.shape) > 3 for output in self.outputs)
        if origins == {Origin.SIGMOID}:
            return {"logits": False} if has_maps else {}
        if origins == {Origin.LAYER}:
            return {} if has_maps else {"logits": True}
        if has_maps and origins != {Origin.UNKNOWN}:
            raise _ask("its graph does not show whether the scores have had their sigmoid", "logits")
        return {}

    def _quantisation(self) -> Fields:
        quantised = [output for output in self.outputs if output.dtype in INTEGERS]
        if "scale" not in self.stated and any(output.scale is None for output in quantised):
            reason = f"it outputs {quantised[0].dtype}, and its graph does not give one scale for each such output"
            raise _ask(reason, "scale", "zero_point")
        if not quantised or any(output.scale is None for output in quantised):
            return {}
        found = {name: [getattr(output, name) for output in self.outputs] for name in ("scale", "zero_point")}
        return {name: self.stated.get(name, each[0] if len(each) == 1 else each) for name, each in found.items()}


def _shapes_can_show(fields: Fields) -> bool:
    """Keypoints and angles look like more classes, or like mask coefficients whose prototypes were cut off."""
    return fields["task"] in ("detect", "segment")


def _as_arguments(fields: Fields, names: Sequence[str]) -> str:
    shown = [name for name in names if fields.get(name) is not None]
    return ", ".join(f"{name}={'...' if fields[name] is ... else repr(fields[name])}" for name in shown)


def _covers_grid(rows: int, input_size: Sequence[int], strides: Sequence[int], may_have_anchors: bool) -> bool:
    cells = cell_count(input_size, strides)
    return rows == cells or (may_have_anchors and rows == USUAL_ANCHORS * cells)


def _can_be_filled(output: Tensor) -> bool:
    """Whether all that it leaves open is the batch and a number of rows."""
    return bool(output.shape) and output.shape[1:].count(None) <= (1 if len(output.shape) == 3 else 0)


def _filled(shape: Shape, head: Head) -> tuple[int, ...]:
    """The shape for one image, with a row for each cell if it has no fixed number of them."""
    row_axis = 2 if LAYOUTS[head.layout].channels_first else 1
    rows = cell_count(head.input_size, head.strides)
    return 1, *(size or (rows if axis == row_axis else 0) for axis, size in enumerate(shape[1:], 1))


def _origin_of_scores(scores: int, box: int, outputs: list[Tensor]) -> Origin:
    """Where one output joins them, the box is its first part, and objectness or the scores its second."""
    origins = outputs[scores].origins
    return origins[1] if scores == box and len(origins) > 1 else origins[0]


def _graph_agrees(reading: Reading, outputs: list[Tensor]) -> bool:
    """Whether the graph leaves undone just what this reading would do."""
    if reading.finished:
        return True
    level = reading.levels[0]
    box, scores = (
        outputs[level.box.output].origins[0],
        _origin_of_scores(level.scores.output, level.box.output, outputs),
    )
    if not reading.on_grid:
        return box is not Origin.LAYER
    if box is Origin.FORMULA or (scores is Origin.FORMULA and level.scores.output == level.box.output):
        return False
    if reading.form is BoxForm.SQUARED:  # One sigmoid serves its box and scores alike.
        return (box is Origin.SIGMOID) == (scores is Origin.SIGMOID)
    if box is Origin.SIGMOID or (reading.form is BoxForm.EXPONENTIAL and scores is Origin.SIGMOID):
        return False

    # Only its origin tells Rockchip's sum of scores from an angle or objectness.
    fields = [field for each in reading.levels for field in (each.box, each.objectness, each.scores, each.extras)]
    used = {field.output for field in [*fields, reading.prototypes] if field}
    ignored = [output for number, output in enumerate(outputs) if number not in used]
    if any(output.origins[0] in (Origin.LAYER, Origin.SIGMOID) for output in ignored):
        return False
    return not any(
        outputs[field.output].origins[0] is Origin.FORMULA for field in (level.objectness, level.extras) if field
    )
