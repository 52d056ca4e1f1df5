"""Convolution with vectors along the rows, for pictures and other arrays of very few channels."""

from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.problem import Candidate
from .....core.recipe import Arguments, Recipe, ints, longs
from ....common.cpu.caches import OWN_CACHE
from ....common.cpu.workers import refusal_of
from ....common.vectors import lanes
from ...problem import ConvProblem
from .boxes import Box, even_part, whole_output
from .costs import CpuAlgorithm, Work
from .direct import packed_panels
from .stage import count_copies, plain_axis, three_windows, window_of
from .workers import LONGEST_PLAIN_SUM, acc_bytes, lanes_of, worker_recipe

_MAX_IN_CHANNELS, _MAX_OUT_CHANNELS, _MAX_STRIDE, _MAX_WIDTH = 16, 4, 4, 4096
_BOX_PLANES, _BOX_ROWS, _BOX_COLUMNS = 4, 32, 1024


class Row(NamedTuple):
    #: The vectors of neighbouring pixels whose accumulators are in registers, for each output channel.
    vectors: int


class Planar(CpuAlgorithm[Row]):
    name = "planar"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if problem.in_channels > _MAX_IN_CHANNELS or problem.out_channels > _MAX_OUT_CHANNELS:
            return f"needs groups of at most {_MAX_IN_CHANNELS} input and {_MAX_OUT_CHANNELS} output channels"
        if problem.stride[-1] > _MAX_STRIDE:
            return f"needs a stride of at most {_MAX_STRIDE} along the rows"
        if problem.gemm_k > LONGEST_PLAIN_SUM or problem.taps[-1] * problem.dilation[-1] > _MAX_WIDTH:
            return f"needs a filter of at most {LONGEST_PLAIN_SUM} weights, and at most {_MAX_WIDTH} wide"
        return refusal_of(device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> list[Candidate[Row]]:
        most = {1: 8, 2: 4, 3: 3, 4: 2 if device.vector_registers < 32 else 4}[problem.out_channels]
        is_narrow = problem.out_size[-1] < 2 * most * lanes_of(problem, device)
        rows = map(Row, (most, most // 2) if is_narrow else (most,))
        return self.shortlist(problem, device, rows, 2)

    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: Row) -> "Schedule":
        return Schedule(problem, device, parameters)


class Schedule:
    """How strips of one length cut one problem into tasks."""

    def __init__(self, problem: ConvProblem, device: Capabilities, row: Row) -> None:
        self.problem, self.device, self.vectors = problem, device, row.vectors
        self.whole = whole = whole_output(problem)
        deep, down, across = three_windows(problem)
        self.strip, self.windows = (
            row.vectors * lanes_of(problem, device),
            problem.in_channels * across.stride,
        )
        strips = even_part(ceil_div(whole.columns, self.strip), _BOX_COLUMNS // self.windows // self.strip)
        columns = strips * self.strip
        staged = plain_axis(columns + (across.span - 1) // across.stride, 1, 1, across.stride)
        lines = whole.lines * problem.groups * ceil_div(whole.columns, columns) // (4 * device.compute_units)
        planes = even_part(whole.planes, min(_BOX_PLANES, lines // 4))
        row_bytes = staged.length * self.windows * down.stride * planes * deep.stride * acc_bytes(problem)
        rows = max(4, min(lines // planes, _BOX_ROWS, OWN_CACHE // 4 // row_bytes))
        self.box = Box(1, planes, even_part(whole.rows, rows), columns)
        self.window = window_of(problem, self.box)._replace(columns=staged)
        self.tasks = self.box.count_in(whole) * problem.groups

    def recipe(self) -> Recipe:
        problem, device = self.problem, self.device
        constants = source.defines(
            VECTORS=self.vectors,
            Y_ROW_LANES=lanes(problem.output, problem.rank + 1, device),
            Z_ROW_LANES=lanes(problem.residual, problem.rank + 1, device) if problem.residual else 1,
        )
        text = self.window.source(1) + constants + source.include(__file__, "planar.cl")
        weights = packed_panels(
            problem, device, problem.out_channels, problem.in_channels * problem.taps[-1], 1
        )
        arguments: Arguments = *ints(*self.box), weights, *longs(self.window.pixels, *self.window.pitches(1))
        return worker_recipe(problem, device, text, self.tasks, self.windows * self.window.pixels, *arguments)

    def work(self) -> Work:
        problem, whole, window = self.problem, self.whole, self.window
        strips = problem.groups * whole.lines * ceil_div(whole.columns, self.strip)
        steps, accumulators = strips * problem.gemm_k, self.vectors * problem.out_channels
        # Each group passes over the lines that it shares with others.
        shared = sum(
            z.nbytes * (min(problem.groups, 16) - 1)
            for z in (problem.input, problem.output)
            if z.strides[1] == 1
        )
        work = Work(self.tasks, problem.least_bytes, problem.least_bytes)
        work.add(
            multiply_add=steps * accumulators, stall=steps * max(0, 10 - accumulators),
            unaligned_load=steps * self.vectors,
            loop=strips * (problem.tap_lines + problem.out_channels), store=strips * accumulators, spilled_byte=shared,
            scalar_store=problem.output.size * (problem.output.strides[-1] != 1),
        )  # fmt: skip
        work.add(
            **count_copies(problem, self.device, self.tasks * self.windows * window.lines, window.columns, 1)
        )
        return work
