"""The forward kernels' cost model, with prices of its own. `tools/fit_gradient_costs.py` writes them."""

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


def split_counts(
    conv: ConvProblem, device: Capabilities, tiles: int, split_k: int, sums: int, *, reordered: int = 0, occupancy: int,
    warps: int, multiplying: float, instructions: float, local: float, fetched: float, waits: float,
) -> Counts:  # fmt: skip
    """Takes the counts of one split of one tile, which has so many `sums`, and adds the merge.

    `reordered` is the bytes of the operands' copies.
    """
    partial_bytes = tiles * split_k * sums * accumulator_type(conv.dtype).itemsize
    return Counts(
        tiles * split_k, occupancy, warps, multiplying, instructions, local, fetched, waits, sums / warps / WARP,
        conv.least_bytes + 2 * reordered, copied=partial_bytes, launches=2, is_split=reordered > 0,
        merged=split_k / reduction_ways(tiles * sums // 4, split_k, device),
    )  # fmt: skip
