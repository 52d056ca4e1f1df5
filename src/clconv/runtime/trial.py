"""Checks a plain recipe: runs it on small arrays of its own, and compares every element of its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.comparison import Expected, disagreement
from ..core.layout import FULL_ALIGNMENT, Array, Layout, round_up
from ..core.recipe import Recipe
from .device import Device
from .drivers import DriverErrors
from .plan import Plan

#: The byte that fills unwritten memory. An element made of it is NaN in every float type.
POISON = 0xFF
_MARGIN_BYTES = 1024


@dataclass
class _OnDevice:
    """A `TensorLike`. Tensors themselves are built on the copies that this module checks."""

    _buffer: Any
    _offset: int


def placement(layout: Layout) -> tuple[int, int]:
    """Where a checked array's first element lies between its margins, and how many elements its buffer has."""
    (low, high), itemsize = layout.extent, layout.dtype.itemsize
    margin = _MARGIN_BYTES // itemsize
    # Misalign it as far as the layout allows, to expose a kernel that assumes more alignment.
    offset = round_up(margin - low, margin) + layout.alignment % FULL_ALIGNMENT // itemsize
    return offset, offset + high + margin


class Trial:
    """A host array for each of a recipe's operands, amid poison. The caller fills the inputs in `arrays`."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        self._bytes = {
            name: np.full(placement(layout)[1] * layout.dtype.itemsize, POISON, np.uint8)
            for name, layout in layouts.items()
        }
        self.arrays = {name: _view(self._bytes[name], layout) for name, layout in layouts.items()}

    def fault(self, recipe: Recipe, device: Device, expected: Mapping[str, Expected]) -> str | None:
        """What is wrong with the results that `expected` names, or None."""
        backend, plan = device._backend, Plan(recipe, device)
        operands: dict[str, _OnDevice] = {}
        results = {name: np.empty_like(self._bytes[name]) for name in expected}
        with DriverErrors(device.name, "cannot finish its work"):
            for name, data in self._bytes.items():
                operands[name] = _OnDevice(
                    backend.memory.buffer(data.size), placement(self._layouts[name])[0]
                )
                backend.transfers.upload(operands[name]._buffer, data)
            plan.run(operands)
            for name, data in results.items():
                backend.transfers.download(data, operands[name]._buffer, 0)
        for name, data in results.items():
            found = _view(data, self._layouts[name])
            if fault := disagreement(found, expected[name]):
                return fault
            found.view(f"i{found.itemsize}")[...] = np.uint8(POISON).view(np.int8)
            if (data != POISON).any():
                return "wrote outside its output"
        return None


def _view(data: Array, layout: Layout) -> Array:
    itemsize = layout.dtype.itemsize
    strides = [stride * itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype, data.data, placement(layout)[0] * itemsize, strides)
