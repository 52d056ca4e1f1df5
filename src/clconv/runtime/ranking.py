"""The order of devices, from what their drivers report. No device is opened for it."""

import re
from enum import IntEnum
from typing import Any

from .architectures import architecture_of
from .drivers import cl, is_fpga_emulator, is_intel_cpu

#: Graphics drivers that run on the CPU, many times slower than a CPU's own OpenCL driver. Some claim to be GPUs.
_SOFTWARE_RASTERISERS = re.compile(
    r"llvmpipe|lavapipe|softpipe|swiftshader|basic render driver", re.IGNORECASE
)
#: Platforms that serve many vendors' GPUs, and offer none of their matrix units.
_GENERIC_PLATFORMS = re.compile(r"rusticl|clover|openclon12|clvk|portable computing language", re.IGNORECASE)
#: The share of its rate that a GPU counts for under such a platform, so that its vendor's driver comes first.
_GENERIC_SHARE = 0.4


class _Tier(IntEnum):
    #: Emulators, software rasterisers, and accelerators such as FPGAs, which seldom compile at run time.
    LAST_RESORT = 0
    CPU = 1
    INTEGRATED_GPU = 2
    DISCRETE_GPU = 3


def strength(handle: Any) -> tuple[int, float]:
    """A sort key that is greater for the better default. GPUs of one tier compare by their multiply-adds a second."""
    if is_fpga_emulator(handle) or _SOFTWARE_RASTERISERS.search(handle.name):
        return _Tier.LAST_RESORT, 1
    if not handle.type & (cl.device_type.GPU | cl.device_type.CPU):
        return _Tier.LAST_RESORT, 0
    if not handle.type & cl.device_type.GPU:
        return _Tier.CPU, is_intel_cpu(handle)  # for one CPU, Intel's runtime is the faster driver
    rate = handle.max_compute_units * architecture_of(handle).fma_lanes * handle.max_clock_frequency
    share = _GENERIC_SHARE if _GENERIC_PLATFORMS.search(handle.platform.name) else 1
    return _Tier.INTEGRATED_GPU if _is_integrated(handle) else _Tier.DISCRETE_GPU, share * rate


def _is_integrated(handle: Any) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # optional since OpenCL 2.0
        return False
