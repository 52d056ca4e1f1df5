"""What the matrix-product kernels share, whichever unit multiplies: tiles, gathering, and the split depth."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import ceil_div, round_up
from ....core.recipe import Argument, Launch, Operand, Scratch, Table, ints
from ..frame import Input, frame, pixel_stride
from ..problem import ConvProblem
from .costs import WARP, Demand

_MERGE_GROUP = 64
_MAX_SPLITS = 64


@dataclass(frozen=True)
class Tiling:
    """One way to cut a problem. `channels` are those gathered for each tap, padding included."""

    problem: ConvProblem
    rows: int
    columns: int
    step_depth: int
    channels: int
    splits: int = 1

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.problem.out_channels, self.columns)

    @property
    def tiles(self) -> int:
        return (
            ceil_div(self.problem.pixels, self.rows) * self.column_tiles * self.problem.groups * self.splits
        )

    @property
    def steps(self) -> int:
        """Over the whole depth."""
        return ceil_div(self.problem.taps[0] * self.problem.taps[1] * self.channels, self.step_depth)

    @property
    def partial_bytes(self) -> int:
        problem, itemsize = self.problem, source.sum_type(self.problem.dtype).itemsize
        pitch = round_up(problem.out_channels, self.columns)
        return self.splits * problem.pixels * problem.groups * pitch * itemsize if self.splits > 1 else 0

    def demand(
        self, *, relaid: int = 0, resident: int, warps: int, multiplying: float, instructions: float, local: float,
        fetched: float, waits: float,
    ) -> Demand:  # fmt: skip
        """Takes the counts of one tile over the whole depth, and adds its epilogue. `relaid` is a copy's bytes."""
        outputs = self.rows * self.columns
        stored = outputs * (4 if self.splits > 1 else self.problem.dtype.itemsize)
        return Demand(
            self.tiles, resident, warps, multiplying / self.splits, instructions / self.splits + outputs / 16,
            local / self.splits + stored / 64, fetched / self.splits + stored, waits / self.splits,
            outputs / warps / WARP, self.problem.least_bytes, 2 * relaid + self.partial_bytes,
            1 + (relaid > 0) + (self.splits > 1),
        )  # fmt: skip

    def launches(
        self,
        device: Capabilities,
        x: Input | None,
        text: str,
        groups: int,
        threads: int,
        *arguments: Argument,
    ) -> tuple[Launch, ...]:
        """`text` follows gemm.cl, and defines `conv(CONV_PARAMETERS, global sum_t *partials, arguments...)`."""
        problem = self.problem
        x = x or Input(Operand("input"), problem.input)
        common = frame(problem, device, x)
        is_pointwise = problem.taps == problem.stride == (1, 1) and not problem.is_padded
        constants = source.defines(
            TILE_M=self.rows, TILE_N=self.columns, STEP_DEPTH=self.step_depth, GATHERED_C=self.channels,
            SPLITS=self.splits, THREADS=threads, IS_PADDED=problem.is_padded,
            INPUT_IS_MATRIX=is_pointwise and pixel_stride(x.layout) is not None,
        )  # fmt: skip
        text = common.source + constants + source.read(__file__, "gemm.cl") + text
        partials = Scratch("partials", self.partial_bytes) if self.splits > 1 else Table(b"")
        product = Launch(text, "conv", (*common.arguments, partials, *arguments), (groups,), (threads,))
        if self.splits == 1:
            return (product,)
        tasks = problem.pixels * problem.groups * ceil_div(problem.out_channels, 4)
        merging = *common.arguments, partials, *ints(self.splits, self.column_tiles * self.columns)
        text = common.source + source.read(__file__, "merge.cl")
        return product, Launch(text, "merge", merging, (ceil_div(tasks, _MERGE_GROUP),), (_MERGE_GROUP,))


def useful_splits(tiles: int, steps: int, slots: int) -> Iterator[int]:
    """1, then doublings for as long as the device has idle `slots` and each part keeps a few steps."""
    splits = 1
    yield splits
    while 2 * splits * tiles <= slots and steps >= 8 * splits and splits < _MAX_SPLITS:
        splits *= 2
        yield splits


def useful_columns(problem: ConvProblem, widths: Iterable[int], least: int) -> set[int]:
    """The tile widths that pad the output channels little. Those below `least` serve only layers that narrow."""
    padded = {n: round_up(problem.out_channels, n) for n in widths if n >= min(least, problem.out_channels)}
    return {n for n, total in padded.items() if total < 1.4 * min(padded.values())}
