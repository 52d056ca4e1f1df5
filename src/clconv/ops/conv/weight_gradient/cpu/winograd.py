"""The weight gradient by Winograd's method, for small filters at a stride of 1 or 2, and for signals."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe
from ...forward.cpu.boxes import boxes_of, even_part
from ...forward.cpu.tiles import Tiling, filter_refusal, tiling_of, tilings
from ...forward.cpu.workers import acc_bytes, lanes_of, refusal_of
from ...problem import ConvProblem
from ..formulation import Formulation
from ..problem import WeightGradientProblem
from . import tasks

#: The tiles in a box and the boxes in a split. Both are sums whose rounding the last transform magnifies.
_BOX_TILES, _LONGEST_SPLIT = 64, 64
_MAX_OUTPUTS, _MAX_PHASE_TAPS = 5, 5
#: Cycles for each vector that a transform reads or writes, allowing for cache misses in the slab.
_TRANSFORM = 2.5


class Tiles(NamedTuple):
    #: The outputs of one tile.
    height: int
    width: int
    #: The most output and input channels in a task.
    out_channels: int
    in_channels: int
    split_k: int = 1


class VolumeTiles(NamedTuple):
    depth: int
    height: int
    width: int
    out_channels: int
    in_channels: int
    split_k: int = 1


AnyTiles: TypeAlias = Tiles | VolumeTiles


class Winograd(Algorithm[WeightGradientProblem, AnyTiles]):
    name = "winograd"
    ranks = (2, 3)

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        if refusal := refusal_of(device):
            return refusal
        if problem.is_exact:
            return NOT_EXACT
        if refusal := filter_refusal(problem.forward, _MAX_PHASE_TAPS):
            return refusal
        return None if any(_accurate(problem.forward)) else "is too inexact for this filter"

    def candidates(self, problem: WeightGradientProblem, device: Capabilities) -> list[Candidate[AnyTiles]]:
        kind, found = Tiles if problem.rank == 2 else VolumeTiles, {}
        for tiling, *channels in product(_accurate(problem.forward), (128, 64), (96, 64)):
            s = Schedule(problem, device, kind._make((*tiling.size[-problem.rank :], *channels, 1)))
            for split_k in tasks.useful_splits(s.parts, s.boxes, _LONGEST_SPLIT, device):
                found[tiling, s.slice, s.chunk_blocks, split_k] = Candidate(
                    s.tiles._replace(split_k=split_k), s.seconds(split_k)
                )
        # A signal's longest tiles are ranked apart, so that they crowd out none that a tuning result may name.
        kinds: dict[bool, list[Candidate[AnyTiles]]] = {False: [], True: []}
        for (tiling, *_), candidate in found.items():
            kinds[tiling.is_long or tiling.across.outputs > _MAX_OUTPUTS].append(candidate)
        return [candidate for some in kinds.values() for candidate in tasks.best_few(some)]

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: AnyTiles) -> Recipe:
        return Schedule(problem, device, parameters).recipe()


class Schedule:
    """How one kind of tile cuts one problem into tasks."""

    def __init__(self, problem: WeightGradientProblem, device: Capabilities, tiles: AnyTiles) -> None:
        self.form, self.device, self.tiles = Formulation(problem), device, tiles
        self.conv = conv = self.form.conv
        self.lanes, self.registers = lanes_of(conv, device), tasks.registers_for(conv, device)
        self.tiling = tiling_of(conv, tiles[: conv.rank])

        self.grid = self.tiling.grid(conv)
        self.box = min(boxes_of(self.grid, _BOX_TILES, 1), key=lambda box: box.count_in(self.grid))
        self.boxes = self.box.count_in(self.grid)

        vectors = even_part(ceil_div(conv.in_channels, self.lanes), tiles.in_channels // self.lanes)
        self.slice = vectors * self.lanes if conv.in_channels >= self.lanes else conv.in_channels
        self.block = self.registers.vectors * self.lanes
        self.blocks = ceil_div(conv.out_channels, self.block)
        self.chunk_blocks = even_part(self.blocks, tiles.out_channels // self.block)
        self.slices = ceil_div(conv.in_channels, self.slice)
        self.block_chunks = ceil_div(self.blocks, self.chunk_blocks)
        self.parts = conv.groups * self.slices * self.block_chunks

    def _columns(self, channels: int) -> int:
        """What the matrix products take for a slice of so many channels, in all the segments."""
        return round_up((self.tiling.segments - 1) * self.slice + channels, self.registers.columns)

    def seconds(self, split_k: int) -> float:
        conv, tiling, count = self.conv, self.tiling, self.grid.pixels
        deep, down, across = tiling.axes
        whole, rest = divmod(conv.in_channels, self.slice)
        columns = whole * self._columns(self.slice) + (rest and self._columns(rest))
        vectors = conv.groups * self.blocks * self.registers.vectors
        cycles = (count + 8 * self.boxes) * tiling.products * columns * vectors * tasks.MULTIPLY_ADD

        halfway = deep.products * across.products
        reads = down.window * (2 * deep.window * across.window + halfway) + tiling.products
        gradient_reads = down.outputs * (deep.outputs * across.outputs + halfway) + tiling.products
        inputs = conv.groups * tiling.segments * ceil_div(conv.in_channels, self.lanes) * self.block_chunks
        cycles += count * _TRANSFORM * (inputs * reads + vectors * self.slices * gradient_reads)

        per_split = vectors * conv.in_channels * tiling.segments * tiling.products * 3 * _TRANSFORM
        per_split += conv.weight.size * tasks.DELIVERY / (self.lanes / 2 if split_k > 1 else 1)
        return tasks.split_seconds(cycles, per_split, self.parts, split_k, self.device)

    def recipe(self) -> Recipe:
        conv, tiling, (columns, vectors) = self.conv, self.tiling, self.registers
        line = 64 // acc_bytes(conv)

        def skewed(length: int) -> int:
            """Pitches of an odd number of lines spread their rows over all the sets of a cache."""
            return (ceil_div(length, line) | 1) * line

        excess = max(self.lanes - self.slice, 0)  # of the last segment's vector
        tile_pitch, panel = skewed(tiling.segments * self.slice + excess), skewed(_BOX_TILES * self.block)
        inputs, gradients = skewed(_BOX_TILES * tile_pitch + columns), skewed(self.chunk_blocks * panel)
        totals = skewed(self._columns(self.slice) * self.chunk_blocks * self.block)
        is_plain = conv.input.strides[1] == 1 and conv.dtype.itemsize == acc_bytes(conv)
        reads_in_place = is_plain and conv.in_channels % self.lanes == 0
        staged_tiles = 1 if reads_in_place else 8
        reads_vectors = conv.output.strides[1] == 1 and conv.out_channels % self.lanes == 0
        constants = source.defines(
            COLUMNS=columns, VECTORS=vectors, CHUNK_BLOCKS=self.chunk_blocks, TILE_PITCH=tile_pitch,
            INPUTS_PITCH=inputs, PANEL=panel // self.lanes, GRADIENTS_PITCH=gradients // self.lanes,
            TOTALS_PITCH=totals // self.lanes, CAN_READ_IN_PLACE=reads_in_place, STAGED_TILES=staged_tiles,
            UNROLL_READS="UNROLL" if reads_vectors else "ROLLED",
        )  # fmt: skip
        text = tiling.source(self.slice, self.lanes, "input", "gradient", "weight") + constants
        staged = tiling.staged(staged_tiles).pixels * self.slice + excess
        return tasks.task_recipe(
            self.form, self.device, text + source.include(__file__, "winograd.cl"), parts=self.parts,
            split_k=self.tiles.split_k, box=self.box, boxes=self.boxes,
            slab=tiling.products * (inputs + gradients + totals) + staged,
        )  # fmt: skip


def _accurate(conv: ConvProblem) -> Iterator[Tiling]:
    """Each addition rounds in proportion to the sum so far, within a box and then over the boxes."""
    roundings = 8 + (_BOX_TILES + _LONGEST_SPLIT) / 2
    return (tiling for tiling in tilings(conv, _MAX_OUTPUTS) if tiling.is_accurate(conv, roundings))
