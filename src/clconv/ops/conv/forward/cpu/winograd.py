"""Winograd's convolution, fused and blocked for a core's cache."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Candidate
from .....core.recipe import Arguments, Packed, Recipe, Table, ints, longs
from ....common.cpu.caches import CACHE_SHARE, OWN_CACHE, missed, outgrows_caches
from ....common.cpu.workers import refusal_of
from ...packing import packed_weights
from ...params import Count, compiled_in
from ...problem import ConvProblem
from .boxes import even_part
from .costs import CpuAlgorithm, Work
from .stage import count_copies
from .tiles import MAX_SEGMENT_LINES, MAX_SEGMENT_TAPS, Tiling, filter_refusal, tiling_of, tilings
from .workers import acc_bytes, count_stores, has_short_epilogue, lanes_of, worker_recipe

#: The tiles in one pass of the matrix product, the terms in one plain sum, and the channels in one task.
_ROWS, _SUM_BLOCK, _CHUNK_CHANNELS = 6, 128, 32
_MAX_OUTPUTS, _MAX_PHASE_TAPS, _MAX_VECTORS = 6, 7, 4
_STAGED_TILES = 8
#: The vectors of weights that are transformed at once.
_PACKED_VECTORS = 8
#: The most tiles that may go through the weights together, by the layer's rank.
_BATCHES = {2: (60, 30, 12), 3: (60, 30, 18, 12)}
_MAX_SPECTRA_BYTES = 4 * 2**20
#: Up to this size a signal's layer prefetches its data, and beyond it its weights.
_MAX_STREAMED_WEIGHT_BYTES = 2 * 2**20


class Tiles(NamedTuple):
    #: The outputs of one tile.
    height: int
    width: int
    #: The most tiles that go through the weights together.
    batch: int


class VolumeTiles(NamedTuple):
    depth: int
    height: int
    width: int
    batch: int


AnyTiles: TypeAlias = Tiles | VolumeTiles


class _Transformed(CpuAlgorithm[AnyTiles]):
    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if refusal := refusal_of(device):
            return refusal
        if problem.is_exact:
            return NOT_EXACT
        return None if any(_accurate(problem)) else f"is too inexact over {problem.in_channels} channels"

    def candidates(self, problem: ConvProblem, device: Capabilities) -> list[Candidate[AnyTiles]]:
        kind = Tiles if problem.rank == 2 else VolumeTiles
        # The long transforms are ranked apart, so that they crowd out no tile that a tuning result may name.
        found: dict[bool, list[Candidate[AnyTiles]]] = {False: [], True: []}
        for tiling in _accurate(problem):
            settings = (kind._make((*tiling.size[-problem.rank :], n)) for n in _BATCHES[problem.rank])
            distinct = {Schedule(problem, device, tiles).batches: tiles for tiles in settings}
            found[tiling.is_long] += self.shortlist(problem, device, distinct.values(), 2)
        return [
            one
            for some in found.values()
            for one in self.shortlist(problem, device, (c.parameters for c in some), 6)
        ]

    def allows(self, problem: ConvProblem, device: Capabilities, parameters: AnyTiles) -> bool:
        return any(tiling.size[-problem.rank :] == parameters[:-1] for tiling in _accurate(problem))

    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: AnyTiles) -> "Schedule":
        return Schedule(problem, device, parameters)


class CpuWinograd(_Transformed):
    name = "winograd"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return super().refusal(problem, device) if _is_classic(problem) else "needs a 3x3 filter at stride 1"


class ToomCook(_Transformed):
    """The same kernel for other filters. With a stride, each phase of the taps has transforms of its own."""

    name = "toom_cook"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if _is_classic(problem):
            return "leaves 3x3 filters at stride 1 to winograd"
        return filter_refusal(problem, _MAX_PHASE_TAPS) or super().refusal(problem, device)


class Schedule:
    """How one kind of tile cuts one problem into tasks."""

    def __init__(self, problem: ConvProblem, device: Capabilities, tiles: AnyTiles) -> None:
        self.problem, self.device, self.tiling = problem, device, tiling_of(problem, tiles[:-1])
        self.lanes, self.itemsize = lanes_of(problem, device), acc_bytes(problem)
        self.terms = self.tiling.segments * problem.in_channels

        vectors = ceil_div(problem.out_channels, self.lanes)
        widths = range(_MAX_VECTORS if device.vector_registers >= 32 else 2, 1, -1)
        self.vectors = min(widths, key=lambda width: round_up(vectors, width) * (1 + 0.3 / width))
        self.block = self.vectors * self.lanes
        self.blocks = ceil_div(vectors, self.vectors)
        self.chunk = even_part(self.blocks, _CHUNK_CHANNELS // self.block)

        self.grid = self.tiling.grid(problem)
        self.count = self.grid.pixels
        self.tile_bytes = self.tiling.products * self.terms * self.itemsize
        self.batches = ceil_div(
            self.count, max(_ROWS, min(tiles.batch, _MAX_SPECTRA_BYTES // self.tile_bytes))
        )
        batch = ceil_div(self.count, self.batches)
        #: The rows that the GEMMs of a batch compute. Their passes take no fewer than _ROWS - 2, so 7 tiles make 8.
        self.rows = max(batch, ceil_div(batch, _ROWS) * (_ROWS - 2))
        self.tasks = problem.groups * self.batches * ceil_div(self.blocks, self.chunk)
        self.weight_bytes = problem.groups * self.blocks * self.block * self.tile_bytes

        is_plain = problem.input.strides[1] == 1 and problem.dtype.itemsize == self.itemsize
        self.reads_in_place = is_plain and problem.in_channels >= self.lanes
        self.staged_tiles = 1 if self.reads_in_place else _STAGED_TILES

    def recipe(self) -> Recipe:
        problem, tiling = self.problem, self.tiling
        # Pitches of an odd number of lines spread their rows over all the sets of a cache.
        line, rows = 64 // self.itemsize, max(self.rows, _ROWS)
        is_round = self.terms * self.itemsize % 1024 == 0
        excess = max(self.lanes - problem.in_channels, 0)  # of the last segment's vector
        spectrum_pitch = round_up(self.terms + excess, self.lanes) + line * is_round
        product_pitch = (ceil_div(rows * spectrum_pitch, line) | 1) * line
        tile_pitch = (ceil_div(tiling.products * self.chunk * self.block, line) | 1) * line
        results_offset = tiling.products * product_pitch
        staged_offset = results_offset + rows * tile_pitch
        slab = staged_offset + tiling.staged(self.staged_tiles).pixels * problem.in_channels + excess

        is_whole = problem.groups == 1 and max(problem.dilation[:-1]) == 1 and problem.output.strides[1] == 1
        is_short = has_short_epilogue(problem) and problem.out_channels % self.lanes == 0
        is_streamed = self.reads_in_place and _is_dense_signal(problem)
        is_streamed &= self.weight_bytes <= _MAX_STREAMED_WEIGHT_BYTES
        sum_step = self.terms if self.terms < self.lanes else math.gcd(self.terms, 2)
        sum_block = round_up(even_part(self.terms, _SUM_BLOCK), sum_step)
        counts = {
            "IN_C": Count(problem.in_channels, self.lanes), "OUT_C": Count(problem.out_channels, self.lanes),
            "SUM_BLOCK": Count(sum_block, sum_step), "SPECTRUM_PITCH": Count(spectrum_pitch, self.lanes),
        }  # fmt: skip
        if not self.reads_in_place:  # staging a few channels, or another layout, gains by constants
            counts = compiled_in(counts)
        constants = source.defines(
            ROWS=_ROWS, VECTORS=self.vectors, CHUNK_BLOCKS=self.chunk,
            TILE_PITCH=tile_pitch // self.lanes, STAGED_TILES=self.staged_tiles, CAN_READ_IN_PLACE=self.reads_in_place,
            MAX_BATCH=max(_BATCHES[problem.rank]), SUM_STEP=sum_step,
            UNROLL_EPILOGUE="UNROLL" if is_short else "ROLLED",
            # With more channels, the products dwarf the wait for memory.
            FETCHES_AHEAD=is_whole and not is_streamed and min(problem.in_channels, problem.out_channels) < 128,
            IS_STREAMED=is_streamed,
        )  # fmt: skip
        text = tiling.source(problem.in_channels, self.lanes, "input", "output", staged_as="IN_C") + constants
        text += source.include(__file__, "winograd.cl")
        arguments: Arguments = (
            self._weights(),
            *ints(self.batches),
            *longs(product_pitch, results_offset, staged_offset),
        )
        # The test for a residual costs nothing beside the transforms, and halves a ResNet's kernels.
        any_residual = self.reads_in_place and not is_streamed and problem.output.strides[1] == 1
        return worker_recipe(
            problem, self.device, text, self.tasks, slab, *arguments, counts=counts, any_residual=any_residual
        )

    def _weights(self) -> Packed:
        problem, tiling = self.problem, self.tiling
        matrices = np.concatenate([axis.matrices.weight.ravel() for axis in tiling.axes])
        limits = source.defines(
            MAX_TAPS=MAX_SEGMENT_TAPS, MAX_LINES=MAX_SEGMENT_LINES, RUN_VECTORS=_PACKED_VECTORS, LANES=self.lanes,
            vector=f"acc{self.lanes}", half_vector=f"acc{self.lanes // 2}", load_vector=f"load{self.lanes}",
        )  # fmt: skip
        streams = outgrows_caches(problem.weight.nbytes + self.weight_bytes, self.device)
        return packed_weights(
            problem, self.device, limits + source.include(__file__, "winograd_pack.cl"), self.weight_bytes,
            problem.groups * self.blocks * ceil_div(self.terms, _PACKED_VECTORS // self.vectors),
            *ints(self.vectors, self.chunk, tiling.deep.segments, tiling.across.segments, tiling.phases),
            *ints(*(axis.products for axis in tiling.axes), streams),
            Table(matrices.astype(accumulator_type(problem.dtype)).tobytes()),
            group=1,  # PoCL puts the private arrays of a whole group on one stack, and these are large
        )  # fmt: skip

    def work(self) -> Work:
        problem, device, tiling, cores = self.problem, self.device, self.tiling, self.device.compute_units
        batch, parts = self.count / self.batches, problem.groups * self.batches
        passes = ceil_div(math.ceil(batch), _ROWS)
        rows = max(batch, passes * (_ROWS - 2))
        panels = parts * self.blocks * tiling.products
        steps = panels * self.terms
        # Workers that share a batch each transform its input.
        tiles = min(self.tasks, parts + cores - math.gcd(parts, cores)) * batch
        spectra = batch * self.tile_bytes
        results = batch * tiling.products * self.chunk * self.block * self.itemsize
        footprint = problem.least_bytes - problem.weight.nbytes + self.weight_bytes
        rereads = (
            (self.batches - 1) * self.weight_bytes * missed(self.weight_bytes / problem.groups, OWN_CACHE)
        )
        work = Work(self.tasks, footprint + rereads, footprint + cores * spectra)
        in_vectors = tiles * tiling.input_vectors(problem.in_channels, self.lanes)
        out_vectors = parts * batch * ceil_div(problem.out_channels, self.lanes)
        work.add(
            multiply_add=steps * rows * self.vectors, load=steps * (rows + passes * self.vectors),
            stall=steps * max(0, 10 * passes - rows * self.vectors), loop=panels * passes,
            partial_sum=panels * rows * self.vectors * ceil_div(self.terms, _SUM_BLOCK),
            input_transform=in_vectors * _transforming(tiling, [axis.window for axis in tiling.axes], is_input=True),
            output_transform=out_vectors * _transforming(tiling, list(tiling.size), is_input=False),
            spilled_byte=self.tasks * (spectra + 2 * results) * missed(spectra + results, OWN_CACHE),
            evicted_byte=self.tasks * (spectra + 2 * results) * missed(spectra + results, CACHE_SHARE),
            **count_stores(problem, device, problem.out_channels),
        )  # fmt: skip
        # In one phase of the dilation. Those at either end of an axis meet its padding, if it has taps.
        along = [ceil_div(n, w.dilation) for n, w in zip(self.grid[1:], tiling.windows, strict=True)]
        edges = [2 * (w.size > 1) for w in tiling.windows]
        inner = math.prod(max(0, 1 - e / n) for e, n in zip(edges, along, strict=True)) * self.reads_in_place
        run = min(self.staged_tiles, along[-1])
        window = tiling.staged(run)
        staged_rows = tiles * (1 - inner) / run * window.lines
        work.add(**count_copies(problem, device, staged_rows, window.columns, problem.in_channels))
        return work


def _transforming(tiling: Tiling, size: list[int], *, is_input: bool) -> float:
    """The vectors that the two passes between a block of this size and its spectrum read and write.

    They are weighted by the cost of transforming one, which grows with the transforms' lengths.
    """
    depth, height, width = size
    moved = height * (depth * width + 2 * tiling.deep.products * tiling.across.products) + tiling.products
    lengths = [axis.window if is_input else axis.products for axis in tiling.axes[depth == 1 :]]
    return moved * math.sqrt(sum(lengths) / 12)


def _is_dense_signal(problem: ConvProblem) -> bool:
    """Whether each image is one row, whose channels and pixels adjoin."""
    arrays = problem.input, problem.output, problem.residual or problem.output
    return problem.groups == 1 and all(
        math.prod(x.shape[2:-1]) == 1 and (x.strides[1], x.strides[-1]) == (1, x.shape[1]) for x in arrays
    )


def _is_classic(problem: ConvProblem) -> bool:
    """In a volume, this is about each plane."""
    return problem.taps[-2:] == (3, 3) and problem.stride[-2:] == (1, 1)


def _accurate(problem: ConvProblem) -> Iterator[Tiling]:
    """Each addition rounds in proportion to the sum so far, within a block and then over the blocks."""
    for tiling in tilings(problem, _MAX_OUTPUTS):
        terms = tiling.segments * problem.in_channels
        block = even_part(terms, _SUM_BLOCK)
        if tiling.is_accurate(problem, 8 + (block + terms / block) / 2):
            yield tiling
