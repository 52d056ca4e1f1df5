"""What the front ends share in setting up a model: its options, and how its inputs lie in memory."""

from typing import Any, NamedTuple

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import CHANNELS_LAST, Array, Shape
from ..core.precision import precision_named
from ..core.source import FLOAT16, FLOAT32
from ..runtime.device import Device, DeviceSpec
from ..runtime.device import device as find_device
from ..runtime.tensor import Tensor
from . import Workspace


class Options(NamedTuple):
    """A model's `device=`, `dtype=` and `precision=`. Unlike a workspace, they can be pickled."""

    device: Device
    half: bool
    allows_tf32: bool
    #: It has a default, since older pickles end before it.
    is_exact: bool = False

    @classmethod
    def checked(cls, device: DeviceSpec = None, dtype: Any = None, precision: Any = "highest") -> "Options":
        try:
            wanted = FLOAT32 if dtype is None else np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            wanted = np.dtype(object)
        if wanted not in (FLOAT16, FLOAT32):
            raise ArgumentError(f"dtype must be 'float32' or 'float16', not {dtype!r}")
        allowed = precision_named(precision)
        return cls(find_device(device), wanted == FLOAT16, *allowed)

    def workspace(self) -> Workspace:
        return Workspace(self.device, half=self.half, allows_tf32=self.allows_tf32, is_exact=self.is_exact)


def memory_order(array: Tensor | Array) -> Shape | None:
    """Channels last for images that lie so, since a graph reads them without a copy. None is C order."""
    if array.ndim != 4 or array.shape[1] == 1:
        return None
    return CHANNELS_LAST if array.strides[1] == array.dtype.itemsize != array.strides[3] else None
