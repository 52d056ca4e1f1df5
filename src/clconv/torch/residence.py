"""Memory that lives on a device, with a copy on the host that is kept coherent with it."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from ..core.layout import Array, Layout
from ..runtime.device import Device, memory_of
from ..runtime.tensor import Tensor, buffer_of, copy_into, download, offset_of, upload_into
from .arenas import Arenas
from .assertions import check_assertions

_BYTE = np.dtype(np.uint8)
#: A `Residence` refers to its host storage twice: by a tensor, and by the storage's Python object.
_OWN_REFERENCES = 2
#: Held while the two copies of a residence differ from what its flags say. A thread that reads could otherwise mark an
#: old download as current.
COHERENCE = threading.RLock()


class Loan:
    """While it lives, writes leave a residence's present device memory alone, since a backward pass will read it."""


class Residence:
    """The bytes behind a `DeviceTensor` and its views. At least one of the two copies is always current.

    The host's copy is an ordinary storage, so plain tensors and NumPy arrays can share it. Writes through those cannot
    be seen. So while any exists the residence is *aliased*: the device reads the host's copy anew for each use, and
    writes through to it.
    """

    __slots__ = (
        "_host", "_storage", "buffer", "device", "is_anchored", "loan", "nbytes", "on_device", "on_host", "origin",
        "owner", "start",
    )  # fmt: skip

    def __init__(self, device: Device, nbytes: int, buffer: Any = None, start: int = 0) -> None:
        """Bytes from `start` in a device's buffer."""
        self.device, self.nbytes, self.buffer, self.start = device, nbytes, buffer, start
        self.on_device, self.on_host = True, False
        #: Whether it should stay where it is, beside the others that an optimiser's launch updates.
        self.is_anchored = False
        #: A number that it shares with all that may overlap it, and its first byte in what they share.
        self.owner, self.origin = id(self), 0
        self._host: torch.Tensor | None = None
        self.loan: weakref.ref[Loan] | None = None

    @classmethod
    def over(cls, storage: torch.UntypedStorage, start: int, nbytes: int, device: Device) -> Self:
        """Part of a host storage. The device gets it when it is first used there."""
        residence = cls(device, nbytes)
        residence._hold(_tensor_in(storage, torch.uint8, start, (nbytes,), (1,)))
        residence.on_device, residence.on_host = False, True
        return residence

    @property
    def is_aliased(self) -> bool:
        return self._host is not None and torch._C._storage_Use_Count(self._storage._cdata) > _OWN_REFERENCES

    def host_view(self, like: torch.Tensor) -> torch.Tensor:
        """A plain tensor over the host's copy, with the geometry of `like`."""
        with COHERENCE:
            self._download()
            self.on_device = False
            offset = self.origin // like.element_size() + int(like.storage_offset())
            return _tensor_in(self._storage, like.dtype, offset, like.shape, like.stride())

    def before_read(self) -> None:
        """Makes the device's copy current."""
        with COHERENCE:
            if not self.on_device:
                if self.buffer is None or self._is_lent:
                    self.move(keeps_contents=False)
                upload_into(self._device_bytes(), self._host_bytes())
                self.on_device = not self.is_aliased

    def before_write(self) -> None:
        """Call this before a kernel writes in place, and `after_write` once that is enqueued. Hold `COHERENCE`."""
        if not self.on_device:
            self.before_read()
        if self.loan is not None:
            if self._is_lent:
                self.move()
            self.loan = None

    def after_write(self) -> None:
        self.on_host = False
        if not self.on_device and self.is_aliased:
            self._download()
        else:
            self.on_device = True

    def replace(self, tensor: Tensor) -> None:
        """Takes a dense tensor's memory as its new contents, with no copy."""
        self.buffer, self.start = buffer_of(tensor), offset_of(tensor) * tensor.dtype.itemsize
        self.loan = None
        self.after_write()

    def lend(self) -> Loan:
        if (loan := self.loan() if self.loan else None) is None:
            self.loan = weakref.ref(loan := Loan())
        return loan

    @property
    def _is_lent(self) -> bool:
        return self.loan is not None and self.loan() is not None

    def move(self, place: tuple[Any, int] | None = None, *, keeps_contents: bool = True) -> None:
        """To a buffer and a first byte there, or else to new memory."""
        earlier = self._device_bytes()
        self.buffer, self.start = place or (memory_of(self.device).buffer(self.nbytes), 0)
        self.loan = None
        if keeps_contents and buffer_of(earlier) is not None:
            copy_into(self._device_bytes(), earlier)

    def copy(self) -> "Residence":
        self.before_read()
        twin = Residence(self.device, self.nbytes, self.buffer, self.start)
        twin.move()
        return twin

    def _download(self) -> None:
        if not self.on_host:
            check_assertions(self.device)
            if self._host is None:
                with torch.inference_mode(False):
                    self._hold(torch.empty(self.nbytes, dtype=torch.uint8, device="cpu"))
            download(self._host_bytes(), self._device_bytes())
            self.on_host = True

    def _hold(self, host: torch.Tensor) -> None:
        self._storage: torch.UntypedStorage = host.untyped_storage()
        self._host, self.owner, self.origin = host, self._storage._cdata, int(host.storage_offset())

    def _host_bytes(self) -> Array:
        assert self._host is not None
        # `numpy()` would leave the storage unable to grow.
        return np.from_dlpack(self._host)

    def _device_bytes(self) -> Tensor:
        return Tensor(self.device, self.buffer, Layout((self.nbytes,), (1,), _BYTE, 1), self.start)


def allocate_together(residences: Sequence[Residence], device: Device) -> None:
    """Gives residences neighbouring device memory, so that one launch can update them all."""
    places = Arenas([residence.nbytes for residence in residences], device).allocate()
    with COHERENCE:
        for residence, place in zip(residences, places, strict=True):
            residence.move(place)
            residence.is_anchored = True


def _tensor_in(
    storage: torch.UntypedStorage,
    dtype: torch.dtype,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)
