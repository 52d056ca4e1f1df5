"""Runs a model, a branch or a loop's body one segment after another, and plans each when it is first reached."""

from collections import ChainMap, Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..core.layout import Array
from ..core.problem import Problem
from ..graph import LayerTime, Program
from ..graph.lengths import Sizes
from ..graph.options import memory_order
from ..graph.resizable import ResizableProgram
from ..runtime.device import check_process
from ..runtime.fifo_cache import FifoCache
from ..runtime.tensor import Tensor, copy_into, empty
from .carried import Carried, Item
from .control_flow import run_on_host
from .dataflow import in_running_order
from .model import Body, Model, Node
from .segments import Arrival, Engine, Observer, Scope, Segment
from .translation import Task

#: Limits on what is kept for one cut of a model.
_FORMS_KEPT = _PLANS_KEPT = 32
_SIZES_KEPT = 64


class _Plans:
    """The segments for one form of arrival."""

    def __init__(self) -> None:
        #: The latest comes first.
        self.segments: list[Segment] = []
        self.by_numbers: FifoCache[tuple[int, ...], tuple[Segment, Sizes]] = FifoCache(_SIZES_KEPT)
        self._planned_for: list[tuple[int, ...]] = []

    def find(self, numbers: tuple[int, ...]) -> tuple[Segment, Sizes] | None:
        for segment in self.segments:
            if (sizes := segment.sizes(numbers)) is not None:
                return self.by_numbers.remember(numbers, (segment, sizes))
        return None

    def symbols(self, arrival: Arrival) -> list[int | None]:
        """A symbol for each number that has changed or is likely to. Those that were always equal share one."""
        self._planned_for = [*self._planned_for[-_PLANS_KEPT:], arrival.numbers]
        indices: dict[tuple[int, ...], int] = {}
        return [
            indices.setdefault(history, len(indices))
            if (varies or len(set(history)) > 1) and (history[-1] > 1 or not is_length)
            else None
            for history, (is_length, varies) in zip(
                zip(*self._planned_for, strict=True), arrival.traits(), strict=True
            )
        ]


