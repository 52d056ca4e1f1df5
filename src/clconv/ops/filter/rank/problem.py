"""A rank filter over a dense array of any number of axes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....core.layout import Array, DType, Layout, Shape
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Problem, T
from ....core.resizing import trial_shapes
from ..axis import NOWHERE, sources
from ..trials import TRIAL_PIXELS, extended, modest

#: The fewest axes of a problem before its channels: a batch, z, y and x.
AXES = 4
#: The most window elements that a reference gathers, over all of its outputs.
_MOST_GATHERED = 2**23
#: Rows of a trial are this many times longer than its columns, since a CPU's strips are thousands of bytes wide.
_ASPECT = 64.0


@dataclass(frozen=True)
class RankProblem(Problem):
    """output[i] is element `rank` of the sorted input[i - before + k], for the k of the footprint. NaN sorts last.

    The input and the output are dense, with at least `AXES` axes and then channels.
    """

    shape: Shape
    dtype: DType
    window: Shape
    before: Shape
    modes: tuple[str, ...]
    #: The value beyond a "constant" border, as the bytes of one element.
    fill: bytes
    rank: int
    #: Booleans of shape `window`, or nothing if all are true.
    marks: bytes = b""
    #: For a non-flat minimum or maximum: the float64 that is added under each element of the footprint.
    heights: bytes = b""
    #: Which of those is the first in the caller's order of axes. SciPy adds that one in float64.
    first: int = 0
    #: The output's type, if it is another. Only a non-flat filter has one, since its first sum may not fit `dtype`.
    result: DType | None = None

    @property
    def result_type(self) -> DType:
        return self.dtype if self.result is None else self.result

    @cached_property
    def footprint(self) -> Array:
        if not self.marks:
            return np.broadcast_to(np.True_, self.window)
        return np.frombuffer(self.marks, np.bool_).reshape(self.window)

    @cached_property
    def taps(self) -> int:
        return int(np.count_nonzero(self.footprint)) if self.marks else math.prod(self.window)

    @property
    def is_extreme(self) -> bool:
        """Whether it is a minimum or a maximum."""
        return self.rank in (0, self.taps - 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def line(self) -> int:
        """The elements of a row: the last axis with its channels."""
        return self.shape[-2] * self.channels

    @property
    def padded(self) -> Layout:
        """The input with its borders."""
        lengths = (length + size - 1 for length, size in zip(self.shape, (*self.window, 1), strict=True))
        return Layout.dense(tuple(lengths), self.dtype)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import RANK_ALGORITHMS

        return RANK_ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {
            "input": Layout.dense(self.shape, self.dtype),
            "output": Layout.dense(self.shape, self.result_type),
        }

    def tuning_key(self) -> str:
        window, shape = ("x".join(map(str, sizes)) for sizes in (self.window, self.shape))
        kind = "non-flat rank" if self.heights else "rank"
        return f"{kind} {self.rank} of {self.taps} in {window} of {shape} {self.dtype}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        results = []
        for *place, channel in zip(*points, strict=True):
            axes = zip(place, self.window, self.before, self.shape, self.modes, strict=False)
            found = [sources(at - before + np.arange(size), n, mode) for at, size, before, n, mode in axes]
            window = operands["input"][..., channel][np.ix_(*found)].astype(np.float64)
            for axis, indices in enumerate(found):
                np.moveaxis(window, axis, 0)[indices == NOWHERE] = self._fill_value
            results.append(self._selected(window[self.footprint][None])[0])
        return np.array(results, np.float64)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        if self.padded.size > MOST_CHECKED_ELEMENTS or self.size * self.taps > 2 * _MOST_GATHERED:
            return None
        image = operands["input"]
        for axis, (size, before, mode) in enumerate(zip(self.window, self.before, self.modes, strict=True)):
            image = extended(image, axis, before, size - 1 - before, mode, self._fill_value)
        windows = sliding_window_view(image, self.window, tuple(range(len(self.window))))
        return self._selected(windows[..., self.footprint])

    @property
    def _fill_value(self) -> float:
        return float(np.frombuffer(self.fill, self.dtype)[0])

    def _selected(self, windows: Array) -> Array:
        """The result for windows of float64, which lie along the last axis."""
        if not self.heights:
            return np.partition(windows, self.rank)[..., self.rank]
        sums = (windows.astype(self.dtype) + self.own_heights).astype(np.float64)
        sums[..., self.first] = windows[..., self.first] + self.first_height
        return cast_as_in_c(np.partition(sums, self.rank)[..., self.rank], self.result_type).astype(
            np.float64
        )

    @property
    def first_height(self) -> float:
        return float(np.frombuffer(self.heights, np.float64)[self.first])

    @property
    def own_heights(self) -> Array:
        """The heights in the input's type, in which SciPy adds all but the first."""
        return cast_as_in_c(np.frombuffer(self.heights, np.float64), self.dtype)

    def for_checking(self) -> "RankProblem":
        fill = np.array(modest(self._fill_value)).astype(self.dtype).tobytes()
        heights = np.frombuffer(self.heights, np.float64)
        # Where 64-bit integers wrap, a reference in float64 cannot follow them.
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8:
            heights = np.abs(np.clip(heights, -(2**16), 2**16))
        return replace(self, fill=fill, heights=heights.tobytes())

    def for_tuning(self) -> "RankProblem":
        return self.for_checking()

    def trials(self) -> Iterator["RankProblem"]:
        proportions = dict(enumerate([1 / 8] * (len(self.window) - 2) + [1.0, _ASPECT]))
        for shape in trial_shapes(
            self.shape, proportions, min(TRIAL_PIXELS, _MOST_GATHERED // self.taps // 2)
        ):
            yield replace(self.for_checking(), shape=shape)

    @property
    def tolerance(self) -> float:
        """Zero for a selection, which rounds nothing."""
        return 1e-7 if self.heights and self.result_type.kind == "f" else 0.0


class RankAlgorithm(Algorithm[RankProblem, T]):
    def period(self, problem: RankProblem, parameters: T, axis: int) -> int | None:
        """Keys order all bit patterns, so a result is the same wherever a tile starts."""
        return 1


def cast_as_in_c(values: Array, dtype: DType) -> Array:
    """float64 `values` as C converts them on x86: an integer is truncated, and wraps."""
    with np.errstate(all="ignore"):
        return (values if dtype.kind == "f" else values.astype(np.int64)).astype(dtype)
