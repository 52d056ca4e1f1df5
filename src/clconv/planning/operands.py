"""Seeded random arrays for any problem, with the layouts that it asks for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.element_types import is_float
from ..core.layout import Array, DType, Layout, Shape, round_up
from ..runtime.call import overlaps_itself
from ..runtime.device import Device, memory_of
from ..runtime.tensor import Tensor, copy_into, reinterpret, upload
from ..runtime.trial import POISON, placement

#: A large array repeats values, about this many for each of its axes, so that the host's copy stays small.
_DISTINCT_VALUES = 2**16


class Operands(NamedTuple):
    """The same arrays, by name, on the host and on the device."""

    host: dict[str, Array]
    device: dict[str, Tensor]


def random_operands(layouts: Mapping[str, Layout], device: Device) -> Operands:
    """Every operand but the output. Floats are normal; one called "weight" is scaled to keep sums near 1."""
    rng, operands = np.random.default_rng(0), Operands({}, {})
    for name, layout in layouts.items():
        if name != "output":
            scale = math.prod(layout.shape[1:]) ** -0.5 if name == "weight" else 1.0
            operands.host[name], operands.device[name] = _random(layout, scale, device, rng)
    return operands


def within_poison(layout: Layout, device: Device, byte: int = POISON) -> Tensor:
    """A tensor in a new buffer, every byte of which is `byte`: elements, gaps and margins."""
    offset, length = placement(layout)
    memory, nbytes = memory_of(device), round_up(length * layout.dtype.itemsize, 16)
    buffer = memory.buffer(nbytes)
    memory.fill(buffer, nbytes, byte)
    return Tensor(device, buffer, layout, offset)


def _random(layout: Layout, scale: float, device: Device, rng: "np.random.Generator") -> tuple[Array, Tensor]:
    drawn = Layout(layout.shape, _drawing_strides(layout, rng), layout.dtype, layout.dtype.itemsize)
    (low, high), itemsize = drawn.extent, layout.dtype.itemsize
    values = _values(high - low, layout.dtype, scale, rng)
    strides = [stride * itemsize for stride in drawn.strides]
    host: Array = np.ndarray(layout.shape, layout.dtype, values.view(np.uint8).data, -low * itemsize, strides)

    tensor = within_poison(layout, device)
    shape = _unbroadcast(layout)
    origin = reinterpret(upload(values, device), drawn._replace(shape=shape), -low)
    copy_into(reinterpret(tensor, layout._replace(shape=shape)), origin)
    return host, tensor


def _drawing_strides(layout: Layout, rng: "np.random.Generator") -> Shape:
    """Strides that view a short array of random values as the whole shape: dense inside, and overlapping outside."""
    if overlaps_itself(_unbroadcast(layout), layout.strides, 1):  # aliased elements must have equal values
        return layout.strides
    strides, span = [0] * len(layout.shape), 1
    for axis in reversed(layout.order):
        length = layout.shape[axis]
        if layout.strides[axis] and length > 1:
            widest = max(_DISTINCT_VALUES // length, 64)
            is_dense = span == 1 or span * length <= _DISTINCT_VALUES
            strides[axis] = span if is_dense else int(rng.integers(widest // 2, widest)) | 1
            span *= length
    return tuple(strides)


def _unbroadcast(layout: Layout) -> Shape:
    return tuple(n if stride else min(n, 1) for n, stride in zip(layout.shape, layout.strides, strict=True))


def _values(count: int, dtype: DType, scale: float, rng: "np.random.Generator") -> Array:
    if is_float(dtype):
        return (rng.standard_normal(count, np.float64 if dtype.itemsize == 8 else np.float32) * scale).astype(
            dtype
        )
    if dtype.kind == "b":
        return rng.integers(0, 2, count).astype(dtype)
    # Wider integers would not all survive the float64 reference.
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**20)), min(limits.max, 2**20), count, dtype, endpoint=True)
