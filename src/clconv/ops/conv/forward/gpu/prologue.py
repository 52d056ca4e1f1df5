"""The macros, arguments and costs of prologue.cl, by which `mma` and `wgmma` apply a prologue in registers."""

import math
from typing import NamedTuple

from .....core import access, source
from .....core.element_types import STORAGE_ONLY, c_name
from .....core.recipe import Argument, Operand, ints
from ...problem import ConvProblem
from ...prologue import varies_by_image

#: What a warp issues for one fragment: conversions both ways, multiply-adds, the activation, and loads.
_INSTRUCTIONS = 32


class Fused(NamedTuple):
    source: str
    #: The values for PROLOGUE_PARAMETERS.
    arguments: tuple[Argument, ...]


def refusal(problem: ConvProblem) -> str | None:
    if not problem.prologue:
        return None
    if problem.dtype not in STORAGE_ONLY or problem.groups > 1 or problem.in_channels % 8:
        return "fuses a prologue only for one group of 16-bit channels, in multiples of 8"
    if math.prod(problem.taps) > 1 or problem.is_padded:
        return "fuses a prologue only into an unpadded 1×1 layer"
    for layout in problem.prologue.operands().values():
        if layout.vector_bytes(1) < 2 * layout.dtype.itemsize or max(map(abs, layout.extent)) >= 2**31:
            return (
                "fuses a prologue only if its operands lie in aligned pairs of channels, within 2³¹ elements"
            )
    return None


def instructions(problem: ConvProblem) -> int:
    """For one warp and fragment."""
    return _INSTRUCTIONS if problem.prologue else 0


def registers(problem: ConvProblem, blocks: int) -> int:
    """What the operands of one substep take, with their addresses, in a lane that has `blocks` fragments."""
    if not problem.prologue:
        return 0
    layouts = problem.prologue.operands().values()
    return sum(
        (layout.dtype.itemsize + 2) * (2 * blocks if varies_by_image(layout) else 1) for layout in layouts
    )


def fused(problem: ConvProblem) -> Fused:
    if not (prologue := problem.prologue):
        return Fused(source.defines(HAS_PROLOGUE=False), ())
    operands, scale, shift = prologue.operands(), prologue.scale, prologue.shift or prologue.scale
    macros = {
        "LOAD_SCALE(p)": access.load_aligned(scale.dtype, "p", 2),
        "LOAD_SHIFT(p)": access.load_aligned(shift.dtype, "p", 2),
        "TO_RAW2(v)": access.to_raw(problem.dtype, "v", 2),
    }
    text = source.defines(
        HAS_PROLOGUE=True, HAS_SHIFT=prologue.shift is not None, scale_t=c_name(scale.dtype),
        shift_t=c_name(shift.dtype), VARIES_BY_IMAGE=any(map(varies_by_image, operands.values())),
        PROLOGUE_ACTIVATION=prologue.activation.expression, **macros,
    )  # fmt: skip
    arguments: list[Argument] = []
    for name, layout in operands.items():
        arguments += Operand(name), *ints(layout.strides[0] * varies_by_image(layout))
    return Fused(text, tuple(arguments))
