"""The gradients of attention by this folder's `tiled.cl`, for any GPU, any strides and every float type."""

from dataclasses import replace

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Layout, ceil_div
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Launch, Recipe
from ...common.fma_loop import Side
from ...common.registers import register_file
from ...common.vectors import lanes
from ..problem import AttentionProblem
from ..tiled import Tile, Tiled
from . import params
from .problem import AttentionGradientProblem


class _DoubledForward(Tiled):
    """The launch that owns keys has each of the forward pass's products twice, so that pass's tiles and costs serve."""

    product_sets = 2

    def settings(self, problem: AttentionProblem, device: Capabilities) -> list[Tile]:
        """Where registers are too few for any tile, one that spills is still far faster than a lone work-item."""
        fitting = super().settings(problem, device)
        return fitting if fitting[0].scoring.threads > 1 else Tiled().settings(problem, device)


_MODEL = _DoubledForward()
#: Both launches have seven products, and the forward pass has two.
_WORK = 3.5


class TiledAttentionGradient(Algorithm[AttentionGradientProblem, Tile]):
    """A tile's `queries` are a work-group's own rows, and its `keys` are the other rows."""

    name = "tiled"

    def refusal(self, problem: AttentionGradientProblem, device: Capabilities) -> str | None:
        return _MODEL.refusal(problem.forward, device)

    def candidates(self, problem: AttentionGradientProblem, device: Capabilities) -> list[Candidate[Tile]]:
        found = _MODEL.candidates(_like_forward(problem), device)
        return [Candidate(tile, _WORK * seconds) for tile, seconds in found]

    def recipe(self, problem: AttentionGradientProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return Recipe(tuple(_launch(problem, device, parameters, owns_keys=owns) for owns in (False, True)))


def _like_forward(problem: AttentionGradientProblem) -> AttentionProblem:
    """The forward problem, with an output as wide as the widest gradient."""
    forward = problem.forward
    return replace(forward, value=forward.key) if forward.head_size > forward.value_size else forward


def _launch(
    problem: AttentionGradientProblem, device: Capabilities, tile: Tile, *, owns_keys: bool
) -> Launch:
    forward = problem.forward
    of_queries, of_keys = (forward.query, problem.gradient), (forward.key, forward.value)
    own, others = (of_keys, of_queries) if owns_keys else (of_queries, of_keys)
    results = (problem.key_gradient, problem.value_gradient) if owns_keys else (problem.output,)
    column_tiles = ceil_div(max(x.shape[-1] for x in results), tile.columns)
    side_qk, side_gv = (source.struct("Side", Side.of(x, device, tile.columns, k_axis=-2)) for x in others)
    text = params.prelude(problem, device) + tile.scoring.source(
        device, _common_side(own, device, tile.queries), _common_side(others, device, tile.keys)
    )
    text += source.defines(
        OWNS_KEYS=owns_keys,
        TILE_V=tile.columns,
        COLUMN_TILES=column_tiles,
        SIDE_QK=side_qk,
        SIDE_GV=side_gv,
        RESULT_LANES=min(4, *(lanes(x, -1, device) for x in results)),
    )
    text += register_file(device, _MODEL.registers(_like_forward(problem), device, tile))
    text += source.include(__file__, "tiled.cl")
    groups = forward.heads * ceil_div(own[0].shape[-2], tile.queries) * column_tiles
    arguments = *params.arguments(problem), params.deltas(problem)
    return Launch(text, "attention_gradient", arguments, (groups,), (tile.scoring.threads,))


def _common_side(matrices: tuple[Layout, Layout], device: Capabilities, rows: int) -> Side:
    """A way to fetch either of the two, since one main loop takes both."""
    a, b = (Side.of(x, device, rows, k_axis=-1) for x in matrices)
    if a.is_transposed != b.is_transposed:
        return a._replace(lanes=1, has_whole_quads=False)
    return a._replace(lanes=min(a.lanes, b.lanes), has_whole_quads=a.has_whole_quads and b.has_whole_quads)
