"""What an algorithm may know of a device."""

from dataclasses import dataclass
from typing import Literal

#: Every optional capability, with what it allows. `CLCONV_DISABLE` takes these names.
FEATURES = {
    "float64": "double precision",
    "half": "half arithmetic; half storage needs no feature",
    "images": "image2d_t",
    "avx512": "vectors of 16 floats on a CPU",
    "subgroups": "sub-group identifiers, broadcasts and reductions",
    "subgroup_shuffle": "sub_group_shuffle",
    "subgroup_shuffle_relative": "sub_group_shuffle_up and sub_group_shuffle_down",
    "intel_subgroups": "Intel's shuffles and block reads",
    "required_subgroup_size": "the intel_reqd_sub_group_size attribute",
    "ptx": "inline PTX, with warps of 32",
    "mma": "mma.sync, ldmatrix and cp.async",
    "wgmma": "wgmma, mbarrier and bulk copies",
    "large_local": "static local arrays beyond the reported limit",
}

#: Hiding a feature hides those that build on it.
DEPENDENTS = {
    "subgroups": (
        "subgroup_shuffle",
        "subgroup_shuffle_relative",
        "intel_subgroups",
        "required_subgroup_size",
    ),
    "ptx": ("mma", "wgmma", "large_local"),
    "mma": ("wgmma",),
    "large_local": ("wgmma",),
}

#: The refusal of an algorithm that goes wrong without `has_barriers`. A call that names it gets the default.
NO_BARRIERS = "needs barriers, which PoCL miscompiles before version 7"

#: A source that holds this line is built with -cl-fp32-correctly-rounded-divide-sqrt. It needs `has_rounded_division`.
ROUNDED_DIVISION = "// correctly rounded division and square roots\n"


@dataclass(frozen=True)
class Capabilities:
    kind: Literal["gpu", "cpu"]
    compute_units: int
    clock_hz: float
    #: Floats in a CPU's vector register (1 on a GPU), and how many such registers it has.
    vector_width: int
    vector_registers: int
    #: The most local memory that a group may declare.
    local_bytes: int
    max_group: int
    max_buffer: int
    #: The largest image2d_t, as (width, height).
    max_image: tuple[int, int]
    features: frozenset[str]
    #: False for a CPU's driver that miscompiles them, and with them the operations of sub-groups.
    has_barriers: bool = True
    #: Whether the driver offers correctly rounded float32 division and square roots (`ROUNDED_DIVISION`).
    has_rounded_division: bool = False

    def has(self, feature: str) -> bool:
        assert feature in FEATURES, feature
        return feature in self.features

    @property
    def fma_rate(self) -> float:
        """A rough peak in float32 multiply-adds a second, for cost models."""
        lanes = 2 * self.vector_width if self.kind == "cpu" else 128 if self.has("ptx") else 64
        return self.compute_units * lanes * self.clock_hz

    @property
    def memory_rate(self) -> float:
        """A rough peak in bytes a second, for cost models: OpenCL does not report it."""
        return min(self.compute_units, 8) * 12e9 if self.kind == "cpu" else self.fma_rate / 12
