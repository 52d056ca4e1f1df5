"""Lowers a filter over an array of any shape to a route: the problems that kernels take, and copies between them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.errors import UnsupportedError
from ..core.layout import Array, Layout, Shape, memory_order
from ..core.problem import Problem
from ..ops.filter.axis import IDENTITY, AxisFilter
from ..ops.filter.dense.dense import AXES, DenseProblem
from ..ops.filter.elements import accumulator_type
from ..ops.filter.separable.problem import PlaneProblem

#: The axes inside a filtered one count as a pixel's channels if they have at most this many elements.
_PLANE_CHANNELS, _DENSE_CHANNELS = 16, 4
#: Kernels vectorise along rows, so a large array with short rows is transposed first.
_SHORT_ROW, _MANY_ELEMENTS = 16, 2**14

AxisFilters = tuple[tuple[int, AxisFilter], ...]
Groups = Sequence[Sequence[int]]


class Stage(NamedTuple):
    """One step of a route: a problem or a copy. It reads what the stage before it wrote."""

    #: None for a plain copy.
    problem: Problem | None
    writes: Layout


@lru_cache(maxsize=256)
def axis_order(shape: Shape, strides: Shape) -> Shape:
    """The axes as they lie in memory. An axis of one element stays where it is, and broadcasts mean C order."""
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if not all(strides[axis] for axis in long_axes):
        return tuple(range(len(shape)))
    ranked = iter(memory_order([strides[axis] for axis in long_axes]))
    return tuple(long_axes[next(ranked)] if length > 1 else axis for axis, length in enumerate(shape))


def working_order(layout: Layout, filtered: Sequence[int]) -> list[int]:
    """The order in which kernels see the axes, outermost first. Unfiltered axes of length 1 are left out."""
    shape = layout.shape
    order = [axis for axis in axis_order(shape, layout.strides) if shape[axis] > 1 or axis in filtered]
    last = max(map(order.index, filtered), default=0)
    if math.prod(shape[axis] for axis in order[last:]) < _SHORT_ROW and layout.size > _MANY_ELEMENTS:
        longest = max(order, key=shape.__getitem__)
        order = [*(axis for axis in order if axis != longest), longest]
    return order


def _grouped(layout: Layout, groups: Groups) -> Layout | None:
    """`layout` with each group of axes as one, if its strides allow that and make the last two contiguous."""
    shape, strides = [], []
    for group in groups:
        length, step = 1, 0
        for axis in reversed(group):
            if layout.shape[axis] > 1:
                step = step if length > 1 else layout.strides[axis]
                if layout.strides[axis] != step * length:
                    return None
                length *= layout.shape[axis]
        shape.append(length)
        strides.append(step)
    if not Layout(tuple(shape[-2:]), tuple(strides[-2:]), layout.dtype).is_dense():
        return None
    return Layout(tuple(shape), (*strides[:-2], shape[-1], 1), layout.dtype, layout.alignment)


class _Route:
    """Builds a route stage by stage, and tracks the layout of the latest result."""

    def __init__(self, given: Layout, wanted: Layout, order: Sequence[int]) -> None:
        self._current, self._wanted = given, wanted
        self._order = [*(axis for axis in range(len(given.shape)) if axis not in order), *order]
        self._acc_type = accumulator_type(given.dtype, wanted.dtype)
        self.stages: list[Stage] = []

    def operands(self, groups: Groups, is_last: bool) -> tuple[Layout, Layout]:
        """The next problem's input and output. Copies the input first if its strides do not suit."""
        shape = self._current.shape
        if _grouped(self._current, groups) is None:
            self._current = Layout.dense(shape, self._current.dtype, self._order)
            self.stages.append(Stage(None, self._current))
        reads = _grouped(self._current, groups)
        self._current = self._wanted
        if not is_last or _grouped(self._wanted, groups) is None:
            self._current = Layout.dense(
                self._wanted.shape, self._wanted.dtype if is_last else self._acc_type, self._order
            )
        writes = _grouped(self._current, groups)
        assert reads
        assert writes
        return reads, writes

    def add(self, problem: Problem) -> None:
        self.stages.append(Stage(problem, self._current))

    def finished(self) -> tuple[Stage, ...]:
        return (*self.stages, *(() if self._current is self._wanted else (Stage(None, self._wanted),)))


