"""A graph with symbolic lengths, compiled once for all the sizes that its guards allow.

Fusion, layouts, the sharing of buffers and the packed weights are settled once. A new size only writes each distinct
step's recipe again, for its kernels' arguments. Unlike a `Program`, it links no images and runs no layer backwards.
"""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Layout
from ..core.problem import Problem, refusal_of
from ..core.recipe import Kernel, Operand, Packed, Recipe
from ..planning.building import build_all
from ..planning.checking import attempt_at
from ..planning.choice import Choice
from ..runtime.binder import LaunchError
from ..runtime.device import memory_of
from ..runtime.fallback import Attempt, first_working, known_failure
from ..runtime.fifo_cache import FifoCache
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, allocate, buffer_of
from ..runtime.transfer_scope import TransferScope
from .builder import Graph
from .inputs import conformed
from .ir import Node
from .lengths import Computed, Sizes, hint_of, lengths_in, resolved, resolver
from .lowering import LoweringContext, Step, lower_node, place
from .model_memory import Held, ModelMemory
from .passes.memory import share_buffers
from .passes.placement import Block, Place
from .profiling import LayerTime, described, timed

_SIZES_KEPT = 32
#: A layer keeps its algorithm while its output is within this factor of the size for which that was chosen.
_SAME_CHOICE = 8
#: A working buffer that has to grow, and is below this size, grows by half as much again.
_LARGEST_WITH_ROOM = 2**28


class _Lowered(NamedTuple):
    """A form at one size."""

    plan: Plan
    problem: Problem | None
    choice: Choice | None
    #: Which of the form's ways to read its constants the plan uses: the operands that kernels read, and the packings.
    reading: int


class _Form:
    """What steps have in common that differ only in the memory that they use. It is lowered once for each size."""

    def __init__(self, node: Node, places: dict[str, Place]) -> None:
        self.node, self.places = node, places
        self.work = node.op, {name: where.layout for name, where in places.items()}
        self.resolve, self.lengths = resolver(self.work), lengths_in(self.work)
        self.lowered: FifoCache[tuple[int, ...], _Lowered] = FifoCache(_SIZES_KEPT)
        self.readings: list[tuple[frozenset[str], list[Packed]]] = []
        #: The sets of kernels that have been built and checked, and the choices made, each with its output's size.
        self.trusted: set[frozenset[Kernel]] = set()
        self.choices: list[tuple[int, Choice]] = []

    def key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple([sizes[length] for length in self.lengths])

    def adopt(
        self, key: tuple[int, ...], plan: Plan, problem: Problem | None, choice: Choice | None
    ) -> _Lowered:
        arguments = (argument for launch in plan.recipe.launches for argument in launch.arguments)
        reading = frozenset(a.name for a in arguments if type(a) is Operand), plan.packed
        if reading not in self.readings:
            self.readings.append(reading)
        return self.lowered.remember(key, _Lowered(plan, problem, choice, self.readings.index(reading)))


class _Operand:
    """A `TensorLike` that each run points at the right memory."""

    __slots__ = ("_buffer", "_offset")

    def __init__(self, buffer: Any = None) -> None:
        self._buffer, self._offset = buffer, 0


class _Call(NamedTuple):
    """A step's memory."""

    operands: dict[str, _Operand]
    #: The packed weights in the plan's order, or None if some must be packed on each run. `kept` has the others.
    packed: list[Any] | None
    kept: dict[Packed, Any]
    #: Keeps the constants alive.
    held: list[Held]


class _Step(NamedTuple):
    node: Node
    places: dict[str, Place]
    form: _Form
    #: By `_Lowered.reading`.
    calls: dict[int, _Call]


class _Sized(NamedTuple):
    """All that a run needs at one size."""

    lowered: dict[_Form, _Lowered]
    calls: list[tuple[Plan, _Call]]
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    #: The inputs that the host has computed.
    filled: list[Tensor]
    #: One for each of the program's operands.
    offsets: list[int]


