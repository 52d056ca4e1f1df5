"""The two algorithms of this folder's flash.cl: on `mma.sync`, and on Hopper's `wgmma`."""

from abc import abstractmethod
from functools import partial
from itertools import product
from typing import ClassVar, NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import ELEMENT_TYPES
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Launch, Recipe
from ....common.matrix import MMA, WGMMA, MatrixUnit, long_sum_refusal, wgmma_function
from ...nvidia.tiles import Tile, fullest, local_room, row_bytes, tiles_source, unit_refusal
from ...problem import AttentionProblem
from .. import params
from ..problem import AttentionGradientProblem

_STEP_ROWS = 16, 32, 48, 64, 80, 112
#: A lane's registers for addresses and counters, and those that a bias adds.
_OTHER_REGISTERS, _BIAS_REGISTERS = 32, 24
#: The most columns of results that one launch accumulates.
_MOST_COLUMNS = 320
#: The candidates are the pairs of so many of the best tiles for either role.
_SHORTLIST = 3
#: The exponent of the p-norm that combines a core's throughput with a work-group's latency.
_OVERLAP = 4.7


class Role(NamedTuple):
    """What a launch computes: the macros of these names in `roles.cl` and `flash.cl`."""

    owns_keys: bool
    gives_result: bool
    gives_dv: bool

    def lengths(self, problem: AttentionProblem) -> tuple[int, int]:
        """The rows of a head that it owns, and the others."""
        return (problem.keys, problem.queries) if self.owns_keys else (problem.queries, problem.keys)

    def columns(self, problem: AttentionProblem) -> int:
        """Those of its results."""
        head, value = round_up(problem.head_size, 16), round_up(problem.value_size, 16)
        return self.gives_result * head + self.gives_dv * value


class Tiles(NamedTuple):
    """For the launch that owns queries and for those that own keys: the warps, and the other rows in one step."""

    query_warps: int
    keys: int
    key_warps: int
    queries: int


def roles_of(problem: AttentionProblem) -> list[Role]:
    """The launches, in their order."""
    of_queries, of_keys = Role(owns_keys=False, gives_result=True, gives_dv=False), Role(True, True, True)
    if of_keys.columns(problem) <= _MOST_COLUMNS:
        return [of_queries, of_keys]
    return [of_queries, of_keys._replace(gives_dv=False), of_keys._replace(gives_result=False)]


