"""The two algorithms of flash.cl: on `mma.sync`, and on Hopper's `wgmma`."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import ClassVar

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES
from ....core.layout import ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Launch, Recipe
from ...common.matrix import MMA, WGMMA, MatrixUnit, wgmma_function
from .. import params
from ..problem import AttentionProblem
from .tiles import Tile, fullest, local_room, row_bytes, tiles_source, unit_refusal

_TILE_KEYS = 16, 32, 64, 80, 112, 128
#: A lane's registers for addresses, counters and the softmax's state.
_OTHER_REGISTERS = 30


class Flash(Algorithm[AttentionProblem, Tile]):
    unit: ClassVar[MatrixUnit]
    warp_counts: ClassVar[tuple[int, ...]]
    #: The share of the architecture's matrix rate that the unit reaches.
    efficiency: ClassVar[float]

    @abstractmethod
    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        """The source that defines the two products."""

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        if refusal := unit_refusal(problem, device, self.unit):
            return refusal
        return None if any(self._tiles(problem, device)) else "lacks the registers for heads of this size"

    def _tiles(self, problem: AttentionProblem, device: Capabilities) -> Iterator[Tile]:
        for warps, keys in product(self.warp_counts, _TILE_KEYS):
            if tile := fullest(
                warps, keys, _registers(problem, keys), partial(_stages, problem, device), device
            ):
                yield tile

    def candidates(self, problem: AttentionProblem, device: Capabilities) -> list[Candidate[Tile]]:
        return [
            Candidate(tile, self._seconds(problem, device, tile)) for tile in self._tiles(problem, device)
        ]

    def allows(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> bool:
        return parameters in self._tiles(problem, device)

    def _seconds(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> float:
        """The constants are clocks of one core, fitted on Hopper to every tile on `benchmarks/attention.py`'s cases."""
        core, extras = device.architecture, (problem.bias is not None) + (problem.mask is not None)
        groups = ceil_div(problem.heads * ceil_div(problem.queries, tile.queries), device.cores)
        steps = ceil_div(problem.keys, tile.keys) / (1 + problem.is_causal)
        width = round_up(problem.head_size, 16) + round_up(problem.value_size, 16)
        multiplying = width / (self.efficiency * (core.matrix_lanes or core.core_lanes))
        per_query = steps * (tile.keys * (multiplying + 0.038 + 0.11 * extras) + 1.6) + width / 24
        # Many warps that meet at one barrier leave the core idle, unless it has other work-groups.
        idling = 1 + 0.4 * max(1 - 4 / tile.warps, 0) / tile.occupancy
        waves = (ceil_div(groups, tile.occupancy) + groups / tile.occupancy) / 2
        latency = 3700 + steps * (100 + 1.9 * tile.keys / self.efficiency)
        return (groups * tile.queries * per_query * idling + waves * latency + 6000) / device.clock_hz

    def recipe(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile = parameters
        constants = source.defines(
            TILE_KEYS=tile.keys,
            STAGES=_stages(problem, device, tile),
            BIAS_IS_CONTIGUOUS=problem.bias is not None and problem.bias.is_contiguous_along(-1),
            MASK_IS_CONTIGUOUS=problem.mask is not None and problem.mask.is_contiguous_along(-1),
        )
        text = (
            params.prelude(problem, device)
            + constants
            + tiles_source(problem, device, self.unit, tile)
            + self._products(problem, device, tile)
            + source.include(__file__, "flash.cl")
        )
        groups = problem.heads * ceil_div(problem.queries, tile.queries)
        return Recipe((Launch(text, "attend", params.arguments(problem), (groups,), (tile.threads,)),))


class MmaAttention(Flash):
    name = "mma"
    unit = MMA
    warp_counts = 2, 4, 8
    efficiency = 0.38

    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        return source.include(__file__, "mma.cl")


class WgmmaAttention(Flash):
    name = "wgmma"
    unit = WGMMA
    warp_counts = 4, 8
    efficiency = 0.7

    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        name, columns = ELEMENT_TYPES[problem.dtype].short_name, round_up(problem.value_size, 16)
        return (
            wgmma_function(device, "set_scores", tile.keys, name, overwrites=True)
            + wgmma_function(device, "add_scores", tile.keys, name)
            + wgmma_function(device, "add_outputs", columns, name, transposes_b=True)
            + source.include(__file__, "wgmma.cl")
        )


def _registers(problem: AttentionProblem, keys: int) -> int:
    """A lane holds the queries, the scores, the packed weights of the step before, and the outputs."""
    fragments = round_up(problem.head_size, 16) // 4 + keys * 3 // 4 + round_up(problem.value_size, 16) // 2
    return fragments + _OTHER_REGISTERS + 24 * (problem.bias is not None or problem.mask is not None)


def _stages(problem: AttentionProblem, device: Capabilities, tile: Tile) -> int:
    return min(3, local_room(device, tile) // (tile.keys * row_bytes(problem)))
