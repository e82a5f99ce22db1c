"""What a machine with no GPU can prove about the compiled kernels."""

import re
from importlib.util import find_spec
from types import SimpleNamespace

import numba
import numpy as np
import pytest

if not find_spec("numba_cuda") or numba.config.ENABLE_CUDASIM:
    pytest.skip("needs numba-cuda", allow_module_level=True)

from cuda.bindings import driver, nvjitlink
from numba import cuda

from nmsref.backends.cuda import catalogue, compiler, source
from nmsref.backends.cuda.select import select_kernel

ROUNDS_DIFFERENTLY = r"mul\.f32|fma\.\w+\.f32|\.approx|\.ftz|min\.f32|max\.f32"
DOUBLE_PRECISION = r"fma\.|\.f64"
PARAMETER_SIZES = {"q": 64, "f": 32}

OLDEST = (7, 5) if driver.CUDA_VERSION >= 13000 else (7, 0)

# The encodings differ only in one load, so the older GPUs get one of each kind of select kernel.
CASES = [((9, 0), kernel) for kernel in catalogue.all_kernels()] + [
    (capability, kernel)
    for capability in [OLDEST, (8, 7)]
    for kernel in [*catalogue.FIXED, select_kernel(source.FLOAT32, False), select_kernel(source.INT8, True)]
]


def decodes(kernel):
    """Whether it has rule 23's formulas, which are in float64. No other kernel may use that."""
    return kernel.name in ("emit", "emit_padded", "select_finished") or kernel.variant[1:] == (True,)


@pytest.mark.parametrize(("capability", "kernel"), CASES, ids=lambda value: getattr(value, "name", str(value)))
def test_it_compiles_rounds_exactly_and_fits(monkeypatch, capability, kernel):
    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=capability))
    with compiler.lending_row_stack():
        ptx, _ = cuda.compile_ptx(kernel.function, kernel.signature, cc=capability, launch_bounds=(kernel.threads, 1))
    assert re.findall(ROUNDS_DIFFERENTLY, ptx) == []
    assert decodes(kernel) or re.findall(DOUBLE_PRECISION, ptx) == []

    declared = re.search(r"\.entry [^(]*\((.*?)\)", ptx, re.S)[1]
    packed = [PARAMETER_SIZES[code] for code in kernel.parameters.format]
    assert [int(bits) for bits in re.findall(r"\.param \.[a-z](\d+)", declared)] == packed
    assert kernel.parameters.size <= 4096

    linker = nvjitlink.create(3, ["-arch=sm_{}{}".format(*capability), "-Xptxas=-v", "-verbose"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), kernel.name)
    nvjitlink.complete(linker)
    log = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, log)
    nvjitlink.destroy(linker)
    assert set(re.findall(rb"(\d+) bytes spill", log)) == {b"0"}
    assert int(re.search(rb"Used (\d+) registers", log)[1]) * kernel.threads <= 65536
    assert all(int(size) <= 48 << 10 for size in re.findall(rb"(\d+) bytes smem", log))


def test_row_stack_is_lent_only_while_compiling(monkeypatch):
    monkeypatch.delattr(np, "row_stack", raising=False)
    with compiler.lending_row_stack():
        assert vars(np)["row_stack"]([[1], [2]]).tolist() == [[1], [2]]
    assert not hasattr(np, "row_stack")
