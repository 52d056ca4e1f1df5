"""The two algorithms of flash.cl: on `mma.sync`, and on Hopper's `wgmma`."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import product
from typing import ClassVar, NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES, STORAGE_ONLY
from ....core.layout import ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Launch, Recipe
from ...common.activations import fast_forms_source
from ...common.matrix import MMA, WGMMA, MatrixUnit, long_sum_refusal, wgmma_function
from .. import params
from ..problem import AttentionProblem

_TILE_KEYS = 16, 32, 64, 80, 112, 128
#: A lane's registers for addresses, counters and the softmax's state, and the most that it can have.
_OTHER_REGISTERS = 30
_MOST_REGISTERS = 255


class Tile(NamedTuple):
    #: A work-group's warps, of 16 queries each, and the keys in one step.
    warps: int
    keys: int
    #: Work-groups on one multiprocessor.
    occupancy: int

    @property
    def threads(self) -> int:
        return self.warps * MMA.lanes

    @property
    def queries(self) -> int:
        return self.warps * MMA.m


class Flash(Algorithm[AttentionProblem, Tile]):
    unit: ClassVar[MatrixUnit]
    warp_counts: ClassVar[tuple[int, ...]]
    #: The share of the architecture's matrix rate that the unit reaches.
    efficiency: ClassVar[float]

    @abstractmethod
    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        """The source that defines the two products."""

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        if missing := self.unit.refusal(device):
            return missing
        if problem.dtype not in STORAGE_ONLY:
            return f"does not take {problem.dtype}"
        if unaligned := params.unaligned_refusal(problem):
            return unaligned
        if not any(self._tiles(problem, device)):
            return "lacks the registers for heads of this size"
        return long_sum_refusal(problem.keys)

    def _tiles(self, problem: AttentionProblem, device: Capabilities) -> Iterator[Tile]:
        for warps, keys in product(self.warp_counts, _TILE_KEYS):
            registers, alone = _registers(problem, keys), Tile(warps, keys, 1)
            most = device.architecture.registers // (alone.threads * round_up(registers, 8))
            for tile in (alone._replace(occupancy=n) for n in range(min(most, 8), 0, -1)):
                if registers <= _MOST_REGISTERS and _stages(problem, device, tile) >= 2:
                    yield tile
                    break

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
        tile, name = parameters, ELEMENT_TYPES[problem.dtype].short_name
        constants = source.defines(
            THREADS=tile.threads,
            TILE_KEYS=tile.keys,
            STAGES=_stages(problem, device, tile),
            OCCUPANCY=f'"{tile.occupancy}, of {tile.threads}"',
            BIAS_IS_CONTIGUOUS=problem.bias is not None and problem.bias.is_contiguous_along(-1),
            MASK_IS_CONTIGUOUS=problem.mask is not None and problem.mask.is_contiguous_along(-1),
            pack_pair=f"pack_{name}x2",
            unpack_pair=f"unpack_{name}x2",
        )
        text = (
            params.prelude(problem, device)
            + constants
            + self.unit.source(device)
            + fast_forms_source((), device)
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
        operands = source.defines(mma_operands=f"mma_{ELEMENT_TYPES[problem.dtype].short_name}")
        return operands + source.include(__file__, "mma.cl")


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
    stage_bytes = tile.keys * 128 * (ceil_div(problem.head_size, 64) + ceil_div(problem.value_size, 64))
    core = device.architecture
    room = min(device.usable_local_bytes, core.local_bytes // tile.occupancy - 2 * core.reserved_local_bytes)
    return min(3, room // stage_bytes)
