"""The first launch of a call: it clears the counters, and brings the tables to the device as its own parameters.

The driver copies parameters when it launches or captures a kernel. So nothing is kept on the device between calls, and
a captured graph refers to no memory of ours that could be freed.
"""

from typing import Annotated, Any

import numpy as np

from nmsref.backends.cuda.kernel import Repeated, kernel
from nmsref.backends.cuda.target import (
    THREADS,
    at,
    cuda,
    int64,
    own_block,
    own_thread,
    steps,
)

LINE_WORDS = 16
LINES = 16
PAGE_BYTES = 8 * LINE_WORDS * LINES
CLEARED_PER_BLOCK = 8 * 16 * THREADS

_SPACING = max(1, THREADS // LINES)
"""Each line goes to a thread of another warp, so that all are fetched at once."""

Page = Annotated[Any, Repeated(Annotated[Any, Repeated(int, LINE_WORDS)], LINES)]


@kernel(THREADS)
def begin(cleared: int, cleared_words: int, target: int, words: int, page: Page) -> None:
    """Clear words from the address `cleared`, and store the first `words` of `page` at the address `target`."""
    thread, block = own_thread(), own_block()
    if block == 0 and thread % _SPACING == 0:
        for line in steps(thread // _SPACING, (words + LINE_WORDS - 1) // LINE_WORDS, THREADS // _SPACING):
            values = page[line]
            for word in steps(LINE_WORDS):
                at(target + 8 * (LINE_WORDS * line + word), np.int64)[0] = values[word]
    for word in steps(block * THREADS + thread, cleared_words, int64(cuda.gridDim.x) * THREADS):
        at(cleared + 8 * word, np.int64)[0] = 0
