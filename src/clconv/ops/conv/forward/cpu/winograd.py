"""Winograd's convolution, fused and blocked for a core's cache."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Candidate
from .....core.recipe import Arguments, Packed, Recipe, Table, ints, longs
from ...packing import packed_weights
from ...problem import ConvProblem
from ...winograd_matrices import MAX_PRODUCTS, transforms
from .costs import OWN_CACHE, CpuAlgorithm, Work, missed
from .stage import count_copies, even_part, plain_axis, stage_source
from .straight_line import product_source
from .workers import acc_bytes, count_stores, has_short_epilogue, lanes_of, refusal_of, worker_recipe

#: The tiles in one pass of the matrix product, the terms in one plain sum, and the channels in one task.
_ROWS, _SUM_BLOCK, _CHUNK_CHANNELS = 6, 128, 32
_MAX_STRIDE, _MAX_PHASE_TAPS, _MAX_VECTORS = 2, 7, 4
_STAGED_TILES = 8
_BATCHES = 60, 30, 12
_MAX_SPECTRA_BYTES = 4 * 2**20
#: The share of the tolerance that the expected error may take.
_SAFE_SHARE = 0.5


class Tiles(NamedTuple):
    #: The outputs of one tile.
    height: int
    width: int
    #: The most tiles that go through the weights together.
    batch: int


class _Transformed(CpuAlgorithm[Tiles]):
    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if refusal := refusal_of(device):
            return refusal
        if problem.is_exact:
            return NOT_EXACT
        return None if any(_tile_sizes(problem)) else f"is too inexact over {problem.in_channels} channels"

    def candidates(self, problem: ConvProblem, device: Capabilities) -> list[Candidate[Tiles]]:
        found = []
        for size in _tile_sizes(problem):
            distinct = {Schedule(problem, device, Tiles(*size, n)).batches: Tiles(*size, n) for n in _BATCHES}
            found += [
                candidate.parameters for candidate in self.shortlist(problem, device, distinct.values(), 2)
            ]
        return self.shortlist(problem, device, found, 6)

    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: Tiles) -> "Schedule":
        return Schedule(problem, device, parameters)


class CpuWinograd(_Transformed):
    name = "winograd"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return super().refusal(problem, device) if _is_classic(problem) else "needs a 3x3 filter at stride 1"


class ToomCook(_Transformed):
    """The same kernel for other filters. At stride 2, each phase of the taps has transforms of its own."""

    name = "toom_cook"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if _is_classic(problem):
            return "leaves 3x3 filters at stride 1 to winograd"
        if max(problem.stride) > _MAX_STRIDE:
            return f"needs a stride of at most {_MAX_STRIDE}"
        if not 2 <= max(_phase_taps(problem)) <= _MAX_PHASE_TAPS:
            return f"needs a filter whose longer side is more than the stride, and at most {_MAX_PHASE_TAPS} times it"
        return super().refusal(problem, device)


class Schedule:
    """How one kind of tile cuts one problem into tasks."""

    def __init__(self, problem: ConvProblem, device: Capabilities, tiles: Tiles) -> None:
        self.problem, self.device, self.tiles = problem, device, tiles
        self.lanes, self.itemsize = lanes_of(problem, device), acc_bytes(problem)
        self.down, self.across = map(transforms, tiles[:2], problem.taps, problem.stride)
        self.products = len(self.down.input) * len(self.across.input)
        self.window = self.down.input.shape[1], self.across.input.shape[1]

        vectors = ceil_div(problem.out_channels, self.lanes)
        widths = range(_MAX_VECTORS if device.vector_registers >= 32 else 2, 1, -1)
        self.vectors = min(widths, key=lambda width: round_up(vectors, width) * (1 + 0.3 / width))
        self.block = self.vectors * self.lanes
        self.blocks = ceil_div(vectors, self.vectors)
        self.chunk = even_part(self.blocks, _CHUNK_CHANNELS // self.block)

        self.count = problem.batch * math.prod(
            map(_tiles_along, problem.out_size, problem.dilation, tiles[:2])
        )
        self.tile_bytes = self.products * problem.in_channels * self.itemsize
        self.batches = ceil_div(
            self.count, max(_ROWS, min(tiles.batch, _MAX_SPECTRA_BYTES // self.tile_bytes))
        )
        self.tasks = problem.groups * self.batches * ceil_div(self.blocks, self.chunk)
        self.weight_bytes = problem.groups * self.blocks * self.block * self.tile_bytes

        self.staged_channels = max(problem.in_channels, self.lanes)
        is_plain = problem.input.strides[1] == 1 and problem.dtype.itemsize == self.itemsize
        self.reads_in_place = is_plain and problem.in_channels >= self.lanes
        self.staged_tiles = 1 if self.reads_in_place else _STAGED_TILES

    def recipe(self) -> Recipe:
        problem, (height, width, _) = self.problem, self.tiles
        # Pitches of an odd number of lines spread their rows over all the sets of a cache.
        line, rows = 64 // self.itemsize, max(ceil_div(self.count, self.batches), _ROWS)
        is_round = problem.in_channels * self.itemsize % 1024 == 0
        spectrum_pitch = round_up(problem.in_channels, self.lanes) + line * is_round
        product_pitch = (ceil_div(rows * spectrum_pitch, line) | 1) * line
        tile_pitch = (ceil_div(self.products * self.chunk * self.block, line) | 1) * line
        results_offset = self.products * product_pitch
        staged_offset = results_offset + rows * tile_pitch
        slab = staged_offset + self.window[0] * self._columns(self.staged_tiles) * self.staged_channels

        is_whole = problem.groups == 1 and problem.dilation == (1, 1) and problem.output.strides[1] == 1
        is_short = has_short_epilogue(problem) and problem.out_channels % self.lanes == 0
        constants = source.defines(
            TILE_H=height, TILE_W=width, WINDOW_H=self.window[0], WINDOW_W=self.window[1],
            PRODUCTS_H=len(self.down.input), PRODUCTS_W=len(self.across.input), ROWS=_ROWS, VECTORS=self.vectors,
            CHUNK_BLOCKS=self.chunk, SPECTRUM_PITCH=spectrum_pitch, TILE_PITCH=tile_pitch // self.lanes,
            STAGED_TILES=self.staged_tiles, CAN_READ_IN_PLACE=self.reads_in_place, MAX_BATCH=max(_BATCHES),
            SUM_BLOCK=even_part(problem.in_channels, _SUM_BLOCK), UNROLL_EPILOGUE="UNROLL" if is_short else "ROLLED",
            # With more channels, the products dwarf the wait for memory.
            FETCHES_AHEAD=is_whole and min(problem.in_channels, problem.out_channels) < 128,
        )  # fmt: skip
        rows_axis, columns_axis = (plain_axis(0, 1, 1, dilation) for dilation in problem.dilation)
        text = stage_source(rows_axis, columns_axis, self.staged_channels) + constants
        for axis in map(_transforms_source, "hw", (height, width), problem.taps, problem.stride):
            text += axis
        text += source.include(__file__, "winograd.cl")
        arguments: Arguments = (
            self._weights(),
            *ints(self.batches),
            *longs(product_pitch, results_offset, staged_offset),
        )
        return worker_recipe(problem, self.device, text, self.tasks, slab, *arguments)

    def _columns(self, tiles: int) -> int:
        """The columns in the input window of so many neighbouring tiles."""
        return int(self.window[1]) + (tiles - 1) * self.tiles.width * self.problem.stride[1]

    def _weights(self) -> Packed:
        problem, acc_type = self.problem, accumulator_type(self.problem.dtype)
        along_h, along_w = (
            Table(axis.weight.astype(acc_type).tobytes()) for axis in (self.down, self.across)
        )
        limits = source.defines(
            MAX_TAPS=_MAX_STRIDE * _MAX_PHASE_TAPS, MAX_QUADS=_MAX_VECTORS * self.lanes // 4
        )
        return packed_weights(
            problem, self.device, limits + source.include(__file__, "winograd_pack.cl"), self.weight_bytes,
            problem.groups * self.blocks * problem.in_channels, *ints(self.block, self.chunk, len(self.down.input)),
            along_h, *ints(len(self.across.input)), along_w,
        )  # fmt: skip

    def work(self) -> Work:
        problem, device, cores = self.problem, self.device, self.device.compute_units
        batch, parts = self.count / self.batches, problem.groups * self.batches
        passes = ceil_div(math.ceil(batch), _ROWS)
        rows = max(batch, passes * (_ROWS - 2))
        panels = parts * self.blocks * self.products
        steps = panels * problem.in_channels
        # Workers that share a batch each transform its input.
        tiles = min(self.tasks, parts + cores - math.gcd(parts, cores)) * batch
        (window_h, window_w), products_h, products_w = (
            self.window,
            len(self.down.input),
            len(self.across.input),
        )
        reads = window_h * (window_w + 2 * products_w) + self.products
        writes = self.products + self.tiles.height * (2 * products_w + self.tiles.width)
        spectra, results = (
            batch * self.tile_bytes,
            batch * self.products * self.chunk * self.block * self.itemsize,
        )
        footprint = problem.least_bytes - problem.weight.nbytes + self.weight_bytes
        rereads = (
            (self.batches - 1) * self.weight_bytes * missed(self.weight_bytes / problem.groups, OWN_CACHE)
        )
        work = Work(self.tasks, footprint + rereads, footprint + cores * spectra)
        out_vectors = parts * batch * ceil_div(problem.out_channels, self.lanes)
        work.add(
            multiply_add=steps * rows * self.vectors, load=steps * (rows + passes * self.vectors),
            stall=steps * max(0, 10 * passes - rows * self.vectors), loop=panels * passes,
            partial_sum=panels * rows * self.vectors * ceil_div(problem.in_channels, _SUM_BLOCK),
            input_transform=tiles * ceil_div(problem.in_channels, self.lanes) * reads * _crowding(window_h, window_w),
            output_transform=out_vectors * writes * _crowding(products_h, products_w),
            spilled_byte=self.tasks * (spectra + 2 * results) * missed(spectra + results, OWN_CACHE),
            **count_stores(problem, device, problem.out_channels),
        )  # fmt: skip
        down, across = (
            ceil_div(n, d * m)
            for n, d, m in zip(problem.out_size, problem.dilation, self.tiles, strict=False)
        )
        inner = max(0, 1 - 2 / across) * max(0, 1 - 2 / down) if self.reads_in_place else 0
        run = min(self.staged_tiles, across)
        columns = plain_axis(self._columns(run), 1, 1, problem.dilation[1])
        work.add(
            **count_copies(
                problem, device, tiles * (1 - inner) / run * window_h, columns, problem.in_channels
            )
        )
        return work


def _crowding(*lengths: int) -> float:
    """The relative cost of transforming one value, which grows with the transform's length."""
    return math.sqrt(sum(lengths) / 12)


