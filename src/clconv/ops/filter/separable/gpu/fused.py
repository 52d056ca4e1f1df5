"""Both passes in one GPU kernel, with the intermediate rows in local memory. See fused.cl."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .....core import source
from .....core.architectures import UNKNOWN_GPU
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, ints
from ....common.registers import planned_registers, register_file
from ..problem import PlaneProblem
from . import columns, costs

#: With more local memory, occupancy is too low for work-groups to hide each other's barriers.
_MAX_LOCAL_BYTES = 48 * 1024
#: How many distinct kernels are offered to the tuner.
_KERNELS = 8
#: A band gets one step for about this many elements for each compute unit, so small images still fill the device.
_ELEMENTS_FOR_A_STEP = 2**14


class FusedTile(NamedTuple):
    threads: int
    #: A work-item's share of the vertical pass, in rows and in 32-bit words of a row.
    rows: int
    words: int
    #: Its share of the horizontal pass, in elements.
    run: int
    #: The steps in a group's band.
    steps: int


class Fused(Algorithm[PlaneProblem, FusedTile]):
    name = "fused"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        found = columns.refusal(problem, device, columns.RADII[-1])
        return found or (None if any(_fitting(problem, device)) else "needs larger groups for this radius")

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[FusedTile]]:
        def estimated(tile: FusedTile) -> Candidate[FusedTile]:
            return Candidate(tile, costs.seconds(problem, device, _counts(problem, device, tile)))

        def cheapest(tiles: Iterable[FusedTile]) -> list[Candidate[FusedTile]]:
            return sorted(map(estimated, tiles), key=lambda candidate: candidate.seconds)

        # The steps are not compiled in, so each kernel is tried with several.
        steps = min(max(problem.input.size // (device.cores * _ELEMENTS_FOR_A_STEP), 1), 4)
        for kernel, _ in cheapest(tile._replace(steps=steps) for tile in _fitting(problem, device))[
            :_KERNELS
        ]:
            yield from cheapest(kernel._replace(steps=count) for count in (1, 2, 4, 8, 16))[:3]

    def period(self, problem: PlaneProblem, parameters: FusedTile, axis: int) -> int | None:
        return {0: 1, 1: parameters.rows}.get(axis)

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: FusedTile) -> Recipe:
        tile = parameters
        front = source.defines(
            ROWS=tile.rows,
            WORDS=tile.words,
            RUN=tile.run,
            HALO=_halo(problem, tile),
            SPAN=_span(problem, tile),
        )
        front += columns.register_limit(device, tile.threads, _registers(problem, tile))
        front += register_file(device, _planned_registers(problem, device, tile))
        return columns.recipe(
            "fused",
            problem,
            device,
            front,
            _groups(problem, tile),
            tile.threads,
            *ints(tile.rows * tile.steps),
        )


def _elements(problem: PlaneProblem, tile: FusedTile) -> int:
    return tile.words * 4 // problem.input.dtype.itemsize


def _halo(problem: PlaneProblem, tile: FusedTile) -> int:
    return round_up(columns.radii(problem).x * problem.channels, max(_elements(problem, tile), 4))


def _span(problem: PlaneProblem, tile: FusedTile) -> int:
    return (tile.threads * _elements(problem, tile) - 2 * _halo(problem, tile)) // tile.run * tile.run


def _groups(problem: PlaneProblem, tile: FusedTile) -> int:
    planes, height, _, _ = problem.input.shape
    return planes * ceil_div(height, tile.rows * tile.steps) * ceil_div(problem.line, _span(problem, tile))


def _local_bytes(problem: PlaneProblem, tile: FusedTile) -> int:
    padding = 4 * (tile.run > 4)
    return tile.threads * tile.rows * _elements(problem, tile) * 4 * (tile.run + padding) // tile.run


def _registers(problem: PlaneProblem, tile: FusedTile) -> int:
    """Roughly, for each work-item. Packed elements need room to be unpacked in."""
    accumulators = tile.rows * _elements(problem, tile) * (1 if problem.input.dtype.itemsize == 4 else 2)
    return (tile.rows + 2 * columns.radii(problem).y) * tile.words + max(accumulators, 2 * tile.run) + 32


def _planned_registers(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> int:
    """A compiler that hoists loads may unpack all the rows of a step at once, or read a run's whole halo."""
    usual, rows = _registers(problem, tile), tile.rows + 2 * columns.radii(problem).y
    early = max(rows * _elements(problem, tile), 2 * _halo(problem, tile))
    # Where a word holds parts of two pixels, the borders are patched in a loop that keeps an address for each word.
    is_patched = problem.channels * problem.input.dtype.itemsize % 4 and not device.architecture.is_fitted
    patching = 5 * rows * tile.words // 2 if is_patched else 0
    return planned_registers(device, usual + patching, hoisted=usual + early)


def _fitting(problem: PlaneProblem, device: Capabilities) -> Iterator[FusedTile]:
    shapes = itertools.product((128, 256, 64), (8, 16, 4), (1, 2, 4), (8, 16, 4))
    return (tile for shape in shapes if _fits(problem, device, tile := FusedTile(*shape, steps=1)))


def _fits(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> bool:
    # Where registers are few, a tile that spills is still offered: the cost model ranks it last.
    most_registers = max(device.architecture.item_registers, UNKNOWN_GPU.item_registers)
    return (
        tile.threads <= device.max_group
        and _local_bytes(problem, tile) <= min(device.usable_local_bytes, _MAX_LOCAL_BYTES)
        and _elements(problem, tile) <= tile.run <= tile.rows * _elements(problem, tile) <= 64
        and _registers(problem, tile) <= most_registers
        and _span(problem, tile) > 0
    )


def _counts(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> costs.StreamCounts:
    (y_radius, x_radius), elements, span = (
        columns.radii(problem),
        _elements(problem, tile),
        _span(problem, tile),
    )
    accumulators, loaded, is_box = tile.rows * elements, tile.rows + 2 * y_radius, columns.adds(problem)
    loading, storing = costs.piecemeal(problem)
    unpacking = 0 if problem.input.dtype.itemsize == 4 else 1 + is_box
    down: float = loaded * elements + 2 * accumulators if is_box else accumulators * (2 * y_radius + 1)
    down += loaded * (tile.words + elements * unpacking) + 3 * tile.rows + accumulators * (1 + loading) + 40
    # Reading a word of local memory takes the time of several instructions, which may be the bound.
    reads = tile.run + 2 * x_radius * problem.channels
    across: float = max(reads + 2 * tile.run if is_box else tile.run * (2 * x_radius + 1), 3 * reads)
    # Neighbouring work-items store a run apart, so long runs are poorly coalesced.
    apart = max(tile.run * problem.output.dtype.itemsize / 32 - 1, 0)
    across += tile.run * (1 + storing * tile.run / 16 + 6 * problem.output.dtype.itemsize * apart) + 50
    across *= tile.rows * span / tile.run / tile.threads
    steps = min(tile.steps, ceil_div(problem.input.shape[1], tile.rows))
    return costs.StreamCounts(
        groups=_groups(problem, tile),
        threads=tile.threads,
        registers=_planned_registers(problem, device, tile),
        instructions=steps * (down + across) + 2 * y_radius * (3 + elements * loading) + 150,
        steps=steps,
        reads=(1 + 2 * y_radius / (tile.rows * steps)) * tile.threads * elements / span,
        local_bytes=_local_bytes(problem, tile),
    )
