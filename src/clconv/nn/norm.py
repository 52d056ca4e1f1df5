"""`batch_norm`, and `fold_batch_norm`, which makes it part of the layer before."""

import math
import numbers
import warnings
from typing import Any

import numpy as np

from ..core.activation import Activation
from ..core.element_types import accumulator_type, finfo
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array
from ..ops.norm.problem import NormProblem
from ..planning import planner
from ..runtime.call import Call, as_array, asarray
from ..runtime.device import DeviceSpec
from ..runtime.tensor import Tensor
from . import arguments
from .arguments import AnyArray


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`activation((input - running_mean) / sqrt(running_var + eps) * weight + bias)`, channel by channel.

    This is PyTorch's `batch_norm` in inference. After a convolution, `fold_batch_norm` makes it free.

    Args:
        input: (N, C) with up to three more axes. A host array gives a NumPy array; a `Tensor`, a `Tensor`.
        running_mean, running_var, weight, bias: each (C,). They are never rounded to 16 bits.
        activation: a name such as "relu", or an `Activation`.
        out: an array or view of the input's shape and the result's type. It may be the input.
    """
    input = as_array("input", input)
    if not 2 <= input.ndim <= 5:
        raise ArgumentError(f"input must have shape (N, C) and up to three more axes, not {input.shape}")
    channels, owner = input.shape[1], f"axis 1 of the input {input.shape}"
    terms = {
        "running_mean": _per_channel("running_mean", running_mean, channels, owner),
        "running_var": _per_channel("running_var", running_var, channels, owner),
    }
    for name, value in (("weight", weight), ("bias", bias)):
        if value is not None:
            terms[name] = _per_channel(name, value, channels, owner)
    eps, record = _eps(eps), arguments.activation_for(activation, channels)
    dtype = arguments.computed_type(input)
    term_type = dtype if all(term.dtype == dtype for term in terms.values()) else accumulator_type(dtype)
    with Call(input, device, out=out, **terms) as call:
        call.require(dtype)
        x = call.read(input, dtype)
        operands = {"input": x, "output": call.write(out, x.shape, dtype, x._layout.order)}
        arguments.check_apart(out, "the input", input, may_be_same=True)
        for name, term in terms.items():
            arguments.check_apart(out, name, term)
        if x.size:
            names = {"running_mean": "mean", "running_var": "variance"}
            operands |= {names.get(name, name): call.read(term, term_type) for name, term in terms.items()}
            layouts = {name: tensor._layout for name, tensor in operands.items()}
            problem = NormProblem(**layouts, eps=eps, activation=record)
            planner.run(problem, call.device, algorithm, operands)
        return call.result()


def fold_batch_norm(
    weight: Any, bias: Any, mean: Any, var: Any, scale: Any = None, shift: Any = None, *, eps: float = 1e-5
) -> tuple[Any, Any]:
    """The weight and bias of a convolution or linear layer that also does its batch norm's work.

    It works in float64 on the host and rounds once, to the weight's type. A `Tensor` weight gives tensors.

    Args:
        weight: (K, ...), with the output channels first.
        bias: (K,) or None.
        mean, var, scale, shift: each (K,); `batch_norm`'s `running_mean`, `running_var`, `weight` and `bias`.
    """
    weight = as_array("weight", weight)
    if weight.ndim < 2:
        raise ArgumentError(f"weight must have shape (out_channels, in_channels, ...), not {weight.shape}")

    def term(name: str, value: Any, default: float | None = None) -> Array:
        if value is None and default is not None:
            return np.asarray(default)
        return np.asarray(_per_channel(name, value, len(weight), f"the weight {weight.shape}"), np.float64)

    variance = term("var", var) + _eps(eps)
    if not (variance > 0).all():
        channel = int(np.argmin(variance > 0))
        raise ArgumentError(f"var + eps must be positive, but is {variance[channel]} in channel {channel}")
    factor = term("scale", scale, 1.0) / np.sqrt(variance)
    exact_weight = np.asarray(weight, np.float64) * factor.reshape(-1, *[1] * (weight.ndim - 1))
    exact_bias = (term("bias", bias, 0.0) - term("mean", mean)) * factor + term("shift", shift, 0.0)

    def rounded(name: str, exact: Array) -> Any:
        with np.errstate(over="ignore"):
            result = exact.astype(arguments.computed_type(weight))
        if (lost := np.isinf(result) & np.isfinite(exact)).any():
            raise ArgumentError(
                f"the folded {name} reaches {exact[lost][0]:.3g}, too large for {result.dtype}; widen it"
            )
        return asarray(result, device=weight.device) if isinstance(weight, Tensor) else result

    limits, largest = finfo(arguments.computed_type(weight)), abs(exact_weight).max(initial=0)
    if 0 < largest < limits.tiny:
        warnings.warn(
            f"the folded weights reach only {largest:.3g}, so {limits.dtype} loses their digits; widen them",
            stacklevel=2,
        )
    return rounded("weight", exact_weight), rounded("bias", exact_bias)


def _per_channel(name: str, value: Any, channels: int, owner: str) -> AnyArray:
    array = as_array(name, value)
    if array.shape != (channels,):
        raise ArgumentError(
            f"{name} must have shape ({channels},), one for each channel of {owner}, not {array.shape}"
        )
    return array


def _eps(eps: Any) -> float:
    if not isinstance(eps, numbers.Real):
        raise ArgumentTypeError(f"eps must be a number, not {eps!r}")
    if not 0 <= float(eps) < math.inf:
        raise ArgumentError(f"eps must be finite and not negative, not {eps}")
    return float(eps)
