"""Both passes in one GPU kernel, which meet in local memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import ceil_div, round_up
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Recipe, ints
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
    #: The steps in a group's band.
    steps: int


class Fused(Algorithm[PlaneProblem, FusedTile]):
    name = "fused"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        found = columns.refusal(problem, device, columns.RADII[-1])
        return found or (
            None if any(self.candidates(problem, device)) else "needs larger groups for this radius"
        )

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[FusedTile]]:
        tiles = itertools.starmap(
            FusedTile,
            itertools.product((64, 128, 256, 512), (4, 8, 16), (1, 2, 4), (4, 8, 16), (1, 2, 4, 8, 16)),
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


def _fits(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> bool:
    return (
        tile.threads <= device.max_group
        and _local_bytes(problem, tile) <= min(device.local_bytes, _MAX_LOCAL_BYTES)
        and _elements(problem, tile) <= tile.run <= tile.rows * _elements(problem, tile) <= 64
        and _registers(problem, tile) <= min(240, 62000 // tile.threads)
        and _span(problem, tile) > 0
    )


def _seconds(problem: PlaneProblem, device: Capabilities, tile: FusedTile) -> float:
    (y_radius, x_radius), elements = columns.radii(problem), _elements(problem, tile)
    sums, loaded, is_box = tile.rows * elements, tile.rows + 2 * y_radius, columns.adds(problem)
    down = (loaded * elements + 2 * sums if is_box else sums * (2 * y_radius + 1)) + 40
    down += loaded * (tile.words + elements * (problem.input.dtype.itemsize < 4)) + 3 * tile.rows + sums
    reads = tile.run + 2 * x_radius * problem.channels
    # A work-item's stores lie apart from its neighbour's, so long runs of them waste the bus.
    stores = tile.run * (1 + tile.run * problem.output.dtype.itemsize**2 / 16)
    across = max(reads + 2 * tile.run if is_box else tile.run * (2 * x_radius + 1) + reads / 4, 4 * reads)
    across = tile.rows * _span(problem, tile) / tile.run / tile.threads * (across + stores + 40)
    operations = tile.steps * (down + across) + 8 * y_radius * tile.words + 150
    groups = _groups(problem, tile)
    return gpu_seconds(problem, device, groups + 4 * device.compute_units, tile.threads * operations)
