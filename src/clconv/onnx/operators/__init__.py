"""Each ONNX operator, as a function that adds its work to a graph. Importing a family registers it."""

from . import (
    attention,
    einsum,
    indexing,
    layers,
    norms,
    pointwise,
    pools,
    randomness,
    rearranging,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    signal,
)
from .registry import OPERATORS, Operator

FAMILIES = (
    layers,
    pools,
    norms,
    resize,
    sampling,
    pointwise,
    reductions,
    shapes,
    indexing,
    rearranging,
    signal,
    randomness,
    attention,
    einsum,
    recurrent,
)

__all__ = ["FAMILIES", "OPERATORS", "Operator"]
