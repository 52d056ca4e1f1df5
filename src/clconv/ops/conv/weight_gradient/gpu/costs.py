"""The forward kernels' cost model, with prices of its own. `benchmarks/fit_gradient_costs.py` writes them."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache

from .....core import source
from .....core.capabilities import Capabilities
from .....core.problem import Algorithm, Candidate, T
from ...gpu.costs import WARP, Demand, Prices, clocks
from ...problem import ConvProblem
from ..problem import WeightGradientProblem
from .splits import merging_ways

#: The tuner need not measure what is estimated to be this much slower than an algorithm's best.
_HOPELESS = 2.0


@cache
def price_lists() -> dict[str, Prices]:
    return {name: Prices(**row) for name, row in json.loads(source.read(__file__, "prices.json")).items()}


class Priced(Algorithm[WeightGradientProblem, T]):
    @abstractmethod
    def settings(self, problem: WeightGradientProblem, device: Capabilities) -> Iterable[T]: ...

    @abstractmethod
    def demand(self, problem: WeightGradientProblem, device: Capabilities, parameters: T) -> Demand: ...

    def price_list(self, problem: WeightGradientProblem) -> str:
        return self.name

    def candidates(self, problem: WeightGradientProblem, device: Capabilities) -> Iterator[Candidate[T]]:
        prices = price_lists()[self.price_list(problem)]
        found = [
            Candidate(
                setting, clocks(self.demand(problem, device, setting), prices, device) / device.clock_hz
            )
            for setting in self.settings(problem, device)
        ]
        best = min(candidate.seconds for candidate in found)
        return (candidate for candidate in found if candidate.seconds <= _HOPELESS * best)


def split_demand(
    conv: ConvProblem, device: Capabilities, tiles: int, splits: int, sums: int, *, relaid: int = 0, resident: int,
    warps: int, multiplying: float, instructions: float, local: float, fetched: float, waits: float,
) -> Demand:  # fmt: skip
    """Takes the counts of one split of one tile, which has so many `sums`, and adds the merge.

    `relaid` is the bytes of the operands' copies.
    """
    partial_bytes = tiles * splits * sums * source.sum_type(conv.dtype).itemsize
    return Demand(
        tiles * splits, resident, warps, multiplying, instructions, local, fetched, waits, sums / warps / WARP,
        conv.least_bytes + 2 * relaid, copied=partial_bytes, launches=2, is_split=relaid > 0,
        merged=splits / merging_ways(tiles * sums // 4, splits, device),
    )  # fmt: skip
