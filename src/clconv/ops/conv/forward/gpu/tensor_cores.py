"""What the tensor-core algorithms share: the types that they take, their source, and their weights."""

import math

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import FLOAT32
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.recipe import Argument, Packed, Scratch, Table, ints
from ....common.matrix import MMA, MatrixUnit, long_sum_refusal, operand_type_of
from ...packing import packed_weights
from ...problem import ConvProblem
from .gemm import Tiling


def is_strict(problem: ConvProblem) -> bool:
    """Whether the data is float32 and plain TF32 is not allowed, so that a second product corrects the first."""
    return problem.dtype == FLOAT32 and not problem.allows_tf32


def parts(problem: ConvProblem) -> int:
    """The tensor-core products for each product of the convolution: strict float32 adds a correction."""
    return 2 if is_strict(problem) else 1


def refusal(problem: ConvProblem, device: Capabilities, unit: MatrixUnit) -> str | None:
    if missing := unit.refusal(device):
        return missing
    if operand_type_of(problem.dtype) not in unit.types:
        return f"does not take {problem.dtype}"
    if problem.is_exact and is_strict(problem):
        return NOT_EXACT
    return long_sum_refusal(problem.gemm_k)


def single_product_refusal(problem: ConvProblem, device: Capabilities) -> str | None:
    """For a kernel on `mma.sync` that has no correction for strict float32."""
    if device.has("mma") and is_strict(problem):
        return "takes float32 only with precision='high'"
    return refusal(problem, device, MMA)


def overfetch(problem: ConvProblem) -> int:
    """What the L2 cache serves for each byte that an implicit GEMM wants, where a group has less than its 64 bytes."""
    group_bytes = round_up(problem.in_channels * problem.dtype.itemsize, 16)
    return 64 // math.gcd(group_bytes, 64) if problem.groups > 1 and group_bytes < 64 else 1


def run_length(problem: ConvProblem, warp_columns: int) -> int:
    """The neighbouring channels that one lane holds."""
    return next(
        run for run in (8, 4, 2) if run * problem.dtype.itemsize <= 16 and warp_columns % (4 * run) == 0
    )


def shared_source(problem: ConvProblem, device: Capabilities, unit: MatrixUnit, warp_columns: int) -> str:
    """The unit, and the macros of tensor_cores.cl."""
    run = run_length(problem, warp_columns)
    # Where a pixel's channels fill whole pairs of cache lines, the second will be wanted next.
    prefetch = 256 if problem.in_channels * problem.dtype.itemsize % 256 == 0 else 0
    constants = source.defines(
        WARP_N=warp_columns,
        RUN=run,
        run_t=f"float{run}",
        IS_STRICT=is_strict(problem),
        IS_TF32=problem.dtype == FLOAT32,
        mma_operands=f"mma_{operand_type_of(problem.dtype)}",
    )
    return f"{constants}#define OF_RUN(name) name##{run}\n{unit.source(device, prefetch_bytes=prefetch)}"


def tile_source(lane_accumulators: int) -> str:
    """Defines UNROLL_REDUCTION. With few accumulators there are registers to load several splits at once."""
    return source.defines(UNROLL_REDUCTION=f'_Pragma("unroll {max(1, 64 // lane_accumulators)}")')


def reduction_arguments(tiling: Tiling, threads: int, lane_accumulators: int) -> tuple[Argument, Argument]:
    """The values for REDUCTION_PARAMETERS, in a launch with one work-group for each tile and split."""
    if tiling.split_k == 1:
        return Table(b""), Table(b"")
    lanes = tiling.tiles * threads
    return Scratch("partials", lanes * tiling.split_k * lane_accumulators * 4), Table(
        bytes(lanes // MMA.lanes * 4)
    )


def weights(
    problem: ConvProblem, device: Capabilities, *, columns: int, warp_columns: int | None, row_bytes: int, steps: int,
    tile_k: int, channels: int, line: int | None = None, shares_rows: bool = False,
) -> Packed:  # fmt: skip
    """The weights, packed by tensor_pack.cl. Without `warp_columns` they are neither permuted nor swizzled."""
    stages = problem.groups * ceil_div(problem.out_channels, columns) * steps
    chunks = stages * parts(problem) * columns * row_bytes // 16
    arguments = ints(
        columns, run_length(problem, warp_columns) if warp_columns else 2, row_bytes // 16, parts(problem), steps,
        tile_k, channels, line or problem.taps[-1] * channels, shares_rows, bool(warp_columns),
    )  # fmt: skip
    text = source.defines(IS_TF32=problem.dtype == FLOAT32) + source.include(__file__, "tensor_pack.cl")
    return packed_weights(problem, device, text, chunks * 16, chunks, *arguments)
