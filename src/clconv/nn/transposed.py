"""The transposed convolutions: arguments in, a problem out."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..core.activation import Activation
from ..core.element_types import FLOAT32
from ..core.errors import ArgumentError
from ..core.layout import Layout, Shape
from ..core.ranks import at_lowest_rank
from ..core.window import Windows, with_transposed_size
from ..ops.conv.problem import check_limits
from ..ops.conv.transposed.problem import TransposedProblem
from ..planning import planner
from ..runtime.call import Call, as_array
from ..runtime.device import DeviceSpec
from ..runtime.tensor import reinterpret
from . import arguments
from .arguments import CHANNELS_LAST_OF, AnyArray, PaddingSpec, PerAxis, optional_array
from .settings import ConvSettings, broadcast_residual, read_weights


class Shaped(NamedTuple):
    """Stands for an array in the checks that need only its shape."""

    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`conv_transpose2d` for signals, with the arguments of `torch.nn.functional.conv_transpose1d`.

    Args:
        input: (N, C, L) or (C, L).
        weight: (C, K / groups, S).
    """
    return _convolve(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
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
    return _convolve(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`conv_transpose2d` for volumes and videos, with the arguments of `torch.nn.functional.conv_transpose3d`.

    Args:
        input: (N, C, D, H, W) or (C, D, H, W).
        weight: (C, K / groups, Q, R, S).
    """
    return _convolve(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def _convolve(
    rank: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, output_padding: Any, groups: Any,
    dilation: Any, activation: Any, residual: Any, precision: Any, algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    input, weight = as_array("input", input), as_array("weight", weight)
    bias, residual = optional_array("bias", bias), optional_array("residual", residual)
    settings = ConvSettings.check(
        _as_forward(weight, groups, rank),
        bias,
        stride,
        padding,
        dilation,
        groups,
        activation,
        precision,
        rank,
    )
    extra = arguments.per_axis("output_padding", output_padding, 0, rank)
    shape, windows = _geometry(settings, input.shape, extra)
    with Call(input, device, weight=weight, bias=bias, residual=residual, out=out) as call:
        return run_transposed(call, settings, windows, shape, input, weight, bias, residual, out, algorithm)


def run_transposed(
    call: Call, settings: ConvSettings, windows: Windows, shape: Shape, input: AnyArray, weight: AnyArray,
    bias: AnyArray | None, residual: AnyArray | None, out: Any, algorithm: str | None,
) -> Any:  # fmt: skip
    """Runs a transposed convolution whose arguments are checked, to a result of `shape`.

    That shape, not the windows' padding, says where each axis ends.
    """
    dtype = arguments.computed_type(input)
    call.require(dtype)
    operands = {"output": call.write(out, shape, dtype, CHANNELS_LAST_OF[len(windows)][len(shape)])}
    for name, array in ("the input", input), ("the weight", weight), ("the bias", bias):
        arguments.check_apart(out, name, array)
    arguments.check_apart(out, "the residual", residual, may_be_same=True)
    if residual is not None:
        z = call.read(residual, dtype)
        operands["residual"] = reinterpret(z, broadcast_residual(z._layout, shape))
    if operands["output"].size:
        operands |= {"input": call.read(input, dtype), **read_weights(call, weight, bias, dtype)}
        problem = _problem(settings, windows, tuple((n, t._layout) for n, t in operands.items()))
        planner.run(problem, call.device, algorithm, operands)
    return call.result()


@lru_cache(maxsize=1024)
def _problem(
    settings: ConvSettings, windows: Windows, named: tuple[tuple[str, Layout], ...]
) -> TransposedProblem:
    s, layouts, rank = settings, dict(named), len(windows)
    windows = with_transposed_size(windows, layouts["input"].shape[-rank:], layouts["output"].shape[-rank:])
    problem = TransposedProblem(
        **at_lowest_rank(windows, layouts),
        groups=s.groups,
        activation=s.activation,
        allows_tf32=s.allows_tf32 and layouts["input"].dtype == FLOAT32,
        is_exact=s.is_exact,
        weights_change=True,
    )
    fully_padded = tuple(w._replace(padding=(w.span - 1, w.span - 1)) for w in problem.windows)
    check_limits(replace(problem.dense, windows=fully_padded))
    return problem


def _as_forward(weight: AnyArray, groups: Any, rank: int) -> Any:
    """A stand-in with the weight's shape in `conv2d`'s order, (K, C / groups, ...), for `ConvSettings.check`."""
    if weight.ndim != rank + 2 or not weight.size:
        raise ArgumentError(
            f"weight must have shape (in_channels, out_channels / groups, {arguments.FILTER_AXES[rank]}), "
            f"with no axis empty, not {weight.shape}"
        )
    (channels, outputs, *taps), groups = weight.shape, arguments.integer("groups", groups, 1)
    if channels % groups:
        raise ArgumentError(f"groups={groups} does not divide the weight's {channels} input channels")
    return Shaped((outputs * groups, channels // groups, *taps))


@lru_cache(maxsize=1024)
def _geometry(settings: ConvSettings, input: Shape, extra: Shape) -> tuple[Shape, Windows]:
    """The result's shape, and the windows with their padding in numbers."""
    s, rank = settings, len(settings.windows)
    arguments.check_rank(input, rank)
    channels, *size = input[-rank - 1 :]
    if channels != s.weight_shape[1] * s.groups:
        raise ArgumentError(f"input has {channels} channels, but weight takes {s.weight_shape[1] * s.groups}")
    if 0 in size:
        raise ArgumentError(f"input of shape {input} has no pixels; only the batch may be empty")
    _, stride, dilation, padding = zip(*s.windows, strict=True)
    if any(n >= max(limits) for n, *limits in zip(extra, stride, dilation, strict=True)):
        raise ArgumentError(
            f"output_padding {extra} must be less than the stride {stride} or the dilation {dilation}"
        )
    if s.pads_same:
        if any(extra):
            raise ArgumentError(f"padding='same' fixes the result's size; leave output_padding={extra} out")
        result = tuple(n * w.stride for w, n in zip(s.windows, size, strict=True))
    else:
        result = tuple(
            w.transposed_size(n) + added for w, n, added in zip(s.windows, size, extra, strict=True)
        )
    if min(result) < 1:
        raise ArgumentError(f"padding {padding} cuts away the whole result of an input of shape {input}")
    return (*input[: -rank - 1], s.weight_shape[0], *result), s.windows_for(result)
