"""What the implicit-GEMM algorithms share, whichever unit multiplies: tiling, the im2col gather and split-K."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div, round_up
from .....core.recipe import Argument, Launch, Operand, Packed, Scratch, Table, ints
from ....common.gpu_costs import WARP, Counts
from ...im2col import im2col_macros
from ...params import Input, kernel_params
from ...problem import ConvProblem

_SPLIT_K_CHOICES = (2, 3, 4, 6, 8, 16, 32, 64)
_LEAST_STEPS = 4


@dataclass(frozen=True)
class Tiling:
    """One way to cut a problem. `channels` are those gathered for each tap, padding included."""

    problem: ConvProblem
    rows: int
    columns: int
    tile_k: int
    channels: int
    split_k: int = 1

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.problem.out_channels, self.columns)

    @property
    def tiles(self) -> int:
        """The output tiles. With split-K, each is computed once for each split."""
        return ceil_div(self.problem.pixels, self.rows) * self.column_tiles * self.problem.groups

    @property
    def steps(self) -> int:
        """The steps of `tile_k` that cover all of K."""
        return ceil_div(math.prod(self.problem.taps) * self.channels, self.tile_k)

    def counts(
        self, *, reordered: int = 0, occupancy: int, warps: int, multiplying: float, instructions: float, local: float,
        fetched: float, waits: float, steps: int | None = None,
    ) -> Counts:  # fmt: skip
        """Takes the counts of one tile over all its `steps`, and adds its epilogue. `reordered` is a copy's bytes."""
        outputs, steps = self.rows * self.columns, steps or self.steps
        stored = outputs * (8 if self.split_k > 1 else self.problem.dtype.itemsize)
        share, own = ceil_div(steps, self.split_k) / steps, outputs / warps / WARP
        return Counts(
            tiles=self.tiles * self.split_k,
            occupancy=occupancy,
            warps=warps,
            multiplying=multiplying * share,
            instructions=instructions * share + outputs / 16,
            local=local * share + stored / 64,
            fetched=fetched * share + stored,
            waits=waits * share,
            outputs=own,
            memory=self.problem.least_bytes,
            copied=2 * reordered,
            launches=1 + (reordered > 0),
            is_split=self.split_k > 1,
            merged=own * self.split_k * (self.split_k > 1),
        )

    def launch(
        self, device: Capabilities, x: Input | None, text: str, groups: int, threads: int, *arguments: Argument
    ) -> Launch:  # fmt: skip
        """`text` includes gemm.cl, and defines `conv(CONV_PARAMETERS, arguments...)`."""
        problem = self.problem
        x = x or Input(Operand("input"), problem.input)
        common = kernel_params(problem, device, x)
        constants = im2col_macros(problem, self.channels, x.layout) + source.defines(
            TILE_M=self.rows, TILE_N=self.columns, TILE_K=self.tile_k, IS_SPLIT=self.split_k > 1,
            THREADS=threads,
        )  # fmt: skip
        text = common.source + constants + text
        return Launch(text, "conv", (*common.arguments, *arguments), (groups, self.split_k), (threads, 1))

    def launches_with_reduction(
        self, device: Capabilities, x: Input | None, text: str, threads: int, weights: Packed
    ) -> tuple[Launch, ...]:
        """The launch of `conv(CONV_PARAMETERS, partials, weights)` and, with split-K, the one that adds the splits."""
        problem = self.problem
        if self.split_k == 1:
            return (self.launch(device, x, text, self.tiles, threads, Table(b""), weights),)
        pitch, common = self.column_tiles * self.columns, kernel_params(problem, device, x)
        sums = self.split_k * problem.pixels * problem.groups * pitch
        partials = Scratch("partials", sums * accumulator_type(problem.dtype).itemsize)
        tasks = problem.pixels * problem.groups * ceil_div(problem.out_channels, 4)
        reduction = Launch(
            common.source + source.include(__file__, "split_k_reduction.cl"), "reduce_split_k",
            (*common.arguments, partials, *ints(self.split_k, pitch)), (ceil_div(tasks, WARP),), (WARP,),
        )  # fmt: skip
        return self.launch(device, x, text, self.tiles, threads, partials, weights), reduction


def useful_splits(tiles: int, steps: int, wave_size: int) -> list[int]:
    """The values of `split_k` worth trying: 1, and the largest few that fit one wave and keep a few steps each.

    `wave_size` is the number of work-groups that the device runs at once.
    """
    possible = [n for n in _SPLIT_K_CHOICES if n * tiles <= wave_size and n * _LEAST_STEPS <= steps]
    return [1, *possible[-5:]]


def useful_columns(problem: ConvProblem, widths: Iterable[int], least: int) -> set[int]:
    """The tile widths that pad the output channels little. Those below `least` serve only layers that narrow."""
    widths = set(widths)
    least = min(least, problem.out_channels, max(widths, default=0))
    padded = {n: round_up(problem.out_channels, n) for n in widths if n >= least}
    return {n for n, total in padded.items() if total < 1.4 * min(padded.values())}
