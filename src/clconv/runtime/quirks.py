"""What a device can do: what its driver reports, and what a self-test shows beyond that."""

import os
import platform
import warnings
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from ..core import source
from ..core.capabilities import DEPENDENTS, FEATURES, NVIDIA, UNKNOWN_GPU, Architecture, Capabilities
from ..core.errors import ArgumentError, DeviceError
from .compiler import Compiler
from .drivers import cl, is_pocl_cpu

_EXTENSIONS = {
    "cl_khr_fp64": ("float64",),
    "cl_khr_fp16": ("half",),
    "cl_khr_subgroups": ("subgroups",),
    "cl_khr_subgroup_shuffle": ("subgroups", "subgroup_shuffle"),
    "cl_khr_subgroup_shuffle_relative": ("subgroups", "subgroup_shuffle_relative"),
    "cl_intel_subgroups": ("subgroups", "intel_subgroups"),
    "cl_intel_required_subgroup_size": ("required_subgroup_size",),
}

#: A static array this large runs on Hopper, though the driver reports 48 KB. 227 KB does not build.
_HOPPER_LOCAL_BYTES = 224 * 1024

#: Each vendor feature, in the order of their dependence, with the compute capabilities that have it.
_NVIDIA_FEATURES: dict[str, Callable[[tuple[int, int]], bool]] = {
    "ptx": lambda version: version >= (6, 0),
    "mma": lambda version: version >= (8, 0),
    "large_local": lambda version: version == (9, 0),
    "wgmma": lambda version: version == (9, 0),
}
_TEST_THREADS = 128


def kind_of(handle: Any) -> str:
    """Oclgrind claims to be every kind at once."""
    return "gpu" if handle.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR) else "cpu"


def with_dependents(names: set[str]) -> set[str]:
    return names.union(*(DEPENDENTS.get(name, ()) for name in names))


def architecture_of(features: Set[str]) -> Architecture:
    """An NVIDIA GPU whose PTX is hidden counts as unknown, so that it gets just the kernels that other vendors' do."""
    return NVIDIA if "ptx" in features else UNKNOWN_GPU


def _disabled() -> set[str]:
    names = {name.strip().lower() for name in os.environ.get("CLCONV_DISABLE", "").split(",")} - {""}
    if unknown := sorted(names - FEATURES.keys()):
        raise ArgumentError(f"CLCONV_DISABLE names {unknown[0]!r}; it takes {', '.join(FEATURES)}")
    return with_dependents(names)


def capabilities(handle: Any, queue: Any, compiler: Compiler) -> Capabilities:
    extensions, hidden = handle.extensions.split(), _disabled()
    is_cpu = kind_of(handle) == "cpu"
    features = {feature for name in extensions for feature in _EXTENSIONS.get(name, ())}
    if handle.image_support:
        features.add("images")
    if is_cpu and handle.native_vector_width_float >= 16:
        features.add("avx512")
    if "cl_nv_device_attribute_query" in extensions:
        version = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
        for feature, exists in _NVIDIA_FEATURES.items():
            if feature not in hidden and exists(version) and _passes(feature, queue, compiler):
                features.add(feature)
            else:
                hidden |= with_dependents({feature})
    features -= hidden
    width = 16 if "avx512" in features else min(max(handle.native_vector_width_float, 4), 8)
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return Capabilities(
        kind="cpu" if is_cpu else "gpu",
        compute_units=handle.max_compute_units,
        # Intel's CPU runtime reports 0 on processors whose name holds no frequency.
        clock_hz=(handle.max_clock_frequency if handle.max_clock_frequency > 100 else 2500) * 1e6,
        vector_width=width if is_cpu else 1,
        vector_registers=32 if width == 16 or is_arm else 16,
        local_bytes=_HOPPER_LOCAL_BYTES if "large_local" in features else handle.local_mem_size,
        max_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        max_buffer=handle.max_mem_alloc_size,
        max_image=(handle.image2d_max_width, handle.image2d_max_height) if "images" in features else (0, 0),
        features=frozenset(features),
        has_barriers=not is_pocl_cpu(handle, before=7),
        has_rounded_division=bool(
            handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        architecture=architecture_of(features),
    )


def _passes(feature: str, queue: Any, compiler: Compiler) -> bool:
    """Runs the feature's self-test, so that a driver update can cost speed but never correctness."""
    constants = source.defines(THREADS=_TEST_THREADS, LOCAL_BYTES=_HOPPER_LOCAL_BYTES)
    verdicts = np.zeros(_TEST_THREADS, np.int32)
    try:
        kernel = compiler.program(constants + source.include(__file__, f"self_tests/{feature}.cl")).kernel(
            "test"
        )
        buffer = cl.Buffer(
            queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=verdicts
        )
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (_TEST_THREADS,), (_TEST_THREADS,))
        cl.enqueue_copy(queue, verdicts, buffer)
        if (verdicts == 1).all():
            return True
        cause = "it gave wrong results"
    except (DeviceError, cl.Error) as error:
        cause = str(error)[:400]
    warnings.warn(
        f"clconv runs without {feature}, and so slower, since its self-test failed: {cause}", stacklevel=1
    )
    return False
