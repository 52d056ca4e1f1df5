"""An epilogue as a scalar kernel of its own: the reference for an expression that has no NumPy form."""

from ...core import access, source
from ...core.activation import Activation, scalar_expression
from ...core.capabilities import Capabilities
from ...core.layout import DType, ceil_div
from ...core.recipe import Arguments, Launch, Operand, Recipe, longs
from .epilogue import FusedEpilogue
from .rounding import rounding_option

_GROUP = 64


def lone_epilogue_recipe(activation: Activation, dtype: DType, count: int, device: Capabilities) -> Recipe:
    """The operand "input" is dense (count, 4), with x, slope, shift and z in each row. "output" is dense (count,)."""
    is_fused = isinstance(activation, FusedEpilogue)
    body = activation.expression if is_fused else f"return {scalar_expression(activation)};"
    text = (
        rounding_option(activation, device)
        + access.float_types(dtype)
        + source.defines(BODY=body)
        + source.include(__file__, "lone_epilogue.cl")
    )
    arguments: Arguments = Operand("input"), Operand("output"), *longs(count)
    group = min(_GROUP, device.max_group)
    return Recipe((Launch(text, "apply", arguments, (ceil_div(count, group),), (group,)),))
