"""The cost model of the CPU's kernels: each counts what it does, and each count has a fitted price."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ....core.capabilities import Capabilities
from ....core.layout import ceil_div
from ....core.problem import Candidate, T

#: Cycles of one core for each event. docs/cpu-performance.md says how they were fitted.
CYCLES = {
    "multiply_add": 0.45,  # of vectors
    "load": 0.05,  # beside multiply-adds, which hide most of it
    "unaligned_load": 0.3,
    "distant_load": 0.5,  # from the second cache, unforeseen
    "stall": 0.5,  # a multiply-add's turn that passes because too few sums are under way
    "shuffle": 0.5,
    "loop": 5.0,  # setting out on a row of taps
    "pixel": 3.0,  # finding a pixel's place
    "store": 1.0,
    "scalar_store": 1.0,
    "copy": 2.0,  # staging one vector
    "transposed_copy": 4.0,
    "scalar_copy": 1.0,
    "staged_row": 30.0,
    "input_transform": 2.0,  # for each vector that a pass reads or writes
    "output_transform": 2.0,
    "partial_sum": 1.0,  # a vector of one of Winograd's products
    "spilled_byte": 0.02,  # one that is read again after it has left the core's own caches
    "task": 300.0,
}
#: Time for a byte from the shared cache and from memory, in units of `1 / Capabilities.memory_rate`.
BYTE_TIMES = {"near": 0.4, "far": 1.0}
LAUNCH_SECONDS = 15e-6

#: OpenCL does not report caches reliably. These suit most processors of the last ten years.
FIRST_CACHE, OWN_CACHE, SHARED_CACHE = 32 * 2**10, 512 * 2**10, 16 * 2**20

#: The tuner need not measure what is estimated to be this much slower than the best.
_HOPELESS = 1.5


@dataclass
class Work:
    """What one launch does, on all cores together."""

    tasks: int
    #: The bytes that pass between the cores and the rest of the machine, and how many of them are distinct.
    traffic: float
    footprint: float
    events: dict[str, float] = field(default_factory=dict)

    def add(self, **counts: float) -> None:
        for name, count in counts.items():
            self.events[name] = self.events.get(name, 0) + count

    def seconds(self, device: Capabilities) -> float:
        cycles = self.tasks * CYCLES["task"] + sum(CYCLES[name] * n for name, n in self.events.items())
        computing = cycles / self.tasks * ceil_div(self.tasks, device.compute_units) / device.clock_hz
        far = missed(self.footprint, SHARED_CACHE)
        moving = (
            self.traffic * (BYTE_TIMES["far"] * far + BYTE_TIMES["near"] * (1 - far)) / device.memory_rate
        )
        return LAUNCH_SECONDS + float((computing**2 + moving**2) ** 0.5)  # they overlap in part


def missed(nbytes: float, cache: int) -> float:
    """The share of `nbytes`, read over and over, that a cache has lost each time."""
    return nbytes**2 / (nbytes**2 + cache**2)


def shortlist(candidates: Iterable[Candidate[T]], most: int) -> list[Candidate[T]]:
    ranked = sorted(candidates, key=lambda candidate: candidate.seconds)
    return [candidate for candidate in ranked[:most] if candidate.seconds <= _HOPELESS * ranked[0].seconds]
