"""The normalisations. Instance norm arrives as group norm, or as batch norm if it keeps running statistics.

Terms for each channel keep all their axes, so that the engine works them out at the end of the reduction's kernel.
"""

import math
from collections.abc import Sequence
from typing import Any

from ...core.element_types import accumulator_type
from ...graph import Graph, Value
from ...ops.pointwise.functions import Function
from .registry import Site, rule

#: Each loop of a backward pass has its own functions, or the first would store their results for the others.
_NORMALISED = Function("normalise", "(x - y) * (z * w)", lambda x, y, z, w: (x - y) * (z * w))
_CORRELATED = Function("correlate", "(x - y) * z * w", lambda x, y, z, w: (x - y) * z * w)
_CENTRED = Function("centre", "(x - y) * z + w", lambda x, y, z, w: (x - y) * z + w)
_WEIGHTED = Function("weight", "x * y * z", lambda x, y, z: x * y * z)
#: Up to this size, each channel of a group sums the whole group, which spares the launch that would copy the sum.
_NARROW_GROUP = 64


def _by_channel(g: Graph, term: Value, x: Value) -> Value:
    return g.cast(g.reshape(term, (1, term.size, *[1] * (x.ndim - 2))), accumulator_type(x.dtype))


def _other_axes(x: Value) -> tuple[int, ...]:
    return 0, *range(2, x.ndim)


def _flat(g: Graph, term: Value) -> Value:
    return g.reshape(term, (term.size,))


@rule("_native_batch_norm_legit_functional", "native_batch_norm")
def _batch_norm(
    site: Site, x: Value, weight: Value | None, bias: Value | None, running_mean: Any, running_var: Any,
    is_training: bool, momentum: float, eps: float,
) -> list[Any]:  # fmt: skip
    """The result, the mean and the inverse deviation that made it, and the new running statistics."""
    g, running = site.g, [running_mean, running_var]
    if is_training:
        mean, variance = g.moments(x, _other_axes(x))
        count = x.size // x.shape[1]
        if running_mean is not None and count:
            latest = mean, variance * (count / max(count - 1, 1))
            running = [
                g.cast(_flat(g, _by_channel(g, old, x) * (1 - momentum) + new * momentum), old.dtype)
                for old, new in zip(running, latest, strict=True)
            ]
    else:
        mean, variance = (_by_channel(g, term, x) for term in running)
    inverse = 1 / g.apply("sqrt", variance + eps)
    result = (x - mean) * (inverse if weight is None else inverse * _by_channel(g, weight, x))
    result = result if bias is None else result + _by_channel(g, bias, x)
    return [g.cast(result, x.dtype), _flat(g, mean), _flat(g, inverse), *running]


@rule("_native_batch_norm_legit")
def _batch_norm_of_either_form(site: Site, x: Value, weight: Any, bias: Any, *rest: Any) -> list[Any]:
    mean, variance = rest[:-3] or (None, None)
    is_training, momentum, eps = rest[-3:]
    return _batch_norm(site, x, weight, bias, mean, variance, is_training, momentum, eps)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_evaluation(site: Site, x: Value, *rest: Any) -> list[Any]:
    weight, bias, mean, variance, momentum, eps = rest
    return _batch_norm(site, x, weight, bias, mean, variance, False, momentum, eps)


