"""Linear filters that repeat SciPy's arithmetic operation for operation, for `clconv.ndimage.patch`.

A threshold or a search for maxima turns a difference in the last bit into another answer, wherever values tie. So
these kernels keep SciPy's float64 and its order of summation, and gain only from vectors and from all the cores.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT64, is_float
from ...core.layout import Array, Layout, Shape, ceil_div, round_up
from ...core.problem import Algorithm, Candidate, Problem
from ...core.recipe import Argument, Launch, Operand, Recipe, Scratch, Table, ints, longs
from ...core.resizing import TRIAL_ELEMENTS, trial_shapes
from . import elements
from .axis import NOWHERE, SCIPY_MODES, sources

#: How a window is summed. "line", "symmetric" and "antisymmetric" are the three loops of SciPy's `correlate1d`, "dense"
#: is that of `correlate`, and "mean" the running sum of `uniform_filter1d`.
Form = Literal["line", "symmetric", "antisymmetric", "dense", "mean"]
#: The axes along which a window may extend. A fifth holds a pixel's channels.
AXES = 4
_EPSILON = np.finfo(np.float64).eps
#: In float64 elements.
_CACHE_LINE = 8


def form_of_line(taps: Array) -> Form:
    """The loop that SciPy takes for these taps."""
    half = len(taps) // 2
    if len(taps) % 2 == 0:
        return "line"
    if not (np.abs(taps[:half] - taps[:half:-1]) > _EPSILON).any():
        return "symmetric"
    return "line" if (np.abs(taps[:half] + taps[:half:-1]) > _EPSILON).any() else "antisymmetric"


def summed_taps(form: Form, weights: Array) -> Array:
    """The indices of the flat `weights`, in the order of the sum. Of a pair, it lists the first."""
    count = len(weights)
    if form == "dense":
        return np.flatnonzero(np.abs(weights) > _EPSILON)
    if form == "line":
        return np.roll(np.arange(count), 1)
    return np.arange(count) if form == "mean" else np.roll(np.arange(count // 2 + 1), 1)


@dataclass(frozen=True)
class WindowSum:
    """The weighted sum that gives each output, with SciPy's border."""

    form: Form
    #: The weights in float64. Those of a mean are all the reciprocal of their number.
    data: bytes
    window: Shape
    before: Shape
    mode: str
    cval: float

    @property
    def weights(self) -> Array:
        return np.frombuffer(self.data, np.float64)


@dataclass(frozen=True)
class OrderedProblem(Problem):
    """Operands are dense, with four axes and then channels. The output may be the input itself.

    Except in the form "dense", the window extends along one of the last two of the four axes. No sum is empty.
    """

    input: Layout
    output: Layout
    sum: WindowSum

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Ordered(),)

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "output": self.output}

    def tuning_key(self) -> str:
        shape, window = ("x".join(map(str, sizes)) for sizes in (self.input.shape, self.sum.window))
        return f"ordered {self.sum.form} {window} on {shape} {self.input.dtype} to {self.output.dtype}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        total = np.zeros(len(points[0]))
        for tap, weight in zip(np.ndindex(self.sum.window), self.sum.weights, strict=True):
            axes = zip(points, tap, self.sum.before, self.input.shape, strict=False)
            places = [sources(point + k - before, length, self.sum.mode) for point, k, before, length in axes]
            values = operands["input"][*places, points[-1]].astype(np.float64)
            total += weight * np.where((np.array(places) == NOWHERE).any(0), self.sum.cval, values)
        # A truncated result is centred, so that it is within a half of the reference, as a rounded one is.
        return total if is_float(self.output.dtype) else total - 0.5 * np.sign(total)

    def trials(self) -> Iterator["OrderedProblem"]:
        for shape in trial_shapes(self.input.shape, {0: 1.0, 1: 1.0, 2: 8.0, 3: 16.0}, TRIAL_ELEMENTS):
            given, result = (Layout.dense(shape, one.dtype) for one in (self.input, self.output))
            yield replace(self, input=given, output=result)

    @property
    def tolerance(self) -> float:
        return elements.tolerance(self.output.dtype)


class Share(NamedTuple):
    """What one work-item computes: `rows` rows of `span` elements, in blocks of `block` vectors of `lanes`."""

    rows: int
    span: int
    block: int
    lanes: int
    threads: int


