"""The fused epilogue: pointwise operators that the graph engine moves into the convolution before them."""

from dataclasses import dataclass

from ...core.activation import Activation, BuiltIn

#: The names by which a fused epilogue's expression reads its per-channel operands.
CHANNEL_OPERANDS = ("slope", "shift")


@dataclass(frozen=True)
class FusedEpilogue(Activation):
    """An activation whose expression is OpenCL C statements that end in `return`.

    They may read `x` (the convolution's result), the `CHANNEL_OPERANDS` and `z`, all of the vector type `T`.
    """

    #: The values of the `CHANNEL_OPERANDS` in use, each with one number for each output channel.
    channel_operands: tuple[tuple[float, ...], ...] = ()
    #: Whether the expression reads the residual as `z`. Otherwise the residual is added to `x` first.
    takes_residual: bool = False
    #: The same statements with their functions' fast forms, as for `BuiltIn.fast`.
    fast: str | None = None
    #: Whether the residual is multiplied by the operand `shift` before it is added to `x`.
    scales_residual: bool = False

    def __post_init__(self) -> None:
        """The engine wrote the expression, so it needs no check."""


def channel_operands(activation: Activation) -> tuple[tuple[float, ...], ...]:
    """The values of the `CHANNEL_OPERANDS` that an activation reads."""
    if isinstance(activation, FusedEpilogue):
        return activation.channel_operands
    return (activation.slopes,) if isinstance(activation, BuiltIn) and activation.slopes else ()
