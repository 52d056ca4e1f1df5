"""`linear`: a 1×1 convolution over an image that is one row of all the input's vectors."""

import math
from typing import Any

from ..core.activation import Activation
from ..core.errors import ArgumentError
from ..runtime.call import Call, as_array
from ..runtime.device import DeviceSpec
from ..runtime.tensor import Tensor, buffer_of, copy_into
from . import arguments
from .conv import conv2d

#: A convolution's axes are counted in 32 bits, so more rows than this go in several.
_ROWS_AT_ONCE = 2**30


def linear(
    input: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | Activation | None = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`activation(input @ weight.T + bias)`, with the arguments of `torch.nn.functional.linear`.

    The weights are packed anew on each call: a 1×1 `Conv2d` is faster for weights that stay the same.

    Args:
        input: (..., C). A host array gives a NumPy array; a `Tensor` gives a `Tensor`, at once.
        weight: (K, C).
        bias: (K,).
        activation: a name such as "relu", or an `Activation`. PReLU's slopes run along the last axis.
        precision: "exact" allows only plain sums, and "high" lets float32 be multiplied as TF32.
        algorithm: as for `conv2d`.
        out: an array or view of shape (..., K) and the result's type.
    """
    input, weight = as_array("input", input), as_array("weight", weight)
    bias = None if bias is None else as_array("bias", bias)
    if weight.ndim != 2 or not weight.size:
        raise ArgumentError(
            f"weight must have shape (out_features, in_features), with no axis empty, not {weight.shape}"
        )
    outputs, inputs = weight.shape
    if input.shape[-1:] != (inputs,):
        raise ArgumentError(
            f"input has shape {input.shape}, but weight {weight.shape} needs its last axis to be {inputs}"
        )
    rows, dtype = math.prod(input.shape[:-1]), arguments.computed_type(input)
    with Call(input, device, weight=weight, bias=bias, out=out) as call:
        call.require(dtype)
        y = call.write(out, (*input.shape[:-1], outputs), dtype)
        for name, other in (("the input", input), ("the weight", weight), ("the bias", bias)):
            arguments.check_apart(out, name, other)
        # Where the leading axes do not join into one, these are copies.
        x_rows, y_rows = call.read(input, dtype).reshape(rows, inputs), y.reshape(rows, outputs)
        filters = call.read(weight, dtype)[:, :, None, None]
        bias = None if bias is None else call.read(bias, dtype)
        # An empty batch goes through too, which checks the other arguments.
        for first in range(0, max(rows, 1), _ROWS_AT_ONCE):
            source, target = (_as_image(matrix[first : first + _ROWS_AT_ONCE]) for matrix in (x_rows, y_rows))
            conv2d(
                source,
                filters,
                bias,
                activation=activation,
                precision=precision,
                algorithm=algorithm,
                out=target,
            )
        if buffer_of(y_rows) is not buffer_of(y):
            copy_into(y, y_rows.reshape(y.shape))
        return call.result()


def _as_image(matrix: Tensor) -> Tensor:
    """(rows, C) as (1, C, 1, rows), or as an empty batch of single pixels."""
    return matrix.T[None, :, None] if len(matrix) else matrix[:, :, None, None]
