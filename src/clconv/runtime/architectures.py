"""Tells a GPU's architecture from what its driver reports, without opening the device."""

import re
from collections.abc import Set
from typing import Any

from ..core import architectures as known
from ..core.architectures import UNKNOWN_GPU, Architecture
from .drivers import cl

#: PCI vendor identifiers.
_AMD, _INTEL = 0x1002, 0x8086

#: Each record, by the first compute capability that it serves. Maxwell's multiprocessor is much like Pascal's.
_NVIDIA = {
    (0, 0): known.PASCAL,
    (6, 0): known.PASCAL_P100,
    (6, 1): known.PASCAL,
    (7, 0): known.VOLTA,
    (7, 5): known.TURING,
    (8, 0): known.AMPERE_A100,
    (8, 6): known.AMPERE,
    (8, 9): known.ADA,
    (9, 0): known.HOPPER,
    (10, 0): known.BLACKWELL_B200,
    (11, 0): known.BLACKWELL,
}

#: Patterns for a lower-case name, of which the first that matches holds. AMD's drivers name a device by its LLVM
#: target, Mesa adds the chip's code name, and Apple's driver gives the product's name.
_AMD_NAMES = {
    r"gfx1[2-9]\d\d": known.RDNA_4,
    r"gfx11(0[01]|51)|navi3[12]": known.RDNA_3,
    r"gfx11\d\d|navi33|phoenix": known.RDNA_3._replace(registers=known.RDNA_2.registers),
    r"gfx103\d|navi2\d|vangogh|rembrandt|raphael|mendocino|(rx |pro w?)6\d00": known.RDNA_2,
    r"gfx101\d|navi1\d|(rx |pro w?)5\d00": known.RDNA_1,
    r"gfx9[45]\d|mi3\d\d": known.CDNA_3,
    r"gfx90[8a]|mi[12]\d\d|arcturus|aldebaran": known.CDNA,
}
#: The same for Intel's GPUs under Mesa, and for those of them whose extensions tell nothing.
_INTEL_NAMES = {
    r"data center gpu max": known.XE_HPC,
    r"\((bmg|lnl|ptl)\b": known.XE_2,
    r"\(dg2\b": known.XE_HPG,
    r"hd graphics (p?[56]\d\d|[456]\d00)|iris\S* (plus |pro )?graphics": known.GEN_9,
}


def architecture_of(handle: Any) -> Architecture:
    """The record for a pyopencl device. A CPU's is `UNKNOWN_GPU`, for the GPU kernels that tests run on it."""
    if handle.type & cl.device_type.CPU or not handle.type & cl.device_type.GPU:
        return UNKNOWN_GPU
    name, extensions = handle.name.lower(), set(handle.extensions.split())
    if "cl_nv_device_attribute_query" in extensions:
        version = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
        return _NVIDIA[max(first for first in _NVIDIA if first <= version)]
    # Apple's driver has identifiers of its own, so the names count too.
    if handle.vendor_id == _AMD or re.search(r"\b(amd|radeon)\b", name):
        return _amd(name, extensions)
    if handle.vendor_id == _INTEL or "intel" in name:
        return _intel(name, extensions)
    return known.APPLE if name.startswith("apple") else UNKNOWN_GPU


def as_planned(architecture: Architecture, features: Set[str]) -> Architecture:
    """Hopper with its PTX hidden counts as unknown. That is how the kernels for other vendors' GPUs are measured."""
    return UNKNOWN_GPU if architecture == known.HOPPER and "ptx" not in features else architecture


def _amd(name: str, extensions: Set[str]) -> Architecture:
    found = _by_name(_AMD_NAMES, name) or known.GCN
    # AMD's own drivers count RDNA's work-group processors. The others count the two compute units in each.
    counts_halves = found.name.startswith("RDNA") and "cl_amd_device_attribute_query" not in extensions
    return found._replace(units_per_core=2) if counts_halves else found


def _intel(name: str, extensions: Set[str]) -> Architecture:
    """pyopencl cannot ask for the IP version, but the generations differ in their matrix extensions."""
    if "cl_intel_subgroup_split_matrix_multiply_accumulate" in extensions:
        by_extensions = known.XE_HPG
    elif extensions & {"cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_subgroup_2d_block_io"}:
        by_extensions = known.XE_2
    else:
        by_extensions = known.XE_LP
    found = _by_name(_INTEL_NAMES, name) or by_extensions
    if name.startswith("mesa"):  # which counts whole cores, and has no way to ask for the large register file
        return found._replace(units_per_core=1, most_registers=known.XE_LP.most_registers)
    return found


def _by_name(records: dict[str, Architecture], name: str) -> Architecture | None:
    return next((record for pattern, record in records.items() if re.search(pattern, name)), None)
