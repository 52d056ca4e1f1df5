"""The GPUs to compile for, each with the capabilities that its driver would report."""

from typing import NamedTuple

from clconv.core import architectures
from clconv.core.capabilities import NVIDIA_LOCAL_BYTES, Capabilities
from clconv.runtime.features import HOPPER_LOCAL_BYTES

from .compilers import Amd, Intel, Nvidia, Strict, Toolchain


class Target(NamedTuple):
    product: str
    toolchain: Toolchain
    device: Capabilities
    #: Whether its kernels were chosen by timing them on the hardware, which outweighs a spill.
    is_measured: bool = False


def _gpu(architecture, compute_units, gigahertz, local_bytes, max_group, features):
    return Capabilities(
        kind="gpu", compute_units=compute_units, clock_hz=gigahertz * 1e9, vector_width=1, vector_registers=16,
        local_bytes=local_bytes, max_group=max_group, max_buffer=2**32, max_image=(16384, 16384),
        features=frozenset({"images", *features.split()}), architecture=architecture,
    )  # fmt: skip


def _amd(product, processor, architecture, compute_units, gigahertz, unit):
    device = _gpu(architecture, compute_units, gigahertz, 65536, 256, f"float64 half subgroups {unit}")
    return Target(product, Amd(processor), device)


def _intel(product, processor, architecture, compute_units, gigahertz, local_bytes, features):
    features += (
        " half subgroups subgroup_shuffle subgroup_shuffle_relative intel_subgroups required_subgroup_size"
    )
    return Target(
        product, Intel(processor), _gpu(architecture, compute_units, gigahertz, local_bytes, 1024, features)
    )


def _nvidia(product, processor, architecture, compute_units, gigahertz, features):
    local_bytes = HOPPER_LOCAL_BYTES if "large_local" in features else NVIDIA_LOCAL_BYTES
    device = _gpu(architecture, compute_units, gigahertz, local_bytes, 1024, f"float64 ptx {features}")
    return Target(product, Nvidia(processor), device, is_measured=architecture == architectures.HOPPER)


TARGETS = {
    "gfx1030": _amd("Radeon RX 6800 XT", "gfx1030", architectures.RDNA_2, 36, 2.25, "dot2"),
    "gfx1100": _amd("Radeon RX 7900 XTX", "gfx1100", architectures.RDNA_3, 48, 2.5, "wmma_gfx11"),
    "gfx1201": _amd("Radeon RX 9070 XT", "gfx1201", architectures.RDNA_4, 32, 2.97, "wmma_gfx12"),
    "gfx942": _amd("Instinct MI300X", "gfx942", architectures.CDNA_3, 304, 2.1, "mfma"),
    "dg2": _intel("Arc A770", "dg2-g10", architectures.XE_HPG, 512, 2.4, 65536, "xmx8"),
    "bmg": _intel("Arc B580", "bmg-g21", architectures.XE_2, 160, 2.85, 131072, "float64 xmx16"),
    "sm_75": _nvidia("GeForce RTX 2080", "sm_75", architectures.TURING, 46, 1.71, "mma_k8"),
    "sm_89": _nvidia("GeForce RTX 4090", "sm_89", architectures.ADA, 128, 2.52, "mma"),
    "sm_90": _nvidia("H100", "sm_90a", architectures.HOPPER, 132, 1.98, "mma wgmma large_local"),
    "strict": Target("Apple M1", Strict(), _gpu(architectures.APPLE, 8, 1.0, 32768, 256, "")),
}
