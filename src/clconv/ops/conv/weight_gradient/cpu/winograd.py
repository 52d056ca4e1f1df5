"""The weight gradient by Winograd's method, for small filters at a stride of 1 or 2, and for signals."""

import math
from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe
from ....common.cpu.caches import CACHE_SHARE, missed
from ....common.cpu.workers import refusal_of
from ...forward.cpu.boxes import boxes_of, even_part
from ...forward.cpu.tiles import Tiling, filter_refusal, tiling_of, tilings
from ...forward.cpu.workers import acc_bytes, lanes_of
from ...problem import ConvProblem
from ..formulation import Formulation
from ..problem import WeightGradientProblem
from . import tasks

#: The most tiles in a box, and those plus the boxes in a split. Both are sums whose rounding the last transform
#: magnifies.
_BOX_TILES, _LONGEST_SUMS = 64, 128
_MAX_OUTPUTS, _MAX_PHASE_TAPS = 5, 5
#: Cycles for each vector that a transform reads or writes, allowing for cache misses in the slab.
_TRANSFORM = 2.5
#: How many times as long that takes in a volume, whose tiles outgrow the first cache.
_VOLUME_SLOWNESS = 1.5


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
    #: The most tiles that are transformed before they are multiplied.
    batch: int = _BOX_TILES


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
        # What only signals have is ranked apart, so that it crowds out nothing that a tuning result may name.
        found: dict[bool, dict[Hashable, Candidate[AnyTiles]]] = {False: {}, True: {}}
        for tiling in _accurate(problem.forward):
            for tiles in _settings(tiling, problem.rank):
                s = Schedule(problem, device, tiles)
                is_long = tiling.is_long or tiling.across.outputs > _MAX_OUTPUTS or tiles.out_channels > 128
                for split_k in tasks.useful_splits(s.parts, s.boxes, _LONGEST_SUMS - s.batch, device):
                    candidate = Candidate(tiles._replace(split_k=split_k), s.seconds(split_k))
                    found[is_long][tiling, s.slice, s.chunk_blocks, s.box, split_k] = candidate
        return [candidate for some in found.values() for candidate in tasks.best_few(some.values())]

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: AnyTiles) -> Recipe:
        return Schedule(problem, device, parameters).recipe()


