"""The fixed host arrays through which a small program on a CPU takes its inputs and gives its outputs.

Borrowing an array makes a buffer and sets the kernels' arguments, and a copy through the queue wakes the driver's
threads. For a few kilobytes, NumPy's copy into an array that is already bound is much cheaper than either.
"""

from collections.abc import Sequence

from ..core.layout import Array, Layout
from ..runtime.device import Device, works_in_host_arrays
from ..runtime.tensor import Tensor, host_empty
from ..runtime.transfer_scope import TransferScope
from .ir import order_of

#: Of all inputs and outputs together.
_MOST_BYTES = 2**18


class Staging:
    def __init__(self, inputs: Sequence[Layout], outputs: Sequence[Layout], device: Device) -> None:
        arrays = [host_empty(layout.shape, layout.dtype, order_of(layout)) for layout in (*inputs, *outputs)]
        for array in arrays:
            array[...] = 0
        self.inputs, self.outputs = arrays[: len(inputs)], arrays[len(inputs) :]
        scope = TransferScope(device)
        #: Over those arrays.
        self.tensors = [scope.send(array, array.dtype) for array in arrays]

    def takes(self, inputs: Sequence[Tensor | Array]) -> bool:
        return len(inputs) == len(self.inputs) and all(
            type(x) is type(staged) and x.shape == staged.shape
            for x, staged in zip(inputs, self.inputs, strict=True)
        )


def can_stage(layouts: Sequence[Layout], device: Device) -> bool:
    sizes = [layout.nbytes for layout in layouts]
    return works_in_host_arrays(device) and all(sizes) and sum(sizes) <= _MOST_BYTES
