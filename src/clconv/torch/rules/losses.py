"""The losses that check their arguments or pick by label. PyTorch's decompositions serve the others.

Cross entropy arrives as `_log_softmax` and a negative log likelihood.
"""

from typing import Any

from ...core.element_types import accumulator_type
from ...graph import Graph, Value
from ...graph.indexing import counting
from ...ops.pointwise.functions import Function
from .bounds import is_within, require, whole
from .registry import Site, rule

#: The values of ATen's argument `reduction`.
_NONE, _MEAN = 0, 1
#: Binary cross entropy clamps its logarithms here.
_LEAST_LOG = -100.0
#: It is not marked as a step function: a mere check must not make the nodes before it exact.
_IS_PROBABILITY = Function(
    "is_probability", "(x >= (T)0) & (x <= (T)1)", lambda x: (x >= 0) & (x <= 1), is_test=True
)


def _class_axis(x: Value) -> int:
    return min(x.ndim - 1, 1)


def _by_sample(g: Graph, term: Value, x: Value) -> Value:
    """A term for each sample, with an axis of length 1 where `x` has its classes."""
    return g.reshape(term, [1 if axis == _class_axis(x) else length for axis, length in enumerate(x.shape)])


@rule("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(
    site: Site, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> tuple[Value, Value]:
    """The loss, and the total weight of the labels that count."""
    g, axis, wide = site.g, _class_axis(x), accumulator_type(x.dtype)
    labels, classes = _by_sample(g, whole(site, target), x), x.shape[axis]
    is_ignored = g.apply("equal", labels, ignore_index)
    require(
        site,
        g.apply("or", is_ignored, is_within(labels, 0, classes)),
        f"a target is out of bounds for {classes} classes",
    )
    # The builder refuses a constant index that lies outside, while a kernel only reads zero for it.
    places = g.where(is_ignored, 0, labels) if labels.constant else labels
    weights = g.constant(1, wide) if weight is None else g.cast(g.gather(weight, places, 0), wide)
    losses = g.where(is_ignored, 0, -g.cast(g.gather_elements(x, places, axis), wide) * weights)
    if reduction == _NONE and x.ndim > 1:
        return g.cast(g.reshape(losses, site.shape), x.dtype), g.constant(0, x.dtype)
    loss, total = (g.reduce("sum", terms) for terms in (losses, g.where(is_ignored, 0, weights)))
    loss = loss / total if reduction == _MEAN else loss
    return g.cast(g.reshape(loss, ()), x.dtype), g.cast(g.reshape(total, ()), x.dtype)


@rule("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    site: Site, gradient: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int,
    total_weight: Value,
) -> Value:  # fmt: skip
    """Compares each class with the label, and so fuses into the gradient of the softmax with no scatter."""
    g, axis, wide = site.g, _class_axis(x), accumulator_type(x.dtype)
    labels, classes = _by_sample(g, whole(site, target), x), counting(g, x.shape[axis], x.ndim - axis)
    scale = -g.cast(_by_sample(g, gradient, x) if reduction == _NONE else gradient, wide)
    scale = scale / g.cast(total_weight, wide) if reduction == _MEAN else scale
    scale = scale if weight is None else scale * g.cast(g.reshape(weight, classes.shape), wide)
    if 0 <= ignore_index < x.shape[axis]:
        classes = g.where(g.apply("equal", classes, ignore_index), -1, classes)
    return g.where(g.apply("equal", labels, classes), scale, 0)


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    site: Site, x: Value, target: Value, weight: Any = None, reduction: int = _MEAN
) -> Value:
    g, x, target = site.g, site.g.real(x), site.g.real(target)
    require(
        site,
        g.apply("and", g.apply(_IS_PROBABILITY, x), g.apply(_IS_PROBABILITY, target)),
        "all elements of the input and the target should be between 0 and 1",
    )
    of_zero, of_one = (g.apply("max", log, _LEAST_LOG) for log in (g.apply("log1p", -x), g.apply("log", x)))
    losses = (target - 1) * of_zero - target * of_one
    losses = losses if weight is None else losses * weight
    if reduction == _NONE:
        return losses
    return g.reduce("mean" if reduction == _MEAN else "sum", losses, keepdims=False)
