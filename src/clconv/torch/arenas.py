"""Lays many arrays out in few buffers, so that they share an allocation, a transfer or a launch."""

import math
from collections.abc import Sequence
from typing import Any

from ..core.layout import Layout, round_up
from ..runtime.device import Device, capabilities_of, memory_of
from ..runtime.tensor import Tensor

_ALIGNMENT = 256


class Arenas:
    """Places arrays of these sizes one after another, and starts a new buffer when one is full."""

    def __init__(self, sizes: Sequence[int], device: Device, limit: float = math.inf) -> None:
        self._device, limit = device, min(limit, capabilities_of(device).max_buffer // 2)
        #: The bytes of each buffer.
        self.sizes: list[int] = []
        #: For each array, the index of its buffer and its first byte there.
        self.places: list[tuple[int, int]] = []
        for nbytes in sizes:
            if not self.sizes or self.sizes[-1] + nbytes > limit:
                self.sizes.append(0)
            self.places.append((len(self.sizes) - 1, self.sizes[-1]))
            self.sizes[-1] += round_up(max(nbytes, 1), _ALIGNMENT)

    def allocate(self) -> list[tuple[Any, int]]:
        """For each array, a new buffer and its first byte there."""
        buffers = list(map(memory_of(self._device).buffer, self.sizes))
        return [(buffers[index], start) for index, start in self.places]

    def tensors(self, layouts: Sequence[Layout]) -> list[Tensor]:
        """Allocates the arrays, which have these dense layouts."""
        return [
            Tensor(self._device, buffer, layout, start // layout.dtype.itemsize)
            for layout, (buffer, start) in zip(layouts, self.allocate(), strict=True)
        ]
