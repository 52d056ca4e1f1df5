"""A device's features: those that its driver reports, and those that pass a self-test."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import architectures as known
from ..core import source
from ..core.errors import ArgumentError, DeviceError
from ..core.features import FEATURES, UNIT_FEATURES, with_dependents
from .architectures import architecture_of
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
    "mma_k8": lambda version: version >= (7, 5),
    "mma": lambda version: version >= (8, 0),
    "large_local": lambda version: version == (9, 0),
    "wgmma": lambda version: version == (9, 0),
}
#: The units for the shared main loop that each architecture should have, the best first.
_AMD_UNITS = {
    known.RDNA_2.name: ("dot2",),
    known.RDNA_3.name: ("wmma_gfx11", "dot2"),
    known.RDNA_4.name: ("wmma_gfx12", "dot2"),
    known.CDNA.name: ("mfma",),
    known.CDNA_3.name: ("mfma",),
}
_INTEL_UNITS = {known.XE_HPG.name: ("xmx8",), known.XE_2.name: ("xmx16",), known.XE_HPC.name: ("xmx16",)}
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
            if feature not in hidden and exists(version) and passes_self_test(feature, queue, compiler):
                features.add(feature)
            else:
                hidden |= with_dependents({feature})
    for unit in offered_units(handle):
        if unit not in hidden and passes_self_test(unit, queue, compiler):
            features.add(unit)
            break
    return features - hidden


def offered_units(handle: Any) -> tuple[str, ...]:
    """The units to try on a GPU of AMD's or Intel's. Only their own drivers' compilers know the instructions."""
    extensions, name = handle.extensions.split(), architecture_of(handle).name
    if "cl_amd_device_attribute_query" in extensions:
        return _AMD_UNITS.get(name, ())
    return _INTEL_UNITS.get(name, ()) if "cl_intel_subgroup_matrix_multiply_accumulate" in extensions else ()


def _disabled() -> set[str]:
    names = {name.strip().lower() for name in os.environ.get("CLCONV_DISABLE", "").split(",")} - {""}
    if unknown := sorted(names - FEATURES.keys()):
        raise ArgumentError(f"CLCONV_DISABLE names {unknown[0]!r}; it takes {', '.join(FEATURES)}")
    return with_dependents(names)


def self_test_source(feature: str) -> str:
    constants = source.defines(THREADS=_TEST_THREADS, LOCAL_BYTES=HOPPER_LOCAL_BYTES, TILE_K=32)
    if feature not in UNIT_FEATURES:
        return constants + source.include(__file__, f"self_tests/{feature}.cl")
    # The very file that the kernels include, so that its loads and its layout are tested too.
    unit = source.include(__file__, f"../ops/common/matrix/{feature}.cl")
    return constants + unit + source.include(__file__, "self_tests/unit.cl")


def passes_self_test(feature: str, queue: Any, compiler: Compiler) -> bool:
    """Runs the feature's self-test, so that a driver update can cost speed but never correctness."""
    verdicts = np.zeros(_TEST_THREADS, np.int32)
    try:
        kernel = compiler.program(self_test_source(feature)).kernel("test")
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
