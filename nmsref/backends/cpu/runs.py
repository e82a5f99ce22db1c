"""Dividing a head into runs (see sources.py), and linking for each the code that fits its type and order in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nmsref import arrays
from nmsref.backends.cpu import decode, offers, scores, sieves
from nmsref.backends.cpu.simd.lanes import WIDTH
from nmsref.backends.cpu.sources import FIELD, RUN, fetch, fetch_lanes, link_fetch
from nmsref.heads.reading import Angle, BoxForm, Field, Keypoints, Level, Reading
from nmsref.options import Options

ROWS_AT_ONCE, OFFERS_AT_ONCE = 256, 1 << 14
"""After the sieve, rows are taken no more than so many at a time, and never fewer than fill a vector."""

NO_FIELD = np.zeros((), FIELD).item()


class Placed(NamedTuple):
    """A field in an output of known type and strides. All is counted in items."""

    field: Field
    encoding: str
    lowest: int
    """In bytes, from the output's first item."""
    length: int
    start: int
    image_step: int
    anchor_step: int
    y_step: int
    x_step: int
    channel_step: int

    def record(self, anchor: int = 0, y: int = 0, first_row: int = 0, in_lanes: bool = False) -> tuple[Any, ...]:
        """As `FIELD`, for a run whose first row is at this anchor and y."""
        first = self.start + anchor * self.anchor_step + y * self.y_step - first_row * self.x_step
        where = self.field.output, self.lowest, self.length, first, self.image_step, self.x_step, self.channel_step
        fetchers = link_fetch(fetch, self.encoding), link_fetch(fetch_lanes, self.encoding) if in_lanes else 0
        return *where, self.field.channels, *fetchers, self.field.scale, self.field.zero_point


def place(field: Field, outputs: Sequence[np.ndarray]) -> Placed:
    output = outputs[field.output]
    strides = tuple(stride // output.itemsize for stride in output.strides)
    reaches = [stride * (size - 1) for stride, size in zip(strides, output.shape, strict=True)]
    lowest = sum(reach for reach in reaches if reach < 0) if output.size else 0
    length = sum(map(abs, reaches)) + 1 if output.size else 0
    where = lowest * output.itemsize, length, field.offset(strides) - lowest
    return Placed(field, arrays.dtype_name(output), *where, *field.steps(strides))


def describe_runs(
    outputs: Sequence[np.ndarray], reading: Reading, options: Options, precision: str, first_row: int = 0
) -> np.ndarray:
    """An array of `RUN`, for outputs of these dtypes and strides. It compiles what they need."""
    offers_per_row = reading.class_count if options.multi_label and not reading.finished else 1
    keypoints = reading.keypoints or Keypoints(0, 0)
    of_head = {
        "decode": decode.link_decoder(_decoder(reading), precision),
        "decode_extras": decode.link_decoder(decode.decode_extras, precision) if reading.extra_count else 0,
        "squash": scores.link_squash(precision) if reading.logits else 0,
        "rows_at_once": min(max(OFFERS_AT_ONCE // offers_per_row, WIDTH), ROWS_AT_ONCE),
        "offers_per_row": offers_per_row,
        "note_space": offers.note_space(reading.class_count),
        "decodes_once": offers_per_row > 1 and reading.on_grid,
        "conf_thres": options.conf_thres,
        "unit_x": reading.unit[0],
        "unit_y": reading.unit[1],
        "keypoint_gain": keypoints.gain,
        "keypoint_shift": keypoints.shift,
        "keypoint_size": keypoints.size,
        "keypoint_logits": keypoints.logits,
        "form": reading.form,
        "logits": reading.logits,
        "rotated": reading.angle is not None,
        "half_turns": reading.angle is Angle.HALF_TURNS,
        "weighted_extras": options.weighted_extras and reading.has_objectness,
    }
    runs: list[dict[str, Any]] = []
    for level in reading.levels:
        runs += (of_head | run for run in _runs_of_level(outputs, level, first_row, reading, options))
        first_row += level.rows
    return np.array([tuple(map(run.__getitem__, RUN.names or ())) for run in runs], RUN)


def _runs_of_level(
    outputs: Sequence[np.ndarray], level: Level, first_row: int, reading: Reading, options: Options
) -> Iterator[dict[str, Any]]:
    fields = {"box": level.box, "objectness": level.objectness, "scores": level.scores, "extras": level.extras}
    placed = {name: place(field, outputs) for name, field in fields.items() if field}
    sieved, scored = placed.get("objectness", placed["scores"]), placed["scores"]
    sieve = _sieve(sieved, reading.finished)
    of_level = dict.fromkeys(fields, NO_FIELD) | {
        "sieve": sieves.link_sieve(sieve, sieved.encoding),
        "offer": offers.link_offer(_offer(scored, reading, options.multi_label), scored.encoding),
        "score": scores.link_scorer(_scorer(reading), scored.encoding),
        "is_marked": sieve is sieves.sieve_planes and sieved is scored,
        "width": level.width,
        "stride": level.stride,
        "xy_scale": level.xy_scale,
    }
    in_lanes = () if not reading.on_grid else ("box",) if reading.angle is None else ("box", "extras")
    # Maps whose lines are padded, as some accelerators leave them, have a run for each line.
    is_unbroken = all(each.y_step == level.width * each.x_step for each in placed.values())
    lines = level.height if is_unbroken else 1
    for anchor, (anchor_width, anchor_height) in enumerate(level.anchors):
        for y in range(0, level.height, lines):
            yield {
                **of_level,
                **{name: each.record(anchor, y, first_row, name in in_lanes) for name, each in placed.items()},
                "first_row": first_row,
                "rows": lines * level.width,
                "first_cell": y * level.width,
                "anchor_width": anchor_width,
                "anchor_height": anchor_height,
            }
            first_row += lines * level.width


def _sieve(sieved: Placed, finished: bool) -> Callable[..., int]:
    if sieved.x_step == 1 and not finished:
        return sieves.sieve_planes
    if sieved.field.channels == 1 or finished:
        return sieves.sieve_column
    return sieves.sieve_rows if sieved.channel_step == 1 else sieves.sieve_nothing


def _offer(scored: Placed, reading: Reading, multi_label: bool) -> Callable[..., int]:
    if reading.class_count == 1 or reading.finished:
        return offers.offer_first_channel
    if scored.x_step == 1 and scored.channel_step > 0:
        return offers.offer_all_of_planes if multi_label else offers.offer_best_of_planes
    if scored.channel_step == 1 and reading.class_count >= WIDTH:
        return offers.offer_all_of_rows if multi_label else offers.offer_best_of_rows
    return offers.offer_each


def _scorer(reading: Reading) -> Callable[..., int]:
    if reading.finished:
        return scores.score_finished
    return scores.score_logits if reading.logits else scores.score_values


def _decoder(reading: Reading) -> Callable[..., int]:
    if not reading.on_grid:
        return decode.decode_rows
    if reading.form is not BoxForm.SIDES:
        return decode.decode_centres
    return decode.decode_sides if reading.angle is None else decode.decode_turned_sides
