"""The device memory that the programs of one model share: constants, packed weights and working buffers."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..core.layout import Layout
from ..runtime.device import Device
from ..runtime.tensor import upload
from .constants import Constant
from .ir import order_of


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
            ordered = np.ascontiguousarray(constant.make().transpose(order_of(layout)))
            return Held(upload(ordered, self.device)._buffer, layout.nbytes)

        return self.kept((constant.key, order_of(layout)), make)

    def reserve(self, sizes: Sequence[int]) -> None:
        """Makes the working buffers at least this large."""
        with self.lock:
            for index, nbytes in enumerate(sizes):
                if index == len(self.working) or self.working[index].nbytes < nbytes:
                    self.generation += 1
                    self.working[index : index + 1] = [
                        Held(self.device._backend.memory.buffer(nbytes), nbytes)
                    ]
