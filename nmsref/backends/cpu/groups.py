"""Any integer class ids as the small, non-negative int32 that the kernels compare."""

import numpy as np

from nmsref.backends.cpu.grid import MIX
from nmsref.backends.cpu.jit import Kernel
from nmsref.backends.cpu.rank import INDEX_MASK
from nmsref.backends.cpu.simd.bitwise import bit_length, int64
from nmsref.backends.cpu.simd.spans import span

NO_CLASSES = np.empty(0, np.int32)


def as_groups(classes: np.ndarray | None) -> np.ndarray:
    if classes is None:
        return NO_CLASSES
    if 0 <= np.bitwise_or.reduce(classes) <= INDEX_MASK:
        return classes.astype(np.int32)
    return _renumber[None](classes.astype(np.int64))


@Kernel
def _renumber(classes: np.ndarray) -> np.ndarray:
    """Number the ids as they first appear, through a hash table of one past the index of each first appearance."""
    shift = 62 - bit_length(len(classes))
    firsts, groups = np.zeros(1 << (63 - shift), np.int32), np.empty(len(classes), np.int32)
    ids, distinct = span(classes), 0
    for index in range(len(ids)):
        slot = ((int64(ids[index]) ^ (ids[index] >> 32)) * MIX >> shift) & (len(firsts) - 1)
        while span(firsts)[slot] and ids[span(firsts)[slot] - 1] != ids[index]:
            slot = (slot + 1) & (len(firsts) - 1)
        if span(firsts)[slot]:
            span(groups)[index] = span(groups)[span(firsts)[slot] - 1]
        else:
            span(firsts)[slot], span(groups)[index] = index + 1, distinct
            distinct += 1
    return groups
