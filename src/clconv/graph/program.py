"""A graph, compiled and bound. Running it only enqueues."""

import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Layout
from ..core.problem import Problem
from ..core.recipe import Image, Packed, Scratch, storage_bytes
from ..runtime.binder import (
    ArrayArgument,
    Binder,
    Binding,
    BufferSlot,
    Fixed,
    LaunchError,
    LaunchWithBindings,
    TensorSlot,
    packing_launch,
)
from ..runtime.blocking import BlockingRun
from ..runtime.device import check_process, memory_of
from ..runtime.fallback import Attempt, first_working
from ..runtime.tensor import Tensor, allocate, copy_into, offset_of, reinterpret
from ..runtime.transfer_scope import TransferScope
from .batching import Batch, with_batches
from .builder import Graph
from .host_steps import HostStep
from .inputs import conformed
from .lowering import LoweringContext, Step, compiling, lower, place
from .model_memory import Held, ModelMemory
from .ops.host import OnHost
from .outputs import writable_in_place
from .passes.memory import share_buffers
from .passes.placement import Place, Placed
from .profiling import LayerTime, described, timed
from .staging import Staging, can_stage

#: After so many runs from host arrays, each within this time, a program takes its arrays through a `Staging`.
_SHORT_RUNS, _SHORT_SECONDS = 3, 2e-3


class _Working(NamedTuple):
    """The key of the binding slot for a block of working memory."""

    owner: Hashable
    nbytes: int


