"""Serves a model without cuts at sizes after its first, from a plan in which its free axes are symbols."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from ..core.layout import Array, Shape
from ..graph import Graph, ProgramCache
from ..graph.lengths import Sizes, Symbols
from ..graph.program_cache import PROGRAMS_KEPT
from ..graph.resizable import ResizableProgram
from ..runtime.tensor import Tensor
from .model import Input
from .translation import MISFITS

#: One for each input of a feed.
Shapes: TypeAlias = tuple[Shape, ...]
#: Describes the graph for inputs of these shapes, whose lengths may be symbolic.
Builder: TypeAlias = Callable[[Graph, Shapes], None]

#: A size gets a program of its own with this run, unless so many other sizes came between that it would be evicted.
RECURRING = 3
_PLANS_KEPT = 8
#: After so many plans in a row that served one size each, further ones are tried ever more seldom.
_FUTILE_PLANS = 4


class Sized(NamedTuple):
    """A resizable program at one size. It runs as a `Program` does."""

    program: ResizableProgram
    sizes: Sizes

    def run(self, inputs: Sequence[Tensor | Array]) -> list[Tensor]:
        return self.program.run(inputs, self.sizes)

    def run_on_host(self, inputs: Sequence[Tensor | Array]) -> list[Array]:
        return self.program.run_on_host(inputs, self.sizes)


class _Plan:
    """`indices` has for each length of `shapes` the index of its symbol, or None where it is fixed."""

    def __init__(
        self, cache: ProgramCache, build: Builder, shapes: Shapes, indices: Sequence[int | None]
    ) -> None:
        self._indices, self._lengths = indices, _flat(shapes)
        self._symbols = Symbols.for_numbers(self._lengths, indices)
        lengths = iter(self._symbols.in_place_of(self._lengths, indices))
        g = cache.graph(self._symbols)
        g.folds_all = True  # as a graph for one size does, so that both have the same kernels
        build(g, tuple(tuple(next(lengths) for _ in shape) for shape in shapes))
        program = cache.compiled(g)
        assert isinstance(program, ResizableProgram)
        self._program = program

    def at(self, shapes: Shapes) -> Sized | None:
        with suppress(
            *MISFITS
        ):  # such as an index out of range. Planning for these very lengths will name it.
            sizes = self._symbols.matching(
                _flat(shapes), self._lengths, self._indices, self._program.computed
            )
            return None if sizes is None else Sized(self._program, sizes)
        return None


class FreeAxes:
    """For the feeds that differ from a first one only in their shapes. Threads may share it."""

    def __init__(self, cache: ProgramCache, inputs: Sequence[Input], first: Shapes) -> None:
        self._cache, self._inputs, self._first = cache, inputs, first
        #: The oldest comes first, so that a size keeps its plan, and with it the bits of its results.
        self._plans: list[_Plan] = []
        self._futile_plans = 0
        #: How often each of the latest sizes has come, in LRU order.
        self._runs: OrderedDict[Shapes, int] = OrderedDict()
        self._lock = threading.Lock()

    def sized(self, shapes: Shapes, build: Builder, *, recurs: bool = False) -> Sized | None:
        """None if the size should get a program of its own: it is the first, it recurs, or no plan will hold."""
        if shapes == self._first:
            return None
        if recurs or self._count(shapes) >= RECURRING:
            if found := self._found(shapes):
                self._cache.carry_over(*found)
            return None
        if found := self._found(shapes):
            self._futile_plans = 0 if self._runs.get(shapes) == 1 else self._futile_plans
            return found
        with self._cache.building:
            return self._found(shapes) or self._planned(shapes, build)  # another thread may have been first

    def _count(self, shapes: Shapes) -> int:
        with self._lock:
            # A size whose own program is evicted starts again, so that too many sizes do not thrash.
            if (runs := self._runs.pop(shapes, 0) + 1) < RECURRING:
                self._runs[shapes] = runs
            if len(self._runs) > PROGRAMS_KEPT:
                self._runs.popitem(last=False)
        return runs

    def _found(self, shapes: Shapes) -> Sized | None:
        return next(filter(None, (plan.at(shapes) for plan in self._plans)), None)

    def _planned(self, shapes: Shapes, build: Builder) -> Sized | None:
        indices = self._symbols(shapes)
        if all(index is None for index in indices):
            return None
        self._futile_plans += 1
        if self._futile_plans <= _FUTILE_PLANS or self._futile_plans.bit_count() == 1:
            # If an operator cannot take symbols, plain numbers serve. They raise again if the feed is at fault.
            with suppress(Exception):
                plan = _Plan(self._cache, build, shapes, indices)
                self._plans = [*self._plans[: _PLANS_KEPT - 1], plan]
                return plan.at(shapes)
        return None

    def _symbols(self, shapes: Shapes) -> list[int | None]:
        """A symbol for each length over 1 that the model leaves free, or that has changed where it declares no shape.

        Lengths of different inputs share one if they were equal in the first feed too. Those of one input do not,
        since two square pictures say little about the third.
        """
        symbols: dict[Hashable, int] = {}
        indices: list[int | None] = []
        for given, first, shape in zip(self._inputs, self._first, shapes, strict=True):
            alike: Counter[tuple[int, int]] = Counter()
            for axis, history in enumerate(zip(first, shape, strict=True)):
                is_declared_free = given.has_rank and not isinstance(given.described.shape[axis], int)
                if shape[axis] > 1 and (is_declared_free or shape[axis] != first[axis]):
                    alike[history] += 1
                    indices.append(symbols.setdefault((history, alike[history]), len(symbols)))
                else:
                    indices.append(None)
        return indices


def _flat(shapes: Shapes) -> list[int]:
    return [length for shape in shapes for length in shape]