@rule("native_batch_norm_backward")
def _batch_norm_backward(
    site: Site, gradient: Value, x: Value, weight: Value | None, running_mean: Any, running_var: Any, saved_mean: Any,
    saved_inverse: Any, is_training: bool, eps: float, wanted: Any,
) -> tuple[Value, Value, Value]:  # fmt: skip
    g, axes, count = site.g, _other_axes(x), max(x.size // x.shape[1], 1)
    if is_training:
        mean, inverse = _by_channel(g, saved_mean, x), _by_channel(g, saved_inverse, x)
    else:
        mean, inverse = (
            _by_channel(g, running_mean, x),
            1 / g.apply("sqrt", _by_channel(g, running_var, x) + eps),
        )
    gradient = g.cast(gradient, mean.dtype)
    of_bias = g.reduce("sum", gradient, axes)
    of_weight = g.reduce("sum", gradient * (x - mean), axes) * inverse
    scale = inverse if weight is None else inverse * _by_channel(g, weight, x)
    if is_training:
        shift, slope = of_bias * scale / count, of_weight * scale * inverse / count
        # Writing `mean - x` here stops it being merged with `x - mean` above, so it is recomputed and not stored.
        of_input = gradient * scale - shift + (mean - x) * slope
    else:
        of_input = gradient * scale
    terms = (
        g.cast(_flat(g, term), x.dtype if weight is None else weight.dtype) for term in (of_weight, of_bias)
    )
    return g.cast(of_input, x.dtype), next(terms), next(terms)


@rule("native_layer_norm")
def _layer_norm(
    site: Site, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    mean, variance = site.g.moments(x, range(x.ndim - len(shape), x.ndim))
    inverse = 1 / site.g.apply("sqrt", variance + eps)
    result = (x - mean) * inverse
    result = result if weight is None else result * weight
    return [site.g.cast(result if bias is None else result + bias, x.dtype), mean, inverse]


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    site: Site, gradient: Value, x: Value, shape: Sequence[int], mean: Value, inverse: Value, weight: Value | None,
    bias: Value | None, wanted: Any,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """Sums down the columns for the weight and the bias, and along each row for the input."""
    g, dtype, first = site.g, accumulator_type(x.dtype), x.ndim - len(shape)
    rows, features, count = range(first), range(first, x.ndim), max(math.prod(shape), 1)
    gradient, mean, inverse = (g.cast(term, dtype) for term in (gradient, mean, inverse))
    of_weight = g.reduce("sum", g.apply(_CORRELATED, x, mean, inverse, gradient), rows, keepdims=False)
    of_bias = g.reduce("sum", gradient, rows, keepdims=False)
    factor = 1 if weight is None else weight
    weighted = gradient * factor
    shift = g.reduce("sum", weighted, features) * inverse / count
    slope = (
        g.reduce("sum", g.apply(_NORMALISED, x, mean, inverse, weighted), features)
        * inverse
        * inverse
        / count
    )
    of_input = g.apply(_WEIGHTED, gradient, factor, inverse) - g.apply(_CENTRED, x, mean, slope, shift)
    like_weight, like_bias = (x if term is None else term for term in (weight, bias))
    return g.cast(of_input, x.dtype), g.cast(of_weight, like_weight.dtype), g.cast(of_bias, like_bias.dtype)


@rule("normalise_again")
def _normalise_again(
    site: Site, x: Value, mean: Value, inverse: Value, weight: Value | None, bias: Value | None
) -> Value:
    """A norm's result from its saved statistics, by the same arithmetic. A group norm's have two axes."""
    g, shaped = site.g, _for_each_channel if mean.ndim > 1 else _by_channel
    mean, inverse = shaped(g, mean, x), shaped(g, inverse, x)
    result = g.apply(_NORMALISED, x, mean, inverse, 1 if weight is None else _by_channel(g, weight, x))
    return g.narrow(result if bias is None else result + _by_channel(g, bias, x), x.dtype)


@rule("native_group_norm")
def _group_norm(
    site: Site, x: Value, weight: Value | None, bias: Value | None, batch: int, channels: int, pixels: int,
    groups: int, eps: float,
) -> list[Value]:  # fmt: skip
    """Views (N, C, ...) as (N, groups, channels of a group, ...), which any layout allows.

    With one group, or one channel in each, the array keeps its shape. A reshape would only get in the way of fusion.
    """
    g, size = site.g, channels // groups
    split = (channels,) if 1 in (groups, size) else (groups, size)
    grouped, term_shape = g.reshape(x, (batch, *split, *x.shape[2:])), (1, *split, *[1] * (x.ndim - 2))
    mean, variance = g.moments(grouped, range(1 if groups == 1 else 2, grouped.ndim))
    inverse = 1 / g.apply("sqrt", variance + eps)
    result = (grouped - mean) * (inverse if weight is None else inverse * g.reshape(weight, term_shape))
    result = g.cast(result if bias is None else result + g.reshape(bias, term_shape), x.dtype)
    return [g.reshape(result, x.shape), g.reshape(mean, (batch, groups)), g.reshape(inverse, (batch, groups))]


def _for_each_channel(g: Graph, statistic: Value, x: Value) -> Value:
    """A statistic of shape (N, groups), repeated for each channel of a group, so that loops over `x` keep its shape."""
    (batch, groups), ones = statistic.shape, (1,) * (x.ndim - 2)
    size = 1 if groups == 1 else x.shape[1] // groups
    each = g.expand(g.reshape(statistic, (batch, groups, 1)), (batch, groups, size))
    return g.cast(g.reshape(each, (batch, groups * size, *ones)), accumulator_type(x.dtype))


def _summed_in_groups(g: Graph, term: Value, x: Value, groups: int) -> Value:
    """For each sample and channel, the sum of `term` over the channel's group."""
    batch, size = x.shape[0], x.shape[1] // groups
    if groups == 1 or size == 1:
        return g.reduce("sum", term, [1] * (groups == 1))
    members = g.reshape(term, (batch, groups, 1, size))
    if size > _NARROW_GROUP:
        return _for_each_channel(g, g.reshape(g.reduce("sum", members, 3), (batch, groups)), x)
    return g.reshape(g.reduce("sum", g.expand(members, (size, size)), 3), term.shape)


@rule("native_group_norm_backward")
def _group_norm_backward(
    site: Site, gradient: Value, x: Value, mean: Value, inverse: Value, weight: Value | None, batch: int,
    channels: int, pixels: int, groups: int, wanted: Any,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """Two passes over the arrays: one sums each channel of each sample, and one gives the input's gradient."""
    g, axes, count = site.g, range(2, x.ndim), max(channels // groups * pixels, 1)
    mean, inverse = (_for_each_channel(g, term, x) for term in (mean, inverse))
    gradient = g.cast(gradient, mean.dtype)
    sums = g.reduce("sum", gradient, axes)
    products = g.reduce("sum", gradient * (x - mean), axes) * inverse
    scale = inverse if weight is None else inverse * _by_channel(g, weight, x)
    terms = sums * scale / count, products * scale * inverse / count
    shift, slope = (_summed_in_groups(g, term, x, groups) for term in terms)
    # As in batch norm, `mean - x` is recomputed and not stored.
    of_input = g.cast(gradient * scale - shift + (mean - x) * slope, x.dtype)
    of_weight, of_bias = (
        _flat(g, g.cast(g.reduce("sum", term, 0), x.dtype if weight is None else weight.dtype))
        for term in (products, sums)
    )
    return of_input, of_weight, of_bias


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(
    site: Site, gradient: Value, direction: Value, length: Value, norm: Value, dim: int
) -> tuple[Value, Value]:
    of_length = (
        site.g.reduce("sum", gradient * direction, [a for a in range(direction.ndim) if a != dim]) / norm
    )
    return (gradient - direction * (of_length / norm)) * (length / norm), of_length
