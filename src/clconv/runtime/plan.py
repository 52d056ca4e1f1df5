"""A plan is a recipe, compiled and bound. Running it only enqueues."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.recipe import Image, Operand, Packed, Recipe, storage_bytes
from .binder import ArrayArgument, Binder, Binding, BufferSlot, Fixed, TensorLike, TensorSlot, packer
from .device import Device


class Plan:
    """A recipe's kernels, ready to enqueue. Threads may share it.

    In its `Binder`, the tensor slots are the operands, and the buffer slots are the packed weights and the scratch.
    """

    def __init__(self, recipe: Recipe, device: Device) -> None:
        self.recipe = recipe
        #: Set by whoever has seen the driver accept all of its launches.
        self.has_launched = False
        self._backend = backend = device._backend
        self._device, self.packed = device, recipe.packed
        scratch = {scratch.name: scratch.storage for scratch in recipe.scratch}
        for storage in (*scratch.values(), *(packed.storage for packed in self.packed)):
            backend.memory.check(storage_bytes(storage), "the algorithm's working memory")
        # Images cannot come from the pool, and are slow to make.
        images = {name: backend.memory.allocate(s) for name, s in scratch.items() if isinstance(s, Image)}
        pooled = {name: size for name, size in scratch.items() if not isinstance(size, Image)}
        self._scratch_sizes = list(pooled.values())
        buffer_order = [*self.packed, *pooled]

        def binding_of(argument: ArrayArgument) -> Binding:
            if isinstance(argument, Operand):
                return TensorSlot(argument.name)
            if isinstance(argument, Packed):
                return BufferSlot(buffer_order.index(argument))
            if argument.name in images:
                return Fixed(images[argument.name])
            return BufferSlot(buffer_order.index(argument.name))

        backend.compiler.programs(recipe.sources)  # builds those of all the binders in parallel
        self._binder = Binder([(launch, binding_of) for launch in recipe.launches], device)
        #: Each is made when it is first needed, since the caller may have the packed weights already.
        self._packers: dict[int, Binder] = {}
        # A kernel's arguments are shared state.
        self._lock = threading.Lock()

    def resize(self, recipe: Recipe) -> bool:
        """Takes a recipe with the same kernels and packed weights, which saves most of the driver's work.

        No other thread may use the plan meanwhile. For any other recipe it returns False, and must never run again.
        """
        if not self._binder.resize(recipe.launches):
            return False
        self.recipe = recipe
        if self._scratch_sizes:
            self._scratch_sizes = [x.storage for x in recipe.scratch if not isinstance(x.storage, Image)]
            self._backend.memory.check(max(self._scratch_sizes), "the algorithm's working memory")
        return True

    def pack(self, operands: Mapping[str, TensorLike], kept: dict[Packed, Any] | None = None) -> list[Any]:
        """The weights in the order that this plan reads them. `kept` holds those packed before."""
        buffers = []
        with self._lock:
            for index, packed in enumerate(self.packed):
                memory = None if kept is None else kept.get(packed)
                if memory is None:
                    binder = self._packers.get(index) or self._packers.setdefault(
                        index, packer(packed, self._device)
                    )
                    memory = self._backend.memory.allocate(packed.storage)
                    binder.bind(operands, [memory])
                    binder.enqueue()
                    if kept is not None:
                        kept[packed] = memory
                buffers.append(memory)
        return buffers

    def run(
        self, operands: Mapping[str, TensorLike], packed: list[Any] | None = None, scalars: Sequence[Any] = ()
    ) -> None:
        """Enqueues the work. Without `packed`, from an earlier `pack`, it packs the weights first.

        `scalars` are NumPy scalars that replace those among the first launch's arguments, from its first on.
        """
        backend = self._backend
        if backend.forked:
            backend.check_process()
        buffers = packed if packed is not None else self.pack(operands) if self.packed else []
        if self._scratch_sizes:
            buffers = [*buffers, *map(backend.memory.buffer, self._scratch_sizes)]
        with self._lock:
            if scalars:
                self._binder.set_scalars(scalars)
            self._binder.bind(operands, buffers)
            self._binder.enqueue()
