"""The cost model of the CPU's kernels: each counts what it does, and each count has a fitted coefficient.

`tools/fit_costs.py` writes the coefficients.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.problem import Candidate, T
from .....core.recipe import Recipe
from ....common.cost_model import Modelled
from ....common.cpu.caches import SHARED_CACHE, missed
from ...problem import ConvProblem


class Events(NamedTuple):
    """Counts of what a launch does or, as coefficients, the cycles of one core for each."""

    multiply_add: float = 0  # of vectors
    load: float = 0  # beside multiply-adds, which hide most of it
    unaligned_load: float = 0
    distant_load: float = 0  # from L2, not prefetched
    stall: float = 0  # an idle multiply-add slot: too few accumulators to hide the latency
    shuffle: float = 0
    loop: float = 0  # starting a row of taps
    spilled_address: float = 0  # at that start, of a pixel for which no register is left
    pixel: float = 0  # computing a pixel's addresses
    store: float = 0
    scalar_store: float = 0
    copy: float = 0  # staging one vector
    transposed_copy: float = 0
    scalar_copy: float = 0
    staged_row: float = 0
    input_transform: float = 0  # for each vector that a pass reads or writes
    output_transform: float = 0
    partial_sum: float = 0  # a vector of one of Winograd's products
    spilled_byte: float = 0  # one that is read again after it has left the core's own caches
    evicted_byte: float = 0  # likewise, after it has left all the caches
    task: float = 0
    # The rest is not computing, and partly overlaps with it.
    near_byte: float = 0  # from the shared cache, in the cycles that `Capabilities.memory_rate` implies
    far_byte: float = 0  # from memory, likewise
    launch: float = 0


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

    def on_busiest_core(self, device: Capabilities) -> Events:
        own_tasks, far = ceil_div(self.tasks, device.compute_units), missed(self.footprint, SHARED_CACHE)
        own = {name: count * own_tasks / self.tasks for name, count in self.events.items()}
        moving = self.traffic * device.clock_hz / device.memory_rate
        return Events(**own, task=own_tasks, near_byte=moving * (1 - far), far_byte=moving * far, launch=1)


class Scheduled(Protocol):
    def recipe(self) -> Recipe: ...

    def work(self) -> Work: ...


class CpuAlgorithm(Modelled[ConvProblem, T]):
    """An algorithm whose estimates come from this model."""

    coefficients_file, coefficient_type = Path(__file__).with_name("coefficients.json"), Events
    hopeless = 1.5
    ranks = (2, 3)

    @abstractmethod
    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: T) -> Scheduled: ...

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: T) -> Recipe:
        return self.schedule(problem, device, parameters).recipe()

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: T) -> Events:
        return self.schedule(problem, device, parameters).work().on_busiest_core(device)

    def coefficients_name(self, problem: ConvProblem, device: Capabilities) -> str:
        return "cpu" if problem.rank == 2 else "cpu_volume"

    def clocks(self, counts: Any, coefficients: Events, device: Capabilities) -> Any:
        *computing, near, far, launch = (n * each for n, each in zip(counts, coefficients, strict=True))
        return launch + (sum(computing) ** 2 + (near + far) ** 2) ** 0.5

    def seconds_of(self, work: Work, problem: ConvProblem, device: Capabilities) -> float:
        """The estimate for any kernel that does this work."""
        coefficients = self.coefficients(problem, device)
        return float(self.clocks(work.on_busiest_core(device), coefficients, device)) / device.clock_hz

    def shortlist(
        self, problem: ConvProblem, device: Capabilities, settings: Iterable[T], most: int
    ) -> list[Candidate[T]]:
        return sorted(self.estimates(problem, device, settings), key=lambda candidate: candidate.seconds)[
            :most
        ]
