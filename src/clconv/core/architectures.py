"""What OpenCL does not report of a GPU: a record for each architecture.

A *core* is the hardware that runs whole work-groups and holds their local memory: NVIDIA's multiprocessor, the compute
unit of AMD's GCN and CDNA, RDNA's work-group processor, or Intel's Xe-core. A driver may count several compute units
in each. The figures are the vendors' published ones. Only Hopper's cost models were fitted to measurements.
"""

from typing import NamedTuple

_KB = 1024


class Architecture(NamedTuple):
    name: str
    #: A core's float32 multiply-adds in each clock.
    core_lanes: int
    #: The size of every sub-group, or None where the driver's compiler chooses it.
    subgroup_size: int | None
    #: The 32-bit registers that a kernel may plan for each work-item, and how many of them a matrix product may give
    #: to accumulators, before it risks spilling.
    item_registers: int
    item_accumulators: int
    #: The compute units that the driver counts in each core.
    units_per_core: int = 1
    #: A core's float16 multiply-adds in each clock on its matrix units, with float32 sums. 0 if it has none.
    matrix_lanes: int = 0
    #: The float32 multiply-adds in the time that a byte of global memory takes, on a typical model.
    fma_per_byte: int = 12

    # What limits a core's occupancy. The defaults are Hopper's.
    registers: int = 65536
    local_bytes: int = 224 * _KB
    work_items: int = 2048
    work_groups: int = 32
    #: The local memory that the driver keeps for each work-group.
    reserved_local_bytes: int = _KB
    #: A work-item that needs more registers spills the rest.
    most_registers: int = 255
    #: Where a work-item cannot have just the registers that it needs, the numbers that it can have without asking.
    register_steps: tuple[int, ...] = ()

    #: The part of the reported local memory that a kernel must leave to the compiler.
    compiler_local_bytes: int = 0
    #: Whether the compiler may start all the loads of an unrolled loop at once, even if they then spill.
    hoists_loads: bool = False
    #: Whether the cost models were fitted to timings under this record, and so need no correction for it.
    is_fitted: bool = False
    #: Whether float64 runs at half the rate of float32 or better, as on chips for data centres. Others have a
    #: sixteenth or less.
    has_fast_float64: bool = False

    @property
    def fma_lanes(self) -> float:
        """The float32 multiply-adds in each clock of what the driver counts as one compute unit."""
        return self.core_lanes / self.units_per_core

    def allotted(self, registers: int) -> int:
        """The registers that a work-item takes from its core if it needs so many."""
        steps = self.register_steps or (registers,)
        return min([self.most_registers, *(step for step in steps if step >= registers)])


#: Cautious figures for a GPU of any other design. The portable kernels were timed under it, on Hopper.
UNKNOWN_GPU = Architecture(
    "unknown", core_lanes=64, subgroup_size=None, item_registers=168, item_accumulators=64, is_fitted=True
)

# NVIDIA. Matrix rates are GeForce cards', where an architecture has those.
HOPPER = Architecture(
    "Hopper", core_lanes=128, subgroup_size=32, item_registers=240, item_accumulators=96, matrix_lanes=2048,
    has_fast_float64=True, is_fitted=True,
)  # fmt: skip
# Before Hopper the compiler adds a few bytes of its own, and then refuses a kernel that is past the reported limit.
# An array's alignment, at most 1 KB in these kernels, can widen those bytes to as much.
_NVIDIA = HOPPER._replace(has_fast_float64=False, compiler_local_bytes=_KB, is_fitted=False)
PASCAL = _NVIDIA._replace(
    name="Pascal", matrix_lanes=0, fma_per_byte=14, local_bytes=96 * _KB, reserved_local_bytes=0
)
PASCAL_P100 = PASCAL._replace(
    name="Pascal P100", core_lanes=64, fma_per_byte=7, local_bytes=64 * _KB, has_fast_float64=True
)
VOLTA = PASCAL._replace(name="Volta", core_lanes=64, matrix_lanes=512, fma_per_byte=9, has_fast_float64=True)
TURING = VOLTA._replace(
    name="Turing",
    matrix_lanes=256,
    fma_per_byte=11,
    local_bytes=64 * _KB,
    work_items=1024,
    work_groups=16,
    has_fast_float64=False,
)
AMPERE_A100 = _NVIDIA._replace(
    name="Ampere A100",
    core_lanes=64,
    matrix_lanes=1024,
    fma_per_byte=6,
    local_bytes=164 * _KB,
    has_fast_float64=True,
)
AMPERE = _NVIDIA._replace(
    name="Ampere", matrix_lanes=256, fma_per_byte=18, local_bytes=100 * _KB, work_items=1536, work_groups=16
)
ADA = AMPERE._replace(name="Ada", fma_per_byte=36, work_groups=24)
BLACKWELL = ADA._replace(name="Blackwell", fma_per_byte=28)
BLACKWELL_B200 = _NVIDIA._replace(name="Blackwell B200", fma_per_byte=5, has_fast_float64=True)

