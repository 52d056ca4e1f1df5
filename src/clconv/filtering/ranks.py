"""Descriptions of rank filters, and their lowering to problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import ClassVar, Self

import numpy as np

from ..core.element_types import FLOAT32, STORAGE_ONLY, is_float
from ..core.layout import Array, DType, Layout, Shape
from ..ops.filter.elements import limits
from ..ops.filter.rank.problem import AXES, RankProblem
from ..runtime.tensor import Tensor
from .executor import Executor
from .filters import Filter, Halo
from .routes import working_order

#: The unfiltered axes inside the last filtered one count as a pixel's channels if they have at most this many elements.
_MOST_CHANNELS = 8
#: Two axes of a box share a pass up to this height, and this many elements of halo in a row. Any device takes that.
_FUSED_HEIGHT, _FUSED_HALO = 256, 128
#: A box of three axes and at most this many elements is not split either.
_SMALL_BOX = 27


@dataclass(frozen=True)
class Footprint:
    """The elements of a window, with one entry of `window`, `before` and `modes` for each axis of the input."""

    window: Shape
    #: The taps in front of the output.
    before: Shape
    modes: tuple[str, ...]
    cval: float = 0.0
    #: Booleans of shape `window`, or nothing if all are true.
    marks: bytes = b""

    @classmethod
    def box(cls, window: Sequence[int], origins: Sequence[int], modes: Sequence[str], cval: float) -> Self:
        before = tuple(size // 2 + origin for size, origin in zip(window, origins, strict=True))
        return cls(tuple(window), before, tuple(modes), cval if "constant" in modes else 0.0)

    @classmethod
    def of(cls, marks: Array, origins: Sequence[int], modes: Sequence[str], cval: float) -> Self:
        box = cls.box(marks.shape, origins, modes, cval)
        return box if marks.all() else replace(box, marks=(marks != 0).tobytes())

    @cached_property
    def taps(self) -> int:
        return self.marks.count(1) if self.marks else math.prod(self.window)

    def mirrored(self) -> Self:
        """Reversed along every axis, about the output, as a dilation applies it."""
        before = tuple(size - 1 - count for size, count in zip(self.window, self.before, strict=True))
        return replace(self, before=before, marks=self.marks[::-1])

    def halo(self, axis: int) -> Halo:
        return Halo.of_window(self.window[axis], self.before[axis], self.modes[axis])


@dataclass(frozen=True)
class Rank(Filter):
    """Element `rank` of each sorted window. A result of another type is converted as C does."""

    selects: ClassVar[bool] = True

    footprint: Footprint
    rank: int
    #: For a non-flat minimum or maximum: the float64 that is added under each element of the footprint.
    heights: bytes = b""

    @property
    def is_extreme(self) -> bool:
        return self.rank in (0, self.footprint.taps - 1)

    @property
    def is_separable(self) -> bool:
        return self.is_extreme and not self.footprint.marks and not self.heights

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        order, problems = _route(self, x._layout, y._layout)
        if not problems:
            executor.copy_into(y, x)
            return
        x = executor.dense_input(x, problems[0].dtype, order)
        for problem in problems:
            if problem is problems[-1]:
                target = executor.dense_output(y, problem.result_type, order)
            else:
                target = executor.empty(x.device, x.shape, problem.result_type, order)
            executor.run(problem, x.device, algorithm, {"input": x, "output": target})
            x = target
        if x is not y:
            executor.copy_into(y, x)

    def halo(self, axis: int) -> Halo:
        return self.footprint.halo(axis)

    @property
    def work(self) -> int:
        if self.is_separable:
            return sum(64 for size in self.footprint.window if size > 1)
        return 64 + self.footprint.taps * (4 if self.is_extreme else 128)


@lru_cache(256)
def _route(what: Rank, given: Layout, wanted: Layout) -> tuple[Shape, tuple[RankProblem, ...]]:
    """The order in memory of the axes of the dense arrays that the problems read and write, and those problems."""
    footprint, shape, dtype = what.footprint, given.shape, _working_type(what, given.dtype, wanted.dtype)
    if what.is_separable:
        footprint = _within_reach(footprint, shape)
    filtered = [axis for axis, size in enumerate(footprint.window) if size > 1]
    if not filtered and not what.heights:
        return (), ()
    order = working_order(given, filtered)
    order = [*(axis for axis in range(len(shape)) if axis not in order), *order]
    pending = [axis for axis in order if axis in filtered]

    def problem_along(axes: Sequence[int]) -> RankProblem:
        return _problem(what, footprint, shape, dtype, order, axes)

    if what.heights and (result := _computed_type(wanted.dtype)) != dtype:
        return tuple(order), (replace(problem_along(pending), result=result),)
    if not what.is_separable or footprint.taps <= _SMALL_BOX:
        return tuple(order), (problem_along(pending),)
    last = problem_along(pending[-2:])
    *stack, height, width = last.window
    if math.prod(stack) > 1 or height > _FUSED_HEIGHT or (width - 1) * last.channels > _FUSED_HALO:
        return tuple(order), tuple(problem_along([axis]) for axis in pending)
    return tuple(order), (*(problem_along([axis]) for axis in pending[:-2]), last)


def _working_type(what: Rank, given: DType, result: DType) -> DType:
    """The input's type, unless the kernels need another, or SciPy would let a cval through that it cannot hold."""
    if what.heights:
        return _computed_type(given)
    cval = what.footprint.cval
    is_lost = float(_as_element(cval, given)) != cval
    return result if what.is_separable and is_lost and np.can_cast(given, result) else given


