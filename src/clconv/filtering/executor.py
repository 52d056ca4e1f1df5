"""How a filter takes memory and enqueues work: on the device, or in a dry run that only lists its problems."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ..core.layout import DType, Layout, Shape
from ..core.problem import Problem
from ..planning.planner import plan_for
from ..runtime.device import Device
from ..runtime.tensor import Tensor, allocate, copy_into, empty


class Runnable(Protocol):
    def run(self, operands: Mapping[str, Tensor]) -> None: ...


class Executor(NamedTuple):
    """Every function by which a filter takes memory or enqueues work. A dry run replaces them all."""

    empty: Callable[[Device, Shape, DType, Sequence[int] | None], Tensor]
    allocate: Callable[[Device, Layout], Tensor]
    copy_into: Callable[[Tensor, Tensor], Tensor]
    plan_for: Callable[[Problem, Device, str | None], Runnable]


ON_DEVICE = Executor(empty, allocate, copy_into, plan_for)


class _Idle:
    def run(self, operands: Mapping[str, Tensor]) -> None:
        pass


def dry_run(found: list[Problem]) -> Executor:
    """An executor that only appends each problem to `found`. Its tensors have no memory."""

    def allocate_nothing(device: Device, layout: Layout) -> Tensor:
        return Tensor(device, None, layout)

    def note(problem: Problem, device: Device, algorithm: str | None) -> Runnable:
        found.append(problem)
        return _Idle()

    return Executor(
        empty=lambda device, shape, dtype, order: allocate_nothing(device, Layout.dense(shape, dtype, order)),
        allocate=allocate_nothing,
        copy_into=lambda target, origin: target,
        plan_for=note,
    )
