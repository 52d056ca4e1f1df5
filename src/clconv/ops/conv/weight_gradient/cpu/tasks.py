"""What the CPU's kernels share: the source and the arguments of `tasks.cl`, and their cost model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.problem import Candidate, T
from .....core.recipe import Argument, Launch, Recipe, Scratch, Table, ints
from ...forward.cpu.boxes import Box, boxes_of, even_part, whole_output
from ...forward.cpu.stage import window_of
from ...forward.cpu.workers import acc_bytes, lanes_of, worker_recipe
from ...problem import ConvProblem
from ..formulation import Formulation

#: Cycles of one core: for a multiply-add of vectors, a staged vector, a staged value that no vector could take,
#: a weight's way to the output, and a launch.
MULTIPLY_ADD, COPY, SCALAR_COPY, DELIVERY, _LAUNCH = 0.53, 4.0, 1.5, 2.0, 40000
#: Cores seldom run at one pace, so the last task ends about this much of a task late.
_STRAGGLING = 0.2


class Registers(NamedTuple):
    """The block of accumulators that the innermost loop holds in registers."""

    columns: int
    vectors: int

    @property
    def multiply_add(self) -> float:
        """The cycles of each one. With few accumulators they wait for each other."""
        return MULTIPLY_ADD * max(1, 8 / (self.columns * self.vectors))


def registers_for(conv: ConvProblem, device: Capabilities, run: int) -> Registers:
    """The shape that wastes least on the output channels, and on a `run` of so many neighbouring inputs."""
    shapes = (
        ((6, 4), (8, 3), (12, 2), (12, 1)) if device.vector_registers >= 32 else ((6, 2), (4, 3), (12, 1))
    )
    vectors = ceil_div(conv.out_channels, lanes_of(conv, device))
    columns, vectors = min(shapes, key=lambda s: ceil_div(vectors, s[1]) * (s[1] + 0.2 * (s[1] == 1)))
    return Registers(even_part(run, columns), vectors)


def box_for(conv: ConvProblem, most_pixels: int) -> Box:
    """The shape that takes the fewest boxes. In a volume, the size of their windows counts too."""
    whole = whole_output(conv)

    def effort(box: Box) -> float:
        staged = box.images * window_of(conv, box).pixels if conv.rank == 3 else 0
        return box.count_in(whole) * (most_pixels + staged / 4)

    return min(boxes_of(whole, most_pixels, 1), key=effort)


def fetches_ahead(conv: ConvProblem, products: float) -> bool:
    """Whether `prefetch.cl` pays, given the `products` for each pixel and pair of channels.

    With more channels, they dwarf the wait for memory.
    """
    narrowest = min(conv.in_channels, conv.out_channels)
    return conv.groups == 1 and (narrowest < 64 or narrowest * products < 400)


def split_seconds(cycles: float, per_split: float, parts: int, split_k: int, device: Capabilities) -> float:
    """`cycles` is the work on all pixels, and `per_split` what each split adds."""
    tasks, cores = parts * split_k, device.compute_units
    waves = ceil_div(tasks, cores) + _STRAGGLING * (cores > 1)
    reduction = _LAUNCH + per_split / cores if split_k > 1 else 0
    return (_LAUNCH + (cycles + split_k * per_split) / tasks * waves + reduction) / device.clock_hz


def useful_splits(parts: int, boxes: int, longest: int, device: Capabilities) -> list[int]:
    """The values of `split_k` that give each core a few tasks, and no task more than `longest` boxes."""
    wanted = {1, *(ceil_div(n * device.compute_units, parts) for n in (1, 2, 4, 8))}
    return sorted({min(boxes, max(split_k, ceil_div(boxes, longest))) for split_k in wanted})


def best_few(candidates: Iterable[Candidate[T]]) -> list[Candidate[T]]:
    return sorted(set(candidates), key=lambda candidate: (candidate.seconds, candidate.parameters))[:6]


def task_recipe(
    form: Formulation, device: Capabilities, text: str, *arguments: Argument, parts: int, split_k: int, box: Box,
    boxes: int, slab: int, across_groups: bool = False,
) -> Recipe:  # fmt: skip
    """`text` defines `conv(TASK_PARAMETERS, arguments...)`. With `across_groups` a vector holds one channel of each."""
    conv, lanes = form.conv, lanes_of(form.conv, device)
    vectors = (
        ceil_div(conv.groups, lanes) if across_groups else conv.groups * ceil_div(conv.out_channels, lanes)
    )
    nbytes = split_k * vectors * conv.gemm_k * lanes * acc_bytes(conv)
    shared = *form.arguments, Scratch("partials", nbytes) if split_k > 1 else Table(b""), np.uint32(split_k)
    text = form.source + source.defines(ACROSS_GROUPS=across_groups) + text
    cut = *ints(*box), np.uint32(boxes)
    launches = worker_recipe(conv, device, text, parts * split_k, slab, *shared, *cut, *arguments).launches
    if split_k > 1:
        launches += (Launch(launches[0].source, "reduce_split_k", shared, (vectors,), (1,)),)
    return Recipe(tuple(map(form.wired, launches)))
