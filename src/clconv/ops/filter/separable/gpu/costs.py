"""The time of a GPU kernel that streams down bands of rows. The constants are fitted to an H200."""

from typing import NamedTuple

from .....core.capabilities import Capabilities
from .....core.layout import round_up
from ..problem import PlaneProblem, row_alignment

_LAUNCH_SECONDS = 5e-6
#: A group's first load, and each later step's.
_START_SECONDS, _STEP_SECONDS = 0.95e-6, 0.14e-6
#: What instructions cost over the peak rate, and what few work-items or few groups on a compute unit add.
_ISSUE, _FEW_THREADS, _FEW_GROUPS = 0.82, 76.0, 0.48
#: The time of the bytes over the rough peak's, and the share of it that a byte read again takes.
_BYTES, _REREAD = 0.65, 0.48
#: The share of a group's life for which the device drains at the end.
_TAIL = 0.32
#: Arithmetic and transfers add up like the sides of a triangle, with this exponent.
_OVERLAP = 2.8


class StreamCounts(NamedTuple):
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


def seconds(problem: PlaneProblem, device: Capabilities, demand: StreamCounts) -> float:
    for_each_unit = max(demand.groups / device.compute_units, 1)
    resident = min(
        device.occupancy(demand.threads, allotted(demand.registers), demand.local_bytes), for_each_unit
    )
    waves = for_each_unit / resident
    issuing = for_each_unit * device.compute_units * demand.threads * demand.instructions / device.fma_rate
    issuing *= _ISSUE + _FEW_THREADS / (resident * demand.threads) + _FEW_GROUPS / resident
    moved = problem.input.nbytes * (1 + _REREAD * (demand.reads - 1)) + problem.output.nbytes
    waiting = waves * (_START_SECONDS + demand.steps * _STEP_SECONDS)
    parts = issuing, _BYTES * moved / device.memory_rate, waiting
    busy: float = sum(part**_OVERLAP for part in parts) ** (1 / _OVERLAP)
    return _LAUNCH_SECONDS + busy * (1 + _TAIL / waves)


def piecemeal(problem: PlaneProblem) -> tuple[float, float]:
    """What it adds for each element, in instructions, to load and to store rows that lie across words."""
    return 6.0 * (row_alignment(problem.input) < 4), 40.0 * (row_alignment(problem.output) < 4)
