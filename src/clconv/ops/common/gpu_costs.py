"""The GPU kernels' cost model. An algorithm counts its work, and fitted coefficients turn that into a time.

`tools/fit_costs.py` writes the coefficients, from measurements on Hopper. They are in clocks of one core, so they
carry over to a GPU of another size, and they are scaled by its lanes for one of another architecture.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from ...core.architectures import HOPPER, Architecture
from ...core.capabilities import Capabilities
from ...core.problem import Candidate, P, T
from .cost_model import Modelled

#: The work-items that the model counts as issuing one instruction together.
WARP = 32


class Counts(NamedTuple):
    """What one choice of parameters asks of the hardware."""

    tiles: int
    #: The tiles that one core works on at once, and the warps on each.
    occupancy: int
    warps: int
    # For one tile:
    multiplying: float  # clocks of the tensor cores or FMA units
    instructions: float  # other instructions, summed over its warps
    local: float  # accesses of 128 bytes to local memory or the L1 cache
    fetched: float  # bytes from the L2 cache
    waits: float  # times that a warp waits for its operands
    outputs: float  # values that one work-item stores
    # For the whole problem:
    memory: float  # bytes
    copied: float = 0  # bytes that its other launches move
    launches: int = 1
    #: Whether split-K is used, and the partial sums that one work-item then adds in the reduction.
    is_split: bool = False
    merged: float = 0
    #: The factor by which spills slow the main launch, from `spill_slowdown`.
    spilling: float = 1


class Coefficients(NamedTuple):
    """Clocks for each unit of a `Counts`.

    The first five give throughput limits. Those named `own_` give the latency of one tile, which occupancy hides.
    """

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
    #: The exponent of the p-norm that combines the limits: 1 if they add up, large if only the greatest counts.
    overlap: float
    #: For the bytes that all the cores fetch together, since they share the L2 cache's bandwidth.
    all_fetched: float = 0


class GpuAlgorithm(Modelled[P, T]):
    """An algorithm whose estimates come from this model."""

    coefficient_type = Coefficients
    #: Whether `Counts.multiplying` is work for the matrix units, and not for the FMA lanes.
    uses_matrix_unit: ClassVar[bool] = False
    #: Whether each work-group takes a fixed list of tiles, so that a partly idle last wave takes its whole time.
    is_persistent: ClassVar[bool] = False

    @abstractmethod
    def settings(self, problem: P, device: Capabilities) -> Iterable[T]:
        """The parameters that are worth an estimate."""

    def candidates(self, problem: P, device: Capabilities) -> list[Candidate[T]]:
        return self.estimates(problem, device, self.settings(problem, device))

    def allows(self, problem: P, device: Capabilities, parameters: T) -> bool:
        return parameters in self.settings(problem, device)

    def clocks(self, counts: Any, coefficients: Coefficients, device: Capabilities) -> Any:
        tiles_per_core = -(-counts.tiles // device.cores)
        bytes_per_clock = device.memory_rate / device.clock_hz
        issuing, matrix = _slowdowns(device.architecture, coefficients)
        multiplying = counts.multiplying * (matrix if self.uses_matrix_unit else issuing)
        latency = (
            coefficients.own_start
            + coefficients.own_multiplying * multiplying
            + coefficients.own_instructions * counts.instructions / counts.warps
            + coefficients.own_waits * counts.waits
            + coefficients.own_outputs * counts.outputs
        )
        waves = -(-tiles_per_core // counts.occupancy)
        if not self.is_persistent:  # halfway between their exact number and the next whole one
            waves = (waves + tiles_per_core / counts.occupancy) / 2
        limits = (
            tiles_per_core
            * (
                coefficients.multiplying * multiplying
                + coefficients.instructions * counts.instructions * issuing
            ),
            tiles_per_core * coefficients.local * counts.local,
            tiles_per_core * coefficients.fetched * counts.fetched,
            counts.tiles / device.cores * coefficients.all_fetched * counts.fetched,
            coefficients.memory * counts.memory / bytes_per_clock,
            waves * latency,
        )
        busy = sum(limit**coefficients.overlap for limit in limits) ** (1 / coefficients.overlap)
        reduction = coefficients.split * counts.is_split + coefficients.merged * counts.merged
        return (
            busy * counts.spilling
            + reduction
            + coefficients.copied * counts.copied / bytes_per_clock
            + coefficients.launch * counts.launches
        )


def _slowdowns(architecture: Architecture, coefficients: Coefficients) -> tuple[float, float]:
    """The clocks that a core takes for what Hopper's does in one: on its FMA lanes, and on its matrix units."""
    if architecture.is_fitted:
        return 1, 1
    # The coefficient holds what a kernel loses of Hopper's peak. Smaller units slow it only if their own peak is lower.
    at_peak = HOPPER.matrix_lanes / (architecture.matrix_lanes or architecture.core_lanes)
    return HOPPER.core_lanes / architecture.core_lanes, max(1, at_peak / coefficients.multiplying)
