"""One object for each layout. It turns the shapes and dtypes of a model's outputs into a `Reading`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from nmsref.heads.outputs import INTEGERS, Block, Output, Role, Split, Widths, assign, describe, map_block, map_size
from nmsref.heads.reading import Angle, BoxForm, Field, Keypoints, Level, Reading, Step

if TYPE_CHECKING:
    from nmsref.heads.head import Head

RowLayout = Literal["yolov5", "yolov8", "yolov8-rows"]
"""Those that need no `Head`."""
LayoutName = Literal[RowLayout, "end2end", "boxes-scores", "yolov5-maps", "darknet-maps", "yolov8-maps", "yolox"]
SAY_THE_LAYOUT = (
    "say its layout: 'yolov8' for (batch, 4 + classes, boxes), 'yolov5' for (batch, boxes, 5 + classes), "
    "or 'yolov8-rows' for (batch, boxes, 4 + classes)"
)

Task = Literal["detect", "segment", "pose", "obb"]
TASKS: tuple[Task, ...] = get_args(Task)

COARSEST_SCORE_STEP = 0.5
"""With a larger quantisation step, at most one score between 0 and 1 can be written."""

FEWEST_COARSE_CELLS = 16
"""No model has a smaller input than 128 x 128, so fewer rows are not those of a whole grid."""

EXAMPLE_CHANNELS = 16
"""Bins, or prototypes, where their number does not matter."""

BOX, OBJECTNESS, SCORES, SUM, EXTRAS = Role
WITH_OBJECTNESS: Split = ((BOX, OBJECTNESS, SCORES, EXTRAS),)
WITHOUT_OBJECTNESS: Split = ((BOX, SCORES, EXTRAS),)


@dataclass(frozen=True)
class Layout:
    """Decoded rows, with 3 axes to an output. Subclasses find their levels elsewhere."""

    form: BoxForm
    splits: tuple[Split, ...]
    tasks: tuple[Task, ...] = TASKS
    channel_axis: int = 2
    finished: bool = False

    @property
    def has_objectness(self) -> bool:
        return any(OBJECTNESS in roles for roles in self.splits[0])

    @property
    def has_anchors(self) -> bool:
        return self.form in (BoxForm.SQUARED, BoxForm.EXPONENTIAL)

    @property
    def on_grid(self) -> bool:
        return isinstance(self, Maps)

    @property
    def usual_logits(self) -> tuple[bool, ...]:
        """What `logits=None` can come to: True for maps, and False for rows."""
        return (self.on_grid,)

    @property
    def channels_first(self) -> bool:
        return self.channel_axis == 1

    @property
    def first_class_column(self) -> int:
        return 5 if self.has_objectness else 4

    @property
    def decoded(self) -> RowLayout:
        """The layout of this one's rows once they are decoded."""
        return "yolov5" if self.has_objectness else "yolov8-rows"

    def as_rows(self, prediction: Any) -> Any:
        """A view of a prediction, or of one image of it, whose last axes are rows and columns; and its own inverse."""
        return prediction.swapaxes(-1, -2) if self.channels_first else prediction

    def size(self, shape: Sequence[int], nm: int) -> tuple[int, int]:
        """The number of rows and of classes in a prediction, or one image of it, of this shape."""
        rows, columns = (shape[-1], shape[-2]) if self.channels_first else (shape[-2], shape[-1])
        return rows, columns - self.first_class_column - nm

    def read_prediction(self, shape: Sequence[int], nm: int, corners: bool, rotated: bool) -> Reading:
        """The `Reading` of one array of decoded rows in floating point, whose shape is already checked."""
        _, class_count = self.size(shape, nm)
        widths = {BOX: 4, OBJECTNESS: 1, SCORES: class_count, EXTRAS: nm}
        levels = self._rows([Output(0, tuple(shape), "float32", 1.0, 0)], widths)
        form, angle = BoxForm.CORNERS if corners else BoxForm.CENTRE, Angle.RADIANS if rotated else None
        return Reading(shape[0], class_count, form, levels, angle=angle)

    def read(self, head: Head, shapes: Sequence[Sequence[int]], dtypes: Sequence[str]) -> Reading:
        outputs = describe(head, shapes, dtypes)
        try:
            return self._read(head, outputs)
        except ValueError as error:
            given = ", ".join(str(output.shape) for output in outputs)
            raise ValueError(f"outputs of shape {given} do not fit layout {head.layout!r}: {error}") from None

    def _read(self, head: Head, outputs: list[Output]) -> Reading:
        if any(len(output.shape) < 3 for output in outputs):
            raise ValueError("each needs at least 3 axes, batch first; add a missing batch axis with output[None]")
        if len({output.shape[0] for output in outputs}) > 1:
            raise ValueError("their first axes, the batch, differ")
        if self.on_grid and any(output.dtype == "float64" for output in outputs):
            raise ValueError("it is decoded from float32 or less; convert the float64 outputs to float32")

        prototypes, prototype_size = None, (0, 0)
        if head.task == "segment":
            prototypes, prototype_size = self._prototypes(head, outputs)
            outputs = [output for output in outputs if output.number != prototypes.output]
        levels = self._levels(head, outputs, self._widths(head, prototypes.channels if prototypes else 0))

        logits = len(outputs[0].shape) > 3 if head.logits is None else head.logits
        _check_quantised_scores(head, outputs, levels, logits)
        height, width = head.input_size
        rotated = head.task == "obb"
        return Reading(
            images=outputs[0].shape[0],
            class_count=head.num_classes,
            form=BoxForm.CENTRE if rotated and self.form is BoxForm.CORNERS else self.form,
            levels=levels,
            logits=logits,
            unit=(float(width), float(height)) if head.coordinates == "unit" else (1.0, 1.0),
            finished=self.finished,
            keypoints=self._keypoints(head.keypoint_shape, levels[0], logits) if head.keypoint_shape else None,
            prototypes=prototypes,
            prototype_size=prototype_size,
            angle=self._angle(levels[0]) if rotated else None,
        )

    def example_shapes(self, head: Head) -> list[tuple[int, ...]]:
        """Outputs that fit the head, with a batch of one. The model's own may be split or sized otherwise."""
        widths = {BOX: 4 * EXAMPLE_CHANNELS, **self._widths(head, EXAMPLE_CHANNELS * (head.task == "segment"))}
        channels = [total for roles in self.splits[0] if (total := sum(widths[role] for role in roles))]
        shapes = self._example_levels(head, channels)
        if head.task == "segment":
            shapes.append(_map_shape(head, EXAMPLE_CHANNELS, head.input_size))
        return shapes

    def _example_levels(self, head: Head, channels: list[int]) -> list[tuple[int, ...]]:
        rows = sum(height * width for height, width in _grids(head).values())
        return [(1, each, rows) if self.channels_first else (1, rows, each) for each in channels]

    def _widths(self, head: Head, prototypes: int) -> Widths:
        extras = prototypes
        if head.keypoint_shape is not None:
            extras = math.prod(head.keypoint_shape)
        elif head.task == "obb":
            extras = 1
        widths = {OBJECTNESS: 1, SCORES: 2 if self.finished else head.num_classes, SUM: 1, EXTRAS: extras}
        return widths if self.form is BoxForm.SIDES else widths | {BOX: 4}

    def _prototypes(self, head: Head, outputs: list[Output]) -> tuple[Field, tuple[int, int]]:
        found = [output for output in outputs if self._may_be_prototypes(head, output)]
        if len(found) != 1 or len(outputs) == 1:
            raise ValueError(
                "task='segment' needs exactly one more output, of 4 axes and a size of its own, for the prototypes; "
                "check outputs, task, input_size, strides and channels_last"
            )
        block, (rows, columns) = map_block(found[0], head.channels_last), map_size(found[0], head.channels_last)
        height, width = head.input_size
        if 0 in (block.channels, rows, columns) or abs(rows * width - columns * height) >= max(height, width):
            raise ValueError(
                f"{block.channels} prototypes of {rows} x {columns} do not cover an input of {height} x {width}; "
                "check input_size and channels_last"
            )
        return block.field(0, block.channels), (rows, columns)

    def _may_be_prototypes(self, head: Head, output: Output) -> bool:
        return len(output.shape) == 4

    def _levels(self, head: Head, outputs: list[Output], widths: Widths) -> tuple[Level, ...]:
        if any(len(output.shape) != 3 for output in outputs):
            raise ValueError("its rows have 3 axes; for maps choose another layout, and for prototypes task='segment'")
        return self._rows(outputs, widths)

    def _rows(self, outputs: list[Output], widths: Widths) -> tuple[Level, ...]:
        row_axis = 3 - self.channel_axis
        blocks = [Block(each, each.shape[self.channel_axis], self.channel_axis, Step(row_axis, 1)) for each in outputs]
        fields = assign(blocks, self.splits, widths)
        if len({output.shape[row_axis] for output in outputs}) > 1:
            raise ValueError("they differ in their number of rows")
        return (_level(1, outputs[0].shape[row_axis], fields),)

    def _keypoints(self, shape: tuple[int, int], level: Level, logits: bool) -> Keypoints:
        return Keypoints(*shape)

    def _angle(self, level: Level) -> Angle:
        return Angle.RADIANS


