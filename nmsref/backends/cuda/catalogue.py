"""Every kernel, for whoever compiles them ahead of time or checks them."""

from nmsref.backends.cuda import boxes, pipeline  # noqa: F401 - importing them defines the kernels
from nmsref.backends.cuda.kernel import KERNELS, Kernel
from nmsref.backends.cuda.select import select_kernel
from nmsref.backends.cuda.source import MIXED

FIXED = [kernel for kernel in KERNELS if not kernel.variant]
"""Those that are the same for every input."""


def all_kernels() -> list[Kernel]:
    return FIXED + [select_kernel(encoding, decodes) for decodes in (False, True) for encoding in range(MIXED + 1)]