def _computed_type(dtype: DType) -> DType:
    """The type in which a non-flat filter adds. As in SciPy, a bool is a byte."""
    return FLOAT32 if dtype in STORAGE_ONLY else np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _as_element(value: float, dtype: DType) -> Array:
    """An integer is truncated and saturated, and NaN becomes zero."""
    if not is_float(dtype):
        low, high = limits(dtype)
        value = 0 if math.isnan(value) else int(min(max(value, low), high))
    with np.errstate(over="ignore"):
        return np.array(value, dtype)


def _within_reach(box: Footprint, shape: Shape) -> Footprint:
    """A box with the same extremes. Two lengths of an axis hold all that its border mode can show."""
    before = tuple(min(count, 2 * length) for count, length in zip(box.before, shape, strict=True))
    after = (min(count, 2 * length) for count, length in zip(box.mirrored().before, shape, strict=True))
    return replace(box, window=tuple(b + 1 + a for b, a in zip(before, after, strict=True)), before=before)


def _problem(
    what: Rank,
    footprint: Footprint,
    shape: Shape,
    dtype: DType,
    order: Sequence[int],
    filtered: Sequence[int],
) -> RankProblem:
    """The problem that filters along those axes. Other axes that are neighbours in `order` become one."""
    #: Each is a length, a window's size, the taps in front of the output and a mode.
    axes: list[tuple[int, int, int, str]] = []
    for is_filtered, group in groupby(order, filtered.__contains__):
        if is_filtered:
            axes += [(shape[a], footprint.window[a], footprint.before[a], footprint.modes[a]) for a in group]
        elif (length := math.prod(shape[a] for a in group)) > 1:
            axes.append((length, 1, 0, "nearest"))
    has_channels = len(axes) > 1 and axes[-1][1] == 1 and axes[-1][0] <= _MOST_CHANNELS
    channels = axes.pop()[0] if has_channels else 1
    lengths, window, before, modes = zip(*[(1, 1, 0, "nearest")] * (AXES - len(axes)), *axes, strict=True)
    rank, marks, heights, first = what.rank, footprint.marks, what.heights, 0
    if what.is_separable:
        rank = rank and math.prod(window) - 1
    if heights:
        kept = np.frombuffer(marks, np.bool_) if marks else np.ones(footprint.taps, np.bool_)
        numbers = np.where(kept, np.cumsum(kept), 0).reshape(footprint.window).transpose(order)
        numbers = numbers[numbers > 0] - 1
        heights, first = np.frombuffer(heights)[numbers].tobytes(), int(numbers.argmin())
    if marks:
        marks = np.frombuffer(marks, np.bool_).reshape(footprint.window).transpose(order).tobytes()
    fill = _as_element(footprint.cval, dtype).tobytes()
    return RankProblem((*lengths, channels), dtype, window, before, modes, fill, rank, marks, heights, first)
