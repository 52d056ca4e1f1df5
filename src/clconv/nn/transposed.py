"""`conv_transpose2d`: arguments in, a problem out."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..core.activation import Activation
from ..core.errors import ArgumentError
from ..core.layout import Layout, Shape
from ..core.source import FLOAT32
from ..ops.conv.problem import Padding, check_limits
from ..ops.conv.transposed.problem import TransposedProblem, transposed_size
from ..runtime.call import Call, as_array
from ..runtime.device import DeviceSpec
from ..runtime.tensor import reinterpret
from ..tuning import planner
from . import arguments
from .arguments import AnyArray, OneOrTwo
from .conv import PaddingSpec, Settings, _batched, _broadcast, _channels_last, _optional, _read_weights


class Shaped(NamedTuple):
    """Stands for an array in the checks that need only its shape."""

    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: OneOrTwo = 1,
    padding: PaddingSpec = 0,
    output_padding: OneOrTwo = 0,
    groups: int = 1,
    dilation: OneOrTwo = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """Transposed convolution, with the arguments of `torch.nn.functional.conv_transpose2d`.

    The keywords are those of `conv2d`.

    Args:
        input: (N, C, H, W) or (C, H, W).
        weight: (C, K / groups, R, S).
        bias: (K,).
        padding: what is cut from the result's edges, in any of `conv2d`'s forms. "same" gives a result of
            `stride` times the input's size.
        output_padding: what is added to its bottom and right; less than the stride or the dilation.
    """
    input, weight = as_array("input", input), as_array("weight", weight)
    bias, residual = _optional("bias", bias), _optional("residual", residual)
    settings = Settings.check(
        _as_forward(weight, groups), bias, stride, padding, dilation, groups, activation, precision
    )
    arguments.check_images(input)
    extra = arguments.pair("output_padding", output_padding, 0)
    shape, cut = _geometry(settings, input.shape, extra)
    with Call(input, device, weight=weight, bias=bias, residual=residual, out=out) as call:
        return spread(call, settings, cut, shape, input, weight, bias, residual, out, algorithm)


def spread(
    call: Call, settings: Settings, padding: Padding, shape: Shape, input: AnyArray, weight: AnyArray,
    bias: AnyArray | None, residual: AnyArray | None, out: Any, algorithm: str | None,
) -> Any:  # fmt: skip
    """Runs a transposed convolution whose arguments are checked, to a result of `shape`."""
    dtype = arguments.computed_type(input)
    call.require(dtype)
    operands = {"output": call.write(out, shape, dtype, _channels_last(shape))}
    for name, array in ("the input", input), ("the weight", weight), ("the bias", bias):
        arguments.check_apart(out, name, array)
    arguments.check_apart(out, "the residual", residual, may_be_same=True)
    if residual is not None:
        z = call.read(residual, dtype)
        operands["residual"] = reinterpret(z, _broadcast(z._layout, shape))
    if operands["output"].size:
        operands |= {"input": call.read(input, dtype), **_read_weights(call, weight, bias, dtype)}
        problem = _problem(settings, padding, tuple((n, t._layout) for n, t in operands.items()))
        planner.plan_for(problem, call.device, algorithm).run(operands)
    return call.result()


@lru_cache(maxsize=1024)
def _problem(
    settings: Settings, padding: Padding, named: tuple[tuple[str, Layout], ...]
) -> TransposedProblem:
    s = settings
    layouts: Mapping[str, Any] = {n: z if n in ("weight", "bias") else _batched(z) for n, z in named}
    problem = TransposedProblem(
        **layouts, stride=s.stride, crop=(padding[0][0], padding[1][0]), dilation=s.dilation, groups=s.groups,
        activation=s.activation, allows_tf32=s.allows_tf32 and layouts["input"].dtype == FLOAT32,
        is_exact=s.is_exact, weights_change=True,
    )  # fmt: skip
    reach = [((taps - 1) * d,) * 2 for taps, d in zip(s.weight_shape[2:], s.dilation, strict=True)]
    check_limits(replace(problem.dense, stride=s.stride, padding=(reach[0], reach[1]), dilation=s.dilation))
    return problem


def _as_forward(weight: AnyArray, groups: Any) -> Any:
    """Stands for the weight in the checks that `conv2d` makes."""
    if weight.ndim != 4 or not weight.size:
        raise ArgumentError(
            f"weight must have shape (in_channels, out_channels / groups, height, width), with no axis empty, "
            f"not {weight.shape}"
        )
    (channels, outputs, *taps), groups = weight.shape, arguments.integer("groups", groups, 1)
    if channels % groups:
        raise ArgumentError(f"groups={groups} does not divide the weight's {channels} input channels")
    return Shaped((outputs * groups, channels // groups, *taps))


@lru_cache(maxsize=1024)
def _geometry(settings: Settings, input: Shape, extra: tuple[int, int]) -> tuple[Shape, Padding]:
    """The result's shape, and the padding in numbers."""
    s, (channels, *size) = settings, input[-3:]
    if channels != s.weight_shape[1] * s.groups:
        raise ArgumentError(f"input has {channels} channels, but weight takes {s.weight_shape[1] * s.groups}")
    if 0 in size:
        raise ArgumentError(f"input of shape {input} has no pixels; only the batch may be empty")
    if any(n >= max(limits) for n, *limits in zip(extra, s.stride, s.dilation, strict=True)):
        raise ArgumentError(
            f"output_padding {extra} must be less than the stride {s.stride} or the dilation {s.dilation}"
        )
    if s.padding is None:
        if any(extra):
            raise ArgumentError(f"padding='same' fixes the result's size; leave output_padding={extra} out")
        height, width = size[0] * s.stride[0], size[1] * s.stride[1]
    else:
        height, width = transposed_size(
            input[-2:], s.weight_shape[2:], s.stride, s.padding, s.dilation, extra
        )
    if min(height, width) < 1:
        raise ArgumentError(f"padding {s.padding} cuts away the whole result of an input of shape {input}")
    return (*input[:-3], s.weight_shape[0], height, width), s.padding_for((height, width))
