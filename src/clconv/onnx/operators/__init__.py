"""Each ONNX operator, as a function that adds its work to a graph. Importing a family registers it."""

from . import (
    attention,
    detection,
    einsum,
    fused,
    indexing,
    layers,
    norms,
    pointwise,
    pools,
    qlinear,
    quantised,
    randomness,
    rearranging,
    recurrent,
    reductions,
    resize,
    sampling,
    selections,
    shapes,
    signal,
    transformers,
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
    selections,
    detection,
    rearranging,
    signal,
    randomness,
    attention,
    einsum,
    recurrent,
    quantised,
    qlinear,
    fused,
    transformers,
)

__all__ = ["FAMILIES", "OPERATORS", "Operator"]
