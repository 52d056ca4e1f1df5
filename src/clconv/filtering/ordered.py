"""The filter that gives SciPy's very bits: one pass, summed in float64 and in SciPy's order."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from ..core.errors import UnsupportedError
from ..core.layout import Layout, Shape
from ..ops.filter.ordered import AXES, OrderedProblem, WindowSum
from ..runtime.tensor import Tensor
from .executor import Executor
from .filters import Filter, Halo

#: The axes behind the last filtered one count as a pixel's channels if they have at most this many elements.
_CHANNELS = 16


@dataclass(frozen=True)
class Ordered(Filter):
    """The sum's window has as many axes as the input."""

    #: The padded copy, which in float64 counts twice.
    working_arrays: ClassVar[int] = 6
    may_overwrite_input: ClassVar[bool] = True

    sum: WindowSum

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        x, target = executor.dense_input(x, x.dtype, None), executor.dense_output(y, y.dtype, None)
        shape, window, before = self.merged(x.shape)
        given, result = Layout.dense(shape, x.dtype), Layout.dense(shape, y.dtype)
        problem = OrderedProblem(given, result, replace(self.sum, window=window, before=before))
        executor.run(problem, x.device, algorithm, {"input": x, "output": target})
        if target is not y:
            executor.copy_into(y, target)

    def merged(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """The problem's shape, window and `before`. Neighbouring axes that are not filtered become one."""
        axes: list[tuple[int, int, int]] = []
        for length, size, before in zip(shape, self.sum.window, self.sum.before, strict=True):
            if size == 1 and axes and axes[-1][1] == 1:
                length *= axes.pop()[0]
            axes.append((length, size, before))
        channels = axes.pop()[0] if len(axes) > 1 and axes[-1][1] == 1 and axes[-1][0] <= _CHANNELS else 1
        if len(axes) > AXES:
            raise UnsupportedError(
                f"an ordered filter takes at most {AXES} axes, and the input has {len(axes)}"
            )
        lengths, window, befores = zip(*[(1, 1, 0)] * (AXES - len(axes)), *axes, strict=True)
        return (*lengths, channels), window, befores

    def halo(self, axis: int) -> Halo:
        halo = Halo.of_window(self.sum.window[axis], self.sum.before[axis], self.sum.mode)
        # A running sum's rounding depends on all of the line before it.
        return halo._replace(whole=self.sum.form == "mean" and halo.width > 0)

    @property
    def work(self) -> int:
        """Most GPUs take 64 times as long over float64."""
        return 64 * (16 if self.sum.form == "mean" else 2 * math.prod(self.sum.window))
