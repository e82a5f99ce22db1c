"""Refusing a head that is being read as something that it is not. docs/heads.md lists the signs.

A wrong layout, a missing `nm` or a missing sigmoid would otherwise give garbage, or nothing. A call pays for one or
two values. Only if those look odd is more of the head read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from nmsref import arrays
from nmsref.errors import MisreadError
from nmsref.heads.layouts import SAY_THE_LAYOUT
from nmsref.heads.reading import BoxForm, Field, Level, Reading

SCORE_SLACK = 0.05
"""Quantisation may put a probability this far outside 0..1."""
HIGHEST_SCORE = 1 + SCORE_SLACK

CELLS_PER_COARSE_CELL = (21, 85)
"""With three strides a head has 16 + 4 + 1 rows for each cell of its coarsest map, and with four, 85."""
FEWEST_GRID_ROWS = 21 * 7 * 7
"""Those of a 224-pixel input. A smaller number may well be a number of classes."""
COCO_CLASSES = 80

SAMPLED_ROWS = 32
USUAL_OFFSET, LARGEST_UNDECODED = 1.5, 6.0
"""Offsets from a cell are seldom over the first. Neither they nor logarithms of sizes are over the second."""
USUAL_UNIT_SIZE, LARGEST_UNIT_SIZE = 0.3, 1.5
BACKGROUND_SCORE, CLEAR_SCORE = 0.01, 0.25
FINISHED_ROW_COUNTS = range(50, 3001, 50)
"""The caps that end-to-end models are exported with."""
MANY_ROWS = 10
"""This many rows do not all look like corners by chance."""

NOTHING_KEPT = -1
"""In place of the best detection's row."""

_END_TO_END = (
    "these look like the finished rows of an end-to-end model (corners, score, class); read them with a "
    "Postprocessor whose Head has layout='end2end'"
)


def refuse(problem: str) -> NoReturn:
    raise MisreadError(f"{problem}. If it is meant so, pass check_head=False")


def check_shape(shape: Sequence[int], reading: Reading, layout: str, layout_stated: bool) -> None:
    """For a prediction with no `Head`, where any shape fits any layout."""
    rows, columns = reading.rows, shape[reading.levels[0].box.channel.axis]
    coco_columns = 4 + COCO_CLASSES + reading.extra_count
    subject = f"in layout {layout!r}, a prediction of shape {tuple(shape)} has {rows} boxes of {reading.class_count}"

    if rows == 6 and columns in FINISHED_ROW_COUNTS:
        refuse(f"{subject} classes; {_END_TO_END}")
    if reading.class_count > rows and _is_grid(columns) and not _is_grid(rows):
        refuse(f"{subject} classes, so its axes look swapped; {SAY_THE_LAYOUT}")
    if not layout_stated and rows == coco_columns and columns > rows and _is_anchor_free(columns):
        refuse(f"{subject} classes, but looks channel-first; {SAY_THE_LAYOUT}")
    if not layout_stated and columns == coco_columns and _is_anchor_free(rows):
        refuse(f"{subject} classes, but looks like one of 80 with no objectness; {SAY_THE_LAYOUT}")
    if columns == coco_columns + 1 and not reading.has_objectness and _has_three_anchors(rows):
        refuse(f"{subject} classes, but looks like one of 80 with an objectness; {SAY_THE_LAYOUT}")


def look_like_probabilities(first_scores: np.ndarray) -> bool:
    """For the objectness, or the first class's score, in several rows. On background, logits are far below 0."""
    return bool(first_scores.size >= MANY_ROWS and 0 <= first_scores.min() < first_scores.max() <= 1)


def refuse_score(score: float | None, has_head: bool) -> NoReturn:
    """For a best score above `HIGHEST_SCORE`, whose value may not be at hand."""
    causes = (
        "check task, num_classes, layout, scale and zero_point; or if the scores are logits, give the Head logits=True"
    )
    if not has_head:
        causes = (
            "if masks, keypoints or an angle follow the class scores, give their number as nm=; if the scores are "
            "logits, use a Postprocessor whose Head has logits=True; if rows are corners, score and class, one with "
            "layout='end2end'; or else check layout="
        )
    refuse(f"the best score is {'above 1' if score is None else f'{score:.4g}'}, which is no probability: {causes}")


def refuse_class(class_count: int) -> NoReturn:
    """Rule 26, which `check_head` does not turn off."""
    raise ValueError(
        f"an 'end2end' row has a class which is not a whole number from 0 to {class_count - 1}: "
        "check layout and num_classes, and scale and zero_point if the output is quantised"
    )


