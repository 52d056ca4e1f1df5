"""A device's capabilities: its limits and features, corrected where a driver misreports them."""

import os
import platform
from typing import Any

from ..core.capabilities import Capabilities
from .architectures import architecture_of, as_planned
from .compiler import Compiler
from .drivers import cl, is_apple, is_fpga_emulator, is_pocl_cpu, is_tested_cpu_driver
from .features import HOPPER_LOCAL_BYTES, features_of
from .threads import usable_cores

#: Apple runs OpenCL through Metal, which has this many slots for a kernel's buffers. Numbers may take one each too.
_METAL_BUFFER_SLOTS = 31
#: The variables with which a user sets the number of a driver's threads.
_POCL_THREAD_COUNTS = (
    "POCL_CPU_MAX_CU_COUNT", "POCL_CPU_MIN_CU_COUNT", "POCL_MAX_COMPUTE_UNITS", "POCL_MAX_PTHREAD_COUNT",
    "POCL_PTHREAD_MIN_THREADS",
)  # fmt: skip
_INTEL_THREAD_COUNTS = "CL_CONFIG_CPU_TBB_NUM_WORKERS", "DPCPP_CPU_NUM_CUS", "SYCL_CPU_NUM_CUS"


def kind_of(handle: Any) -> str:
    """Oclgrind claims to be every kind at once."""
    if is_fpga_emulator(handle):
        return "cpu"
    return "gpu" if handle.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR) else "cpu"


def _usable_units(handle: Any) -> int:
    """PoCL counts every core, whatever the process's affinity mask and CPU quota. A user's own count stands."""
    reported: int = handle.max_compute_units
    variables = _POCL_THREAD_COUNTS if is_pocl_cpu(handle) else _INTEL_THREAD_COUNTS
    if not is_tested_cpu_driver(handle) or any(map(os.environ.get, variables)):
        return reported
    return min(reported, usable_cores())


def capabilities(handle: Any, queue: Any, compiler: Compiler) -> Capabilities:
    is_cpu = kind_of(handle) == "cpu"
    features = features_of(handle, queue, compiler, is_cpu=is_cpu)
    width = 16 if "avx512" in features else min(max(handle.native_vector_width_float, 4), 8)
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    units = _usable_units(handle)
    return Capabilities(
        kind="cpu" if is_cpu else "gpu",
        compute_units=units,
        unusable_units=handle.max_compute_units - units,
        # Intel's CPU runtime reports 0 on processors whose name holds no frequency.
        clock_hz=(handle.max_clock_frequency if handle.max_clock_frequency > 100 else 2500) * 1e6,
        vector_width=width if is_cpu else 1,
        vector_registers=32 if width == 16 or is_arm else 16,
        local_bytes=HOPPER_LOCAL_BYTES if "large_local" in features else handle.local_mem_size,
        max_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        max_buffer=handle.max_mem_alloc_size,
        max_image=(handle.image2d_max_width, handle.image2d_max_height) if "images" in features else (0, 0),
        features=frozenset(features),
        has_barriers=not is_pocl_cpu(handle, before=7),
        has_rounded_division=bool(
            handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        max_parameters=_METAL_BUFFER_SLOTS if is_apple(handle) and not is_cpu else None,
        architecture=as_planned(architecture_of(handle), features),
    )
