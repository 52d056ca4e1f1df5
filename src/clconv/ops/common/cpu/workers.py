"""The constants and the arguments of `workers.cl`."""

from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.layout import DType, ceil_div, round_up
from ....core.recipe import Arguments, Scratch, Table, longs

#: Bytes between things that different cores write, against false sharing. Processors fetch lines of 64 in pairs.
_APART = 128
#: About 3 µs of work, and what a core reads or writes of the shared cache.
_CYCLES_PER_WORKER, _BYTES_PER_CYCLE = 8192, 8


def refusal_of(device: Capabilities) -> str | None:
    return None if device.kind == "cpu" else "is for CPUs"


def useful_workers(device: Capabilities, vector_products: float, nbytes: int) -> int:
    """The cores that so much work can keep busy for longer than it takes to bring them in."""
    cycles = vector_products + nbytes / _BYTES_PER_CYCLE
    return max(1, min(device.compute_units, int(cycles / _CYCLES_PER_WORKER)))


def busiest_share(tasks: int, workers: int) -> float:
    """The time that equal tasks take, in tasks. Workers never keep quite in step, which costs part of one more."""
    return ceil_div(tasks, workers) + (workers > 1) / 4


class Workers(NamedTuple):
    """The work-items of one launch. Each has a slab of `slab_size` accumulators for elements of `dtype`."""

    number: int
    tasks: int
    slab_size: int
    dtype: DType

    @property
    def arguments(self) -> Arguments:
        """The values for WORKER_PARAMETERS."""
        return *self.memory, np.uint32(self.tasks)

    @property
    def memory(self) -> Arguments:
        """The values for WORKER_MEMORY."""
        itemsize = accumulator_type(self.dtype).itemsize
        slab_bytes = round_up(self.slab_size * itemsize, _APART)
        slabs = Scratch("slabs", self.number * slab_bytes) if self.slab_size else Table(b"")
        counters = Table(bytes((self.number + 1) * _APART))
        return counters, slabs, *longs(slab_bytes // itemsize)


def worker_constants(lanes: int) -> str:
    return source.defines(LANES=lanes, COUNTER_PITCH=_APART // 4)
