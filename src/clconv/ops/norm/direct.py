"""Batch normalisation in one pass over the array, after a small one over the channels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core import access, source
from ...core.access import WIDTHS
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import FULL_ALIGNMENT, Layout, ceil_div, round_up
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Argument, Arguments, Launch, Operand, Packed, Recipe, Table, ints, longs
from ..common.activations import epilogue_source
from ..common.rounding import rounding_option
from ..common.vectors import lanes, vector_source
from .problem import NormProblem

_GPU_GROUP = 128
_TERMS_GROUP = 32
#: Keeps the driver from vectorising across work-items, and from halving our own vectors.
_CPU_KERNEL = "kernel __attribute__((vec_type_hint(acc4), min_vector_width(512)))"


class Run(NamedTuple):
    #: The vectors that one work-item takes from a line.
    vectors: int


class _Axis(NamedTuple):
    length: int
    x_step: int
    y_step: int
    channel_step: int


class Direct(Algorithm[NormProblem, Run]):
    name = "direct"

    def refusal(self, problem: NormProblem, device: Capabilities) -> str | None:
        return None

    def candidates(self, problem: NormProblem, device: Capabilities) -> Iterator[Candidate[Run]]:
        is_cpu, vectors = device.kind == "cpu", problem.output.size / _width(problem, device)
        wave_size = device.cores * (1 if is_cpu else 1024)
        for run in (1024, 128) if is_cpu else (1, 2, 4):
            # Short runs pay for each work-item's index arithmetic, and long ones for a partly filled last wave.
            overhead = 1 + (8 if is_cpu else 0.2) / run + 0.5 * run * wave_size / vectors
            yield Candidate(Run(run), 2 * problem.output.nbytes / device.memory_rate * overhead + 6e-6)

    def recipe(self, problem: NormProblem, device: Capabilities, parameters: Run) -> Recipe:
        is_cpu, run, width = device.kind == "cpu", parameters.vectors, _width(problem, device)
        axes = _axes(problem)
        inner, *outer = axes
        chunks = ceil_div(inner.length, run * width)
        lines = max(run * width // inner.length, 1) if is_cpu else 1
        line_tasks = ceil_div(outer[0].length, lines)
        tasks = chunks * line_tasks * math.prod(axis.length for axis in outer[1:])
        x_lanes, y_lanes = _lanes(problem, device)
        constants = source.defines(
            WIDTH=width, vector_t=f"acc{width}", GET=f"get{width}", PUT=f"put{width}",
            EPILOGUE=f"epilogue{width}", HAS_SLOPES=problem.slopes is not None,
            X_LANES=x_lanes, Y_LANES=y_lanes, RUN=run, RANK=len(outer), CHANNELS_INSIDE=inner.channel_step,
            TERMS_ARE_ALIGNED=not is_cpu and problem.channels % width == 0,
            KERNEL=_CPU_KERNEL if is_cpu else "kernel",
            INTERLEAVES=not is_cpu, UNROLL_RUN="" if is_cpu else '_Pragma("unroll")',
            index_t="uint" if not is_cpu and problem.output.size < 2**30 else "long",
        )  # fmt: skip
        text = (
            vector_source(problem.dtype, device)
            + rounding_option(problem.activation, device)
            + epilogue_source(problem.activation, problem.dtype, device)
            + constants
            + f"#define LOAD_TERMS(p) {f'vload{width}(0, p)' if width > 1 else '*(p)'}\n"
            + source.include(__file__, "direct.cl")
        )
        pitch = round_up(problem.channels + max(WIDTHS), _TERMS_GROUP)
        channel_jump = (width if is_cpu else chunks * width) % problem.channels
        table = Table(np.array(outer, np.int64).tobytes())
        arguments: Arguments = (
            Operand("input"), Operand("output"), _terms(problem, pitch, device), table,
            *longs(pitch, problem.channels, *inner[:3], chunks, lines, line_tasks, channel_jump, tasks),
        )  # fmt: skip
        group_size = 1 if is_cpu else min(_GPU_GROUP, device.max_group)
        return Recipe(
            (Launch(text, "normalize_lines", arguments, (ceil_div(tasks, group_size),), (group_size,)),)
        )


def _axes(problem: NormProblem) -> list[_Axis]:
    """The axes, innermost first and at least two, merged where both arrays allow.

    The channel axis merges with outer ones only if it is the innermost.
    """
    x, y = problem.input, problem.output
    axes: list[_Axis] = []
    for index in reversed(y.order):
        axis = _Axis(x.shape[index], x.strides[index], y.strides[index], int(index == 1))
        if axis.length == 1:
            continue
        if axes and not axis.channel_step and (len(axes) == 1 or not axes[-1].channel_step):
            last = axes[-1]
            if (axis.x_step, axis.y_step) == (last.length * last.x_step, last.length * last.y_step):
                axes[-1] = last._replace(length=last.length * axis.length)
                continue
        axes.append(axis)
    return axes + [_Axis(1, 0, 0, 0)] * (2 - len(axes))


def _lanes(problem: NormProblem, device: Capabilities) -> tuple[int, int]:
    shape, x_steps, y_steps, _ = zip(*_axes(problem), strict=True)
    x = Layout(shape, x_steps, problem.dtype, problem.input.alignment)
    y = Layout(shape, y_steps, problem.dtype, problem.output.alignment)
    return lanes(x, 0, device), lanes(y, 0, device)


def _width(problem: NormProblem, device: Capabilities) -> int:
    widest = device.vector_width if device.kind == "cpu" else FULL_ALIGNMENT // problem.dtype.itemsize
    return min(widest, max(_lanes(problem, device)), 1 << _axes(problem)[0].length.bit_length() - 1)


def _terms(problem: NormProblem, pitch: int, device: Capabilities) -> Packed:
    acc_type, layouts = accumulator_type(problem.dtype), problem.operands()
    arguments: list[Argument] = []
    for wanted in ("mean", "variance", "weight", "bias"):
        name = wanted if wanted in layouts else "mean"  # a placeholder, which the kernel does not read
        arguments += [Operand(name), *longs(*layouts[name].strides)]
    slopes = np.array(problem.slopes or [0], acc_type)
    arguments += [
        Table(slopes.tobytes()), *ints("weight" in layouts, "bias" in layouts),
        *longs(len(slopes), problem.channels, pitch), acc_type.type(problem.eps),
    ]  # fmt: skip
    text = access.float_types(problem.mean.dtype) + source.include(__file__, "terms.cl")
    group_size = math.gcd(_TERMS_GROUP, device.max_group)
    launch = Launch(text, "terms", tuple(arguments), (pitch // group_size,), (group_size,))
    return Packed(4 * pitch * acc_type.itemsize, launch)
