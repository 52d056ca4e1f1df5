"""The weight gradient's coefficients for the GPU cost model. `tools/fit_costs.py` writes them."""

from pathlib import Path

from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.problem import T
from ....common.gpu_costs import WARP, Counts, GpuAlgorithm
from ...problem import ConvProblem
from ..problem import WeightGradientProblem
from .split_k import reduction_ways


class GradientGpuAlgorithm(GpuAlgorithm[WeightGradientProblem, T]):
    coefficients_file = Path(__file__).with_name("coefficients.json")
    hopeless = 2.0
    ranks = 2, 3


def split_counts(
    conv: ConvProblem, device: Capabilities, tiles: int, split_k: int, accumulators: int, *, reordered: int = 0,
    occupancy: int, warps: int, multiplying: float, instructions: float, local: float, fetched: float, waits: float,
    needs_reduction: bool = True,
) -> Counts:  # fmt: skip
    """Takes the counts of one split of one tile, which has so many `accumulators`, and adds the reduction.

    `reordered` is the bytes of the operands' copies.
    """
    partial_bytes = tiles * split_k * accumulators * accumulator_type(conv.dtype).itemsize
    return Counts(
        tiles=tiles * split_k,
        occupancy=occupancy,
        warps=warps,
        multiplying=multiplying,
        instructions=instructions,
        local=local,
        fetched=fetched,
        waits=waits,
        outputs=accumulators / warps / WARP,
        memory=conv.least_bytes + 2 * reordered,
        copied=partial_bytes * needs_reduction,
        launches=1 + needs_reduction,
        # `launches` counts the reduction, so this flag carries the fixed cost of reordering instead.
        is_split=reordered > 0,
        merged=split_k / reduction_ways(tiles * accumulators // 4, split_k, device) * needs_reduction,
    )
