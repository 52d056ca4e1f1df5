"""The forward kernels' cost model, with prices of its own. `tools/fit_gradient_costs.py` writes them."""

from pathlib import Path

from .....core import source
from .....core.capabilities import Capabilities
from .....core.problem import T
from ....common.gpu_costs import WARP, Demand, GpuAlgorithm
from ...problem import ConvProblem
from ..problem import WeightGradientProblem
from .split_k import merging_ways


class Priced(GpuAlgorithm[WeightGradientProblem, T]):
    coefficients_file = Path(__file__).with_name("coefficients.json")
    hopeless = 2.0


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
