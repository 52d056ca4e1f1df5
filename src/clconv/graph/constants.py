"""Values that are known while a graph is built, with keys by which graphs share their copies on the device."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core.errors import OutOfMemoryError
from ..core.layout import Array, DType, Shape

#: Up to this many elements, a constant is evaluated at once, and its contents are its key.
_SMALL = 4096
#: Lazy constants are evaluated by recursion, so a chain longer than this is evaluated at once.
_DEEPEST = 16
#: A limit on one constant, since a tiny model file can ask for a constant of any size.
_MOST_BYTES = 2**32


class _AddressKey:
    """A key that identifies a large array by its address. It keeps the array alive, so the address is not reused."""

    def __init__(self, array: Array) -> None:
        self._array, self._place = array, (array.ctypes.data, array.shape, array.strides, array.dtype)

    def __hash__(self) -> int:
        return hash(self._place)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _AddressKey) and self._place == other._place


class Constant:
    """An array that is known when the graph is built. Equal keys mean equal contents.

    A large one is lazy: `make` evaluates it only if it is needed, which it seldom is once the device holds a copy.
    """

    def __init__(
        self, shape: Shape, dtype: DType, key: Hashable, make: Callable[[], Array], depth: int = 0
    ) -> None:
        self.shape, self.dtype, self.key, self.make, self._depth = shape, dtype, key, make, depth

    @cached_property
    def array(self) -> Array:
        return self.make()

    @classmethod
    def of(cls, array: Array) -> "Constant":
        key = (array.shape, array.dtype, array.tobytes()) if array.size <= _SMALL else _AddressKey(array)
        return cls(array.shape, array.dtype, key, lambda: array)

    @classmethod
    def derived(
        cls,
        how: Hashable,
        function: Callable[..., Any],
        parts: Sequence["Constant"],
        shape: Shape,
        dtype: DType,
    ) -> "Constant":
        """The constant that `function` makes of the parts' arrays. `how` identifies the function in the key."""

        def make() -> Array:
            if math.prod(shape) * dtype.itemsize > _MOST_BYTES:
                raise OutOfMemoryError(f"a {dtype} constant of shape {shape} is beyond the limit of 4 GiB")
            with np.errstate(all="ignore"):
                return np.asarray(function(*(part.make() for part in parts))).astype(dtype, copy=False)

        # A sum and not a maximum: counting every path also bounds the work of evaluating it and of hashing its key.
        depth = 1 + sum(part._depth for part in parts)
        if math.prod(shape) <= _SMALL or depth > _DEEPEST:
            return cls.of(make())
        return cls(shape, dtype, (how, shape, dtype, *(part.key for part in parts)), make, depth)

    def astype(self, dtype: DType) -> "Constant":
        return self if dtype == self.dtype else self.derived("astype", np.asarray, [self], self.shape, dtype)
