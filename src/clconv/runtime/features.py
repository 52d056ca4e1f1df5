"""A device's features: those that its driver reports, and those that pass a self-test."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import source
from ..core.errors import ArgumentError, DeviceError
from ..core.features import FEATURES, with_dependents
from .compiler import Compiler
from .drivers import cl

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
HOPPER_LOCAL_BYTES = 224 * 1024

#: Each vendor feature, in the order of their dependence, with the compute capabilities that have it.
_NVIDIA_FEATURES: dict[str, Callable[[tuple[int, int]], bool]] = {
    "ptx": lambda version: version >= (6, 0),
    "mma": lambda version: version >= (8, 0),
    "large_local": lambda version: version == (9, 0),
    "wgmma": lambda version: version == (9, 0),
}
_TEST_THREADS = 128


def features_of(handle: Any, queue: Any, compiler: Compiler, *, is_cpu: bool) -> set[str]:
    extensions, hidden = handle.extensions.split(), _disabled()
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
    return features - hidden


def _disabled() -> set[str]:
    names = {name.strip().lower() for name in os.environ.get("CLCONV_DISABLE", "").split(",")} - {""}
    if unknown := sorted(names - FEATURES.keys()):
        raise ArgumentError(f"CLCONV_DISABLE names {unknown[0]!r}; it takes {', '.join(FEATURES)}")
    return with_dependents(names)


def _passes(feature: str, queue: Any, compiler: Compiler) -> bool:
    """Runs the feature's self-test, so that a driver update can cost speed but never correctness."""
    constants = source.defines(THREADS=_TEST_THREADS, LOCAL_BYTES=HOPPER_LOCAL_BYTES)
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
