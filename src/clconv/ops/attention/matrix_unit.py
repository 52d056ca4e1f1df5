"""Attention by `matrix_unit.cl`, on the matrix units of AMD, Intel and NVIDIA's Turing."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import ceil_div, round_up
from ...core.recipe import Launch, Recipe
from ..common.gpu_costs import WARP, Counts
from ..common.matrix import main_loop
from ..common.matrix.main_loop import CHUNK
from ..common.matrix.units import LoopUnit, unit_of
from . import params
from .gpu_tiles import (
    GpuAttention,
    column_counts,
    loads_for_score,
    score_instructions,
    seen_keys,
    work_groups,
)
from .problem import AttentionProblem

#: TILE_K: the halves in a row of a panel.
_PANEL = 32
_OTHER_REGISTERS = 50


class Tile(NamedTuple):
    queries: int
    keys: int
    threads: int
    #: The output's columns in one work-group. Where that is not all, several compute the same scores.
    columns: int


_SHAPES = tuple(product((128, 64, 32), (64, 32), (256, 128, 64)))


@dataclass(frozen=True)
class _Schedule:
    """One tile for one problem on one unit."""

    problem: AttentionProblem
    unit: LoopUnit
    tile: Tile

    @property
    def depth(self) -> int:
        return round_up(self.problem.head_size, _PANEL)

    @property
    def width(self) -> int:
        return self.tile.columns

    @property
    def lanes_down(self) -> int:
        """The lanes that share a query."""
        return self.unit.lanes * self.unit.lane_columns // self.unit.n

    @property
    def warp_queries(self) -> int:
        return self.tile.queries * self.unit.lanes // self.tile.threads

    @property
    def value_passes(self) -> int:
        return main_loop.passes_for(self.width * _PANEL, self.tile.threads, is_transposed=True)

    @property
    def local_bytes(self) -> int:
        queries, keys = self.tile[:2]
        halves = queries * (max(self.depth, self.width + CHUNK) + keys) + keys * (self.depth + self.width)
        return 2 * halves + 4 * queries * self.lanes_down

    @property
    def registers(self) -> int:
        """Both products' accumulators, the fragments, the chunks in flight, and the loads of a bias or a mask."""
        (queries, keys, threads, _), unit = self.tile, self.unit
        scores, mixed = queries * keys // threads, queries * self.width // threads
        fragments = self.warp_queries // unit.n * unit.b_words + 2 * unit.a_words
        key_passes = main_loop.passes_for(keys * _PANEL, threads, is_transposed=False)
        chunks = (self.depth * key_passes + keys * self.value_passes) // _PANEL
        return (
            scores * (1 + loads_for_score(self.problem)) + mixed + fragments + 5 * chunks + _OTHER_REGISTERS
        )

    def fits(self, device: Capabilities) -> bool:
        return (
            self.warp_queries % self.unit.n == 0
            and self.tile.keys % (CHUNK * self.lanes_down) == 0
            and self.value_passes <= CHUNK
            and self.tile.threads <= device.max_group
            and self.local_bytes <= min(device.usable_local_bytes, _most_local_bytes(device))
            and self.registers <= main_loop.most_registers(device)
        )


class MatrixUnitAttention(GpuAttention[Tile]):
    name = main_loop.NAME
    uses_matrix_unit = True

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has_fast_unit and not device.has("mma")

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        if found := main_loop.refusal(device, problem.dtype, is_exact=False, gemm_k=problem.keys):
            return found
        if found := params.unaligned_refusal(problem):
            return found
        return (
            None if any(self.settings(problem, device)) else "lacks the local memory for heads of this size"
        )

    def settings(self, problem: AttentionProblem, device: Capabilities) -> Iterator[Tile]:
        for shape in _SHAPES:
            tiles = (Tile(*shape, columns) for columns in column_counts(problem, 16))
            yield from islice((tile for tile in tiles if _schedule(problem, device, tile).fits(device)), 1)

    def counts(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, s = parameters, _schedule(problem, device, parameters)
        unit, warps = s.unit, tile.threads // WARP
        steps = ceil_div(seen_keys(problem, tile.queries), tile.keys)
        scores, staged = tile.queries * tile.keys, 2 * tile.keys * (s.depth + s.width)
        fragment_words = sum(
            (rows // unit.m * unit.a_words + s.warp_queries // unit.n * unit.b_words) * gemm_k / unit.load_k
            for rows, gemm_k in ((tile.keys, s.depth), (s.width, tile.keys))
        )
        softmax = (scores * score_instructions(problem) + tile.queries * s.width) / WARP
        return Counts(
            tiles=work_groups(problem, tile.queries, tile.columns),
            occupancy=device.occupancy(tile.threads, s.registers, s.local_bytes),
            warps=warps,
            multiplying=steps * scores * (s.depth + s.width) / 2048,
            instructions=steps * (softmax + 100 * warps),
            local=steps * (warps * fragment_words + (staged + scores) / 64),
            fetched=steps * staged,
            waits=2 * steps,
            outputs=tile.queries * s.width / tile.threads,
            memory=problem.operand_bytes,
        )

    def recipe(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, s = parameters, _schedule(problem, device, parameters)
        name = ELEMENT_TYPES[problem.dtype].short_name
        constants = source.defines(
            TILE_QUERIES=tile.queries, TILE_KEYS=tile.keys, TILE_V=s.width, TILE_K=_PANEL, THREADS=tile.threads, RUN=1,
            V_PASSES=s.value_passes, pack_chunk=f"pack_{name}x8", pack_pair=f"pack_{name}x2",
        )  # fmt: skip
        text = params.prelude(problem, device) + constants + s.unit.source(device)
        text += source.include(__file__, "matrix_unit.cl")
        groups = work_groups(problem, tile.queries, tile.columns)
        return Recipe((Launch(text, "attend", params.arguments(problem), (groups,), (tile.threads,)),))


def _schedule(problem: AttentionProblem, device: Capabilities, tile: Tile) -> _Schedule:
    unit = unit_of(device)
    assert unit
    return _Schedule(problem, unit, tile)


def _most_local_bytes(device: Capabilities) -> int:
    """Even on Hopper, only a single array may pass NVIDIA's usual limit."""
    return device.standard_local_bytes if device.has("ptx") else device.usable_local_bytes
