"""Both passes in one GPU kernel, which meet in local memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, ints
from ..problem import PlaneProblem
from . import columns, costs

#: With more, too few groups share a compute unit to hide each other's barrier.
_MAX_LOCAL_BYTES = 48 * 1024
_KERNELS = 8
#: About what a compute unit must have to do for each step of a band to pay.
_ELEMENTS_FOR_A_STEP = 2**14


class FusedTile(NamedTuple):
    threads: int
    #: A work-item's share of the first pass, in rows and in words of a row.
    rows: int
    words: int
    #: Its share of the second, in elements.
    run: int
    #: The steps in a group's band.
    steps: int


class Fused(Algorithm[PlaneProblem, FusedTile]):
    name = "fused"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        found = columns.refusal(problem, device, columns.RADII[-1])
        return found or (None if any(_fitting(problem, device)) else "needs larger groups for this radius")

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[FusedTile]]:
        def priced(tile: FusedTile) -> Candidate[FusedTile]:
            return Candidate(tile, costs.seconds(problem, device, _demand(problem, tile)))

        def cheapest(tiles: Iterable[FusedTile]) -> list[Candidate[FusedTile]]:
            return sorted(map(priced, tiles), key=lambda candidate: candidate.seconds)

        # The steps are not compiled in, so each kernel is tried with several.
        steps = min(max(problem.input.size // (device.compute_units * _ELEMENTS_FOR_A_STEP), 1), 4)
        for kernel, _ in cheapest(tile._replace(steps=steps) for tile in _fitting(problem, device))[
            :_KERNELS
        ]:
            yield from cheapest(kernel._replace(steps=count) for count in (1, 2, 4, 8, 16))[:3]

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
    sums = tile.rows * _elements(problem, tile) * (1 if problem.input.dtype.itemsize == 4 else 2)
    return (tile.rows + 2 * columns.radii(problem).y) * tile.words + max(sums, 2 * tile.run) + 32


def _fitting(problem: PlaneProblem, device: Capabilities) -> Iterator[FusedTile]:
    shapes = itertools.product((128, 256, 64), (8, 16, 4), (1, 2, 4), (8, 16, 4))
    return (tile for shape in shapes if _fits(problem, device, tile := FusedTile(*shape, steps=1)))


def _fits(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> bool:
    return (
        tile.threads <= device.max_group
        and _local_bytes(problem, tile) <= min(device.local_bytes, _MAX_LOCAL_BYTES)
        and _elements(problem, tile) <= tile.run <= tile.rows * _elements(problem, tile) <= 64
        and _registers(problem, tile) <= device.architecture.item_registers
        and _span(problem, tile) > 0
    )


def _demand(problem: PlaneProblem, tile: FusedTile) -> costs.StreamCounts:
    (y_radius, x_radius), elements, span = (
        columns.radii(problem),
        _elements(problem, tile),
        _span(problem, tile),
    )
    sums, loaded, is_box = tile.rows * elements, tile.rows + 2 * y_radius, columns.adds(problem)
    loading, storing = costs.piecemeal(problem)
    unpacking = 0 if problem.input.dtype.itemsize == 4 else 1 + is_box
    down: float = loaded * elements + 2 * sums if is_box else sums * (2 * y_radius + 1)
    down += loaded * (tile.words + elements * unpacking) + 3 * tile.rows + sums * (1 + loading) + 40
    # Local memory gives a word for every four instructions.
    reads = tile.run + 2 * x_radius * problem.channels
    across: float = max(reads + 2 * tile.run if is_box else tile.run * (2 * x_radius + 1), 3 * reads)
    # A work-item's stores lie apart from its neighbour's, so long runs of them waste the bus.
    apart = max(tile.run * problem.output.dtype.itemsize / 32 - 1, 0)
    across += tile.run * (1 + storing * tile.run / 16 + 6 * problem.output.dtype.itemsize * apart) + 50
    across *= tile.rows * span / tile.run / tile.threads
    steps = min(tile.steps, ceil_div(problem.input.shape[1], tile.rows))
    return costs.StreamCounts(
        _groups(problem, tile),
        tile.threads,
        _registers(problem, tile),
        steps * (down + across) + 2 * y_radius * (3 + elements * loading) + 150,
        steps,
        (1 + 2 * y_radius / (tile.rows * steps)) * tile.threads * elements / span,
        _local_bytes(problem, tile),
    )
