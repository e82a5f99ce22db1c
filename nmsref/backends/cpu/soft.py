"""Rule 20: soft suppression. Scores only fall, so the heap is put right lazily, when a stale entry reaches its top."""

import math

import numpy as np

from nmsref.backends.cpu.grid import box_at
from nmsref.backends.cpu.jit import Kernel, stage
from nmsref.backends.cpu.neighbours import build_index, index_space, neighbours
from nmsref.backends.cpu.rank import INDEX_MASK, make_keys, sort_front
from nmsref.backends.cpu.simd.spans import Span, cast, part, retyped, span
from nmsref.backends.cpu.table import Comparison, Scene
from nmsref.backends.overlap import overlap

Decay = tuple[bool, float, float]
"""Whether it is Gaussian, sigma, and the score at or under which a candidate is dropped."""


@stage
def _sink(heap: Span, priorities: Span, size: int, candidate: int, priority: float) -> None:
    """Put a candidate at the top of the heap, and let it sink to its place. Equals go by index."""
    place = 0
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        tied = priorities[right] == priorities[left]
        child = left + ((priorities[right] > priorities[left]) | (tied & (heap[right] < heap[left])))
        if priority > priorities[child] or (priority == priorities[child] and candidate < heap[child]):
            break
        heap[place], priorities[place], place = heap[child], priorities[child], child
    heap[place], priorities[place] = candidate, priority


@stage
def _soften(
    scene: Scene,
    scores: Span,
    threshold: float,
    decay: Decay,
    max_nms: int,
    picked: Span,
    final: Span,
    arena: np.ndarray,
) -> int:
    total, (gaussian, sigma, floor) = len(scores), decay
    floor = np.float64(cast(floor, scores))
    heap, scratch = part(span(arena), 0, total), part(span(arena), 3 * total, len(arena) - 3 * total)
    doubles = retyped(span(arena), floor)
    priorities, current = part(doubles, total, total), part(doubles, 2 * total, total)

    count = make_keys(scores, heap, scratch)
    sort_front(part(heap, 0, count), max_nms, scratch)
    size = 0
    while size < min(count, max_nms) and scores[heap[size] & INDEX_MASK] > floor:  # A sorted list is a heap.
        heap[size] &= INDEX_MASK
        priorities[size] = current[heap[size]] = scores[heap[size]]
        size += 1
    index = build_index(scene, part(heap, 0, size), 0.0 if gaussian else threshold, scratch)

    done = 0
    while size and done < len(picked):
        winner = heap[0]
        score = current[winner]
        if floor < score < priorities[0]:
            _sink(heap, priorities, size, winner, score)
            continue
        size -= 1
        _sink(heap, priorities, size, heap[size], priorities[size])
        if score > floor:
            picked[done], final[done], current[winner] = winner, score, -1.0
            done += 1
            box, others = box_at(index.table.boxes, index.place_of[winner]), neighbours(index, winner)
            for turn in range(len(others)):
                other = others[turn]
                if current[other] > floor:
                    shared = np.float64(overlap(scene.measure, box, box_at(index.table.boxes, index.place_of[other])))
                    current[other] *= math.exp(-(shared * shared) / sigma) if gaussian else 1 - shared
    return done


@Kernel
def soften(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    comparison: Comparison,
    decay: Decay,
    max_nms: int,
    cap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The indices in the order picked, and their scores when picked."""
    measure, threshold, offset = comparison
    scene, room = Scene(span(boxes), span(classes), offset, measure), min(cap, len(scores))
    picked, final = np.empty(room, np.int64), np.empty(room, scores.dtype)
    arena = np.empty(3 * len(scores) + index_space(scene), np.int64)
    done = _soften(scene, span(scores), threshold, decay, max_nms, span(picked), span(final), arena)
    return picked[:done], final[:done]
