"""The macros of `im2col.cl`."""

from ...core import source
from ...core.layout import Layout
from .params import pixel_stride
from .problem import ConvProblem


def is_matrix(problem: ConvProblem, x: Layout | None = None) -> bool:
    """Whether the input, or its reordered copy `x`, is its own im2col matrix: a row for each pixel, evenly spaced."""
    is_pointwise = problem.taps == problem.stride == (1,) * problem.rank and not problem.is_padded
    return is_pointwise and pixel_stride(x or problem.input) is not None


def im2col_macros(problem: ConvProblem, channels: int, x: Layout | None = None) -> str:
    """`channels` are those gathered for each tap, padding included."""
    return source.defines(
        GATHERED_C=channels, INPUT_IS_MATRIX=is_matrix(problem, x), IS_PADDED=problem.is_padded
    )
