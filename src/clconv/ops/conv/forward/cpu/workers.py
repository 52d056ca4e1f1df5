"""What every CPU convolution shares: the source and the arguments of `workers.cl`."""

import re

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import round_up
from .....core.recipe import Argument, Launch, Recipe, Scratch, Table, longs
from ...params import kernel_params
from ...problem import ConvProblem

#: Bytes between things that different cores write, against false sharing. Processors fetch lines of 64 in pairs.
_APART = 128
#: About 3 µs of work, and what a core reads or writes of the shared cache.
_CYCLES_PER_WORKER, _BYTES_PER_CYCLE = 8192, 8
#: Sums of more terms than this are added in blocks.
LONGEST_PLAIN_SUM = 16384


def refusal_of(device: Capabilities) -> str | None:
    return None if device.kind == "cpu" else "is for CPUs"


def acc_bytes(problem: ConvProblem) -> int:
    return accumulator_type(problem.dtype).itemsize


def lanes_of(problem: ConvProblem, device: Capabilities) -> int:
    """The accumulators in one vector register."""
    return device.vector_width * 4 // acc_bytes(problem)


def has_short_epilogue(problem: ConvProblem) -> bool:
    """Whether the epilogue is short enough to unroll for each accumulator without a long compilation."""
    calls_function = re.search(r"\w\(", problem.activation.expression.replace("REAL(", "("))
    is_scattered = any(z and z.strides[1] != 1 for z in (problem.output, problem.residual))
    return not calls_function and not is_scattered


def count_stores(problem: ConvProblem, device: Capabilities, channels: int) -> dict[str, float]:
    """The events of storing the whole output in runs of so many channels."""
    whole, rest = (
        divmod(channels, lanes_of(problem, device)) if problem.output.strides[1] == 1 else (0, channels)
    )
    runs = problem.output.size / channels
    return {"store": runs * (whole + (rest > 0)), "scalar_store": runs * rest}


def useful_workers(problem: ConvProblem, device: Capabilities) -> int:
    """The cores that the layer can keep busy for longer than it takes to bring them in."""
    cycles = problem.multiply_adds / lanes_of(problem, device) + problem.least_bytes / _BYTES_PER_CYCLE
    return max(1, min(device.compute_units, int(cycles / _CYCLES_PER_WORKER)))


def worker_recipe(
    problem: ConvProblem, device: Capabilities, text: str, tasks: int, slab_size: int, *arguments: Argument
) -> Recipe:
    """`text` includes workers.cl, and defines `conv(CONV_PARAMETERS, WORKER_PARAMETERS, arguments...)`.

    A slab holds `slab_size` values of acc_t.
    """
    common, workers = kernel_params(problem, device), min(useful_workers(problem, device), tasks)
    slab_bytes = round_up(slab_size * acc_bytes(problem), _APART)
    slabs = Scratch("slabs", workers * slab_bytes) if slab_size else Table(b"")
    shared = (
        Table(bytes((workers + 1) * _APART)),
        slabs,
        *longs(slab_bytes // acc_bytes(problem)),
        np.uint32(tasks),
    )
    constants = source.defines(
        LANES=lanes_of(problem, device),
        COUNTER_PITCH=_APART // 4,
        EPILOGUE_IS_SHORT=has_short_epilogue(problem),
    )
    text = common.source + constants + text
    return Recipe((Launch(text, "conv", (*common.arguments, *shared, *arguments), (workers,), (1,)),))
