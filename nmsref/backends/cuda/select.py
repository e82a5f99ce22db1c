"""Rules 2 to 7: one thread per row appends a key for each of its candidates, and decodes its box only if it has one.

Candidates that find no room are still counted.
"""

from functools import cache
from typing import Any

import numpy as np

from nmsref.backends.cuda.decode import as_score, decoded_corners, given_corners
from nmsref.backends.cuda.job import (
    BAD_CLASSES,
    BY_ROW,
    FOUND,
    HIGH_SCORES,
    Job,
    add_to_counter,
    lowest_bit,
    make_key,
    put_box,
    set_counter,
)
from nmsref.backends.cuda.kernel import Kernel, kernel
from nmsref.backends.cuda.source import (
    FIRST_ROW,
    MIXED,
    OBJECTNESS,
    ROWS,
    SCORES,
    Cell,
    Channels,
    cell_in_level,
    channels,
    level_word,
    read,
)
from nmsref.backends.cuda.target import (
    CLASSES_AT_ONCE,
    LIGHT_THREADS,
    at,
    cuda,
    device,
    float32,
    int64,
    own_block,
    own_image,
    own_share,
    own_thread,
    steps,
    uint32,
)
from nmsref.backends.overlap import mul


@device
def _own_row() -> int:
    return own_block() * LIGHT_THREADS + own_thread()


@device
def _put_key(job: Job, image: int, slot: int, score: Any, index: int) -> None:
    if job.settings.highest_score < score < float32(np.inf):
        set_counter(job, image, HIGH_SCORES, 1)
    if slot < job.key_room:
        job.keys[image * job.key_room + slot] = make_key(score, index)


@device
def _class_allows(job: Job, cls: int, score: Any) -> bool:
    """Rules 7 and 16: a class that is not wanted has an infinite threshold."""
    return not job.settings.has_thresholds or score > job.thresholds[cls]


@device
def _scan(job: Job, scores: Channels, first: int, weight: Any, logits: bool) -> tuple[int, bool]:
    """For the next classes, a bit for each that may pass, and whether a score is NaN. No logit is decoded for this."""
    floor = job.settings.least_logit if logits else job.settings.conf_thres
    factor, count = float32(1) if logits else weight, np.int32(min(scores.size - first, CLASSES_AT_ONCE))
    hits, broken = uint32(0), False
    for lane in steps(CLASSES_AT_ONCE):  # Unrolled and free of branches, so that the loads overlap.
        value = mul(read(scores, first + lane if lane < count else first), factor)
        hits = uint32(hits | uint32(value > floor) << uint32(lane))
        broken |= value != value
    return int64(hits) & ((1 << int64(count)) - 1), broken


@device
def _select_row(job: Job, cell: Cell, row: int, encoding: int, logits: bool) -> bool:
    """Append the row's candidates -> whether there are any."""
    conf_thres, image, index = job.settings.conf_thres, cell.image, row * job.settings.class_count
    objectness, scores = channels(job, cell, OBJECTNESS, encoding), channels(job, cell, SCORES, encoding)
    weight = float32(1)
    if objectness.size:
        weight = read(objectness, 0)
        if logits and not weight > job.settings.least_logit:
            return False
        weight = as_score(weight, logits)
        if not weight > conf_thres:
            return False

    best, winner, broken, appended = conf_thres, int64(-1), False, False
    for first in steps(0, scores.size, CLASSES_AT_ONCE):
        hits, has_nan = _scan(job, scores, first, weight, logits)
        broken |= has_nan
        passing = int64(0)
        while hits:
            cls = first + lowest_bit(hits)
            score = mul(as_score(read(scores, cls), logits), weight)
            if score > best:
                best, winner = score, cls
            if job.settings.multi_label and score > conf_thres and _class_allows(job, cls, score):
                passing |= hits & -hits
            hits &= hits - 1
        if passing:
            slot, appended = add_to_counter(job, image, FOUND, int64(cuda.popc(uint32(passing)))), True
            while passing:
                cls = first + lowest_bit(passing)
                _put_key(job, image, slot, mul(as_score(read(scores, cls), logits), weight), index + cls)
                slot, passing = slot + 1, passing & (passing - 1)
    if not job.settings.multi_label and winner >= 0 and not broken and _class_allows(job, winner, best):
        _put_key(job, image, add_to_counter(job, image, FOUND, 1), best, index + winner)
        return True
    return appended


@cache
def select_kernel(encoding: int, decodes: bool) -> Kernel:
    """For boxes and scores of this encoding. Unless it `decodes` logits and grids, it has no float64 in it."""
    corners_of = decoded_corners if decodes else given_corners

    def select(job: Job) -> None:
        image, level, own = own_image(), own_share(), _own_row()
        if own < level_word(job, level, ROWS):
            cell, row = cell_in_level(job, level, image, own), level_word(job, level, FIRST_ROW) + own
            if _select_row(job, cell, row, encoding, decodes and job.settings.logits != 0):
                put_box(job.boxes, image * job.row_room + row, corners_of(job, cell, encoding))

    return Kernel(select, LIGHT_THREADS, (encoding, decodes))


@kernel(LIGHT_THREADS)
def select_finished(job: Job) -> None:
    """Rule 26: each row has a score and a class id."""
    image, row = own_image(), _own_row()
    if row >= job.row_room:
        return
    cell = cell_in_level(job, int64(0), image, row)
    source = channels(job, cell, SCORES, MIXED)
    score, class_id = as_score(read(source, 0), job.settings.logits != 0), read(source, 1)
    if not score > job.settings.conf_thres:
        return
    if not (float32(0) <= class_id < float32(job.settings.class_count) and float32(int64(class_id)) == class_id):
        set_counter(job, image, BAD_CLASSES, 1)
    elif _class_allows(job, int64(class_id), score):
        index = row * job.settings.class_count + int64(class_id)
        _put_key(job, image, add_to_counter(job, image, FOUND, 1), score, index)
        put_box(job.boxes, image * job.row_room + row, given_corners(job, cell, MIXED))


COUNT, BOXES, BOX_STEP, CORNER_STEP, BOX_SCORES, SCORE_STEP, CLASSES, CLASS_STEP, BOX_WORDS = range(9)
"""What `list_boxes` finds among the addresses. Steps are in bytes."""


@kernel(LIGHT_THREADS)
def list_boxes(job: Job) -> None:
    """The input of `nms`: every box whose score is not NaN is a candidate."""
    row, words = _own_row(), job.addresses
    if row >= words[COUNT]:
        return
    score = at(words[BOX_SCORES] + row * words[SCORE_STEP], np.float32)[0]
    for corner in steps(4):
        address = words[BOXES] + row * words[BOX_STEP] + corner * words[CORNER_STEP]
        job.boxes[4 * row + corner] = at(address, np.float32)[0]
    if job.settings.grouping == BY_ROW:
        job.row_groups[row] = at(words[CLASSES] + row * words[CLASS_STEP], np.int64)[0]
    if score == score:
        _put_key(job, int64(0), add_to_counter(job, int64(0), FOUND, 1), score, row)
