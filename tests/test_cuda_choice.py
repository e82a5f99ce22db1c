"""When `cuda` cannot run, it says why and what to do; and `auto` finds that out before it relies on it."""

import sys
import warnings
from importlib.util import find_spec
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import nmsref
from nmsref import arrays, backends, dispatch, reference
from nmsref.backends import cuda as backend
from nmsref.backends.cuda import health


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(health, "find_spec", lambda name: None)
    with pytest.raises(nmsref.BackendError, match=r"\[cuda13\] extra, or with \[cuda12\]"):
        backend.CudaBackend()


@pytest.fixture
def driver():
    if not find_spec("numba_cuda") or numba.config.ENABLE_CUDASIM:
        pytest.skip("needs numba-cuda")
    from cuda.bindings import driver

    return driver


def test_a_missing_driver_or_gpu_is_named(monkeypatch, driver):
    def no_driver(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    for start, advice in [(no_driver, "driver .* not installed"), (lambda _: [driver.CUresult(100)], "sees no GPU")]:
        monkeypatch.setattr(driver, "cuInit", start)
        with pytest.raises(nmsref.BackendError, match=advice):
            backend.CudaBackend()


@pytest.mark.parametrize(("supported", "installed", "works"), [(12080, 13000, 0), (13000, 12090, 1), (13000, 13020, 1)])
def test_a_driver_that_is_too_old_is_named(monkeypatch, driver, supported, installed, works):
    monkeypatch.setattr(driver, "cuInit", lambda _: [0])
    monkeypatch.setattr(driver, "cuDriverGetVersion", lambda: (0, supported))
    monkeypatch.setattr(driver, "CUDA_VERSION", installed)
    problem = "the NVIDIA driver is for CUDA 12, but the packages are for CUDA 13; update the driver, or install"
    assert health.machine_problem() is None if works else health.machine_problem().startswith(problem)


@pytest.mark.parametrize(
    ("capability", "installed", "works"), [((7, 0), 13000, 0), ((7, 0), 12090, 1), ((7, 5), 13000, 1)]
)
def test_a_gpu_that_is_too_old_is_named(monkeypatch, driver, capability, installed, works):
    monkeypatch.setattr(driver, "cuDeviceGet", lambda index: (0, index))
    monkeypatch.setattr(driver, "cuDeviceGetAttribute", lambda which, _: (0, capability["MINOR" in which.name]))
    monkeypatch.setattr(driver, "CUDA_VERSION", installed)
    problem = "GPU 1 has compute capability 7.0, which is too old for CUDA 13; install nmsref with its [cuda12] extra"
    assert health.device_problem(1) == (None if works else problem)


def test_a_compiler_that_fails_is_named(monkeypatch, driver):
    from nmsref.backends.cuda import begin, compiler, gpu

    monkeypatch.setattr(compiler, "load", raising(OSError("no libnvvm")))
    with pytest.raises(nmsref.BackendError, match=r"cannot compile .*no libnvvm.*\[cuda12\]"):
        gpu.Function(begin.begin, 0)


class OnGpu:
    """As much of a CUDA tensor as choosing a backend looks at."""

    is_cpu, is_cuda = False, True

    def __init__(self, index=0, dtype="float32"):
        self.dtype, self.get_device = np.dtype(dtype), lambda: index


@pytest.fixture
def machine(monkeypatch):
    """A machine with GPUs, on which `machine.nms` is what the cuda backend does."""
    machine = SimpleNamespace(nms=reference.nms, tries=0, capturing=False, version=SimpleNamespace(hip=None))
    machine.cuda = SimpleNamespace(is_current_stream_capturing=lambda: machine.capturing)

    def nms(*arguments):
        machine.tries += 1
        return machine.nms(*arguments)

    monkeypatch.setitem(sys.modules, "torch", machine)
    monkeypatch.setattr(arrays, "kind", lambda _: "torch")
    monkeypatch.setattr(arrays, "like", lambda array, _: array)
    monkeypatch.setattr(backends, "load", lambda name: SimpleNamespace(name=name, nms=nms))
    monkeypatch.setattr(dispatch, "_cuda_works", {})
    return machine


def chosen(*inputs):
    return [dispatch.choose("auto", (), each).name for each in inputs]


def test_each_gpu_is_tried_once(machine):
    assert chosen(OnGpu(0), OnGpu(0), OnGpu(1), OnGpu(2, "float64")) == ["cuda", "cuda", "cuda", "torch"]
    assert machine.tries == 2


def raising(error):
    def nms(*_):
        raise error

    return nms


def fused(boxes, scores, threshold, classes):
    return reference.nms(boxes, scores, threshold - 1e-7)


@pytest.mark.parametrize(
    ("nms", "advice"),
    [
        (raising(nmsref.BackendError("the GPU is too old; do this")), "because the GPU is too old; do this$"),
        (raising(OSError("no libnvvm")), r"failed with OSError\('no libnvvm'\); install nmsref with the extra"),
        (fused, r"kept \[3, 0\] of a known case, not \[3, 0, 1\]; install"),
    ],
)
def test_a_failure_is_one_warning_and_then_torch(machine, nms, advice):
    machine.nms = nms
    with pytest.warns(RuntimeWarning, match=advice) as caught:
        assert chosen(OnGpu(), OnGpu()) == ["torch", "torch"]
    assert len(caught) == 1
    assert "slower torch backend for GPU 0" in str(caught[0].message)


def test_an_amd_gpu_gets_torch_with_no_warning(machine):
    machine.version.hip = "6.4"
    with warnings.catch_warnings(action="error"):
        assert (chosen(OnGpu()), machine.tries) == (["torch"], 0)


def test_a_first_call_inside_a_capture_is_refused_and_not_held_against_the_gpu(machine):
    machine.capturing = True
    with pytest.raises(nmsref.BackendError, match="make one call before capturing"):
        chosen(OnGpu())
    machine.capturing = False
    assert chosen(OnGpu()) == ["cuda"]
