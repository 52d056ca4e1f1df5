"""A graph, compiled and bound. Running it only enqueues."""

import statistics
import time
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, Layout, Shape
from ..core.problem import Problem
from ..core.recipe import Image, Operand, Packed, Scratch, storage_bytes
from ..runtime.replay import Binding, Bound, Replay
from ..runtime.tensor import Tensor, copy_into, empty, upload
from ..runtime.timing import device_seconds
from ..runtime.visit import Visit
from ..tuning.building import build_all
from .builder import Graph
from .ir import order_of
from .lowering import Settings, Step, lower
from .passes.memory import share_buffers
from .store import Held, Store, packing

_PROFILED_RUNS = 7

_order = lru_cache(maxsize=1024)(order_of)


class LayerTime(NamedTuple):
    label: str
    operator: str
    shape: Shape
    algorithm: str
    launches: int
    seconds: float


class _Working(NamedTuple):
    """The socket for a block of working memory."""

    owner: Hashable
    nbytes: int


class Program:
    """Threads may share it. Get one from `Workspace.program`.

    Its sockets are an index for each input and output, a `Held` for what never changes, and a `_Working`.
    """

    def __init__(self, graph: Graph, store: Store, settings: Settings) -> None:
        self._store, self.device = store, store.device
        steps, outputs = lower(graph, settings)
        self.inputs, self.outputs = tuple(graph.inputs.values()), tuple(outputs)
        self.problems: list[Problem] = list(dict.fromkeys(step.problem for step in steps if step.problem))
        build_all((text for step in steps for text in step.recipe.sources), self.device)
        self._images: dict[Hashable, Held] = {}
        bound = [self._bind(step) for step in steps]
        self._replay = Replay([launch for launches in bound for launch in launches], self.device)
        #: What each step is, without its time.
        self.layers = [_described(step, len(launches)) for step, launches in zip(steps, bound, strict=True)]
        self._buffers, sizes = share_buffers([_working(launches) for launches in bound])
        held = [socket for socket in self._replay.sockets if isinstance(socket, Held)]
        for socket in held:
            self._replay.plug(socket, socket.memory)
        store.reserve(sizes)
        self._plugged: int | None = None
        #: The device memory that a run needs: weights, working memory, inputs and outputs.
        self.peak_bytes = (
            sum(sizes) + sum(h.nbytes for h in held) + sum(x.nbytes for x in self.inputs + self.outputs)
        )

    def _bind(self, step: Step) -> list[Bound]:
        """Packs what is constant now, and what is not before each run."""
        memory, store = self.device._backend.memory, self._store
        packed: dict[Packed, Hashable] = {}
        token = object()

        def binding_of(argument: Operand | Scratch | Packed) -> Binding:
            if isinstance(argument, Packed):
                return Binding(packed[argument])
            if isinstance(argument, Scratch):
                return Binding(temporary(argument.name, argument.storage))
            block, layout, offset = step.places[argument.name]
            if block.constant:
                return Binding(store.constant(block.constant, layout))
            return Binding(
                _Working(block, block.nbytes) if block.external is None else block.external, offset
            )

        def temporary(name: Hashable, storage: int | Image) -> Hashable:
            if not isinstance(storage, Image):
                memory.check(storage, "the algorithm's working memory")
                return _Working((token, name), storage)
            key = name if isinstance(name, str) else None, storage
            if key not in self._images:
                self._images[key] = Held(memory.allocate(storage), storage_bytes(storage))
            return self._images[key]

        launches = []
        for wanted in step.recipe.packed:
            read = [step.places[a.name] for a in wanted.launch.arguments if isinstance(a, Operand)]
            keys = [(place.block.constant.key, place.layout) for place in read if place.block.constant]
            if len(keys) == len(read):
                packed[wanted] = store.kept((wanted, *keys), partial(store.pack, wanted, step.places))
            else:
                packed[wanted] = temporary(wanted, wanted.storage)
                launches.append(packing(wanted))
        return [(launch, binding_of) for launch in (*launches, *step.recipe.launches)]

    def run(self, inputs: Sequence[Tensor | Array]) -> list[Tensor]:
        """Enqueues the work, and gives new tensors. Host arrays are copied, and converted to the inputs' types."""
        return self._run(inputs, self._upload)

    def run_on_host(self, inputs: Sequence[Tensor | Array]) -> list[Array]:
        """As `run`, but it waits, and gives NumPy arrays."""
        with Visit(self.device) as visit:
            return visit.fetch(self._run(inputs, visit.send))

    def _upload(self, dense: Array) -> Tensor:
        return upload(dense, self.device)

    def _run(self, inputs: Sequence[Tensor | Array], send: Callable[[Array], Tensor]) -> list[Tensor]:
        tensors, results = self._tensors(inputs, send)
        with self._store.lock:
            self._plug(tensors + results)
            self._replay.run()
        return results

    def profile(self, inputs: Sequence[Tensor | Array]) -> list[LayerTime]:
        """The time of each step: on a GPU when it is repeated without a gap, and on a CPU within whole runs."""
        tensors, results = self._tensors(inputs, self._upload)
        ends = list(accumulate(layer.launches for layer in self.layers))
        calls = [partial(self._replay.run, slice(*part)) for part in zip([0, *ends], ends, strict=False)]

        def waited_for(call: partial[None]) -> float:
            start = time.perf_counter()
            call()
            self.device.synchronize()
            return time.perf_counter() - start

        with self._store.lock:
            self._plug(tensors + results)
            if self.device.kind == "gpu":
                seconds = [
                    device_seconds(self.device, call, batch_seconds=0.001, batches=2) for call in calls
                ]
            else:
                runs = [[waited_for(call) for call in calls] for _ in range(_PROFILED_RUNS)]
                seconds = [statistics.median(times) for times in zip(*runs, strict=True)]
        return [layer._replace(seconds=spent) for layer, spent in zip(self.layers, seconds, strict=True)]

    def _tensors(
        self, inputs: Sequence[Tensor | Array], send: Callable[[Array], Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        device, buffer = self.device, self.device._backend.memory.buffer
        if len(inputs) != len(self.inputs):
            raise ArgumentError(f"the graph takes {len(self.inputs)} inputs, not {len(inputs)}")
        tensors = [
            x
            if type(x) is Tensor and x._layout == layout and x._device is device
            else self._conformed(x, layout, send)
            for x, layout in zip(inputs, self.inputs, strict=True)
        ]
        return tensors, [Tensor(device, buffer(layout.nbytes), layout) for layout in self.outputs]

    def _conformed(self, x: Tensor | Array, layout: Layout, send: Callable[[Array], Tensor]) -> Tensor:
        order = _order(layout)
        if x.shape != layout.shape:
            raise ArgumentError(f"the graph was built for an input of shape {layout.shape}, not {x.shape}")
        if not isinstance(x, Tensor):
            return send(np.ascontiguousarray(x.transpose(order), layout.dtype))
        if x.device is not self.device:
            raise ArgumentError(
                f"an input is on {x.device!r}, but the network runs on {self.device!r}; "
                "move it with clconv.asarray(tensor, device=...)"
            )
        if x.dtype == layout.dtype and x._layout.alignment == layout.alignment and x._layout.is_dense(order):
            return x
        return copy_into(empty(self.device, layout.shape, layout.dtype, order), x)

    def _plug(self, tensors: Sequence[Tensor]) -> None:
        plug, store = self._replay.plug, self._store
        if self._plugged != store.generation:
            for socket, index in self._buffers.items():
                plug(socket, store.working[index].memory)
            self._plugged = store.generation
        for index, tensor in enumerate(tensors):
            plug(index, tensor._buffer, tensor._offset)


def _working(launches: Sequence[Bound]) -> dict[Hashable, int]:
    sockets = (
        binding_of(argument).socket
        for launch, binding_of in launches
        for argument in launch.arguments
        if isinstance(argument, Operand | Scratch | Packed)
    )
    return {socket: socket.nbytes for socket in sockets if isinstance(socket, _Working)}


def _described(step: Step, launches: int) -> LayerTime:
    node = step.node
    shape = max(node.outputs.values(), key=lambda value: value.size).shape
    operator = node.op.name + "+residual" * ("residual" in node.inputs)
    return LayerTime(node.label, operator, shape, str(step.choice or ""), launches, 0.0)
