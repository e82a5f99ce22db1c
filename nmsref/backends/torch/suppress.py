"""Rules 10 and 11. The device compares a window of candidates all with all; the host reads the answers as bits.

Greedy suppression is sequential. On the device, each link in a chain of overlaps would cost a round of operations.
On the host, a kept box costs one AND of two Python integers, and a dropped box costs nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import torch

from nmsref.backends.torch.compare import Boxes, Comparison

CPU_WINDOW = 256
DEVICE_WINDOW = 2048
MANY_KEPT = 2048
"""Where more boxes than this may be kept, it pays to sort them by group, so that groups are never compared."""

_GATHER_BITS = 0x8040201008040201 - (1 << 64)
"""Eight bytes of 0 or 1, read as an int64 and multiplied by this, meet in its top byte, the first as the top bit."""


class Window(NamedTuple):
    """Consecutive candidates. A set of them is an integer, in which bit `top - position` stands for `position`."""

    positions: range
    top: int
    overlaps: np.ndarray
    """For each candidate, the big-endian bytes of the set that it overlaps."""


def suppress_runs(boxes: Boxes, runs: Sequence[range], comparison: Comparison, cap: int | None) -> list[list[int]]:
    """The positions kept in each run of ranked boxes, at most `cap`. The runs ascend, and never affect each other."""
    longest = max(map(len, runs))
    cap = longest if cap is None else min(cap, longest)
    if boxes.groups is not None and cap > MANY_KEPT:
        return [_suppress_by_group(boxes, run, comparison, cap) for run in runs]
    return _suppress_in_windows(boxes, runs, comparison, cap)


def on_device(integers: Sequence[int] | np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.array(integers, np.int64)).to(device)


def _suppress_by_group(boxes: Boxes, run: range, comparison: Comparison, cap: int) -> list[int]:
    """One run, as a run for each of its groups."""
    planes, groups = boxes.take(slice(run.start, run.stop))
    assert groups is not None
    groups, order = groups.sort(stable=True)
    sizes = np.unique(groups.cpu().numpy(), return_counts=True)[1].tolist()
    runs = [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
    kept = _suppress_in_windows(Boxes(planes[:, order], None), runs, comparison, cap)
    return (np.sort(order.cpu().numpy()[list(chain(*kept))])[:cap] + run.start).tolist()


def _suppress_in_windows(boxes: Boxes, runs: Sequence[range], comparison: Comparison, cap: int) -> list[list[int]]:
    """Short runs share a window, and a long one takes as many as it needs to reach the cap."""
    size = CPU_WINDOW if boxes.planes.is_cpu else DEVICE_WINDOW
    window = None
    result = []
    for run in runs:
        kept: list[int] = []
        start = run.start
        while start < run.stop and len(kept) < cap:
            dropped = 0
            if window is None or start not in window.positions:
                window, dropped = _open_window(boxes, range(start, min(start + size, runs[-1].stop)), kept, comparison)
            stop = min(run.stop, window.positions.stop)
            everyone = ((1 << (stop - start)) - 1) << (window.top + 1 - stop)
            kept += _walk(window, everyone & ~dropped, cap - len(kept))
            start = stop
        result.append(kept)
    return result


def _open_window(boxes: Boxes, positions: range, kept: list[int], comparison: Comparison) -> tuple[Window, int]:
    """The window of these positions, and the set in it that the boxes `kept` before it drop."""
    rows = columns = boxes.take(slice(positions.start, positions.stop))
    if kept:
        rows = boxes.take(on_device([*kept, *positions], boxes.planes.device))
    count, step = len(kept) + len(positions), columns.rows_at_once()
    blocks = [rows] if count <= step else [rows.take(slice(first, first + step)) for first in range(0, count, step)]
    parts = [_as_bits(comparison.matrix(block, columns)) for block in blocks]
    bits = parts[0] if len(parts) == 1 else np.concatenate(parts)
    window = Window(positions, positions.start + 8 * bits.shape[1] - 1, bits[len(kept) :])
    return window, int.from_bytes(np.bitwise_or.reduce(bits[: len(kept)]).tobytes())


def _as_bits(matrix: torch.Tensor) -> np.ndarray:
    """`np.packbits` of each row, done on the device so that an eighth as much is copied."""
    if spare := -matrix.shape[1] % 8:
        matrix = torch.nn.functional.pad(matrix, (0, spare))
    words = matrix.reshape(-1).view(torch.int64) * _GATHER_BITS
    return words.view(torch.uint8)[7::8].contiguous().cpu().numpy().reshape(len(matrix), -1)


def _walk(window: Window, waiting: int, room: int) -> list[int]:
    """Keep the best of the set `waiting`, take out those that it overlaps, and repeat, at most `room` times."""
    top, start, overlaps = window.top, window.positions.start, window.overlaps
    kept = []
    for _ in range(room):
        if not waiting:
            break
        bit = waiting.bit_length() - 1
        kept.append(top - bit)
        waiting ^= waiting & (int.from_bytes(overlaps[top - bit - start].tobytes()) | 1 << bit)
    return kept
