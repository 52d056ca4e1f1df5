"""Depthwise layers and small groups on a GPU, near the speed of memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div, round_up
from .....core.recipe import Launch, Packed, Recipe, ints, longs
from ....common.gpu_costs import WARP, Counts
from ....common.registers import planned_registers, register_file, spill_slowdown
from ...packing import packed_weights
from ...params import division_magic, kernel_params
from ...problem import ConvProblem
from .costs import ForwardGpuAlgorithm
from .spacing import spaced_blocks

_MAX_CHANNELS = 8
#: The kernel does not sum in blocks, so its rounding error grows with K.
_MAX_K = 16384
_THREADS = 128
#: Lines are unrolled, and several rows share them, up to this many multiplications of vectors.
_MAX_UNROLLED = 800


class Block(NamedTuple):
    """What one work-item owns."""

    channels: int
    rows: int
    columns: int


_SHAPES = ((1, 2), (2, 2), (1, 4), (2, 4), (4, 2), (4, 4), (1, 7), (2, 7))


class GpuDepthwise(ForwardGpuAlgorithm[Block]):
    name = "depthwise"
    ranks = 2, 3

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "is for GPUs in this form"
        if problem.in_channels > _MAX_CHANNELS:
            return f"takes at most {_MAX_CHANNELS} input channels in a group"
        if problem.gemm_k > _MAX_K:
            return f"sums at most {_MAX_K} products"
        return None

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Block]:
        widest = min(16 // problem.dtype.itemsize, 1 << (problem.output.shape[1] - 1).bit_length())
        if not _is_lanewise(problem) and problem.groups > 1:
            widest = math.gcd(widest, problem.out_channels)
        for channels in [width for width in (2, 4, 8) if width <= widest] or [1]:
            yield Block(channels, 1, 1)
            blocks = (Block(channels, *shape) for shape in _SHAPES)
            yield from (block for block in blocks if _suits(problem, block))

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Block) -> Counts:
        block, read, warps = parameters, _read_width(problem, parameters), _THREADS // WARP
        itemsize, outputs = problem.dtype.itemsize, math.prod(block)
        passes = 1 if _is_lanewise(problem) else problem.in_channels // read
        passes *= problem.tap_lines // problem.taps[-2]
        loads = _span(problem, block, -2) * _span(problem, block, -1) * passes
        # A warp's lanes share the weights of a channel, and in a group they share their inputs.
        sharing = 1 if _is_lanewise(problem) else min(ceil_div(problem.out_channels, block.channels), WARP)
        weights = problem.gemm_k * max(1, min(problem.output.shape[1], WARP * block.channels) / WARP)
        registers = _registers(problem, device, block)
        return Counts(
            tiles=ceil_div(_tasks(problem, block), _THREADS),
            occupancy=device.occupancy(_THREADS, registers),
            warps=warps,
            multiplying=outputs * problem.gemm_k,
            instructions=warps * (80 + loads * (3 + read * (itemsize == 2)) + problem.gemm_k + 2 * outputs),
            local=warps * (loads * max(1, read * itemsize / 4 / sharing) + weights + outputs * itemsize / 4),
            fetched=_THREADS * (loads * read / sharing + outputs) * itemsize,
            waits=_span(problem, block, -2) * passes,
            outputs=outputs,
            memory=problem.least_bytes,
            spilling=spill_slowdown(device, registers),
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Block) -> Recipe:
        block, read = parameters, _read_width(problem, parameters)
        common = kernel_params(problem, device, across_groups=True)
        weights = depthwise_weights(problem, device, block.channels)
        down, across = _grid(problem, block)
        tasks, threads = _tasks(problem, block), min(_THREADS, device.max_group)
        constants = source.defines(
            WIDTH=block.channels, ROWS=block.rows, COLUMNS=block.columns, READ=read, IS_LANEWISE=_is_lanewise(problem),
            vector_t=f"acc{block.channels}", read_t=f"acc{read}",
            task_t="uint" if tasks < 2**31 else "ulong",
            UNROLL_LINES="UNROLL" if _unrolls_lines(problem, block) else "ROLLED",
        )  # fmt: skip
        constants += register_file(device, _registers(problem, device, block))
        constants += f"#define OF_WIDTH(name) name##{block.channels}\n#define OF_READ(name) name##{read}\n"
        constants += f"#define INPUT(read, c) read.{'whole' if _is_lanewise(problem) else 'parts[c]'}\n"
        arguments = *common.arguments, weights, *longs(tasks), *ints(down, across)
        arguments += (*division_magic(down), *division_magic(across))
        text = common.source + constants + source.include(__file__, "depthwise.cl")
        return Recipe((Launch(text, "conv", arguments, (ceil_div(tasks, threads),), (threads,)),))


def depthwise_weights(problem: ConvProblem, device: Capabilities, width: int) -> Packed:
    """The weights, packed by depthwise_pack.cl for vectors of `width` channels."""
    pitch = round_up(problem.output.shape[1], width)
    count, text = problem.gemm_k * pitch, source.include(__file__, "depthwise_pack.cl")
    return packed_weights(
        problem, device, text, count * accumulator_type(problem.dtype).itemsize, count, *ints(pitch)
    )


def _is_lanewise(problem: ConvProblem) -> bool:
    return problem.in_channels == problem.out_channels == 1


def _read_width(problem: ConvProblem, block: Block) -> int:
    return block.channels if _is_lanewise(problem) else math.gcd(4, problem.in_channels)


def _span(problem: ConvProblem, block: Block, axis: int) -> int:
    """The inputs that a work-item reads along the height (axis -2) or the width (-1)."""
    return (block[axis] - 1) * problem.stride[axis] + problem.taps[axis]


def _words(problem: ConvProblem, block: Block) -> int:
    """The registers that hold a work-item's accumulators and one line of its inputs."""
    values = block.channels * block.rows * block.columns + _span(problem, block, -1) * _read_width(
        problem, block
    )
    return values * accumulator_type(problem.dtype).itemsize // 4