class Ordered(Algorithm[OrderedProblem, Share]):
    name = "ordered"

    def refusal(self, problem: OrderedProblem, device: Capabilities) -> str | None:
        return None if device.has("float64") else "needs float64"

    def candidates(self, problem: OrderedProblem, device: Capabilities) -> Iterator[Candidate[Share]]:
        if device.kind != "cpu":
            share = Share(4, 1, 1, 1, min(128, device.max_group))
        elif (
            problem.sum.form == "mean" and problem.sum.window[-1] > 1
        ):  # each output depends on the one before it
            share = Share(16, 512, 1, 1, 1)
        else:
            share = Share(16, 512, 8, elements.lanes(device, FLOAT64), 1)
        size = problem.input.size
        seconds = (problem.operand_bytes + 16 * size) / device.memory_rate
        yield Candidate(share, seconds + 4 * size * len(problem.sum.weights) / device.fma_rate)

    def recipe(self, problem: OrderedProblem, device: Capabilities, parameters: Share) -> Recipe:
        *shape, step = problem.input.shape
        padded = [length + size - 1 for length, size in zip(shape, problem.sum.window, strict=True)]
        rows, width, block = math.prod(shape[:-1]), shape[-1] * step, parameters.block * parameters.lanes
        # An odd number of cache lines keeps the rows of a window out of each other's cache sets.
        pitch = (ceil_div(padded[-1] * step, _CACHE_LINE) | 1) * _CACHE_LINE
        copy = Scratch("padded", 8 * (math.prod(padded[:-1]) * pitch + round_up(block, _CACHE_LINE)))
        text = _source(problem, parameters)

        def launch(kernel: str, items: int, *arguments: Argument) -> Launch:
            return Launch(
                text, kernel, arguments, (ceil_div(items, parameters.threads),), (parameters.threads,)
            )

        def shares(rows: int, width: int) -> int:
            return ceil_div(rows, parameters.rows) * ceil_div(width, parameters.span)

        pad = launch(
            "pad", shares(math.prod(padded[:-1]), padded[-1] * step), Operand("input"), copy, *longs(pitch, step),
            *ints(SCIPY_MODES.index(problem.sum.mode)), np.float64(problem.sum.cval),
            *longs(*shape, *problem.sum.before, *padded),
        )  # fmt: skip
        if problem.sum.form == "mean":
            if problem.sum.window[-1] > 1:
                planes, length, lines, strides = rows, shape[3], step, (pitch, step)
            else:
                planes, length, lines, strides = rows // shape[2], shape[2], width, (padded[2] * pitch, pitch)
            sizes = longs(len(problem.sum.weights), planes, length, lines, *strides)
            items = planes * ceil_div(lines, block)
            return Recipe((pad, launch("running_mean", items, copy, Operand("output"), *sizes)))
        taps = summed_taps(problem.sum.form, problem.sum.weights)
        steps = np.array([padded[1] * padded[2] * pitch, padded[2] * pitch, pitch, step], np.int64)
        offsets = steps @ np.array(np.unravel_index(taps, problem.sum.window), np.int64)
        opposite = int(steps @ (np.array(problem.sum.window) - 1))
        correlate = launch(
            "correlate", shares(rows, width), copy, Operand("output"), Table(offsets.tobytes()),
            Table(problem.sum.weights[taps].tobytes()), *ints(len(taps), get_args(Form).index(problem.sum.form)),
            *longs(opposite, pitch, rows, *shape[1:3], *padded[1:3], width),
        )  # fmt: skip
        return Recipe((pad, correlate))


def _source(problem: OrderedProblem, share: Share) -> str:
    given, result = problem.input.dtype, problem.output.dtype
    numbers = {f"MODE_{name}": number for number, name in enumerate(SCIPY_MODES)}
    numbers |= {f"FORM_{name}": number for number, name in enumerate(get_args(Form))}
    return (
        elements.element_source(given, result, FLOAT64, elements.INT64, share.lanes)
        + source.defines(
            ROWS=share.rows, SPAN=share.span, BLOCK=share.block, TRUNCATES=not is_float(result), **numbers
        )
        + source.include(__file__, "ordered.cl")
    )
