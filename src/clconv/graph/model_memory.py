"""The device memory that the programs of one model share: constants, packed weights and working buffers."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..core.layout import FULL_ALIGNMENT, Array, Layout
from ..core.recipe import Operand, Packed, storage_bytes
from ..runtime.binder import packer
from ..runtime.device import Device, memory_of
from ..runtime.tensor import buffer_of, upload
from ..runtime.transfer_scope import TransferScope
from .constants import Constant
from .ir import order_of
from .passes.placement import Place


@dataclass(eq=False)
class Held:
    """A buffer or an image that is freed when the last program drops its reference to this object."""

    memory: Any
    nbytes: int


class ModelMemory:
    """Constants and packed weights, cached by weak reference, and the working buffers for intermediate results."""

    def __init__(self, device: Device) -> None:
        self.device = device
        #: Held while a run is enqueued. The queue runs in order, so the next run may then reuse every buffer.
        self.lock = threading.RLock()
        self.working: list[Held] = []
        #: Incremented when a working buffer is replaced, which tells programs to bind the buffers again.
        self.generation = 0
        self._kept: WeakValueDictionary[Hashable, Held] = WeakValueDictionary()

    def kept(self, key: Hashable, make: Callable[[], Held]) -> Held:
        """The memory cached under `key`. `make` fills it if no program holds it now."""
        return self._kept.get(key) or self._kept.setdefault(key, make())

    def constant(self, constant: Constant, layout: Layout) -> Held:
        """The constant on the device, dense in the layout's order."""

        def make() -> Held:
            return Held(buffer_of(upload(_dense(constant, layout), self.device)), layout.nbytes)

        return self.kept((constant.key, order_of(layout)), make)

    def packed(self, packed: Packed, places: Mapping[str, Place]) -> Held | None:
        """The packed weights, or None if they are not all constants and so must be packed on each run."""
        read = [places[a.name] for a in packed.launch.arguments if isinstance(a, Operand)]
        keys = [(where.block.constant.key, where.layout) for where in read if where.block.constant]
        return (
            self.kept((packed, *keys), partial(self._pack, packed, places))
            if len(keys) == len(read)
            else None
        )

    def _pack(self, packed: Packed, places: Mapping[str, Place]) -> Held:
        """Runs a weight-packing launch on constants. Only the packed copy stays on the device."""
        held = Held(memory_of(self.device).allocate(packed.storage), storage_bytes(packed.storage))
        binder = packer(packed, self.device)
        with TransferScope(self.device) as scope:
            operands = {}
            for name in {a.name for a in packed.launch.arguments if isinstance(a, Operand)}:
                block, layout, _ = places[name]
                assert block.constant
                dense = _dense(block.constant, layout)
                operands[name] = scope.send(dense, dense.dtype, FULL_ALIGNMENT)
            binder.bind(operands, [held.memory])
            binder.enqueue()
        return held

    def reserve(self, sizes: Sequence[int]) -> None:
        """Makes the working buffers at least this large."""
        with self.lock:
            for index, nbytes in enumerate(sizes):
                if index == len(self.working) or self.working[index].nbytes < nbytes:
                    self.generation += 1
                    self.working[index : index + 1] = [Held(memory_of(self.device).buffer(nbytes), nbytes)]


def _dense(constant: Constant, layout: Layout) -> Array:
    return np.ascontiguousarray(constant.make().transpose(order_of(layout)))