class ResizableProgram:
    """Threads may share it. Get one from `ProgramCache.compiled`, and the `sizes` of a run from `Symbols.at`."""

    def __init__(
        self, graph: Graph, memory: ModelMemory, context: LoweringContext, lock: threading.RLock
    ) -> None:
        assert graph.symbols
        self._memory, self._context, self._lock, self.device = memory, context, lock, memory.device
        self._uploads = TransferScope(self.device, may_borrow=False)
        given = tuple(graph.inputs.values())
        with graph.symbols.lenient():
            placed, outputs = place(graph, context)
            forms: dict[Hashable, _Form] = {}
            self._steps = []
            for node, places in placed:
                if (signature := _signature(node, places)) not in forms:
                    forms[signature] = _Form(node, places)
                self._steps.append(_Step(node, places, forms[signature], {}))
        self._forms = list(forms.values())
        #: What the host must compute for each size.
        self.computed: list[Computed] = [value.computed for value in graph.inputs if value.computed]
        self._fixed_inputs: dict[Computed, Tensor] = {}
        self._layouts = (given, tuple(outputs))
        self._resolve = resolver(self._layouts)

        blocks = [[w.block for w in places.values() if _is_working(w.block)] for _, places in placed]
        self._buffer_of, sizes = share_buffers(
            [{block: hint_of(block.nbytes) for block in used} for used in blocks]
        )
        #: For each working buffer, the bytes of the blocks that share it.
        self._demands: list[set[int]] = [set() for _ in sizes]
        for block in {block for used in blocks for block in used}:
            self._demands[self._buffer_of[block]].add(block.nbytes)
        #: By whether it lies in a working buffer, the index of that or of the tensor, and its offset.
        self._operands: dict[tuple[bool, int, int], _Operand] = {
            self._address(where): _Operand()
            for _, places in placed
            for where in places.values()
            if not where.block.constant
        }
        self._sized: FifoCache[tuple[int, ...], _Sized] = FifoCache(_SIZES_KEPT)
        self._at(graph.symbols.hints)

    def run(self, inputs: Sequence[Tensor | Array], sizes: Sizes) -> list[Tensor]:
        """Enqueues the work, and gives the outputs."""
        sized = self._at(sizes)
        tensors = self._tensors(inputs, sized)
        try:
            self._enqueue(sized, tensors)
        except LaunchError:  # no output is also an input, so the run can start again
            with self._lock:
                self._sized = FifoCache(_SIZES_KEPT)
                for form in self._forms:
                    form.lowered, form.trusted, form.choices = FifoCache(_SIZES_KEPT), set(), []
                self._choose_kernels(self._forms, sizes, lambda: self._enqueue(self._at(sizes), tensors))
        return tensors[len(tensors) - len(sized.outputs) :]

    def problems(self, sizes: Sizes) -> list[Problem]:
        return [lowered.problem for lowered in self._at(sizes).lowered.values() if lowered.problem]

    def profile(self, inputs: Sequence[Tensor | Array], sizes: Sizes) -> list[LayerTime]:
        self.run(inputs, sizes)
        sized = self._at(sizes)
        tensors = self._tensors(inputs, sized)
        self._enqueue(sized, tensors)
        with self._memory.lock:
            self._bind(sized, tensors)
            seconds = timed([partial(_launch, *call) for call in sized.calls], self.device)
        rows = []
        for step, spent in zip(self._steps, seconds, strict=True):
            lowered = sized.lowered[step.form]
            layouts = {name: resolved(where.layout, sizes) for name, where in step.places.items()}
            row = described(step.node, layouts, lowered.choice, len(lowered.plan.recipe.launches))
            rows.append(row._replace(seconds=spent))
        return rows

    def _tensors(self, inputs: Sequence[Tensor | Array], sized: _Sized) -> list[Tensor]:
        given = conformed(inputs, sized.inputs, self.device, self._uploads)
        return given + sized.filled + [allocate(self.device, layout) for layout in sized.outputs]

    def _enqueue(self, sized: _Sized, tensors: Sequence[Tensor]) -> None:
        with self._memory.lock:
            self._bind(sized, tensors)
            for plan, call in sized.calls:
                _launch(plan, call)

    def _bind(self, sized: _Sized, tensors: Sequence[Tensor]) -> None:
        working = self._memory.working
        for ((is_working, index, _), operand), offset in zip(
            self._operands.items(), sized.offsets, strict=True
        ):
            if is_working:
                operand._buffer, operand._offset = working[index].memory, offset
            else:
                operand._buffer, operand._offset = buffer_of(tensors[index]), tensors[index]._offset + offset

    def _address(self, where: Place) -> tuple[bool, int, int]:
        index = where.block.external
        return index is None, self._buffer_of[where.block] if index is None else index, where.offset

    def _at(self, sizes: Sizes) -> _Sized:
        key = tuple(sizes.symbols)
        if (sized := self._sized.get(key)) is not None:
            return sized
        with self._lock:
            self._reserve(sizes)
            found = {
                form: form.lowered.get(form.key(sizes)) or self._as_before(form, sizes)
                for form in self._forms
            }
            if new := [form for form, lowered in found.items() if not lowered]:
                self._choose_kernels(new, sizes, lambda: None)
            lowered = {form: known or form.lowered[form.key(sizes)] for form, known in found.items()}
            calls = []
            for step in self._steps:
                plan, _, _, reading = lowered[step.form]
                calls.append((plan, step.calls.get(reading) or self._call(step, reading)))
            inputs, outputs = self._resolve(sizes) if self._resolve else self._layouts
            filled = [self._filled(computed, sizes) for computed in self.computed]
            offsets = [offset if type(offset) is int else sizes[offset] for _, _, offset in self._operands]
            return self._sized.remember(key, _Sized(lowered, calls, inputs, outputs, filled, offsets))

    def _reserve(self, sizes: Sizes) -> None:
        working, needed = self._memory.working, []
        for index, demands in enumerate(self._demands):
            nbytes = max(n if type(n) is int else sizes[n] for n in demands)
            grows = index < len(working) and working[index].nbytes < nbytes < _LARGEST_WITH_ROOM
            needed.append(min(nbytes * 3 // 2, self._context.target.device.max_buffer) if grows else nbytes)
            memory_of(self.device).check(nbytes, "an array of the network")
        self._memory.reserve(needed)

    def _as_before(self, form: _Form, sizes: Sizes) -> _Lowered | None:
        """The form at a new size, if kernels that it has used will do. That skips the cost models and the checks."""
        if not form.trusted:
            return None
        op, layouts = form.resolve(sizes) if form.resolve else form.work
        target = self._context.target_for(form.node)
        work = op.lower(layouts, target)
        problem, choice = None, None
        if not isinstance(work, Recipe):
            problem, size = work, layouts["output"].size
            earlier, choice = min(form.choices, key=lambda made: abs(math.log(made[0] / size)))
            limits = choice.limits or target.device
            if max(earlier / size, size / earlier) > _SAME_CHOICE or refusal_of(
                choice.algorithm, problem, limits
            ):
                return None
            if not choice.algorithm.allows(problem, limits, choice.parameters):
                return None
            work = choice.recipe(problem, target.device)
        if work.kernels not in form.trusted:
            return None
        return form.adopt(form.key(sizes), Plan(work, self.device), problem, choice)

    def _choose_kernels(self, forms: Sequence[_Form], sizes: Sizes, launch: Callable[[], None]) -> None:
        """Builds, checks and binds the best kernels that are not known to fail, until `launch` succeeds."""
        steps: list[Step] = []

        def pick() -> list[Attempt]:
            steps.clear()
            for form in forms:
                op, layouts = resolved(form.work, sizes)
                places = {name: where._replace(layout=layouts[name]) for name, where in form.places.items()}
                steps.append(self._settled(lower_node(replace(form.node, op=op), places, self._context)))
            build_all((text for step in steps for text in step.recipe.sources), self.device)
            return [step.attempt for step in steps]

        def use(attempts: Sequence[Attempt]) -> None:
            self._sized.pop(tuple(sizes.symbols), None)
            for form, step in zip(forms, steps, strict=True):
                form.adopt(form.key(sizes), Plan(step.recipe, self.device), step.problem, step.choice)
            launch()

        first_working(self.device, pick, use)
        for form, step in zip(forms, steps, strict=True):
            form.trusted.add(step.recipe.kernels)
            if step.choice:
                form.choices = [(step.places["output"].layout.size, step.choice), *form.choices[:_SIZES_KEPT]]

    def _settled(self, step: Step) -> Step:
        """The step with the form of its algorithm whose kernels do not change with the size."""
        if (
            not step.problem
            or not step.choice
            or step.choice.algorithm.for_fallback() is step.choice.algorithm
        ):
            return step
        choice = replace(step.choice, algorithm=step.choice.algorithm.for_fallback())
        attempt = attempt_at(step.problem, choice, self.device)
        return (
            step
            if known_failure(attempt.recipe, self.device)
            else step._replace(attempt=attempt, choice=choice)
        )

    def _call(self, step: _Step, reading: int) -> _Call:
        """Uploads and packs the constants that the step reads in this way."""
        (names, packings), memory = step.form.readings[reading], self._memory
        operands, held, kept = {}, [], {}
        for wanted in packings:
            if packed := memory.packed(wanted, step.places):
                held.append(packed)
                kept[wanted] = packed.memory
            else:
                names = names | {a.name for a in wanted.launch.arguments if isinstance(a, Operand)}
        for name in names:
            where = step.places[name]
            if where.block.constant:
                held.append(memory.constant(where.block.constant, where.layout))
                operands[name] = _Operand(held[-1].memory)
            else:
                operands[name] = self._operands[self._address(where)]
        step.calls[reading] = _Call(
            operands, list(kept.values()) if len(kept) == len(packings) else None, kept, held
        )
        return step.calls[reading]

    def _filled(self, computed: Computed, sizes: Sizes) -> Tensor:
        if (tensor := self._fixed_inputs.get(computed)) is None:
            array: Array = np.asarray(sizes[computed])
            buffer = memory_of(self.device).table(array.tobytes())
            tensor = Tensor(self.device, buffer, Layout.dense(array.shape, array.dtype))
            if not computed.varies:
                self._fixed_inputs[computed] = tensor
        return tensor


def _launch(plan: Plan, call: _Call) -> None:
    operands, packed, kept, _ = call
    plan.run(operands, plan.pack(operands, dict(kept)) if packed is None else packed)


def _is_working(block: Block) -> bool:
    return block.external is None and not block.constant


def _signature(node: Node, places: dict[str, Place]) -> Hashable:
    """Equal for steps that have the same recipe at every size."""
    signature = node.op, node.is_exact, *((name, where.layout) for name, where in places.items())
    try:
        hash(signature)
    except TypeError:  # only an op that folds has to be hashable
        return node
    return signature
