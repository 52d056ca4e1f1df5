"""The input gradient of a strided depthwise layer on a GPU, with all its phases in one launch. See depthwise.cl."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.layout import ceil_div
from ....core.recipe import Launch, Recipe, ints, longs
from ...common.gpu_costs import WARP, Counts, GpuAlgorithm
from ...common.registers import planned_registers, register_file, spill_slowdown
from ..composing import repacking
from ..forward.gpu.costs import ForwardGpuAlgorithm
from ..forward.gpu.depthwise import depthwise_weights
from ..params import kernel_params
from .problem import TransposedProblem

_THREADS = 128
_MAX_STRIDE, _MAX_TAPS = 2, 7


class Cells(NamedTuple):
    """What one work-item owns."""

    channels: int
    rows: int
    columns: int


class DepthwisePhases(GpuAlgorithm[TransposedProblem, Cells]):
    """Its kernel is so like the forward one that it shares that one's coefficients."""

    name = "depthwise_phases"
    coefficients_file = ForwardGpuAlgorithm.coefficients_file

    def coefficients_name(self, problem: TransposedProblem, device: Capabilities) -> str:
        return "depthwise"

    def refusal(self, problem: TransposedProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "is for GPUs"
        if (problem.dense.in_channels, problem.dense.out_channels) != (1, 1):
            return "needs one input and one output channel in each group"
        if max(problem.stride) != _MAX_STRIDE or max(problem.dilation) > 1 or max(problem.taps) > _MAX_TAPS:
            return f"needs a stride of {_MAX_STRIDE}, no dilation, and sides of at most {_MAX_TAPS}"
        return "does not add to the start of the result" if min(problem.crop) < 0 else None

    def settings(self, problem: TransposedProblem, device: Capabilities) -> Iterator[Cells]:
        channels = math.gcd(problem.groups, 16 // accumulator_type(problem.input.dtype).itemsize)
        return (Cells(channels, *shape) for shape in ((1, 1), (1, 2), (2, 2)))

    def counts(self, problem: TransposedProblem, device: Capabilities, parameters: Cells) -> Counts:
        warps, itemsize, taps = _THREADS // WARP, problem.input.dtype.itemsize, math.prod(problem.taps)
        lines, span = _inputs(problem, parameters)
        read, outputs = lines * span * parameters.channels, math.prod((*parameters, *problem.stride))
        registers = _registers(problem, device, parameters)
        return Counts(
            tiles=ceil_div(_tasks(problem, parameters), _THREADS),
            occupancy=device.occupancy(_THREADS, registers),
            warps=warps,
            multiplying=math.prod(parameters) * taps,
            instructions=warps * (120 + 3 * lines * span + 2 * read + taps + 2 * outputs),
            local=warps * ((read + outputs) * itemsize / 4 + taps * parameters.channels),
            fetched=_THREADS * (read + outputs) * itemsize,
            waits=lines,
            outputs=outputs,
            memory=problem.operand_bytes,
            launches=1 + problem.weights_change,
            spilling=spill_slowdown(device, registers),
        )

    def recipe(self, problem: TransposedProblem, device: Capabilities, parameters: Cells) -> Recipe:
        (channels, rows, columns), tasks = parameters, _tasks(problem, parameters)
        windows = tuple(w._replace(padding=(w.padding[0], 0)) for w in problem.windows)
        conv, threads = replace(problem.dense, windows=windows), min(_THREADS, device.max_group)
        common = kernel_params(conv, device, across_groups=True)
        constants = source.defines(
            WIDTH=channels, ROWS=rows, COLUMNS=columns, vector_t=f"acc{channels}",
            task_t="uint" if tasks < 2**31 else "ulong", **{"OF_WIDTH(name)": f"name##{channels}"},
        )  # fmt: skip
        constants += register_file(device, _registers(problem, device, parameters))
        text = common.source + constants + source.include(__file__, "depthwise.cl")
        weights = depthwise_weights(conv, device, channels)
        arguments = *common.arguments, weights, *longs(tasks), *ints(*_grid(problem, parameters))
        recipe = Recipe((Launch(text, "conv", arguments, (ceil_div(tasks, threads),), (threads,)),))
        return repacking(recipe) if problem.weights_change else recipe


def _inputs(problem: TransposedProblem, cells: Cells) -> list[int]:
    """The lines that a work-item reads, and the inputs in each."""
    return [own + (w.size - 1) // w.stride for own, w in zip(cells[1:], problem.windows, strict=True)]


def _grid(problem: TransposedProblem, cells: Cells) -> list[int]:
    axes = zip(problem.output.shape[2:], problem.crop, problem.stride, cells[1:], strict=True)
    return [ceil_div(length + crop % stride, stride * own) for length, crop, stride, own in axes]


def _tasks(problem: TransposedProblem, cells: Cells) -> int:
    return problem.output.shape[0] * math.prod(_grid(problem, cells)) * problem.groups // cells.channels


def _registers(problem: TransposedProblem, device: Capabilities, cells: Cells) -> int:
    """Roughly, for each work-item. A compiler that hoists loads holds all inputs and weights, with addresses."""
    words = cells.channels * accumulator_type(problem.input.dtype).itemsize // 4
    (lines, span), outputs = _inputs(problem, cells), math.prod((*cells[1:], *problem.stride))
    loads = lines * span + math.prod(problem.taps)
    usual = (outputs + span + problem.taps[-1]) * words + 32
    return planned_registers(device, usual, hoisted=(outputs + loads) * words + 2 * loads + 28)