class Schedule:
    """How one kind of tile cuts one problem into tasks."""

    def __init__(self, problem: WeightGradientProblem, device: Capabilities, tiles: AnyTiles) -> None:
        self.form, self.device, self.tiles = Formulation(problem), device, tiles
        self.conv = conv = self.form.conv
        self.lanes, self.tiling = lanes_of(conv, device), tiling_of(conv, tiles[: conv.rank])
        self.batch = tiles.batch if isinstance(tiles, VolumeTiles) else _BOX_TILES

        self.grid = self.tiling.grid(conv)
        self.box = min(boxes_of(self.grid, self.batch, 1), key=lambda box: box.count_in(self.grid))
        self.boxes = self.box.count_in(self.grid)

        vectors = even_part(ceil_div(conv.in_channels, self.lanes), tiles.in_channels // self.lanes)
        self.slice = vectors * self.lanes if conv.in_channels >= self.lanes else conv.in_channels
        self.registers = tasks.registers_for(conv, device, self.tiling.segments * self.slice)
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
        # The slab of a volume may outgrow the caches, which slows the transforms and the updates of the totals.
        own_columns, own_channels = self._columns(self.slice), self.chunk_blocks * self.block
        slab = tiling.products * (self.box.pixels * (own_columns + own_channels) + own_columns * own_channels)
        evicted = missed(slab * acc_bytes(conv), 2 * CACHE_SHARE) * (conv.rank == 3)
        updates = 8 * self.boxes * (1 + evicted)
        transform = _TRANSFORM * (1 + evicted) * (_VOLUME_SLOWNESS if conv.rank == 3 else 1)
        cycles = (count + updates) * tiling.products * columns * vectors * self.registers.multiply_add

        halfway = deep.products * across.products
        reads = down.window * (2 * deep.window * across.window + halfway) + tiling.products
        gradient_reads = down.outputs * (deep.outputs * across.outputs + halfway) + tiling.products
        inputs = conv.groups * tiling.input_vectors(conv.in_channels, self.lanes) * self.block_chunks
        cycles += count * transform * (inputs * reads + vectors * self.slices * gradient_reads)

        per_split = vectors * conv.in_channels * tiling.segments * tiling.products * 3 * transform
        per_split += conv.weight.size * tasks.DELIVERY / (self.lanes / 2 if split_k > 1 else 1)
        return tasks.split_seconds(cycles, per_split, self.parts, split_k, self.device)

    def recipe(self) -> Recipe:
        conv, tiling, (columns, vectors) = self.conv, self.tiling, self.registers
        line = 64 // acc_bytes(conv)

        def skewed(length: int) -> int:
            """Pitches of an odd number of lines spread their rows over all the sets of a cache."""
            return (ceil_div(length, line) | 1) * line

        excess = max(self.lanes - self.slice, 0)  # of the last segment's vector
        tile_pitch, panel = (
            round_up(tiling.segments * self.slice + excess, line),
            skewed(self.batch * self.block),
        )
        tile_pitch = tile_pitch if tile_pitch % (8 * line) else skewed(tile_pitch)
        inputs, gradients = skewed(self.batch * tile_pitch + columns), skewed(self.chunk_blocks * panel)
        totals = skewed(self._columns(self.slice) * self.chunk_blocks * self.block)
        is_plain = conv.input.strides[1] == 1 and conv.dtype.itemsize == acc_bytes(conv)
        reads_in_place = is_plain and conv.in_channels % self.lanes == 0
        staged_tiles = 1 if reads_in_place else 8
        reads_vectors = conv.output.strides[1] == 1 and conv.out_channels % self.lanes == 0
        products = tiling.products * tiling.segments / math.prod(tiling.size)
        constants = source.defines(
            COLUMNS=columns, VECTORS=vectors, CHUNK_BLOCKS=self.chunk_blocks, TILE_PITCH=tile_pitch,
            INPUTS_PITCH=inputs, PANEL=panel // self.lanes, GRADIENTS_PITCH=gradients // self.lanes,
            TOTALS_PITCH=totals // self.lanes, CAN_READ_IN_PLACE=reads_in_place, STAGED_TILES=staged_tiles,
            UNROLL_READS="UNROLL" if reads_vectors else "ROLLED",
            FETCHES_AHEAD=tasks.fetches_ahead(conv, products) and conv.dilation[-1] == 1,
        )  # fmt: skip
        text = tiling.source(self.slice, self.lanes, "input", "gradient", "weight") + constants
        staged = tiling.staged(staged_tiles).pixels * self.slice + excess
        return tasks.task_recipe(
            self.form, self.device, text + source.include(__file__, "winograd.cl"), parts=self.parts,
            split_k=self.tiles.split_k, box=self.box, boxes=self.boxes,
            slab=tiling.products * (inputs + gradients + totals) + staged,
        )  # fmt: skip


def _settings(tiling: Tiling, rank: int) -> Iterator[AnyTiles]:
    """A volume's tiles have many products, so a cache holds fewer. A line's have few, so it holds more channels."""
    if rank == 3:
        for channels, batch in product(((128, 64), (64, 64), (64, 32)), (_BOX_TILES, _BOX_TILES // 2)):
            yield VolumeTiles(*tiling.size, *channels, batch=batch)
        return
    _, height, width = tiling.size
    for channels in product((128, 64), (96, 64)):
        yield Tiles(height, width, *channels)
    if min(height, width) == 1:
        yield from (Tiles(height, width, 256, in_channels) for in_channels in (192, 128))


def _accurate(conv: ConvProblem) -> Iterator[Tiling]:
    """Each addition rounds in proportion to the sum so far, within a box and then over the boxes."""
    roundings = 8 + _LONGEST_SUMS / 2
    return (tiling for tiling in tilings(conv, _MAX_OUTPUTS) if tiling.is_accurate(conv, roundings))