class _Stage:
    """A point between two segments, known by the tasks that are left."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.plans: FifoCache[Hashable, _Plans] = FifoCache(_FORMS_KEPT)


class Runner:
    """Threads may share it."""

    def __init__(self, engine: Engine, scope: Scope, nodes: Sequence[Node]) -> None:
        self._engine, self._scope, self._first = engine, scope, _Stage(nodes)
        self._stages: dict[tuple[Task, ...], _Stage] = {}
        self._constants: dict[str, Item] = {}
        #: For each body, its runner and the names that it takes from here.
        self._inner: dict[int, tuple[Runner, list[str]]] = {}

    def run(self, state: Mapping[str, Carried], observe: Observer | None = None) -> list[Carried]:
        stage = self._first
        while True:
            arrival = Arrival(state)
            plans = stage.plans.get(arrival.form) or stage.plans.remember(arrival.form, _Plans())
            found = plans.by_numbers.get(arrival.numbers) or plans.find(arrival.numbers)
            segment, sizes = found or self._planned(stage, plans, state, arrival)
            values = segment.run(state, arrival.items, sizes, observe)
            for node in segment.for_host:
                operands = [self._value(values, name) if name else None for name in node.inputs]
                run_body = partial(self._run_body, values, observe)
                values |= zip(
                    node.outputs,
                    run_on_host(node, operands, run_body, self._engine.cache.device),
                    strict=False,
                )
            if not segment.tasks:
                return [self._value(values, name) for name in self._scope.outputs]
            state = {name: values[name] for name in segment.needed}
            stage = self._stages.get(segment.tasks) or self._stages.setdefault(
                segment.tasks, _Stage(segment.tasks)
            )

    def _planned(
        self, stage: _Stage, plans: _Plans, state: Mapping[str, Carried], arrival: Arrival
    ) -> tuple[Segment, Sizes]:
        with self._engine.cache.building:
            if found := plans.find(arrival.numbers):  # another thread was first
                return found
            plan = partial(Segment, self._engine, self._scope, stage.tasks, state, arrival)
            symbols, segment, sizes = plans.symbols(arrival), None, None
            if any(index is not None for index in symbols):
                # If an operator cannot take symbols, plain numbers serve. They raise again if the model is at fault.
                with suppress(Exception):
                    segment = plan(symbols)
                    sizes = segment.sizes(arrival.numbers)
            if segment is None or sizes is None:
                segment, sizes = plan([None] * len(symbols)), Sizes(())
            plans.segments = [segment, *plans.segments[: _PLANS_KEPT - 1]]
            return plans.by_numbers.remember(arrival.numbers, (segment, sizes))

    def _value(self, values: Mapping[str, Carried], name: str) -> Carried:
        if name in values:
            return values[name]
        return self._constants.get(name) or self._constants.setdefault(
            name, Item.on_host(self._scope.constants[name])
        )

    def _run_body(
        self, values: Mapping[str, Carried], observe: Observer | None, body: Body, inputs: Sequence[Carried]
    ) -> list[Carried]:
        if id(body) not in self._inner:
            scope = Scope(ChainMap(body.constants, dict(self._scope.constants)), body.outputs, False)
            self._inner.setdefault(id(body), (Runner(self._engine, scope, body.nodes), list(body.captures())))
        runner, captured = self._inner[id(body)]
        state = {name: values[name] for name in captured if name in values}
        return runner.run(state | dict(zip(body.inputs, inputs, strict=True)), observe)


class SegmentedProgram:
    """A model that has to be cut, with the methods of a `Program`. Its inputs are those that `fed` names."""

    def __init__(self, engine: Engine, model: Model, outputs: tuple[str, ...], fed: Collection[str]) -> None:
        self.device = engine.cache.device
        self._inputs = [(name, model.inputs[name].dtype, name in model.settings) for name in fed]
        scope = Scope(model.body.constants, outputs, True)
        self._runner = Runner(engine, scope, in_running_order(model.body.nodes, outputs))

    def run(self, inputs: Sequence[Tensor | Array]) -> list[Tensor]:
        """It waits at each cut, but not for the last segment."""
        seen, results = {id(x) for x in inputs}, []
        for item in self._run(inputs):
            tensor = item.tensor(self.device)
            is_own = tensor is item.data and id(tensor) not in seen
            seen.add(id(tensor))
            if not (is_own and tensor.dtype == item.dtype and tensor._layout.is_dense()):
                tensor = copy_into(empty(self.device, item.shape, item.dtype), tensor)
            results.append(tensor)
        return results

    def run_on_host(self, inputs: Sequence[Tensor | Array]) -> list[Array]:
        return [item.numpy() for item in self._run(inputs)]

    def profile(self, inputs: Sequence[Tensor | Array]) -> list[LayerTime]:
        """A program that runs many times, as in a loop, is timed once. Its rows are then multiplied."""
        rows: dict[object, list[LayerTime]] = {}
        runs: Counter[object] = Counter()

        def observe(program: Program | ResizableProgram, given: list[Any], sizes: Sizes) -> None:
            runs[program] += 1
            if program not in rows:
                rows[program] = (
                    program.profile(given) if isinstance(program, Program) else program.profile(given, sizes)
                )

        self._run(inputs, observe)
        return [
            row._replace(launches=row.launches * count, seconds=row.seconds * count)
            for program, count in runs.items()
            for row in rows[program]
        ]

    def problems(self, inputs: Sequence[Tensor | Array]) -> list[Problem]:
        """The layers that a run on these inputs meets. For a loop, they are those of its first iterations."""
        found: dict[object, list[Problem]] = {}

        def observe(program: Program | ResizableProgram, given: list[Any], sizes: Sizes) -> None:
            found.setdefault(
                program, program.problems if isinstance(program, Program) else program.problems(sizes)
            )

        self._run(inputs, observe)
        return [problem for problems in found.values() for problem in problems]

    def _run(self, inputs: Sequence[Tensor | Array], observe: Observer | None = None) -> list[Any]:
        check_process(self.device)  # after a fork, a lock may be held for ever
        state: dict[str, Carried] = {}
        for (name, dtype, is_setting), array in zip(self._inputs, inputs, strict=True):
            is_few = is_setting and dtype.kind in "iub" and isinstance(array, np.ndarray)
            state[name] = Item.on_host(np.array(array)) if is_few else Item(array, dtype, memory_order(array))
        return self._runner.run(state, observe)
