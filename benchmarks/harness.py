"""What the CPU and the GPU benchmarks share."""

from functools import cache, lru_cache, partial

import numpy as np

import nmsref
from nmsref import arrays
from nmsref.bench.contenders import bind
from nmsref.bench.workloads import WORKLOADS, Workload
from nmsref.io import tensors

PASSES = 3
"""Every contender is timed this often, in turn, so that a busy moment does not decide a ratio."""

REAL_HEADS = {"photo": "yolov5n_*", "validation": "yolov5n_*"}
REAL_HEADS |= {"photo-yolov8": "yolov8n_*", "validation-yolov8": "yolov8n_*"}


def runs(names, contenders):
    """The parameters `name, turn, contender`, in the order in which they are timed."""
    names = [each for name in names for each in ([name, f"{name}-real"] if name in REAL_HEADS else [name])]
    return [(name, turn, contender) for name in names for turn in range(PASSES) for contender in contenders(name)]


def load(request, name, workloads=WORKLOADS):
    """The workload, and a function that gives the reference's answer for its first input."""
    data = request.getfixturevalue("data") if name.endswith("-real") else None
    name = name.removesuffix("-real")
    return _load(name, workloads[name], data, request.getfixturevalue("max_boxes"))


@lru_cache(1)
def _load(name, build, data, max_boxes):
    workload = build()
    if data:
        paths = sorted((data / "heads").glob(REAL_HEADS[name]))
        workload = Workload([(tensors.read_prediction(path, **workload.options),) for path in paths], workload.options)
    if max_boxes < 1000:  # A rehearsal.
        rows = np.s_[:max_boxes] if len(workload.inputs[0]) > 1 else np.s_[:2, :max_boxes]
        rows = np.s_[:2, :, :max_boxes] if workload.options.get("layout") == "yolov8" else rows
        workload = Workload([tuple(array[rows] for array in workload.inputs[0])], workload.options)
    return workload, cache(lambda: ours(workload, backend="reference")(*workload.inputs[0]))


def ours(workload, backend="auto", **options):
    if workload.box_level:
        return bind(backend, workload).call
    return partial(nmsref.non_max_suppression, **workload.options | options, backend=backend)  # With its guards.


def check_and_time(benchmark, name, contender, call, inputs, answer, tidy=lambda result: result):
    def as_set(result):
        if isinstance(result, list):
            return {(image, *row) for image, each in enumerate(result) for row in each.tolist()}
        return set(arrays.accept(result).tolist())

    found, wanted = as_set(tidy(call(*inputs[0]))), as_set(answer())
    # Peers round differently (class offsets, float64), which may change a box in a hundred. Ours may change none.
    assert len(found ^ wanted) <= (0 if contender.startswith("nmsref") else len(wanted) / 100)
    time(benchmark, name, contender, call, inputs)


def time(benchmark, name, contender, call, inputs):
    def rotate():
        for each in inputs:
            call(*each)

    benchmark.group = name
    benchmark.extra_info.update(contender=contender, calls=len(inputs))
    benchmark(rotate)
