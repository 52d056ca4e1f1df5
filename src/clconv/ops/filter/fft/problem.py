"""A correlation by FFT alone, as SciPy's `fftconvolve` is. Its errors are in proportion to a whole tile's magnitude."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....core.capabilities import NO_BARRIERS, Capabilities
from ....core.layout import Array, DType, Layout, Shape
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Candidate, Problem
from ....core.recipe import Operand, Recipe
from ....core.resizing import trial_shapes
from .. import elements
from ..trials import TRIAL_PIXELS, resized_together
from .geometry import RANK, Geometry, Span, Tiling
from .launches import Epilogue, Step, Transforms
from .tilings import tilings


@dataclass(frozen=True)
class SpectralProblem(Problem):
    """output[i] is the sum of weight[k] * input[i - before + k], with zeros beyond the input. Any strides work.

    Along an axis that is not among `axes` the three have one length, and each item has its own weights, unless their
    stride is zero. The weights have the type of the transforms. "other" is laid out as the output, and may be it.
    """

    input: Layout
    weight: Layout
    output: Layout
    axes: Shape
    #: For each of `axes`. It may be negative.
    before: Shape
    #: Whether the last axis of each array holds a real and an imaginary part.
    is_complex: bool = False
    epilogue: Epilogue = Epilogue()  # noqa: RUF009

    @cached_property
    def geometry(self) -> Geometry | None:
        given, weight, result = self.input, self.weight, self.output
        before = dict(zip(self.axes, self.before, strict=True))
        spans = []
        for axis in range(len(given.shape) - self.is_complex):
            window = weight.shape[axis] if axis in before else 1
            x, y, w = (layout.strides[axis] * (layout.shape[axis] > 1) for layout in (given, result, weight))
            lengths = given.shape[axis], result.shape[axis], window, before.get(axis, 0)
            spans.append(Span(*lengths, "constant", x, y, w, axis))
        parts = given.strides[-1], result.strides[-1], weight.strides[-1]
        return Geometry.of(spans, given, result, parts if self.is_complex else None)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Fft(),)

    def operands(self) -> Mapping[str, Layout]:
        other = {"other": self.output} if self.epilogue.step else {}
        return {"input": self.input, "weight": self.weight, **other, "output": self.output}

    def tuning_key(self) -> str:
        weight, given, result = (
            "x".join(map(str, layout.shape)) for layout in (self.weight, self.input, self.output)
        )
        kind = "complex " * self.is_complex
        return f"{kind}correlation {weight} of {given} {self.input.dtype} to {result} {self.output.dtype}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        given, weights = (self._numbers(operands[name]) for name in ("input", "weight"))
        sums = []
        for point in zip(*points[: given.ndim], strict=True):
            inside, taps = list(point), list(point)
            for axis, before in zip(self.axes, self.before, strict=True):
                first = point[axis] - before
                start = max(first, 0)
                stop = max(min(first + weights.shape[axis], given.shape[axis]), start)
                inside[axis], taps[axis] = slice(start, stop), slice(start - first, stop - first)
            sums.append((given[tuple(inside)] * weights[tuple(taps)]).sum())
        found = np.array(sums)
        values = np.where(points[-1], found.imag, found.real) if self.is_complex else found
        return self._finished(values, operands["other"][tuple(points)] if self.epilogue.step else None)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        if self.input.size + self.output.size + self.weight.size > MOST_CHECKED_ELEMENTS:
            return None
        given, weights = (self._numbers(operands[name]) for name in ("input", "weight"))
        # Long enough that no window wraps round into the input.
        lengths = [
            given.shape[axis] + self.output.shape[axis] + weights.shape[axis] + abs(before)
            for axis, before in zip(self.axes, self.before, strict=True)
        ]
        if math.prod(lengths) > MOST_CHECKED_ELEMENTS:
            return None
        ours, theirs = (np.fft.fftn(array, lengths, self.axes) for array in (given, weights.conj()))
        sums = np.fft.ifftn(ours * theirs.conj(), axes=self.axes)
        for axis, before in zip(self.axes, self.before, strict=True):
            sums = sums.take(np.arange(self.output.shape[axis]) - before, axis, mode="wrap")
        values = np.stack([sums.real, sums.imag], axis=-1) if self.is_complex else sums.real
        return self._finished(values, operands.get("other"))

    def _numbers(self, array: Array) -> Array:
        array = array.astype(np.float64)
        return array[..., 0] + 1j * array[..., 1] if self.is_complex else array

    def _finished(self, values: Array, other: Array | None) -> Array:
        """For the steps that `for_checking` leaves."""
        assert self.epilogue.step in (Step.PLAIN, Step.ADD)
        return elements.saturated(values if other is None else values + other, self.output.dtype)

    def for_checking(self) -> "SpectralProblem":
        """Random data would make a quotient's error unbounded. Every step has the same kernels."""
        return replace(self, epilogue=Epilogue(min(self.epilogue.step, Step.ADD)))

    def for_tuning(self) -> "SpectralProblem":
        return self.for_checking()

    def trials(self) -> Iterator["SpectralProblem"]:
        for shape in trial_shapes(self.input.shape, dict.fromkeys(self.axes, 1.0), TRIAL_PIXELS):
            if layouts := resized_together(self.input, self.output, shape):
                yield replace(self.for_checking(), input=layouts[0], output=layouts[1])

    @property
    def tolerance(self) -> float:
        return elements.tolerance(self.output.dtype)


def refusal_for(geometry: Geometry | None, dtype: DType, widest: DType, device: Capabilities) -> str | None:
    if geometry is None:
        return f"takes at most {RANK} axes"
    if device.kind == "gpu" and not device.has_barriers:
        return NO_BARRIERS
    return None if tilings(geometry, dtype, widest, device) else "has no transform for so large a window"


class Fft(Algorithm[SpectralProblem, Tiling]):
    name = "fft"

    def refusal(self, problem: SpectralProblem, device: Capabilities) -> str | None:
        return refusal_for(problem.geometry, problem.weight.dtype, problem.weight.dtype, device)

    def candidates(self, problem: SpectralProblem, device: Capabilities) -> Sequence[Candidate[Tiling]]:
        return tilings(problem.geometry, problem.weight.dtype, problem.weight.dtype, device)

    def recipe(self, problem: SpectralProblem, device: Capabilities, parameters: Tiling) -> Recipe:
        return Recipe(tuple(transforms_of(problem, device, parameters).launches((Operand("weight"),))))


def transforms_of(problem: SpectralProblem, device: Capabilities, tiling: Tiling) -> Transforms:
    assert problem.geometry is not None
    return Transforms(problem.geometry, tiling, problem.weight.dtype, device, epilogue=problem.epilogue)