def _unrolls_lines(problem: ConvProblem, block: Block) -> bool:
    return block.rows > 1 or problem.taps[-2] <= 3


def _registers(problem: ConvProblem, device: Capabilities, block: Block) -> int:
    """Roughly, for each work-item."""
    if device.architecture.is_fitted:
        held_weights = min(problem.gemm_k * block.channels, 64) if block.rows > 1 else 0
        return _words(problem, block) + held_weights + 24
    # Every compiler may hold all that the unrolled loop loads. One that hoists loads also holds their addresses.
    read, words = _read_width(problem, block), accumulator_type(problem.dtype).itemsize // 4
    lines, tap_rows = (
        (_span(problem, block, -2), problem.taps[-2]) if _unrolls_lines(problem, block) else (1, 1)
    )
    inputs = lines * _span(problem, block, -1)
    weights = tap_rows * problem.taps[-1] * (1 if _is_lanewise(problem) else read)
    values = (math.prod(block) + inputs * read + weights * block.channels) * words
    return planned_registers(device, values + 16, hoisted=values + 2 * (inputs + weights) + 28)


def _suits(problem: ConvProblem, block: Block) -> bool:
    shares = all(block[axis] == 1 or 1 in (problem.stride[axis], problem.dilation[axis]) for axis in (-2, -1))
    inputs = 1 if _is_lanewise(problem) else _read_width(problem, block)
    unrolled = block.rows * block.columns * problem.taps[-2] * problem.taps[-1] * inputs
    return shares and _words(problem, block) <= 112 and (block.rows == 1 or unrolled <= _MAX_UNROLLED)


def _grid(problem: ConvProblem, block: Block) -> tuple[int, int]:
    def along(axis: int) -> int:
        gap = problem.dilation[axis] if problem.stride[axis] == 1 else 1
        return spaced_blocks(problem.out_size[axis], block[axis], gap)

    return along(-2), along(-1)


def _tasks(problem: ConvProblem, block: Block) -> int:
    planes = problem.batch * math.prod(problem.out_size[:-2])
    return planes * math.prod(_grid(problem, block)) * ceil_div(problem.output.shape[1], block.channels)