# AMD. A core has four SIMDs. RDNA's compiler chooses between waves of 32 and 64.
GCN = Architecture(
    "GCN", core_lanes=64, subgroup_size=64, item_registers=200, item_accumulators=64, local_bytes=64 * _KB,
    work_items=2560, work_groups=16, reserved_local_bytes=0, most_registers=256, hoists_loads=True,
)  # fmt: skip
CDNA = GCN._replace(
    name="CDNA", matrix_lanes=512, fma_per_byte=8, registers=131072, work_items=2048, has_fast_float64=True
)
CDNA_3 = CDNA._replace(name="CDNA 3", matrix_lanes=1024)
RDNA_1 = GCN._replace(
    name="RDNA 1", core_lanes=128, subgroup_size=None, registers=131072, local_bytes=128 * _KB, work_groups=32
)
#: Its matrix rate is that of its packed dot products.
RDNA_2 = RDNA_1._replace(name="RDNA 2", matrix_lanes=256, fma_per_byte=20, work_items=2048)
#: From here on a SIMD can issue two multiply-adds at once. The smaller RDNA 3 chips have RDNA 2's registers.
RDNA_3 = RDNA_2._replace(name="RDNA 3", core_lanes=256, matrix_lanes=512, fma_per_byte=32, registers=196608)
RDNA_4 = RDNA_3._replace(name="RDNA 4", matrix_lanes=1024, fma_per_byte=36)

# Intel, whose driver counts vector engines. A hardware thread has 128 registers as wide as its engine, and the compiler
# runs as many work-items on it as then fit. From Xe-HPG on, a kernel can ask for half the threads with 256 each.
XE_LP = Architecture(
    "Xe-LP", core_lanes=128, subgroup_size=None, item_registers=112, item_accumulators=64, units_per_core=16,
    fma_per_byte=15, registers=16 * 7 * 128 * 8, local_bytes=128 * _KB, work_items=16 * 7 * 16, work_groups=32,
    reserved_local_bytes=0, most_registers=128, register_steps=(64, 128), hoists_loads=True,
)  # fmt: skip
GEN_9 = XE_LP._replace(
    name="Gen9", core_lanes=64, units_per_core=8, fma_per_byte=6, registers=8 * 7 * 128 * 8, local_bytes=64 * _KB,
    work_items=8 * 7 * 16, work_groups=16,
)  # fmt: skip
XE_HPG = XE_LP._replace(
    name="Xe-HPG", matrix_lanes=1024, fma_per_byte=18, registers=16 * 8 * 128 * 8, work_items=2048,
    most_registers=256,
)  # fmt: skip
XE_2 = XE_HPG._replace(name="Xe2", units_per_core=8, fma_per_byte=16)
XE_HPC = XE_2._replace(name="Xe-HPC", matrix_lanes=2048, fma_per_byte=8, has_fast_float64=True)

#: Apple publishes few of these. They are from Mesa's driver for the M1 and M2.
APPLE = Architecture(
    "Apple", core_lanes=128, subgroup_size=32, item_registers=112, item_accumulators=64, fma_per_byte=15,
    registers=53248, local_bytes=64 * _KB, work_items=3072, work_groups=24, reserved_local_bytes=0, most_registers=128,
    hoists_loads=True,
)  # fmt: skip
