"""What a machine with no GPU can prove about the compiled kernels, and what it says when asked for them."""

import re
from importlib.util import find_spec
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import nmsref
from nmsref.backends import cuda as backend

can_compile = pytest.mark.skipif(not find_spec("numba_cuda") or numba.config.ENABLE_CUDASIM, reason="needs numba-cuda")

ROUNDS_DIFFERENTLY = r"mul\.f32|fma\.|\.f64|\.approx|\.ftz|min\.f32|max\.f32"


@can_compile
@pytest.mark.parametrize("capability", [(7, 5), (8, 7), (9, 0)], ids=str)
def test_every_kernel_compiles_rounds_exactly_and_fits(monkeypatch, capability):
    from cuda.bindings import nvjitlink
    from numba import cuda

    from nmsref.backends.cuda import launch, pipeline  # noqa: F401 - importing it defines the kernels

    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=capability))
    assert len(launch.KERNELS) == 7
    for kernel in launch.KERNELS:
        name = kernel.function.__name__
        ptx, _ = cuda.compile_ptx(
            kernel.function, launch.signature(), cc=capability, launch_bounds=kernel.launch_bounds
        )
        assert re.findall(ROUNDS_DIFFERENTLY, ptx) == [], name

        linker = nvjitlink.create(3, ["-arch=sm_{}{}".format(*capability), "-Xptxas=-v", "-verbose"])
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), name)
        nvjitlink.complete(linker)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
        nvjitlink.destroy(linker)
        assert set(re.findall(rb"(\d+) bytes spill", log)) == {b"0"}, name
        assert int(re.search(rb"Used (\d+) registers", log)[1]) * kernel.threads <= 65536, name
        assert all(int(size) <= 48 << 10 for size in re.findall(rb"(\d+) bytes smem", log)), name


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    with pytest.raises(nmsref.BackendError, match=r"\[cuda\] extra"):
        backend.CudaBackend()


@can_compile
def test_other_missing_things_are_named(monkeypatch):
    from cuda.bindings import driver

    def no_driver(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    for start, advice in [(no_driver, "driver .* not installed"), (lambda _: [driver.CUresult(100)], "sees no GPU")]:
        monkeypatch.setattr(driver, "cuInit", start)
        with pytest.raises(nmsref.BackendError, match=advice):
            backend.CudaBackend()
    monkeypatch.setattr(np, "__version__", "2.5.2")
    with pytest.raises(nmsref.BackendError, match=r"install 'numpy<2\.5'"):
        backend.CudaBackend()
