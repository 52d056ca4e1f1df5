"""A device's capabilities: its limits and features, corrected where a driver misreports them."""

import platform
from typing import Any

from ..core.capabilities import Capabilities
from .architectures import architecture_of, as_planned
from .compiler import Compiler
from .drivers import cl, is_apple, is_fpga_emulator, is_pocl_cpu
from .features import HOPPER_LOCAL_BYTES, features_of

#: Apple runs OpenCL through Metal, which has this many slots for a kernel's buffers. Numbers may take one each too.
_METAL_BUFFER_SLOTS = 31


def kind_of(handle: Any) -> str:
    """Oclgrind claims to be every kind at once."""
    if is_fpga_emulator(handle):
        return "cpu"
    return "gpu" if handle.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR) else "cpu"


def capabilities(handle: Any, queue: Any, compiler: Compiler) -> Capabilities:
    is_cpu = kind_of(handle) == "cpu"
    features = features_of(handle, queue, compiler, is_cpu=is_cpu)
    width = 16 if "avx512" in features else min(max(handle.native_vector_width_float, 4), 8)
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return Capabilities(
        kind="cpu" if is_cpu else "gpu",
        compute_units=handle.max_compute_units,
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
