"""Descriptions of the morphological filters that are made of several erosions and dilations."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from ..core.element_types import FLOAT32, is_bfloat16
from ..core.errors import ArgumentError
from ..core.layout import DType
from ..ops.filter.rank.combine import Combination, CombineProblem
from ..runtime.tensor import Tensor
from .executor import Executor
from .filters import Filter, Halo
from .ranks import Footprint, Rank
from .routes import axis_order

BOOL, UINT8 = np.dtype(np.bool_), np.dtype(np.uint8)
#: A long repetition looks for a change only this often, since the host must then wait for the device.
_STEPS_BETWEEN_CHECKS = 16

Operation = Literal["opening", "closing", "white_tophat", "black_tophat", "gradient", "laplace"]


@dataclass(frozen=True)
class Grey(Filter):
    """A filter made of a grey erosion and a dilation. Its sums and differences are NumPy's, so integers wrap."""

    selects: ClassVar[bool] = True
    working_arrays: ClassVar[int] = 6

    operation: Operation
    erosion: Rank
    dilation: Rank

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        steps = _Steps(x, algorithm, executor)
        if self.operation in ("gradient", "laplace"):
            high, low = steps.filtered(self.dilation, x, x.dtype), steps.filtered(self.erosion, x, y.dtype)
            if self.operation == "gradient":
                steps.combined("subtract", high, low, y)
            else:
                total = steps.combined("add", high, low)
                steps.combined("subtract", steps.combined("subtract", total, x), x, y)
            return
        opens = self.operation in ("opening", "white_tophat")
        first, second = (self.erosion, self.dilation) if opens else (self.dilation, self.erosion)
        # SciPy adds heights to a bool as to a byte, and keeps that byte for the second step.
        between = steps.filtered(first, x, UINT8 if x.dtype == BOOL and first.heights else x.dtype)
        if self.operation in ("opening", "closing"):
            second.run(between, y, algorithm, executor)
            return
        smooth = steps.filtered(second, between, y.dtype)
        greater, lesser = (x, smooth) if opens else (smooth, x)
        steps.combined("differ" if x.dtype == y.dtype == BOOL else "subtract", greater, lesser, y)

    def halo(self, axis: int) -> Halo:
        one = self.erosion.halo(axis)
        return one if self.operation in ("gradient", "laplace") else one._replace(width=2 * one.width)

    @property
    def work(self) -> int:
        return self.erosion.work


@dataclass(frozen=True)
class BinaryStep:
    """An erosion, or a dilation by a footprint that is already mirrored. The footprint may be empty."""

    footprint: Footprint
    dilates: bool

    def repeated(self, count: int) -> Rank:
        """`count` of these steps as one filter. Only a box can have more than one."""
        footprint = self.footprint
        window = tuple((size - 1) * count + 1 for size in footprint.window)
        footprint = replace(footprint, window=window, before=tuple(n * count for n in footprint.before))
        return Rank(footprint, footprint.taps - 1 if self.dilates else 0)


@dataclass(frozen=True)
class Binary(Filter):
    """Binary erosions and dilations in turn, each repeated `iterations` times, or for 0 until nothing changes."""

    selects: ClassVar[bool] = True

    steps: tuple[BinaryStep, ...]
    iterations: int
    #: Whether the input comes from `masks.with_mask`. An element outside the mask never changes.
    is_masked: bool = False

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        steps, packed = _Steps(x, algorithm, executor), x if self.is_masked else None
        x = steps.dense(x, BOOL) if packed is None else steps.combined("unpack", x, x)
        for step in self.steps:
            is_one_pass = self.iterations == 1 or (self.iterations and not step.footprint.marks)
            if packed is not None or not is_one_pass or not step.footprint.taps:
                x = self._iterated(step, x, packed, steps)
            elif step is self.steps[-1]:
                step.repeated(self.iterations).run(x, y, algorithm, executor)
                return
            else:
                x = steps.filtered(step.repeated(self.iterations), x, x.dtype)
        executor.copy_into(y, x)

    def _iterated(self, step: BinaryStep, x: Tensor, packed: Tensor | None, steps: "_Steps") -> Tensor:
        once, landmark, done = step.repeated(1), x, 0
        while not self.iterations or done < self.iterations:
            earlier, done = x, done + 1
            if step.footprint.taps:
                x = steps.filtered(once, x, x.dtype)
            else:  # the maximum of nothing is false, and its minimum true
                x = steps.combined("differ" if step.dilates else "agree", x, x)
            if packed is not None:
                x = steps.combined("masked", x, packed)
            checks, rest = divmod(done, _STEPS_BETWEEN_CHECKS)
            if not rest and steps.are_equal(x, earlier):
                break
            if not rest and not self.iterations:
                # Brent's way to find a cycle: compare with a state that is replaced at every power of two.
                if steps.are_equal(x, landmark):
                    raise ArgumentError(
                        "the result never stops changing, since the structure lacks its centre; give a number of "
                        "iterations"
                    )
                landmark = landmark if checks & (checks - 1) else x
        return x

    def halo(self, axis: int) -> Halo:
        width = sum(step.footprint.halo(axis).width for step in self.steps)
        return Halo(width * self.iterations, whole=bool(width) and not self.iterations)

    @property
    def work(self) -> int:
        return self.steps[0].repeated(1).work


class _Steps:
    """Enqueues the steps of one call. Its temporary tensors are dense, with their axes in the input's order."""

    def __init__(self, x: Tensor, algorithm: str | None, executor: Executor) -> None:
        self._x, self._algorithm, self._executor = x, algorithm, executor
        self._order = axis_order(x.shape, x.strides)

    def _empty(self, dtype: DType) -> Tensor:
        return self._executor.empty(self._x.device, self._x.shape, dtype, self._order)

    def dense(self, x: Tensor, dtype: DType) -> Tensor:
        return self._executor.dense_input(x, dtype, self._order)

    def filtered(self, what: Filter, x: Tensor, dtype: DType) -> Tensor:
        y = self._empty(dtype)
        what.run(x, y, self._algorithm, self._executor)
        return y

    def combined(self, how: Combination, a: Tensor, b: Tensor, y: Tensor | None = None) -> Tensor:
        """Computes in NumPy's common type of the two. Returns `y`, or else a new tensor of that type."""
        dtype = _common_type(a.dtype, b.dtype)
        target = self._empty(dtype) if y is None else self._executor.dense_output(y, dtype, self._order)
        operands = {"input": self.dense(a, dtype), "other": self.dense(b, dtype), "output": target}
        self._executor.run(CombineProblem(how, a.size, dtype), a.device, None, operands)
        return target if y is None or y is target else self._executor.copy_into(y, target)

    def are_equal(self, a: Tensor, b: Tensor) -> bool:
        """Waits for the device. A dry run has no elements to compare, and ends its loop here."""
        changes = self.combined("differ", a, b)
        return changes._buffer is None or not changes.any()


def _common_type(a: DType, b: DType) -> DType:
    """NumPy knows none for bfloat16 and most other types."""
    return a if a == b else np.result_type(*(FLOAT32 if is_bfloat16(one) else one for one in (a, b)))
