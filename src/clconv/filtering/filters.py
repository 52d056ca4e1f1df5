"""Descriptions of filters, independent of any array, so that one can be sent to a worker or run on each tile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from ..core.capabilities import Capabilities
from ..core.layout import Array, DType, Layout, Shape
from ..core.precision import precision_named
from ..core.problem import Problem
from ..ops.filter.axis import IDENTITY, AxisFilter
from ..ops.filter.dense.dense import DenseProblem
from ..ops.filter.elements import accumulator_type, holds
from ..ops.filter.pointwise import PointwiseProblem, PointwiseStep
from ..planning.choice import choices
from ..runtime.device import Device, capabilities_of
from ..runtime.tensor import Tensor
from .executor import Executor, dry_run
from .factors import factors_of
from .routes import AxisFilters, Stage, axis_order, dense_route, separable_route

#: With fewer weights a direct sum is about as fast as memory, and with fewer products as fast as planning another way.
_LEAST_FACTORED, _LEAST_PRODUCTS = 36, 2**25
#: No FFT beats one pass of fewer taps.
_LEAST_TRANSFORMED = 128
#: An FFT's work hardly grows with the window. This leaves room for the direct sums that its guard asks for.
_MOST_FFT_WORK = 2**14
_HASHED_BYTES = 512


class Halo(NamedTuple):
    """The extra input that a tile needs on each side along one axis."""

    width: int = 0
    #: Whether the halo continues at the other end of the axis, as in mode "wrap".
    wraps: bool = False
    #: Whether the axis must not be cut at all.
    whole: bool = False

    @classmethod
    def of_window(cls, size: int, before: int, mode: str) -> "Halo":
        """`before` counts the taps in front of the output."""
        return cls(max(before, size - 1 - before), mode == "wrap")


class Filter(ABC):
    #: The most full-size temporary arrays, in the accumulator type, that a call holds beside its input and result.
    working_arrays: ClassVar[int] = 4
    #: Whether it selects elements, as rank filters do, and so has their algorithms and no accumulators.
    selects: ClassVar[bool] = False
    #: Whether `run` reads all of `x` before it writes to `y`, so that the two may share elements after all.
    may_overwrite_input: ClassVar[bool] = False

    @abstractmethod
    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        """Enqueues the work through `executor`. The tensors have one shape, are not empty and share no element."""

    @abstractmethod
    def halo(self, axis: int) -> Halo: ...

    @property
    @abstractmethod
    def work(self) -> int:
        """Multiply-adds for each element, roughly."""

    def problems(self, given: Layout, result: Layout, device: Device) -> list[Problem]:
        """The distinct problems that `run` comes down to for tensors of these layouts. Nothing runs."""
        found: list[Problem] = []
        executor = dry_run(found)
        self.run(executor.allocate(device, given), executor.allocate(device, result), None, executor)
        return list(dict.fromkeys(found))

    def at(self, precision: str) -> Self:
        """The filter for the caller's `precision=`. No filter uses TF32, so "high" changes nothing."""
        return self.with_plain_sums() if precision_named(precision).is_exact else self

    def with_plain_sums(self) -> Self:
        """The filter for precision="exact". By default it is the same, for filters that only form plain sums."""
        return self


@dataclass(frozen=True)
class Separable(Filter):
    """One filter after another, each along its own axis, rounded once at the end."""

    passes: AxisFilters
    cval: float = 0.0
    #: Whether the passes are centred boxes of odd size, whose mean of integers rounds half up.
    is_whole_mean: bool = False
    plain_sums: bool = False
    #: Whether a lone pass may be an FFT. It must have no tap of zero, since a pass lets a NaN through those.
    may_transform: bool = False

    @classmethod
    def of(
        cls, passes: Iterable[tuple[int, AxisFilter]], cval: float, is_whole_mean: bool = False
    ) -> "Separable":
        kept = tuple((axis, one) for axis, one in passes if not one.is_identity)
        return cls(kept, cval if any(one.mode == "constant" for _, one in kept) else 0.0, is_whole_mean)

    def is_exact(self, given: DType, result: DType) -> bool:
        """Whether it is an integer box mean that one `PlaneProblem` computes exactly, whatever `precision=` says."""
        if not (self.is_whole_mean and given == result and given.kind in "iu" and given.itemsize <= 2):
            return False
        axes = [axis for axis, _ in self.passes]
        return bool(axes) and max(axes) - min(axes) <= 1 and holds(given, self.cval)

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        if long_row := self._by_fft(x, y, algorithm):
            _follow(long_row, x, y, algorithm, executor)
        elif self.passes:
            exact = self.is_exact(x.dtype, y.dtype)
            route = separable_route(self.passes, self.cval, exact, self.plain_sums, x._layout, y._layout)
            _follow(route, x, y, algorithm, executor)
        elif x.dtype == y.dtype:
            executor.copy_into(y, x)
        else:
            _pointwise(executor, "convert", x, y)

    def _by_fft(self, x: Tensor, y: Tensor, algorithm: str | None) -> Sequence[Stage] | None:
        if not (self.may_transform and self.passes) or self.plain_sums:
            return None
        if algorithm == "fft" or (algorithm is None and self.passes[0][1].size >= _LEAST_TRANSFORMED):
            return _long_row_route(self, x._layout, y._layout, capabilities_of(x.device), algorithm)
        return None

    def halo(self, axis: int) -> Halo:
        one = dict(self.passes).get(axis, IDENTITY)
        return Halo(one.radius, one.mode == "wrap")

    @property
    def work(self) -> int:
        return sum(16 + (min(one.size, 64) if one.is_box else one.size) for _, one in self.passes)

    def with_plain_sums(self) -> Self:
        return replace(self, plain_sums=True)