class Maps(Layout):
    """One or more maps for each stride. A map's size tells its stride."""

    def _may_be_prototypes(self, head: Head, output: Output) -> bool:
        return len(output.shape) == 4 and map_size(output, head.channels_last) not in _grids(head).values()

    def _example_levels(self, head: Head, channels: list[int]) -> list[tuple[int, ...]]:
        anchors = dict(zip(head.strides, map(len, head.anchors or ()), strict=False))
        grids = _grids(head).items()
        return [_map_shape(head, anchors.get(stride, 1) * each, grid) for stride, grid in grids for each in channels]

    def _levels(self, head: Head, outputs: list[Output], widths: Widths) -> tuple[Level, ...]:
        if any(len(output.shape) not in (4, 5) for output in outputs):
            raise ValueError("its maps have 4 axes, or 5 with one for anchors; for rows choose another layout")
        grids = _grids(head)
        sizes = [map_size(output, head.channels_last) for output in outputs]
        if set(sizes) != set(grids.values()):
            if {map_size(output, not head.channels_last) for output in outputs} == set(grids.values()):
                raise ValueError(f"they would with channels_last={not head.channels_last}")
            raise ValueError(
                f"the maps should be of (height, width) {', '.join(map(str, grids.values()))}, but are "
                f"{', '.join(map(str, dict.fromkeys(sizes)))}; check input_size, strides, channels_last and task"
            )

        levels = []
        for stride, grid in grids.items():
            place = head.strides.index(stride)
            anchors = head.anchors[place] if head.anchors else ((1.0, 1.0),)
            xy_scale = head.xy_scale[place] if isinstance(head.xy_scale, tuple) else head.xy_scale
            maps = [output for output, size in zip(outputs, sizes, strict=True) if size == grid]
            fields = assign([map_block(each, head.channels_last, len(anchors)) for each in maps], self.splits, widths)
            levels.append(_level(*grid, fields)._replace(stride=stride, anchors=anchors, xy_scale=xy_scale))
        if len({level.box.channels for level in levels}) > 1:
            raise ValueError("the strides differ in their number of box channels")
        return tuple(levels)


