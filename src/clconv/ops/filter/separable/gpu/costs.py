"""The cost model of GPU kernels that stream down bands of rows. The coefficients are fitted to an H200."""

from typing import NamedTuple

from .....core.capabilities import Capabilities
from .....core.layout import round_up
from ....common.registers import spill_slowdown
from ..problem import PlaneProblem, row_alignment

_LAUNCH_SECONDS = 5e-6
#: The latency of a work-group's first load, and of each later step's.
_START_SECONDS, _STEP_SECONDS = 0.95e-6, 0.14e-6
#: The time to issue instructions relative to the peak rate, and the penalties for low occupancy: for few work-items
#: and for few work-groups on a compute unit.
_ISSUE, _FEW_THREADS, _FEW_GROUPS = 0.82, 76.0, 0.48
#: The time to move a byte relative to the device's nominal rate, and the relative cost of reading one again.
_BYTES, _REREAD = 0.65, 0.48
#: The tail effect: the part of a wave that is lost while the device drains.
_TAIL = 0.32
#: Arithmetic, transfers and latency overlap in part, so their times combine as a p-norm with this exponent.
_OVERLAP = 2.8


class StreamCounts(NamedTuple):
    """What a launch does, as the input of `seconds`."""

    groups: int
    threads: int
    #: Of each work-item.
    registers: int
    instructions: float
    steps: int
    #: Elements read for each one written.
    reads: float
    local_bytes: int = 0


def allotted(registers: int) -> int:
    """A work-item gets its registers eight at a time."""
    return round_up(registers, 8)


def seconds(problem: PlaneProblem, device: Capabilities, counts: StreamCounts) -> float:
    for_each_unit = max(counts.groups / device.cores, 1)
    occupancy = min(
        device.occupancy(counts.threads, allotted(counts.registers), counts.local_bytes), for_each_unit
    )
    waves = for_each_unit / occupancy
    issuing = for_each_unit * device.cores * counts.threads * counts.instructions / device.fma_rate
    issuing *= _ISSUE + _FEW_THREADS / (occupancy * counts.threads) + _FEW_GROUPS / occupancy
    moved = problem.input.nbytes * (1 + _REREAD * (counts.reads - 1)) + problem.output.nbytes
    waiting = waves * (_START_SECONDS + counts.steps * _STEP_SECONDS)
    parts = issuing, _BYTES * moved / device.memory_rate, waiting
    busy: float = sum(part**_OVERLAP for part in parts) ** (1 / _OVERLAP)
    return _LAUNCH_SECONDS + busy * (1 + _TAIL / waves) * spill_slowdown(device, counts.registers)


def piecemeal(problem: PlaneProblem) -> tuple[float, float]:
    """The extra instructions for each element, to load and to store rows that are not aligned to 32-bit words."""
    return 6.0 * (row_alignment(problem.input) < 4), 40.0 * (row_alignment(problem.output) < 4)
