"""What a chain of reshapes, transposes and broadcasts does to an array's elements, whatever its layout."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.layout import Shape
from .ir import Op
from .lengths import divides
from .ops.views import Expand, Reshape, Transpose


class Factor(NamedTuple):
    """A part of an axis. `stride` is that of the source in C order, or zero where the source is broadcast."""

    length: int
    stride: int

    def merged(self, inner: "Factor") -> "Factor | None":
        """One factor for both, if the source runs on from one into the other."""
        is_adjacent = self.stride == inner.length * inner.stride
        return Factor(self.length * inner.length, inner.stride) if is_adjacent else None


class Arrangement(NamedTuple):
    """The factors of each axis, outermost first. An axis of length 1 has none.

    A `Layout` has one stride for each axis, so it cannot follow a reshape that merges transposed axes. This can.
    """

    axes: tuple[tuple[Factor, ...], ...]

    @classmethod
    def of(cls, shape: Shape) -> "Arrangement":
        """That of the source itself."""
        axes, stride = [], 1
        for length in reversed(shape):
            axes.append((Factor(length, stride),) if length > 1 else ())
            stride *= length
        return cls(tuple(reversed(axes)))

    def through(self, op: Op) -> "Arrangement | None":
        """That of the op's result. None for any other kind of op, or for a reshape that cuts across factors."""
        if isinstance(op, Transpose):
            return Arrangement(tuple(self.axes[axis] for axis in op.axes))
        if isinstance(op, Expand):
            pairs = zip(((),) * (len(op.shape) - len(self.axes)) + self.axes, op.shape, strict=True)
            return Arrangement(tuple(axis or (Factor(n, 0),) * (n > 1) for axis, n in pairs))
        return self._reshaped(op.shape) if isinstance(op, Reshape) else None

    def _reshaped(self, shape: Sequence[int]) -> "Arrangement | None":
        left, axes = [factor for axis in self.axes for factor in axis], []
        for wanted in reversed(shape):
            taken: list[Factor] = []
            while left and wanted != 1:
                length, stride = factor = left.pop()
                if divides(length, wanted):
                    taken.append(factor)
                    wanted //= length
                elif divides(wanted, length):
                    taken.append(Factor(wanted, stride))
                    left.append(Factor(length // wanted, stride * wanted))
                    wanted = 1
                elif left and (both := left.pop().merged(factor)):
                    left.append(both)
                else:
                    return None
            axes.append(tuple(reversed(taken)))
        return None if left else Arrangement(tuple(reversed(axes)))
