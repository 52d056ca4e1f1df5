"""The device memory that the programs of one model share: constants, packed weights and working buffers."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..core.layout import Array, Layout
from ..core.recipe import Launch, Operand, Packed, storage_bytes
from ..runtime.device import Device
from ..runtime.replay import Binding, Replay
from ..runtime.tensor import upload
from ..runtime.visit import Visit
from .constants import Constant
from .ir import order_of
from .passes.placement import Place


@dataclass(eq=False)
class Held:
    """Memory that lasts for as long as a program holds this."""

    memory: Any
    nbytes: int


class Store:
    def __init__(self, device: Device) -> None:
        self.device = device
        #: Held while a run is enqueued. The queue runs in order, so the next run may then reuse every buffer.
        self.lock = threading.Lock()
        self.working: list[Held] = []
        #: It changes when a working buffer does, and programs then bind them again.
        self.generation = 0
        self._kept: WeakValueDictionary[Hashable, Held] = WeakValueDictionary()

    def kept(self, key: Hashable, make: Callable[[], Held]) -> Held:
        return self._kept.get(key) or self._kept.setdefault(key, make())

    def constant(self, constant: Constant, layout: Layout) -> Held:
        def make() -> Held:
            return Held(upload(_dense(constant, layout), self.device)._buffer, layout.nbytes)

        return self.kept((constant.key, order_of(layout)), make)

    def pack(self, packed: Packed, places: Mapping[str, Place]) -> Held:
        """Packs constants. The device does not keep them in their own order."""
        held = Held(self.device._backend.memory.allocate(packed.storage), storage_bytes(packed.storage))
        packer = Replay(
            [(packing(packed), lambda a: Binding(a.name if isinstance(a, Operand) else None))], self.device
        )
        packer.plug(None, held.memory)
        with Visit(self.device) as visit:
            sent = []
            for name in {a.name for a in packed.launch.arguments if isinstance(a, Operand)}:
                block, layout, _ = places[name]
                assert block.constant
                sent.append(visit.send(_dense(block.constant, layout)))
                packer.plug(name, sent[-1]._buffer)
            packer.run()
        return held

    def reserve(self, sizes: Sequence[int]) -> None:
        """Makes the working buffers at least this large."""
        with self.lock:
            for index, nbytes in enumerate(sizes):
                if index == len(self.working) or self.working[index].nbytes < nbytes:
                    self.generation += 1
                    self.working[index : index + 1] = [
                        Held(self.device._backend.memory.buffer(nbytes), nbytes)
                    ]


def packing(packed: Packed) -> Launch:
    """Its launch, with the parameter that it leaves out."""
    return replace(packed.launch, arguments=(packed, *packed.launch.arguments))


def _dense(constant: Constant, layout: Layout) -> Array:
    return np.ascontiguousarray(constant.make().transpose(order_of(layout)))