@dataclass(frozen=True)
class Dense(Filter):
    """A correlation with any weights. `before` counts the taps in front of the output, along each axis.

    It is a direct sum, an FFT, or separable passes. `run` also takes a result of another shape.
    """

    #: The weights in float64, with as many axes as the input.
    data: bytes
    window: Shape
    before: Shape
    modes: tuple[str, ...]
    cval: float
    plain_sums: bool = False

    def __hash__(self) -> int:
        """Of a sample of the weights. Hashing all of a large kernel takes longer than a GPU's convolution."""
        step = len(self.data) // _HASHED_BYTES | 1
        return hash((self.data[::step], self.window, self.before, self.modes))

    @classmethod
    def of(cls, weights: Array, origins: Sequence[int], modes: Sequence[str], cval: float) -> "Dense":
        before = tuple(size // 2 + origin for size, origin in zip(weights.shape, origins, strict=True))
        return cls(np.asarray(weights, np.float64).tobytes(), weights.shape, before, tuple(modes), cval)

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        route = _fastest_route(self, x._layout, y._layout, capabilities_of(x.device), algorithm is None)
        _follow(route, x, y, algorithm, executor)

    def halo(self, axis: int) -> Halo:
        return Halo.of_window(self.window[axis], self.before[axis], self.modes[axis])

    @property
    def work(self) -> int:
        direct = 16 + 2 * math.prod(self.window)
        return direct if self.plain_sums else min(direct, _MOST_FFT_WORK)

    def with_plain_sums(self) -> Self:
        return replace(self, plain_sums=True)


@dataclass(frozen=True)
class Combined(Filter):
    """The sum, or the root of the sum of squares, of several filters' unrounded results."""

    step: Literal["add", "magnitude"]
    parts: tuple[Filter, ...]

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        acc_type, order = accumulator_type(x.dtype, y.dtype), axis_order(y.shape, y.strides)
        total, term = (executor.empty(x.device, x.shape, acc_type, order) for _ in range(2))
        self.parts[0].run(x, total, algorithm, executor)
        if len(self.parts) == 1:
            _pointwise(executor, "absolute" if self.step == "magnitude" else "convert", total, y)
        for number, part in enumerate(self.parts[1:], 2):
            part.run(x, term, algorithm, executor)
            _pointwise(executor, self.step, total, y if number == len(self.parts) else total, other=term)

    def halo(self, axis: int) -> Halo:
        halos = [halo for part in self.parts if (halo := part.halo(axis)).width]
        wraps = {halo.wraps for halo in halos}
        # No one halo serves both a part that wraps and a part that does not.
        return Halo(max((halo.width for halo in halos), default=0), True in wraps, len(wraps) > 1)

    @property
    def work(self) -> int:
        return sum(part.work for part in self.parts)

    def with_plain_sums(self) -> Self:
        return replace(self, parts=tuple(part.with_plain_sums() for part in self.parts))


@dataclass(frozen=True)
class Premultiplied(Filter):
    """A blur with premultiplied alpha: colour is multiplied by the last channel before, and divided by it after."""

    blur: Separable
    channel_axis: int

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        weighted, blurred = (
            executor.empty(x.device, x.shape, accumulator_type(x.dtype, y.dtype), None) for _ in range(2)
        )
        # With this unit, a pixel whose channels are all cval stays as it is.
        unit = self.blur.cval if 0 < abs(self.blur.cval) < math.inf else 1.0
        _pointwise(executor, "premultiply", x, weighted, unit=unit)
        replace(self.blur, is_whole_mean=False).run(weighted, blurred, algorithm, executor)
        _pointwise(executor, "unpremultiply", blurred, y, unit=unit)
        if self.blur.is_exact(x.dtype, y.dtype):
            self.blur.run(x[..., -1], y[..., -1], algorithm, executor)

    def halo(self, axis: int) -> Halo:
        return Halo(whole=True) if axis == self.channel_axis else self.blur.halo(axis)

    @property
    def work(self) -> int:
        return self.blur.work + 16


@lru_cache(256)
def _fastest_route(
    what: Dense, given: Layout, wanted: Layout, device: Capabilities, may_factor: bool
) -> Sequence[Stage]:
    """The dense route, or separable passes if the weights factor and the cost models favour them."""
    route = dense_route(what.data, what.window, what.before, what.modes, what.cval, given, wanted)
    if what.plain_sums:
        return [
            stage._replace(problem=replace(stage.problem, plain_sums=True))
            if isinstance(stage.problem, DenseProblem)
            else stage
            for stage in route
        ]
    count = math.prod(what.window)
    is_worth_it = (
        count >= _LEAST_FACTORED and count * given.size >= _LEAST_PRODUCTS and count > max(what.window)
    )
    if not (may_factor and is_worth_it and given.shape == wanted.shape):
        return route
    pads = what.cval != 0 and "constant" in what.modes
    weights = np.frombuffer(what.data, np.float64).reshape(what.window)
    rows = factors_of(weights, accumulator_type(given.dtype, wanted.dtype), keep_level=pads)
    if rows is None:
        return route
    axes = enumerate(zip(rows, what.before, what.modes, strict=True))
    passes = tuple(
        (axis, AxisFilter(row.tobytes(), before, mode)) for axis, (row, before, mode) in axes if len(row) > 1
    )
    # Plain sums, since the others may round the taps or add them together.
    passed = separable_route(passes, what.cval if pads else 0.0, False, True, given, wanted)
    return min(route, passed, key=partial(_estimate, device))


@lru_cache(256)
def _long_row_route(
    what: Separable, given: Layout, wanted: Layout, device: Capabilities, algorithm: str | None
) -> Sequence[Stage] | None:
    """The dense route for a single pass, if an FFT is asked for or is the faster."""
    [(axis, one)], ndim = what.passes, len(given.shape)
    window, before = (
        (*[n] * axis, own, *[n] * (ndim - axis - 1)) for n, own in ((1, one.size), (0, one.before))
    )
    route = dense_route(one.data, window, before, (one.mode,) * ndim, what.cval, given, wanted)
    if algorithm is not None:
        return route
    passed = separable_route(what.passes, what.cval, False, False, given, wanted)
    transforms = any(problem and choices(problem, device)[0].algorithm.name == "fft" for problem, _ in route)
    return route if transforms and _estimate(device, route) < _estimate(device, passed) else None


def _estimate(device: Capabilities, route: Sequence[Stage]) -> float:
    return sum(
        choices(problem, device)[0].seconds if problem else 2 * writes.nbytes / device.memory_rate
        for problem, writes in route
    )


def _follow(route: Sequence[Stage], x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
    """Runs the stages of `route` from `x` to `y`, through temporary tensors."""
    device = x.device
    for stage in route:
        is_last = stage is route[-1]
        target = y if is_last else executor.allocate(device, stage.writes)
        if stage.problem is None:
            executor.copy_into(target, x)
        else:
            executor.run(stage.problem, device, algorithm, {"input": x, "output": target})
        x = target


def _pointwise(
    executor: Executor,
    step: PointwiseStep,
    x: Tensor,
    y: Tensor,
    *,
    other: Tensor | None = None,
    unit: float = 1.0,
) -> None:
    """Runs one element-wise step, with copies where `x` or `y` is not dense. `other` must be dense, in `y`'s order."""
    by_pixel = step in ("premultiply", "unpremultiply")
    order = tuple(range(x.ndim)) if by_pixel else axis_order(y.shape, y.strides)
    x, target = executor.dense_input(x, x.dtype, order), executor.dense_output(y, y.dtype, order)
    channels = x.shape[-1] if by_pixel else 1
    given, result = (Layout.dense((x.size // channels, channels), one.dtype) for one in (x, y))
    operands = {"input": x, "other": x if other is None else other, "output": target}
    executor.run(PointwiseProblem(step, given, result, unit), x.device, None, operands)
    if target is not y:
        executor.copy_into(y, target)
