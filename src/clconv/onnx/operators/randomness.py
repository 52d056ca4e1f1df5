"""Random numbers"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ...core.element_types import accumulator_type, is_float
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.layout import Array, DType, Shape
from ...graph import randomness
from ...graph.builder import Graph
from ...graph.ir import Value
from ..files import TYPES, type_name
from .pointwise import unknown_type
from .reductions import wide
from .registry import operator


def _bad_distribution(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    if (number := attributes.get("dtype")) and not (number in TYPES and is_float(TYPES[number])):
        return f"dtype={type_name(number)}"
    if min(attributes.get("shape", ()), default=0) < 0:
        return f"shape={attributes['shape']}"
    low, high = attributes.get("low", 0.0), attributes.get("high", 1.0)
    return None if low <= high else f"low={low} with high={high}"


def _no_samples(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    return f"sample_size={count}" if (count := attributes.get("sample_size", 1)) < 1 else None


def _result_type(number: int, default: DType) -> DType:
    if not is_float(dtype := TYPES.get(number, default)):
        raise ArgumentTypeError(f"it makes floats, not {dtype}; set its dtype attribute")
    return dtype


def _normal(g: Graph, key: Value, shape: Shape, dtype: DType, mean: float, scale: float) -> Value:
    if 0 in shape:
        return g.full(shape, 0, dtype)
    return g.cast(randomness.normal(g, key, shape, dtype) * scale + mean, dtype)


def _uniform(g: Graph, key: Value, shape: Shape, dtype: DType, low: float, high: float) -> Value:
    if 0 in shape:
        return g.full(shape, 0, dtype)
    # Rounding would otherwise reach `high`, which the range leaves out.
    last = float(np.nextafter(dtype.type(high), dtype.type(low)))
    share = randomness.uniform(g, key, shape, dtype)
    return g.cast(g.clip(share * high + (1 - share) * low, min(low, last), last), dtype)


# The keyword `seed` of these operators takes effect through `key`: see random_keys.py.


@operator("RandomNormal", objection=_bad_distribution)
def random_normal(
    g: Graph, *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0,
    seed: float | None = None, key: Value,
) -> Value:  # fmt: skip
    return _normal(g, key, g.full(shape, 0, bool).shape, TYPES[dtype or 1], mean, scale)


@operator("RandomNormalLike", objection=_bad_distribution)
def random_normal_like(
    g: Graph, input: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0,
    seed: float | None = None, key: Value,
) -> Value:  # fmt: skip
    return _normal(g, key, input.shape, _result_type(dtype, input.dtype), mean, scale)


@operator("RandomUniform", objection=_bad_distribution)
def random_uniform(
    g: Graph, *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0,
    seed: float | None = None, key: Value,
) -> Value:  # fmt: skip
    return _uniform(g, key, g.full(shape, 0, bool).shape, TYPES[dtype or 1], low, high)


@operator("RandomUniformLike", objection=_bad_distribution)
def random_uniform_like(
    g: Graph, input: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0,
    seed: float | None = None, key: Value,
) -> Value:  # fmt: skip
    return _uniform(g, key, input.shape, _result_type(dtype, input.dtype), low, high)


@operator("Bernoulli", objection=unknown_type)
def bernoulli(g: Graph, input: Value, *, dtype: int = 0, seed: float | None = None, key: Value) -> Value:
    share = _uniform(g, key, input.shape, accumulator_type(input.dtype), 0.0, 1.0)
    return g.cast(g.apply("less", share, input), TYPES.get(dtype, input.dtype))


@operator("Multinomial", objection=_no_samples)
def multinomial(
    g: Graph, input: Value, *, dtype: Literal[6, 7] = 6, sample_size: int = 1, seed: float | None = None,
    key: Value,
) -> Value:  # fmt: skip
    """Each sample descends a binary tree of sums. Unlike a search of rounded prefix sums, that cannot end at a class
    of no weight. As in onnxruntime, a class whose log-probability is not finite has none."""
    if input.ndim != 2 or not input.shape[1]:
        raise ArgumentError("it needs a row of log-probabilities for each batch element")
    (batch, classes), logits = input.shape, wide(g, input)
    logits = g.where(g.apply("less", logits, np.inf), logits, -np.inf)
    weights = g.apply("exp", logits - g.reduce("max", logits, 1))
    levels = [g.pad(weights, [(0, 0), (0, (1 << max(classes - 1, 1).bit_length()) - classes)])]
    while (width := levels[-1].shape[1]) > 1:
        levels.append(g.reduce("sum", g.reshape(levels[-1], (batch, width // 2, 2)), 2, keepdims=False))

    rest = _uniform(g, key, (batch, sample_size), weights.dtype, 0.0, 1.0) * levels.pop()
    place = g.full(rest.shape, 0, np.int32)
    for level in reversed(levels):
        left, right = (g.gather_elements(level, 2 * place + side, 1) for side in (0, 1))
        goes_right = g.apply("and", g.apply("greater_equal", rest, left), g.apply("greater", right, 0))
        rest, place = g.where(goes_right, rest - left, rest), 2 * place + g.cast(goes_right, np.int32)
    return g.cast(place, TYPES[dtype])
