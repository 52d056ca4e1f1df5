"""A graph with symbolic lengths, compiled once for all the sizes that its guards allow.

Fusion, layouts, the sharing of buffers and the packed weights are settled once. A new size only writes each form's
recipe again, for its kernels' arguments. That happens just before the form's first launch, so the device works
meanwhile. Unlike a `Program`, it links no images and runs no layer backwards.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Layout
from ..core.problem import Problem
from ..core.recipe import Operand, Packed
from ..planning.choice import Choice
from ..runtime.binder import LaunchError
from ..runtime.device import memory_of
from ..runtime.fallback import Attempt, first_working
from ..runtime.fifo_cache import FifoCache
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, allocate, buffer_of
from ..runtime.transfer_scope import TransferScope
from .builder import Graph
from .forms import Form, Forms, Key, Lowered
from .inputs import conformed
from .ir import Node
from .lengths import Computed, Sizes, hint_of, resolved, resolver
from .lowering import LoweringContext, Step, compiling, place
from .model_memory import Held, ModelMemory
from .passes.memory import share_buffers
from .passes.placement import Block, Place
from .profiling import LayerTime, described, timed

_SIZES_KEPT = 32
#: A working buffer that has to grow, and is below this size, grows by half as much again.
_LARGEST_WITH_ROOM = 2**28


class _NeedsKernelsError(Exception):
    """A form needs other kernels at this size, so the run must give up its lock and start again."""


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
    form: Form
    #: By the index of the form's reading.
    calls: dict[int, _Call]


class _Sized(NamedTuple):
    """All that a run needs at one size."""

    keys: dict[Form, Key]
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    #: The inputs that the host has computed.
    filled: list[Tensor]
    #: One for each of the program's operands.
    offsets: list[int]


class ResizableProgram:
    """Threads may share it. Get one from `ProgramCache.compiled`, and the `sizes` of a run from `Symbols.at`."""

    def __init__(
        self, graph: Graph, memory: ModelMemory, context: LoweringContext, forms: Forms, lock: threading.RLock
    ) -> None:
        assert graph.symbols
        self._memory, self._context, self._lock, self.device = memory, context, lock, memory.device
        self._uploads = TransferScope(self.device, may_borrow=False)
        given = tuple(graph.inputs.values())
        with graph.symbols.lenient():
            placed, outputs = place(graph, context)
            found = forms.of(placed)
        self._steps = [_Step(*step, form, {}) for step, (form, _) in zip(placed, found, strict=True)]
        self._lengths = dict(found)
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
        self._lower_all(self._at(graph.symbols.hints))

    def run(self, inputs: Sequence[Tensor | Array], sizes: Sizes) -> list[Tensor]:
        """Enqueues the work, and gives the outputs."""
        return self._run(inputs, self._at(sizes), self._uploads)

    def run_on_host(self, inputs: Sequence[Tensor | Array], sizes: Sizes) -> list[Array]:
        """As `run`, but it waits, and gives NumPy arrays."""
        with TransferScope(self.device) as scope:
            return scope.fetch(self._run(inputs, self._at(sizes), scope))

    def _run(self, inputs: Sequence[Tensor | Array], sized: _Sized, scope: TransferScope) -> list[Tensor]:
        tensors = self._tensors(inputs, sized, scope)
        # No output is also an input, so a run can start again.
        try:
            self._enqueue(sized, tensors)
        except LaunchError:
            with self._lock:
                self._choose_kernels(sized.keys, lambda: self._enqueue(sized, tensors))
        return tensors[len(tensors) - len(sized.outputs) :]

    def problems(self, sizes: Sizes) -> list[Problem]:
        return [problem for _, problem, _ in self._lower_all(self._at(sizes)).values() if problem]

    def choices(self, sizes: Sizes) -> list[tuple[Problem, Choice]]:
        """Those of each step that has any."""
        lowered = self._lower_all(self._at(sizes))
        steps = (lowered[step.form] for step in self._steps)
        return [(problem, choice) for _, problem, choice in steps if problem and choice]

    def profile(self, inputs: Sequence[Tensor | Array], sizes: Sizes) -> list[LayerTime]:
        self.run(inputs, sizes)
        sized = self._at(sizes)
        tensors = self._tensors(inputs, sized, self._uploads)
        self._enqueue(sized, tensors)
        lowered = self._lower_all(sized)
        with self._memory.lock:
            self._bind(sized, tensors)
            seconds = timed([partial(_launch, *call) for call in self._calls(sized)], self.device)
        rows = []
        for step, spent in zip(self._steps, seconds, strict=True):
            recipe, _, choice = lowered[step.form]
            layouts = {name: resolved(where.layout, sizes) for name, where in step.places.items()}
            rows.append(described(step.node, layouts, choice, len(recipe.launches))._replace(seconds=spent))
        return rows

    def _tensors(self, inputs: Sequence[Tensor | Array], sized: _Sized, scope: TransferScope) -> list[Tensor]:
        given = conformed(inputs, sized.inputs, self.device, scope)
        return given + sized.filled + [allocate(self.device, layout) for layout in sized.outputs]

    def _enqueue(self, sized: _Sized, tensors: Sequence[Tensor]) -> None:
        while True:
            with suppress(_NeedsKernelsError), self._memory.lock:
                self._bind(sized, tensors)
                for plan, call in self._calls(sized):
                    _launch(plan, call)
                return
            self._lower_all(sized)

    def _calls(self, sized: _Sized) -> Iterator[tuple[Plan, _Call]]:
        """Each step's plan and memory, made when they are asked for. Hold `ModelMemory.lock`."""
        for step in self._steps:
            form = step.form
            if not (planned := form.plans.get(key := sized.keys[form])):
                lowered = form.lowered(key) or self._lower_all_at_once(sized)[form]
                planned = form.plans.get(key) or form.planned(key, lowered.recipe)
            plan, reading = planned
            yield plan, step.calls.get(reading) or self._call(step, reading)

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
            keys = {form: tuple([sizes[n] for n in lengths]) for form, lengths in self._lengths.items()}
            inputs, outputs = self._resolve(sizes) if self._resolve else self._layouts
            filled = [self._filled(computed, sizes) for computed in self.computed]
            offsets = [offset if type(offset) is int else sizes[offset] for _, _, offset in self._operands]
            return self._sized.remember(key, _Sized(keys, inputs, outputs, filled, offsets))

    def _reserve(self, sizes: Sizes) -> None:
        working, needed = self._memory.working, []
        for index, demands in enumerate(self._demands):
            nbytes = max(n if type(n) is int else sizes[n] for n in demands)
            grows = index < len(working) and working[index].nbytes < nbytes < _LARGEST_WITH_ROOM
            needed.append(min(nbytes * 3 // 2, self._context.target.device.max_buffer) if grows else nbytes)
            memory_of(self.device).check(nbytes, "an array of the network")
        self._memory.reserve(needed)

    def _lower_all(self, sized: _Sized) -> dict[Form, Lowered]:
        """The kernels that are new at this size are built together, and so in parallel."""
        with self._lock:
            while True:
                with self._memory.lock:
                    found = {form: known for form, key in sized.keys.items() if (known := form.lowered(key))}
                if not (new := {form: key for form, key in sized.keys.items() if form not in found}):
                    return found
                self._choose_kernels(new)

    def _lower_all_at_once(self, sized: _Sized) -> dict[Form, Lowered]:
        """`_lower_all` in the middle of a run. It cannot wait for a thread that is building, which may wait for it."""
        if not self._lock.acquire(blocking=False):
            raise _NeedsKernelsError
        try:
            return self._lower_all(sized)
        finally:
            self._lock.release()

    def _choose_kernels(self, keys: dict[Form, Key], launch: Callable[[], None] | None = None) -> None:
        """Builds, checks and binds the best kernels that are not known to fail.

        With `launch`, they replace all that the forms have, until it succeeds.
        """
        steps: list[Step] = []

        def pick() -> list[Attempt]:
            with compiling(self.device) as begin:
                steps[:] = [begin(form.chosen_afresh(key)) for form, key in keys.items()]
            return [step.attempt for step in steps]

        def use(attempts: Sequence[Attempt]) -> None:
            with self._memory.lock:
                for (form, key), step in zip(keys.items(), steps, strict=True):
                    if launch:
                        form.forget()
                    form.adopt(key, step)
            if launch:
                launch()

        first_working(self.device, pick, use)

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
            buffer = memory_of(self.device).holding(array.tobytes())
            tensor = Tensor(self.device, buffer, Layout.dense(array.shape, array.dtype))
            if not computed.varies:
                self._fixed_inputs[computed] = tensor
        return tensor


def _launch(plan: Plan, call: _Call) -> None:
    operands, packed, kept, _ = call
    plan.run(operands, plan.pack(operands, dict(kept)) if packed is None else packed)


def _is_working(block: Block) -> bool:
    return block.external is None and not block.constant