def _is_classic(problem: ConvProblem) -> bool:
    return problem.taps == (3, 3) and problem.stride == (1, 1)


def _phase_taps(problem: ConvProblem) -> list[int]:
    return list(map(ceil_div, problem.taps, problem.stride))


def _tiles_along(outputs: int, dilation: int, tile: int) -> int:
    return min(outputs, dilation) * ceil_div(ceil_div(outputs, dilation), tile)


def _tile_sizes(problem: ConvProblem) -> Iterator[tuple[int, int]]:
    """The tile sizes that are accurate enough. Along an axis without taps to share, a tile is one output long."""

    def length(size: int, taps: int) -> int:
        return min(size, MAX_PRODUCTS + 1 - taps) if taps > 1 else 1

    taps_h, taps_w = _phase_taps(problem)
    for size in dict.fromkeys((length(n, taps_h), length(n, taps_w)) for n in range(2, 7)):
        if expected_error(problem, size) <= _SAFE_SHARE * problem.tolerance:
            yield size


def expected_error(problem: ConvProblem, size: tuple[int, int]) -> float:
    """The expected rounding error on random data.

    Each addition rounds in proportion to the sum so far, within a block and then over the blocks.
    """
    block = even_part(problem.in_channels, _SUM_BLOCK)
    roundings = 8 + (block + problem.in_channels / block) / 2
    growth = math.prod(map(_error_growth, size, problem.taps, problem.stride))
    return growth * math.sqrt(roundings) * 0.21 * float(np.finfo(accumulator_type(problem.dtype)).eps)


@cache
def _error_growth(outputs: int, taps: int, stride: int) -> float:
    return transforms(outputs, taps, stride).error_growth


@cache
def _transforms_source(axis: str, outputs: int, taps: int, stride: int) -> str:
    matrices = transforms(outputs, taps, stride)
    text = product_source(f"input_along_{axis}", matrices.input)
    return text + product_source(f"output_along_{axis}", matrices.output)
