"""Where rows of resident tensors lie in the device's buffers, as the tables that multi-tensor kernels read."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter, is_
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Layout
from ..runtime.device import Device
from ..runtime.tensor import Tensor
from .device_tensor import DeviceTensor
from .element_types import numpy_type
from .forms import note_form

#: Each row has the operands of one application of a formula.
Rows = Sequence[Sequence[DeviceTensor]]

_STATE = attrgetter("_form", "_residence.start", "_residence.on_device", "_residence.loan")
_BUFFER = attrgetter("_residence.buffer")


class Batch(NamedTuple):
    """The rows that one launch takes: those of one type, with each column in one buffer."""

    device: Device
    #: That of one element.
    layout: Layout
    #: Each row's length, and its offsets from `origins`.
    table: Array
    #: The offsets of the first row's tensors in their buffers.
    origins: list[int]
    indices: list[int]

    def operands(self, rows: Rows) -> dict[str, Tensor]:
        return {
            f"x{column}": Tensor(self.device, x._residence.buffer, self.layout, self.origins[column])
            for column, x in enumerate(rows[self.indices[0]])
        }


class Placement:
    """The batches of some rows. It holds no memory, and so may be kept for other rows that lie in the same way.

    Making one brings the rows to the device.
    """

    def __init__(self, rows: Rows) -> None:
        tensors = list(chain.from_iterable(rows))
        for residence in [x._residence for x in tensors if not x._residence.on_device]:
            residence.before_read()
        self._width = width = len(rows[0]) if rows else 1
        self._states = [(x._form or note_form(x), x._residence.start, True, None) for x in tensors]
        forms: list[Any] = [form for form, *_ in self._states[::width]]
        buffers, groups = list(map(id, map(_BUFFER, tensors))), defaultdict[Any, list[int]](list)
        for index, form in enumerate(forms):
            groups[form.kind[0], *buffers[index * width : (index + 1) * width]].append(index)
        entries = np.empty((len(rows), 1 + width), np.int64)
        entries[:, 0] = [form.length for form in forms]
        entries[:, 1:] = np.reshape([start + form.start for form, start, *_ in self._states], (-1, width))
        self.batches: list[Batch] = []
        for (dtype, *_), indices in groups.items():
            table = entries[indices]
            table[:, 1:] //= dtype.itemsize
            origins = table[0, 1:].tolist()
            table[:, 1:] -= origins
            device = rows[indices[0]][0]._residence.device
            self.batches.append(Batch(device, Layout((), (), numpy_type(dtype)), table, origins, indices))

    def fits(self, rows: Sequence[Sequence[object]]) -> bool:
        """Whether these are resident tensors that lie in the same way, and that kernels may write as they are.

        An optimiser asks this of hundreds of tensors on each step, so no loop here is Python's own.
        """
        tensors = list(chain.from_iterable(rows))
        try:
            if len(rows) * self._width != len(tensors) or list(map(_STATE, tensors)) != self._states:
                return False
        except AttributeError:  # one is plain, or missing
            return False
        buffers = list(map(_BUFFER, tensors))
        return all(map(is_, buffers, map(buffers.__getitem__, self._leaders)))

    @cached_property
    def _leaders(self) -> list[int]:
        """For each tensor, the place of the one in its column and in its batch's first row."""
        first_rows = {index: batch.indices[0] for batch in self.batches for index in batch.indices}
        return [
            first_rows[row] * self._width + column
            for row in sorted(first_rows)
            for column in range(self._width)
        ]
