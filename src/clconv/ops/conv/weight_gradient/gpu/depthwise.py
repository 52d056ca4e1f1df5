"""The weight gradient of depthwise layers, for any GPU."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div
from .....core.recipe import Recipe
from ....common.gpu_costs import WARP, Counts
from ....common.registers import planned_registers, register_file, spill_slowdown
from ...params import kernel_params
from ...problem import ConvProblem
from ..formulation import LONGEST_PLAIN_SUM, Formulation
from ..problem import WeightGradientProblem
from .costs import GradientGpuAlgorithm, split_counts
from .split_k import split_launches, useful_splits

_THREADS = 128
#: Vectors of four accumulators, and of four inputs, that a work-item may hold.
_MAX_ACCUMULATORS, _MAX_SPAN = 12, 32


class Share(NamedTuple):
    #: Rows of taps, and pixels along a line, that a work-item takes at once.
    rows: int
    run: int
    split_k: int


class GpuDepthwise(GradientGpuAlgorithm[Share]):
    name = "depthwise"

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        conv = problem.forward
        if device.kind != "gpu":
            return "is for GPUs"
        if (conv.in_channels, conv.out_channels) != (1, 1):
            return "needs one input and one output channel in each group"
        return (
            None
            if conv.taps[-1] <= _MAX_ACCUMULATORS and _span(conv, 1) <= _MAX_SPAN
            else "does not take so wide a window"
        )

    def settings(self, problem: WeightGradientProblem, device: Capabilities) -> Iterator[Share]:
        conv = problem.forward
        for rows, run in product(sorted({1, conv.taps[-2]}), (1, 4, 7)):
            if rows * conv.taps[-1] <= _MAX_ACCUMULATORS and _span(conv, run) <= _MAX_SPAN:
                wave_size = device.cores * _THREADS * _occupancy(conv, device, rows, run)
                least = ceil_div(conv.pixels, LONGEST_PLAIN_SUM)
                for split_k in useful_splits(_items(conv, rows), _runs(conv, run), wave_size, least):
                    yield Share(rows, run, split_k)

    def counts(self, problem: WeightGradientProblem, device: Capabilities, parameters: Share) -> Counts:
        conv, (rows, run, split_k), warps = problem.forward, parameters, _THREADS // WARP
        steps, groups = ceil_div(_runs(conv, run), split_k), ceil_div(_items(conv, rows) * split_k, _THREADS)
        loads, accumulators = steps * warps * (run + rows * _span(conv, run)), 4 * rows * conv.taps[-1]
        # Each work-group stores partial sums of its own, as if it were a split of one tile.
        return split_counts(
            conv, device, 1, groups, accumulators * _THREADS, occupancy=_occupancy(conv, device, rows, run),
            warps=warps, multiplying=steps * run * accumulators, instructions=8 * loads + 60 * steps * warps,
            local=loads * conv.dtype.itemsize, fetched=loads * WARP * 2 * conv.dtype.itemsize, waits=steps * rows,
        )._replace(spilling=spill_slowdown(device, _registers(conv, device, rows, run)))  # fmt: skip

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Share) -> Recipe:
        form, (rows, run, split_k) = Formulation(problem), parameters
        conv, threads = form.conv, min(_THREADS, device.max_group)
        constants = source.defines(ROWS=rows, RUN=run) + register_file(
            device, _registers(conv, device, rows, run)
        )
        launches = split_launches(
            form, device, kernel_params(conv, device, across_groups=True),
            constants + source.include(__file__, "depthwise.cl"),
            slots=_items(conv, 1) * conv.taps[-1], split_k=split_k,
            groups=ceil_div(_items(conv, rows) * split_k, threads), threads=threads,
        )  # fmt: skip
        return Recipe(tuple(map(form.wired, launches)))


def _span(conv: ConvProblem, run: int) -> int:
    return conv.windows[-1].extent(run)


def _items(conv: ConvProblem, rows: int) -> int:
    """The work-items of one split."""
    return ceil_div(conv.groups, 4) * conv.tap_lines // rows


def _runs(conv: ConvProblem, run: int) -> int:
    return conv.pixels // conv.out_size[-1] * ceil_div(conv.out_size[-1], run)


def _registers(conv: ConvProblem, device: Capabilities, rows: int, run: int) -> int:
    """Roughly, for each work-item. A load takes four values, and two registers for its address."""
    accumulators, loads = 4 * rows * conv.taps[-1], run + rows * _span(conv, run)
    hoisted = (accumulators + 4 * loads) * accumulator_type(conv.dtype).itemsize // 4 + 2 * loads + 40
    return planned_registers(device, accumulators + 4 * (run + _span(conv, run)) + 40, hoisted=hoisted)


def _occupancy(conv: ConvProblem, device: Capabilities, rows: int, run: int) -> int:
    return device.occupancy(_THREADS, _registers(conv, device, rows, run))
