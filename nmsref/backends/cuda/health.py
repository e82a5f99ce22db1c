"""Why the kernels cannot run on this machine or on one GPU, with the cure."""

from __future__ import annotations

from importlib.util import find_spec

INSTALL = "install nmsref with its [cuda13] extra, or with [cuda12] if your torch, CuPy or driver is for CUDA 12"
LEAST_CAPABILITY = {12: (5, 0), 13: (7, 5)}
"""The oldest GPU that each CUDA compiles for."""


def machine_problem() -> str | None:
    if find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed; {INSTALL}"
    from numba import config

    if config.ENABLE_CUDASIM:
        return None
    from cuda.bindings import driver

    try:
        [status] = driver.cuInit(0)
    except RuntimeError:
        return "the NVIDIA driver (libcuda) is not installed"
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if status:
        return f"the NVIDIA driver did not start ({status.name})"
    supported, installed = driver.cuDriverGetVersion()[1] // 1000, _installed_cuda()
    if supported < installed:
        return (
            f"the NVIDIA driver is for CUDA {supported}, but the packages are for CUDA {installed}; "
            "update the driver, or install nmsref with its [cuda12] extra"
        )
    return None


def device_problem(index: int) -> str | None:
    from cuda.bindings import driver

    device, attribute = driver.cuDeviceGet(index)[1], driver.CUdevice_attribute
    major = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)[1]
    minor = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)[1]
    installed = _installed_cuda()
    if (major, minor) >= LEAST_CAPABILITY.get(installed, (0, 0)):
        return None
    cure = "install nmsref with its [cuda12] extra" if installed > 12 else "use the torch backend"
    return f"GPU {index} has compute capability {major}.{minor}, which is too old for CUDA {installed}; {cure}"


def _installed_cuda() -> int:
    """The major version. Each extra installs the bindings and the compiler of one CUDA."""
    from cuda.bindings import driver

    return driver.CUDA_VERSION // 1000