class AnchorMaps(Maps):
    def _keypoints(self, shape: tuple[int, int], level: Level, logits: bool) -> Keypoints:
        return Keypoints(*shape, gain=2.0, shift=-0.5, logits=logits)


class SideMaps(Maps):
    """YOLO26 is known by having one bin. Its keypoints and angles are not those of YOLOv8 and YOLO11."""

    def _keypoints(self, shape: tuple[int, int], level: Level, logits: bool) -> Keypoints:
        if level.box.channels == 4:
            return Keypoints(*shape, gain=1.0, shift=0.5, logits=logits)
        return Keypoints(*shape, gain=2.0, shift=0.0, logits=logits)

    def _angle(self, level: Level) -> Angle:
        return Angle.RADIANS if level.box.channels == 4 else Angle.HALF_TURNS


class MapsOrRows(Maps):
    """Maps, or the same cells as the rows of one output, by rising stride."""

    @property
    def usual_logits(self) -> tuple[bool, ...]:
        return False, True

    def _levels(self, head: Head, outputs: list[Output], widths: Widths) -> tuple[Level, ...]:
        if len(outputs) > 1 or len(outputs[0].shape) != 3:
            return super()._levels(head, outputs, widths)
        [output], levels, first = outputs, [], 0
        for stride, (height, width) in _grids(head).items():
            block = Block(output, output.shape[2], 2, x=Step(1, 1), y=Step(1, width), first_x=first)
            levels.append(_level(height, width, assign([block], self.splits[:1], widths))._replace(stride=stride))
            first += height * width
        if first != output.shape[1]:
            raise ValueError(f"there should be {first} rows, one for each cell; check input_size and strides")
        return tuple(levels)


def cell_count(input_size: Sequence[int], strides: Sequence[int]) -> int:
    """In the maps of all these strides."""
    return sum(math.prod(math.ceil(side / stride) for side in input_size) for stride in strides)


