"""The steps between filters: converting, adding up results, and weighing colour by alpha."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Array, Layout, ceil_div
from ...core.problem import Algorithm, Candidate, Problem
from ...core.recipe import Argument, Launch, Operand, Recipe, longs
from ...core.resizing import TRIAL_ELEMENTS, resized, trial_shapes
from . import elements

PointwiseStep = Literal["convert", "absolute", "add", "magnitude", "premultiply", "unpremultiply"]
_PAIRED = ("add", "magnitude")
_BY_ALPHA = ("premultiply", "unpremultiply")


@dataclass(frozen=True)
class PointwiseProblem(Problem):
    """Operands are dense (pixels, channels). "add" and "magnitude" read "other" too, laid out as the input."""

    step: PointwiseStep
    input: Layout
    output: Layout
    #: The alpha that leaves colour as it is.
    unit: float = 1.0

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Pointwise(),)

    def operands(self) -> Mapping[str, Layout]:
        other = {"other": self.input} if self.step in _PAIRED else {}
        return {"input": self.input, **other, "output": self.output}

    def tuning_key(self) -> str:
        pixels, channels = self.input.shape
        return f"{self.step} {pixels}x{channels} {self.input.dtype} to {self.output.dtype}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        pixels, channels = points
        values = operands["input"][pixels, channels].astype(np.float64)
        if self.step in _PAIRED:
            other = operands["other"][pixels, channels].astype(np.float64)
            values = values + other if self.step == "add" else np.hypot(values, other)
        elif self.step == "absolute":
            values = np.abs(values)
        elif self.step in _BY_ALPHA:
            weight = operands["input"][pixels, -1].astype(np.float64) / self.unit
            if self.step == "unpremultiply":
                weight = np.divide(1, weight, out=np.zeros_like(weight), where=weight != 0)
            values = np.where(channels == self.input.shape[1] - 1, values, values * weight)
        return elements.saturated(values, self.output.dtype)

    def trials(self) -> Iterator["PointwiseProblem"]:
        for shape in trial_shapes(self.input.shape, {0: 1.0}, TRIAL_ELEMENTS):
            yield replace(self, input=resized(self.input, shape), output=resized(self.output, shape))

    @property
    def tolerance(self) -> float:
        return elements.tolerance(self.output.dtype)


class Run(NamedTuple):
    run: int
    threads: int

    @classmethod
    def on(cls, device: Capabilities) -> "Run":
        return cls(8192, 1) if device.kind == "cpu" else cls(4, min(256, device.max_group))


class Pointwise(Algorithm[PointwiseProblem, Run]):
    name = "pointwise"

    def refusal(self, problem: PointwiseProblem, device: Capabilities) -> str | None:
        return None

    def candidates(self, problem: PointwiseProblem, device: Capabilities) -> Iterator[Candidate[Run]]:
        yield Candidate(Run.on(device), (problem.input.nbytes + problem.output.nbytes) / device.memory_rate)

    def period(self, problem: PointwiseProblem, parameters: Run, axis: int) -> int | None:
        return 1

    def recipe(self, problem: PointwiseProblem, device: Capabilities, parameters: Run) -> Recipe:
        given, result = problem.input.dtype, problem.output.dtype
        acc_type, by_alpha = elements.accumulator_type(given, result), problem.step in _BY_ALPHA
        channels, size = problem.input.shape[1] if by_alpha else 1, problem.input.size
        width = channels if device.kind == "cpu" and channels in (2, 4) else 1
        constants = source.defines(
            RUN=parameters.run,
            THREADS=parameters.threads,
            CHANNELS=channels,
            LANE_NUMBERS=f"(vec)({', '.join(map(str, range(width)))})",
            COMBINE="convert" if by_alpha else problem.step,
            WEIGH=problem.step if by_alpha else "premultiply",
        )
        text = elements.element_source(given, result, acc_type, elements.INT64, width) + constants
        text += source.include(__file__, "pointwise.cl")
        arguments: tuple[Argument, ...]
        if by_alpha:
            arguments = Operand("input"), Operand("output"), *longs(size), acc_type.type(1 / problem.unit)
        else:
            other = Operand("other" if problem.step in _PAIRED else "input")
            arguments = Operand("input"), other, Operand("output"), *longs(size)
        kernel, groups = (
            "weigh" if by_alpha else "combine",
            ceil_div(size, parameters.run * parameters.threads * width),
        )
        return Recipe((Launch(text, kernel, arguments, (groups,), (parameters.threads,)),))
