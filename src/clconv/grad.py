"""The gradients of `conv2d`, with the arguments of `torch.nn.grad`.

`grad_output` is the gradient of the convolution's result. It has that result's shape.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from .core.element_types import STORAGE_ONLY
from .core.errors import ArgumentError, ArgumentTypeError
from .core.layout import CHANNELS_LAST, Layout, Shape
from .nn import arguments
from .nn.arguments import AnyArray, OneOrTwo
from .nn.conv import ConvSettings, PaddingSpec, _batched
from .nn.transposed import Shaped, run_transposed
from .ops.conv.problem import check_limits
from .ops.conv.weight_gradient.problem import WeightGradientProblem
from .planning import planner
from .runtime.call import Call, as_array
from .runtime.device import DeviceSpec
from .runtime.tensor import Tensor, copy_into, upload, view

__all__ = ["conv2d_bias", "conv2d_input", "conv2d_weight"]


def conv2d_input(
    input_size: Any,
    weight: Any,
    grad_output: Any,
    stride: OneOrTwo = 1,
    padding: PaddingSpec = 0,
    dilation: OneOrTwo = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The gradient of an input of shape `input_size`. It follows `grad_output` in type and in being a `Tensor`."""
    weight, grad_output = as_array("weight", weight), as_array("grad_output", grad_output)
    settings = ConvSettings.check(weight, None, stride, padding, dilation, groups, None, precision)
    shape = _shape("input_size", input_size, (3, 4))
    _check_gradient(settings, shape, grad_output)
    with Call(grad_output, device, weight=weight, out=out) as call:
        windows = settings.windows_for(shape)
        return run_transposed(call, settings, windows, shape, grad_output, weight, None, None, out, algorithm)


def conv2d_weight(
    input: Any,
    weight_size: Any,
    grad_output: Any,
    stride: OneOrTwo = 1,
    padding: PaddingSpec = 0,
    dilation: OneOrTwo = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The gradient of weights of shape `weight_size`, in the type of `input`. A `Tensor` there gives a `Tensor`.

    It is summed in float32 at least, in a fixed order. For a float16 input, `out` may be of float32, which holds the
    sums over large batches that would overflow.
    """
    input, grad_output = as_array("input", input), as_array("grad_output", grad_output)
    weight: Any = Shaped(_shape("weight_size", weight_size, (4,)))
    settings = ConvSettings.check(weight, None, stride, padding, dilation, groups, None, precision)
    _check_gradient(settings, input.shape, grad_output)
    with Call(input, device, grad_output=grad_output, out=out) as call:
        dtype = arguments.computed_type(input)
        output = _write(call, out, weight.shape, dtype, input=input, grad_output=grad_output)
        _sum(call, settings, call.read(input, dtype), call.read(grad_output, dtype), output, algorithm)
        return call.result()


def conv2d_bias(
    grad_output: Any, *, algorithm: str | None = None, out: Any = None, device: DeviceSpec = None
) -> Any:
    """The gradient of the bias: the sum of `grad_output` over all but its channels. `out` is as for `conv2d_weight`."""
    grad_output = as_array("grad_output", grad_output)
    if grad_output.ndim not in (3, 4) or not grad_output.shape[-3]:
        raise ArgumentError(
            f"grad_output must have shape (N, K, H, W) or (K, H, W), with channels, not {grad_output.shape}"
        )
    # A bias is the weight of a depthwise 1×1 layer whose input is all ones.
    channels = grad_output.shape[-3]
    weight: Any = Shaped((channels, 1, 1, 1))
    settings = ConvSettings.check(weight, None, 1, 0, 1, channels, None, "highest")
    with Call(grad_output, device, out=out) as call:
        dtype = arguments.computed_type(grad_output)
        output = _write(call, out, (channels,), dtype, grad_output=grad_output)
        gradient, ones = call.read(grad_output, dtype), upload(np.ones((channels, 1, 1), dtype), call.device)
        ones = view(ones, lambda array: np.broadcast_to(array, gradient.shape))
        _sum(call, settings, ones, gradient, output[:, None, None, None], algorithm)
        return call.result()


def _write(call: Call, out: Any, shape: Shape, dtype: Any, **inputs: AnyArray) -> Tensor:
    call.require(dtype)
    is_widened = (
        dtype in STORAGE_ONLY and isinstance(out, np.ndarray | Tensor) and out.dtype.name == "float32"
    )
    order = CHANNELS_LAST if len(shape) == 4 else None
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
    problem = WeightGradientProblem(
        input=_batched(x),
        gradient=_batched(gradient),
        output=output,
        windows=s.windows_for(x.shape),
        groups=s.groups,
        is_exact=s.is_exact,
    )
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
