"""Stacks of matrix products by plain multiply-adds, for any GPU. All sizes are kernel arguments."""

from collections.abc import Iterator

from ....core import source
from ....core.capabilities import NO_BARRIERS, Capabilities
from ....core.element_types import accumulator_type
from ....core.recipe import Recipe
from ...common.fma_loop import COEFFICIENTS, LONGEST_PLAIN_SUM, FmaLoop, Side, Tile
from ...common.gpu_costs import WARP, Counts
from ...common.registers import planned_registers, register_file, spill_slowdown
from ..problem import MatmulProblem
from .tiles import GpuMatmul, Tiling

_LOOPS = (
    FmaLoop(128, 128, 8, 8, 8), FmaLoop(128, 64, 16, 8, 8), FmaLoop(64, 64, 16, 8, 8), FmaLoop(64, 64, 16, 8, 4),
    FmaLoop(64, 64, 16, 4, 4), FmaLoop(64, 32, 16, 4, 4), FmaLoop(32, 32, 16, 4, 4), FmaLoop(128, 16, 16, 4, 4),
    FmaLoop(16, 128, 16, 4, 4), FmaLoop(32, 16, 16, 4, 4),
)  # fmt: skip
_BLOCK_K = 2048
#: The kernel counts K in 32 bits.
_MOST_K = 2**30


class TiledMatmul(GpuMatmul[Tile]):
    name, convolution = "tiled", COEFFICIENTS

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "needs a GPU"
        if not device.has_barriers:
            return NO_BARRIERS
        if problem.left.shape[-1] > _MOST_K:
            return f"sums at most {_MOST_K} products"
        fits = any(self.settings(problem, device))
        return None if fits else "needs groups of 32 work-items and 7 KB of local memory"

    def settings(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Tile]:
        for loop in _LOOPS:
            if (
                loop.threads <= device.max_group
                and loop.local_bytes(problem.dtype) <= device.usable_local_bytes
            ):
                for split_k in _tiling(problem, Tile(*loop)).useful_splits(
                    device.cores * 768 // loop.threads
                ):
                    tile = Tile(*loop, split_k)
                    if _accumulator_registers(problem, tile) <= device.architecture.item_accumulators:
                        yield tile

    def counts(self, problem: MatmulProblem, device: Capabilities, parameters: Tile) -> Counts:
        loop, tiling = parameters.loop, _tiling(problem, parameters)
        registers = _registers(problem, device, parameters)
        step = loop.step_work(problem.dtype, *_sides(problem, device, parameters))
        return tiling.counts(
            device,
            occupancy=device.occupancy(loop.threads, registers, loop.local_bytes(problem.dtype)),
            warps=loop.threads // WARP,
            waits=tiling.steps,
            run=4,
            **{name: tiling.steps * count for name, count in step._asdict().items()},
        )._replace(spilling=spill_slowdown(device, registers))

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile = parameters
        text = tile.loop.source(device, *_sides(problem, device, tile))
        text += source.defines(BLOCK_K=_BLOCK_K * _is_long(problem, tile))
        text += register_file(device, _registers(problem, device, tile)) + source.include(
            __file__, "tiled.cl"
        )
        return _tiling(problem, tile).recipe(device, text, tile.threads)


def _tiling(problem: MatmulProblem, tile: Tile) -> Tiling:
    return Tiling(problem, tile.rows, tile.columns, tile.tile_k, tile.split_k)


def _sides(problem: MatmulProblem, device: Capabilities, tile: Tile) -> tuple[Side, Side]:
    return (
        Side.of(problem.left, device, tile.rows, k_axis=-1),
        Side.of(problem.right, device, tile.columns, k_axis=-2),
    )


def _is_long(problem: MatmulProblem, tile: Tile) -> bool:
    return problem.left.shape[-1] > LONGEST_PLAIN_SUM * tile.split_k


def _accumulator_registers(problem: MatmulProblem, tile: Tile) -> int:
    words = accumulator_type(problem.dtype).itemsize // 4
    return tile.own_rows * tile.own_columns * words * (1 + _is_long(problem, tile))


def _registers(problem: MatmulProblem, device: Capabilities, tile: Tile) -> int:
    """Roughly, for each work-item."""
    operands = tile.loop.operand_values * accumulator_type(problem.dtype).itemsize // 4
    values = _accumulator_registers(problem, tile) + operands
    # Each load of a step has an address.
    loads = (
        sum(side.rows // side.lanes for side in _sides(problem, device, tile)) * tile.tile_k // tile.threads
    )
    return planned_registers(device, values + 32, hoisted=values + 40 + 2 * loads)
