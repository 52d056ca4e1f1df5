"""The GPU kernels' cost model. An algorithm counts what it asks of the hardware; fitted prices make that a time.

`benchmarks/fit_costs.py` writes the prices, from measurements on an H200. They are in clocks of one compute unit,
so they carry over to a GPU of another size.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.problem import Algorithm, Candidate, T
from ..problem import ConvProblem

WARP = 32
_REGISTERS = 65536
_LOCAL_BYTES = 224 * 1024


class Demand(NamedTuple):
    tiles: int
    #: The tiles that one compute unit works on at once, and the warps on each.
    resident: int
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


class Prices(NamedTuple):
    """Clocks for each unit of a `Demand`, first where units work side by side, then along one tile's own path."""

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


def clocks(demand: Any, prices: Prices, device: Capabilities) -> Any:
    """Takes a `Demand` of numbers or, for fitting, of arrays."""
    rounds = -(-demand.tiles // device.compute_units)
    bytes_per_clock = device.memory_rate / device.clock_hz
    own_path = (
        prices.own_start
        + prices.own_multiplying * demand.multiplying
        + prices.own_instructions * demand.instructions / demand.warps
        + prices.own_waits * demand.waits
        + prices.own_outputs * demand.outputs
    )
    limits = (
        rounds * (prices.multiplying * demand.multiplying + prices.instructions * demand.instructions),
        rounds * prices.local * demand.local,
        rounds * prices.fetched * demand.fetched,
        prices.memory * demand.memory / bytes_per_clock,
        (rounds / demand.resident + -(-rounds // demand.resident)) / 2 * own_path,
    )
    busy = sum(limit**prices.overlap for limit in limits) ** (1 / prices.overlap)
    merging = prices.split * demand.is_split + prices.merged * demand.merged
    return busy + merging + prices.copied * demand.copied / bytes_per_clock + prices.launch * demand.launches


def resident_groups(threads: int, registers: int, local_bytes: int = 0) -> int:
    by_registers = _REGISTERS // (threads * min(registers, 255))
    return max(1, min(by_registers, _LOCAL_BYTES // (local_bytes + 1024), 2048 // threads, 32))


@cache
def price_lists() -> dict[str, Prices]:
    return {name: Prices(**row) for name, row in json.loads(source.read(__file__, "prices.json")).items()}


class Priced(Algorithm[ConvProblem, T]):
    """An algorithm whose estimates come from this model."""

    @abstractmethod
    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterable[T]: ...

    @abstractmethod
    def demand(self, problem: ConvProblem, device: Capabilities, parameters: T) -> Demand: ...

    def price_list(self, problem: ConvProblem) -> str:
        return self.name

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[T]]:
        prices = price_lists()[self.price_list(problem)]
        for setting in self.settings(problem, device):
            demand = self.demand(problem, device, setting)
            yield Candidate(setting, clocks(demand, prices, device) / device.clock_hz)