@lru_cache(1024)
def separable_route(
    passes: AxisFilters, cval: float, exact: bool, plain_sums: bool, given: Layout, wanted: Layout
) -> tuple[Stage, ...]:
    """`passes` holds at least one filter, and no identity. An exact box has at most two, on adjacent axes."""
    filters = dict(passes)
    order = working_order(given, list(filters))
    if exact and np.ptp([order.index(axis) for axis in filters]) > 1:
        order.sort()
    # SciPy pads with cval anew before each pass, so the passes commute only if each maps a constant to itself.
    pads = cval != 0 and any(one.mode == "constant" for one in filters.values())
    are_sums = all(one.is_sum for one in filters.values())
    may_reorder = not pads or are_sums or all(one.keeps_level for one in filters.values())
    pending = [axis for axis in order if axis in filters] if may_reorder else list(filters)

    def is_across(axis: int) -> bool:
        behind = order[order.index(axis) + 1 :]
        if may_reorder and any(other in filters for other in behind):
            return False
        return exact or math.prod(given.shape[other] for other in behind) <= _PLANE_CHANNELS

    route = _Route(given, wanted, order)
    while pending:
        axis = pending.pop(0)
        at = order.index(axis)
        y, x = filters[axis], IDENTITY
        groups = [order[:at], [axis], order[at + 1 :], []]
        if may_reorder and pending and order[at + 1] == pending[0] and is_across(pending[0]):
            x = filters[pending.pop(0)]
            groups = [order[:at], [axis], [order[at + 1]], order[at + 2 :]]
        elif is_across(axis):
            y, x = IDENTITY, y
            groups = [order[: max(at - 1, 0)], order[max(at - 1, 0) : at], [axis], order[at + 1 :]]
        fill = cval if "constant" in (y.mode, x.mode) else 0.0
        route.add(
            PlaneProblem(*route.operands(groups, not pending), y, x, fill, exact, plain_sums and not exact)
        )
        if are_sums:  # the passes make one sum over the window, so the border is summed too
            cval *= y.size * x.size
    return route.finished()


def dense_route(
    data: bytes,
    window: Shape,
    before: Shape,
    modes: tuple[str, ...],
    cval: float,
    given: Layout,
    wanted: Layout,
) -> tuple[Stage, ...]:
    filtered = [axis for axis, size in enumerate(window) if size > 1]
    order = working_order(given, filtered)
    groups: list[list[int]] = []
    for axis in order:
        if groups and axis not in filtered and groups[-1][0] not in filtered:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    last = groups[-1] if groups else []
    are_channels = (
        not set(last) & set(filtered) and math.prod(given.shape[a] for a in last) <= _DENSE_CHANNELS
    )
    channels = groups.pop() if groups and are_channels else []
    if len(groups) > AXES:
        raise UnsupportedError(f"a dense filter takes at most {AXES} axes, and the input has {len(window)}")
    groups = [*([] for _ in range(AXES - len(groups))), *groups]

    rest = [axis for axis in range(len(window)) if axis not in order]
    weights: Array = np.frombuffer(data, np.float64).reshape(window).transpose(*rest, *order)
    route = _Route(given, wanted, order)
    route.add(
        DenseProblem(
            *route.operands([*groups, channels], is_last=True),
            weights.tobytes(),
            tuple(window[group[0]] if group else 1 for group in groups),
            tuple(before[group[0]] if group else 0 for group in groups),
            tuple(modes[group[0]] if group else "nearest" for group in groups),
            cval,
        )
    )
    return route.finished()
