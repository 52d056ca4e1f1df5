"""What an algorithm may know of a device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .features import FEATURES

#: The refusal of an algorithm that goes wrong without `has_barriers`. A call that names it gets the default.
NO_BARRIERS = "needs barriers, which PoCL miscompiles before version 7"

#: A source that holds this line is built with -cl-fp32-correctly-rounded-divide-sqrt. It needs `has_rounded_division`.
ROUNDED_DIVISION = "// correctly rounded division and square roots\n"


class Architecture(NamedTuple):
    """Facts about one compute unit of a GPU that OpenCL does not report."""

    #: Float32 multiply-adds in each clock.
    fma_lanes: int
    #: The size of every sub-group, or None where the driver's compiler chooses it.
    subgroup_size: int | None
    #: The 32-bit registers that a kernel may plan for each work-item, and how many of them a matrix product may give
    #: to accumulators, before it risks spilling.
    item_registers: int
    item_accumulators: int
    # What limits occupancy. The defaults are Hopper's, on which the cost models were fitted.
    registers: int = 65536
    local_bytes: int = 224 * 1024
    work_items: int = 2048
    work_groups: int = 32


NVIDIA = Architecture(fma_lanes=128, subgroup_size=32, item_registers=240, item_accumulators=96)
#: Cautious figures for a GPU that nobody has measured.
UNKNOWN_GPU = Architecture(fma_lanes=64, subgroup_size=None, item_registers=168, item_accumulators=64)

#: The local memory that any of NVIDIA's GPUs gives a work-group, without the feature "large_local".
NVIDIA_LOCAL_BYTES = 48 * 1024
#: A work-item that needs more registers spills the rest.
_REGISTER_LIMIT = 255
#: The local memory that the driver keeps for each work-group.
_RESERVED_LOCAL_BYTES = 1024


@dataclass(frozen=True)
class Capabilities:
    kind: Literal["gpu", "cpu"]
    compute_units: int
    clock_hz: float
    #: Floats in a CPU's vector register (1 on a GPU), and how many such registers it has.
    vector_width: int
    vector_registers: int
    #: The most local memory that a work-group may declare, and the most work-items that it may have.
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

    def has(self, feature: str) -> bool:
        assert feature in FEATURES, feature
        return feature in self.features

    def occupancy(self, work_items: int, registers: int, local_bytes: int = 0) -> int:
        """How many work-groups of that size a GPU's compute unit holds at once. `registers` are one work-item's."""
        unit = self.architecture
        by_registers = unit.registers // (work_items * min(registers, _REGISTER_LIMIT))
        by_local_memory = unit.local_bytes // (local_bytes + _RESERVED_LOCAL_BYTES)
        return max(1, min(by_registers, by_local_memory, unit.work_items // work_items, unit.work_groups))

    @property
    def fma_rate(self) -> float:
        """A rough peak in float32 multiply-adds a second, for cost models."""
        lanes = 2 * self.vector_width if self.kind == "cpu" else self.architecture.fma_lanes
        return self.compute_units * lanes * self.clock_hz

    @property
    def memory_rate(self) -> float:
        """A rough peak in bytes a second, for cost models: OpenCL does not report it."""
        return min(self.compute_units, 8) * 12e9 if self.kind == "cpu" else self.fma_rate / 12
