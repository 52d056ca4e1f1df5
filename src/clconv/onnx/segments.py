"""A segment is the part of a model between two cuts: one program, and what the host does after it.

A model is cut where the host needs a value from the device, such as a count that decides a shape. Lengths and counts
that change between runs become symbols of the segment's graph, so that one plan serves their other values too.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.layout import Array, DType
from ..graph import Graph, Program, ProgramCache, Value
from ..graph.builder import varying
from ..graph.lengths import Computed, Length, Sizes, Symbols
from ..graph.passes.tidy import drop_dead_nodes
from ..graph.resizable import ResizableProgram
from ..runtime.tensor import Tensor
from ..runtime.transfer_scope import TransferScope
from .carried import Carried, Item
from .model import Node
from .random_keys import RandomKeys
from .translation import MISFITS, CarriedSequence, Rest, Task, Translator

#: Is told of each run of a program, with its inputs and sizes.
Observer: TypeAlias = Callable[[Program | ResizableProgram, list[Any], Sizes], None]


class Engine(NamedTuple):
    """What all the segments of a session share."""

    cache: ProgramCache
    opset: int
    keys: RandomKeys


class Scope(NamedTuple):
    """What all the segments of one model, branch or loop body share."""

    constants: Mapping[str, Array]
    outputs: tuple[str, ...]
    #: Whether the outputs go to the user, and so must have the model's types and be in C order.
    is_outermost: bool


class Arrival:
    """The values that reach a segment, split into what a plan fixes and the numbers that may become symbols."""

    __slots__ = ("form", "items", "numbers", "places")

    def __init__(self, state: Mapping[str, Carried]) -> None:
        indices: dict[Item, int] = {}
        #: For each name, the index of its item, or None for a sequence.
        self.places = [
            indices.setdefault(x, len(indices)) if isinstance(x, Item) else None for x in state.values()
        ]
        self.items = list(indices)
        form: list[Hashable] = [*state, *self.places]
        numbers: list[int] = []
        for item in self.items:
            data = item.data
            if not item.is_known:
                form.append((data.dtype, item.dtype, item.order, data.ndim))
                numbers += data.shape
            elif (elements := _whole_numbers(item)) is None:
                form.append((data.dtype, data.shape, np.asarray(data).tobytes()))
            else:
                form.append((data.dtype, data.shape))
                numbers += elements
        self.form, self.numbers = tuple(form), tuple(numbers)

    def traits(self) -> list[tuple[bool, bool]]:
        """For each number, whether it is a length, and whether it is likely to change."""
        found = []
        for item in self.items:
            count = len(_whole_numbers(item) or ()) if item.is_known else item.data.ndim
            varies = item.varies if len(item.varies) == count else [False] * count
            found += [(not item.is_known, flag) for flag in varies]
        return found


def _whole_numbers(item: Item) -> list[int] | None:
    """The elements of a known item, if they can be symbols."""
    array = np.asarray(item.data)
    if array.size > varying.MOST_LENGTHS or array.dtype.kind not in "if":
        return None
    numbers = array.ravel().tolist()
    if array.dtype.kind == "i":
        return list(numbers)
    are_whole = all(x.is_integer() and abs(x) <= 2**24 and repr(x) != "-0.0" for x in numbers)
    return list(map(int, numbers)) if are_whole else None


# Where each value that leaves a segment comes from. It may also be an `Item`, or a list of sources for a sequence.


class _Passed(NamedTuple):
    """One of the items that arrived."""

    position: int
    is_read: bool
    varies: tuple[bool, ...]


class _Made(NamedTuple):
    """An output of the program."""

    position: int
    dtype: DType
    varies: tuple[bool, ...]


class _Evaluated(NamedTuple):
    """An array that the host computes from the sizes."""

    computed: Computed
    varies: tuple[bool, ...]


class Segment:
    """Planned for one arrival, and good for the others of its form that `sizes` accepts.

    `symbols` has for each of the arrival's numbers the index of its symbol, or None where it is fixed.
    """

    def __init__(
        self, engine: Engine, scope: Scope, tasks: Sequence[Task], state: Mapping[str, Carried],
        arrival: Arrival, symbols: Sequence[int | None],
    ) -> None:  # fmt: skip
        self._engine, self._indices, self._numbers = engine, symbols, arrival.numbers
        self._symbols = Symbols.for_numbers(arrival.numbers, symbols)
        g = engine.cache.graph(self._symbols if self._symbols.lengths else None)
        given, inputs = self._given(g, arrival)
        values: dict[str, Any] = dict(scope.constants)
        for name, place in zip(state, arrival.places, strict=True):
            values[name] = CarriedSequence(name) if place is None else given[place]
        table = cache(lambda: g.input(engine.keys.shape, np.uint32))
        translator = Translator(g, engine.opset, lambda node: engine.keys.of(node, table()))
        rest = translator.add(tasks, values)

        #: The nodes that the host runs next, the tasks of the next segment, and the values that those need.
        self.for_host, (self.tasks, self.needed) = rest.for_host, _left(tasks, rest, scope, state, values)
        passed = {value: place for place, value in enumerate(given)}
        final = {
            values[name]
            for name in scope.outputs
            if scope.is_outermost and isinstance(values.get(name), Value)
        }
        exports = _Exports(g, passed, {values[name] for name in rest.reads}, final)
        leaving = dict.fromkeys([*self.needed, *(name for node in rest.for_host for name in node.reads())])
        self._sources = {
            name: exports.source(values[name])
            for name in leaving
            if name not in rest.missing and (name in state or name not in scope.constants)
        }
        self._reads, self._computed = exports.reads, exports.computed

        drop_dead_nodes(g)
        used = {value for node in g.nodes for value in node.inputs.values()} | {y.value for y in g.outputs}
        g.inputs = {value: layout for value, layout in g.inputs.items() if value in used}
        #: For each input of the program, its item, or None for the random keys.
        self._inputs = [inputs.get(value) for value in g.inputs]
        self._program = engine.cache.compiled(g) if g.outputs else None
        if isinstance(self._program, ResizableProgram):
            self._computed += self._program.computed

    def _given(self, g: Graph, arrival: Arrival) -> tuple[list[Value], dict[Value, int]]:
        """A value for each item, and the item of each of the graph's inputs."""
        numbers = iter(self._symbols.in_place_of(arrival.numbers, self._indices))
        given, inputs = [], {}
        for place, item in enumerate(arrival.items):
            if not item.is_known:
                shape = [next(numbers) for _ in item.shape]
                value = (
                    g.input(shape, item.data.dtype, item.order)
                    if item.data.size
                    else g.full(shape, 0, item.dtype)
                )
                inputs[value] = place
            elif (elements := _whole_numbers(item)) is None:
                value = g.constant(np.array(item.data))
            else:
                array = np.array([next(numbers) for _ in elements], object).reshape(item.shape)
                value = varying.of_lengths(g, array, item.dtype)
            given.append(g.cast(value, item.dtype))
        return given, inputs

    def sizes(self, numbers: Sequence[int]) -> Sizes | None:
        """None if it cannot serve an arrival with these numbers."""
        try:
            return self._symbols.matching(numbers, self._numbers, self._indices, self._computed)
        except MISFITS:  # such as an index out of range. Planning for these very numbers will name it.
            return None

    def run(
        self, state: Mapping[str, Carried], items: Sequence[Item], sizes: Sizes, observe: Observer | None
    ) -> dict[str, Carried]:
        """Enqueues the program, waits only if something must be read back, and gives the values that leave."""
        program, device, made = self._program, self._engine.cache.device, list[Tensor]()
        if program:
            inputs = [
                self._engine.keys.draw() if i is None else items[i].tensor(device) for i in self._inputs
            ]
            made = program.run(inputs) if isinstance(program, Program) else program.run(inputs, sizes)
            if observe:
                observe(program, inputs, sizes)
        arrays = TransferScope(device).fetch([made[index] for index in self._reads]) if self._reads else []
        read = dict(zip(self._reads, arrays, strict=True))
        found: dict[int, Any] = {}

        def carried(source: Any) -> Any:
            if id(source) not in found:
                found[id(source)] = fetched(source)
            return found[id(source)]

        def fetched(source: Any) -> Any:
            if type(source) is _Passed:
                item = items[source.position]
                item.varies = source.varies if any(source.varies) else item.varies
                return Item.read_back(item.numpy()) if source.is_read else item
            if type(source) is _Made:
                if source.position in read:
                    return Item.read_back(read[source.position])
                return Item.on_device(made[source.position], source.dtype, source.varies)
            if type(source) is _Evaluated:
                return Item.on_host(np.asarray(sizes[source.computed]), source.varies)
            if type(source) is CarriedSequence:
                return state[source.name]
            return tuple(map(carried, source)) if type(source) is list else source

        return {name: carried(source) for name, source in self._sources.items()}