class Guard:
    """Looks at the values of each image.

    `stated` says whether the caller gave what could be left to a default: a Head's `logits`, or else the `layout`.
    """

    def __init__(self, reading: Reading, has_head: bool, stated: bool) -> None:
        self.has_head, self.stated = has_head, stated
        self.has_detected = False
        self._reading, self._level = reading, reading.levels[0]
        self._first_score = first = self._level.objectness or self._level.scores
        self._looks: list[Callable[[Guard, Sequence[Any], int, float, int], None]] = []
        self._probe: tuple[int, tuple[int, ...], float, float] | None = None
        """An output and an index in its images; and the raw numbers between which that one is odd."""
        if not reading.rows or (reading.finished and not reading.logits):  # Finished rows may be padded with anything.
            return

        odd_scores = (0.0, 1.0) if reading.logits else (-math.inf, -SCORE_SLACK)
        low, high = (score / first.scale + first.zero_point for score in odd_scores)
        self._probe = first.output, first.start[1:], low, high
        if reading.form is not BoxForm.CENTRE or reading.finished:
            return
        if reading.has_objectness and _is_anchor_free(reading.rows):
            self._looks.append(Guard._for_undecoded_boxes)
            if not (has_head or stated) or reading.class_count == COCO_CLASSES - 1:
                self._looks.append(Guard._for_missing_objectness)
        has_six_columns = reading.has_objectness + reading.class_count >= 2 and self._level.box.channel.axis == 2
        if reading.rows in FINISHED_ROW_COUNTS and not _is_grid(reading.rows) and has_six_columns:
            self._looks.append(Guard._for_finished_rows)

    def check(self, outputs: Sequence[Any], image: int, best_score: float, best_row: int) -> None:
        """Raise `MisreadError` if this image looks misread. With no detection, `best_row` is `NOTHING_KEPT`."""
        if self._probe:
            output, index, low, high = self._probe
            if low <= arrays.item(outputs[output], (image, *index)) <= high:
                self._check_range(outputs, image)
        for look in self._looks:
            look(self, outputs, image, best_score, best_row)
        if HIGHEST_SCORE < best_score < math.inf:
            refuse_score(best_score, self.has_head)

    def check_all(self, outputs: Sequence[Any], scores: Sequence[Any], rows: Sequence[Any]) -> None:
        """`check` on a batch in any framework, given the scores and the rows of each image's detections.

        Reading a device from the host is slow. There it looks at one image, and only until something is detected.
        """
        bests = [(float(s[0]), int(r[0])) if len(r) else (0.0, NOTHING_KEPT) for s, r in zip(scores, rows, strict=True)]
        if arrays.device(outputs[0]) == "cpu":
            on_host = list(map(arrays.on_host, outputs))
            for image, best in enumerate(bests):
                self.check(on_host, image, *best)
        elif bests:
            image = bests.index(max(bests))
            if not self.has_detected or bests[image][0] > HIGHEST_SCORE:
                self.check(outputs, image, *bests[image])
            self.has_detected |= bests[image][1] != NOTHING_KEPT

    def _check_range(self, outputs: Sequence[Any], image: int) -> None:
        scores = _sample(outputs, image, self._level, self._first_score)
        if self._reading.logits and self.stated:
            if self._reading.rows >= MANY_ROWS and look_like_probabilities(scores[:, 0]):
                refuse("the scores are between 0 and 1, so they are no logits: leave out logits=True, and check layout")
        elif self._reading.logits:
            if scores.min() >= 0 and 0 < scores.max() <= 1:
                refuse(
                    "the scores are between 0 and 1, but those of maps are taken for logits: if the model applies the "
                    "sigmoid, give the Head logits=False"
                )
        elif np.mean(scores < -SCORE_SLACK) > 0.5:
            cure = "give the Head" if self.has_head else "use a Postprocessor whose Head has"
            refuse(
                f"most scores are below 0, down to {np.nanmin(scores):.4g}: if they are logits, {cure} "
                f"logits=True; or else check {'layout, scale and zero_point' if self.has_head else 'layout='}"
            )

    def _for_undecoded_boxes(self, outputs: Sequence[Any], image: int, best_score: float, best_row: int) -> None:
        box = self._level.box
        if not 0 <= best_row < self._reading.rows or abs(_first(outputs, image, box, best_row)) >= LARGEST_UNDECODED:
            return
        boxes = _sample(outputs, image, self._level, box, best_row)
        if np.median(boxes[:, 2:]) > USUAL_UNIT_SIZE:  # That is odd enough to read them all.
            boxes = _read(outputs, image, box, np.append(np.arange(self._reading.rows), best_row), box.channels)
        is_small = np.abs(boxes).max(axis=1) < LARGEST_UNDECODED
        is_unit = (boxes[:, 2:] >= 0) & (boxes[:, 2:] <= LARGEST_UNIT_SIZE)
        is_in_a_cell = np.median(boxes) != 0 or np.abs(boxes[-1, :2]).max() < USUAL_OFFSET  # Zeros tell nothing.
        if is_small[-1] and is_in_a_cell and is_small.mean() > 0.9 and not is_unit.all():
            refuse(
                "the boxes are neither in pixels nor from 0 to 1, so they look undecoded; read them with a "
                "Postprocessor whose Head has layout='yolox'"
            )

    def _for_missing_objectness(self, outputs: Sequence[Any], image: int, best_score: float, best_row: int) -> None:
        """Beside an objectness, class scores are high even on background. Without one, they are low."""
        level = self._level
        if best_score > CLEAR_SCORE or _first(outputs, image, level.scores) > BACKGROUND_SCORE:
            return
        if np.median(_sample(outputs, image, level, level.scores).max(axis=1)) > BACKGROUND_SCORE:
            return
        table = arrays.to_numpy(outputs[0][image, :, 4 : 5 + self._reading.class_count])
        if np.fmax.reduce(table, axis=None) > CLEAR_SCORE:
            both = np.minimum(table[:, 0], table[:, 1:].max(axis=1))
            if not (both > CLEAR_SCORE).any():
                refuse(f"column 4 looks like a class score, and not like an objectness; {SAY_THE_LAYOUT}")

    def _for_finished_rows(self, outputs: Sequence[Any], image: int, best_score: float, best_row: int) -> None:
        box = self._level.box
        if not float(_first(outputs, image, box, channel=5)).is_integer():
            return
        table = _read(outputs, image, box, np.arange(self._reading.rows), 6)
        scored = table[table[:, 4] > 0]
        if not ((table[:, 5] == table[:, 5].round()).all() and (scored[:, 2:4] >= scored[:, :2]).all()):
            return
        is_padded = 0 < len(scored) < len(table)
        could_be_either = is_padded and not self.has_head and not self.stated and self._reading.class_count == 1
        if could_be_either or len(np.unique(scored, axis=0)) >= MANY_ROWS:
            refuse(_END_TO_END)