class FlashGradient(Algorithm[AttentionGradientProblem, Tiles]):
    unit: ClassVar[MatrixUnit]
    warp_counts: ClassVar[tuple[int, ...]]
    #: The share of the architecture's matrix rate that the unit reaches.
    efficiency: ClassVar[float]

    @abstractmethod
    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        """The source that defines the products."""

    def refusal(self, problem: AttentionGradientProblem, device: Capabilities) -> str | None:
        if refusal := unit_refusal(problem.forward, device, self.unit, *problem.own_layouts.values()):
            return refusal
        if not self.candidates(problem, device):
            return "lacks the registers or the local memory for heads of this size"
        return long_sum_refusal(problem.forward.queries)

    def candidates(self, problem: AttentionGradientProblem, device: Capabilities) -> list[Candidate[Tiles]]:
        first, *later = roles_of(problem.forward)
        best = (self._ranked(problem.forward, device, roles)[:_SHORTLIST] for roles in ([first], later))
        return [Candidate(Tiles(*a, *b), one + two) for (one, a), (two, b) in product(*best)]

    def allows(self, problem: AttentionGradientProblem, device: Capabilities, parameters: Tiles) -> bool:
        return all(
            size[0] in self.warp_counts
            and size[1] in _STEP_ROWS
            and _tile(problem.forward, device, role, size)
            for role, size in _sizes(problem.forward, parameters)
        )

    def _ranked(
        self, problem: AttentionProblem, device: Capabilities, roles: list[Role]
    ) -> list[tuple[float, tuple[int, int]]]:
        """The time that these launches take with each size of tile that fits, best first."""
        found = []
        for size in product(self.warp_counts, _STEP_ROWS):
            tiles = {role: tile for role in roles if (tile := _tile(problem, device, role, size))}
            if len(tiles) == len(roles):
                found.append(
                    (sum(self.launch_seconds(problem, device, *pair) for pair in tiles.items()), size)
                )
        return sorted(found)

    def launch_seconds(
        self, problem: AttentionProblem, device: Capabilities, role: Role, tile: Tile
    ) -> float:
        """The constants are clocks of one core, fitted on Hopper to the tiles on `benchmarks/attention.py`'s cases."""
        core, (own, others) = device.architecture, role.lengths(problem)
        groups = ceil_div(problem.heads * ceil_div(own, tile.queries), device.cores)
        steps = ceil_div(others, tile.keys) / (1 + problem.is_causal)
        width = round_up(problem.head_size, 16) + role.gives_result * round_up(problem.value_size, 16)
        width += role.columns(problem)
        multiplying = width / (self.efficiency * (core.matrix_lanes or core.core_lanes))
        per_score = multiplying + 0.05 + 0.16 * (problem.bias is not None)
        busy = groups * tile.queries * (steps * (tile.keys * per_score + 1.2) + 0.115 * width)
        waves = (ceil_div(groups, tile.occupancy) + groups / tile.occupancy) / 2
        latency = waves * (5600 + steps * (670 + tile.keys * (74 * multiplying + 8.2)))
        return float((busy**_OVERLAP + latency**_OVERLAP) ** (1 / _OVERLAP) + 3800) / device.clock_hz

    def recipe(self, problem: AttentionGradientProblem, device: Capabilities, parameters: Tiles) -> Recipe:
        launches = []
        for role, size in _sizes(problem.forward, parameters):
            tile = _tile(problem.forward, device, role, size)
            assert tile
            launches.append(self.launch(problem, device, role, tile))
        return Recipe(tuple(launches))

    def launch(
        self, problem: AttentionGradientProblem, device: Capabilities, role: Role, tile: Tile
    ) -> Launch:
        """The tile's `queries` are a work-group's own rows, and its `keys` are the other rows."""
        forward, bias = problem.forward, problem.forward.bias
        constants = source.defines(
            OWNS_KEYS=role.owns_keys,
            GIVES_RESULT=role.gives_result,
            GIVES_DV=role.gives_dv,
            TILE_OWN=tile.queries,
            TILE_OTHER=tile.keys,
            STAGES=_stages(forward, device, role, tile),
            RESULT_ACCS=round_up(forward.head_size, 16) // 2,
            DV_ACCS=round_up(forward.value_size, 16) // 2,
            BIAS_IS_CONTIGUOUS=bias is not None and bias.is_contiguous_along(-1 - role.owns_keys),
        )
        text = (
            params.prelude(problem, device)
            + constants
            + tiles_source(forward, device, self.unit, tile)
            + self._products(forward, device, tile)
            + source.include(__file__, "flash.cl")
        )
        groups = forward.heads * ceil_div(role.lengths(forward)[0], tile.queries)
        arguments = *params.arguments(problem), params.deltas(problem)
        return Launch(text, "attention_gradient", arguments, (groups,), (tile.threads,))


class MmaAttentionGradient(FlashGradient):
    name = "mma"
    unit = MMA
    warp_counts = 2, 4, 8
    efficiency = 0.35

    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        return source.include(__file__, "mma.cl")


class WgmmaAttentionGradient(FlashGradient):
    name = "wgmma"
    unit = WGMMA
    warp_counts = 4, 8
    efficiency = 0.72

    def _products(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> str:
        name = ELEMENT_TYPES[problem.dtype].short_name
        return (
            wgmma_function(device, "set_dots", tile.keys, name, stores_a=True, overwrites=True)
            + wgmma_function(device, "add_dots", tile.keys, name, stores_a=True)
            + wgmma_function(
                device, "add_to_result", round_up(problem.head_size, 16), name, transposes_b=True
            )
            + wgmma_function(device, "add_to_dv", round_up(problem.value_size, 16), name, transposes_b=True)
            + source.include(__file__, "wgmma.cl")
        )


def _sizes(problem: AttentionProblem, tiles: Tiles) -> list[tuple[Role, tuple[int, int]]]:
    return [(role, tiles[2:] if role.owns_keys else tiles[:2]) for role in roles_of(problem)]


def _tile(problem: AttentionProblem, device: Capabilities, role: Role, size: tuple[int, int]) -> Tile | None:
    """A lane holds its results, and a step's weights with their gradient."""
    warps, rows = size
    registers = (
        role.columns(problem) // 2 + rows + _OTHER_REGISTERS + _BIAS_REGISTERS * (problem.bias is not None)
    )
    return fullest(warps, rows, registers, partial(_stages, problem, device, role), device)


def _stages(problem: AttentionProblem, device: Capabilities, role: Role, tile: Tile) -> int:
    room = local_room(device, tile) - tile.queries * row_bytes(problem)
    return min(3, room // (tile.keys * (row_bytes(problem) + 8 * role.owns_keys)))
