"""An activation made of a whole chain of pointwise operators, which the graph engine fuses into a convolution."""

from dataclasses import dataclass

from ...core.activation import Activation

#: The names by which a chain reads its terms.
TERMS = ("slope", "shift")


@dataclass(frozen=True)
class FusedEpilogue(Activation):
    """Its expression is statements that end in `return`, on `x`, `TERMS` and `z`, all of the vector type `T`."""

    #: Each has one value for each output channel.
    terms: tuple[tuple[float, ...], ...] = ()
    #: Whether the residual is `z`, in place of being added first.
    takes_residual: bool = False

    def __post_init__(self) -> None:
        """The engine wrote it, so it needs no check."""
