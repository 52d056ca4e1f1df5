"""Direct convolution for GPUs with sub-groups, such as Intel's and AMD's: each lane owns output channels."""

from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import NO_BARRIERS, Capabilities
from .....core.element_types import FLOAT64
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Launch, Recipe, ints
from ...packing import packed_weights
from ...params import kernel_params
from ...problem import ConvProblem

#: Sums are not blocked, so their rounding error grows with their length.
_LONGEST_SUM = 16384
#: Columns beyond a row's end are worked out in 32 bits.
_LONGEST_STRIDE = 2**16
_LONGEST_TAP_RUN = 11
#: A lane has 64 registers at Intel's usual sub-group size of 16.
_MOST_ACCUMULATORS = 32
_MOST_HELD = 8
#: Multiply-adds in the unrolled step, which should stay in the instruction cache.
_LONGEST_STEP = 1024
_PIXEL_BLOCKS = ((1, 16), (1, 14), (1, 10), (2, 8), (2, 7), (1, 8), (1, 7), (2, 4), (1, 4), (8, 1), (1, 1))
_BLOCKS_TRIED = 4


class Block(NamedTuple):
    #: Output pixels of a work-group.
    rows: int
    columns: int
    #: Output channels of a lane, and lanes of a work-group.
    own: int
    threads: int
    #: Lanes that hold a patch of the input between them.
    sharers: int


class Subgroup(Algorithm[ConvProblem, Block]):
    name = "subgroup"

    def is_default_on(self, device: Capabilities) -> bool:
        return False

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if not device.has_barriers:
            return NO_BARRIERS
        if not device.has("subgroups"):
            return "needs sub-groups"
        if not _lane_counts(device):
            return "needs groups of 16 work-items"
        if problem.dtype == FLOAT64:
            return "does not take float64"
        if problem.gemm_k > _LONGEST_SUM:
            return f"sums at most {_LONGEST_SUM:,} products"
        if problem.stride[1] > _LONGEST_STRIDE:
            return f"takes strides up to {_LONGEST_STRIDE:,}"
        return None

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Block]]:
        for threads, sharers in _lane_counts(device):
            for own in (1, 2, 4):
                if own > 1 and own * threads >= 2 * problem.out_channels:
                    continue
                blocks = (Block(*pixels, own, threads, sharers) for pixels in _PIXEL_BLOCKS)
                fitting = [Candidate(b, _seconds(problem, device, b)) for b in blocks if _fits(problem, b)]
                yield from sorted(fitting, key=lambda candidate: candidate.seconds)[:_BLOCKS_TRIED]

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Block) -> Recipe:
        block, common, patch_c = (
            parameters,
            kernel_params(problem, device),
            _patch_channels(problem, parameters),
        )
        columns, channels = block.own * block.threads, round_up(problem.in_channels, patch_c)
        taps = problem.taps[0] * problem.taps[1]
        words = problem.groups * round_up(problem.out_channels, columns) * taps * channels
        packer, sizes = (
            source.include(__file__, "subgroup_pack.cl"),
            ints(columns, _row_taps(problem), channels),
        )
        weights = packed_weights(problem, device, packer, 4 * words, words, *sizes)
        is_fixed = device.has("required_subgroup_size")
        constants = source.defines(
            ROWS=block.rows, COLUMNS=block.columns, OWN=block.own, THREADS=block.threads,
            SHARERS=block.sharers, PATCH_C=patch_c, ROW_TAPS=_row_taps(problem), IS_SIZE_FIXED=is_fixed,
            SUB_GROUP_ATTRIBUTE="__attribute__((intel_reqd_sub_group_size(THREADS)))" * is_fixed,
            # A CPU's compiler takes seconds over hundreds of shuffles.
            UNROLL_SHARING="UNROLL" if device.vector_width == 1 else "ROLLED",
        )  # fmt: skip
        dialect = "subgroup_intel.cl" if device.has("intel_subgroups") else "subgroup_khronos.cl"
        text = (
            common.source
            + constants
            + source.include(__file__, dialect)
            + source.include(__file__, "subgroup.cl")
        )
        groups = _groups(problem, block)
        return Recipe((Launch(text, "conv", (*common.arguments, weights), (groups,), (block.threads,)),))


def _lane_counts(device: Capabilities) -> list[tuple[int, int]]:
    """The (threads, sharers) to try. Intel offers sub-groups of 16, AMD picks 32 or 64, and others as few as 8."""
    choices = [(16, 16)] if device.has("required_subgroup_size") else [(64, 32), (32, 16), (16, 8)]
    return [choice for choice in choices if choice[0] <= device.max_group]


def _row_taps(problem: ConvProblem) -> int:
    """The taps that share one patch: a whole row of them where neighbouring windows overlap, else 1."""
    taps = problem.taps[1]
    return taps if problem.dilation[1] == 1 and problem.stride[1] < taps <= _LONGEST_TAP_RUN else 1


def _patch_pixels(problem: ConvProblem, block: Block) -> int:
    taps = _row_taps(problem)
    return block.rows * ((block.columns - 1) * (problem.stride[1] if taps > 1 else 1) + taps)


def _accumulators(block: Block) -> int:
    return block.rows * block.columns * block.own


def _fits(problem: ConvProblem, block: Block) -> bool:
    return (
        _accumulators(block) <= _MOST_ACCUMULATORS
        and _patch_pixels(problem, block) <= _MOST_HELD * block.sharers
    )


def _patch_channels(problem: ConvProblem, block: Block) -> int:
    """The input channels of one step: as many as fit, and few of them padding."""
    most = min(
        _MOST_HELD * block.sharers // _patch_pixels(problem, block),
        _LONGEST_STEP // (_accumulators(block) * _row_taps(problem)),
        16,
    )
    return min(range(1, most + 1), key=lambda patch_c: ceil_div(problem.in_channels, patch_c) * (patch_c + 1))


def _groups(problem: ConvProblem, block: Block) -> int:
    height, width = problem.out_size
    spots = ceil_div(problem.batch * height, block.rows) * ceil_div(width, block.columns)
    return spots * problem.groups * ceil_div(problem.out_channels, block.own * block.threads)


def _seconds(problem: ConvProblem, device: Capabilities, block: Block) -> float:
    """Counts a lane's instructions, with a load worth four."""
    taps, patch = _row_taps(problem), _patch_pixels(problem, block)
    sharing = patch * (0.25 if device.has("intel_subgroups") else 1)  # Intel broadcasts within an operand
    per_channel = _accumulators(block) * taps + sharing + 4 * (taps * block.own + patch / block.sharers)
    per_lane = per_channel * problem.gemm_k / taps + 10 * _accumulators(block) + 100
    lanes = max(_groups(problem, block) * block.threads, 256 * device.cores)
    emulation = 8 * device.vector_width if device.kind == "cpu" else 1
    return (
        max(lanes * per_lane * emulation / device.fma_rate, problem.least_bytes / device.memory_rate) + 4e-6
    )
