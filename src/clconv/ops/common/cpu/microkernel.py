"""The register blocks of `microkernel.cl`, and the orders of `packing.cl`."""

from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.layout import DType, Layout

#: `packing.cl` transposes blocks of this many lanes.
_QUAD = 4
#: (rows, vectors) by the registers that they need, with the usual best first.
_BLOCKS = {32: ((6, 4), (8, 3), (12, 2)), 16: ((6, 2), (4, 3)), 8: ((6, 1),)}
#: Two multiply-adds start in each cycle and take four, so fewer accumulators than this leave the processor waiting.
_LEAST_ACCUMULATORS = 9


class RegisterBlock(NamedTuple):
    """The accumulators in registers are `rows` by `vectors`."""

    rows: int
    vectors: int

    @property
    def source(self) -> str:
        return source.defines(ROWS=self.rows, VECTORS=self.vectors)

    def step_cycles(self, vectors: int) -> float:
        """The cycles of one step along K, over that many vectors. Those short of a whole panel go one at a time."""
        panels, rest = divmod(vectors, self.vectors)
        whole = max(self.rows * self.vectors, _LEAST_ACCUMULATORS)
        return (panels * whole + rest * max(self.rows + 1, _LEAST_ACCUMULATORS)) / 2


def lanes_of(dtype: DType, device: Capabilities) -> int:
    """The accumulators in one vector, which takes two registers where one would hold less than a quad."""
    return max(_QUAD, device.vector_width * 4 // accumulator_type(dtype).itemsize)


def register_blocks(dtype: DType, device: Capabilities) -> list[RegisterBlock]:
    vector_bytes = lanes_of(dtype, device) * accumulator_type(dtype).itemsize
    vectors = device.vector_registers * device.vector_width * 4 // vector_bytes
    needed = max((registers for registers in _BLOCKS if registers <= vectors), default=min(_BLOCKS))
    return [RegisterBlock(*block) for block in _BLOCKS[needed]]


def order_of(matrices: Layout, axis: int) -> str:
    """The `order` of `packing.cl`, for packed lines that run along `axis`, which is -1 or -2."""
    step, line_step = matrices.strides[axis], matrices.strides[-3 - axis]
    if line_step == 1 and step == 1:  # one of the two axes has a length of one
        return "TRANSPOSED" if matrices.shape[axis] == 1 else "CONTIGUOUS"
    return {0: "BROADCAST", 1: "CONTIGUOUS"}.get(step, "TRANSPOSED" if line_step == 1 else "STRIDED")
