"""The element-wise steps of a normalised convolution, which leaves out the elements that equal `nodata`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, STORAGE_ONLY, is_float
from ...core.layout import Array, DType, Layout, ceil_div
from ...core.problem import Algorithm, Candidate, Problem
from ...core.recipe import Argument, Launch, Operand, Recipe, longs
from ...core.resizing import TRIAL_ELEMENTS, resized, trial_shapes
from . import elements
from .pointwise import Run

_DIVISION = "#define divided(x, y) ((x) / (y))\n"

NodataStep = Literal["weights", "values", "mean", "whole_mean"]


def as_element(value: float, dtype: DType) -> "np.generic[Any] | None":
    """What an array of `dtype` holds where `value` was stored; None if no element can stand for it.

    A float type rounds it, so -3.4028235e38 is float32's least value, but not to infinity or to zero.
    """
    if not is_float(dtype):
        low, high = elements.limits(dtype)
        return dtype.type(int(value)) if low <= value <= high and value == int(value) else None
    with np.errstate(over="ignore", under="ignore"):
        element: np.generic[Any] = dtype.type(value)
    is_lost = (np.isinf(element) and not math.isinf(value)) or (element == 0 and value != 0)
    return None if is_lost else element


def matches(values: Array, element: Any) -> Array:
    """Where `values` equal `element`, which may be NaN."""
    return np.asarray(np.isnan(values) if np.isnan(element) else values == element)


@dataclass(frozen=True)
class NodataProblem(Problem):
    """Operands are dense (pixels, channels), and "input" is the image.

    "weights" and "values" write what is to be blurred. The two means read those blurs as "weights" and "totals".
    """

    step: NodataStep
    #: With more than one channel, the last is alpha, and weights the others.
    input: Layout
    acc_type: DType
    #: One element of the image's type, as bytes, since a NaN would not equal itself as a plan's key.
    data: bytes
    plain_sums: bool = False

    @property
    def nodata(self) -> Any:
        return np.frombuffer(self.data, self.input.dtype)[0]

    @property
    def is_mean(self) -> bool:
        return self.step in ("mean", "whole_mean")

    @property
    def neighbours(self) -> tuple[Any, Any]:
        """The values next below and above nodata. At an end of the type's range, both are the one inside."""
        dtype, nodata = self.input.dtype, self.nodata
        if is_float(dtype):
            with np.errstate(over="ignore", under="ignore"):
                both = np.nextafter(nodata, np.array([-np.inf, np.inf], dtype))
            inside = both[np.isfinite(both)] if not np.isnan(nodata) else both
        else:
            low, high = elements.limits(dtype)
            inside = np.array([n for n in (int(nodata) - 1, int(nodata) + 1) if low <= n <= high], dtype)
        return inside[0], inside[-1]

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Nodata(),)

    def operands(self) -> Mapping[str, Layout]:
        blurred = Layout.dense(self.input.shape, self.acc_type)
        if self.is_mean:
            return {"input": self.input, "totals": blurred, "weights": blurred, "output": self.input}
        return {"input": self.input, "output": blurred}

    def tuning_key(self) -> str:
        pixels, channels = self.input.shape
        return f"{self.step} without nodata {pixels}x{channels} {self.input.dtype} in {self.acc_type}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        at = tuple(points)
        values, is_nodata = (
            operands["input"][at].astype(np.float64),
            matches(operands["input"][at], self.nodata),
        )
        if not self.is_mean:
            weights = operands["input"][at[0], -1].astype(np.float64) if self.input.shape[1] > 1 else 1.0
            factors = values if self.step == "values" else 1.0
            return np.where(is_nodata, 0, np.maximum(weights, 0) * factors)
        totals, weights = (operands[name][at].astype(np.float64) for name in ("totals", "weights"))
        means = results = np.divide(totals, weights, out=np.zeros_like(totals), where=weights != 0)
        if self.step == "whole_mean":
            counts = np.maximum(np.trunc(weights), 1)
            results = (np.trunc(totals) + counts // 2) // counts
        results = elements.saturated(results, self.input.dtype)
        below, above = self.neighbours
        moved = np.where(np.where(means == self.nodata, values, means) > self.nodata, above, below)
        stored = results if is_float(self.input.dtype) else np.rint(results)
        return np.where(is_nodata, values, np.where(stored == self.nodata, moved, stored))

    def trials(self) -> Iterator["NodataProblem"]:
        for shape in trial_shapes(self.input.shape, {0: 1.0}, TRIAL_ELEMENTS):
            yield replace(self, input=resized(self.input, shape))

    @property
    def tolerance(self) -> float:
        return elements.tolerance(self.operands()["output"].dtype)


class Nodata(Algorithm[NodataProblem, Run]):
    name = "nodata"

    def refusal(self, problem: NodataProblem, device: Capabilities) -> str | None:
        return None

    def candidates(self, problem: NodataProblem, device: Capabilities) -> Iterator[Candidate[Run]]:
        yield Candidate(Run.on(device), problem.operand_bytes / device.memory_rate)

    def period(self, problem: NodataProblem, parameters: Run, axis: int) -> int | None:
        return 1

    def recipe(self, problem: NodataProblem, device: Capabilities, parameters: Run) -> Recipe:
        operands, given, acc_type = problem.operands(), problem.input.dtype, problem.acc_type
        constants = source.defines(
            RUN=parameters.run,
            THREADS=parameters.threads,
            STEP=problem.step.upper(),
            CHANNELS=problem.input.shape[1],
            INFINITY_BITS=int(np.array(np.inf, given).view(np.uint16)) if given in STORAGE_ONLY else 0,
            NODATA_IS_NAN=bool(np.isnan(problem.nodata)),
            whole_t="int" if acc_type == FLOAT32 else "long",
        )
        text = elements.element_source(given, operands["output"].dtype, acc_type, elements.INT64) + constants
        text += elements.division_source(acc_type, device) if problem.plain_sums else _DIVISION
        text += source.include(__file__, "nodata.cl")
        scalars = problem.nodata, *(problem.neighbours if problem.is_mean else ())
        arguments: tuple[Argument, ...] = (
            *map(Operand, operands),
            *longs(problem.input.size),
            # The kernel holds 16-bit floats and bool as unsigned integers.
            *(
                one.view(f"u{given.itemsize}") if given in STORAGE_ONLY or given.kind == "b" else one
                for one in scalars
            ),
            *([acc_type.type(problem.nodata)] if problem.is_mean else []),
        )
        groups = ceil_div(problem.input.size, parameters.run * parameters.threads)
        kernel = "take_mean" if problem.is_mean else "mask"
        return Recipe((Launch(text, kernel, arguments, (groups,), (parameters.threads,)),))
