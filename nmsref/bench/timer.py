"""The child process that times one Python contender: `python -m nmsref.bench.timer TARGET`."""

from __future__ import annotations

import gc
import sys
import time
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from nmsref import backends
from nmsref.bench import contenders
from nmsref.bench.workloads import Workload
from nmsref.ports import targets
from nmsref.ports.answer import Answer, Remark
from nmsref.ports.levels import Offer
from nmsref.ports.worker import read, serve

MAPPED_BYTES = 64 << 20
"""Larger inputs are mapped, so that all contenders share one copy."""
MOST_CALLS = 2000


class Timer:
    def __init__(self, target: str) -> None:
        self.target = target
        self.backend = targets.backend_named(target)

    def offers(self) -> list[Offer]:
        """Load the contender, or say now that it cannot be."""
        if not self.backend:
            return [way.offer for way in contenders.load(self.target).ways]
        if self.backend != "auto":
            backends.load(self.backend)
        return []

    def load(self, paths: list[list[str]], options: dict[str, Any], layout: str | None, device: str) -> str | None:
        """Take up a workload -> why not, if it cannot be done."""

        def load_array(path: str) -> np.ndarray:
            mapped = np.asarray(np.load(path, mmap_mode="c"))
            return mapped if mapped.nbytes > MAPPED_BYTES else mapped.copy()

        self.workload, self.device = Workload([tuple(map(load_array, each)) for each in paths], options), device
        try:
            self.call, self.inputs = contenders.bind(self.target, self.workload, layout)
        except contenders.Unsupported as reason:
            return str(reason)
        if device == "cuda" and not self.backend:
            return "only backends are timed on data that is on a GPU"
        if device == "cuda":
            import torch

            call, self.inputs = (
                self.call,
                [tuple(torch.tensor(array, device="cuda") for array in each) for each in self.inputs],
            )
            self.call = lambda *tensors: (call(*tensors), torch.cuda.synchronize())[0]
        self.turns = cycle(self.inputs)
        return None

    def answer(self, turn: int) -> Answer:
        inputs = [] if self.backend else [np.asarray(each) for each in self.inputs[turn]]
        before = [hash(array.tobytes()) for array in inputs]
        start = time.perf_counter()
        try:
            result = self.call(*self.inputs[turn])
        except Exception:
            if self.backend or "torch" not in sys.modules or not isinstance(self.inputs[turn][0], np.ndarray):
                raise
            self.inputs[:] = [
                tuple(map(sys.modules["torch"].from_numpy, each)) for each in self.inputs
            ]  # A torch port.
            return self.answer(turn)
        seconds = time.perf_counter() - start
        case = self.workload.case(turn)
        answer = replace(read(case.setup.level, result, case.table), seconds=seconds)
        if before != [hash(array.tobytes()) for array in inputs]:
            return replace(answer, remarks=answer.remarks | {Remark.WROTE_TO_INPUT})
        return answer

    def time(self, seconds: float, warm_up: int) -> list[float]:
        """The duration of each call, going round the inputs for about `seconds`."""
        call, clock, samples = self.call, time.perf_counter, list[float]()
        for _ in range(warm_up):
            call(*next(self.turns))
        gc.disable()
        stop = clock() + seconds
        while not samples or (clock() < stop and len(samples) < MOST_CALLS):
            arguments = next(self.turns)
            start = clock()
            call(*arguments)
            samples.append(clock() - start)
        gc.enable()
        return samples

    def gpu_phases(self) -> dict[str, float] | None:
        """For a backend that works on the GPU, the median seconds of each step from host data to host results."""
        if self.backend != "cuda" and (self.backend, self.device) != ("torch", "cuda"):
            return None
        import torch

        call, laps = contenders.bind(self.target, self.workload).call, []
        for _, arrays in zip(range(5), cycle(self.workload.inputs), strict=False):
            marks = [time.perf_counter()]
            tensors = [torch.from_numpy(array).cuda() for array in arrays]
            torch.cuda.synchronize()
            marks.append(time.perf_counter())
            result = call(*tensors)
            marks.append(time.perf_counter())
            torch.cuda.synchronize()
            marks.append(time.perf_counter())
            for each in result if isinstance(result, list) else [result]:
                each.cpu()
            laps.append(np.diff([*marks, time.perf_counter()]))
        return dict(zip(("to_device", "call", "synchronise", "to_host"), np.median(laps, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    serve(Timer, sys.argv[1])
