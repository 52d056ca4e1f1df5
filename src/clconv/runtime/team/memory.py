"""Buffers whose addresses are known, so that the team and the host reach them without the driver."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.layout import Array
from ..drivers import cl
from ..memory import Memory
from ..transfer import Transfers
from .team import Team


class AddressedMemory(Memory):
    def __init__(self, queue: Any, team: Team) -> None:
        super().__init__(queue)
        self._team = team
        #: The address of each of the pool's blocks, by its handle.
        self._addresses: dict[int, int] = {}
        #: A reference to each of them, so that no other buffer can get the handle while its address is listed.
        self._retained: dict[int, Any] = {}

    def address_of(self, buffer: Any) -> int:
        if address := self._addresses.get(buffer.int_ptr):
            return address
        span = getattr(buffer, "hostbuf", None)
        return ctypes.addressof(span) if isinstance(span, ctypes.Array) else self._team.address_of(buffer)

    def holding(self, data: bytes) -> Any:
        """A block of the pool, since finding a new buffer's address takes a launch."""
        block = self.buffer(len(data))
        self._queue.finish()
        ctypes.memmove(self.address_of(block), data, len(data))
        return block

    def _claim(self, block: Any) -> None:
        super()._claim(block)
        handle = block.int_ptr
        if handle not in self._addresses:
            self._retained[handle] = cl.Buffer.from_int_ptr(handle)
            self._addresses[handle] = self._team.address_of(block)

    def _free_idle(self) -> None:
        super()._free_idle()
        self._queue.finish()  # a queued command holds references too
        for handle, buffer in list(self._retained.items()):
            if buffer.reference_count == 1:
                self._addresses.pop(handle, None)
                self._retained.pop(handle, None)


class DirectTransfers(Transfers):
    """Copies on the calling thread. A copy through the queue would wake all of PoCL's threads."""

    def __init__(self, queue: Any, memory: AddressedMemory) -> None:
        super().__init__(queue)
        self._address_of = memory.address_of

    def upload(self, buffer: Any, data: Array, offset: int = 0) -> None:
        self._queue.finish()
        ctypes.memmove(self._address_of(buffer) + offset, data.ctypes.data, data.nbytes)

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        self._queue.finish()
        fill(np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(self._address_of(buffer))))

    def download(self, data: Array, buffer: Any, offset: int) -> None:
        self._queue.finish()
        ctypes.memmove(data.ctypes.data, self._address_of(buffer) + offset, data.nbytes)
