"""What an algorithm may know of a device."""

from dataclasses import dataclass
from typing import Literal

from .architectures import UNKNOWN_GPU, Architecture
from .features import FEATURES

#: The refusal of an algorithm that goes wrong without `has_barriers`. A call that names it gets the default.
NO_BARRIERS = "needs barriers, which PoCL miscompiles before version 7"

#: A source that holds this line is built with -cl-fp32-correctly-rounded-divide-sqrt. It needs `has_rounded_division`.
ROUNDED_DIVISION = "// correctly rounded division and square roots\n"

#: The local memory that any of NVIDIA's GPUs gives a work-group, without the feature "large_local".
NVIDIA_LOCAL_BYTES = 48 * 1024


@dataclass(frozen=True)
class Capabilities:
    kind: Literal["gpu", "cpu"]
    compute_units: int
    clock_hz: float
    #: Floats in a CPU's vector register (1 on a GPU), and how many such registers it has.
    vector_width: int
    vector_registers: int
    #: A work-group's most local memory, of which a kernel may declare `usable_local_bytes`, and its most work-items.
    local_bytes: int
    max_group: int
    max_buffer: int
    #: The largest image2d_t, as (width, height).
    max_image: tuple[int, int]
    features: frozenset[str]
    #: False for a CPU driver that miscompiles barriers, and with them the operations of sub-groups.
    has_barriers: bool = True
    #: Whether the driver offers correctly rounded float32 division and square roots (`ROUNDED_DIVISION`).
    has_rounded_division: bool = False
    architecture: Architecture = UNKNOWN_GPU
    #: Whether a matrix unit beat the plain kernel in a short timing on this device, which makes it a default.
    has_fast_unit: bool = False
    #: The most parameters that a kernel may have, where a driver allows fewer than fit in OpenCL's 1 KB.
    max_parameters: int | None = None
    #: A CPU's further cores, which the driver reports but the process's affinity mask or CPU quota rules out.
    unusable_units: int = 0

    def __hash__(self) -> int:
        """Of a few fields only, since every recipe looks up several cached parts by it."""
        return hash((self.compute_units, self.local_bytes, self.max_group, self.features))

    def has(self, feature: str) -> bool:
        assert feature in FEATURES, feature
        return feature in self.features

    @property
    def cores(self) -> int:
        """The cores, each of which runs whole work-groups. Some GPU drivers count several compute units in one."""
        return max(1, self.compute_units // self.architecture.units_per_core)

    @property
    def usable_local_bytes(self) -> int:
        """The most local memory that a kernel may declare."""
        return self.local_bytes - self.architecture.compiler_local_bytes

    @property
    def standard_local_bytes(self) -> int:
        """The same on an NVIDIA GPU, for a kernel that does without the feature "large_local"."""
        return NVIDIA_LOCAL_BYTES - self.architecture.compiler_local_bytes

    def occupancy(self, work_items: int, registers: int, local_bytes: int = 0) -> int:
        """How many work-groups of that size each of a GPU's `cores` holds at once. `registers` are one work-item's."""
        core = self.architecture
        by_registers = core.registers // (work_items * core.allotted(registers))
        by_local_memory = core.local_bytes // max(local_bytes + core.reserved_local_bytes, 1)
        return max(1, min(by_registers, by_local_memory, core.work_items // work_items, core.work_groups))

    @property
    def fma_rate(self) -> float:
        """A rough peak in float32 multiply-adds a second, for cost models."""
        lanes = 2 * self.vector_width if self.kind == "cpu" else self.architecture.fma_lanes
        return self.compute_units * lanes * self.clock_hz

    @property
    def memory_rate(self) -> float:
        """A rough peak in bytes a second, for cost models: OpenCL does not report it."""
        if self.kind == "cpu":
            return min(self.compute_units, 8) * 12e9
        return self.fma_rate / self.architecture.fma_per_byte
