"""What both passes of attention on tensor cores share: their tiles, what limits those, and the source of `tiles.cl`."""

from collections.abc import Callable
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES, STORAGE_ONLY
from ....core.layout import Layout, ceil_div, round_up
from ...common.activations import fast_forms_source
from ...common.matrix import MMA, MatrixUnit, long_sum_refusal
from .. import params
from ..problem import AttentionProblem

_MOST_REGISTERS = 255


class Tile(NamedTuple):
    #: A work-group's warps, of 16 queries each, and the keys in one step. A backward launch may swap the two.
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


def unit_refusal(
    problem: AttentionProblem, device: Capabilities, unit: MatrixUnit, *others: Layout
) -> str | None:
    """`others` are further matrices that a kernel moves."""
    if missing := unit.refusal(device):
        return missing
    if problem.dtype not in STORAGE_ONLY:
        return f"does not take {problem.dtype}"
    return params.unaligned_refusal(problem, *others) or long_sum_refusal(problem.keys)


def fullest(
    warps: int, keys: int, registers: int, stages: Callable[[Tile], int], device: Capabilities
) -> Tile | None:
    """The tile at the highest occupancy that leaves each lane its registers, and the ring buffer two stages."""
    most = device.architecture.registers // (warps * MMA.lanes * round_up(registers, 8))
    tiles = (Tile(warps, keys, occupancy) for occupancy in range(min(most, 8), 0, -1))
    return next((tile for tile in tiles if registers <= _MOST_REGISTERS and stages(tile) >= 2), None)


def local_room(device: Capabilities, tile: Tile) -> int:
    """The bytes of local memory that one work-group may have."""
    core = device.architecture
    return min(device.usable_local_bytes, core.local_bytes // tile.occupancy - 2 * core.reserved_local_bytes)


def row_bytes(problem: AttentionProblem) -> int:
    """What a key and its value take in local memory."""
    return 128 * (ceil_div(problem.head_size, 64) + ceil_div(problem.value_size, 64))


def tiles_source(problem: AttentionProblem, device: Capabilities, unit: MatrixUnit, tile: Tile) -> str:
    """What `tiles.cl` and the files of its products expect after `params.cl`, and the fast exponential."""
    name = ELEMENT_TYPES[problem.dtype].short_name
    constants = source.defines(
        THREADS=tile.threads,
        OCCUPANCY=f'"{tile.occupancy}, of {tile.threads}"',
        pack_pair=f"pack_{name}x2",
        unpack_pair=f"unpack_{name}x2",
        mma_operands=f"mma_{name}",
    )
    return constants + unit.source(device) + fast_forms_source((), device)