class _Exports:
    """Decides how each value leaves a segment, and adds the graph's outputs."""

    def __init__(self, g: Graph, passed: Mapping[Value, int], wanted: set[Value], final: set[Value]) -> None:
        """`passed` are the values that arrived. The host reads the `wanted` ones, and the user gets the `final`."""
        self._g, self._passed, self._wanted, self._final = g, passed, wanted, final
        self._sources: dict[Value, Any] = {}
        #: The outputs to read back, and what the host must evaluate.
        self.reads: list[int] = []
        self.computed: list[Computed] = []

    def source(self, value: Any) -> Any:
        if isinstance(value, CarriedSequence):
            return value
        if isinstance(value, tuple):
            return list(map(self.source, value))
        if value not in self._sources:
            self._sources[value] = self._source(value)
        return self._sources[value]

    def _source(self, value: Value) -> Any:
        g, is_read = self._g, value in self._wanted
        lengths = tuple(isinstance(length, Length) for length in value.shape)
        if value in self._passed and not value.is_on_host:
            return _Passed(self._passed[value], is_read, lengths)
        is_small = 0 in value.shape or (not any(lengths) and value.size <= varying.MOST_LENGTHS)
        if value.computed and is_small:
            self.computed.append(value.computed)
            elements = (
                () if value.lengths is None else tuple(isinstance(n, Length) for n in value.lengths.flat)
            )
            return _Evaluated(value.computed, lengths if any(lengths) else elements or (True,) * value.size)
        if value.constant and is_small:
            return Item.on_host(value.constant.array)
        if is_read:
            self.reads.append(len(g.outputs))
        if is_read or value not in self._final:
            g.watched.add(value)
        g.output(value, any_layout=not is_read and value not in self._final)
        return _Made(len(g.outputs) - 1, value.dtype, lengths)


def _left(
    tasks: Sequence[Task], rest: Rest, scope: Scope, state: Mapping[str, Carried], values: Mapping[str, Any]
) -> tuple[tuple[Task, ...], list[str]]:
    """The tasks of the next segment, and the values that it needs besides constants.

    A node that reads only weights runs again there, so that its results stay constants.
    """
    weights, repeatable = scope.constants.keys() - state.keys(), []
    for task in tasks:
        is_constant = all(getattr(values.get(name), "constant", None) for name in task.outputs)
        if is_constant and isinstance(task, Node) and weights.issuperset(task.reads()):
            weights.update(task.outputs)
            repeatable.append(task)
    needed, repeated = dict.fromkeys(name for task in rest.waiting for name in task.reads()), []
    for node in reversed(repeatable):
        if any(name in needed for name in node.outputs):
            repeated.append(node)
            needed |= dict.fromkeys(node.reads())
    left = (*reversed(repeated), *rest.waiting)
    later = {name for task in left for name in task.outputs}
    names = dict.fromkeys([*needed, *scope.outputs])
    return left, [
        name for name in names if name not in later and (name in state or name not in scope.constants)
    ]
