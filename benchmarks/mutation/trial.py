"""The child process that runs one port on a saved sample: `python trial.py FILE.py:FUNCTION SAMPLE`.

Its status is 0 only if the port agrees on every input. It does not import nmsref, so that it starts quickly.
"""

import copy
import pickle
import resource
import runpy
import signal
import sys
from pathlib import Path

import numpy as np

CPU_SECONDS_PER_INPUT = 10  # Processor time, so that a busy machine does not look like a hang.
MEMORY_BYTES = 1 << 30
ROUNDING = 1e-5  # Relative to a score, or to the largest coordinate of a box.


def same_answer(got, expected):
    """`expected` is an array of indices, or a list with a table of detections for each image."""
    if isinstance(expected, np.ndarray):
        return np.array_equal(got, expected)
    return len(got) == len(expected) and all(map(same_table, got, expected))


def same_table(got, expected):
    if np.shape(got) != expected.shape:
        return False
    allowed = np.zeros(expected.shape)
    allowed[:, :4] = ROUNDING * np.abs(expected[:, :4]).max(axis=1, keepdims=True)
    allowed[:, 4] = ROUNDING * expected[:, 4]
    return bool((np.abs(got - expected) <= allowed).all())


def agrees(port, arguments, expected):
    """Whether `port` gives the expected answer and leaves its input as it was."""
    given = copy.deepcopy(arguments)
    answer = port(**given)
    return same_answer(answer, expected) and all(np.array_equal(given[name], arguments[name]) for name in given)


def saved_cases(path):
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def main(target, sample_path):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    path, function = target.rsplit(":", 1)
    port = runpy.run_path(path)[function]
    for number, (arguments, expected) in enumerate(saved_cases(Path(sample_path))):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_INPUT)  # When it runs out, the process ends.
        if not agrees(port, arguments, expected):
            sys.exit(f"differs on input {number}")


if __name__ == "__main__":
    main(*sys.argv[1:])
