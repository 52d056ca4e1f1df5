"""What the front ends share in setting up a model: its options, and how its inputs lie in memory."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..core.element_types import FLOAT16, FLOAT32, STORAGE_ONLY, dtype_named
from ..core.errors import ArgumentError
from ..core.layout import Array, DType, Shape, channels_last
from ..core.precision import precision_named
from ..runtime.device import Device, DeviceSpec
from ..runtime.device import device as find_device
from ..runtime.tensor import Tensor
from . import ProgramCache


class _Fields(NamedTuple):
    device: Device
    #: The type in which a float32 model runs.
    dtype: DType
    allows_tf32: bool
    is_exact: bool


class Options(_Fields):
    """A model's `device=`, `dtype=` and `precision=`. Unlike a program cache, they can be pickled."""

    __slots__ = ()

    def __new__(cls, device: Device, dtype: DType | bool, allows_tf32: bool, is_exact: bool = False) -> Self:
        """Unpickling calls this. The first release's pickles lack `is_exact`, and hold True for float16."""
        if isinstance(dtype, bool):
            dtype = FLOAT16 if dtype else FLOAT32
        return super().__new__(cls, device, dtype, allows_tf32, is_exact)

    @classmethod
    def checked(cls, device: DeviceSpec = None, dtype: Any = None, precision: Any = "highest") -> "Options":
        try:
            wanted = FLOAT32 if dtype is None else dtype_named(dtype)
        except (TypeError, ValueError, SyntaxError):
            wanted = np.dtype(object)
        if wanted != FLOAT32 and not (wanted in STORAGE_ONLY and wanted.isnative):
            raise ArgumentError(f"dtype must be 'float32', 'float16' or 'bfloat16', not {dtype!r}")
        allowed = precision_named(precision)
        return cls(find_device(device), wanted, *allowed)

    def program_cache(self) -> ProgramCache:
        return ProgramCache(
            self.device, dtype=self.dtype, allows_tf32=self.allows_tf32, is_exact=self.is_exact
        )


def memory_order(array: Tensor | Array) -> Shape | None:
    """Channels last for arrays that lie so, since a graph reads them without a copy. None is C order."""
    if not 3 <= array.ndim <= 5 or array.shape[1] == 1:
        return None
    is_last = array.strides[1] == array.dtype.itemsize != array.strides[-1]
    return channels_last(array.ndim) if is_last else None
