"""Pooling by a parallel reduction, in which many work-items share one large window. See split.cl."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import ceil_div
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Launch, Recipe, Scratch, Table, longs
from ..common.vectors import lanes
from . import params
from .problem import PoolProblem

_GPU_GROUP = 256
_MERGE_GROUP = 32
#: The most vectors that one work-item adds up. With the kernel's blocks, this bounds the rounding error.
_LONGEST_SUM = 8192
_SHORTEST_PIECE = 16


class Sharing(NamedTuple):
    #: Work-items of one group that share a piece of a window, and pieces in a window.
    parts: int
    splits: int
    #: Outputs that a work-item takes one after another.
    run: int


class _Reads(NamedTuple):
    """How a work-item reads: `vectors` of `width` values at a time, for `own` outputs."""

    width: int
    vectors: int
    own: int


class Split(Algorithm[PoolProblem, Sharing]):
    name = "split"
    ranks = (2, 3)

    def refusal(self, problem: PoolProblem, device: Capabilities) -> str | None:
        return None

    def candidates(self, problem: PoolProblem, device: Capabilities) -> Iterator[Candidate[Sharing]]:
        is_cpu, reads = device.kind == "cpu", _reads(problem, device)
        outputs = problem.output.size // reads.own
        columns = 1 if problem.has_channels_inside else reads.width
        row = _row_length(problem)
        rows, row_steps = problem.area // row, row // columns + row % columns
        wave_size = device.cores * (8 if is_cpu else 4096)
        for parts in (1,) if is_cpu else (1, 4, 8, 32, 256):
            if parts > min(_group_size(device), row_steps):
                continue
            steps = rows * ceil_div(row_steps, parts)
            least = ceil_div(steps, _LONGEST_SUM)
            filling = min(ceil_div(wave_size, outputs * parts), steps // _SHORTEST_PIECE)
            for splits in sorted(
                {max(least, wanted) for wanted in (1, filling // 16, filling // 4, filling)}
            ):
                loads = steps / splits * reads.vectors + 12 + 4 * math.log2(parts)
                run = 16 if is_cpu and loads < 256 and outputs >= 16 * wave_size else 1
                items = ceil_div(outputs, run) * parts * splits
                seconds = params.estimate(problem, device, items, run * loads, _waste(problem, device, parts))
                if splits > 1:
                    seconds += 3e-6 + splits * (2e-9 * problem.output.size if is_cpu else 3e-8)
                yield Candidate(Sharing(parts, splits, run), seconds)

    def recipe(self, problem: PoolProblem, device: Capabilities, parameters: Sharing) -> Recipe:
        (parts, splits, run), reads, group_size = parameters, _reads(problem, device), _group_size(device)
        values, group_outputs = problem.output.size, group_size // parts
        outputs = values // reads.own
        groups = ceil_div(outputs, run * group_outputs) * splits
        owned = min(reads.own, reads.width)
        constants = source.defines(
            PARTS=parts, GROUP_OUTPUTS=group_outputs, RUN=run, IS_SPLIT=splits > 1, VECTORS=reads.vectors,
            FOLD=f"fold{reads.width}", own_t=f"acc{owned}", PUT_OWNED=f"put{owned}",
        )  # fmt: skip
        text = (
            params.params_source(problem, device, reads.width, max(groups * group_outputs * run, values))
            + params.channel_lanes(problem, device)
            + constants
            + f"#define OWNED(v) (v){'.s0' if owned < reads.width else ''}\n"
            + source.include(__file__, "split.cl")
        )
        common, nbytes = (
            params.params_arguments(problem),
            splits * values * accumulator_type(problem.dtype).itemsize,
        )
        partials = Scratch("partials", nbytes) if splits > 1 else Table(b"")
        pool = Launch(text, "pool", (*common, partials, *longs(outputs, splits)), (groups,), (group_size,))
        if splits == 1:
            return Recipe((pool,))
        group_size = min(_MERGE_GROUP, device.max_group)
        merging = *common, partials, *longs(values, splits)
        return Recipe((pool, Launch(text, "merge", merging, (ceil_div(values, group_size),), (group_size,))))


def _group_size(device: Capabilities) -> int:
    return 1 if device.kind == "cpu" else min(_GPU_GROUP, 1 << device.max_group.bit_length() - 1)


def _row_length(problem: PoolProblem) -> int:
    """The taps in each evenly spaced run of a window. Where it covers whole rows or planes, those join into one run."""
    x, length = problem.input, problem.taps[-1]
    for axis in range(-1, -problem.rank, -1):
        window, outer = problem.windows[axis], problem.windows[axis - 1]
        covers_axis = (
            window.size == x.shape[axis]
            and window.padding == (0, 0)
            and window.dilation == outer.dilation == 1
        )
        if not covers_axis or length * x.strides[-1] != x.strides[axis - 1]:
            break
        length *= outer.size
    return length


def _reads(problem: PoolProblem, device: Capabilities) -> _Reads:
    if problem.has_channels_inside:
        width = params.whole_channel_vectors(problem, device)
        most = 5 if device.kind == "cpu" else 1
        vectors = max(n for n in range(1, most + 1) if problem.channels // width % n == 0)
        return _Reads(width, vectors, width * vectors)
    starts_every = math.gcd(problem.padding[-1][0], problem.stride[-1] if problem.output.shape[-1] > 1 else 0)
    width = lanes(problem.input, -1, device, starts_every) if problem.dilation[-1] == 1 else 1
    row = _row_length(problem)
    return _Reads(min(width, params.widest_vector(problem, device), 1 << row.bit_length() - 1), 1, 1)


def _waste(problem: PoolProblem, device: Capabilities, parts: int) -> float:
    """The factor by which poor coalescing slows a GPU's reads. Neighbours should read 64 adjacent bytes or more."""
    if device.kind == "cpu":
        return 1
    reads, group_outputs = _reads(problem, device), _group_size(device) // parts
    channel_vectors = problem.channels // reads.own
    if not problem.has_channels_inside:
        together = parts
    else:
        together = group_outputs if group_outputs < channel_vectors else channel_vectors * parts
    return min(max(64 / (together * reads.width * problem.dtype.itemsize), 1), 8)