class Program:
    """A compiled graph, which threads may share. Get one from `ProgramCache.program`.

    In its `Binder`, the tensor slots are the inputs and then the outputs, by index, and the buffer slots are the
    working memory. Constants, packed weights and images are bound once, when the program is made.
    """

    def __init__(self, graph: Graph, memory: ModelMemory, context: LoweringContext) -> None:
        self._memory, self._context, self.device = memory, context, memory.device
        placed, outputs = place(graph, context)
        self.inputs, self.outputs = tuple(graph.inputs.values()), tuple(outputs)
        #: This scope always copies and never borrows host memory, so it has no state and threads may share it.
        self._uploads = TransferScope(self.device, may_borrow=False)
        #: What it takes to choose other kernels. It is dropped once the driver has accepted every launch.
        self._placed: list[Placed] | None = placed
        #: Set once the program has proved small and much used. `run_staged` may then be called.
        self.staging: Staging | None = None
        is_on_device = not any(isinstance(node.op, OnHost) for node, _ in placed)
        self._short_runs_left = _SHORT_RUNS * (
            is_on_device and can_stage(self.inputs + self.outputs, self.device)
        )
        self._choose_kernels(placed, lambda: None)

    def _choose_kernels(self, placed: list[Placed], launch: Callable[[], None]) -> None:
        """Builds, checks and binds the best kernels that are not known to fail, until `launch` succeeds."""
        steps: list[Step] = []

        def pick() -> list[Attempt]:
            with compiling(self.device) as begin:
                steps[:] = map(begin, lower(placed, self._context, begin))
                attempts = [step.attempt for step in steps]
                steps[:] = map(begin, with_batches(steps, self.device))
            return attempts + [step.attempt for step in steps if isinstance(step.node.op, Batch)]

        def use(attempts: Sequence[Attempt]) -> None:
            self._adopt(steps)
            launch()

        first_working(self.device, pick, use)

    def _adopt(self, steps: Sequence[Step]) -> None:
        images: dict[Hashable, Held] = {}
        held: set[Held] = set()
        bound = [self._launches(step, images, held) for step in steps]
        binder = Binder([launch for launches in bound for launch in launches], self.device)
        blocks, host_steps = [_working(_bindings(launches)) for launches in bound], []
        for index, (step, position) in enumerate(zip(steps, accumulate(map(len, bound)), strict=True)):
            if isinstance(step.node.op, OnHost):
                operands = {
                    name: (self._operand(where, held), where.layout) for name, where in step.places.items()
                }
                host_steps.append(HostStep(step.node, position, operands))
                blocks[index] = _working(binding for binding, _ in operands.values())
        working_indices, sizes = share_buffers(blocks)
        self._memory.reserve(sizes)
        for step in steps:
            self._context.in_use.note(step.node, step.recipe, step.choice)
        self.problems: list[Problem] = list(dict.fromkeys(step.problem for step in steps if step.problem))
        #: A profile row for each step. `profile` fills in the times.
        self.layers = [_described(step, len(launches)) for step, launches in zip(steps, bound, strict=True)]
        #: The device memory that a run needs: weights, working memory, inputs and outputs.
        self.peak_bytes = (
            sum(sizes) + sum(h.nbytes for h in held) + sum(x.nbytes for x in self.inputs + self.outputs)
        )
        with self._memory.lock:
            #: The value of `ModelMemory.generation` when the working buffers were last bound.
            self._generation: int | None = None
            #: The same, but only while the staging's tensors are the ones that are bound.
            self._staged_generation: int | None = None
            self._blocking_run: BlockingRun | None = None
            #: `_held` keeps this program's constants, packed weights and images alive.
            self._binder, self._working_indices, self._held = binder, working_indices, held
            self._host_steps = host_steps

    def _launches(
        self, step: Step, images: dict[Hashable, Held], kept: set[Held]
    ) -> list[LaunchWithBindings]:
        """The step's launches with their bindings. Constant weights are packed now, and others on each run."""
        allocator, memory = memory_of(self.device), self._memory
        packed: dict[Packed, Binding] = {}
        token = object()

        def binding_of(argument: ArrayArgument) -> Binding:
            if isinstance(argument, Packed):
                return packed[argument]
            if isinstance(argument, Scratch) and not argument.is_placed:
                return temporary(argument.name, argument.storage)
            return self._operand(step.places[argument.name], kept)

        def fixed(held: Held) -> Fixed:
            kept.add(held)
            return Fixed(held.memory)

        def temporary(name: Hashable, storage: int | Image) -> Binding:
            if not isinstance(storage, Image):
                allocator.check(storage, "the algorithm's working memory")
                return BufferSlot(_Working((token, name), storage))
            key = name if isinstance(name, str) else None, storage
            if key not in images:
                images[key] = Held(allocator.allocate(storage), storage_bytes(storage))
            return fixed(images[key])

        launches = []
        for wanted in step.recipe.packed:
            if held := memory.packed(wanted, step.places):
                packed[wanted] = fixed(held)
            else:
                packed[wanted] = temporary(wanted, wanted.storage)
                launches.append(packing_launch(wanted))
        return [(launch, binding_of) for launch in (*launches, *step.recipe.launches)]

    def _operand(self, place: Place, kept: set[Held]) -> Binding:
        block, layout, offset = place
        if block.constant:
            kept.add(held := self._memory.constant(block.constant, layout))
            return Fixed(held.memory)
        if block.external is None:
            return BufferSlot(_Working(block, block.nbytes), offset)
        return TensorSlot(block.external, offset)

    def run(
        self, inputs: Sequence[Tensor | Array], out: Sequence[Tensor | None] | None = None
    ) -> list[Tensor]:
        """Enqueues the work, and gives the outputs. Host arrays are copied, and converted to the inputs' types.

        `out` has for each output the tensor to write it to, or None for a new one. Kernels write straight into a
        tensor that has the layout in `outputs` and overlaps no input. Any other gets its values by a copy.
        """
        tensors = conformed(inputs, self.inputs, self.device, self._uploads)
        if out is None:
            return self._enqueue(tensors, self._new_outputs())
        in_place = writable_in_place(out, self.outputs, tensors, self.device)
        targets = [
            allocate(self.device, layout) if tensor is None else tensor
            for tensor, layout in zip(in_place, self.outputs, strict=True)
        ]
        return [
            result if given is None or given is result else copy_into(given, result)
            for given, result in zip(out, self._enqueue(tensors, targets), strict=True)
        ]

    def run_into(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """`run` without its checks, for tensors in the program's layouts. No output may overlap another tensor."""
        self._enqueue(inputs, outputs)

    def run_on_host(self, inputs: Sequence[Tensor | Array]) -> list[Array]:
        """As `run`, but it waits, and gives NumPy arrays."""
        if self.staging and self.staging.takes(inputs):
            return self.run_staged(inputs)
        start = time.perf_counter()
        with TransferScope(self.device) as scope:
            outputs = scope.fetch(
                self._enqueue(conformed(inputs, self.inputs, self.device, scope), self._new_outputs())
            )
        if self._short_runs_left and time.perf_counter() - start < _SHORT_SECONDS:
            self._count_short_run(inputs, outputs)
        return outputs

    def run_staged(self, inputs: Sequence[Any]) -> list[Array]:
        """`run_on_host` for inputs that `staging` takes."""
        assert self.staging
        return self._through(self.staging, inputs)

    def _through(self, staging: Staging, inputs: Sequence[Any]) -> list[Array]:
        check_process(self.device)  # after a fork, the lock may be held for ever
        memory = self._memory
        with memory.lock:
            for index, staged in enumerate(staging.inputs):
                staged[...] = inputs[index]
            if self._staged_generation != memory.generation:
                if self._blocking_run is None:
                    self._blocking_run = BlockingRun(self._binder, self.device)
                self._bind(staging.tensors)
                self._staged_generation = memory.generation
            assert self._blocking_run
            self._blocking_run()
            return [staged.copy("K") for staged in staging.outputs]

    def _count_short_run(self, inputs: Sequence[Tensor | Array], outputs: list[Array]) -> None:
        """At the last that is needed, it sets up the staging, and checks that this gives the run's `outputs` too."""
        with self._memory.lock:
            if not self._short_runs_left or any(type(x) is not np.ndarray for x in inputs):
                return
            self._short_runs_left -= 1
            if self._short_runs_left:
                return
            staging = Staging(self.inputs, self.outputs, self.device)
            # A driver that keeps its own copy of the arrays then holds zeros, and fails the comparison.
            self._through(staging, staging.inputs)
            found = self._through(staging, inputs)
            if [y.tobytes() for y in found] == [y.tobytes() for y in outputs]:
                self.staging = staging
                return
        warnings.warn(
            f"clconv runs a small network more slowly on {self.device.name} ({self.device.driver}), since its "
            "shortcut for such networks gave other results",
            stacklevel=1,
        )

    def _enqueue(self, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
        placed = self._placed
        try:
            self._launch(inputs + outputs)
        except LaunchError:
            if placed is None:
                raise
            # No output is also an input, so the run can start again.
            self._choose_kernels(placed, partial(self._launch, inputs + outputs))
        self._placed = None
        return outputs

    def _launch(self, tensors: list[Tensor]) -> None:
        with self._memory.lock:
            self._bind(tensors)
            start = 0
            for step in self._host_steps:
                if step.position > start:
                    self._binder.enqueue(slice(start, start := step.position))
                step.run(partial(self._tensor_at, tensors))
            self._binder.enqueue(slice(start, None) if start else None)

    def _tensor_at(self, tensors: list[Tensor], binding: Binding, layout: Layout) -> Tensor:
        if isinstance(binding, TensorSlot):
            whole = tensors[binding.key]  # type: ignore[call-overload]
            return reinterpret(whole, layout, offset_of(whole) + binding.offset)
        if isinstance(binding, Fixed):
            return Tensor(self.device, binding.memory, layout)
        return Tensor(
            self.device,
            self._memory.working[self._working_indices[binding.key]].memory,
            layout,
            binding.offset,
        )

    def profile(self, inputs: Sequence[Tensor | Array]) -> list[LayerTime]:
        """The time of each step."""
        given = conformed(inputs, self.inputs, self.device, self._uploads)
        tensors = given + self._enqueue(given, self._new_outputs())  # a first run may change the kernels
        ends = list(accumulate(layer.launches for layer in self.layers))
        calls = [partial(self._binder.enqueue, slice(*part)) for part in zip([0, *ends], ends, strict=False)]

        with self._memory.lock:
            self._bind(tensors)
            seconds = timed(calls, self.device)
        return [layer._replace(seconds=spent) for layer, spent in zip(self.layers, seconds, strict=True)]

    def _new_outputs(self) -> list[Tensor]:
        device, buffer = self.device, memory_of(self.device).buffer
        return [Tensor(device, buffer(layout.nbytes), layout) for layout in self.outputs]

    def _bind(self, tensors: Sequence[Tensor]) -> None:
        memory, working, self._staged_generation = self._memory, None, None
        if self._generation != memory.generation:
            working = {key: memory.working[index].memory for key, index in self._working_indices.items()}
        self._binder.bind(tensors, working)
        self._generation = memory.generation


def _bindings(launches: Sequence[LaunchWithBindings]) -> Iterable[Binding]:
    return (
        binding_of(argument)
        for launch, binding_of in launches
        for argument in launch.arguments
        if isinstance(argument, ArrayArgument)
    )


def _working(bindings: Iterable[Binding]) -> dict[Hashable, int]:
    """The bytes of each block of working memory among the bindings."""
    keys = (binding.key for binding in bindings if isinstance(binding, BufferSlot))
    return {key: key.nbytes for key in keys if isinstance(key, _Working)}


def _described(step: Step, launches: int) -> LayerTime:
    return described(
        step.node, {name: where.layout for name, where in step.places.items()}, step.choice, launches
    )
