"""The weight gradient by Winograd's method, for small filters at a stride of 1 or 2."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe
from ...forward.cpu.stage import Box, boxes_of, even_part, plain_axis, stage_source
from ...forward.cpu.straight_line import product_source
from ...forward.cpu.workers import acc_bytes, lanes_of, refusal_of
from ...problem import ConvProblem
from ...winograd_matrices import MAX_PRODUCTS, transforms
from ..formulation import Formulation
from ..problem import WeightGradientProblem
from . import tasks

#: The tiles in a box and the boxes in a split. Both are sums whose rounding the last transform magnifies.
_BOX_TILES, _LONGEST_SPLIT = 64, 64
_MAX_STRIDE, _MAX_PHASE_TAPS = 2, 5
#: The share of the tolerance that the expected error may take.
_SAFE_SHARE = 0.5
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


class Winograd(Algorithm[WeightGradientProblem, Tiles]):
    name = "winograd"

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        conv = problem.forward
        if refusal := refusal_of(device):
            return refusal
        if problem.is_exact:
            return NOT_EXACT
        if conv.dilation != (1, 1) or max(conv.stride) > _MAX_STRIDE:
            return f"needs a stride of at most {_MAX_STRIDE}, and no dilation"
        if not 2 <= max(_phase_taps(conv)) <= _MAX_PHASE_TAPS:
            return f"needs a filter whose longer side is more than the stride, and at most {_MAX_PHASE_TAPS} times it"
        return None if any(_tile_sizes(conv)) else "is too inexact for this filter"

    def candidates(self, problem: WeightGradientProblem, device: Capabilities) -> list[Candidate[Tiles]]:
        found = {}
        for size, *channels in product(_tile_sizes(problem.forward), (128, 64), (96, 64)):
            s = Schedule(problem, device, Tiles(*size, *channels))
            for split_k in tasks.useful_splits(s.parts, s.box.count(s.conv), _LONGEST_SPLIT, device):
                found[size, s.slice, s.chunk_blocks, split_k] = Candidate(
                    s.tiles._replace(split_k=split_k), s.seconds(split_k)
                )
        return tasks.best_few(found.values())

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tiles) -> Recipe:
        return Schedule(problem, device, parameters).recipe()


class Schedule:
    """How one kind of tile cuts one problem into tasks."""

    def __init__(self, problem: WeightGradientProblem, device: Capabilities, tiles: Tiles) -> None:
        self.form, self.device, self.tiles = Formulation(problem), device, tiles
        self.conv = conv = self.form.conv
        self.lanes, self.registers = lanes_of(conv, device), tasks.registers_for(conv, device)
        self.down, self.across = map(transforms, tiles[:2], conv.taps, conv.stride)
        self.products = len(self.down.input) * len(self.across.input)
        self.window = self.down.input.shape[1], self.across.input.shape[1]

        grid = conv.output._replace(shape=(*conv.output.shape[:2], *map(ceil_div, conv.out_size, tiles[:2])))
        by_tiles = replace(conv, output=grid)
        images, rows, columns = min(boxes_of(by_tiles, _BOX_TILES, 1), key=lambda box: box.count(by_tiles))
        self.box, self.count = Box(images, rows * tiles.height, columns * tiles.width), by_tiles.pixels

        self.slice = self.lanes * even_part(
            ceil_div(conv.in_channels, self.lanes), tiles.in_channels // self.lanes
        )
        self.block = self.registers.vectors * self.lanes
        self.blocks = ceil_div(conv.out_channels, self.block)
        self.chunk_blocks = even_part(self.blocks, tiles.out_channels // self.block)
        self.slices, self.block_chunks = (
            ceil_div(conv.in_channels, self.slice),
            ceil_div(self.blocks, self.chunk_blocks),
        )
        self.parts = conv.groups * self.slices * self.block_chunks

    def seconds(self, split_k: int) -> float:
        conv, (window_h, window_w) = self.conv, self.window
        whole, rest = divmod(conv.in_channels, self.slice)
        columns = whole * round_up(self.slice, self.registers.columns) + round_up(
            rest, self.registers.columns
        )
        vectors, products_w = conv.groups * self.blocks * self.registers.vectors, len(self.across.input)
        cycles = (
            (self.count + 8 * self.box.count(conv)) * self.products * columns * vectors * tasks.MULTIPLY_ADD
        )
        input_vectors = conv.groups * ceil_div(conv.in_channels, self.lanes) * self.block_chunks
        cycles += (
            self.count
            * _TRANSFORM
            * (
                input_vectors * (window_h * (2 * window_w + products_w) + self.products)
                + vectors
                * self.slices
                * (self.tiles.height * (self.tiles.width + products_w) + self.products)
            )
        )
        per_split = vectors * conv.in_channels * self.products * 3 * _TRANSFORM
        per_split += conv.weight.size * tasks.DELIVERY / (self.lanes / 2 if split_k > 1 else 1)
        return tasks.split_seconds(cycles, per_split, self.parts, split_k, self.device)

    def recipe(self) -> Recipe:
        conv, (height, width), (columns, vectors) = self.conv, self.tiles[:2], self.registers
        line = 64 // acc_bytes(conv)

        def skewed(length: int) -> int:
            """Pitches of an odd number of lines spread their rows over all the sets of a cache."""
            return (ceil_div(length, line) | 1) * line

        tile_pitch, panel = skewed(self.slice), skewed(_BOX_TILES * self.block)
        inputs, gradients = skewed(_BOX_TILES * tile_pitch + columns), skewed(self.chunk_blocks * panel)
        totals = skewed(round_up(self.slice, columns) * self.chunk_blocks * self.block)
        strip = self.window[0] * (self.window[1] + (self.box.columns - width) * conv.stride[1]) * self.slice
        constants = source.defines(
            TILE_H=height, TILE_W=width, WINDOW_H=self.window[0], WINDOW_W=self.window[1],
            PRODUCTS_H=len(self.down.input), PRODUCTS_W=len(self.across.input), COLUMNS=columns, VECTORS=vectors,
            CHUNK_BLOCKS=self.chunk_blocks, TILE_PITCH=tile_pitch, INPUTS_PITCH=inputs, PANEL=panel // self.lanes,
            GRADIENTS_PITCH=gradients // self.lanes, TOTALS_PITCH=totals // self.lanes,
        )  # fmt: skip
        text = stage_source(plain_axis(0, 1, 1), plain_axis(0, 1, 1), self.slice) + constants
        text += "".join(map(_transforms_source, "hw", (height, width), conv.taps, conv.stride))
        text += source.include(__file__, "winograd.cl")
        return tasks.task_recipe(
            self.form, self.device, text, parts=self.parts, split_k=self.tiles.split_k, box=self.box,
            slab=self.products * (inputs + gradients + totals) + strip,
        )  # fmt: skip


def _phase_taps(conv: ConvProblem) -> list[int]:
    return list(map(ceil_div, conv.taps, conv.stride))


def _tile_sizes(conv: ConvProblem) -> Iterator[tuple[int, int]]:
    """The tile sizes that are accurate enough. Along an axis without taps to share, a tile is one output long."""

    def length(size: int, taps: int) -> int:
        return min(size, MAX_PRODUCTS + 1 - taps) if taps > 1 else 1

    taps_h, taps_w = _phase_taps(conv)
    # Each addition rounds in proportion to the sum so far, within a box and then over the boxes.
    rounding = (
        0.21
        * math.sqrt(8 + (_BOX_TILES + _LONGEST_SPLIT) / 2)
        * float(np.finfo(accumulator_type(conv.dtype)).eps)
    )
    for size in dict.fromkeys((length(n, taps_h), length(n, taps_w)) for n in range(2, 6)):
        growth = math.prod(axis.error_growth for axis in map(transforms, size, conv.taps, conv.stride))
        if growth * rounding <= _SAFE_SHARE * conv.tolerance:
            yield size


@cache
def _transforms_source(axis: str, outputs: int, taps: int, stride: int) -> str:
    matrices = transforms(outputs, taps, stride)
    roles = {"input": matrices.input, "gradient": matrices.output.T, "weight": matrices.weight.T}
    return "".join(product_source(f"{role}_along_{axis}", matrix) for role, matrix in roles.items())