def _is_grid(rows: int) -> bool:
    return rows >= FEWEST_GRID_ROWS and any(rows % cells == 0 for cells in CELLS_PER_COARSE_CELL)


def _is_anchor_free(rows: int) -> bool:
    """Whether there could be one row for each cell of three strides. Three anchors on a square input are likelier."""
    coarse_cells, spare = divmod(rows, CELLS_PER_COARSE_CELL[0])
    return not spare and coarse_cells >= 4 and not _has_three_anchors(rows)


def _has_three_anchors(rows: int) -> bool:
    """Whether these are the rows of a square input of over 320 pixels."""
    side = math.isqrt(rows // (3 * CELLS_PER_COARSE_CELL[0]))
    return side > 10 and rows == 3 * CELLS_PER_COARSE_CELL[0] * side * side


def _first(outputs: Sequence[Any], image: int, field: Field, x: int = 0, channel: int = 0) -> float:
    """One value of a level's first line of rows."""
    index: Sequence[int] = field.start
    if image or x or channel:
        index = [image, *index[1:]]
        index[field.x.axis] += x
        index[field.channel.axis] += channel
    return (arrays.item(outputs[field.output], tuple(index)) - field.zero_point) * field.scale


def _sample(outputs: Sequence[Any], image: int, level: Level, field: Field, *more_rows: int) -> np.ndarray:
    """The field's values, (rows, channels), in some rows that are spread over the level's first anchor."""
    cells = np.linspace(0, level.height * level.width - 1, SAMPLED_ROWS).astype(np.int64)
    y, x = np.divmod(np.append(cells, more_rows).astype(np.int64), level.width)
    return _read(outputs, image, field, x, field.channels, y)


def _read(outputs: Sequence[Any], image: int, field: Field, x: np.ndarray, channels: int, y: Any = 0) -> np.ndarray:
    index: list[Any] = [image, *field.start[1:]]
    for step, places in (field.y, np.reshape(y, (-1, 1))), (field.x, x[:, None]), (field.channel, np.arange(channels)):
        if step.count:
            index[step.axis] = index[step.axis] + places * step.count
    stored = arrays.to_numpy(outputs[field.output][tuple(index)])
    return (stored.astype(np.float64) - field.zero_point) * field.scale
