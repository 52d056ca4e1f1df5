"""Both passes in one GPU kernel, which meet in local memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import ceil_div, round_up
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Recipe
from . import columns
from .problem import PlaneProblem
from .sweep import gpu_seconds

#: With more, too few groups share a compute unit to hide each other's barrier.
_MAX_LOCAL_BYTES = 48 * 1024
_CANDIDATES = 16


class FusedTile(NamedTuple):
    threads: int
    #: A work-item's share of the first pass, in rows and in words of a row.
    rows: int
    words: int
    #: Its share of the second, in elements.
    run: int


class Fused(Algorithm[PlaneProblem, FusedTile]):
    name = "fused"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        found = columns.refusal(problem, device, columns.RADII[-1])
        return found or (
            None if any(self.candidates(problem, device)) else "needs larger groups for this radius"
        )

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[FusedTile]]:
        tiles = itertools.starmap(
            FusedTile, itertools.product((64, 128, 256), (4, 8, 16, 32), (1, 2, 4), (8, 16, 32))
        )
        found = [
            Candidate(tile, _seconds(problem, device, tile)) for tile in tiles if _fits(problem, device, tile)
        ]
        return iter(sorted(found, key=lambda candidate: candidate.seconds)[:_CANDIDATES])

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: FusedTile) -> Recipe:
        tile = parameters
        front = source.defines(
            ROWS=tile.rows,
            WORDS=tile.words,
            RUN=tile.run,
            HALO=_halo(problem, tile),
            SPAN=_span(problem, tile),
        )
        return columns.recipe("fused", problem, device, front, _groups(problem, tile), tile.threads)


def _elements(problem: PlaneProblem, tile: FusedTile) -> int:
    return tile.words * 4 // problem.input.dtype.itemsize


def _halo(problem: PlaneProblem, tile: FusedTile) -> int:
    return round_up(columns.radii(problem).x * problem.channels, max(_elements(problem, tile), 4))


def _span(problem: PlaneProblem, tile: FusedTile) -> int:
    return (tile.threads * _elements(problem, tile) - 2 * _halo(problem, tile)) // tile.run * tile.run


def _groups(problem: PlaneProblem, tile: FusedTile) -> int:
    planes, height, _, _ = problem.input.shape
    return planes * ceil_div(height, tile.rows) * ceil_div(problem.line, _span(problem, tile))


def _fits(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> bool:
    sums = tile.rows * _elements(problem, tile)
    local_bytes = tile.threads * sums * 4 * (tile.run + 4) // tile.run
    return (
        tile.threads <= device.max_group
        and local_bytes <= min(device.local_bytes, _MAX_LOCAL_BYTES)
        and _elements(problem, tile) <= tile.run <= sums <= 64
        and (tile.rows + 2 * columns.radii(problem).y) * tile.words <= columns.MAX_LOADED_WORDS
        and _span(problem, tile) > 0
    )


def _seconds(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> float:
    radius, span = columns.radii(problem).x, _span(problem, tile)
    down = tile.rows * _elements(problem, tile) * columns.down_operations(problem, tile.rows, tile.words)
    reads = tile.run + 2 * radius * problem.channels
    # A work-item's stores lie apart from its neighbour's, so long runs of them waste the bus.
    stores = tile.run * (2 + tile.run * problem.output.dtype.itemsize**2 / 32)
    across = ceil_div(tile.rows * span // tile.run, tile.threads) * (
        tile.run * (2 * radius + 1) + reads + stores + 40
    )
    return gpu_seconds(problem, device, _groups(problem, tile), tile.threads * (down + across))
