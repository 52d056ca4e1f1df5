"""The gradients of `conv1d`, `conv2d` and `conv3d`, with the arguments of `torch.nn.grad`.

`grad_output` is the gradient of the convolution's result. It has that result's shape.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from .core.element_types import STORAGE_ONLY
from .core.errors import ArgumentError, ArgumentTypeError
from .core.layout import Layout, Shape, channels_last
from .core.ranks import at_lowest_rank
from .nn import arguments
from .nn.arguments import AnyArray, PaddingSpec, PerAxis
from .nn.settings import ConvSettings
from .nn.transposed import Shaped, run_transposed
from .ops.conv.problem import check_limits
from .ops.conv.weight_gradient.problem import WeightGradientProblem
from .planning import planner
from .runtime.call import Call, as_array
from .runtime.device import DeviceSpec
from .runtime.tensor import Tensor, copy_into, upload, view

__all__ = [
    "conv1d_bias",
    "conv1d_input",
    "conv1d_weight",
    "conv2d_bias",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_bias",
    "conv3d_input",
    "conv3d_weight",
]


def conv2d_input(
    input_size: Any,
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The gradient of an input of shape `input_size`. It follows `grad_output` in type and in being a `Tensor`."""
    return _of_input(
        2,
        input_size,
        weight,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv2d_weight(
    input: Any,
    weight_size: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The gradient of weights of shape `weight_size`, in the type of `input`. A `Tensor` there gives a `Tensor`.

    It is summed in float32 at least, in a fixed order. For a 16-bit input, `out` may be of float32, which holds the
    sums over large batches that would overflow.
    """
    return _of_weight(
        2,
        input,
        weight_size,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv2d_bias(
    grad_output: Any, *, algorithm: str | None = None, out: Any = None, device: DeviceSpec = None
) -> Any:
    """The gradient of the bias: the sum of `grad_output` over all but its channels. `out` is as for `conv2d_weight`."""
    return _of_bias(2, grad_output, algorithm, out, device)


def conv1d_input(
    input_size: Any,
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """As `conv2d_input`, for `conv1d`."""
    return _of_input(
        1,
        input_size,
        weight,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv1d_weight(
    input: Any,
    weight_size: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """As `conv2d_weight`, for `conv1d`."""
    return _of_weight(
        1,
        input,
        weight_size,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv1d_bias(
    grad_output: Any, *, algorithm: str | None = None, out: Any = None, device: DeviceSpec = None
) -> Any:
    """As `conv2d_bias`, for `conv1d`."""
    return _of_bias(1, grad_output, algorithm, out, device)


def conv3d_input(
    input_size: Any,
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """As `conv2d_input`, for `conv3d`."""
    return _of_input(
        3,
        input_size,
        weight,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv3d_weight(
    input: Any,
    weight_size: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """As `conv2d_weight`, for `conv3d`."""
    return _of_weight(
        3,
        input,
        weight_size,
        grad_output,
        stride,
        padding,
        dilation,
        groups,
        precision,
        algorithm,
        out,
        device,
    )


def conv3d_bias(
    grad_output: Any, *, algorithm: str | None = None, out: Any = None, device: DeviceSpec = None
) -> Any:
    """As `conv2d_bias`, for `conv3d`."""
    return _of_bias(3, grad_output, algorithm, out, device)


def _of_input(
    rank: int, input_size: Any, weight: Any, grad_output: Any, stride: Any, padding: Any, dilation: Any, groups: Any,
    precision: Any, algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    weight, grad_output = as_array("weight", weight), as_array("grad_output", grad_output)
    settings = ConvSettings.check(weight, None, stride, padding, dilation, groups, None, precision, rank)
    shape = _shape("input_size", input_size, (rank + 1, rank + 2))
    _check_gradient(settings, shape, grad_output)
    with Call(grad_output, device, weight=weight, out=out) as call:
        windows = settings.windows_for(shape)
        return run_transposed(call, settings, windows, shape, grad_output, weight, None, None, out, algorithm)


def _of_weight(
    rank: int, input: Any, weight_size: Any, grad_output: Any, stride: Any, padding: Any, dilation: Any, groups: Any,
    precision: Any, algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    input, grad_output = as_array("input", input), as_array("grad_output", grad_output)
    weight: Any = Shaped(_shape("weight_size", weight_size, (rank + 2,)))
    settings = ConvSettings.check(weight, None, stride, padding, dilation, groups, None, precision, rank)
    _check_gradient(settings, input.shape, grad_output)
    with Call(input, device, grad_output=grad_output, out=out) as call:
        dtype = arguments.computed_type(input)
        output = _write(call, out, weight.shape, dtype, input=input, grad_output=grad_output)
        _sum(call, settings, call.read(input, dtype), call.read(grad_output, dtype), output, algorithm)
        return call.result()


def _of_bias(rank: int, grad_output: Any, algorithm: str | None, out: Any, device: DeviceSpec) -> Any:
    grad_output = as_array("grad_output", grad_output)
    if grad_output.ndim - rank not in (1, 2) or not grad_output.shape[-rank - 1]:
        axes = arguments.AXES[rank]
        raise ArgumentError(
            f"grad_output must have shape (N, K, {axes}) or (K, {axes}), with channels, not {grad_output.shape}"
        )
    # A bias is the weight of a depthwise 1×1 layer whose input is all ones.
    channels, taps = grad_output.shape[-rank - 1], (1,) * rank
    weight: Any = Shaped((channels, 1, *taps))
    settings = ConvSettings.check(weight, None, 1, 0, 1, channels, None, "highest", rank)
    with Call(grad_output, device, out=out) as call:
        dtype = arguments.computed_type(grad_output)
        output = _write(call, out, (channels,), dtype, grad_output=grad_output)
        gradient, ones = call.read(grad_output, dtype), upload(np.ones((channels, *taps), dtype), call.device)
        ones = view(ones, lambda array: np.broadcast_to(array, gradient.shape))
        _sum(call, settings, ones, gradient, output[:, None, *(None,) * rank], algorithm)
        return call.result()


def _write(call: Call, out: Any, shape: Shape, dtype: Any, **inputs: AnyArray) -> Tensor:
    call.require(dtype)
    is_widened = (
        dtype in STORAGE_ONLY and isinstance(out, np.ndarray | Tensor) and out.dtype.name == "float32"
    )
    order = channels_last(len(shape)) if len(shape) > 1 else None
    output = call.write(out, shape, np.dtype(np.float32) if is_widened else dtype, order)
    for name, array in inputs.items() if out is not None else ():
        arguments.check_apart(out, name, array)
    return output


def _sum(
    call: Call, settings: ConvSettings, x: Tensor, gradient: Tensor, output: Tensor, algorithm: str | None
) -> None:
    if not x.size:
        zero = upload(np.zeros((), output.dtype), call.device)
        copy_into(output, view(zero, lambda array: np.broadcast_to(array, output.shape)))
        return
    problem = _problem(settings, x._layout, gradient._layout, output._layout)
    planner.run(problem, call.device, algorithm, {"input": x, "gradient": gradient, "output": output})


@lru_cache(maxsize=1024)
def _problem(s: ConvSettings, x: Layout, gradient: Layout, output: Layout) -> WeightGradientProblem:
    operands = {"input": x, "gradient": gradient, "output": output}
    viewed = at_lowest_rank(s.windows_for(x.shape), operands, "output")
    problem = WeightGradientProblem(**viewed, groups=s.groups, is_exact=s.is_exact)
    check_limits(problem.forward)
    return problem


def _shape(name: str, value: Any, ranks: Shape) -> Shape:
    if not arguments.is_sequence(value):
        raise ArgumentTypeError(
            f"{name} must be a shape, such as an array's .shape, not a {type(value).__name__}"
        )
    if len(value) not in ranks or getattr(value, "ndim", 1) != 1:
        found = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else repr(value)[:80]
        raise ArgumentError(f"{name} must be a shape of {' or '.join(map(str, ranks))} lengths, not {found}")
    each = f"each length in {name}"
    return tuple([arguments.integer(each, length, 0) for length in value])


def _check_gradient(settings: ConvSettings, input: Shape, grad_output: AnyArray) -> None:
    stand_in: Any = Shaped(input)
    if (wanted := settings.result_shape(stand_in)) != grad_output.shape:
        raise ArgumentError(
            f"grad_output has shape {grad_output.shape}, but this convolution of an input of shape {input} gives "
            f"{wanted}; pass the forward pass's stride, padding, dilation and groups"
        )
