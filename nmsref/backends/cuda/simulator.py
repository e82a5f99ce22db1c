"""A stand-in for the CUDA driver that runs kernels as Python, so that the host code is the same without a GPU."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from nmsref.backends.cuda.interpreter import RUBBISH, allocations, launch, rest_of_allocation
from nmsref.backends.cuda.kernel import Kernel, parts, pointed_dtype

SUCCESS = 0
Graph = list[tuple[Kernel, tuple[int, ...], int, bytes]]


def _argument(hint: Any, values: Iterator[Any], pointers: list[int]) -> Any:
    """The next parameter. A pointer becomes an array that ends where the next one starts, so overruns are seen."""
    if items := parts(hint):
        return getattr(hint, "_make", tuple)([_argument(item, values, pointers) for item in items])
    value = next(values)
    if dtype := pointed_dtype(hint):
        memory = rest_of_allocation(value)
        size = min([len(memory), *(other - value for other in pointers if other > value)])
        return memory[: size - size % dtype.itemsize].view(dtype)
    return np.float32(value) if hint is float else value


def _copied_parameters(extra: int) -> bytes:
    _, buffer, _, size, _ = (ctypes.c_size_t * 5).from_address(extra)
    return ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)


class Driver:
    """The part of `cuda.bindings.driver` that the backend calls. Each function returns a status, then its results."""

    CUstream, CUDA_KERNEL_NODE_PARAMS = int, SimpleNamespace
    _seeds = itertools.count()

    def cuDeviceGet(self, index: int) -> tuple[int, int]:
        return SUCCESS, index

    def cuDevicePrimaryCtxRetain(self, device: int) -> tuple[int, int]:
        return SUCCESS, 1

    def cuCtxGetCurrent(self) -> tuple[int, int]:
        return SUCCESS, 1

    def cuCtxGetDevice(self) -> tuple[int, int]:
        return SUCCESS, 0

    def cuStreamSynchronize(self, stream: int) -> tuple[int]:
        return (SUCCESS,)

    def cuMemAlloc(self, size: int) -> tuple[int, int]:
        memory = np.full(size, RUBBISH, np.uint8)
        allocations[memory.ctypes.data] = memory
        return SUCCESS, memory.ctypes.data

    def cuMemHostAlloc(self, size: int, flags: int) -> tuple[int, int]:
        return self.cuMemAlloc(size)

    def cuMemFree(self, address: int) -> tuple[int]:
        del allocations[address]
        return (SUCCESS,)

    def cuMemcpy(self, target: int, source: int, size: int) -> tuple[int]:
        ctypes.memmove(target, source, size)
        return (SUCCESS,)

    def cuMemsetD8Async(self, target: int, value: int, size: int, stream: int) -> tuple[int]:
        rest_of_allocation(target)[:size] = value
        return (SUCCESS,)

    def cuLaunchKernel(self, kernel: Kernel, *arguments: Any) -> tuple[int]:
        *grid, threads, _, _, _, _, _, extra = arguments
        self._run(kernel, tuple(grid), threads, _copied_parameters(extra))
        return (SUCCESS,)

    def cuGraphCreate(self, flags: int) -> tuple[int, Graph]:
        return SUCCESS, []

    def cuGraphAddKernelNode(self, graph: Graph, before: list[int], count: int, node: Any) -> tuple[int, int]:
        if before[:count] != list(range(len(graph)))[-1:]:
            raise ValueError("each node must follow the last")
        grid = node.gridDimX, node.gridDimY, node.gridDimZ
        graph.append((node.func, grid, node.blockDimX, _copied_parameters(node.extra)))
        return SUCCESS, len(graph) - 1

    def cuGraphInstantiate(self, graph: Graph, flags: int) -> tuple[int, Graph]:
        return SUCCESS, graph.copy()

    def cuGraphLaunch(self, graph: Graph, stream: int) -> tuple[int]:
        for node in graph:
            self._run(*node)
        return (SUCCESS,)

    def cuGraphDestroy(self, graph: Graph) -> tuple[int]:
        graph.clear()
        return (SUCCESS,)

    cuGraphExecDestroy = cuGraphDestroy

    def _run(self, kernel: Kernel, grid: tuple[int, ...], threads: int, packed: bytes) -> None:
        values = kernel.parameters.unpack(packed)
        hints = [item for hint in kernel.hints for item in parts(hint) or [hint]]
        pointers = [value for value, hint in zip(values, hints, strict=False) if pointed_dtype(hint)]
        remaining = iter(values)
        unpacked = [_argument(hint, remaining, pointers) for hint in kernel.hints]
        launch(lambda: kernel.function(*unpacked), grid, threads, seed=next(self._seeds))


driver = Driver()
