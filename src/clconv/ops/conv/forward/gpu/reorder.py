"""A reordered, channels-last copy of the input, for kernels that fetch it in aligned chunks of 16 bytes."""

from .....core import source
from .....core.element_types import ELEMENT_TYPES
from .....core.layout import CHANNELS_LAST, Layout, ceil_div, round_up
from .....core.recipe import Arguments, Launch, Operand, Scratch, ints, longs
from ...params import Input
from ...problem import ConvProblem

CHUNK_BYTES = 16
_THREADS = 256


def chunked_channels(problem: ConvProblem) -> int:
    """A group's input channels, padded to whole chunks."""
    return round_up(problem.in_channels, CHUNK_BYTES // problem.dtype.itemsize)


def needs_reorder(problem: ConvProblem) -> bool:
    return chunked_channels(problem) != problem.in_channels or problem.input.vector_bytes(1) < CHUNK_BYTES


def reordered_bytes(problem: ConvProblem) -> int:
    return problem.input.nbytes // problem.in_channels * chunked_channels(problem) * needs_reorder(problem)


def chunked_input(problem: ConvProblem) -> tuple[Input, tuple[Launch, ...]]:
    """The input as the kernel will read it, and the launch that makes it so if it is not so already."""
    if not needs_reorder(problem):
        return Input(Operand("input"), problem.input), ()
    shape = problem.batch, chunked_channels(problem) * problem.groups, *problem.in_size
    layout = Layout.dense(shape, problem.dtype, CHANNELS_LAST)
    copy = Scratch("reordered", layout.nbytes, like_operand=True)
    pixels, chunks = layout.size // shape[1], shape[1] * problem.dtype.itemsize // CHUNK_BYTES
    span = 1 << (min(chunks, 8 if problem.input.is_contiguous_along(1) else 2).bit_length() - 1)
    text = source.defines(
        bits_t=ELEMENT_TYPES[problem.dtype].bits_name,
        pixel_t="uint" if pixels < 2**31 else "ulong",
        THREADS=_THREADS,
    ) + source.include(__file__, "reorder.cl")
    sizes = ints(problem.batch, *problem.in_size, problem.groups, problem.in_channels, span)
    arguments: Arguments = Operand("input"), *longs(*problem.input.strides), copy, *sizes
    groups = ceil_div(pixels, _THREADS // span) * ceil_div(chunks, span)
    return Input(copy, layout), (Launch(text, "reorder", arguments, (groups,), (_THREADS,)),)
