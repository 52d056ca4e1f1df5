"""How a filter takes memory and enqueues work: on the device, or in a dry run that only lists its problems."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..core.layout import DType, Layout, Shape
from ..core.problem import Problem
from ..planning.planner import run
from ..runtime.device import Device
from ..runtime.tensor import Tensor, allocate, copy_into, empty


class Executor(NamedTuple):
    """Every function by which a filter takes memory or enqueues work. A dry run replaces them all."""

    empty: Callable[[Device, Shape, DType, Sequence[int] | None], Tensor]
    allocate: Callable[[Device, Layout], Tensor]
    copy_into: Callable[[Tensor, Tensor], Tensor]
    run: Callable[[Problem, Device, str | None, Mapping[str, Tensor]], None]

    def dense_input(self, x: Tensor, dtype: DType, order: Sequence[int] | None) -> Tensor:
        """`x` if it has this type and is dense in this order, and else such a copy."""
        suited = self.dense_output(x, dtype, order)
        return x if suited is x else self.copy_into(suited, x)

    def dense_output(self, y: Tensor, dtype: DType, order: Sequence[int] | None) -> Tensor:
        """`y` if it has this type and is dense in this order, and else such a tensor, for the caller to copy to `y`."""
        is_suited = y.dtype == dtype and y._layout.is_dense(order)
        return y if is_suited else self.empty(y.device, y.shape, dtype, order)


ON_DEVICE = Executor(empty, allocate, copy_into, run)


def dry_run(found: list[Problem]) -> Executor:
    """An executor that only appends each problem to `found`. Its tensors have no memory."""

    def allocate_nothing(device: Device, layout: Layout) -> Tensor:
        return Tensor(device, None, layout)

    def note(problem: Problem, device: Device, algorithm: str | None, operands: Mapping[str, Tensor]) -> None:
        found.append(problem)

    return Executor(
        empty=lambda device, shape, dtype, order: allocate_nothing(device, Layout.dense(shape, dtype, order)),
        allocate=allocate_nothing,
        copy_into=lambda target, origin: target,
        run=note,
    )