def _grids(head: Head) -> dict[int, tuple[int, int]]:
    """The height and width of each stride's map, by rising stride."""
    height, width = head.input_size
    grids = {stride: (math.ceil(height / stride), math.ceil(width / stride)) for stride in sorted(head.strides)}
    if len(set(grids.values())) < len(grids):
        raise ValueError("two strides give maps of one size; check input_size and strides")
    return grids


def _map_shape(head: Head, channels: int, size: tuple[int, int]) -> tuple[int, ...]:
    return (1, *size, channels) if head.channels_last else (1, channels, *size)


def _level(height: int, width: int, fields: dict[Role, Field]) -> Level:
    return Level(height, width, fields[BOX], fields.get(OBJECTNESS), fields[SCORES], fields.get(EXTRAS))


def _check_quantised_scores(head: Head, outputs: list[Output], levels: tuple[Level, ...], logits: bool) -> None:
    """The range of an output's codes can show that it does not hold what the Head says."""
    with_scores = {field.output for level in levels for field in (level.objectness, level.scores) if field}
    for output in outputs:
        if output.number not in with_scores or output.dtype not in INTEGERS:
            continue
        if not logits and output.scale > COARSEST_SCORE_STEP:
            raise ValueError(
                f"with a scale of {output.scale:g}, output {output.number} cannot hold scores between 0 and 1; check "
                "scale and logits, or export the model with boxes and scores apart, or in unit coordinates"
            )
        if logits and head.logits is None and output.zero_point == np.iinfo(output.dtype).min:
            raise ValueError(
                f"with a zero_point of {output.zero_point}, output {output.number} has no value below 0, as logits "
                "would; check zero_point, and set logits=False if the model applies the sigmoid, or else logits=True"
            )


LAYOUTS: dict[str, Layout] = {
    "yolov5": Layout(BoxForm.CENTRE, (WITH_OBJECTNESS,)),
    "yolov8": Layout(BoxForm.CENTRE, (WITHOUT_OBJECTNESS,), channel_axis=1),
    "yolov8-rows": Layout(BoxForm.CENTRE, (WITHOUT_OBJECTNESS,)),
    "end2end": Layout(BoxForm.CORNERS, (WITHOUT_OBJECTNESS,), finished=True),
    "boxes-scores": Layout(BoxForm.CORNERS, (((BOX,), (SCORES,), (EXTRAS,)),), ("detect", "segment", "pose")),
    "yolov5-maps": AnchorMaps(
        BoxForm.SQUARED, (WITH_OBJECTNESS, ((BOX, OBJECTNESS, SCORES), (EXTRAS,))), ("detect", "segment", "pose")
    ),
    "darknet-maps": Maps(BoxForm.EXPONENTIAL, (WITH_OBJECTNESS,), ("detect",)),
    "yolov8-maps": SideMaps(
        BoxForm.SIDES, (WITHOUT_OBJECTNESS, ((BOX,), (SCORES,), (EXTRAS,)), ((BOX,), (SCORES,), (SUM,), (EXTRAS,)))
    ),
    "yolox": MapsOrRows(BoxForm.OFFSETS, (WITH_OBJECTNESS, ((BOX,), (OBJECTNESS,), (SCORES,))), ("detect",)),
}


def other_input_size(head: Head, reading: Reading) -> str | None:
    """An error's text, if there is a decoded row for each cell of some input that is not the Head's."""
    layout = LAYOUTS[head.layout]
    if layout.on_grid or layout.finished:
        return None
    height, width = head.input_size
    cells = cell_count(head.input_size, head.strides)
    anchors = (1, 2, 3, 4) if reading.has_objectness else (1,)
    if reading.rows in [cells * count for count in anchors]:
        return None
    # Sides are multiples of the largest stride, and each of its cells has the same number of finer ones under it.
    coarse_cells, spare = divmod(reading.rows, sum((max(head.strides) // stride) ** 2 for stride in head.strides))
    if spare or coarse_cells < FEWEST_COARSE_CELLS or len(head.strides) == 1:
        return None
    return (
        f"{reading.rows} rows come from an input of another size than {height} x {width}, which has {cells} cells, "
        f"each with {'1 to 4 rows' if reading.has_objectness else 'one row'} in layout {head.layout!r}; set the Head's "
        "input_size to the (height, width) that the model was given, and check layout and strides"
    )
