"""The GPU kernels' cost model. An algorithm counts what it asks of the hardware; fitted prices make that a time.

`tools/fit_costs.py` writes the prices, from measurements on an H200. They are in clocks of one compute unit,
so they carry over to a GPU of another size.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...core.capabilities import Capabilities
from ...core.problem import Candidate, P, T
from .cost_model import Modelled

#: The work-items that the model counts as issuing one instruction together.
WARP = 32


class Counts(NamedTuple):
    tiles: int
    #: The tiles that one compute unit works on at once, and the warps on each.
    occupancy: int
    warps: int
    # Of one tile:
    multiplying: float  # clocks of the unit that multiplies
    instructions: float  # others, summed over its warps
    local: float  # accesses of 128 bytes to local memory or the nearest cache
    fetched: float  # bytes from the shared cache
    waits: float  # times that a warp waits for its operands
    outputs: float  # values that one work-item stores
    # Of the whole:
    memory: float  # bytes
    copied: float = 0  # bytes that its other launches move
    launches: int = 1
    #: Whether the depth is split, and the partial sums that one work-item then adds.
    is_split: bool = False
    merged: float = 0


class Coefficients(NamedTuple):
    """Clocks for each unit of a `Counts`, first where units work side by side, then along one tile's own path."""

    multiplying: float
    instructions: float
    local: float
    fetched: float
    memory: float
    own_start: float
    own_multiplying: float
    own_instructions: float
    own_waits: float
    own_outputs: float
    copied: float
    launch: float
    split: float
    merged: float
    #: 1 if the limits add up, and large if only the greatest counts.
    overlap: float


class GpuAlgorithm(Modelled[P, T]):
    """An algorithm whose estimates come from this model."""

    coefficient_type = Coefficients

    @abstractmethod
    def settings(self, problem: P, device: Capabilities) -> Iterable[T]:
        """The parameters that are worth an estimate."""

    def candidates(self, problem: P, device: Capabilities) -> list[Candidate[T]]:
        return self.estimates(problem, device, self.settings(problem, device))

    def clocks(self, counts: Any, coefficients: Coefficients, device: Capabilities) -> Any:
        rounds = -(-counts.tiles // device.compute_units)
        bytes_per_clock = device.memory_rate / device.clock_hz
        own_path = (
            coefficients.own_start
            + coefficients.own_multiplying * counts.multiplying
            + coefficients.own_instructions * counts.instructions / counts.warps
            + coefficients.own_waits * counts.waits
            + coefficients.own_outputs * counts.outputs
        )
        limits = (
            rounds
            * (
                coefficients.multiplying * counts.multiplying
                + coefficients.instructions * counts.instructions
            ),
            rounds * coefficients.local * counts.local,
            rounds * coefficients.fetched * counts.fetched,
            coefficients.memory * counts.memory / bytes_per_clock,
            (rounds / counts.occupancy + -(-rounds // counts.occupancy)) / 2 * own_path,
        )
        busy = sum(limit**coefficients.overlap for limit in limits) ** (1 / coefficients.overlap)
        reduction = coefficients.split * counts.is_split + coefficients.merged * counts.merged
        return (
            busy
            + reduction
            + coefficients.copied * counts.copied / bytes_per_clock
            + coefficients.launch * counts.launches
        )
