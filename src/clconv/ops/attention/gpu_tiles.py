"""What `tiled` and `matrix_unit` share: how they cut the output into tiles, and the parts of their cost models."""

from ...core.layout import ceil_div, round_up
from ...core.problem import T
from ..common.gpu_costs import GpuAlgorithm
from ..conv.forward.gpu.costs import ForwardGpuAlgorithm
from .problem import AttentionProblem

#: A work-item's instructions for one score: its scale, maximum, exponential and sum; and for each bias or mask.
_SOFTMAX_INSTRUCTIONS, _LOAD_INSTRUCTIONS = 12, 6


class GpuAttention(GpuAlgorithm[AttentionProblem, T]):
    #: The products are those of the forward convolution, whose coefficients therefore serve.
    coefficients_file = ForwardGpuAlgorithm.coefficients_file
    hopeless = 3


def column_counts(problem: AttentionProblem, multiple: int) -> list[int]:
    """The ways to share the output's columns evenly among work-groups, as the columns of one, widest first."""
    most_parts = ceil_div(problem.value_size, multiple)
    shares = (round_up(ceil_div(problem.value_size, parts), multiple) for parts in range(1, most_parts + 1))
    return list(dict.fromkeys(shares))


def work_groups(problem: AttentionProblem, queries: int, columns: int) -> int:
    """One for each tile of so many queries and columns of the output."""
    return problem.heads * ceil_div(problem.queries, queries) * ceil_div(problem.value_size, columns)


def seen_keys(problem: AttentionProblem, tile_queries: int) -> int:
    """The keys that the average tile of queries must visit."""
    return min(problem.keys, (problem.queries + tile_queries) // 2) if problem.is_causal else problem.keys


def loads_for_score(problem: AttentionProblem) -> int:
    return (problem.bias is not None) + (problem.mask is not None)


def score_instructions(problem: AttentionProblem) -> int:
    return _SOFTMAX_INSTRUCTIONS + _LOAD_INSTRUCTIONS * loads_for_score(problem)
