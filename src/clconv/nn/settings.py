"""A convolution's checked arguments, at any rank, and the problem that they give."""

from functools import lru_cache
from typing import Any, NamedTuple

from ..core.activation import Activation
from ..core.element_types import FLOAT32
from ..core.errors import ArgumentError
from ..core.layout import DType, Layout, Shape
from ..core.precision import precision_named
from ..core.ranks import at_lowest_rank
from ..core.window import Windows, with_same_padding
from ..ops.conv.problem import ConvProblem, check_limits, output_shape
from ..runtime.call import Call
from ..runtime.tensor import Tensor, reinterpret
from . import arguments
from .arguments import CHANNELS_LAST_OF, AnyArray


class ConvSettings(NamedTuple):
    """A convolution's checked arguments, other than its arrays. Pickles hold its fields by position."""

    weight_shape: Shape
    windows: Windows
    #: Whether the padding is "same". That depends on the input's size, so `windows_for` fills it in.
    pads_same: bool
    groups: int
    activation: Activation
    allows_tf32: bool
    is_exact: bool

    @classmethod
    def check(
        cls, weight: AnyArray, bias: AnyArray | None, stride: Any, padding: Any, dilation: Any, groups: Any,
        activation: Any, precision: Any, rank: int | None = None,
    ) -> "ConvSettings":  # fmt: skip
        """`rank` is the number of spatial axes that the weight must have. By default it is what it has."""
        rank = rank or weight.ndim - 2
        if weight.ndim != rank + 2 or not weight.size:
            raise ArgumentError(
                f"weight must have shape (out_channels, in_channels / groups, {arguments.FILTER_AXES[rank]}), "
                f"with no axis empty, not {weight.shape}"
            )
        channels, groups = weight.shape[0], arguments.integer("groups", groups, 1)
        if channels % groups:
            raise ArgumentError(f"groups={groups} does not divide the weight's {channels} output channels")
        if bias is not None and bias.shape != (channels,):
            raise ArgumentError(
                f"bias must have shape ({channels},), one for each output channel, not {bias.shape}"
            )
        stride, padding = arguments.per_axis("stride", stride, 1, rank), arguments.padding_of(padding, rank)
        dilation = arguments.per_axis("dilation", dilation, 1, rank)
        windows = arguments.cached_windows(weight.shape[2:], stride, padding, dilation)
        activation = arguments.activation_for(activation, channels)
        return cls(weight.shape, windows, padding is None, groups, activation, *precision_named(precision))

    def windows_for(self, input: Shape) -> Windows:
        return (
            with_same_padding(self.windows, input[-len(self.windows) :]) if self.pads_same else self.windows
        )

    def result_shape(self, input: AnyArray) -> Shape:
        return _result_shape(self, input.shape)

    def problem(self, layouts: dict[str, Layout]) -> ConvProblem:
        """`layouts` are the operands', with or without the batch axis. The problem is at its lowest rank."""
        required = layouts["input"], layouts["weight"], layouts["output"]
        return _problem(self, *required, layouts.get("bias"), layouts.get("residual"))

    def place(self, call: Call, input: AnyArray, residual: AnyArray | None, out: Any) -> dict[str, Tensor]:
        """The input, the residual and the output, on the device."""
        dtype, shape = arguments.computed_type(input), self.result_shape(input)
        call.require(dtype)
        operands = {"output": call.write(out, shape, dtype, CHANNELS_LAST_OF[len(self.windows)][len(shape)])}
        arguments.check_apart(out, "the input", input)
        arguments.check_apart(out, "the residual", residual, may_be_same=True)
        if residual is not None:
            z = call.read(residual, dtype)
            operands["residual"] = reinterpret(z, broadcast_residual(z._layout, shape))
        operands["input"] = call.read(input, dtype)
        return operands


@lru_cache(maxsize=1024)
def _result_shape(settings: ConvSettings, input: Shape) -> Shape:
    s, rank = settings, len(settings.windows)
    arguments.check_rank(input, rank)
    if 0 in input[-rank:]:
        raise ArgumentError(f"input of shape {input} has no pixels; only the batch may be empty")
    shape = output_shape((1, *input)[-rank - 2 :], s.weight_shape, s.windows_for(input), s.groups)
    return shape[-len(input) :]


@lru_cache(maxsize=1024)
def _problem(
    settings: ConvSettings, x: Layout, weight: Layout, y: Layout, bias: Layout | None, residual: Layout | None
) -> ConvProblem:
    s, operands = settings, {"input": x, "weight": weight, "output": y, "bias": bias, "residual": residual}
    problem = ConvProblem(
        **at_lowest_rank(s.windows_for(x.shape), {name: z for name, z in operands.items() if z}),
        groups=s.groups,
        activation=s.activation,
        allows_tf32=s.allows_tf32 and x.dtype == FLOAT32,
        is_exact=s.is_exact,
    )
    check_limits(problem)
    return problem


def broadcast_residual(residual: Layout, shape: Shape) -> Layout:
    if residual.shape == shape:
        return residual
    added = len(shape) - len(residual.shape)
    lengths, strides = (1,) * added + residual.shape, (0,) * added + residual.strides
    if added < 0 or any(n not in (1, wanted) for n, wanted in zip(lengths, shape, strict=True)):
        raise ArgumentError(
            f"residual of shape {residual.shape} does not broadcast to the output's shape {shape}"
        )
    strides = tuple(stride * (n > 1) for n, stride in zip(lengths, strides, strict=True))
    return residual._replace(shape=shape, strides=strides)


def read_weights(call: Call, weight: AnyArray, bias: AnyArray | None, dtype: DType) -> dict[str, Tensor]:
    weights = {"weight": call.read(weight, dtype)}
    return weights if bias is None else weights | {"bias": call.read(bias, dtype)}


def layouts_of(operands: dict[str, Tensor]) -> dict[str, Layout]:
    return {name: tensor._layout for name, tensor in operands.items()}
